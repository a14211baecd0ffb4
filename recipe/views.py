"""The cameras by which a world is photographed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator
from scipy.spatial.transform import Rotation

from recipe.worlds import (
    Backdrop,
)
from streetdiff.detect.masks import PATCH_PX, pixel_positions
from streetdiff.imagery.pixels import Floats, size_of

STEPS_M = (0.3, 2, 6, 10, 14, 18, 24)
"""How far along the street a world's viewpoints spread. It takes one of these."""
CENTRES = np.s_[..., PATCH_PX // 2 :: PATCH_PX, PATCH_PX // 2 :: PATCH_PX]
"""The pixel in the middle of each patch."""


@dataclass(frozen=True)
class View:
    """A camera with barrel distortion, by the division model."""

    position: Floats
    axes: Floats
    """Its own, as columns."""
    focal_px: float
    barrel: float
    size: tuple[int, int]

    @cached_property
    def rays(self) -> Floats:
        """3 × rows × columns, each a metre long on the camera's axis."""
        x, y = np.moveaxis(pixel_positions(self.size) + 0.5, 2, 0)
        x, y = (x - self.size[0] / 2) / self.focal_px, (y - self.size[1] / 2) / self.focal_px
        bent = 1 - self.barrel * (x**2 + y**2)
        return np.tensordot(self.axes, np.stack([x / bent, y / bent, np.ones_like(x)]), 1)

    def points(self, depth: Floats) -> Floats:
        """At that depth for each pixel, or for each patch."""
        rays = self.rays if size_of(depth) == self.size else self.rays[CENTRES]
        return self.position[:, None, None] + rays * depth

    def projected(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The column, row and depth. What is behind the camera lands outside the frame."""
        x, y, depth = np.tensordot(self.axes.T, points - self.position[:, None, None], 1)
        x, y = x / depth.clip(0.05), y / depth.clip(0.05)
        scale = 2 * self.focal_px / (1 + np.sqrt(1 + 4 * self.barrel * (x**2 + y**2)))
        return x * scale + self.size[0] / 2, y * scale + self.size[1] / 2, depth


def views_of(
    backdrop: Backdrop, size: tuple[int, int], one_camera: bool, rng: Generator
) -> list[View]:
    width, height = size_of(backdrop.street.pixels)
    step = min(rng.choice(STEPS_M), 0.45 * backdrop.ahead_m)
    spread = np.clip(step / 8, 0.15, 1)
    filling = backdrop.focal_px * max(size[0] / width, size[1] / height)
    pitch = np.arctan((backdrop.horizon_row - height / 2) / backdrop.focal_px)
    zoom, course, views = rng.uniform(-0.1, 0.15), rng.normal(0, 0.12), []
    level, dip = rng.uniform(0.3, 1), rng.uniform(0, 0.12)
    for along in (rng.permutation([0, rng.uniform(0.3, 0.7), 1]) - 0.2) * step:
        own = spread * (0.3 if one_camera else 1)
        aside = along * course + rng.normal(0, 1.7 * own)
        turns = rng.normal((0, pitch * level - dip, 0), np.array([0.15, 0.07, 0.035]) * own)
        turns[1] *= min(1, 1.5 * size[1] / size[0])
        views.append(
            View(
                np.array([aside, np.clip(rng.normal(0.2, 0.35 * own), -1, 0.8), along], np.float32),
                Rotation.from_euler("YXZ", turns).as_matrix().astype(np.float32),
                float(filling * np.exp(zoom + rng.uniform(-0.2, 0.5) * own)),
                float(rng.uniform(0, 0.2) * own * rng.integers(2)),
                size,
            )
        )
    return views
