"""Streets in three dimensions, to be photographed on several days.

A world is an open photograph draped over a rough relief, with flat panels that stand in it. Most
panels stay and some come or go, so the traces of pasting say nothing of change.

Positions are in metres from the photograph's camera: x to the right, y down and z ahead.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray
from scipy.ndimage import gaussian_filter1d

from recipe import drawings
from recipe.drawings import Rgba
from recipe.streets import Cutout, Street
from streetdiff.detect.detection import Surface
from streetdiff.imagery.pixels import Floats, Rgb, size_of

T = TypeVar("T")

DAYS = 3
CAMERA_HEIGHT_M = 1.7
RELIEF_STEP_PX = 8
COLLECTIONS = {
    "berlin": 0.1,
    "streetscapes": 0.25,
    "panoramas": 0.35,
    "panoramax_views": 0.25,
    "facades": 0.05,
}
"""How often each gives the backdrop."""
CHANGE_RATES = (0, 0.15, 0.25, 0.4, 0.7)
"""The chance that each thing of a world comes or goes. A world takes one of these."""


@dataclass(frozen=True)
class Backdrop:
    street: Street
    focal_px: float
    horizon_row: float
    walls: Floats
    """At every RELIEF_STEP_PX: one over the depth of what stands there, or beneath that sky."""
    paving: Rgb
    """A plan of the ground, for where the photograph does not show it."""

    @property
    def ahead_m(self) -> float:
        """How far off the relief is, straight ahead."""
        return float(self.point_at(self.street.pixels.shape[1] / 2, self.horizon_row)[2])

    def pixel_of(self, points: Floats) -> tuple[Floats, Floats]:
        """The column and the row, for points whose first axis is x, y and z."""
        scale = self.focal_px / np.maximum(points[2], 0.3)
        centre = self.street.pixels.shape[1] / 2
        return points[0] * scale + centre, points[1] * scale + self.horizon_row

    def point_at(self, column: float, row: float) -> Floats:
        wall = self.walls[int(row) // RELIEF_STEP_PX, int(column) // RELIEF_STEP_PX]
        centre = self.street.pixels.shape[1] / 2, self.horizon_row
        ray = np.append(np.subtract((column, row), centre) / self.focal_px, 1)
        return np.asarray(ray / max(wall, ray[1] / CAMERA_HEIGHT_M), np.float32)


@dataclass(frozen=True, eq=False)
class Panel:
    corner: Floats
    """Of the texture's top left."""
    across: Floats
    down: Floats
    texture: Rgba
    surface: Surface
    days: NDArray[np.bool_]
    """On which it is there."""
    lies_on: Surface | None = None
    """Paint shows wherever the backdrop has this surface, whatever the relief says."""

    @property
    def changes(self) -> bool:
        return self.surface != Surface.MOVER and not self.days.all()


@dataclass(frozen=True)
class World:
    backdrop: Backdrop
    panels: list[Panel]


@dataclass(frozen=True)
class Stock:
    """All that worlds are made of."""

    streets: Sequence[Street]
    cutouts: Sequence[Cutout]

    def world(self, rng: Generator) -> World:
        collection = rng.choice(list(COLLECTIONS), p=list(COLLECTIONS.values()))
        streets = [one for one in self.streets if one.collection == collection]
        paving = one_of(self.views[Surface.GROUND], rng)[..., :3]
        # Most photographs of streets look along them, and most views of panoramas do not.
        tries = (_draped(one_of(streets, rng), paving, rng) for _ in range(rng.integers(1, 5)))
        backdrop = max(tries, key=lambda one: one.ahead_m)
        builder = _Builder(self, backdrop, rng.choice(CHANGE_RATES), rng)
        return World(backdrop, [*builder.panels()])

    @cached_property
    def things(self) -> dict[Surface, list[Rgba]]:
        found: dict[Surface, list[Rgba]] = {surface: [] for surface in Surface}
        for one in self.cutouts:
            found[one.surface].append(np.dstack([one.pixels, one.mask * np.uint8(255)]))
        return found

    @cached_property
    def views(self) -> dict[Surface, list[Rgba]]:
        """Parts of the photographs that one surface fills. Fronts keep their skylines."""
        rng = np.random.default_rng(0)
        found: dict[Surface, list[Rgba]] = {surface: [] for surface in Surface}
        for street in self.streets:
            for _ in range(8 if street.collection == "facades" else 30):
                size = rng.integers((120, 90), 330)
                left, top = rng.integers(0, size_of(street.pixels) - size)
                box = np.s_[top : top + size[1], left : left + size[0]]
                surfaces = street.surfaces[box]
                shares = np.bincount(surfaces[::4, ::4].ravel(), minlength=len(Surface))
                surface = Surface(int(shares.argmax()))
                least = 0.8 if surface == Surface.BUILT else 0.97
                if shares[surface] > least * shares.sum():
                    solid = (surfaces != Surface.SKY) | (surface == Surface.SKY)
                    part = np.dstack([street.pixels[box], solid * np.uint8(255)])
                    found[surface].append(part)
        return found


