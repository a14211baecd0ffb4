"""Masks on the working canvas: measuring them, and rasterising them as numbered objects."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    Box,
    ChangedObject,
    Detection,
    Direction,
    Labels,
    MaskClass,
    Side,
    encode_map,
)
from streetdiff.imagery.pictures import InMemory, Picture
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, shrink_to, size_of

PATCH_PX = 14

PATCHES = 1200
"""Patches per photograph. An object covering 0.5% of the frame then fills six of them."""

CANVAS_PIXELS = 400_000
"""More than SAM2's outlines resolve, and few enough that a mask costs nothing to keep."""


def on_grid(image: Rgb, patches: int = PATCHES) -> Rgb:
    """`image` resampled to about `patches` whole patches, keeping its shape."""
    width, height = size_of(image)
    rows = min(max(round(math.sqrt(patches * height / width)), 4), patches // 4)
    return resize(image, (round(patches / rows) * PATCH_PX, rows * PATCH_PX))


def canvas_size(size: tuple[int, int]) -> tuple[int, int]:
    """The size at which regions are drawn, for a photograph of `size`."""
    scale = min(1, math.sqrt(CANVAS_PIXELS / math.prod(size)))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def pixel_positions(size: tuple[int, int]) -> Floats:
    """Rows × columns × 2: each pixel's x and y."""
    return np.dstack(np.meshgrid(*(np.arange(side, dtype=np.float32) for side in size)))


def on_canvas(image: Rgb) -> Rgb:
    return resize(image, canvas_size(size_of(image)))


def area(mask: Mask) -> int:
    return int(np.count_nonzero(mask))


def bounding_box(mask: Mask) -> Box:
    left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
    return left, top, left + width, top + height


def box_of(mask: Mask) -> Floats:
    return np.array(bounding_box(mask), np.float32)


def iou(first: Mask, second: Mask) -> float:
    return area(first & second) / max(area(first | second), 1)


def share_in(mask: Mask, other: Mask) -> float:
    """The share of `mask` that lies in `other`."""
    return area(mask & other) / max(area(mask), 1)


def distances_from(mask: Mask) -> Floats:
    """Of each pixel, in pixels. Those of the mask itself are at 0."""
    return np.asarray(cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3), np.float32)


def spread_over(mask: Mask, count: int) -> Floats:
    """Up to `count` points (x, y), each as far as can be from the edge and the earlier ones."""
    free = np.pad(mask, 1).astype(np.uint8)
    points: list[tuple[int, int]] = []
    while len(points) < count:
        _, clearance, _, (x, y) = cv2.minMaxLoc(cv2.distanceTransform(free, cv2.DIST_L2, 3))
        if clearance < 3:
            break
        points.append((x - 1, y - 1))
        cv2.circle(free, (x, y), int(clearance), (0,), cv2.FILLED)
    return np.array(points, np.float32).reshape(-1, 2)


def pieces(mask: Mask) -> Iterator[Mask]:
    count, labels = cv2.connectedComponents(mask.astype(np.uint8))
    return (labels == label for label in range(1, count))


PLAIN_LABELS = {
    MaskClass.OBJECT: "object",
    MaskClass.VEGETATION: "vegetation",
    MaskClass.TRANSIENT: "person or vehicle",
}


def is_unnamed(found: "ChangedObject | Region") -> bool:
    """Whether its label only repeats its kind or its class."""
    return found.label in (found.kind, *PLAIN_LABELS.values())


@dataclass(frozen=True, eq=False)
class Region:
    """A changed thing, on the canvas of one photograph: as a rule, the one that shows it."""

    mask: Mask
    mask_class: MaskClass
    direction: Direction
    confidence: float
    drawn_on: Side
    label: str | None = None
    kind: str | None = None
    counterpart: Mask | None = None
    """Its place on the other photograph's canvas, where that is known better than by moving it."""

    def mask_on(self, side: Side, warps: Mapping[Side, "DenseWarp"]) -> Mask:
        if side == self.drawn_on:
            return self.mask
        if self.counterpart is not None:
            return self.counterpart
        return warps[self.drawn_on].move(self.mask, warps[side])

    def as_object(self, number: int, bbox: Box, bbox_before: Box) -> ChangedObject:
        label = self.label or self.kind or PLAIN_LABELS[self.mask_class]
        return ChangedObject(
            number,
            self.mask_class,
            self.direction,
            label,
            bbox,
            bbox_before,
            self.confidence,
            self.kind,
        )


