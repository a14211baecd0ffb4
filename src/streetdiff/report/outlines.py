"""Masks as polygons, for a page or for COCO."""

import cv2
import numpy as np

from streetdiff.imagery.pixels import Mask

_FINENESS = 2
"""Contours run through the centres of edge pixels. On a finer grid they lose less of the mask."""


def polygons(mask: Mask, *, holes: bool, tolerance_px: float = 0.5) -> list[list[float]]:
    """Each as x, y, x, y, … from the picture's top left corner."""
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    if not width:
        return []
    part = mask[top : top + height, left : left + width].astype(np.uint8)
    fine = cv2.resize(part, None, fx=_FINENESS, fy=_FINENESS, interpolation=cv2.INTER_NEAREST)
    which = cv2.RETR_LIST if holes else cv2.RETR_EXTERNAL
    contours, _ = cv2.findContours(fine, which, cv2.CHAIN_APPROX_SIMPLE)
    rings = (cv2.approxPolyDP(one, tolerance_px * _FINENESS, closed=True) for one in contours)
    return [
        ((ring[:, 0] + 0.5) / _FINENESS + (left, top)).ravel().tolist()
        for ring in rings
        if len(ring) >= 3
    ]
