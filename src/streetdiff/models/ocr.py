"""PP-OCR, through RapidOCR: the lines of text in a small image. Its wheel holds the weights."""

import os
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of

if TYPE_CHECKING:
    from rapidocr import RapidOCR

_AREA_PX = 192 * 192
"""Images are scaled to this area to find their lines. The time taken grows with it."""
_STRIDE_PX = 32
_MOST_LINES = 4


@dataclass(frozen=True)
class Line:
    text: str
    confidence: float
    """The mean probability of its characters."""
    box: Floats
    """Left, top, right and bottom, as shares of the image's width and height."""


def read_lines(image: Rgb) -> list[Line]:
    """The few largest lines of text in the image of a sign."""
    from rapidocr.utils.process_img import get_rotate_crop_image

    bgr, size = np.ascontiguousarray(image[..., ::-1]), np.array(size_of(image))
    scaled = np.ceil(size * np.sqrt(_AREA_PX / size.prod()) / _STRIDE_PX).astype(int) * _STRIDE_PX
    found = _reader(detects=True)(resize(bgr, tuple(scaled)))
    outlines = getattr(found, "boxes", None)
    if outlines is None:
        return []
    lines = []
    for outline in sorted(outlines, key=lambda each: -np.ptp(each, axis=0).prod())[:_MOST_LINES]:
        strip = get_rotate_crop_image(bgr, (outline * size / scaled).astype(np.float32))
        read: Any = _reader(detects=False)(strip)
        box = np.concatenate([outline.min(axis=0), outline.max(axis=0)]) / np.tile(scaled - 1, 2)
        lines.append(Line(read.txts[0], float(read.scores[0]), box))
    return lines


@cache
def _reader(*, detects: bool) -> "RapidOCR":
    """One that finds lines, or one that reads a single line."""
    # ONNX Runtime reports usage to its makers, unless this is set before it loads.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from rapidocr import RapidOCR

    weights = files("rapidocr") / "models"
    return RapidOCR(
        params={
            "Global.use_det": detects,
            "Global.use_rec": not detects,
            "Global.use_cls": False,
            "Global.use_preprocess_img": False,
            "Global.use_vertical_padding": False,
            "Global.log_level": "error",
            "EngineConfig.onnxruntime.intra_op_num_threads": torch.get_num_threads(),
            # With a path given, RapidOCR never downloads.
            "Det.model_path": str(weights / "PP-OCRv6_det_small.onnx"),
            "Rec.model_path": str(weights / "PP-OCRv6_rec_small.onnx"),
            "Det.limit_type": "min",
            "Det.limit_side_len": _STRIDE_PX,
            # By default a line is padded to 320 px, which is most of the work for a short one.
            "Rec.rec_img_shape": [3, 48, 64],
        }
    )
