"""LangSCD's matching: an initial mask gives way to the proposed segments that overlap it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import cv2
import numpy as np

from streetdiff.detect import networks
from streetdiff.detect.detection import SIDES, Detection, Direction, Side
from streetdiff.detect.masks import (
    PLAIN_LABELS,
    DenseWarp,
    Region,
    area,
    iou,
    on_canvas,
    rasterise,
    share_in,
    shrunk,
    spread_over,
)
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, Rgb
from streetdiff.models.sam2 import Segment, Segmenter

MIN_QUALITY = 0.6
LARGEST_SHARE = 0.5
"""Of the frame. A larger segment is the sky, the road or the whole scene."""
TRACKED_PROMPTS = 8
"""Per photograph, inside the initial mask. Tracking costs about a second a segment on a CPU."""
SAME_IOU = 0.7
SURVIVES = 0.05
"""A segment is lost if less of its area survives tracking: ZSSCD's rule, which LangSCD follows."""


def segments_within(within: Mask, segmenter: Segmenter, prompts: int) -> list[Mask]:
    """Distinct segments under points spread over `within`, the surest first."""

    def fit(segment: Segment) -> float:
        return area(segment.mask & within) - area(segment.mask & ~within)

    points = spread_over(within, prompts)
    _, islands = cv2.connectedComponents(within.astype(np.uint8))
    best = []
    for (x, y), readings in zip(points.astype(int), segmenter.at_points(points), strict=True):
        # The reading that fills most of `within` is the thing, and not a part of it.
        if sound := [one for one in readings if _sound(one, islands == islands[y, x])]:
            best.append(max(sound, key=fit))
    distinct: list[Mask] = []
    for segment in sorted(best, key=lambda segment: -segment.quality):
        if all(iou(segment.mask, kept) < SAME_IOU for kept in distinct):
            distinct.append(segment.mask)
    return distinct


def _lost(
    source: Rgb, target: Rgb, within: Mask, prompts: int, settings: DetectorSettings
) -> list[Mask]:
    """The segments within that part of `source` that cannot be followed into `target`."""
    model = settings.segmenter, settings.device
    masks = segments_within(within, networks.segmenter(*model).look_at(source), prompts)
    pairs = zip(masks, networks.tracker(*model).track(masks, source, target), strict=True)
    return [mask for mask, found in pairs if found.mean() < SURVIVES * mask.mean()]


def _sound(segment: Segment, island: Mask) -> bool:
    """SAM2 doubts a whole sign when the point falls on its emblem, so the island can vouch too."""
    vouched = segment.quality > MIN_QUALITY or iou(segment.mask, island) > SAME_IOU
    return bool(vouched and 0 < segment.mask.mean() < LARGEST_SHARE)


@dataclass(frozen=True, eq=False)
class Proposal:
    """A segment on one photograph's canvas: lost by tracking, or described by a caption."""

    side: Side
    mask: Mask
    label: str | None = None


def marked(detection: Detection, side: Side) -> Mask:
    """All that changed, on that photograph's canvas."""
    return np.isin(shrunk(detection.ids(side)), [found.id for found in detection.objects])


def matched(
    initial: Detection, proposals: Iterable[Proposal], min_overlap: float
) -> Iterator[Region]:
    """The proposals with more than `min_overlap` of their own area in the initial mask.

    Each takes its class and confidence from the object that it covers most.
    """
    ids = {side: shrunk(initial.ids(side)) for side in SIDES}
    changed = {side: marked(initial, side) for side in SIDES}
    for proposal in proposals:
        side, mask = proposal.side, proposal.mask
        if share_in(mask, changed[side]) > min_overlap:
            covered = np.bincount(ids[side][mask], minlength=256)
            found = max(initial.objects, key=lambda found: covered[found.id])
            direction: Direction = "altered" if found.direction == "altered" else "appeared"
            direction = "removed" if side == "before" else direction
            label = proposal.label or found.label
            yield Region(
                mask, found.mask_class, direction, found.confidence, side, label, found.kind
            )


def regions_of(detection: Detection) -> Iterator[Region]:
    ids = {side: shrunk(detection.ids(side)) for side in SIDES}
    for found in detection.objects:
        mask, side = ids[found.seen_in] == found.id, found.seen_in
        yield Region(
            mask, found.mask_class, found.direction, found.confidence, side, found.label, found.kind
        )


def redrawn(detection: Detection, regions: Iterable[Region]) -> Detection:
    """The same pair with `regions` as its change. Of two alike, the one with a name is kept."""
    distinct: list[Region] = []
    for region in sorted(regions, key=lambda region: region.label in PLAIN_LABELS.values()):
        others = (kept.mask for kept in distinct if kept.drawn_on == region.drawn_on)
        if all(iou(region.mask, other) < SAME_IOU for other in others):
            distinct.append(region)
    drawn = rasterise(distinct, {side: DenseWarp.of(detection, side) for side in SIDES})
    return replace(
        detection,
        objects=drawn.objects,
        score=None,
        object_map=drawn.object_map,
        object_map_before=drawn.object_map_before,
    )


def lost_within(
    initial: Detection, before: Picture, after: Picture, settings: DetectorSettings
) -> list[Proposal]:
    """Geometric matching's proposals, which do not depend on its threshold."""
    old, new = on_canvas(before.load()), on_canvas(after.load())
    return [
        Proposal(side, mask)
        for side, source, target in zip(SIDES, (old, new), (new, old), strict=True)
        for mask in _lost(source, target, marked(initial, side), TRACKED_PROMPTS, settings)
    ]


def matched_by_tracking(
    initial: Detection, before: Picture, after: Picture, settings: DetectorSettings
) -> Detection:
    """LangSCD's geometric matching."""
    proposals = lost_within(initial, before, after, settings)
    kept = redrawn(initial, matched(initial, proposals, settings.geometric_overlap))
    return replace(kept, initial=initial)
