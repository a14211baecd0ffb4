"""What the air and the season do to the street's light."""

import cv2
import numpy as np

from streetdiff.imagery.perturbations.camera import with_droplets
from streetdiff.imagery.perturbations.scene import (
    LUMINANCE,
    SKY_M,
    Scene,
    blurred,
    coloured,
    filtered,
    fitted,
    floats,
    mixed,
    mottling,
    to_light,
    to_pixels,
)
from streetdiff.imagery.pixels import Floats, Rgb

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
