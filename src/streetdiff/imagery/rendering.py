"""Resampling between two cameras at one spot: photographs into views, and masks back out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.engine.stage import content_key
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of

MIN_STEP_PX = 1.25
"""The source is shrunk by a whole factor while samples stay this far apart at the view's centre.
That leaves detail for the edges, where a pinhole magnifies."""
BLUR_PER_STEP = 0.45
"""The Gaussian that covers the rest of the step. At a step of 2 it erases one-pixel stripes."""
_PIXELS_AT_ONCE = 1 << 16  # Small enough for the processor's cache, whatever the image's size.


@dataclass(frozen=True)
class VirtualView:
    """The picture that `view` would have taken from where `source` was taken."""

    source: Picture
    camera: Camera
    view: Camera

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def digest(self) -> str:
        if self.view == self.camera:
            return self.source.digest
        return content_key("view", self.source.digest, self.camera, self.view)

    def load(self) -> Rgb:
        return render(self.source.load(), self.camera, self.view)


def render(pixels: Rgb, camera: Camera, view: Camera) -> Rgb:
    """What `view` sees of a photograph, antialiased. It is black outside the photograph."""
    camera = replace(camera, size=size_of(pixels))
    if view == camera:
        return pixels
    plan = _plan(camera, view)
    strips = [pixels[plan.rows, columns] for columns in plan.columns]
    window = strips[0] if len(strips) == 1 else np.hstack(strips)
    if plan.shrunk_size != size_of(window):
        window = resize(window, plan.shrunk_size)
    smooth = cv2.GaussianBlur(window, (3, 3), plan.blur_px) if plan.blur_px else window
    sampled = cv2.remap(
        smooth, plan.positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    if plan.unseen is not None:
        sampled[plan.unseen] = 0
    return np.asarray(sampled, np.uint8)


def share_outside(camera: Camera, view: Camera) -> float:
    """The share of `view` that `camera` does not cover."""
    columns, rows = ((np.arange(64) + 0.5) * side / 64 - 0.5 for side in view.size)
    return float(1 - camera.project(view.rays(columns, rows[:, None]))[2].mean())


def mask_on_source(
    labels: NDArray[np.uint8], view: Camera, camera: Camera, *, fill: int
) -> NDArray[np.uint8]:
    """Labels drawn on `view`, at any scale, as they lie on the photograph; `fill` elsewhere."""
    scale = np.divide(size_of(labels), view.size, dtype=np.float32)
    carried = np.full(camera.size[::-1], fill, np.uint8)
    for band, positions, seen in _bands(view, camera):
        if seen.any():
            scaled = (positions + 0.5) * scale - 0.5
            at = cv2.remap(labels, scaled, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
            carried[band][seen] = at[seen]
    width, height = camera.unpadded_size
    carried[height:] = carried[:, width:] = fill
    return carried


def box_on_source(
    box: tuple[float, float, float, float], view: Camera, camera: Camera
) -> tuple[int, int, int, int]:
    """The photograph's (left, top, right, bottom) around that box of `view`, ends excluded.

    A box across a panorama's seam runs past the right edge: take its columns modulo the width.
    """
    left, top, right, bottom = box
    across, down = np.linspace(left, right, 33) - 0.5, np.linspace(top, bottom, 33) - 0.5
    column, row, _ = camera.project(view.rays(across, down[:, None]))
    column, row = column + 0.5, (row + 0.5).clip(0, camera.size[1])
    width = camera.unpadded_size[0]
    if not camera.wraps:
        column = column.clip(0, width)
    elif np.ptp(column) > width / 2:
        column = np.where(column < width / 2, column + width, column)
    return round(column.min()), round(row.min()), round(column.max()), round(row.max())


def _bands(source: Camera, target: Camera) -> Iterator[tuple[slice, Floats, Mask]]:
    """Rows of `target`, where each of their pixels lies in `source`, and whether it does at all."""
    width, height = target.size
    columns, rows = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)
    band_height = max(1, _PIXELS_AT_ONCE // width)
    for top in range(0, height, band_height):
        band = slice(top, top + band_height)
        column, row, seen = source.project(target.rays(columns, rows[band, None]))
        column = column if source.wraps else column.clip(0, source.size[0] - 1)
        positions = np.dstack([column, row.clip(0, source.size[1] - 1)])
        yield band, positions.astype(np.float32, copy=False), seen


@dataclass(frozen=True)
class _Plan:
    """How to render one view: the window of the source to cut, filter and then sample."""

    rows: slice
    columns: tuple[slice, ...]
    """Several where the window crosses a panorama's seam."""
    shrunk_size: tuple[int, int]
    blur_px: float
    positions: Floats
    unseen: Mask | None


@lru_cache(maxsize=16)
def _plan(camera: Camera, view: Camera) -> _Plan:
    shape = view.size[::-1]
    positions, seen = np.empty((*shape, 2), np.float32), np.empty(shape, bool)
    for band, *found in _bands(camera, view):
        positions[band], seen[band] = found
    step_px = camera.pixels_per_radian / view.pixels_per_radian
    shrink = max(1, int(step_px / MIN_STEP_PX))
    width, height = camera.unpadded_size
    column, row = positions[..., 0], positions[..., 1]
    if camera.wraps:
        opposite = column[view.size[1] // 2, view.size[0] // 2] + width / 2
        column[:] = (column - opposite) % width + opposite
    left, right = _span(column, shrink, None if camera.wraps else width)
    top, bottom = _span(row, shrink, height)
    laps = range(left // width * width, right, width)
    columns = tuple(slice(max(left - lap, 0), min(right - lap, width)) for lap in laps)
    shrunk_size = math.ceil((right - left) / shrink), math.ceil((bottom - top) / shrink)
    column[:] = (column - left + 0.5) * (shrunk_size[0] / (right - left)) - 0.5
    row[:] = (row - top + 0.5) * (shrunk_size[1] / (bottom - top)) - 0.5
    blur_px = BLUR_PER_STEP * math.sqrt(max((step_px / shrink) ** 2 - 1, 0))
    unseen = None if seen.all() else ~seen
    return _Plan(slice(top, bottom), columns, shrunk_size, blur_px, positions, unseen)


def _span(positions: Floats, shrink: int, length: int | None) -> tuple[int, int]:
    """The pixels that `positions` and the filter touch, in whole blocks of `shrink`."""
    first = (math.floor(positions.min() / shrink) - 2) * shrink
    last = (math.ceil(positions.max() / shrink) + 3) * shrink
    return (first, last) if length is None else (max(first, 0), min(last, length))
