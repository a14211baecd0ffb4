"""A photograph, with what the physics needs to know of it: its lens, surfaces and distances."""

import io
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pixels import Floats, Mask, Rgb, shrink_to, size_of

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


SKETCH_SIDE = 512
"""Layers that vary smoothly are worked out at this size, and enlarged."""

CAMERA_HEIGHT_M = 2.0
"""Between a dashboard and the roof of a survey car."""
NEAREST_UPRIGHT_M = 12.0
FARTHEST_UPRIGHT_M = 80.0
SKY_M = 300.0
"""The path through a bank of fog, which does not reach to the stars."""

_SKY_TOLERANCE = 80
"""In 8-bit steps over the three channels. Chosen by eye, on trees against blue and white skies."""
_PLANT, _GROUND, _SKY = 1, 2, 3


@dataclass(frozen=True)
class Regions:
    """Where a photograph shows sky, ground and plants. It is small enough to store and to send."""

    png: bytes
    has_plants: bool

    @classmethod
    def of(cls, *, sky: Mask, ground: Mask, plants: Mask) -> Self:
        """From three masks of one size, which need not be the photograph's."""
        labels = np.select([plants, ground, sky], [_PLANT, _GROUND, _SKY]).astype(np.uint8)
        return cls(cv2.imencode(".png", labels)[1].tobytes(), bool(plants.any()))


@dataclass(frozen=True, eq=False)
class Scene:
    pixels: Rgb
    camera: Camera
    """Level, facing 0°, and of the photograph's size."""
    regions: Regions | None = None
    seed: int = 0

    def random(self, purpose: str) -> np.random.Generator:
        """The same draws at every level of a family, and other draws for another photograph."""
        content = zlib.crc32(self.pixels[::16, ::16].tobytes())
        return np.random.default_rng([content, zlib.crc32(f"{purpose} {self.seed}".encode())])

    @cached_property
    def sketch(self) -> Floats:
        """The photograph's light, small."""
        return to_light(shrink_to(self.pixels, SKETCH_SIDE))

    @cached_property
    def plants(self) -> Mask:
        """At the photograph's size."""
        size = size_of(self.pixels)
        return np.equal(cv2.resize(self._labels, size, interpolation=cv2.INTER_NEAREST), _PLANT)

    @cached_property
    def sky(self) -> Floats:
        """From 0 to 1 at the photograph's size, and finer than the mask.

        Whatever has the colour of the sky beside it is sky too, as between leaves. Whatever is
        much darker than the sky around it is not, as a lamp post.
        """
        masked, small = self._sketched(_SKY), floats(shrink_to(self.pixels, SKETCH_SIDE))
        sure = floats(cv2.erode(masked, np.ones((5, 5)))) + np.float32(1e-6)
        nearby = blurred(sure, 0.03)
        colour = blurred(small * sure[..., None], 0.03) / nearby[..., None]
        gaps = fitted(colour, self.pixels) - self.pixels
        alike = np.clip(1.5 - np.abs(gaps) @ floats([1, 1, 1]) / _SKY_TOLERANCE, 0, 1)
        bright = np.clip(2 - gaps[..., 2] / (_SKY_TOLERANCE / 3), 0, 1)
        # A wall may be as white as a cloud, so only leaves and blue are matched from far off.
        telling = self._sketched(_PLANT) + (colour[..., 2] - colour[..., 0] > _SKY_TOLERANCE / 3)
        beside = np.maximum(3 * blurred(masked, 0.008), 30 * nearby * telling).clip(0, 1)
        inside, beside = fitted(blurred(sure, 0.004), gaps), fitted(beside, gaps)
        return floats(np.maximum(inside * bright, beside * alike))

    @cached_property
    def ground(self) -> Floats:
        """From 0 to 1, at the sketch's size."""
        return self._sketched(_GROUND)

    @cached_property
    def dip_rad(self) -> Floats:
        """How far each row of the sketch lies below the horizon, which is where the ground ends."""
        rows = len(self.sketch)
        area = self.ground.sum(axis=1).cumsum()
        found = area[-1] > 0 and not self.camera.is_panorama
        horizon = np.searchsorted(area, 0.005 * area[-1]) - 0.02 * rows if found else rows / 2
        below = (np.arange(rows) + 0.5 - horizon) * len(self.pixels) / rows
        angle = below / self.camera.pixels_per_radian
        return floats(np.arctan(angle) if self.camera.projection == "perspective" else angle)

    @cached_property
    def distance_m(self) -> Floats:
        """How far away all but the sky is, at the sketch's size.

        The ground is a plane, and everything else stands upright where the ground below it ends.
        """
        slope = np.maximum(np.sin(self.dip_rad), CAMERA_HEIGHT_M / FARTHEST_UPRIGHT_M)
        plane = (CAMERA_HEIGHT_M / slope)[:, None]
        foot = np.maximum.accumulate((plane * (self.ground > 0.5))[::-1])[::-1]
        # A parked car hides the foot of the wall behind it, so neighbouring columns have a say.
        upright = np.exp(blurred(np.log(np.maximum(foot, NEAREST_UPRIGHT_M)), 0.07, 0.01))
        return floats(np.minimum(plane, np.maximum(upright, plane * blurred(self.ground, 0.01))))

    @cached_property
    def _labels(self) -> NDArray[np.uint8]:
        if self.regions is None:
            return np.zeros((1, 1), np.uint8)
        return np.array(Image.open(io.BytesIO(self.regions.png)))

    def _sketched(self, label: int) -> Floats:
        share = floats(self._labels == label)
        return floats(cv2.resize(share, size_of(self.sketch), interpolation=cv2.INTER_AREA))
