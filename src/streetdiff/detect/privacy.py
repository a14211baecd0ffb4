"""Hiding people, number plates and vehicles in a photograph: by blurring, or by painting them out.

A box is its left, top, right and bottom, as shares of the photograph's width and height. The
thresholds were chosen by eye on 50 photographs, none of which docs/benchmarks.md counts.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, product
from typing import TypeAlias

import cv2
import numpy as np

from streetdiff.detect import kinds
from streetdiff.detect.pipeline import DetectPairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.stage import Stage, content_key
from streetdiff.errors import InputError
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory, Picture
from streetdiff.imagery.pixels import Floats, Mask, Rgb, encode, resize, size_of
from streetdiff.imagery.rendering import mask_on_source, render
from streetdiff.panel.pairs import Photograph

Box: TypeAlias = tuple[float, float, float, float]

METHOD_VERSION = 1
"""Raise this with any change to what is blurred, so that stored boxes and pictures go stale."""

# These are among the descriptions in kinds.py, whose vectors are shipped.
_PEOPLE, _PLATES = ("a person", "a cyclist"), ("a license plate",)
_MOTOR_VEHICLES = ("a car", "a van", "a truck", "a bus", "a motorcycle")
_NO_RIVALS = (*_PEOPLE, *_PLATES, *_MOTOR_VEHICLES, "a train", "a bicycle")


@dataclass(frozen=True)
class Patch:
    """A part of a photograph to blur."""

    box: Box
    cells: float
    """How many cells of plain colour are left along a side, were it square."""


@dataclass(frozen=True)
class _Target:
    phrases: tuple[str, ...]
    min_score: float
    """Of a small box: its logit, plus its lead over the likeliest fixed thing."""
    part: Box
    """What is blurred, in shares of the box."""
    cells: float
    max_area: float = 1.0
    """As a share of the tile."""


_TARGETS = (
    _Target(_PEOPLE, -2.8, (-0.12, -0.08, 1.12, 1.02), cells=6),
    _Target(_PLATES, -2.0, (-0.15, -0.2, 1.15, 1.2), cells=3, max_area=0.02),
    # OWL-ViT takes wheels and lamps for plates, so finding one excuses no vehicle.
    _Target(_MOTOR_VEHICLES, -1.7, (-0.02, 0.38, 1.02, 1.02), cells=8),
)
_MAX_LEAD = 1.5
"""More earns nothing: a featureless patch leads every fixed thing by far."""
_SCORE_PER_SIDE = 3.0
"""A box as large as its tile must score this much more, since a false one would hide the street."""
_MAX_ZOOMED_AREA = 0.1
"""A box that takes more of a zoomed tile is left to the look at the whole photograph."""
_SAME_THING_IOU = 0.6
_TILED_OVER_PX = 1024
"""OWL-ViT sees 768 pixels a side."""
_MIN_CELL_PX = 3


class FindPrivate(Stage[Picture, tuple[Patch, ...]]):
    title = "Finding people and number plates"
    value_type = tuple[Patch, ...]

    def __init__(self, model: str = DetectorSettings.movers, device: str = "auto") -> None:
        self.model, self.device = model, device

    def key(self, item: Picture) -> str:
        """It leaves out the model's revision, so that stored boxes serve where there is none."""
        return content_key("private", METHOD_VERSION, item.digest)

    def __call__(self, item: Picture) -> tuple[Patch, ...]:
        try:
            return private_patches(item.load(), self.model, self.device or "auto")
        except InputError as error:
            raise InputError(
                f"People and number plates cannot be blurred, unless this is mended: {error} "
                "(--no-blur leaves them sharp.)"
            ) from error


def private_patches(pixels: Rgb, model: str, device: str) -> tuple[Patch, ...]:
    """Around people and riders, number plates, and the part of any vehicle that may bear one."""
    from streetdiff.detect import networks  # Stored boxes need no torch.
    from streetdiff.models.runtime import Runtime, beside_networks

    finder, size = networks.thing_finder(model, Runtime.choose(device)), size_of(pixels)
    patches: list[Patch] = []
    with beside_networks():
        for number, (left, top, right, bottom) in enumerate(tiles(size)):
            found = finder.boxes(pixels[top:bottom, left:right])
            logits = found.logits(kinds.description_vectors("owlvit"))
            tile = np.array([left, top, right, bottom]) / np.tile(size, 2)
            patches += _patches_in(tile, found.corners, logits, zoomed=number > 0)
    return tuple(patches)


def tiles(size: tuple[int, int]) -> Iterator[tuple[int, int, int, int]]:
    """In pixels: the whole photograph, and squares along the horizon, where people are small."""
    width, height = size
    yield 0, 0, width, height
    # A zoom is a square's side as a share of the longer one, and the rows that the squares cover.
    zooms = [(9 / 16, 0.15, 0.9)] if max(size) > _TILED_OVER_PX else []
    if width >= max(1.9 * height, 2 * _TILED_OVER_PX):  # A panorama.
        zooms.append((1 / 5, 0.35, 0.75))
    for share, top, bottom in zooms:
        side = share * max(size)
        columns = _spans(0, width, side, width)
        rows = _spans(top * height, bottom * height, side, height)
        yield from ((x0, y0, x1, y1) for (x0, x1), (y0, y1) in product(columns, rows))


