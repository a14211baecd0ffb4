"""The things that stand in a part of a photograph, and which of them the other one lacks."""

import cv2
import numpy as np

from streetdiff.detect.outlines import iou
from streetdiff.imagery.pixels import Floats, Mask, Rgb
from streetdiff.models.sam2 import Sam2Tracker, Segmenter

MIN_QUALITY = 0.6
LARGEST_SHARE = 0.5
"""Of the frame. A larger segment is the sky, the road or the whole scene."""
SAME_IOU = 0.7
SURVIVES = 0.05
"""A segment is lost if less of its area survives tracking: ZSSCD's rule, which LangSCD follows."""


def segments_within(within: Mask, segmenter: Segmenter, prompts: int) -> list[Mask]:
    """Distinct segments under points spread over `within`, the surest first."""
    readings = segmenter.at_points(spread_over(within, prompts))
    best = (max(segments, key=lambda segment: segment.quality) for segments in readings)
    distinct: list[Mask] = []
    for segment in sorted(best, key=lambda segment: -segment.quality):
        sound = segment.quality > MIN_QUALITY and 0 < segment.mask.mean() < LARGEST_SHARE
        if sound and all(iou(segment.mask, kept) < SAME_IOU for kept in distinct):
            distinct.append(segment.mask)
    return distinct


def lost(masks: list[Mask], source: Rgb, target: Rgb, tracker: Sam2Tracker) -> list[Mask]:
    """Those of `source`'s segments that cannot be followed into `target`."""
    tracked = tracker.track(masks, source, target)
    pairs = zip(masks, tracked, strict=True)
    return [mask for mask, found in pairs if found.mean() < SURVIVES * mask.mean()]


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
