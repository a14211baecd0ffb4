"""Giving a rough region the outline of the thing that it lies on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from streetdiff.detect.painting import Region
from streetdiff.detect.shapes import box_of, iou, share_in, spread_over
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.sam2 import Segment, Segmenter

MOST_OUTLINED = 8
"""Per photograph, the surest first. The rest keep the head's outline."""
LARGE_SHARE = 0.06
MIN_IOU = (0.4, 0.8)
"""How well a segment must fit a region, as the region's share of the frame rises to LARGE_SHARE.
The head's maps are blurred by a patch, which swells a pole severalfold and a house very little."""
CRISP = 0.85
"""A segment of this quality that lies wholly inside the region may fit it more loosely."""


def outlined(regions: Sequence[Region], segmenter: Segmenter, sky: Floats) -> list[Region]:
    """Each region as SAM2 outlines what fills its box where the two agree, or else without sky.

    `sky` is the head's probability of it, on the canvas.
    """
    regions = sorted(regions, key=lambda region: (region.mask_class, -region.confidence))
    chosen = regions[:MOST_OUTLINED]
    readings = segmenter.in_boxes(np.array([box_of(region.mask) for region in chosen]))
    masks = [*map(_best_reading, chosen, readings), *[None] * (len(regions) - len(chosen))]
    open_sky = cache(lambda: _open_sky(segmenter, sky))
    return [
        replace(region, mask=region.mask & ~open_sky() if mask is None else mask)
        for region, mask in zip(regions, masks, strict=True)
    ]


def _open_sky(segmenter: Segmenter, odds: Floats) -> Mask:
    sky = np.zeros(odds.shape, bool)
    for readings in segmenter.at_points(spread_over(odds > 0.9, 3)):
        for segment in readings:
            sky |= segment.mask & (share_in(segment.mask, odds > 0.3) > 0.9)
    return sky & (odds > 0.01)


def _best_reading(region: Region, segments: Sequence[Segment]) -> Mask | None:
    best = max(segments, key=lambda segment: iou(region.mask, segment.mask) + segment.quality / 2)
    needed = np.interp(region.mask.mean(), (0, LARGE_SHARE), MIN_IOU)
    if best.quality > CRISP and share_in(best.mask, region.mask) > 0.95:
        needed -= 0.2
    return best.mask if iou(region.mask, best.mask) > needed else None
