"""One object of a photograph, cut out to be shown to a VLM."""

from collections.abc import Mapping, Sequence

import numpy as np

from streetdiff.detect.detection import ChangedObject, Side
from streetdiff.imagery.pictures import InMemory, Picture
from streetdiff.imagery.pixels import Rgb, shrink_to, size_of

CONTEXT = 0.15
"""The margin around an object, as a share of its width and height."""
LONGEST_SIDE_PX = 512


def crop_of(found: ChangedObject, photographs: Mapping[Side, Picture]) -> InMemory:
    box = found.bbox if found.seen_in == "after" else found.bbox_before
    return crop(photographs[found.seen_in].load(), box)


def crop(photograph: Rgb, box: Sequence[float]) -> InMemory:
    left, top, right, bottom = box
    across, down = (max(CONTEXT * side, 8) for side in (right - left, bottom - top))
    padded = np.add(box, (-across, -down, across, down)).clip(0, size_of(photograph) * 2)
    left, top, right, bottom = map(round, padded)
    pixels = shrink_to(photograph[top:bottom, left:right], LONGEST_SIDE_PX)
    return InMemory(pixels, "a changed object")
