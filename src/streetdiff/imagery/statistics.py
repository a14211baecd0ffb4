"""Six numbers that describe how a photograph was taken more than what it shows."""

from dataclasses import dataclass, fields

import cv2
import numpy as np

from streetdiff.imagery.pixels import Rgb, shrink_to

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
