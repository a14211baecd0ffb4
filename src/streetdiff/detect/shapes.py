"""Measuring masks."""

import cv2
import numpy as np

from streetdiff.imagery.pixels import Floats, Mask


def area(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def box_of(mask: Mask) -> Floats:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return np.array([left, top, left + width, top + height], np.float32)


def iou(first: Mask, second: Mask) -> float:
    return area(first & second) / max(area(first | second), 1)


def share_in(mask: Mask, other: Mask) -> float:
    """The share of `mask` that lies in `other`."""
    return area(mask & other) / max(area(mask), 1)


def spread_over(mask: Mask, count: int) -> Floats:
    """Up to `count` points (x, y), each as far as can be from the edge and the earlier ones."""
    free = np.pad(mask, 1).astype(np.uint8)
    points: list[tuple[int, int]] = []
    while len(points) < count:
        _, clearance, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(free, cv2.DIST_L2, 3))
        if clearance < 3:
            break
        points.append((x - 1, y - 1))
        cv2.circle(free, (x, y), int(clearance), (0,), cv2.FILLED)
    return np.array(points, np.float32).reshape(-1, 2)
