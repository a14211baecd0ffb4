"""Passes along a straight street of known truth, with a stand-in for the survey's method.

The stand-in sees all that is not hidden, and places it exactly. So these test what is built on the
method: histories, the register, the review and the files. The street runs north from 52° N, 13° E.
"""

from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from unittest import mock

import numpy as np
import pandas as pd
from PIL import Image, ImageDraw

import streetdiff
from streetdiff.drives.tracks import Plane
from streetdiff.imagery.cameras import Camera
from streetdiff.places.routes.coverage import COMPARED, REASONS, Span, coverage
from streetdiff.places.routes.findings import Answer, Difference, Sighting, Thing

PLANE = Plane(52, 13)
DATES = ["2024-01-10", "2024-04-10", "2024-07-10", "2024-10-10"]
OPTIONS = {"hfov_deg": 80, "vlm": "none"}
SIZE, STEP_M, HEIGHT_M = (320, 180), 6, 1.5


def lat_lon(east_m, north_m):
    return PLANE.degrees(np.array([east_m, north_m], float))


@dataclass(frozen=True)
class Truth:
    kind: str
    east_m: float
    north_m: float
    story: str
    """A letter for each drive: there (o), with another look (a), not there (-), hidden (?)."""
    length_m: float = 0


@dataclass(frozen=True)
class Route:
    start_m: float = 0
    end_m: float = 60
    """A pass that goes south sees only the west side."""
    drift_m: float = 0
    """How far north of the truth it places things. It knows that it may be so far off."""

    @cached_property
    def norths_m(self):
        return np.linspace(
            self.start_m, self.end_m, 1 + round(abs(self.end_m - self.start_m) / STEP_M)
        )

    @property
    def camera(self):
        return Camera.pinhole(SIZE, 80, 0 if self.end_m > self.start_m else 180)

    def view(self, east_m, north_m):
        """From the frame that is about 12 m before it."""
        way = np.sign(self.end_m - self.start_m)
        ahead_m = way * (north_m - self.norths_m)
        frame = int(np.abs(ahead_m - 12).argmin())
        if abs(ahead_m[frame] - 12) > STEP_M or (way < 0 and east_m > 0):
            return None
        return Sighting(frame, self.box(frame, east_m, north_m))

    def box(self, frame, east_m, north_m):
        ahead_m = north_m - self.norths_m[frame]
        rays = np.array([[east_m - 0.4, east_m + 0.4], [-0.5, HEIGHT_M], [ahead_m] * 2])
        across, down = np.array(self.camera.project(rays)[:2]) / np.array(SIZE)[:, None]
        return tuple(float(share) for share in (across.min(), down[0], across.max(), down[1]))