def one_of(choices: Sequence[T], rng: Generator) -> T:
    return choices[int(rng.integers(len(choices)))]


def _draped(street: Street, paving: Rgb, rng: Generator) -> Backdrop:
    """Each column stands where its ground ends, with bumps as balconies and bays would make."""
    if rng.random() < 0.5:
        flipped = (np.ascontiguousarray(x[:, ::-1]) for x in (street.pixels, street.surfaces))
        street = Street(street.name, next(flipped), surfaces=next(flipped))
    focal_px, horizon = rng.uniform(0.5, 0.8) * street.pixels.shape[1], _horizon_row(street)
    ground = street.surfaces[::RELIEF_STEP_PX, ::RELIEF_STEP_PX] == Surface.GROUND
    ground[: horizon // RELIEF_STEP_PX] = False
    feet = np.where(ground.any(axis=0), ground.argmax(axis=0), len(ground)) * RELIEF_STEP_PX
    # A foot may be hidden, so nothing is taken to be nearer than the side of a narrow street.
    nearest = np.abs(np.linspace(-1, 1, len(feet))) / rng.uniform(7, 14) + 1 / rng.uniform(20, 90)
    columns = ((feet - horizon) / focal_px / CAMERA_HEIGHT_M).clip(1 / 120, nearest)
    bumps = cv2.resize(rng.normal(0, 0.1, (7, 10)), ground.shape[::-1], None, 0, 0, cv2.INTER_CUBIC)
    walls = gaussian_filter1d(columns, 4) * np.exp(bumps)
    if ground.any():
        colour = street.pixels[::RELIEF_STEP_PX, ::RELIEF_STEP_PX][ground].mean(axis=0)
        paving = _tinted(paving, colour)
    return Backdrop(street, focal_px, horizon, walls.astype(np.float32), paving.copy())


def _horizon_row(street: Street) -> int:
    """Views of panoramas are level. In the others, it is just above the furthest ground."""
    height = len(street.surfaces)
    if street.collection.startswith("panorama"):
        return int(height * (0.53 if street.collection == "panoramas" else 0.5))
    rows = np.flatnonzero((street.surfaces == Surface.GROUND).mean(axis=1) > 0.04)
    return max(int(rows[0]) - 15, 0) if len(rows) else height * 9 // 10


@dataclass(frozen=True)
class _Builder:
    stock: Stock
    backdrop: Backdrop
    change_rate: float
    rng: Generator

    def panels(self) -> Iterator[Panel]:
        rng, rural = self.rng, self.backdrop.street.collection == "panoramax_views"
        for side in (-1, 1):
            if rng.random() < (0.6 if rural else 0.2):
                yield from self._terrace(side)
        usual_counts: dict[Callable[[], Iterator[Panel]], float] = {
            self._furniture: 3,
            self._row: 1.2,
            self._post: 1.5,
            self._tree: 0.8,
            self._on_a_wall: 2,
            self._on_the_skyline: 1.2,
            self._road_line: 2.8,
            self._road_paint: 2.2,
            self._mover: 7,
        }
        busy = rng.uniform(0.3, 1.6)
        for make, usual in usual_counts.items():
            for _ in range(rng.poisson(usual * busy)):
                yield from make()

    def _terrace(self, side: int) -> Iterator[Panel]:
        """Buildings along one side of the street, each with a front and the near end."""
        rng, ahead = self.rng, self.rng.uniform(-5, 15)
        kerb = side * rng.uniform(6, 14)
        while ahead < 90:
            width, height = rng.uniform(8, 25), rng.uniform(7, 24)
            foot = np.array([kerb + side * rng.uniform(0, 2), CAMERA_HEIGHT_M, ahead])
            for days in self._versions(0.3, replaced=0.5):
                texture, height = self._front(), height * rng.uniform(0.8, 1.2)
                yield _upright(foot, (0, 0, width), height, texture, days)
                if ahead > 8:
                    yield _upright(foot, (side * 12, 0, 0), height, texture[:, ::-1], days)
            for _ in range(rng.poisson(0.8)):
                length = width * rng.uniform(0.3, 1)
                start = foot + np.array([-side * 0.4, 0, rng.uniform(0, width - length)])
                if rng.random() < 0.25:
                    (days, *_), texture = self._versions(), drawings.scaffolding(rng)
                    yield _upright(start, (0, 0, length), height, texture, days)
                    continue
                start[1] -= rng.choice([0, 2.8, 5])
                tall = rng.uniform(1.2, 4)
                for days in self._versions(replaced=0.6):
                    yield _upright(start, (0, 0, length), tall, self._sheet(), days)
            ahead += width + rng.exponential(8) * (rng.random() < 0.3)

    def _furniture(self) -> Iterator[Panel]:
        rng, foot = self.rng, self._spot(35, 3)
        for days in self._versions(replaced=0.15):
            pick = rng.random()
            if pick < 0.55:
                texture = one_of(self.stock.things[Surface.BUILT], rng)
            else:
                texture = drawings.street_furniture(rng) if pick < 0.85 else self._poster()
            yield self._facing(foot, rng.uniform(0.9, 2.6), texture, days)

    def _row(self) -> Iterator[Panel]:
        """Barriers, a railing, a hoarding or a low wall, mostly along the street."""
        rng, foot = self.rng, self._spot(35, 3)
        angle = rng.normal(0, 0.2) if rng.random() < 0.65 else rng.uniform(-1.6, 1.6)
        along = rng.uniform(3, 18) * np.array([np.sin(angle), 0, np.cos(angle)])
        for days in self._versions(replaced=0.25):
            pick, height = rng.random(), rng.uniform(0.8, 1.3)
            if pick < 0.4:
                texture = np.tile(drawings.street_furniture(rng)[::2, ::2], (1, 6, 1))
            elif pick < 0.65:
                texture = drawings.railing(rng)
            else:
                texture = np.hstack([cv2.resize(self._sheet(), (128, 64))] * rng.integers(1, 5))
                height *= 2
            yield _upright(foot, along, height, texture, days)

    def _post(self) -> Iterator[Panel]:
        rng, foot = self.rng, self._spot(35, 3)
        height = rng.uniform(2.5, 7)
        for days in self._versions(replaced=0.3):
            faces = None, drawings.sign_faces(rng)[0], np.rot90(self._poster())
            yield self._facing(foot, height / 2, drawings.post(one_of(faces, rng), rng), days)

    def _tree(self) -> Iterator[Panel]:
        texture = one_of(self.stock.things[Surface.PLANT], self.rng)
        (days, *_), size = self._versions(0.5), self.rng.uniform(2, 8)
        yield self._facing(self._spot(50, 12), size, texture, days, Surface.PLANT)

    def _on_a_wall(self) -> Iterator[Panel]:
        """A poster, another front or scaffolding on something that the photograph shows."""
        rng, (width, height) = self.rng, size_of(self.backdrop.street.pixels)
        if (centre := self._pixel_of(Surface.BUILT)) is None:
            return
        half = np.exp(rng.uniform(np.log(14), np.log(110))) * np.exp(rng.normal(0, 0.3, 2))
        left, top = (centre - half).clip(0)
        right, bottom = np.minimum(centre + half, (width - 1, height - 1))
        ends = [self.backdrop.point_at(column, centre[1]) * 0.93 for column in (left, right)]
        down = np.array([0, (bottom - top) / self.backdrop.focal_px * min(x[2] for x in ends), 0])
        scaffold = half.min() > 35 and rng.random() < 0.35
        for days in self._versions(replaced=0 if scaffold else 0.4):
            texture = drawings.scaffolding(rng) if scaffold else self._sheet(half.min() < 40)
            across = (ends[1] - ends[0]) * np.array([1, 0, 1], np.float32)
            yield Panel(
                ends[0] - down / 2, across, down, texture, Surface.BUILT, days, Surface.BUILT
            )

    def _on_the_skyline(self) -> Iterator[Panel]:
        """A crane or a tower, behind all else."""
        rng, depth = self.rng, self.rng.uniform(130, 300)
        foot = np.array([rng.normal(0, 0.25) * depth, CAMERA_HEIGHT_M, depth])
        height, tower = rng.uniform(0.15, 0.5) * depth, rng.random() < 0.5
        width = height * (rng.uniform(0.25, 0.8) if tower else rng.choice([-0.8, 0.8]))
        for days in self._versions(0.7 if tower else 2):
            texture = np.tile(self._front(), (2, 1, 1)) if tower else drawings.crane(rng)
            yield _upright(foot, (width, 0, 0), height, texture, days)

    def _road_line(self) -> Iterator[Panel]:
        rng = self.rng
        start, length = rng.choice([-8, -8, rng.uniform(0, 25)]), rng.choice([8, 30, 70, 70])
        left, course = rng.normal(-1, 2.2), rng.normal(0, 0.04)
        for days in self._versions(replaced=0.3):
            along = np.array([course, 0, 1]) * length
            yield _flat((left, start), rng.uniform(1.5, 2.6), along, drawings.road_line(rng), days)

    def _road_paint(self) -> Iterator[Panel]:
        rng, (x, _, z) = self.rng, self._spot(24, 1)
        width, along = rng.uniform(1.2, 6), np.array([0, 0, rng.uniform(2, 9)])
        for days in self._versions(0.6, replaced=0.2):
            yield _flat((x - width / 2, z), width, along, drawings.road_paint(rng), days)

    def _mover(self) -> Iterator[Panel]:
        rng, texture = self.rng, one_of(self.stock.things[Surface.MOVER], self.rng)
        days = (np.arange(DAYS) == rng.integers(DAYS)) | (rng.random(DAYS) < 0.1)
        size = rng.uniform(1, 1.3) if texture.shape[0] > 1.5 * texture.shape[1] else 1.8
        size *= rng.choice([1, 1, 1.2, 1.9])
        yield self._facing(self._spot(45, 9), size, texture, days, Surface.MOVER)

    def _versions(self, rate: float = 1, replaced: float = 0) -> list[NDArray[np.bool_]]:
        """The days of a thing, and of any that takes its place."""
        if self.rng.random() >= rate * self.change_rate:
            return [np.ones(DAYS, bool)]
        days = (np.arange(DAYS) == self.rng.integers(DAYS)) ^ (self.rng.random() < 0.5)
        return [days, ~days] if self.rng.random() < replaced else [days]

    def _spot(self, furthest_m: float, nearest_m: float = 6) -> Floats:
        """On the ground that the photograph shows."""
        width = self.backdrop.street.pixels.shape[1]
        column = self.rng.beta(1.8, 1.8) * (width - 1)
        wall = self.backdrop.point_at(column, self.backdrop.horizon_row)
        depth = min(wall[2] * self.rng.uniform(0.7, 0.95), self.rng.uniform(nearest_m, furthest_m))
        return np.array([wall[0] * depth / wall[2], CAMERA_HEIGHT_M, depth], np.float32)

    def _pixel_of(self, surface: Surface) -> Floats | None:
        found = np.argwhere(self.backdrop.street.surfaces[::8, ::8] == surface)[:, ::-1] * 8
        return self.rng.choice(found).astype(np.float32) if len(found) else None

    def _facing(
        self,
        foot: Floats,
        size_m: float,
        texture: Rgba,
        days: NDArray[np.bool_],
        surface: Surface = Surface.BUILT,
    ) -> Panel:
        """Turned roughly to the camera. `size_m` is the side of a square of its area."""
        slim, angle = np.sqrt(texture.shape[0] / texture.shape[1]), self.rng.normal(0, 0.4)
        across = size_m / slim * np.array([np.cos(angle), 0, np.sin(angle)])
        across *= self.rng.choice([-1, 1])
        return _upright(foot - across / 2, across, size_m * slim, texture, days, surface)

    def _front(self) -> Rgba:
        """Many were photographed under street lamps, so each gets the colour of a wall by day."""
        front = one_of(self.stock.views[Surface.BUILT], self.rng)
        warmth = np.exp(self.rng.normal(0.08, 0.12) * np.array([1, 0, -1]))
        return _tinted(front, self.rng.uniform(70, 170) * warmth)

    def _poster(self) -> Rgba:
        picture: Rgb = one_of(self.stock.cutouts, self.rng).pixels
        return drawings.poster(picture, self.rng)

    def _sheet(self, small: bool = True) -> Rgba:
        return self._poster() if self.rng.random() < (0.6 if small else 0.2) else self._front()


def _tinted(texture: Rgba, mean_colour: ArrayLike) -> Rgba:
    gains = np.divide(mean_colour, np.add(cv2.mean(texture)[:3], 3))
    return np.asarray(cv2.multiply(texture, (*gains, 1)), np.uint8)


def _upright(
    foot: Floats,
    along: ArrayLike,
    height_m: float,
    texture: Rgba,
    days: NDArray[np.bool_],
    surface: Surface = Surface.BUILT,
) -> Panel:
    down = np.array([0, height_m, 0])
    return Panel(foot - down, np.asarray(along), down, texture, surface, days)


def _flat(
    near_left: tuple[float, float],
    width_m: float,
    along: Floats,
    texture: Rgba,
    days: NDArray[np.bool_],
) -> Panel:
    corner = np.array([near_left[0], CAMERA_HEIGHT_M, near_left[1]]) + along
    across = np.array([width_m, 0, 0])
    return Panel(corner, across, -along, texture, Surface.GROUND, days, Surface.GROUND)
