"""Arrays of pixels: resizing and encoding them, and statistics of their exposure and sharpness."""

import io
from dataclasses import dataclass, fields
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


# Sharpness and the dark channel depend on scale, so larger photographs are brought down to the
# size of a Street View frame.
_LONGEST_SIDE = 640
_DARK_CHANNEL_PATCH = 15  # As in He, Sun and Tang (2011).
_NEAR_SATURATED = 250 / 255


@dataclass(frozen=True)
class ImageStatistics:
    """Each is measured on intensities from 0 to 1."""

    dark_channel: float
    """Mean of the darkest channel in each patch, which haze raises."""
    contrast: float
    """Standard deviation of luminance."""
    saturation: float
    luminance: float
    sharpness: float
    """Mean absolute Laplacian of luminance."""
    specular: float
    """Share of pixels that are almost white."""


STATISTICS = tuple(field.name for field in fields(ImageStatistics))
"""Their column names in a scores table."""


def image_statistics(pixels: Rgb) -> ImageStatistics:
    colour = shrink_to(pixels, _LONGEST_SIDE).astype(np.float32) / 255
    grey = np.asarray(cv2.cvtColor(colour, cv2.COLOR_RGB2GRAY), np.float32)
    patch = np.ones((_DARK_CHANNEL_PATCH, _DARK_CHANNEL_PATCH), np.uint8)
    return ImageStatistics(
        dark_channel=float(cv2.erode(colour.min(axis=2), patch).mean()),
        contrast=float(grey.std()),
        saturation=float(cv2.cvtColor(colour, cv2.COLOR_RGB2HSV)[..., 1].mean()),
        luminance=float(grey.mean()),
        sharpness=float(np.abs(cv2.Laplacian(grey, cv2.CV_32F)).mean()),
        specular=float((grey >= _NEAR_SATURATED).mean()),
    )
