"""What a camera's settings and processing do: exposure, colour and compression."""

import io

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from streetdiff.imagery.perturbations.light import DECODED, LUMINANCE, coloured, to_pixels
from streetdiff.imagery.perturbations.scene import Scene
from streetdiff.imagery.pixels import Floats, Rgb, encode

DAYLIGHT_K = 6500.0

_XYZ_TO_LIGHT = np.array(
    [[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.2040, 1.0570]]
)


def exposure(scene: Scene, stops: float) -> Rgb:
    return _with_gains(scene.pixels, [2.0**stops] * 3)


def white_balance(scene: Scene, kelvin: float) -> Rgb:
    """Light of that colour temperature, through a camera that is still set for daylight."""
    gains = _black_body(kelvin) / _black_body(DAYLIGHT_K)
    return _with_gains(scene.pixels, gains / (gains @ LUMINANCE))


def contrast(scene: Scene, factor: float) -> Rgb:
    """A steeper or flatter tone curve through the mean grey."""
    mean = cv2.mean(cv2.cvtColor(scene.pixels, cv2.COLOR_RGB2GRAY))[0]
    curve = (mean + factor * (np.arange(256) - mean)).round().clip(0, 255)
    return np.asarray(cv2.LUT(scene.pixels, curve.astype(np.uint8)), np.uint8)


def saturation(scene: Scene, factor: float) -> Rgb:
    grey = cv2.cvtColor(cv2.cvtColor(scene.pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return np.asarray(cv2.addWeighted(scene.pixels, factor, grey, 1 - factor, 0), np.uint8)


def jpeg(scene: Scene, quality: float) -> Rgb:
    return np.array(Image.open(io.BytesIO(encode(scene.pixels, "JPEG", quality=round(quality)))))


def _with_gains(pixels: Rgb, gains: ArrayLike) -> Rgb:
    """Each channel's light multiplied by its gain."""
    return np.asarray(cv2.LUT(pixels, to_pixels(coloured(DECODED[None], gains))), np.uint8)


def _black_body(kelvin: float) -> Floats:
    """Its colour in linear sRGB, by Krystek's fit to the Planckian locus (1,000 to 15,000 K)."""
    powers = np.array([1, kelvin, kelvin**2])
    u = powers @ [0.860117757, 1.54118254e-4, 1.28641212e-7]
    u /= powers @ [1, 8.42420235e-4, 7.08145163e-7]
    v = powers @ [0.317398726, 4.22806245e-5, 4.20481691e-8]
    v /= powers @ [1, -2.89741816e-5, 1.61456053e-7]
    return np.asarray(_XYZ_TO_LIGHT @ [3 * u, 2 * v, 4 - u - 10 * v] / (2 * v), np.float32)
