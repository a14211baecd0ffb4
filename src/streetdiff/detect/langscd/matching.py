"""LangSCD's matching: an initial mask gives way to the proposed segments that overlap it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache

import cv2
import numpy as np

from streetdiff.detect import networks
from streetdiff.detect.detection import SIDES, Detection, Direction, Side
from streetdiff.detect.masks import (
    DenseWarp,
    Region,
    area,
    iou,
    is_unnamed,
    on_canvas,
    on_grid,
    rasterise,
    share_in,
    shrunk,
    spread_over,
)
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, size_of
from streetdiff.models.runtime import Runtime
from streetdiff.models.sam2 import Segment, Segmenter

MIN_QUALITY = 0.6
LARGEST_SHARE = 0.5
"""Of the frame. A larger segment is the sky, the road or the whole scene."""
TRACKED_PROMPTS = 8
"""Per photograph, inside the initial mask. Tracking costs about a second a segment on a CPU."""
SAME_IOU = 0.7
SURVIVES = 0.05
"""A segment is lost if less of its area survives tracking: ZSSCD's rule, which LangSCD follows."""
ALIKE = 0.8
"""The cosine of DINOv2's features from which a tracked segment is the same thing. SAM2 also follows
a heap of rubble into the field that replaced it. Chosen on TSUNAMI's `train` rows."""
LIKENESS_PATCHES = 800
RIM_PX = 9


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


def uncovered(within: Mask, segments: Iterable[Mask]) -> Mask:
    """What the segments leave of `within`, without the rims around them."""
    rest = within & ~np.any([np.zeros_like(within), *segments], axis=0)
    if area(rest) == area(within):
        return within
    kernel = np.ones((RIM_PX, RIM_PX))
    return np.asarray(cv2.morphologyEx(rest.astype(np.uint8), cv2.MORPH_OPEN, kernel) > 0)


def _sound(segment: Segment, island: Mask) -> bool:
    """SAM2 doubts a whole sign when the point falls on its emblem, so the island can vouch too."""
    vouched = segment.quality > MIN_QUALITY or iou(segment.mask, island) > SAME_IOU
    # Where a building stood there is sky, which runs on along the top of the frame.
    top = segment.mask[: len(island) // 16 + 1]
    is_sky = top.mean() > 0.5 > share_in(segment.mask, island)
    return bool(vouched and not is_sky and 0 < segment.mask.mean() < LARGEST_SHARE)


@dataclass(frozen=True, eq=False)
class Proposal:
    """A segment on one photograph's canvas: lost by tracking, or described by a caption."""

    side: Side
    mask: Mask
    label: str | None = None
    is_rest: bool = False
    """It is no segment, but the part of an object that tracking did not settle."""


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
            direction = found.direction if proposal.is_rest else direction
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
    for region in sorted(regions, key=is_unnamed):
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
    """Geometric matching's proposals, which do not depend on its threshold.

    The paper tracks segments that tile the frame. A few prompts cover only part of a large change,
    so whatever was neither lost nor found again is proposed as it was.
    """
    model = settings.segmenter, settings.device
    canvases = [on_canvas(picture.load()) for picture in (before, after)]
    onto_after = DenseWarp.of(initial, "after").pull

    @cache
    def features(number: int) -> Floats:
        network = networks.features(settings.features, Runtime.choose(settings.device))
        return network.patches(on_grid(canvases[number], LIKENESS_PATCHES))

    proposals, settled = [], []
    for own, side in enumerate(SIDES):
        source, target = canvases[own], canvases[1 - own]
        segmenter = networks.segmenter(*model).look_at(source)
        masks = segments_within(marked(initial, side), segmenter, TRACKED_PROMPTS)
        tracked = networks.tracker(*model).track(masks, source, target)
        for mask, found in zip(masks, tracked, strict=True):
            if found.mean() < SURVIVES * mask.mean():
                proposals.append(Proposal(side, mask))
            elif _pooled(features(own), mask) @ _pooled(features(1 - own), found) < ALIKE:
                continue
            settled.append(mask if side == "after" else onto_after(mask))
    ids = shrunk(initial.ids("after"))
    rests = (uncovered(ids == found.id, settled) for found in initial.objects)
    return [*proposals, *(Proposal("after", rest, is_rest=True) for rest in rests if rest.any())]


def _pooled(features: Floats, mask: Mask) -> Floats:
    """The unit vector along the mean of the patches under a mask."""
    weights = cv2.resize(mask.astype(np.float32), size_of(features), interpolation=cv2.INTER_AREA)
    total = np.tensordot(weights, features / np.linalg.norm(features, axis=2, keepdims=True))
    return np.asarray(total / np.linalg.norm(total), np.float32)


def matched_by_tracking(
    initial: Detection, before: Picture, after: Picture, settings: DetectorSettings
) -> Detection:
    """LangSCD's geometric matching."""
    proposals = lost_within(initial, before, after, settings)
    kept = redrawn(initial, matched(initial, proposals, settings.geometric_overlap))
    return replace(kept, initial=initial)
