"""What the method found, as a survey's record: things with pictures and names, and assets."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from streetdiff.detect import kinds
from streetdiff.detect.detection import SIDES, Direction, Side
from streetdiff.detect.masks import crop
from streetdiff.drives.passes import Pass
from streetdiff.engine.files import write_bytes
from streetdiff.engine.running import run_one
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.pixels import encode, shrink_to, size_of
from streetdiff.imagery.rendering import VirtualView
from streetdiff.panel.layers import Inventory
from streetdiff.places.assets import Matched
from streetdiff.places.histories import History, Look, presences_of
from streetdiff.places.routes.findings import Box, Sighting
from streetdiff.results import RunLog
from streetdiff.runs.folder import STORE
from streetdiff.runs.survey import (
    WGS84,
    Asset,
    Change,
    Mark,
    Place,
    Shot,
    Shots,
    Thing,
    View,
    Visit,
    doubted,
)
from streetdiff.vlm.change import name_object
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.judging import Marked, rule_on

FRAMES = f"{STORE}/frames"
PICTURES = f"{STORE}/pictures"
LONGEST_SIDE_PX = 2048
PANORAMA_VIEW_PX, PANORAMA_VIEW_DEG = (1280, 960), (70.0, 120.0)
"""The view that is cut from a panorama, and the least and the most that it spans."""
CAMERA_HEIGHT_M, CLICKED_RANGE_M = 1.5, (2.0, 25.0)
"""Of a camera on a windscreen, and the nearest and furthest that a clicked thing is put."""
MARKS = 6
"""Of each drive's sightings of a thing, so many of the best are kept to know it again."""


def view_of(root: Path, drive: int, shot: Shot, box: Box) -> View:
    """The frame with the box, kept in the store. A panorama gives a view towards the box."""
    left, top, right, bottom = box
    ring = np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    picture: Picture = PhotoFile(shot.path)
    if shot.camera.is_panorama:
        picture, ring = _towards(picture, shot.camera, ring)
    if isinstance(picture, PhotoFile) and shot.path.resolve().is_relative_to(
        root.resolve() / STORE
    ):
        name = shot.path.resolve().relative_to(root.resolve()).as_posix()
    elif not (root / (name := f"{PICTURES}/{picture.digest[:24]}.jpg")).is_file():
        write_bytes(root / name, encode(shrink_to(picture.load(), LONGEST_SIDE_PX), "JPEG"))
    return View(drive, shot.name, name, (tuple(map(tuple, ring.clip(0, 1).round(4).tolist())),))


def _towards(picture: Picture, camera: Camera, ring: np.ndarray) -> tuple[Picture, np.ndarray]:
    rays = camera.rays(*(ring * camera.size).T)
    east, _, north = rays.mean(axis=1)
    span_deg = np.clip(1.5 * np.ptp(ring[:, 0]) * camera.hfov_deg, *PANORAMA_VIEW_DEG)
    view = Camera.pinhole(
        PANORAMA_VIEW_PX, round(span_deg), round(np.degrees(np.arctan2(east, north)))
    )
    columns, rows, _ = view.project(rays)
    return VirtualView(picture, camera, view), np.column_stack([columns, rows]) / view.size


def box_of(view: View) -> Box:
    """Around its outline. With none, the whole picture."""
    corners = np.vstack(view.outline or [[(0, 0), (1, 1)]])
    left, top, right, bottom = np.r_[corners.min(axis=0), corners.max(axis=0)].tolist()
    return left, top, right, bottom


