"""What the camera and the weather do to a photograph, as physical models.

Each effect takes a Scene and a strength, and gives pixels. No pixel is invented: whatever the
source does not show is cropped away, and nothing is enlarged.
"""

import io
import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pixels import Floats, Mask, Rgb, encode, resize, shrink_to, size_of
from streetdiff.imagery.rendering import render, share_outside

# Light and layers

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


# The scene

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


# Framing and resolution


def yaw(scene: Scene, degrees: float) -> Rgb:
    """The camera turned to the right: K R K⁻¹ for a pinhole, and otherwise on the sphere."""
    camera = scene.camera
    if camera.projection == "perspective":
        camera = replace(camera, k1=0.0, k2=0.0)
    turned = replace(camera, heading_deg=degrees)
    width, height = camera.size
    if camera.projection == "perspective":
        focal = camera.pixels_per_radian
        lens = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
        homography = lens @ turned.rotation.inv().as_matrix() @ np.linalg.inv(lens)
        whole = cv2.warpPerspective(
            scene.pixels, homography, camera.size, None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
        )
    else:
        whole = render(scene.pixels, camera, turned)
    if not camera.wraps:
        edge = camera.rays(np.array([width - 1.0]), np.linspace(0, height - 1, 9))
        columns, rows, _ = turned.project(edge)
        margin = max(0, min(math.ceil(round(rows[0], 3)), (height - 1) // 2))
        whole = whole[margin : height - margin, : max(1, math.floor(columns.min()))]
    return np.ascontiguousarray(whole, np.uint8)


def field_of_view(scene: Scene, hfov_deg: float) -> Rgb:
    """The middle of the photograph, as a longer lens would frame it."""
    camera = scene.camera
    if camera.is_panorama:
        return render(scene.pixels, camera, view_ahead(camera, hfov_deg))
    half = math.radians(hfov_deg) / 2
    column = camera.project(np.array([[-math.sin(half)], [0], [math.cos(half)]]))[0]
    width, height = camera.size
    left = min(max(0, round(float(column[0]) + 0.5)), (width - 1) // 2)
    top = min(round(left * height / width), (height - 1) // 2)
    return np.ascontiguousarray(scene.pixels[top : height - top, left : width - left])


def resolution(scene: Scene, megapixels: float) -> Rgb:
    width, height = scene.camera.size
    scale = min(1.0, math.sqrt(megapixels * 1e6 / (width * height)))
    return resize(scene.pixels, (max(1, round(width * scale)), max(1, round(height * scale))))


def view_ahead(panorama: Camera, hfov_deg: float) -> Camera:
    """A level 4:3 pinhole that faces a panorama's centre, and is as fine as it."""
    width = max(4, round(2 * panorama.pixels_per_radian * math.tan(math.radians(hfov_deg) / 2)))
    return Camera.pinhole((width, width * 3 // 4), hfov_deg, panorama.heading_deg or 0.0)


def why_no_yaw(camera: Camera, degrees: float) -> str | None:
    if camera.hfov_deg < 2 * degrees:
        return f"the source spans {camera.hfov_deg:.0f}°, so less than half would stay in view"
    return None


def why_no_field(camera: Camera, hfov_deg: float) -> str | None:
    if hfov_deg >= round(camera.hfov_deg, 3):
        return f"the source spans only {camera.hfov_deg:.0f}°"
    if camera.is_panorama and share_outside(camera, view_ahead(camera, hfov_deg)):
        return "the panorama is cropped to less than that view"
    return None


def why_no_resolution(camera: Camera, megapixels: float) -> str | None:
    has = math.prod(camera.size) / 1e6
    return f"the source has only {has:.3g} megapixels" if megapixels > has else None


# The lens and the windscreen

_SPECKS = 60
_DROPLETS = 45
_MUD = (0.05, 0.04, 0.03)
_LOW_SUN = (1.0, 0.9, 0.72)


def motion_blur(scene: Scene, length_px: float) -> Rgb:
    """A sideways sweep during the exposure."""
    return to_pixels(floats(cv2.blur(to_light(scene.pixels), (max(1, round(length_px)), 1))))


def defocus(scene: Scene, radius_px: float) -> Rgb:
    """Each point spreads into a disc, which is the shape of the aperture."""
    offsets = np.arange(-math.ceil(radius_px), math.ceil(radius_px) + 1)
    disc = np.clip(radius_px + 0.5 - np.hypot(offsets, offsets[:, None]), 0, 1)
    return to_pixels(floats(cv2.filter2D(to_light(scene.pixels), -1, floats(disc / disc.sum()))))


def contamination(scene: Scene, strength: float) -> Rgb:
    """Smears that scatter light and specks of mud that block it, both far out of focus."""
    random, sketch = scene.random("contamination"), scene.sketch
    grease = mottling(sketch, 5, random) + 0.3 * mottling(sketch, 14, random)
    smear = 0.8 * strength * np.clip(grease + strength - 0.3, 0, 1)
    scattered = 0.7 * blurred(sketch, 0.008) + 0.3 * floats(cv2.mean(sketch)[:3])
    across, down = _coordinates(sketch)
    ragged = 1 + 0.25 * mottling(sketch, 40, random)
    clear = np.ones_like(smear)
    for x, y, size, opacity in random.random((_SPECKS, 4))[: round(_SPECKS * strength)].tolist():
        squared = (across - x * across.max()) ** 2 + (down - y * down.max()) ** 2
        reach = squared * ragged / (0.005 + 0.028 * size**3) ** 2
        clear *= 1 - (0.4 + 0.5 * opacity) / (1 + reach * reach * reach)
    added = coloured(smear * clear) * scattered + coloured(1 - clear, _MUD)
    return to_pixels(filtered(to_light(scene.pixels), coloured((1 - smear) * clear), added))


def glare(scene: Scene, strength: float) -> Rgb:
    """A low sun in the frame: its bloom, a veil that fades with the angle, and two ghosts."""
    across, down = _coordinates(scene.sketch)
    corner = np.array([across.max(), down.max()])
    sun = corner * scene.random("glare").uniform([0.2, 0.08], [0.8, 0.25])

    def distance_from(point: Floats) -> Floats:
        return floats(np.hypot(across - point[0], down - point[1]))

    away = distance_from(sun)
    flare = coloured(6 * np.exp(-((away / 0.05) ** 2)) + 1.2 / (1 + (away / 0.2) ** 2), _LOW_SUN)
    # Ghosts lie on the line from the sun through the optical centre.
    for along, radius, tint in ((1.3, 0.025, (0.1, 0.2, 0.1)), (1.8, 0.055, (0.12, 0.06, 0.14))):
        edge = radius - distance_from(sun + along * (corner / 2 - sun))
        flare += coloured(np.clip(edge / 0.008, 0, 1), tint)
    light = to_light(scene.pixels)
    light += fitted(strength * flare, light)
    return to_pixels(light)


def reflection(scene: Scene, strength: float) -> Rgb:
    """A sunlit dashboard, with its vents and a ticket, mirrored in the windscreen."""
    random = scene.random("reflection")
    across, down = _coordinates(scene.sketch)
    across, down = across / max(across.max(), 1e-6), down / max(down.max(), 1e-6)
    rim, tilt, vents, ticket = random.uniform([0.4, -0.1, 0.15, 0.6], [0.55, 0.1, 0.4, 0.85])
    depth = down - rim - tilt * (across - 0.5) - 0.35 * (across - 0.5) ** 2
    dashboard = (depth > 0) * (0.12 + 0.25 * np.exp(-np.abs(depth) / 0.06))
    slats = np.sin((across + 0.4 * depth) * 170) > 0
    dashboard *= 1 - 0.85 * (slats & (abs(across - vents) < 0.16) & (abs(depth - 0.13) < 0.04))
    dashboard += 0.45 * ((abs(across - ticket - 0.5 * depth) < 0.06) & (abs(depth - 0.17) < 0.05))
    dashboard *= 1 + 0.25 * mottling(scene.sketch, 4, random)
    light = to_light(scene.pixels)
    light += fitted(coloured(strength * blurred(dashboard, 0.005), (0.7, 0.75, 0.8)), light)
    return to_pixels(light)


def with_droplets(light: Floats, strength: float, random: np.random.Generator) -> Floats:
    """Water on the lens. Each drop shows its surroundings blurred, small and upside down."""
    width, height = size_of(light)
    for x, y, size in random.random((_DROPLETS, 3))[: round(_DROPLETS * strength)].tolist():
        radius = math.ceil(max(width, height) * (0.007 + 0.02 * size**2))
        column, row = int(x * width), int(y * height)
        drop, around = (
            light[max(0, row - n) : row + n + 1, max(0, column - n) : column + n + 1]
            for n in (radius, 3 * radius)
        )
        seen = cv2.resize(around, (5, 5), interpolation=cv2.INTER_AREA)[::-1, ::-1]
        rows, columns = np.indices(drop.shape[:2])
        away = np.hypot(columns - min(column, radius), rows - min(row, radius)) / radius
        drop[:] = mixed(drop, fitted(seen, drop), floats(0.75 * np.clip(3 * (1 - away), 0, 1)))
    return light


def _coordinates(layer: Floats) -> tuple[Floats, Floats]:
    """Columns and rows that broadcast together, as shares of the longer side."""
    width, height = size_of(layer)
    side = max(width, height)
    return floats(np.arange(width) / side), floats(np.arange(height)[:, None] / side)


# Exposure, colour and compression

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


# Weather and season

BETA_UNIT_M = 100.0
"""β is the extinction over this distance, so the visibility is 391 m ÷ β."""
DOWNPOUR_BETA = 0.3
"""Heavy rain leaves a visibility of a little over a kilometre."""

_AIRLIGHT = floats([0.60, 0.62, 0.64])
"""Fog and cloud as a camera exposes them: a bright and barely blue grey."""
_WATER_REFLECTANCE = 0.02
_LEAF_AGES = (0.0, 0.4, 0.7, 1.0)
_LEAF_COLOURS = floats([[0.9, 1.1, 0.3], [1.7, 1.15, 0.2], [1.9, 0.8, 0.25], [1.1, 0.75, 0.55]])
"""Green, yellow, russet and dead brown, as multiples of the green leaf's luminance."""


def scattering(scene: Scene, beta: float) -> Rgb:
    """Koschmieder's law: I = J t + A (1 − t), where t = exp(−β d)."""
    return to_pixels(_through_air(to_light(scene.pixels), scene, beta, beta))


def rain(scene: Scene, strength: float) -> Rgb:
    """Overcast light, a wet road, scattering in the air and drops on the lens. No streaks."""
    random = scene.random("rain")
    passed, added = _wet_road(scene, strength, random)
    light = filtered(_overcast(scene, strength), passed * _even_light(scene, strength), added)
    cloud_beta = 1.2 * strength  # Hides all but 3% of a blue sky at full strength.
    light = _through_air(light, scene, DOWNPOUR_BETA * strength, cloud_beta)
    return to_pixels(with_droplets(light, strength, random))


def foliage(scene: Scene, strength: float) -> Rgb:
    """Green leaves turn yellow, russet and then brown, in patches. No other pixel changes."""
    random, plants = scene.random("foliage"), scene.plants
    patches = mottling(scene.sketch, 9, random) + 0.6 * mottling(scene.sketch, 60, random)
    age = strength * (1 + 0.2 * patches)
    colour = np.dstack([np.interp(age, _LEAF_AGES, channel) for channel in _LEAF_COLOURS.T])
    leaves = to_light(scene.pixels[plants][None])[0]
    red, green, blue = leaves.T
    # Trunks, and the sky and walls between the leaves, are inside the mask and are not green.
    greenness = np.clip(5 * (green - np.maximum(0.7 * red, blue)) / (green + 0.005), 0, 1)
    greenness *= 1 - scene.sky[plants]
    turned = coloured(leaves @ LUMINANCE) * fitted(colour, scene.pixels)[plants]
    leaves += coloured(greenness * min(1.0, 2 * strength)) * (turned - leaves)
    pixels = scene.pixels.copy()
    pixels[plants] = to_pixels(leaves[None])[0]
    return pixels


def _through_air(light: Floats, scene: Scene, beta: float, sky_beta: float) -> Floats:
    passed = fitted(np.exp(-beta * scene.distance_m / BETA_UNIT_M), light)
    passed += scene.sky * (float(np.exp(-sky_beta * SKY_M / BETA_UNIT_M)) - passed)
    return mixed(fitted(_AIRLIGHT[None, None], light), light, passed)


def _overcast(scene: Scene, strength: float) -> Floats:
    """Under cloud, colours are duller and a little cooler."""
    duller = 0.4 * strength
    mixing = (1 - duller) * np.eye(3) + duller * np.outer([0.94, 1.0, 1.1], LUMINANCE)
    return floats(cv2.transform(to_light(scene.pixels), mixing))


def _even_light(scene: Scene, strength: float) -> Floats:
    """The gain that takes the sun away: what it lit dims to the level of the shade."""
    brightness = np.log(scene.sketch @ LUMINANCE + 0.01)
    lighting = cv2.bilateralFilter(floats(brightness), 9, 0.7, 5)
    above_shade = np.maximum(lighting - np.percentile(lighting, 30), 0)
    land = 1 - fitted(scene.sky, scene.sketch)
    return coloured(np.exp(-strength * land * 0.2 * above_shade))


def _wet_road(scene: Scene, strength: float, random: np.random.Generator) -> tuple[Floats, Floats]:
    """The light that wet ground still sends back, and what its film of water mirrors."""
    sketch, ground = scene.sketch, blurred(scene.ground, 0.004)
    rows, columns = floats(np.indices(ground.shape))
    # Whatever stands on the ground is mirrored about its own foot.
    foot = blurred(len(ground) - ground.sum(axis=0, keepdims=True), 0.02)
    sky = fitted(scene.sky, sketch)
    above = mixed(0.6 * sketch, fitted(_AIRLIGHT[None, None], sketch), sky)
    mirrored = cv2.remap(
        above, columns, 2 * foot - rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    grazing = (1 - np.sin(np.abs(scene.dip_rad))[:, None]) ** 5  # Schlick's form of Fresnel's law.
    puddles = np.clip(0.55 + 0.3 * blurred(mottling(sketch, 24, random), 0.03, 0.002), 0, 1)
    film = strength * ground * puddles * (_WATER_REFLECTANCE + (1 - _WATER_REFLECTANCE) * grazing)
    passed = (1 - 0.4 * strength * ground) * (1 - film)
    return coloured(passed), coloured(film) * blurred(mirrored, 0.003, 0.015)
