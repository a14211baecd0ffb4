"""Another day and another camera, at random: everything that the head must learn to overlook."""

import cv2
import numpy as np
from numpy.random import Generator

from streetdiff.detect.detection import Labels, Surface
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of


def on_another_day(
    pixels: Rgb, surfaces: Labels, rng: Generator, severity: float = 1, *, winter: bool = False
) -> Rgb:
    light: Floats = np.divide(pixels, 255, dtype=np.float32)
    chances = {
        _foliage: 0.3,
        _snow: 0.45 if winter else 0.08,
        _puddles_or_leaves: 0.15,
        _shadows: 0.35,
        _sunlit_walls: 0.3,
        _backlight: 0.3,
        _glare: 0.3 if winter else 0.13,
        _dirty_lens: 0.1,
    }
    for effect, chance in chances.items():
        if rng.random() < chance * severity:
            light = effect(light, surfaces, rng)
    exposure = (pixels.mean() / 255 / light.clip(0, 1).mean()) ** 0.6
    light = light * np.asarray(exposure, np.float32)
    return _through_a_camera(_graded(light, rng.uniform(0.1, 0.9) * severity, rng), severity, rng)


def _noise(surfaces: Labels, cells: int | tuple[int, int], rng: Generator) -> Floats:
    """Smooth noise with about `cells` bumps down and across the picture."""
    noise = rng.standard_normal(np.broadcast_to(cells, 2), np.float32)
    return np.asarray(
        cv2.resize(noise, size_of(surfaces), interpolation=cv2.INTER_CUBIC)[..., None], np.float32
    )


def _share(surfaces: Labels, surface: Surface) -> Floats:
    return np.asarray(
        cv2.blur(np.asarray(surfaces == surface, np.float32), (7, 7))[..., None], np.float32
    )


def _foliage(light: Floats, surfaces: Labels, rng: Generator) -> Floats:
    tint = np.asarray(
        [(1.5, 1, 0.6), (0.8, 1.25, 0.7), (1.15, 0.95, 1.1)][rng.integers(3)], np.float32
    )
    return light * (1 + _share(surfaces, Surface.PLANT) * (tint - 1))


def _snow(light: Floats, surfaces: Labels, rng: Generator) -> Floats:
    drifts = _noise(surfaces, (30, 12), rng) + 0.4 * _noise(surfaces, 90, rng)
    cover = np.clip(drifts * 3 + rng.uniform(-2, 4), 0, 1) * _share(surfaces, Surface.GROUND)
    return np.asarray(light + cover * (0.75 - 0.75 * light))


def _puddles_or_leaves(light: Floats, surfaces: Labels, rng: Generator) -> Floats:
    patches = _noise(surfaces, (20, 8), rng)
    colour = np.asarray(rng.uniform(0.1, 0.7), np.float32)
    if rng.random() < 0.5:
        patches = np.asarray(patches / 2 + _noise(surfaces, 150, rng), np.float32)
        colour = np.array([0.6, 0.42, 0.18], np.float32)
    cover = np.clip(patches * 3 - 1.5, 0, 0.75) * _share(surfaces, Surface.GROUND)
    return np.asarray(light + cover * (colour - light))


def _shadows(light: Floats, surfaces: Labels, rng: Generator) -> Floats:
    """Dappled, as under trees."""
    pattern = _noise(surfaces, (int(rng.integers(3, 20)), int(rng.integers(3, 9))), rng)
    pattern += rng.uniform(0, 0.7) * _noise(surfaces, 50, rng)
    return _shaded(light, np.clip(pattern * rng.uniform(2, 25), 0, 1), surfaces, rng)


def _sunlit_walls(light: Floats, surfaces: Labels, rng: Generator) -> Floats:
    """Shadows with straight edges, as buildings and poles cast them."""
    shade, size = np.zeros(surfaces.shape, np.float32), size_of(surfaces)
    for _ in range(rng.integers(1, 4)):
        corners = np.asarray(rng.uniform(-0.3, 1.3, (4, 2)) * size, np.int32)
        cv2.fillConvexPoly(shade, cv2.convexHull(corners), (1,))
    for _ in range(rng.integers(0, 3)):
        start, end = np.asarray(rng.uniform((0, 0.6), 1, (2, 2)) * size, np.int32)
        cv2.line(shade, start, end, (1,), int(rng.integers(2, 12)))
    return _shaded(light, np.asarray(cv2.blur(shade, (3, 3)), np.float32)[..., None], surfaces, rng)