def clicked_thing(
    root: Path,
    name: str,
    shots: Mapping[Side, tuple[int, Shot]],
    side: Side,
    foot: tuple[float, float],
    direction: Direction | None,
) -> Thing:
    """What a reviewer saw at a point of one of two drives' frames. It stands on level ground."""
    clicked = shots[side][1]
    east, down, north = clicked.camera.rays(*np.multiply(foot, clicked.camera.size))
    dip = down / np.hypot(east, north)
    range_m = float(np.clip(CAMERA_HEIGHT_M / max(dip, 1e-3), *CLICKED_RANGE_M))
    bearing_deg, place = float(np.degrees(np.arctan2(east, north)) % 360), None
    if clicked.point and clicked.camera.heading_deg is not None:
        lon, lat, _ = WGS84.fwd(*clicked.point[::-1], bearing_deg, range_m)
        place = Place(
            ((round(lat, 7), round(lon, 7)),), "estimated", round(range_m), round(bearing_deg, 1)
        )

    def view(drive: int, shot: Shot) -> View:
        across, metres = foot[0], range_m
        if shot is not clicked and shot.point and place:
            towards_deg, _, metres = WGS84.inv(*shot.point[::-1], *place.point[::-1])
            ray = np.array(
                [[np.sin(np.radians(towards_deg))], [0], [np.cos(np.radians(towards_deg))]]
            )
            across = float(np.clip(shot.camera.project(ray)[0][0] / shot.camera.size[0], 0, 1))
        wide, high = shot.camera.pixels_per_radian / max(metres, 1) / np.array(shot.camera.size)
        return view_of(
            root,
            drive,
            shot,
            (across - wide, foot[1] - 2.5 * high, across + wide, foot[1] + 0.3 * high),
        )

    before, after = (view(*shots[one]) for one in SIDES)
    presences = presences_of(direction or "altered")
    visits = {
        one.drive: Visit(one.drive, presence, one)
        for one, presence in zip((before, after), presences, strict=True)
    }
    return Thing(
        id=name,
        kind=None,
        label="object",
        confidence=1,
        sightings=1,
        place=place,
        visits=tuple(visits.values()),
        changes=(Change(direction, 1, before, after, "accepted"),) if direction else (),
        status="accepted",
    )


@dataclass(frozen=True)
class Leads(Stage[tuple[PhotoFile, Box], list[float]]):
    """How much better than any kind each phrase describes what is in a box."""

    phrases: tuple[str, ...]
    device: str = "auto"
    title = "Matching words"
    value_type = list[float]

    def key(self, item: tuple[PhotoFile, Box]) -> str:
        return content_key("leads", kinds.MODEL, self.phrases, item[0].digest, item[1])

    def __call__(self, item: tuple[PhotoFile, Box]) -> list[float]:
        from streetdiff.detect import networks  # A review loads no torch.

        pixels = item[0].load()
        cut = kinds.crop_around(pixels, np.multiply(item[1], size_of(pixels) * 2))
        image = networks.image_embedder(kinds.MODEL, self.device).embed([cut])
        return list(kinds.leads(image, self.phrases, self.device)[0].tolist())


