"""Staged changes to a street, each a layer that a photograph of it may or may not show."""

from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike, NDArray

from recipe import drawings
from recipe.drawings import Rgba
from recipe.streets import Cutout, Street
from streetdiff.detect.detection import Surface
from streetdiff.imagery.pixels import Mask, Rgb, resize, size_of

T = TypeVar("T")

NOTHING = 255
"""In a layer's surfaces: outside the layer."""
PAINT = len(Surface)
"""In a layer's surfaces: ground that counts as a thing."""
MIN_CONTRAST = 16
"""Mean levels of 255. Calling a fainter object change would teach the head to see it anywhere."""


@dataclass(frozen=True)
class Layer:
    """At the size of the street that it was made for."""

    rgba: Rgba
    surfaces: NDArray[np.uint8]
    in_front: bool = True
    """It stands before the street, which is still there. Otherwise it takes the street's place."""
    only_on: Surface | None = None
    nearness: float = 0
    """How far it moves against its background when the camera steps aside. Near ground has 1."""
    slant: float = 0
    """What `nearness` gains with each pixel to the right."""
    other_face: Rgba | None = None
    """How it looks from the second viewpoint, if that shows another side of it."""


@dataclass(frozen=True)
class Editor:
    """Makes layers for one street. A method returns the alternatives for one spot, if any."""

    street: Street
    donors: list[Street]
    facades: list[Street]
    cutouts: dict[Surface, list[Cutout]]
    rng: Generator

    def thing(self) -> list[Layer]:
        """Street furniture, and at times another piece in its place."""
        spot, share = self._spot(), self._log_uniform(0.002, 0.1)
        count = 2 if self.rng.random() < 0.2 else 1
        layers = [self._placed(self._furniture(), Surface.BUILT, share, spot) for _ in range(count)]
        return [layer for layer in layers if self._stands_out(layer)]

    def mover(self) -> list[Layer]:
        sprite, share = self._cutout(Surface.MOVER), self._log_uniform(0.004, 0.12)
        return [self._placed(sprite, Surface.MOVER, share, self._spot())]

    def tree(self) -> list[Layer]:
        sprite, share = self._cutout(Surface.PLANT), self._log_uniform(0.02, 0.2)
        return [self._placed(sprite, Surface.PLANT, share, self._spot() - (0, 60))]

    def sign(self) -> list[Layer]:
        spot, share = self._spot() - (0, 50), self._log_uniform(0.004, 0.03)
        squeeze, light = self.rng.uniform(0.7, 1), self.rng.uniform(0.6, 1)
        faces = (
            np.asarray(
                cv2.resize(face, None, fx=squeeze, fy=1) * (light, light, light, 1), np.uint8
            )
            for face in drawings.sign_faces(self.rng)
        )
        return [self._placed(face, Surface.BUILT, share, spot) for face in faces]

    def foreground(self) -> list[Layer]:
        """Something near, such as a pillar or the end of a wall, that a step aside moves far."""
        width, height = size_of(self.street.pixels)
        spot = self.rng.uniform((0.1, 0.3), (0.9, 0.8)) * (width, height)
        sprite, share = self._furniture(), self._log_uniform(0.01, 0.08)
        if self.rng.random() < 0.6:
            sprite = np.asarray(
                cv2.resize(self._wall(), (int(self.rng.integers(25, 140)), 200)), np.uint8
            )
            spot[0] = width * self.rng.choice([0.03, 0.97]) + self.rng.normal(0, 25)
            share = self.rng.uniform(0.06, 0.3)
        layer = self._placed(sprite, Surface.BUILT, share, spot)
        return [replace(layer, nearness=self.rng.uniform(0.3, 1.2))]

    def side_wall(self, side: int) -> list[Layer]:
        """A wall along the left (0) or right (1) of the way, which a step aside foreshortens."""
        rng, (width, height) = self.rng, size_of(self.street.pixels)
        near = side * width
        far = near + (1 - 2 * side) * rng.uniform(0.2, 0.42) * width
        horizon = min(self.street.horizon_row, 0.65 * height)
        up, down = rng.choice([20, 120, 400]) * rng.uniform(0.5, 1.5), rng.uniform(20, 90)
        corners = [(near, horizon - 3.5 * up), (far, horizon - up)]
        corners += [(far, horizon + down), (near, horizon + 3.5 * down)]
        rgba, other = (self._warped(self._cladding(), corners) for _ in range(2))
        slant = rng.uniform(0.8, 2.4) / (near - far)
        return [
            Layer(
                rgba,
                _where(rgba[..., 3] > 127, Surface.BUILT),
                nearness=0.2 - slant * far,
                slant=slant,
                other_face=self._partly(rgba, other, near),
            )
        ]

    def pillar(self) -> list[Layer]:
        """A door frame, a column or a cabinet, so near that a step aside may lose it from view."""
        rng, (width, height) = self.rng, size_of(self.street.pixels)
        middle = width * np.clip(rng.choice([0.12, 0.88]) + rng.normal(0, 0.14), 0.05, 0.95)
        half = self._log_uniform(6, 70)
        top = -40 if rng.random() < 0.65 else height * rng.uniform(0.55, 0.75)
        half = half if top < 0 else max(half, 30)
        corners = np.add((middle - half, top), np.multiply(_CORNERS, (2 * half, height + 80)))
        rgba, other = (self._warped(self._cladding(), corners) for _ in range(2))
        extent = _where(rgba[..., 3] > 127, Surface.BUILT)
        turned = self._partly(rgba, other, middle + rng.choice([-1, 1]) * half)
        return [Layer(rgba, extent, nearness=rng.uniform(0.6, 2.2), other_face=turned)]

    def repainting(self) -> list[Layer]:
        """The same front with walls of another colour, and other windows."""
        wall, street = self._frontage(), self.street
        if wall.mean() < 0.03:
            return []
        lab = np.asarray(cv2.cvtColor(street.pixels, cv2.COLOR_RGB2Lab), np.float32)
        turn = self.rng.uniform(0, 2 * np.pi)
        lab += (self.rng.normal(0, 30), 22 * np.cos(turn), 28 * np.sin(turn))
        pixels = np.asarray(
            cv2.cvtColor(np.asarray(lab.clip(0, 255), np.uint8), cv2.COLOR_Lab2RGB), np.uint8
        )
        window = self._wall()[..., :3]
        for polygon in street.polygons.get("window", []):
            left, top, width, height = cv2.boundingRect(polygon.clip(0, len(wall) - 1))
            pixels[top : top + height, left : left + width] = resize(window, (width, height))
        return [Layer(_feathered(pixels, wall), _where(wall, Surface.BUILT), in_front=False)]

    def paint(self) -> list[Layer]:
        rng, street = self.rng, self.street
        ground = street.surfaces == Surface.GROUND
        if ground.mean() < 0.1:
            return []
        rows, columns = np.nonzero(ground)
        far, near = np.quantile(rows, (rng.uniform(0.03, 0.45), rng.uniform(0.75, 1)))
        middle, half = np.quantile(columns, rng.uniform(0.25, 0.75)), rng.uniform(110, 300)
        apex, far_half = middle + rng.normal(0, 60), half * rng.uniform(0.15, 0.6)
        corners = [(apex - far_half, far), (apex + far_half, far)]
        corners += [(middle + half, near + 10), (middle - half, near + 10)]
        rgba = self._warped(drawings.road_paint(rng), corners)
        grey = cv2.cvtColor(street.pixels, cv2.COLOR_RGB2GRAY)
        light = (grey / (np.quantile(grey[ground], 0.8) + 1)).clip(0.3, 1) * rng.uniform(0.7, 1)
        rgba[..., :3] = rgba[..., :3] * light[..., None]
        extent = cv2.morphologyEx(rgba[..., 3], cv2.MORPH_CLOSE, np.ones((21, 31))) > 100
        rgba[..., 3] = rgba[..., 3] * rng.uniform(0.6, 1)
        layer = Layer(rgba, _where(extent & ground, PAINT), only_on=Surface.GROUND)
        return [layer] if self._stands_out(layer) else []

    def scaffolding(self) -> list[Layer]:
        wall = self._frontage()
        if wall.mean() < 0.03:
            return []
        left, top, width, height = cv2.boundingRect(np.asarray(wall, np.uint8))
        corners = np.add((left, top), np.multiply(_CORNERS, (width, height)))
        rgba = self._warped(drawings.scaffolding(self.rng), corners + self.rng.normal(0, 8, (4, 2)))
        rgba[..., 3] *= wall
        return [Layer(rgba, _where(wall, Surface.BUILT))]

    def facade(self) -> list[Layer]:
        """Another building's front within this one's outline, or on its ground floor alone."""
        wall = self._frontage()
        if self.rng.random() < 0.3:
            storey = self.street.horizon_row - self.rng.uniform(50, 150)
            wall &= np.arange(len(wall))[:, None] > storey
        if wall.mean() < 0.01:
            return []
        left, top, width, height = cv2.boundingRect(np.asarray(wall, np.uint8))
        front = self._building()[..., :3]
        zoom = max(width / front.shape[1], height / front.shape[0]) * self.rng.uniform(1.02, 1.5)
        front = np.asarray(cv2.resize(front, None, fx=zoom, fy=zoom), np.uint8)
        x, y = (front.shape[1] - width) // 2, (len(front) - height) * 2 // 3
        pixels = self.street.pixels.copy()
        pixels[top : top + height, left : left + width] = front[y : y + height, x : x + width]
        covered = wall
        if self.rng.random() < 0.15:
            covered = wall & ~self.street.mask_of(*self.street.polygons.get("window", []))
        rgba = _feathered(self._relit(pixels, wall), covered)
        return [Layer(rgba, _where(wall, Surface.BUILT), in_front=False)]

    def building(self) -> list[Layer]:
        """A building with an outline of its own, and at times another on the same plot."""
        share, layers = self._log_uniform(0.05, 0.45), []
        x = self.rng.uniform(0.25, 0.75) * self.street.pixels.shape[1]
        for _ in range(self.rng.integers(1, 3)):
            sprite, own_share = self._building(), share * self.rng.uniform(0.7, 1.3)
            scale = np.sqrt(own_share * self.street.surfaces.size / (sprite[..., 3] > 0).sum())
            spot = x, self.street.horizon_row + 15 - scale * len(sprite) / 2
            layer = self._placed(sprite, Surface.BUILT, own_share, spot)
            pixels = self._relit(layer.rgba[..., :3], layer.surfaces != NOTHING)
            layers.append(Layer(np.dstack([pixels, layer.rgba[..., 3]]), layer.surfaces, False))
        return layers

    def redevelopment(self) -> list[Layer]:
        """All that stands along part of the street gives way to another street's, often far off."""
        rng, street, donor = self.rng, self.street, self._any(self.donors)
        width, height = size_of(street.pixels)
        x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
        step = self._log_uniform(0.8, 3.5)
        rows = [donor.horizon_row - street.horizon_row * step, donor.horizon_row, height * 0.8]
        donor_y = np.asarray(
            np.interp(y, [0, street.horizon_row, height], rows).clip(0), np.float32
        )
        donor_x = np.asarray(x * step + rng.uniform(0, 500), np.float32)
        pixels, surfaces = (
            cv2.remap(image, donor_x, donor_y, how, borderMode=cv2.BORDER_REFLECT)
            for image, how in (
                (donor.pixels, cv2.INTER_LINEAR),
                (donor.surfaces, cv2.INTER_NEAREST),
            )
        )
        sky = street.pixels[street.surfaces == Surface.SKY][::50]
        if len(sky):
            surfaces[donor_y == 0] = Surface.SKY
            open_sky = np.asarray(
                cv2.blur(np.asarray(surfaces == Surface.SKY, np.float32), (3, 3)), np.float32
            )
            blue = np.full_like(pixels, np.median(sky, axis=0))
            pixels = cv2.blendLinear(blue, pixels, open_sky, 1 - open_sky)
        stretch = np.abs(x / width - rng.uniform(0, 1)) < rng.uniform(0.05, 0.3)
        if rng.random() < 0.3:  # Only what is low: a hoarding, a fence, rubble.
            stretch &= np.abs(y - street.horizon_row) < rng.uniform(0.06, 0.25) * height
        region = stretch & ((street.surfaces >= Surface.PLANT) | (surfaces >= Surface.PLANT))
        return [
            Layer(_feathered(np.asarray(pixels), region), _where(region, surfaces), in_front=False)
        ]

    def resurfacing(self, surface: Surface) -> list[Layer]:
        """Another street's sky, ground or foliage, as another day or season would bring."""
        source = _largest_square(self._any(self.donors), surface)
        if len(source) < 50:
            return []
        width, height = size_of(self.street.pixels)
        tiled = np.pad(source, ((0, height), (0, width), (0, 0)), mode="reflect")[:height, :width]
        opacity = (
            self.rng.uniform(0.2, 0.6) if surface == Surface.GROUND else self.rng.uniform(0.7, 1)
        )
        rgba = np.dstack([tiled, np.full((height, width), 255 * opacity, np.uint8)])
        return [Layer(rgba, np.full((height, width), surface, np.uint8), False, surface)]

    def _frontage(self) -> Mask:
        """One building's front: a drawn polygon, or what is built along a stretch of the street."""
        street = self.street
        built = street.surfaces == Surface.BUILT
        width = built.shape[1]
        stretch = np.abs(np.arange(width) / width - self.rng.uniform(0.2, 0.8))
        if (polygons := street.polygons.get("facade")) and self.rng.random() < 0.6:
            return np.asarray(
                built & street.mask_of(self._any(polygons)) & (stretch < self.rng.uniform(0.2, 0.7))
            )
        return np.asarray(built & (stretch < self.rng.uniform(0.08, 0.3)))

    def _building(self) -> Rgba:
        donor = self._any(self.facades)
        mask = donor.mask_of(max(donor.polygons["facade"], key=cv2.contourArea))
        left, top, width, height = cv2.boundingRect(np.asarray(mask, np.uint8))
        return _feathered(donor.pixels, mask)[top : top + height, left : left + width]

    def _cladding(self) -> Rgba:
        """A stretch of wall, from a few bricks to several storeys, often in deep shade."""
        front = self._building()[..., :3]
        side = int(self._log_uniform(20, min(front.shape[:2])))
        top, left = (self.rng.integers(length - side + 1) for length in front.shape[:2])
        lit = np.asarray(
            front[top : top + side, left : left + side] * self.rng.uniform(0.2, 1), np.uint8
        )
        return np.asarray(cv2.cvtColor(resize(lit, (200, 200)), cv2.COLOR_RGB2RGBA), np.uint8)

    def _partly(self, face: Rgba, other: Rgba, edge: float) -> Rgba:
        """`face`, with `other` along one edge: what the first viewpoint could not see."""
        unseen = np.abs(np.arange(face.shape[1]) - edge) < self.rng.uniform(0, 130)
        return np.where(unseen[:, None], other, face)

    def _furniture(self) -> Rgba:
        draw = self.rng.random()
        if draw < 0.12:
            return drawings.street_furniture(self.rng)
        return self._wall() if draw < 0.35 else self._cutout(Surface.BUILT)

    def _wall(self) -> Rgba:
        """A rectangle around something built."""
        donor = self._any(self.donors)
        built = np.argwhere(donor.surfaces[::8, ::8] == Surface.BUILT) * 8
        row, column = self.rng.choice(built) if len(built) else (200, 200)
        up, across = self.rng.integers(20, 70, 2)
        pixels = donor.pixels[
            max(0, row - up) : row + up, max(0, column - across) : column + across
        ]
        return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA), np.uint8)

    def _cutout(self, surface: Surface) -> Rgba:
        cutout = self._any(self.cutouts[surface])
        pixels = cutout.pixels * self.rng.uniform(0.8, 1.4)
        if surface == Surface.BUILT and self.rng.random() < 0.3:
            pixels = pixels * self.rng.uniform(0.5, 1.5, 3)
        return np.asarray(np.dstack([pixels.clip(0, 255), cutout.mask * 255]), np.uint8)

    def _spot(self) -> NDArray[np.float64]:
        """Mostly near the horizon, where things stand."""
        width, height = size_of(self.street.pixels)
        y = self.rng.normal(min(self.street.horizon_row, 0.65 * height), 0.13 * height)
        return np.array(
            [self.rng.uniform(0.05, 0.95) * width, np.clip(y, 0.2 * height, 0.85 * height)]
        )

    def _placed(self, sprite: Rgba, surface: Surface, share: float, centre: ArrayLike) -> Layer:
        scale = np.sqrt(share * 0.75 * self.street.surfaces.size / (sprite[..., 3] > 0).sum())
        width, height = (max(2, round(side * scale)) for side in size_of(sprite))
        size = width, height
        corners = np.add(centre, np.multiply(np.subtract(_CORNERS, 0.5), size))
        rgba = self._warped(resize(sprite, size), corners)
        extent = _where(rgba[..., 3] > 127, surface)
        return Layer(rgba, extent, nearness=self.rng.uniform(0, 0.25))

    def _warped(self, sprite: Rgba, corners: ArrayLike) -> Rgba:
        own = np.asarray(np.multiply(_CORNERS, size_of(sprite)), np.float32)
        warp = cv2.getPerspectiveTransform(own, np.asarray(corners, np.float32))
        return np.asarray(cv2.warpPerspective(sprite, warp, size_of(self.street.pixels)), np.uint8)

    def _relit(self, pixels: Rgb, region: Mask) -> Rgb:
        """Towards the colour of what it replaces, so that colour alone does not give it away."""
        old, new = (
            np.add(cv2.mean(p, np.asarray(region, np.uint8))[:3], 5)
            for p in (self.street.pixels, pixels)
        )
        return np.asarray(
            cv2.transform(
                np.ascontiguousarray(pixels), np.diag((old / new) ** self.rng.uniform(0.2, 1))
            ),
            np.uint8,
        )

    def _stands_out(self, layer: Layer) -> bool:
        inside = (layer.surfaces != NOTHING) & (layer.rgba[..., 3] > 60)
        difference = np.abs(
            np.asarray(layer.rgba[inside][:, :3], np.float32) - self.street.pixels[inside]
        )
        return bool(inside.sum() > 200 and difference.mean() > MIN_CONTRAST)

    def _log_uniform(self, low: float, high: float) -> float:
        return float(np.exp(self.rng.uniform(np.log(low), np.log(high))))

    def _any(self, choices: list[T]) -> T:
        return choices[self.rng.integers(len(choices))]


_CORNERS = ((0, 0), (1, 0), (1, 1), (0, 1))


def _where(mask: Mask, surfaces: ArrayLike) -> NDArray[np.uint8]:
    return np.where(mask, np.asarray(surfaces, np.uint8), np.uint8(NOTHING))


def _feathered(pixels: Rgb, region: Mask) -> Rgba:
    return np.dstack([pixels, cv2.GaussianBlur(np.asarray(region, np.uint8) * 255, (0, 0), 1.2)])


def _largest_square(street: Street, surface: Surface) -> Rgb:
    inside = np.pad(street.surfaces == surface, 1).astype(np.uint8)
    clearance = cv2.distanceTransform(inside, cv2.DIST_C, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(clearance.argmax(), clearance.shape)
    reach = max(int(clearance.max()) - 1, 0)
    return street.pixels[row - reach : row + reach, column - reach : column + reach]