def _shaded(light: Floats, shade: Floats, surfaces: Labels, rng: Generator) -> Floats:
    depth = rng.uniform(0.25, 0.65) * np.asarray([1.08, 1, 0.88], np.float32)
    return light * (1 - depth * shade * (1 - _share(surfaces, Surface.SKY))) * rng.uniform(1, 1.4)


def _backlight(light: Floats, surfaces: Labels, rng: Generator) -> Floats:
    sky = _share(surfaces, Surface.SKY)
    return light * (sky * rng.uniform(0.9, 1.6) + (1 - sky) * rng.uniform(0.35, 0.8))


def _glare(light: Floats, surfaces: Labels, rng: Generator) -> Floats:
    """The sun in the frame: bloom, and at times a sensor's smear and a lens's ghosts."""
    height, width = surfaces.shape
    y, x = np.indices((height, width), dtype=np.float32)
    sun = rng.uniform(0, width), rng.uniform(0, height / 2)
    distance = np.hypot(x - sun[0], y - sun[1]) / height
    bloom = rng.uniform(0.6, 2.5) / (1 + (distance / rng.uniform(0.05, 0.3)) ** 2)
    if rng.random() < 0.4:
        across = x - sun[0] if rng.random() < 0.5 else y - sun[1]
        bloom += np.exp(-((across / rng.uniform(2, 7)) ** 2)) * rng.uniform(0.3, 1)
    ghosts = np.zeros_like(light)
    for _ in range(rng.integers(0, 4)):
        centre = np.asarray(rng.uniform(0, 1, 2) * (width, height), np.int32).tolist()
        cv2.circle(
            ghosts, centre, int(rng.integers(6, 30)), rng.uniform(0, 0.3, 3).tolist(), cv2.FILLED
        )
    return np.asarray(
        light
        + bloom[..., None] * np.asarray(rng.uniform(0.7, 1, 3), np.float32)
        + cv2.blur(ghosts, (7, 7))
    )


def _dirty_lens(light: Floats, surfaces: Labels, rng: Generator) -> Floats:
    spots = np.clip(_noise(surfaces, int(rng.integers(8, 22)), rng) * 2 - 2.6, 0, 0.95)
    return np.asarray(light + spots * (cv2.blur(light, (25, 25)) * rng.uniform(0.4, 1.4) - light))


def _graded(light: Floats, severity: float, rng: Generator) -> Rgb:
    def factor(spread: float) -> float:
        return float(np.exp(rng.normal(0, spread * severity)))

    grey = cv2.cvtColor(np.asarray(light, np.float32), cv2.COLOR_RGB2GRAY)[..., None]
    light = np.clip(grey + (light - grey) * factor(0.5), 0, 1) ** factor(0.35)
    light = light * np.asarray([factor(0.15) for _ in range(3)], np.float32) * factor(0.3)
    haze = rng.uniform(0, 0.4) * (rng.random() < 0.15)
    return np.asarray(np.clip(light * (1 - haze) + 0.8 * haze, 0, 1) * 255, np.uint8)


def _through_a_camera(pixels: Rgb, severity: float, rng: Generator) -> Rgb:
    width, height = size_of(pixels)
    if rng.random() < 0.3 * severity:
        coarse = rng.uniform(1.2, 2.4)
        pixels = resize(pixels, (int(width / coarse), int(height / coarse)))
    if rng.random() < 0.1:
        pixels = np.asarray(cv2.blur(pixels, (int(rng.integers(2, 6)), 1)), np.uint8)
    noisy = pixels + rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 4 * severity)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(round(95 - 55 * severity), 95))]
    _, jpeg = cv2.imencode(".jpg", np.asarray(noisy.clip(0, 255), np.uint8), quality)
    return resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), (width, height))
