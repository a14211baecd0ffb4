"""One tight outline for each thing in a rough region.

SAM2 is prompted with the region's box and with points spread over it. A segment explains the change
if the evidence is high inside it and low in a ring around it. A region that its segments do not
explain keeps the head's outline, and so does foliage, whose segments run on into hills and lawns.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import cv2
import numpy as np

from streetdiff.detect.default.regions import pieces
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.masks import Region, area, box_of, share_in, spread_over
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.sam2 import Segment, Segmenter

MOST_OUTLINED = 4
"""Regions of a photograph, the surest first. Each prompt costs as much as the head does."""
POINTS = 3
BLUR_PX = 15
"""About a patch on the canvas, which is how far the head's maps spread."""
RING_PX = (8, 28)
"""The ring's distances from the segment. It and the next three were chosen on `train` rows."""
MIN_QUALITY = 0.6
MIN_EVIDENCE = 0.2
"""Inside a segment, as a share of the region's peak."""
MAX_IN_RING = 0.55
"""Of the evidence inside."""
MIN_INSIDE = 0.6
"""The share of a segment that must lie in or next to the region."""
MIN_EXPLAINED = 0.75
"""The share of a region's evidence that its segments must hold. A heap is no one thing."""
REST_PX, REST_EVIDENCE = 21, 0.3
"""What the segments leave of a region is a thing too, if it is this wide and has this evidence."""
SPECK = 0.05
"""Of a segment's largest piece."""


def outlined(regions: Sequence[Region], segmenter: Segmenter, evidence: Floats) -> list[Region]:
    """The regions of one photograph, split into things where SAM2 finds them."""
    regions = sorted(regions, key=lambda region: (region.mask_class, -region.confidence))
    solid = [region for region in regions if region.mask_class != MaskClass.VEGETATION]
    chosen, things = solid[:MOST_OUTLINED], []
    boxed = segmenter.in_boxes(np.array([box_of(region.mask) for region in chosen]))
    for region, segments in zip(chosen, boxed, strict=True):
        pointed = segmenter.at_points(spread_over(region.mask, POINTS))
        segments = [*segments, *(segment for readings in pointed for segment in readings)]
        things += [replace(region, mask=mask) for mask in _things(region.mask, segments, evidence)]
    return [*things, *(region for region in regions if region not in chosen)]


def _things(region: Mask, segments: Sequence[Segment], evidence: Floats) -> list[Mask]:
    near = _widened(region, BLUR_PX)
    evidence = (evidence * near / max(evidence[region].max(), 1e-6)).clip(0, 1)
    segments = [replace(segment, mask=_tidied(segment.mask)) for segment in segments]
    merits = [_merit(segment, near, evidence) for segment in segments]
    ranked = [segments[n].mask for n in np.argsort(merits)[::-1] if merits[n] > 0]
    things = [part for whole in _apart(ranked) for part in _parts(whole, ranked)]
    if not things:
        return [region]
    explained = region & _widened(np.any(things, axis=0), RING_PX[0])
    if evidence[explained].sum() <= MIN_EXPLAINED * evidence[region].sum():
        return [region]
    rest = pieces(_without_rims(region & ~explained))
    return [*things, *(piece for piece in rest if evidence[piece].mean() > REST_EVIDENCE)]


def _merit(segment: Segment, near: Mask, evidence: Floats) -> float:
    """How well a segment explains the change, or 0 if it does not."""
    if segment.quality < MIN_QUALITY or share_in(segment.mask, near) < MIN_INSIDE:
        return 0
    ring = _widened(segment.mask, RING_PX[1]) & ~_widened(segment.mask, RING_PX[0])
    inside, around = evidence[segment.mask].mean(), evidence[ring].sum() / max(area(ring), 1)
    explains = inside > MIN_EVIDENCE and around < MAX_IN_RING * inside
    return float(segment.quality + inside - around) if explains else 0


def _apart(masks: Sequence[Mask]) -> list[Mask]:
    """Those that hardly overlap an earlier one."""
    kept: list[Mask] = []
    for mask in masks:
        if all(area(mask & other) < 0.2 * min(area(mask), area(other)) for other in kept):
            kept.append(mask)
    return kept


def _parts(whole: Mask, masks: Sequence[Mask]) -> list[Mask]:
    """Things side by side fill one box as one segment, and each is also a segment of its own."""
    within = (mask for mask in masks if share_in(mask, whole) > 0.8)
    parts = _apart([mask for mask in within if 0.2 < share_in(whole, mask) < 0.65])
    columns = [np.asarray(part.any(axis=0)) for part in parts]
    abreast = all(share_in(*two) < 0.5 for two in permutations(columns, 2))
    return parts if abreast and sum(share_in(whole, part) for part in parts) > 0.7 else [whole]


def _tidied(mask: Mask) -> Mask:
    """Without the specks that SAM2 leaves where it is unsure."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA]
    return np.asarray(mask & (areas > SPECK * areas[1:].max(initial=0))[labels])


def _without_rims(mask: Mask) -> Mask:
    square = np.ones((REST_PX, REST_PX))
    return np.asarray(cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, square) > 0)


def _widened(mask: Mask, by_px: int) -> Mask:
    return np.asarray(cv2.dilate(mask.astype(np.uint8), np.ones((2 * by_px + 1,) * 2)) > 0)