@dataclass
class Street:
    things: list
    routes: list
    folder: object
    compared: list = field(default_factory=list)
    """The pairs of drives that the survey has asked about."""

    def __post_init__(self):
        self.tables = [self._photographed(drive) for drive in range(len(self.routes))]

    def survey(self, out, drives=None, **options):
        tables = [self.tables[drive] for drive in drives or range(len(self.routes))]
        with self.installed():
            return streetdiff.survey(*tables, out=out, **OPTIONS | options)

    def installed(self):
        def map_pass(route, *_):
            return _Map(self, DATES.index(f"{route.date:%Y-%m-%d}"), route)

        return _as_method(map_pass, self._revisit)

    def _photographed(self, drive):
        route, rows = self.routes[drive], []
        self.folder.mkdir(parents=True, exist_ok=True)
        for frame, north_m in enumerate(route.norths_m):
            noise = np.random.default_rng([drive, frame]).integers(110, 150, (9, 16, 3), np.uint8)
            image = Image.fromarray(noise).resize(SIZE, Image.BICUBIC)
            for one in self.things:
                ahead_m = np.sign(route.end_m - route.start_m) * (one.north_m - north_m)
                if 4 < ahead_m < 40 and (letter := one.story[drive]) != "-":
                    box = np.multiply(route.box(frame, one.east_m, one.north_m), SIZE * 2).tolist()
                    ImageDraw.Draw(image).rectangle(
                        box, {"o": "navy", "a": "orange", "?": "white"}[letter]
                    )
            image.save(path := self.folder / f"drive{drive}-{frame}.jpg")
            rows.append(
                (path, f"{DATES[drive]} 10:{frame // 60:02}:{frame % 60:02}", *lat_lon(0, north_m))
            )
        table = self.folder / f"drive{drive}.csv"
        pd.DataFrame(rows, columns=["path", "date", "lat", "lon"]).to_csv(table, index=False)
        return table

    def _revisit(self, old, new, log):
        self.compared.append((old.drive, new.drive))
        answers, differences = {}, []
        for number, one in enumerate(self.things):
            letters = one.story[old.drive] + one.story[new.drive]
            before, after = (side.way.view(one.east_m, one.north_m) for side in (old, new))
            things = old.placed.get(number), new.placed.get(number)
            for own, other, letter, view in (
                (*things, letters[1], after),
                (*things[::-1], letters[0], before),
            ):
                if own and view:
                    status = {"-": "empty", "?": "not_seen"}.get(
                        letter, "same" if len(set(letters)) == 1 else "altered"
                    )
                    answers[own.id] = Answer(status, 0.9, view, other and other.id)
            if before and after and "?" not in letters and letters[0] != letters[1]:
                direction = (
                    "appeared"
                    if letters[0] == "-"
                    else "removed"
                    if letters[1] == "-"
                    else "altered"
                )
                parts = tuple(thing.id for thing in things if thing)
                differences.append(
                    Difference(
                        direction=direction,
                        thing=things[1] or things[0],
                        probability=0.9 - number % 500 / 1e3,
                        before=before,
                        after=after,
                        parts=parts,
                    )
                )
        spans = [
            *new.spans("after", old, "only_new"),
            *(s for s in old.spans("before", new, "only_old") if s.status == "only_old"),
        ]
        if old.way.camera != new.way.camera:
            answers, differences = {}, []
        return mock.Mock(answers=answers, differences=differences, spans=spans)


class _Map:
    def __init__(self, street, drive, route):
        self.street, self.drive, self.route, self.way = street, drive, route, street.routes[drive]
        self.placed, drift_m = {}, self.way.drift_m
        for number, one in enumerate(street.things):
            if one.story[drive] in "oa" and (view := self.way.view(one.east_m, one.north_m)):
                ends_m = one.north_m + drift_m + np.unique([0, one.length_m])
                line = [lat_lon(one.east_m, north_m) for north_m in ends_m]
                self.placed[number] = _thing(
                    f"{drive}/{number}", one.kind, line, 1.5 + drift_m, view
                )

    def things(self):
        return iter(self.placed.values())

    def viewpoint(self, frame):
        return *lat_lon(0, self.way.norths_m[frame]), self.way.camera.heading_deg

    def camera(self, frame):
        return self.way.camera

    def look_at(self, spots):
        return [self._at(*PLANE.metres(spot.lat, spot.lon), spot.error_m) for spot in spots]

    def _at(self, east_m, north_m, error_m):
        north_m -= self.way.drift_m
        near = [
            one
            for one in self.street.things
            if np.hypot(one.east_m - east_m, one.north_m - north_m) < error_m
        ]
        letters, view = {one.story[self.drive] for one in near}, self.way.view(east_m, north_m)
        status = (
            "same"
            if letters & {"o", "a"}
            else "not_seen"
            if "?" in letters or not view
            else "empty"
        )
        placed = (thing.id for n, thing in self.placed.items() if self.street.things[n] in near)
        return Answer(status, 0.9, view, next(placed, None))

    def spans(self, side, other, alone):
        norths_m, theirs = self.way.norths_m, other.way.norths_m
        met = COMPARED if self.way.camera == other.way.camera else "opposite"
        statuses = np.where((norths_m >= theirs.min()) & (norths_m <= theirs.max()), met, alone)
        for run in np.split(
            np.arange(len(norths_m)), 1 + np.flatnonzero(statuses[1:] != statuses[:-1])
        ):
            status, frames = str(statuses[run[0]]), self.route.frames
            ends = norths_m[
                [
                    max(run[0] - (status == alone), 0),
                    min(run[-1] + (status == alone), len(norths_m) - 1),
                ]
            ]
            names = frames[run[0]].name, frames[run[-1]].name
            yield Span(
                status,
                REASONS.get(status, ""),
                side,
                *names,
                len(run),
                float(np.ptp(ends)),
                tuple(lat_lon(0, end) for end in ends),
            )


