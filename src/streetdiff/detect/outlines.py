"""Giving a rough region the outline of the thing that it lies on."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from streetdiff.detect.painting import Region
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.sam2 import Segmenter

MOST_OUTLINED = 8
"""Per photograph, the largest first. The rest keep the head's outline."""
MIN_IOU = 0.5
"""A segment that fits the region worse than this is of something else."""


def outlined(regions: Sequence[Region], segmenter: Segmenter) -> list[Region]:
    """Each region as SAM2 outlines what fills its box, where the two agree."""
    regions = sorted(regions, key=lambda region: -region.mask.sum())
    chosen = regions[:MOST_OUTLINED]
    readings = segmenter.in_boxes(np.array([box_of(region.mask) for region in chosen]))
    refined = []
    for region, segments in zip(chosen, readings, strict=True):
        fit, mask = max(((iou(region.mask, s.mask), s.mask) for s in segments), key=lambda x: x[0])
        refined.append(replace(region, mask=mask) if fit > MIN_IOU else region)
    return refined + regions[MOST_OUTLINED:]


def box_of(mask: Mask) -> Floats:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([left, top, left + width, top + height], np.float32)


def iou(first: Mask, second: Mask) -> float:
    return np.count_nonzero(first & second) / max(np.count_nonzero(first | second), 1)


def share_in(mask: Mask, other: Mask) -> float:
    """The share of `mask` that lies in `other`."""
    return np.count_nonzero(mask & other) / max(np.count_nonzero(mask), 1)
