"""From a box to the mask of the thing in it.

A box is its left, top, right and bottom, as shares of the photograph's width and height.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import ArrayLike

from streetdiff.detect.masks import area, iou
from streetdiff.imagery.pixels import Mask, size_of
from streetdiff.models.sam2 import Segment

MIN_FILL = 0.25
"""A segment that fills less of its box is a part of the thing, such as one pole of a scaffold."""
SPECK = 0.05
"""Of a segment's largest piece."""


def box_mask(box: ArrayLike, size: tuple[int, int]) -> Mask:
    """The pixels that it touches, at least one, in a mask of that width and height."""
    first, last = np.reshape(box, (2, 2)) * size
    left, top = first = first.clip(0, np.subtract(size, 1)).astype(int)
    right, bottom = np.maximum(np.ceil(last).astype(int), first + 1)
    mask = np.zeros(size[::-1], bool)
    mask[top:bottom, left:right] = True
    return mask


def outline_in(box: ArrayLike, readings: Sequence[Segment]) -> Mask:
    """The best of SAM2's readings of a box, cut off just outside it, or else the whole box."""
    whole = box_mask(box, size_of(readings[0].mask))
    near = cv2.dilate(whole.astype(np.uint8), np.ones((9, 9))) > 0
    best = tidied(max(readings, key=lambda one: one.quality + iou(one.mask, whole))) & near
    return best if area(best) > MIN_FILL * area(whole) else whole


def tidied(segment: Segment) -> Mask:
    """Without the specks that SAM2 leaves where it is unsure."""
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(segment.mask.astype(np.uint8))
    areas = statistics[:, cv2.CC_STAT_AREA]
    return np.asarray(segment.mask & (areas > SPECK * areas[1:].max(initial=0))[labels])
