"""From regions on the canvases to numbered objects on the photographs."""

from collections.abc import Iterable, Mapping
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
from streetdiff.detect.grid import canvas_size, pixel_positions
from streetdiff.imagery.pixels import Floats, Mask, size_of

PLAIN_LABELS = {
    MaskClass.OBJECT: "object",
    MaskClass.VEGETATION: "vegetation",
    MaskClass.TRANSIENT: "person or vehicle",
}


@dataclass(frozen=True, eq=False)
class Region:
    """A changed thing, on the canvas of one photograph: as a rule, the one that shows it."""

    mask: Mask
    mask_class: MaskClass
    direction: Direction
    confidence: float
    drawn_on: Side
    label: str | None = None


@dataclass(frozen=True)
class Sheet:
    """One photograph of a pair, ready to be painted. Its maps are on the canvas."""

    size: tuple[int, int]
    """Of the photograph."""
    in_view: Mask
    to_other: Floats
    """For each pixel, its x and y on the other photograph's canvas."""

    @classmethod
    def of(cls, detection: Detection, side: Side) -> Self:
        """A finished detection's sheet. Only the affine part of its correspondence is left."""
        ids, other = detection.ids(side), detection.ids("after" if side == "before" else "before")
        affine = np.reshape(detection.before_to_after or (1.0, 0, 0, 0, 1, 0), (2, 3))
        if side == "after":
            affine = np.asarray(cv2.invertAffineTransform(affine))
        in_view = shrunk(ids) != NOT_IN_VIEW_ID
        pixels = pixel_positions(size_of(in_view)) / _scale(size_of(ids))
        to_other = cv2.transform(pixels, affine) * _scale(size_of(other))
        return cls(size_of(ids), in_view, to_other.astype(np.float32))

    def overruled_by(self, marked: Labels) -> Self:
        """Where another model marks anything, it also decides what is in view."""
        in_view = np.where(marked > 0, marked != MaskClass.NOT_IN_VIEW, self.in_view)
        return replace(self, in_view=in_view)

    def carry(self, mask: Mask, other: "Sheet") -> Mask:
        """A thing on this canvas, moved in one piece to the other's.

        The flow is only a guess where something changed, and following it would bend the outline.
        """
        rows, columns = np.indices(self.in_view.shape)[:, ::16, ::16].reshape(2, -1)
        design = np.c_[columns, rows, np.ones_like(rows)]
        affine = np.linalg.lstsq(design, self.to_other[rows, columns])[0].T
        affine[:, 2] = (
            self.to_other[mask].mean(axis=0) - affine[:, :2] @ np.argwhere(mask).mean(0)[::-1]
        )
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


def paint(regions: Iterable[Region], sheets: Mapping[Side, Sheet]) -> Detection:
    """Number the regions, the likeliest lasting change first, and draw them on both photographs."""
    visible = (region for region in regions if region.mask.any())
    ranked = sorted(visible, key=lambda region: (region.mask_class, -region.confidence))
    numbered = dict(enumerate(ranked[: NOT_IN_VIEW_ID - 1], start=1))
    before, boxes_before = _painted(numbered, "before", sheets["before"], sheets["after"])
    after, boxes = _painted(numbered, "after", sheets["after"], sheets["before"])
    showing = {"before": _present(before), "after": _present(after)}
    objects = tuple(
        ChangedObject(
            number,
            region.mask_class,
            region.direction,
            region.label or PLAIN_LABELS[region.mask_class],
            boxes[number],
            boxes_before[number],
            region.confidence,
        )
        for number, region in numbered.items()
        if showing[region.drawn_on][number]
    )
    common_view = float(sheets["after"].in_view.mean())
    return Detection(objects, encode_map(after), encode_map(before), common_view)


def _painted(
    regions: Mapping[int, Region], side: Side, sheet: Sheet, other: Sheet
) -> tuple[Labels, dict[int, Box]]:
    def layer(number: int) -> tuple[bool, int]:
        """What this photograph shows lies on top, and small things lie over large ones."""
        region = regions[number]
        return region.drawn_on == side, -int(region.mask.sum())

    ids = np.zeros(sheet.size[::-1], np.uint8)
    _fill(ids, ~sheet.in_view, NOT_IN_VIEW_ID)
    boxes = {}
    for number in sorted(regions, key=layer):
        region = regions[number]
        mask = region.mask if region.drawn_on == side else other.carry(region.mask, sheet)
        boxes[number] = _fill(ids, mask & sheet.in_view, number)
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
