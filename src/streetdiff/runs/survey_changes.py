"""A survey's things as changes: their names and positions, and their best pictures on disk."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import numpy as np

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import SIDES, Direction, Side
from streetdiff.detect.masks import PLAIN_LABELS, crop_of
from streetdiff.engine.files import write_bytes
from streetdiff.engine.stage import content_key
from streetdiff.errors import ItemError
from streetdiff.imagery.pixels import encode, shrink_to, size_of
from streetdiff.places.routes.sightings import Sighting
from streetdiff.places.routes.things import Thing
from streetdiff.places.routes.tracks import Plane
from streetdiff.results import RunLog
from streetdiff.runs import pair_files
from streetdiff.runs.folder import PAIRS
from streetdiff.runs.overlays import polygons
from streetdiff.runs.survey import Change, Mark, Polygon, inherited_ids
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.crops import name_object

PICTURES = "changes"
LONGEST_SIDE_PX = 2048

_T = TypeVar("_T")


def write_changes(
    root: Path,
    things: Sequence[Thing],
    plane: Plane | None,
    earlier: Sequence[Change],
    vlm: Vlm | None,
    log: RunLog,
) -> list[Change]:
    """The VLM names each thing once, from its best view. One that it cannot name keeps its kind."""
    drafts = [_change(thing, plane) for thing in things]
    changes = []
    for thing, draft, name in zip(things, drafts, inherited_ids(drafts, earlier), strict=True):
        change = replace(draft, id=name)
        with log.noting(thing.best.station.id):
            sight = _sight(root, thing.best)
            changes.append(change := _pictured(root, change, thing.best, sight))
            if vlm and not log.stopped:
                changes[-1] = _named(change, thing.best, sight, vlm)
    return changes


def clear_pictures(root: Path, kept: Iterable[Change]) -> None:
    for folder in set((root / PICTURES).glob("*/")) - {root / PICTURES / one.id for one in kept}:
        shutil.rmtree(folder)


def _change(thing: Thing, plane: Plane | None) -> Change:
    best = thing.best
    direction, error_m = _direction(thing), thing.error_m
    kind = _voted(thing, lambda one: one.found.kind)
    label = _voted(thing, lambda one: None if _is_plain(one) else one.found.label)
    point = thing.point[::2] if thing.triangulated else best.viewpoint.pose.point
    lat, lon = plane.degrees(point) if plane and error_m else (None, None)
    key = content_key(best.viewpoint.frame.picture.digest, best.view, best.found.bbox)
    return Change(
        id=f"c-{key[:8]}",
        direction=direction,
        kind=kind,
        label=label or kind or best.found.label,
        confidence=round(thing.confidence, 3),
        sightings=thing.views,
        lat=lat,
        lon=lon,
        position=None if lat is None else "triangulated" if thing.triangulated else "camera",
        position_error_m=error_m and round(error_m, 1),
        bearing_deg=None if lat is None else round(float(np.degrees(best.azimuth)) % 360, 1) % 360,
        old_frame=best.station.before.frame.name,
        new_frame=best.station.after.frame.name,
        before="",
        after="",
        outline_before=(),
        outline_after=(),
        pairs=tuple(dict.fromkeys(one.station.id for one in (best, *thing.sightings))),
        marks=tuple(map(_mark, thing.sightings)),
    )


def _is_plain(sighting: Sighting) -> bool:
    return sighting.found.label in (*PLAIN_LABELS.values(), sighting.found.kind)


def _voted(thing: Thing, choice: Callable[[Sighting], _T | None]) -> _T | None:
    votes: defaultdict[_T, float] = defaultdict(float)
    for one, merit in zip(thing.sightings, thing.merits, strict=True):
        if (chosen := choice(one)) is not None:
            votes[chosen] += merit
    return max(votes, key=lambda chosen: votes[chosen], default=None)


def _direction(thing: Thing) -> Direction:
    """A thing that several views show to be gone, and another there now, is one altered."""
    sides = Counter(side for side, _ in {(one.side, one.number) for one in thing.sightings})
    if min(sides["before"], sides["after"]) >= max(2, thing.views / 2):
        return "altered"
    return _voted(thing, lambda one: one.found.direction) or "altered"


def _mark(sighting: Sighting) -> Mark:
    viewpoint = sighting.viewpoint
    azimuth_deg = float(np.degrees(sighting.azimuth)) - (viewpoint.camera.heading_deg or 0)
    half_width_deg = float(np.degrees(sighting.half_width))
    return Mark(viewpoint.frame.picture.digest, round(azimuth_deg, 1), round(half_width_deg, 1))


def _sight(root: Path, sighting: Sighting) -> Sight:
    station = sighting.station
    if (record := pair_files.read_record(root / PAIRS / station.id)) is None:
        raise ItemError(f"The files of {station.id} were removed while the survey ran.")
    pictures = station.before.frame.picture, station.after.frame.picture
    return list(record.comparison.sights(*pictures))[sighting.view]


def _pictured(root: Path, change: Change, best: Sighting, sight: Sight) -> Change:
    paths = {side: f"{PICTURES}/{change.id}/{side}.jpg" for side in SIDES}
    for side, picture in zip(SIDES, (sight.before, sight.after), strict=True):
        write_bytes(root / paths[side], encode(shrink_to(picture.load(), LONGEST_SIDE_PX), "JPEG"))
    return replace(
        change,
        before=paths["before"],
        after=paths["after"],
        outline_before=_outline(sight, "before", best.found.id),
        outline_after=_outline(sight, "after", best.found.id),
    )


def _outline(sight: Sight, side: Side, object_id: int) -> tuple[Polygon, ...]:
    mask = sight.detection.ids(side) == object_id
    rings = polygons(mask, holes=False, tolerance_px=1)
    shares = ((np.reshape(ring, (-1, 2)) / size_of(mask)).round(4).tolist() for ring in rings)
    return tuple(tuple(map(tuple, ring)) for ring in shares)


def _named(change: Change, best: Sighting, sight: Sight, vlm: Vlm) -> Change:
    if not _is_plain(best):
        return change
    try:
        name = name_object(vlm, crop_of(best.found, {"before": sight.before, "after": sight.after}))
    except ItemError:
        if not vlm.settings.dry_run:
            vlm.warn("Some calls for objects' names failed. The next run makes them again.")
        return change
    return replace(change, label=name or change.label)