@dataclass(frozen=True)
class Recorder:
    """The sequences have an entry for each drive, the oldest first."""

    root: Path
    store: Store
    device: str
    passes: Sequence[Pass]
    ids: Sequence[int]
    shots: Sequence[Shots]

    def thing(self, history: History) -> Thing:
        """May raise ItemError."""
        things = [history.things[n] for n in sorted(history.things)]
        changes = (
            Change(
                one.direction,
                round(one.probability, 3),
                self._view(*one.before),
                self._view(*one.after),
            )
            for one in history.events
        )
        marks = (
            self._mark(drive, sighting)
            for drive, own in sorted(history.things.items())
            for sighting in own.sightings[:MARKS]
        )
        return Thing(
            id=f"c-{content_key(things[0].id)[:8]}",
            kind=history.kind,
            label=history.kind,
            confidence=round(history.confidence, 3),
            sightings=sum(len(one.sightings) for one in things),
            place=self._place(history),
            visits=self._visits(history.looks),
            changes=tuple(changes),
            marks=tuple(marks),
        )

    def leads(self, view: View, phrases: Sequence[str]) -> list[float]:
        item = PhotoFile(self.root / view.picture), box_of(view)
        return run_one(Leads(tuple(phrases), self.device), item, self.store)

    def likeness(self, history: History, phrases: Sequence[str]) -> list[float]:
        """How well each phrase describes the thing as it was first seen."""
        drive = min(history.things)
        return self.leads(self._view(drive, history.things[drive].sightings[0]), phrases)

    def looked_for(self, thing: Thing, phrases: Sequence[str]) -> Thing:
        """With the phrase that describes it as its label. Without its changes if none does."""
        shown = [visit.view for visit in thing.visits if visit.presence == "present" and visit.view]
        if not (phrases and thing.changes):
            return thing
        lead = np.max([self.leads(view, phrases) for view in shown], axis=0)
        if lead.max() > -kinds.PHRASE_MARGIN:
            return replace(thing, label=phrases[lead.argmax()])
        return replace(thing, changes=())

    def judged(
        self, things: Sequence[Thing], vlm: Vlm, phrases: Sequence[str], log: RunLog
    ) -> list[Thing]:
        """Without the changes that the VLM does not see. One that it fails to judge stays."""
        spots = {
            change: (self._marked(change.before), self._marked(change.after))
            for thing in things
            for change in thing.changes
        }
        asked = rule_on(vlm, list(spots.values()), phrases)
        rulings = {done.item: done.value for done in log.kept(asked, lambda spot: spot[1].name)}

        def judged(thing: Thing) -> Thing:
            for change in thing.changes:
                if (ruling := rulings.get(spots[change])) and ruling.finding == "changed":
                    thing = replace(thing, label=ruling.name.strip(" .").lower() or thing.label)
                elif ruling:
                    others = tuple(one for one in thing.changes if one != change)
                    thing = replace(thing, changes=others, visits=doubted(thing.visits, change))
            return thing

        return list(map(judged, things))

    def named(self, thing: Thing, vlm: Vlm, log: RunLog) -> Thing:
        """The VLM names a changed thing once, from its first change. Or it keeps its kind."""
        if not thing.changes or thing.label != thing.kind or log.stopped:
            return thing
        first = thing.changes[0]
        view = first.before if first.direction == "removed" else first.after
        with log.noting(thing.id):
            pixels = PhotoFile(self.root / view.picture).load()
            try:
                name = name_object(
                    vlm, crop(pixels, np.multiply(box_of(view), size_of(pixels) * 2).tolist())
                )
            except ItemError:
                vlm.warn("Some calls for objects' names failed. The next run makes them again.")
            else:
                return replace(thing, label=name or thing.label)
        return thing

    def assets(
        self, inventory: Inventory, matches: Sequence[Matched], things: Mapping[History, Thing]
    ) -> Iterator[Asset]:
        names = inventory.ids.tolist()
        for name, one in zip(names, matches, strict=True):
            thing, stray = (history and things.get(history) for history in (one.history, one.stray))
            yield Asset(
                id=name,
                kind=one.kind,
                passed=bool(one.spots),
                thing=thing.id if thing else None,
                visits=self._visits(one.looks),
                rivals=tuple(names[other] for other in one.rivals),
                stray=stray.id if stray else None,
            )

    def _visits(self, looks: Mapping[int, Look]) -> tuple[Visit, ...]:
        return tuple(
            Visit(
                self.ids[drive], look.presence, self._view(drive, look.view) if look.view else None
            )
            for drive, look in sorted(looks.items())
        )

    def _marked(self, view: View) -> Marked:
        picture = PhotoFile(self.root / view.picture)
        size = read_metadata(picture.path).size
        left, top, right, bottom = np.multiply(box_of(view), size * 2).round().astype(int).tolist()
        return Marked(picture, (left, top, right, bottom))

    def _view(self, drive: int, sighting: Sighting) -> View:
        return view_of(self.root, self.ids[drive], self.shots[drive][sighting.frame], sighting.box)

    def _mark(self, drive: int, sighting: Sighting) -> Mark:
        frame, (left, top, right, bottom) = self.passes[drive].frames[sighting.frame], sighting.box
        camera = replace(frame.camera, heading_deg=0)
        pixels = np.multiply([(left, (top + bottom) / 2), (right, (top + bottom) / 2)], camera.size)
        east, _, north = camera.rays(*pixels.T)
        start_deg, end_deg = np.degrees(np.arctan2(east, north)).tolist()
        half_deg = (end_deg - start_deg) % 360 / 2
        return Mark(frame.picture.digest, round(start_deg + half_deg, 1), round(half_deg, 1))

    def _place(self, history: History) -> Place | None:
        """That of the drive which placed it best. A long thing has its latest extent."""
        placed = [(drive, one) for drive, one in sorted(history.things.items())[::-1] if one.line]
        if not placed:
            return None
        drive, best = min(
            placed,
            key=lambda one: (len(one[1].line) == 1, not one[1].triangulated, one[1].error_m or 0),
        )
        position = "triangulated" if best.triangulated else "estimated"
        place = Place(best.line, position, best.error_m and round(best.error_m, 1))  # type: ignore[arg-type]
        if camera := self.shots[drive][best.sightings[0].frame].point:
            bearing_deg = WGS84.inv(*camera[::-1], *place.point[::-1])[0]
            place = replace(place, bearing_deg=round(bearing_deg, 1) % 360)
        return place
