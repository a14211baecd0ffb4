"""Linear light, in which rays add and attenuate, and the smooth layers that are laid over it."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from streetdiff.imagery.pixels import Floats, Rgb, size_of

LUMINANCE = np.array([0.2126, 0.7152, 0.0722], np.float32)
"""The weights of linear red, green and blue."""

_STEPS = 2**14 - 1  # Fine enough that every 8-bit value survives the round trip.
_CODES = np.arange(256) / 255
_LIGHTS = np.arange(_STEPS + 1) / _STEPS
DECODED = np.where(_CODES <= 0.04045, _CODES / 12.92, ((_CODES + 0.055) / 1.055) ** 2.4)
"""The light of each 8-bit sRGB value."""
_ENCODED = np.where(_LIGHTS <= 0.0031308, 12.92 * _LIGHTS, 1.055 * _LIGHTS ** (1 / 2.4) - 0.055)
_ENCODED = np.round(255 * _ENCODED).astype(np.uint8)
_ROWS_AT_ONCE = 32  # A band that stays in the processor's cache is twice as fast as the whole.


def floats(values: ArrayLike) -> Floats:
    return np.asarray(values, np.float32)


def to_light(pixels: Rgb) -> Floats:
    return floats(cv2.LUT(pixels, floats(DECODED)))


def to_pixels(light: Floats) -> Rgb:
    """Light above 1 is clipped, as by a sensor."""
    pixels = np.empty(light.shape, np.uint8)
    for top in range(0, len(light), _ROWS_AT_ONCE):
        band = slice(top, top + _ROWS_AT_ONCE)
        _ENCODED.take((light[band] * _STEPS + 0.5).astype(np.intp), mode="clip", out=pixels[band])
    return pixels


def fitted(layer: ArrayLike, like: Rgb | Floats) -> Floats:
    """A layer drawn at any scale, at the size of `like`."""
    return floats(cv2.resize(floats(layer), size_of(like), interpolation=cv2.INTER_LINEAR))


def blurred(layer: ArrayLike, across: float, down: float | None = None) -> Floats:
    """A Gaussian blur whose sigmas are shares of the layer's longer side."""
    layer = floats(layer)
    side = max(size_of(layer))
    return floats(cv2.GaussianBlur(layer, (0, 0), across * side, sigmaY=(down or across) * side))


def mixed(under: Floats, over: Floats, cover: Floats) -> Floats:
    """`over` where `cover` is 1, and `under` where it is 0."""
    return floats(cv2.blendLinear(under, over, 1 - cover, cover))


def filtered(light: Floats, passed: Floats, added: Floats) -> Floats:
    """`light` × `passed` + `added`, in place. The two layers have three channels, at any scale."""
    light *= fitted(passed, light)
    light += fitted(added, light)
    return light


def coloured(layer: ArrayLike, colour: ArrayLike = (1, 1, 1)) -> Floats:
    return floats(layer)[..., None] * floats(colour)


def mottling(like: Floats, bumps: int, random: np.random.Generator) -> Floats:
    """Smooth noise of about unit spread, with that many bumps from side to side."""
    width, height = size_of(like)
    coarse = floats(random.standard_normal((max(2, round(bumps * height / width)), bumps)))
    return floats(cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC))
