"""What the lens and the windscreen do to the light on its way in."""

import math

import cv2
import numpy as np

from streetdiff.imagery.perturbations.light import (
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
from streetdiff.imagery.perturbations.scene import Scene
from streetdiff.imagery.pixels import Floats, Rgb, size_of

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
