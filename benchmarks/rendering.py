"""Rendering against py360convert: speed on repeated views, and agreement in position.

python benchmarks/rendering.py
"""

import time
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import py360convert

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.rendering import render

PANORAMA = Camera("equirectangular", (4096, 2048))
REPEATS = 30
TILE_PX = 64


def theirs(pixels: np.ndarray, view: Camera) -> np.ndarray:
    # py360convert measures a field of view between the centres of the outermost pixels.
    fov = [2 * np.degrees(np.arctan((n - 1) / 2 / view.pixels_per_radian)) for n in view.size]
    heading = ((view.heading_deg or 0) + 180) % 360 - 180
    return py360convert.e2p(pixels, tuple(fov), heading, view.pitch_deg, view.size[::-1])


def seconds(*calls: Callable[[], object]) -> np.ndarray:
    """The median time of each call, taking turns so that both meet the same disturbances."""

    def timed(call: Callable[[], object]) -> float:
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    return np.median([[timed(call) for call in calls] for _ in range(REPEATS)], axis=0)


def worst_shift_px(first: np.ndarray, second: np.ndarray) -> float:
    """The largest of the least-squares shifts between the two images' tiles."""
    first, second = first[..., 0].astype(float), second[..., 0].astype(float)
    gradients = np.dstack(np.gradient((first + second) / 2))
    shifts = []
    for top in range(0, first.shape[0], TILE_PX):
        for left in range(0, first.shape[1], TILE_PX):
            tile = np.s_[top : top + TILE_PX, left : left + TILE_PX]
            change = (first[tile] - second[tile]).ravel()
            shifts.append(np.hypot(*np.linalg.lstsq(gradients[tile].reshape(-1, 2), change)[0]))
    return max(shifts)


def main() -> None:
    coarse = np.random.default_rng(0).integers(0, 256, (128, 256, 3), np.uint8)
    pixels = cv2.resize(coarse, PANORAMA.size, interpolation=cv2.INTER_CUBIC)
    for size, fov, heading, pitch in [
        ((640, 640), 90, 0, 0),
        ((640, 640), 90, 180, 0),
        ((1024, 704), 100, 90, 0),
        ((512, 384), 61, 40, 20),
    ]:
        view = Camera.pinhole(size, fov, heading, pitch)
        calls = partial(render, pixels, PANORAMA, view), partial(theirs, pixels, view)
        shift_px = worst_shift_px(*(call() for call in calls))
        ours_s, theirs_s = seconds(*calls)
        print(
            f"{size[0]}x{size[1]}, {fov}° at {heading}°: {ours_s * 1000:.1f} ms, "
            f"{theirs_s / ours_s:.1f}× py360convert's speed, within {shift_px:.2f} px"
        )


if __name__ == "__main__":
    main()
