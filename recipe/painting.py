"""What one view sees of a world on one day, before weather and camera have their say."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from recipe.conditions import in_raking_light
from recipe.views import CENTRES, View
from recipe.worlds import (
    CAMERA_HEIGHT_M,
    RELIEF_STEP_PX,
    Backdrop,
    Panel,
    Stock,
    World,
    one_of,
)
from streetdiff.detect.detection import Labels, Surface
from streetdiff.detect.masks import PATCH_PX
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of

FAR_M = 5000.0
PAVING_PX_PER_M = 12

_MARCH_M = np.geomspace(1.5, 200, 28, dtype=np.float32)
_LATTICE = np.stack([*np.meshgrid(*[np.linspace(0, 1, 5)] * 2), np.ones((5, 5))], dtype=np.float32)
"""Points across and down a panel, by which its outline is projected."""


class Layer(NamedTuple):
    """A panel as one view sees it."""

    box: tuple[slice, slice]
    """The part of the frame that it may touch."""
    pixels: Rgb
    alpha: Floats
    depth: Floats


class Frame:
    """A shot in the making: a backdrop, on which panels are drawn from back to front."""

    def __init__(self, pixels: Rgb, surfaces: Labels, relief: Floats) -> None:
        self.pixels, self.surfaces = pixels, surfaces.copy()
        self.nearest, self.nearest_lasting = relief.copy(), relief.copy()
        self._beneath, self._relief = surfaces, relief

    def clipped(self, panel: Panel, layer: Layer) -> Layer:
        """Less what the backdrop, and the panels drawn so far, hide."""
        box = layer.box
        free = layer.depth < self.nearest[box] * 1.02
        if panel.lies_on:
            free |= self.nearest[box] == self._relief[box]
            free &= self._beneath[box] == panel.lies_on
        return layer._replace(alpha=layer.alpha * free)

    def draw(self, panel: Panel, layer: Layer, light: Floats, opacity: float) -> None:
        box, alpha, solid = layer.box, layer.alpha * np.float32(opacity), layer.alpha > 0.6
        lit = cv2.multiply(layer.pixels, (*light, 1))
        self.pixels[box] = _blended(self.pixels[box], lit, alpha)
        self.surfaces[box][solid] = panel.surface
        if not panel.lies_on:
            np.copyto(self.nearest[box], layer.depth, where=solid)
        if not panel.lies_on and panel.surface != Surface.MOVER:
            np.copyto(self.nearest_lasting[box], layer.depth, where=solid)

    def on_patches(self, panel: Panel, layer: Layer) -> tuple[Floats, Floats]:
        """How plainly it shows in the finished frame, or would if it were there, and its depth."""
        nearest, relief = self.nearest[layer.box], self._relief[layer.box]
        hidden = (layer.depth > nearest * 1.1) & ((nearest < relief) | (not panel.lies_on))
        cover, depths = np.zeros((2, *self.nearest.shape), np.float32)
        cover[layer.box] = layer.alpha * ~hidden
        depths[layer.box] = np.minimum(layer.depth, relief) if panel.lies_on else layer.depth
        share = pooled(cover)
        return (share * 4).clip(0, 1), pooled(cover * depths) / (share + 1e-9)


def painted(
    stock: Stock, world: World, view: View, day: int, severity: float, rng: Generator
) -> tuple[Frame, dict[Panel, tuple[Floats, Floats]]]:
    """The frame, and `Frame.on_patches` for each panel that comes or goes."""
    frame, changing = _backdrop(world.backdrop, view, severity, rng), {}
    _vary(frame, stock, severity, rng)
    daylight = (frame.pixels[::4, ::4].mean() / 125) ** 0.6
    for panel in sorted(world.panels, key=lambda one: _order(one, view)):
        if not (panel.days[day] or panel.changes) or not (layer := _projected(panel, view, rng)):
            continue
        layer = frame.clipped(panel, layer)
        if panel.changes:
            changing[panel] = layer
        if panel.days[day]:
            light = daylight * np.exp(rng.normal(0, 0.2 * severity) + rng.normal(0, 0.04, 3))
            wear = rng.uniform(0, 0.45) * (panel.surface == Surface.GROUND)
            frame.draw(panel, layer, light, 1 - wear)
    if rng.random() < 0.65 * severity:
        frame.pixels = in_raking_light(frame.pixels, frame.surfaces, rng)
    if rng.random() < 0.12:
        _bonnet(frame, rng)
    return frame, {panel: frame.on_patches(panel, layer) for panel, layer in changing.items()}


def pooled(layer: Floats) -> Floats:
    return np.asarray(
        cv2.resize(layer, None, None, 1 / PATCH_PX, 1 / PATCH_PX, cv2.INTER_AREA), np.float32
    )


def _order(panel: Panel, view: View) -> tuple[bool, float]:
    """Paint first, and then from back to front."""
    middle = panel.corner + (panel.across + panel.down) / 2
    return not panel.lies_on, -float(np.hypot(*(middle - view.position)[::2]))


def _backdrop(backdrop: Backdrop, view: View, severity: float, rng: Generator) -> Frame:
    depth = np.reciprocal(_resized(1 / _marched(backdrop, view), view.size))
    column, row = backdrop.pixel_of(points := view.points(depth))
    # No two photographs of a real wall or tree are warps of each other.
    rough = rng.uniform(0.2, 1.1) * severity
    for axis in (column, row):
        axis += _resized(rng.normal(0, rough, (40, 54)), view.size)
    street = backdrop.street
    surfaces = _sampled(street.surfaces, column, row, cv2.INTER_NEAREST)
    surfaces[(surfaces == Surface.GROUND) & (view.rays[1] < 0)] = Surface.SKY
    # The photograph does not show the ground beside and behind its camera, or under its bonnet.
    bonnet = (surfaces == Surface.MOVER) & (row > 0.72 * len(street.pixels))
    unseen = bonnet | (row > len(street.pixels)) | (points[2] < 2.5)
    unseen &= points[1] > 0.9 * CAMERA_HEIGHT_M
    surfaces[unseen] = Surface.GROUND
    paving = _sampled(backdrop.paving, PAVING_PX_PER_M * points[0], PAVING_PX_PER_M * points[2])
    pixels = _blended(_sampled(street.pixels, column, row), paving, _softened(unseen, 9))
    return Frame(pixels, surfaces, np.where(surfaces == Surface.SKY, np.float32(FAR_M), depth))


def _vary(frame: Frame, stock: Stock, severity: float, rng: Generator) -> None:
    """What differs from day to day and is no change: foliage, wear, reflections and the sky."""
    size = size_of(frame.pixels)

    def patchy(cells: int) -> Floats:
        return _resized(rng.normal(0, 1, (cells, cells)), size)

    def cover(surface: Surface, by: Surface, opacity: Floats | float) -> None:
        other = resize(one_of(stock.views[by], rng)[..., :3], size)
        share = _softened(frame.surfaces == surface, 3) * np.asarray(opacity, np.float32)
        frame.pixels = _blended(frame.pixels, other, share)

    if rng.random() < 0.15 * severity:
        cover(Surface.PLANT, Surface.PLANT, rng.uniform(0.5, 1))
    if rng.random() < 0.12 * severity:
        cover(Surface.PLANT, Surface.SKY, (patchy(300) / 4 + patchy(8) / 2).clip(0, 0.6))
    if rng.random() < 0.35 * severity:
        cover(Surface.GROUND, Surface.GROUND, rng.uniform(0.1, 0.4))
    if rng.random() < 0.35 * severity:
        cover(Surface.BUILT, Surface.BUILT, (patchy(40) - 0.7).clip(0, 0.5))
    if rng.random() < 0.7 * severity:
        cover(Surface.SKY, Surface.SKY, 1)


def _marched(backdrop: Backdrop, view: View) -> Floats:
    """The relief's depth along a ray for each patch."""
    rays = view.rays[CENTRES]
    points = view.position[:, None, None] + rays.reshape(3, 1, -1) * _MARCH_M[:, None]
    column, row = (axis / RELIEF_STEP_PX for axis in backdrop.pixel_of(points))
    walls = cv2.remap(backdrop.walls, column, row, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    past = walls * points[2] - 1
    past[0], past[-1] = -1, past[-1].clip(1e-3)
    hit, each = (past > 0).argmax(axis=0), np.arange(past.shape[1])
    share = past[hit, each] / (past[hit, each] - past[hit - 1, each])
    wall = (_MARCH_M[hit] + share * (_MARCH_M[hit - 1] - _MARCH_M[hit])).reshape(rays.shape[1:])
    ground = (CAMERA_HEIGHT_M - view.position[1]) / rays[1].clip(1e-4)
    return np.asarray(np.minimum(wall, ground), np.float32)


def _projected(panel: Panel, view: View, rng: Generator) -> Layer | None:
    edges = np.stack([panel.across, panel.down, panel.corner], axis=1).astype(np.float32)
    column, row, depth = view.projected(np.tensordot(edges, _LATTICE, 1))
    corners = np.array([[column.min(), row.min()], [column.max() + 2, row.max() + 2]])
    (left, top), (right, bottom) = corners.clip(0, view.size).astype(int)
    if depth.max() < 1 or right - left < 3 or bottom - top < 3:
        return None
    edges[:, 2] -= view.position
    box = np.s_[top:bottom, left:right]
    u, v, nearness = np.tensordot(np.linalg.pinv(edges), view.rays[:, box[0], box[1]], 1)
    depth = 1 / nearness.clip(1 / FAR_M)
    width_px = corners[1, 0] - corners[0, 0]
    texture = panel.texture if panel.surface == Surface.GROUND else _shrunk(panel.texture, width_px)
    u, v = u * depth, v * depth
    if not panel.lies_on:  # A solid thing shows another side of itself from each viewpoint.
        u += np.float32(rng.normal(0, 0.12) / (1 + np.linalg.norm(panel.across) / 4)) * u * (1 - u)
    u, v = u * texture.shape[1] - 0.5, v * texture.shape[0] - 0.5
    layer = cv2.remap(texture, u, v, cv2.INTER_LINEAR)
    alpha = layer[..., 3] * ((depth >= 1) & (nearness > 0)) / np.float32(255)
    return Layer(box, np.ascontiguousarray(layer[..., :3]), alpha, depth)


def _shrunk(texture: Rgb, width_px: float) -> Rgb:
    while texture.shape[1] > 3 * width_px and min(texture.shape[:2]) > 8:
        texture = np.asarray(cv2.resize(texture, None, None, 0.5, 0.5, cv2.INTER_AREA), np.uint8)
    return np.ascontiguousarray(texture)


def _bonnet(frame: Frame, rng: Generator) -> None:
    """Of the vehicle that carries the camera."""
    width, height = size_of(frame.pixels)
    middle = int(width * rng.uniform(0.3, 0.7)), height
    axes = int(width * rng.uniform(0.5, 1.5)), int(height * rng.uniform(0.08, 0.22))
    paint = (rng.uniform(10, 120) * rng.uniform(0.7, 1.3, 3)).tolist()
    on = cv2.ellipse(np.zeros_like(frame.surfaces), middle, axes, 0, 0, 360, 1, cv2.FILLED) > 0
    frame.pixels[on], frame.surfaces[on], frame.nearest[on] = paint, Surface.MOVER, 0.5


def _resized(layer: ArrayLike, size: tuple[int, int]) -> Floats:
    return np.asarray(cv2.resize(np.asarray(layer, np.float32), size), np.float32)


def _softened(mask: Mask, width_px: int) -> Floats:
    return np.asarray(cv2.blur(mask.astype(np.float32), (width_px, width_px)), np.float32)


def _sampled(image: Rgb, column: Floats, row: Floats, way: int = cv2.INTER_LINEAR) -> Rgb:
    return np.asarray(cv2.remap(image, column, row, way, None, cv2.BORDER_REFLECT), np.uint8)


def _blended(under: Rgb, over: ArrayLike, share: Floats) -> Rgb:
    return np.asarray(cv2.blendLinear(np.asarray(over), under, share, 1 - share), np.uint8)
