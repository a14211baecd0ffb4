"""A mask on one photograph of a pair, laid where it falls on the other."""

import io
from dataclasses import replace

import cv2
import numpy as np
from PIL import Image

from streetdiff.detect.detection import Detection, Side
from streetdiff.detect.framing import Framing
from streetdiff.imagery.pixels import Mask, size_of
from streetdiff.imagery.rendering import mask_on_source

Size = tuple[int, int]


def other(side: Side) -> Side:
    return "after" if side == "before" else "before"


def size_on(detection: Detection, side: Side) -> Size:
    """Of the picture on that side, without decoding its map."""
    png = detection.object_map if side == "after" else detection.object_map_before
    return Image.open(io.BytesIO(png)).size


def carried(mask: Mask, side: Side, size: Size, detection: Detection, framing: Framing) -> Mask:
    """`mask` lies on the picture that `detection` has on `side`, at any scale.

    The result lies on the other picture, at `size`. Parallax is ignored.
    """
    layer = mask.astype(np.uint8)
    if detection.before_to_after:
        affine = np.vstack([np.reshape(detection.before_to_after, (2, 3)), (0, 0, 1)])
        onward = affine if side == "before" else np.linalg.pinv(affine)
        up = _scaling(size_of(mask), size_on(detection, side))
        down = _scaling(size_on(detection, other(side)), size)
        moved = cv2.warpAffine(layer, (down @ onward @ up)[:2], size, flags=cv2.INTER_NEAREST)
    elif framing.views and framing.before and framing.after and not framing.all_round:
        source, target = getattr(framing, side), getattr(framing, other(side))
        moved = mask_on_source(layer, source, replace(target, size=size), fill=0)
    else:
        moved = cv2.resize(layer, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(moved > 0)


def _scaling(source: Size, target: Size) -> np.ndarray:
    return np.diag([*np.divide(target, source), 1])
