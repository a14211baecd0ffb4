"""Staged changes to a street: objects put up, frontages swapped, and seasons turned."""

import string
from dataclasses import dataclass

import cv2
import numpy as np

from recipe.streets import Cutout, Street
from streetdiff.detect.detection import Labels, MaskClass, Surface
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of

CLASS_OF = np.array(
    [
        MaskClass.UNCHANGED,
        MaskClass.UNCHANGED,
        MaskClass.VEGETATION,
        MaskClass.OBJECT,
        MaskClass.TRANSIENT,
    ],
    np.uint8,
)
"""The class of a change, by the Surface of the thing that changed."""


@dataclass(frozen=True)
class Edit:
    street: Street
    region: Mask
    placed: bool
    """The region is a thing set in front of the old street, not a replacement for it."""


def place(street: Street, cutout: Cutout, area_share: float, centre: tuple[float, float]) -> Edit:
    """Set `cutout` into the street. `centre` is a fraction of the width and height."""
    size = size_of(street.pixels)
    scale = np.sqrt(area_share * street.surfaces.size / cutout.mask.sum())
    width, height = (max(2, round(side * scale)) for side in size_of(cutout.mask))
    shift = np.array(
        [
            [1, 0, int(centre[0] * size[0] - width / 2)],
            [0, 1, int(centre[1] * size[1] - height / 2)],
        ],
        np.float32,
    )
    alpha = cv2.resize(
        cutout.mask.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA
    )
    alpha = np.asarray(cv2.warpAffine(alpha, shift, size), np.float32)
    sprite = cv2.warpAffine(resize(cutout.pixels, (width, height)), shift, size)
    surfaces = np.where(alpha > 0.5, np.uint8(cutout.surface), street.surfaces)
    return Edit(Street(_blend(street.pixels, sprite, alpha), surfaces), alpha > 0.5, placed=True)


def painted_sign(rng: np.random.Generator) -> Cutout:
    """A lettered board. The photographs hold too few signs large enough to cut out."""
    width, height = (int(side) for side in rng.integers(70, 200, 2))
    paint, ink = (tuple(int(level) for level in rng.integers(0, 256, 3)) for _ in range(2))
    board = np.full((height, width, 3), paint, np.uint8)
    cv2.rectangle(board, (0, 0), (width - 1, height - 1), ink, int(rng.integers(1, 16)))
    for baseline in rng.integers(30, height, rng.integers(0, 3)):
        word = "".join(rng.choice(list(string.ascii_uppercase), 5))
        cv2.putText(board, word, (8, int(baseline)), cv2.FONT_HERSHEY_SIMPLEX, width / 120, ink, 3)
    return Cutout(board, np.ones((height, width), bool), Surface.BUILT)


def wall(street: Street, rng: np.random.Generator) -> Cutout:
    """A rectangle of `street`, around something built if it has any."""
    built = np.argwhere(street.surfaces[::8, ::8] == Surface.BUILT) * 8
    row, column = rng.choice(built) if len(built) else np.array(street.surfaces.shape) // 2
    up, across = rng.integers(25, 90, 2)
    pixels = street.pixels[max(0, row - up) : row + up, max(0, column - across) : column + across]
    return Cutout(pixels, np.ones(pixels.shape[:2], bool), Surface.BUILT)


def redevelop(street: Street, donor: Street, rng: np.random.Generator) -> Edit:
    """Replace all that stands along part of the street with the donor's, often farther away."""
    width, height = size_of(street.pixels)
    x, y = np.meshgrid(np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32))
    step = len(donor.surfaces) / height * np.float32(np.exp(rng.uniform(-0.2, 1.2)))
    top = donor.horizon_row - street.horizon_row * step
    rows = [float(top), donor.horizon_row, len(donor.surfaces)]
    donor_y = np.interp(y, [0, street.horizon_row, height], rows).clip(0)
    moved = donor.remap(x * step + np.float32(rng.uniform(0, 500)), donor_y.astype(np.float32))
    # Above its frame the donor has nothing to show, and a taller street leaves sky behind.
    sky = donor.pixels[donor.surfaces == Surface.SKY][::50]
    if len(sky) and step > 1.3 * len(donor.surfaces) / height:
        moved.pixels[donor_y == 0] = np.median(sky, axis=0)
        moved.surfaces[donor_y == 0] = Surface.SKY

    stretch = np.abs(x / width - rng.uniform(0, 1)) < rng.uniform(0.04, 0.27)
    if rng.random() < 0.25:  # Only the lower storeys: a hoarding, a shop front, rubble.
        stretch &= y > street.horizon_row - rng.uniform(0.05, 0.25) * height
    region = stretch & ((street.surfaces >= Surface.PLANT) | (moved.surfaces >= Surface.PLANT))
    surfaces = np.where(region, moved.surfaces, street.surfaces)
    pixels = _blend(street.pixels, moved.pixels, _feather(region))
    return Edit(Street(pixels, surfaces), region, placed=False)


def resurface(street: Street, donor: Street, surface: Surface) -> Edit:
    """Give the sky, the ground or the plants the donor's look, as another day or season would."""
    source = _largest_square(donor, surface)
    region = street.surfaces == surface
    if len(source) < 40:
        return Edit(street, np.zeros_like(region), placed=False)
    width, height = size_of(street.pixels)
    tiled = np.pad(source, ((0, height), (0, width), (0, 0)), mode="reflect")[:height, :width]
    pixels = _blend(street.pixels, tiled, _feather(region) ** 2)
    return Edit(Street(pixels, street.surfaces), region, placed=False)


def truth(old: Street, edit: Edit) -> tuple[Labels, Mask, Mask]:
    """The edit's class at each pixel, and where the old and the new street hold the thing."""
    new = edit.street.surfaces
    thing = new if edit.placed else np.maximum(old.surfaces, new)
    classes = np.where(edit.region, CLASS_OF[thing], np.uint8(0))
    in_old = (classes > 0) & (old.surfaces == thing) & (not edit.placed)
    return classes, in_old, (classes > 0) & (new == thing)


def _largest_square(street: Street, surface: Surface) -> Rgb:
    inside = np.pad(street.surfaces == surface, 1).astype(np.uint8)
    clearance = cv2.distanceTransform(inside, cv2.DIST_C, 3)[1:-1, 1:-1]
    row, column = np.unravel_index(clearance.argmax(), clearance.shape)
    reach = max(int(clearance.max()) - 1, 0)
    return street.pixels[row - reach : row + reach, column - reach : column + reach]


def _feather(region: Mask) -> Floats:
    return np.asarray(cv2.GaussianBlur(region.astype(np.float32), (0, 0), 2), np.float32)


def _blend(below: Rgb, above: np.ndarray, alpha: Floats) -> Rgb:
    return np.asarray(cv2.blendLinear(above, below, alpha, 1 - alpha), np.uint8)
