"""Photographs of a world, each from its own viewpoint on its own day, and the truth about them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from recipe.conditions import on_another_day
from recipe.painting import painted, pooled
from recipe.views import CENTRES, View, views_of
from recipe.worlds import (
    DAYS,
    Panel,
    Stock,
    World,
    one_of,
)
from streetdiff.detect.default.flow import Shape
from streetdiff.detect.detection import Surface
from streetdiff.detect.masks import PATCH_PX
from streetdiff.imagery.pixels import Floats, Rgb

PAIRS = tuple(permutations(range(DAYS), 2))
"""Each shot, and one with which it is compared."""
SEVERITIES = (0.3, 0.7, 1, 1, 1.2)
"""Of a world's weather and cameras. They were set by how alike London's `train` pairs are."""
ONE_CAMERA = 0.35
"""The share of worlds that are seen along one line and through one lens, mostly in one light."""


class Truth(NamedTuple):
    """About the patches of one shot, against another. Each is rows × columns."""

    x: Floats
    """Where its place lies in the other shot, in patches."""
    y: Floats
    fixed: Floats
    """The share that is neither sky nor traffic."""
    shown: Floats
    """The other shot shows its place."""
    holds: Floats
    """It shows a lasting thing that the other shot shows not to be there."""
    lacks: Floats
    """The other shot shows a lasting thing that would be here."""


class Scene(NamedTuple):
    shots: list[Rgb]
    """One for each day."""
    truths: dict[tuple[int, ...], Truth]
    """For each of PAIRS."""


@dataclass(frozen=True)
class Shot:
    """Maps are on the patch grid, unless stated."""

    view: View
    pixels: Rgb
    depth: Floats
    """Of the nearest lasting thing."""
    clear_to: Floats
    """The depth of the nearest thing of any kind, at every pixel."""
    fixed: Floats
    changing: dict[Panel, tuple[Floats, Floats]]
    """How plainly each such panel shows, or would if it were there, and its depth."""

    def shows(self, points: Floats) -> Floats:
        column, row, depth = self.view.projected(points)
        clear = cv2.remap(self.clear_to, column - 0.5, row - 0.5, cv2.INTER_NEAREST)
        return np.asarray((depth > 0) & (depth < 1.25 * clear), np.float32)


def scene(stock: Stock, shape: Shape, rng: Generator) -> Scene:
    """A new world, photographed on a grid of that shape."""
    world, one_camera = stock.world(rng), rng.random() < ONE_CAMERA
    severity = SEVERITIES[0] if one_camera and rng.random() < 0.7 else rng.choice(SEVERITIES)
    views = views_of(world.backdrop, (shape[1] * PATCH_PX, shape[0] * PATCH_PX), one_camera, rng)
    return photographed(stock, world, views, severity, rng)


def photographed(
    stock: Stock, world: World, views: Sequence[View], severity: float, rng: Generator
) -> Scene:
    """From each day's view. `severity` is of the weather and the cameras, from 0 to about 1."""
    shots = [_shot(stock, world, view, day, severity, rng) for day, view in enumerate(views)]
    if rng.random() < 0.2:
        _stamp(shots, one_of(stock.things[Surface.MOVER], rng), rng)
    return Scene([shot.pixels for shot in shots], {pair: _truth(shots, *pair) for pair in PAIRS})


def _shot(
    stock: Stock, world: World, view: View, day: int, severity: float, rng: Generator
) -> Shot:
    frame, changing = painted(stock, world, view, day, severity, rng)
    passing = np.isin(frame.surfaces, (Surface.SKY, Surface.MOVER))
    return Shot(
        view,
        on_another_day(
            frame.pixels, frame.surfaces, rng, 0.7 * severity, winter=rng.random() < 0.05
        ),
        frame.nearest_lasting[CENTRES],
        frame.nearest,
        pooled((~passing).astype(np.float32)),
        changing,
    )


def _stamp(shots: list[Shot], thing: Rgb, rng: Generator) -> None:
    """At one place in every frame, as a logo is, or a car that drives on ahead."""
    shape = np.array(shots[0].fixed.shape)
    sides = rng.integers(2, shape // 4 + 1)
    corner = rng.integers((shape[0] // 2, 0), shape - sides + 1)
    layer = cv2.resize(thing, (sides[::-1] * PATCH_PX).tolist(), interpolation=cv2.INTER_AREA)
    patches, box = (tuple(map(slice, corner * by, (corner + sides) * by)) for by in (1, PATCH_PX))
    for shot in shots:
        np.copyto(shot.pixels[box], layer[..., :3], where=layer[..., 3:] > 127)
        shot.clear_to[box], shot.fixed[patches] = 0.5, 0
        for plain, _ in shot.changing.values():
            plain[patches] = 0


def _truth(shots: list[Shot], day: int, other_day: int) -> Truth:
    own, other = shots[day], shots[other_day]
    places = own.view.points(own.depth)
    column, row, _ = other.view.projected(places)
    holds, lacks = np.zeros((2, *own.depth.shape), np.float32)
    for panel, (plain, depth) in own.changing.items():
        if panel.days[day] != panel.days[other_day]:
            marks = holds if panel.days[day] else lacks
            np.maximum(marks, plain * other.shows(own.view.points(depth)), out=marks)
    shown = np.maximum.reduce([other.shows(places), holds, lacks])
    x, y = np.asarray([column, row], np.float32) / PATCH_PX - 0.5
    return Truth(x, y, own.fixed, shown, holds, lacks)