@contextmanager
def finding(*changes):
    """A method for any frames. It compares everything, and finds the `changes`: each a direction,
    a kind, and a line of latitudes and longitudes, which may be empty."""
    view = Sighting(1, (0.6, 0.4, 0.7, 0.7))
    differences = [
        Difference(
            direction=direction, thing=thing, probability=0.9, before=view, after=view, parts=()
        )
        for number, (direction, kind, line) in enumerate(changes)
        for thing in [_thing(str(number), kind, line, 1.5 if line else None, view)]
    ]

    def map_pass(route, *_):
        return mock.Mock(
            route=route,
            things=list,
            viewpoint=lambda n: (route.frames[n].lat, route.frames[n].lon, 0),
            camera=lambda n: route.frames[n].camera,
            look_at=list,
        )

    def revisit(old, new, _):
        statuses = [None] * len(old.route.frames), [COMPARED] * len(new.route.frames)
        spans = coverage(old.route, new.route, *statuses)
        return mock.Mock(answers={}, differences=differences, spans=spans)

    with _as_method(map_pass, revisit):
        yield


@contextmanager
def _as_method(map_pass, revisit):
    with (
        mock.patch("streetdiff.drives.reading._calibrated", lambda read, _: read),
        mock.patch("streetdiff.places.routes.mapping.map_pass", map_pass),
        mock.patch("streetdiff.places.routes.revisit.revisit", revisit),
    ):
        yield


def _thing(name, kind, line, error_m, view):
    return Thing(
        id=name,
        kind=kind,
        confidence=0.9,
        line=tuple(line),
        error_m=error_m,
        triangulated=bool(line),
        sightings=(view,),
        appearance=b"",
    )


def register(path, *assets, **columns):
    """A table of assets, each an id, its words, and its metres east and north."""
    rows = [(name, words, *lat_lon(east_m, north_m)) for name, words, east_m, north_m in assets]
    pd.DataFrame(rows, columns=["id", "type", "lat", "lon"]).assign(**columns).to_csv(
        path, index=False
    )
    return path


def three_drives(folder):
    """A street on which each status occurs, and its register."""
    things = [
        Truth("traffic sign", 5, 14, "ooo"),
        Truth("bin", -5, 20, "oo-"),
        Truth("traffic sign", -5, 32, "oaa"),
        Truth("bin", 5, 38, "oo?"),
        Truth("bin", -5, 50, "-oo"),
        Truth("bench", 5, 56, "-o-"),
        Truth("hoarding", -7, 58, "--o", length_m=10),
    ]
    assets = [
        ("S-1", "Speed limit sign", 6.5, 15.5),
        ("007", "Litter bin", -4, 18),
        ("S-2", "No entry sign", -5, 34.5),
        ("B-2", "Litter bin", 4, 38),
        ("B-3", "Litter bin", 5, 26),
        ("far", "Litter bin", 5, 900),
    ]
    street = Street(things, [Route()] * 3, folder / "drives")
    return street, register(
        folder / "register.csv",
        *assets,
        status="active",
        Ward=list("NNNSSS"),
        Street_Name="Mill Lane",
    )
