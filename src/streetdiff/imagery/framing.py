"""The widest virtual pinhole view that several cameras all cover."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from streetdiff.imagery.cameras import Camera, Rays, focal_for

WIDEST_DEG = 120.0
"""Beyond this a pinhole spends most of its pixels on the stretched corners."""
NARROWEST_DEG = 10.0
"""Less than this shows a part of one object, not a street."""


def common_view(
    cameras: Sequence[Camera], *, longest_side: int, within: Camera | None = None
) -> Camera | None:
    """The view of the largest solid angle inside all `cameras`, or None if they share too little.

    It is no finer than the coarsest camera. `within` is a view to stay inside, which gives the
    direction where all the cameras are panoramas.
    """
    limits = [*cameras, *([within] if within else [])]
    flat = [camera for camera in limits if not camera.is_panorama]
    facing = _towards_overlap(limits, Rotation.concatenate([c.rotation for c in flat]).mean())
    if facing is None:
        return None
    half_width, half_height = _largest_rectangle(limits, facing)
    if 2 * math.degrees(math.atan(min(half_width, half_height))) < NARROWEST_DEG:
        return None
    focal_px = min(
        longest_side / 2 / max(half_width, half_height),
        *(camera.pixels_per_radian for camera in cameras),
    )
    size = max(1, round(2 * focal_px * half_width)), max(1, round(2 * focal_px * half_height))
    hfov_deg = round(2 * math.degrees(math.atan(half_width)), 1)
    return Camera("perspective", size, focal_for(size, hfov_deg, "perspective")).turned_to(facing)


def _covered(cameras: Sequence[Camera], facing: Rotation, rays: Rays) -> NDArray[np.bool_]:
    world = facing.as_matrix() @ rays
    return np.asarray(np.all([camera.project(world)[2] for camera in cameras], axis=0))


def _towards_overlap(cameras: Sequence[Camera], facing: Rotation) -> Rotation | None:
    """`facing`, turned to the middle of what all the cameras see."""
    front = Camera("equirectangular", (360, 180), crop=(0.25, 1 / 6, 0.5, 2 / 3))
    rays = front.rays(np.arange(360.0), np.arange(180.0)[:, None]).reshape(3, -1)
    covered = _covered(cameras, facing, rays)
    if not covered.any():
        return None
    x, y, z = rays[:, covered].mean(axis=1)
    turn = [math.atan2(x, z), -math.atan2(y, math.hypot(x, z))]
    return facing * Rotation.from_euler("YX", turn)


def _largest_rectangle(cameras: Sequence[Camera], facing: Rotation) -> tuple[float, float]:
    """Half its width and height, on the plane one unit in front of `facing`."""
    angles = np.linspace(0, math.tau, 1440, endpoint=False)
    spokes = np.stack([np.cos(angles), np.sin(angles)])
    # Bisect along each spoke for the edge of what is covered.
    inner = np.zeros_like(angles)
    outer = math.tan(math.radians(WIDEST_DEG / 2)) / np.abs(spokes).max(axis=0)
    for _ in range(18):
        middle = (inner + outer) / 2
        covered = _covered(cameras, facing, np.vstack([spokes * middle, np.ones_like(middle)]))
        inner, outer = np.where(covered, middle, inner), np.where(covered, outer, middle)
    x, y = np.abs(spokes * inner)
    # A rectangle as high as an edge point is as wide as the nearest of the lower points allows.
    widths = np.where(y < 0.9999 * y[:, None], x, x.max()).min(axis=1)
    best = np.argmax(np.sin(np.arctan(widths)) * np.sin(np.arctan(y)))
    return float(widths[best]), float(y[best])
