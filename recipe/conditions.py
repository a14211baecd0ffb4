"""Another day and another camera, at random: everything that the head must learn to overlook."""

import cv2
import numpy as np

from recipe.streets import Street
from streetdiff.detect.detection import Surface
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of


def on_another_day(street: Street, rng: np.random.Generator) -> Rgb:
    severity = rng.uniform(0.2, 1)
    light = np.asarray(street.pixels / np.float32(255), np.float32)
    for effect, chance in ((_snow, 0.12), (_shadows, 0.5), (_backlight, 0.3), (_glare, 0.2)):
        if rng.random() < chance:
            light = effect(light, street, rng)
    return _through_a_camera(_graded(light, severity, rng), rng)


def _clouds(street: Street, cells: int, rng: np.random.Generator) -> Floats:
    """Smooth noise with about `cells` bumps across the picture."""
    noise = rng.standard_normal((cells, cells)).astype(np.float32)
    smooth = cv2.resize(noise, size_of(street.pixels), interpolation=cv2.INTER_CUBIC)
    return np.asarray(smooth, np.float32)[..., None]


def _share(street: Street, surface: Surface) -> Floats:
    blurred = cv2.blur((street.surfaces == surface).astype(np.float32), (9, 9))
    return np.asarray(blurred, np.float32)[..., None]


def _snow(light: Floats, street: Street, rng: np.random.Generator) -> Floats:
    drifts = np.clip(_clouds(street, 24, rng) * 3 + rng.uniform(0, 4), 0, 1)
    cover = drifts * _share(street, Surface.GROUND)
    return np.asarray(light + cover * (0.8 + 0.2 * light - light), np.float32)


def _shadows(light: Floats, street: Street, rng: np.random.Generator) -> Floats:
    pattern = _clouds(street, int(rng.integers(3, 9)), rng)
    pattern += rng.uniform(0, 0.7) * _clouds(street, 50, rng)
    shade = np.clip(pattern * rng.uniform(2, 25), 0, 1) * (1 - _share(street, Surface.SKY))
    return np.asarray(light * (1 - rng.uniform(0.2, 0.6) * shade) * rng.uniform(1, 1.3), np.float32)


def _backlight(light: Floats, street: Street, rng: np.random.Generator) -> Floats:
    sky = _share(street, Surface.SKY)
    return light * (sky * rng.uniform(0.9, 1.5) + (1 - sky) * rng.uniform(0.35, 0.8))


def _glare(light: Floats, street: Street, rng: np.random.Generator) -> Floats:
    height, width = street.surfaces.shape
    y, x = np.indices((height, width), dtype=np.float32)
    distance = np.hypot(x - rng.uniform(0, width), y - rng.uniform(0, height / 2)) / height
    bloom = rng.uniform(0.6, 2) / (1 + (distance / rng.uniform(0.05, 0.3)) ** 2)
    tint = rng.uniform(0.7, 1, 3).astype(np.float32)
    return np.asarray(light + bloom[..., None] * tint, np.float32)


def _graded(light: Floats, severity: float, rng: np.random.Generator) -> Rgb:
    def factor(spread: float) -> float:
        return float(np.exp(rng.normal(0, spread * severity)))

    grey = light.mean(axis=2, keepdims=True)
    light = np.clip(grey + (light - grey) * factor(0.5), 0, 1) ** factor(0.35)
    light = light * np.array([factor(0.15) for _ in range(3)], np.float32) * factor(0.3)
    haze = rng.uniform(0, 0.4) * (rng.random() < 0.15)
    return np.asarray(np.clip(light * (1 - haze) + 0.8 * haze, 0, 1) * 255, np.uint8)


def _through_a_camera(pixels: Rgb, rng: np.random.Generator) -> Rgb:
    width, height = size_of(pixels)
    if rng.random() < 0.4:
        coarse = rng.uniform(1.2, 3.2)
        pixels = resize(pixels, (int(width / coarse), int(height / coarse)))
    if rng.random() < 0.12:
        pixels = np.asarray(cv2.blur(pixels, (int(rng.integers(2, 7)), 1)), np.uint8)
    noise = rng.standard_normal(pixels.shape, np.float32) * rng.uniform(0, 4)
    noisy = np.clip(pixels + noise, 0, 255).astype(np.uint8)
    _, jpeg = cv2.imencode(".jpg", noisy, [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(35, 95))])
    return resize(np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8), (width, height))
