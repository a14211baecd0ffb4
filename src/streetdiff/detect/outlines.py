"""Giving a rough region the outline of the thing that it lies on."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from streetdiff.detect.painting import Region
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.sam2 import Segment, Segmenter

MOST_OUTLINED = 8
"""Per photograph, the surest first. The rest keep the head's outline."""
LARGE_SHARE = 0.06
MIN_IOU = (0.4, 0.8)
"""How well a segment must fit a region, as the region's share of the frame rises to LARGE_SHARE.
The head's maps are blurred by a patch, which swells a pole severalfold and a house hardly at all."""


def outlined(regions: Sequence[Region], segmenter: Segmenter) -> list[Region]:
    """Each region as SAM2 outlines what fills its box, where the two agree."""
    regions = sorted(regions, key=lambda region: (region.mask_class, -region.confidence))
    chosen = regions[:MOST_OUTLINED]
    readings = segmenter.in_boxes(np.array([box_of(region.mask) for region in chosen]))
    return [*map(_best_reading, chosen, readings), *regions[MOST_OUTLINED:]]


def _best_reading(region: Region, segments: Sequence[Segment]) -> Region:
    needed = np.interp(region.mask.mean(), (0, LARGE_SHARE), MIN_IOU)
    fits = [(iou(region.mask, segment.mask), segment) for segment in segments]
    fit, best = max(fits, key=lambda pair: pair[0] + pair[1].quality / 2)
    return replace(region, mask=best.mask) if fit > needed else region


def box_of(mask: Mask) -> Floats:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([left, top, left + width, top + height], np.float32)


def iou(first: Mask, second: Mask) -> float:
    return np.count_nonzero(first & second) / max(np.count_nonzero(first | second), 1)


def share_in(mask: Mask, other: Mask) -> float:
    """The share of `mask` that lies in `other`."""
    return np.count_nonzero(mask & other) / max(np.count_nonzero(mask), 1)
