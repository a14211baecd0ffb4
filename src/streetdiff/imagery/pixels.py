"""Arrays of pixels, and the few operations that every package needs on them."""

import io
from typing import Literal, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

Rgb: TypeAlias = NDArray[np.uint8]
"""An upright photograph: rows × columns × 3."""
Mask: TypeAlias = NDArray[np.bool_]
Floats: TypeAlias = NDArray[np.float32]


def size_of(pixels: NDArray[np.generic]) -> tuple[int, int]:
    """Width and height, in the order that Pillow and OpenCV take them."""
    return pixels.shape[1], pixels.shape[0]


def resize(pixels: Rgb, size: tuple[int, int]) -> Rgb:
    """Resample to (width, height), without aliasing when shrinking."""
    shrinking = size[0] < pixels.shape[1] or size[1] < pixels.shape[0]
    method = cv2.INTER_AREA if shrinking else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, size, interpolation=method), np.uint8)


def shrink_to(pixels: Rgb, longest_side: int) -> Rgb:
    """The same picture with no side above `longest_side`. It is never enlarged."""
    width, height = size_of(pixels)
    scale = longest_side / max(width, height)
    if scale >= 1:
        return pixels
    return resize(pixels, (max(1, round(width * scale)), max(1, round(height * scale))))


def encode(pixels: Rgb, kind: Literal["JPEG", "PNG"], *, quality: int = 90) -> bytes:
    """The bytes of an image file. `quality` applies to JPEG."""
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, kind, quality=quality, compress_level=3)
    return buffer.getvalue()
