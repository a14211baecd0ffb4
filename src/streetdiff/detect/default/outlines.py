"""Giving a rough region the outline of the thing that it lies on."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from streetdiff.detect.detection import MaskClass
from streetdiff.detect.masks import Region, box_of, iou, share_in, spread_over
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.detr import Sighting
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


MIN_CONFIDENCE = 0.7
COVERED = 0.7
"""A region with this much of itself in movers' boxes is those movers."""


def recognised(region: Region, sightings: Sequence[Sighting]) -> Region:
    """The region as class 4 and by name, if it is one or more of `sightings`."""
    boxes = [_filled(seen.box, region.mask) for seen in sightings]
    if not boxes or share_in(region.mask, np.any(boxes, axis=0)) < COVERED:
        return region
    most = int(np.argmax([share_in(region.mask, box) for box in boxes]))
    return replace(region, mask_class=MaskClass.TRANSIENT, label=sightings[most].label)


def _filled(box: Sequence[float], like: Mask) -> Mask:
    left, top, right, bottom = map(round, box)
    mask = np.zeros_like(like)
    mask[top:bottom, left:right] = True
    return mask
