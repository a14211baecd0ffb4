"""What the camera does: where it points, what its glass adds, and how it processes the light.

No pixel is invented: whatever the source does not show is cropped away, and nothing is enlarged.
"""

import io
import math
from dataclasses import replace

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.perturbations.scene import (
    DECODED,
    LUMINANCE,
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
from streetdiff.imagery.pixels import Floats, Rgb, encode, resize, size_of
from streetdiff.imagery.rendering import render, share_outside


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
