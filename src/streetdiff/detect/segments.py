"""The things that stand in a part of a photograph, and which of them the other one lacks."""

import cv2
import numpy as np

from streetdiff.detect.shapes import area, iou, spread_over
from streetdiff.imagery.pixels import Mask, Rgb
from streetdiff.models.sam2 import Sam2Tracker, Segment, Segmenter

MIN_QUALITY = 0.6
LARGEST_SHARE = 0.5
"""Of the frame. A larger segment is the sky, the road or the whole scene."""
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


def lost(masks: list[Mask], source: Rgb, target: Rgb, tracker: Sam2Tracker) -> list[Mask]:
    """Those of `source`'s segments that cannot be followed into `target`."""
    tracked = tracker.track(masks, source, target)
    pairs = zip(masks, tracked, strict=True)
    return [mask for mask, found in pairs if found.mean() < SURVIVES * mask.mean()]


def _sound(segment: Segment, island: Mask) -> bool:
    """SAM2 doubts a whole sign when the point falls on its emblem, so the island can vouch too."""
    vouched = segment.quality > MIN_QUALITY or iou(segment.mask, island) > SAME_IOU
    return bool(vouched and 0 < segment.mask.mean() < LARGEST_SHARE)
