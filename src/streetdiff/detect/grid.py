"""The sizes at which a photograph is looked at and drawn on."""

import math

import numpy as np

from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of

PATCH_PX = 14

PATCHES = 1400
"""Patches per photograph. An object covering 0.5% of the frame then fills seven of them."""

CANVAS_PIXELS = 400_000
"""More than SAM2's outlines resolve, and few enough that a mask costs nothing to keep."""


def on_grid(image: Rgb, patches: int = PATCHES) -> Rgb:
    """`image` resampled to about `patches` whole patches, keeping its shape."""
    width, height = size_of(image)
    rows = min(max(round(math.sqrt(patches * height / width)), 4), patches // 4)
    return resize(image, (round(patches / rows) * PATCH_PX, rows * PATCH_PX))


def canvas_size(size: tuple[int, int]) -> tuple[int, int]:
    """The size at which regions are drawn, for a photograph of `size`."""
    scale = min(1, math.sqrt(CANVAS_PIXELS / math.prod(size)))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def pixel_positions(size: tuple[int, int]) -> Floats:
    """Rows × columns × 2: each pixel's x and y."""
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))


def on_canvas(image: Rgb) -> Rgb:
    return resize(image, canvas_size(size_of(image)))