def _spans(start: float, end: float, side: float, length: int) -> list[tuple[int, int]]:
    """Runs of `side` pixels that cover `start` to `end`, and overlap by a fifth or more."""
    side = min(side, length)
    steps = math.ceil((end - start - side) / (0.8 * side) - 0.05)
    firsts = np.linspace(start, end - side, steps + 1) if steps > 0 else [(start + end - side) / 2]
    return [(round(first), round(first + side)) for first in np.clip(firsts, 0, length - side)]


def _patches_in(tile: Floats, boxes: Floats, logits: Floats, *, zoomed: bool) -> Iterator[Patch]:
    """From OWL-ViT's boxes in one tile, and their logits for each phrase."""
    phrases = list(chain(*kinds.DESCRIPTIONS.values()))
    rivals = logits[:, ~np.isin(phrases, _NO_RIVALS)].max(axis=1)
    sides = boxes[:, 2:] - boxes[:, :2]
    areas, sized = sides.prod(axis=1), np.column_stack([boxes[:, :2], sides]).tolist()
    own_bonnet = (sides[:, 0] > 0.8) & (boxes[:, 1] > 0.3) & (boxes[:, 3] > 0.95)
    possible = (areas <= _MAX_ZOOMED_AREA) if zoomed else ~own_bonnet
    for target in _TARGETS:
        own = logits[:, np.isin(phrases, target.phrases)].max(axis=1)
        lead = (own - rivals).clip(max=_MAX_LEAD)
        margin = own + lead - target.min_score - _SCORE_PER_SIDE * np.sqrt(areas)
        margin *= possible & (lead > 0) & (areas <= target.max_area)
        for number in cv2.dnn.NMSBoxes(sized, margin.tolist(), 0, _SAME_THING_IOU):
            box = _within(tile, _within(boxes[number], np.array(target.part)))
            yield Patch(tuple(box.clip(0, 1).round(4).tolist()), target.cells)


def _within(box: Floats, part: Floats) -> Floats:
    """`part` is in shares of `box`. The result is in the units of `box`."""
    return np.asarray(np.tile(box[:2], 2) + part * np.tile(box[2:] - box[:2], 2))


@dataclass(frozen=True)
class Blurred:
    """A picture that may be sent on. With no patches it is its source."""

    source: Picture
    patches: tuple[Patch, ...] = ()

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def digest(self) -> str:
        if not self.patches:
            return self.source.digest
        return content_key("blurred", METHOD_VERSION, self.source.digest, self.patches)

    def load(self) -> Rgb:
        """A patch is shrunk to its few cells, so that no sharpening can bring its detail back."""
        sharp = self.source.load()
        pixels = sharp.copy() if self.patches else sharp
        places = [_place(patch, size_of(sharp)) for patch in self.patches]
        for cell_px, where in sorted(places, key=lambda place: place[0]):  # The coarsest wins.
            if (part := sharp[where]).size:
                across, down = (max(1, round(side / cell_px)) for side in size_of(part))
                cells = cv2.GaussianBlur(resize(part, (across, down)), (3, 3), 0.6)
                pixels[where] = cv2.resize(cells, size_of(part), interpolation=cv2.INTER_CUBIC)
        return pixels


def _place(patch: Patch, size: tuple[int, int]) -> tuple[float, tuple[slice, slice]]:
    """The side of the patch's cells, and its rows and columns."""
    left, top, right, bottom = np.multiply(patch.box, size * 2)
    cell_px = max(_MIN_CELL_PX, math.sqrt((right - left) * (bottom - top)) / patch.cells)
    return cell_px, (slice(int(top), math.ceil(bottom)), slice(int(left), math.ceil(right)))


GREY = 128
"""NYC-CD's blanks are white, which cannot be told from snow or a burnt-out sky afterwards."""
MARGIN = 0.004
"""Of the longer side. It covers the fringe that an outline leaves."""

_ALL_ROUND = tuple(Camera.pinhole((800, 800), 100, heading, -15) for heading in range(0, 360, 60))


class Blank(Stage[Photograph, bytes]):
    """A JPEG with no tags."""

    title = "Blanking people and vehicles"
    value_type = bytes
    stored = False

    def __init__(self, settings: DetectorSettings) -> None:
        self._detect = DetectPairs(settings)
        self.device = settings.device

    def key(self, item: Photograph) -> str:
        return content_key("blank", self._detect.fingerprint, *item.key)

    def __call__(self, item: Photograph) -> bytes:
        from streetdiff.detect.default.detector import (
            default_detector,  # A rerun never loads torch.
        )

        detector, camera = default_detector(self._detect.settings), item.camera()
        pixels = item.picture.load().copy()
        found = detector.movers(InMemory(pixels)).astype(np.uint8)
        if camera and camera.is_panorama:  # In the whole of one, people are too small to find.
            for view in _ALL_ROUND:
                seen = detector.movers(InMemory(render(pixels, camera, view)))
                found |= mask_on_source(seen.astype(np.uint8), view, camera, fill=0)
        reach = 2 * round(MARGIN * max(found.shape)) + 1
        grown = cv2.dilate(found, np.ones((reach, reach), np.uint8))
        rims, _ = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(pixels, rims, -1, (GREY,) * 3, cv2.FILLED)  # A hole could be a face.
        return encode(pixels, "JPEG", quality=95)


def blanks_in(pixels: Rgb) -> Mask:
    """The patches of flat grey, allowing for JPEG and for resampling."""
    grey = cv2.inRange(pixels, np.full(3, GREY - 2), np.full(3, GREY + 2))
    core = cv2.erode(grey, np.ones((5, 5), np.uint8))
    return np.asarray(cv2.dilate(core, np.ones((11, 11), np.uint8)) > 0)
