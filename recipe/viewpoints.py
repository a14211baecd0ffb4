"""Where the training pairs are seen from: crops, views of panoramas, and steps to one side."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from recipe.streets import Street
from streetdiff.detect.detection import Surface
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pixels import Floats, resize, size_of
from streetdiff.imagery.rendering import mask_on_source, render

FRAME = (504, 336)
"""The size of a training photograph."""
STAGE = (630, 420)
"""The size at which a street is edited, which leaves the frame room to move."""

NEIGHBOURS_WITHIN_M = 10


@dataclass(frozen=True)
class Panorama:
    street: Street
    heading_deg: float


def neighbours(folder: Path, streets: dict[str, Street]) -> Iterator[tuple[Panorama, Panorama]]:
    """Panoramas that stand a few metres apart. Their parallax is real."""
    places = pd.read_csv(folder / "panoramas" / "positions.csv").itertuples()
    for pair in itertools.permutations(places, 2):
        north = pair[0].lat - pair[1].lat
        east = (pair[0].lon - pair[1].lon) * np.cos(np.radians(pair[0].lat))
        if np.hypot(north, east) * 111_200 < NEIGHBOURS_WITHIN_M:
            first, second = (Panorama(streets[f"panoramas/{p.path}"], p.heading) for p in pair)
            yield first, second


def any_view(rng: np.random.Generator) -> Camera:
    """A pinhole view, or a stretch of the panorama itself, as a panoramic camera would crop it."""
    heading_deg = rng.uniform(0, 360)
    if rng.random() < 0.6:
        return Camera.pinhole(STAGE, rng.uniform(60, 115), heading_deg, rng.uniform(-2, 12))
    across = rng.uniform(0.3, 0.5)
    down = across * 2 * STAGE[1] / STAGE[0]
    crop = (0.5 - across / 2, 0.45 - down / 2, across, down)
    return Camera("equirectangular", STAGE, crop=crop, heading_deg=heading_deg)


def look(panorama: Panorama, view: Camera) -> Street:
    street = panorama.street
    camera = Camera("equirectangular", size_of(street.pixels), heading_deg=panorama.heading_deg)
    surfaces = mask_on_source(street.surfaces, camera, view, fill=Surface.GROUND)
    return Street(render(street.pixels, camera, view), surfaces)


def turned(view: Camera, rng: np.random.Generator) -> Camera:
    return replace(view, heading_deg=(view.heading_deg or 0) + rng.normal(0, 4))


def any_stage(street: Street, rng: np.random.Generator) -> Street:
    """A random part of `street`, at the size for editing."""
    if street.is_panorama:
        return look(Panorama(street, 0), any_view(rng))
    width, height = size_of(street.pixels)
    scale = min(width / STAGE[0], height / STAGE[1]) * rng.uniform(0.6, 1)
    across, down = (int(side * scale) for side in STAGE)
    left, top = rng.integers(width - across + 1), rng.integers((height - down) * 2 // 3 + 1)
    part = np.s_[top : top + down, left : left + across]
    surfaces = cv2.resize(street.surfaces[part], STAGE, interpolation=cv2.INTER_NEAREST)
    flip = np.s_[:, :: rng.choice([1, -1])]
    return Street(
        resize(street.pixels[part], STAGE)[flip].copy(), np.array(surfaces[flip], np.uint8)
    )


def framing(stage: Street, step: float, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """For each pixel of a frame, its x and y on the stage, after `step` to the right.

    A step of 1 moves the nearest ground by a frame's width.
    """
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]], np.float32)
    moved = (corners - 0.5) * rng.uniform(0.74, 0.9) + 0.5 + rng.normal(0, (0.04, 0.025))
    moved += rng.normal(0, 0.012, (4, 2))
    homography = cv2.getPerspectiveTransform(
        (corners * FRAME).astype(np.float32), (moved * STAGE).astype(np.float32)
    )
    frame = np.indices(FRAME[::-1], dtype=np.float32)[::-1].transpose(1, 2, 0)
    x, y = cv2.split(cv2.perspectiveTransform(np.ascontiguousarray(frame), homography))
    nearness = cv2.remap(_nearness(stage), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    forward = step * rng.normal(0, 1.5)
    x = x + nearness * (step * FRAME[0] - forward * (x - STAGE[0] / 2))
    y = y - nearness * forward * (y - stage.horizon_row)
    return np.asarray(x, np.float32), np.asarray(y, np.float32)


def _nearness(stage: Street) -> Floats:
    """Inverse depth from 0 to 1, if the ground is flat and all else stands upright on it."""
    height = len(stage.surfaces)
    horizon = min(stage.horizon_row, height * 3 // 4) - height // 10
    of_ground = ((np.arange(height) - horizon) / (height - horizon)).clip(0, 1)[:, None]
    # Whatever stands is as near as the first ground below it.
    on_ground = np.where(stage.surfaces == Surface.GROUND, of_ground, 1)
    nearness = np.minimum.accumulate(on_ground[::-1])[::-1].astype(np.float32)
    return np.asarray(cv2.blur(nearness, (91, 41)), np.float32)
