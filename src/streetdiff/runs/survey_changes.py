"""A survey's things as changes: their names and positions, and their best pictures on disk."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np

from streetdiff.detect.comparison import Comparison, Sight
from streetdiff.detect.detection import Direction, Side
from streetdiff.detect.masks import PLAIN_LABELS, crop_of
from streetdiff.drives.tracks import Plane
from streetdiff.engine.stage import content_key
from streetdiff.engine.writer import Writer
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.pixels import encode, shrink_to, size_of
from streetdiff.places.pairwise.sightings import Sighting
from streetdiff.places.pairwise.stations import Station
from streetdiff.places.pairwise.things import Thing
from streetdiff.results import RunLog
from streetdiff.runs.blurring import publishable, write_picture
from streetdiff.runs.folder import STORE
from streetdiff.runs.overlays import polygons
from streetdiff.runs.survey import Change, Mark, Polygon
from streetdiff.runs.survey_reruns import Earlier
from streetdiff.vlm.change import name_object
from streetdiff.vlm.client import Vlm

PICTURES = "changes"
LONGEST_SIDE_PX = 2048

_T = TypeVar("_T")
ComparisonAt: TypeAlias = Callable[[Station], Comparison]
"""May raise ItemError."""


def changes_of(
    things: Sequence[Thing],
    plane: Plane | None,
    earlier: Earlier,
    comparison_at: ComparisonAt,
    vlm: Vlm | None,
    log: RunLog,
) -> tuple[list[Change], dict[str, Picture]]:
    """The changes, and the pictures to write by their paths. A reviewed change keeps its own.

    The VLM names each thing once, from its best view. One that it cannot name keeps its kind.
    """
    changes, pictures = [], dict[str, Picture]()
    drafts = earlier.reconciled([_change(thing, plane) for thing in things])
    for thing, change in zip(things, drafts, strict=True):
        if change.id in earlier.reviewed:
            changes.append(change)
            continue
        best, station = thing.best, thing.best.station
        with log.noting(station.id):
            frames = station.before.frame.picture, station.after.frame.picture
            sight = list(comparison_at(station).sights(*frames))[best.view]
            change = _pictured(change, best, sight)
            pictures |= {change.before: sight.before, change.after: sight.after}
            changes.append(change)
            if vlm and not log.stopped:
                changes[-1] = _named(change, best, sight, vlm)
    return changes, pictures


def keep_pictures(files: Writer, pictures: Mapping[str, Picture]) -> None:
    """Keep them in the store, sharp: for the review, and for `publish_pictures` to draw from."""
    files.check(files.root / name for name in pictures)
    for name, picture in pictures.items():
        jpeg = encode(shrink_to(picture.load(), LONGEST_SIDE_PX), "JPEG")
        files.write(files.root / STORE / name, jpeg)


def sharp_picture(root: Path, name: str) -> PhotoFile:
    """Releases that blurred nothing kept no copy in the store."""
    return PhotoFile(root / STORE / name if (root / STORE / name).is_file() else root / name)


def published_picture(root: Path, name: str) -> bytes:
    """May raise ItemError."""
    shown = publishable(sharp := sharp_picture(root, name))
    return sharp.path.read_bytes() if shown.digest == sharp.digest else encode(shown.load(), "JPEG")


def publish_pictures(files: Writer, changes: Iterable[Change]) -> None:
    """Write each change's pictures where its layers say that they are."""
    root = files.root
    for name in (name for one in changes for name in (one.before, one.after)):
        with suppress(ItemError):
            content = published_picture(root, name)
            files.write(root / STORE / name, sharp_picture(root, name).path.read_bytes())
            write_picture(files, root / name, content)


def clear_pictures(files: Writer, kept: Iterable[Change]) -> None:
    names = [name for one in kept for name in (one.before, one.after)]
    for parent in (files.root, files.root / STORE):
        files.prune(parent / PICTURES, keep=(parent / name for name in names))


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


def _pictured(change: Change, best: Sighting, sight: Sight) -> Change:
    return replace(
        change,
        before=f"{PICTURES}/{change.id}/before.jpg",
        after=f"{PICTURES}/{change.id}/after.jpg",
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