@dataclass(frozen=True)
class DenseWarp:
    """Where each pixel of one photograph's canvas lies on the other's."""

    size: tuple[int, int]
    """Of the photograph."""
    in_view: Mask
    to_other: Floats
    """For each pixel, its x and y on the other photograph's canvas."""

    @classmethod
    def of(cls, detection: Detection, side: Side) -> Self:
        """A finished detection's warp. Only the affine part of its correspondence is left."""
        ids, other = detection.ids(side), detection.ids("after" if side == "before" else "before")
        affine = np.reshape(detection.before_to_after or (1.0, 0, 0, 0, 1, 0), (2, 3))
        if side == "after":
            affine = np.asarray(cv2.invertAffineTransform(affine))
        in_view = shrunk(ids) != NOT_IN_VIEW_ID
        pixels = pixel_positions(size_of(in_view)) / _scale(size_of(ids))
        to_other = cv2.transform(pixels, affine) * _scale(size_of(other))
        return cls(size_of(ids), in_view, to_other.astype(np.float32))

    def without(self, unseen: Mask) -> Self:
        return replace(self, in_view=self.in_view & ~unseen)

    def move(self, mask: Mask, other: "DenseWarp") -> Mask:
        """A thing on this canvas, moved in one piece to the other's.

        The flow is only a guess where something changed, and following it would bend the outline.
        """
        near = cv2.dilate(mask[::4, ::4].astype(np.uint8), np.ones((5, 5))) > 0
        if not (shown := near & self.in_view[::4, ::4]).any():
            shown = np.ones_like(near)
        rows, columns = (4 * index for index in np.nonzero(shown))
        design = np.c_[columns, rows, np.ones_like(rows)]
        affine = np.linalg.lstsq(design, self.to_other[rows, columns])[0].T
        return np.asarray(cv2.warpAffine(mask.astype(np.uint8), affine, size_of(other.in_view)) > 0)

    def pull(self, other: Mask) -> Mask:
        """A mask on the other photograph's canvas, laid on this one's."""
        layer = other.astype(np.uint8)
        return np.asarray(cv2.remap(layer, self.to_other, None, cv2.INTER_NEAREST) > 0)


def shrunk(labels: Labels) -> Labels:
    """A photograph's labels on its canvas."""
    return enlarged(labels, canvas_size(size_of(labels)))


def enlarged(labels: Labels, size: tuple[int, int]) -> Labels:
    return np.asarray(cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT), np.uint8)


def rasterise(regions: Iterable[Region], warps: Mapping[Side, DenseWarp]) -> Detection:
    """Number the regions, the likeliest lasting change first, and draw them on both photographs."""
    visible = (region for region in regions if region.mask.any())
    ranked = sorted(visible, key=lambda region: (region.mask_class, -region.confidence))
    numbered = dict(enumerate(ranked[: NOT_IN_VIEW_ID - 1], start=1))
    before, boxes_before = draw_on(numbered, "before", warps)
    after, boxes = draw_on(numbered, "after", warps)
    showing = {"before": _present(before), "after": _present(after)}
    objects = tuple(
        region.as_object(number, boxes[number], boxes_before[number])
        for number, region in numbered.items()
        if showing[region.drawn_on][number]
    )
    common_view = float(warps["after"].in_view.mean())
    return Detection(objects, encode_map(after), encode_map(before), common_view)


def draw_on(
    regions: Mapping[int, Region], side: Side, warps: Mapping[Side, DenseWarp]
) -> tuple[Labels, dict[int, Box]]:
    """The map of the regions' numbers on one photograph, and their boxes there."""
    warp = warps[side]

    def layer(number: int) -> tuple[bool, bool, int]:
        """Foliage lies lowest. What this photograph shows lies on top, the smallest uppermost."""
        region = regions[number]
        return (
            region.mask_class != MaskClass.VEGETATION,
            region.drawn_on == side,
            -int(region.mask.sum()),
        )

    ids = np.zeros(warp.size[::-1], np.uint8)
    _fill(ids, ~warp.in_view, NOT_IN_VIEW_ID)
    boxes = {}
    for number in sorted(regions, key=layer):
        boxes[number] = _fill(ids, regions[number].mask_on(side, warps) & warp.in_view, number)
    return ids, boxes


def _fill(ids: Labels, mask: Mask, value: int) -> Box:
    """Draw a canvas's mask at the photograph's size, without stair steps, and return its box."""
    x, y, width, height = cv2.boundingRect(mask.astype(np.uint8))
    scale = np.tile(np.divide(size_of(ids), size_of(mask)), 2)
    left, top, right, bottom = map(round, scale * (x, y, x + width, y + height))
    if right > left and bottom > top:
        part = mask[y : y + height, x : x + width].astype(np.uint8) * 255
        ids[top:bottom, left:right][cv2.resize(part, (right - left, bottom - top)) > 127] = value
    return left, top, right, bottom


def _present(ids: Labels) -> NDArray[np.bool_]:
    return np.asarray(cv2.calcHist([ids], [0], None, [256], [0, 256]).ravel() > 0)


def _scale(size: tuple[int, int]) -> NDArray[np.float64]:
    return np.divide(canvas_size(size), size)


CONTEXT = 0.15
"""The margin around an object, as a share of its width and height."""
LONGEST_SIDE_PX = 512


def crop_of(found: ChangedObject, photographs: Mapping[Side, Picture]) -> InMemory:
    box = found.bbox if found.seen_in == "after" else found.bbox_before
    return crop(photographs[found.seen_in].load(), box)


def crop(photograph: Rgb, box: Sequence[float]) -> InMemory:
    left, top, right, bottom = box
    across, down = (max(CONTEXT * side, 8) for side in (right - left, bottom - top))
    padded = np.add(box, (-across, -down, across, down)).clip(0, size_of(photograph) * 2)
    left, top, right, bottom = map(round, padded)
    pixels = shrink_to(photograph[top:bottom, left:right], LONGEST_SIDE_PX)
    return InMemory(pixels, "a changed object")
