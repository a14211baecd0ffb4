"""What the pixels of a wide image show it to be: a sphere, a padded one, or two fisheye discs."""

from typing import TypeAlias

import numpy as np

from streetdiff.imagery.pixels import Rgb, resize

MAX_SEAM = 0.22
"""The step across a 2:1 image's seam, as a share of the step between unrelated columns. It was
at most 0.18 in 33 panoramas, and above this in 337 of 347 flat photographs cropped to 2:1."""
MAX_ROUGH_SEAM = 0.5
"""The same, where tags already say that the image goes all the way round."""
BLACK = 16
"""Above the noise that JPEG leaves in black, and a sensor outside its lens's circle."""

Box: TypeAlias = tuple[int, int, int, int]
"""Left, top, right and bottom, ends excluded."""


def edges_meet(pixels: Rgb, limit: float = MAX_SEAM) -> bool:
    """Whether the left edge continues the right, as in a panorama and not in a crop."""
    columns = resize(pixels, (512, 64)).astype(np.float32)
    seam = np.abs(columns[:, 0] - columns[:, -1]).mean()
    unrelated = np.abs(columns - np.roll(columns, 128, axis=1)).mean()
    return bool(seam < limit * unrelated)


def is_dual_fisheye(pixels: Rgb) -> bool:
    """Whether it is two lit discs side by side, with dark around and between them."""
    side = 64
    brightness = resize(pixels, (2 * side, side)).max(axis=2)
    offsets = (np.arange(side) + 0.5) / side * 2 - 1
    radius = np.tile(np.hypot(offsets, offsets[:, None]), 2)
    inside = np.median(brightness[radius < 0.8])
    dark = brightness < max(BLACK, inside / 4)
    # A sphere with black poles is dark in the corners too, but also above and below the centres.
    rims = (radius < 0.92) & (np.abs(offsets[:, None]) > 0.75)
    return bool(dark[radius > 1.15].mean() > 0.9 and dark[rims].mean() < 0.4)


def within_black(pixels: Rgb) -> Box:
    """The part of an image inside any black borders."""
    green = pixels[..., 1]
    columns = np.flatnonzero(green.mean(axis=0) > BLACK / 2)
    rows = np.flatnonzero(green.mean(axis=1) > BLACK / 2)
    if not (len(columns) and len(rows)):
        return 0, 0, pixels.shape[1], pixels.shape[0]
    return int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
