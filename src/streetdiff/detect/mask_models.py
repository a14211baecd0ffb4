"""Models that give only a mask, as detectors: a trained folder, GeSCF, or a user's function.

The model decides which pixels changed, and every one of them is kept. The default detector says
whether the pair can be compared, and the class and direction of what was marked.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np

from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    Detection,
    Direction,
    Ignored,
    Labels,
    MaskClass,
    Side,
    encode_map,
)
from streetdiff.detect.kinds import with_kinds
from streetdiff.detect.masks import (
    PLAIN_LABELS,
    DenseWarp,
    Region,
    bounding_box,
    draw_on,
    enlarged,
    rasterise,
)
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.progress import timed
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, size_of

MOST_PIECES = 64
"""Of one class. Beyond these the smallest are one object, which leaves ids for a reviewer."""
MOST_KINDS = 8
"""How many objects get a kind. Each costs a network pass, and a mask may have many specks."""


class Marker(Protocol):
    def mark(self, before: Picture, after: Picture, caption: str = "") -> Mask | Labels:
        """For each pixel of `after`: whether it changed, or else its MaskClass."""


@dataclass(frozen=True)
class PairContext:
    """What the default detector knows of a pair. The maps are on the after photograph's canvas."""

    obstacle: str | None
    warps: Mapping[Side, DenseWarp]
    before_to_after: tuple[float, ...]
    classes: Labels
    """The class that a change would have at each pixel."""
    changed: Floats
    in_after: Floats
    """The probability that a changed thing is in the after photograph."""
    in_before: Floats


@dataclass(frozen=True)
class MaskModel:
    marker: Marker
    context: Callable[[Picture, Picture], PairContext]
    settings: DetectorSettings

    def detect(
        self, before: Picture, after: Picture, caption: str = "", ignored: Ignored | None = None
    ) -> Detection:
        with timed("marking"):
            marks = self.marker.mark(before, after, caption)
        context = self.context(before, after)
        if context.obstacle:
            detection = rasterise([], context.warps).undecided(context.obstacle)
        else:
            classes = _classes(marks, context)
            if ignored:
                classes = np.where(ignored["after"], np.uint8(MaskClass.NOT_IN_VIEW), classes)
            detection = self._above_threshold(_objects_in(classes, context))
            detection = self._with_kinds(detection, before, after)
        return replace(detection, before_to_after=context.before_to_after)

    def _with_kinds(self, detection: Detection, before: Picture, after: Picture) -> Detection:
        surest = replace(detection, objects=detection.objects[:MOST_KINDS])
        known = with_kinds(surest, before, after, self.settings.device).objects
        return replace(detection, objects=known + detection.objects[MOST_KINDS:])

    def _above_threshold(self, detection: Detection) -> Detection:
        """Objects are dropped only if the user sets a threshold."""
        if (threshold := self.settings.alarm_threshold) is None:
            return detection
        weak = [found for found in detection.lasting if found.confidence < threshold]
        kept = tuple(found for found in detection.objects if found not in weak)
        return replace(detection, objects=kept, score=detection.confidence)


def _classes(marks: Mask | Labels, context: PairContext) -> Labels:
    if marks.dtype != bool:
        return np.asarray(marks, np.uint8)
    unseen = ~context.warps["after"].in_view * np.uint8(MaskClass.NOT_IN_VIEW)
    size = size_of(marks)
    return np.where(marks, enlarged(context.classes, size), enlarged(unseen, size))


def _objects_in(classes: Labels, context: PairContext) -> Detection:
    """The canvas places each piece on the before photograph. On the after one it stays exact."""
    pieces = np.zeros(classes.shape, np.uint8)
    regions: list[Region] = []
    for mask_class in PLAIN_LABELS:
        for piece in _pieces(classes == mask_class):
            regions.append(_region(piece, mask_class, context))
            pieces[piece] = len(regions)
    order = sorted(
        range(len(regions)), key=lambda n: (regions[n].mask_class, -regions[n].confidence)
    )
    numbered = {number: regions[place] for number, place in enumerate(order, start=1)}
    ids = np.zeros(256, np.uint8)
    ids[[place + 1 for place in order]] = list(numbered)
    after = np.where(classes == MaskClass.NOT_IN_VIEW, np.uint8(NOT_IN_VIEW_ID), ids[pieces])
    before, boxes = draw_on(numbered, "before", context.warps)
    objects = (
        region.as_object(number, bounding_box(after == number), boxes[number])
        for number, region in numbered.items()
    )
    common_view = float((after != NOT_IN_VIEW_ID).mean())
    return Detection(tuple(objects), encode_map(after), encode_map(before), common_view)


def _pieces(mask: Mask) -> Iterator[Mask]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    largest_first = 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")
    for label in largest_first[: MOST_PIECES - 1]:
        yield labels == label
    if len(largest_first) >= MOST_PIECES:
        yield np.isin(labels, largest_first[MOST_PIECES - 1 :])


def _region(piece: Mask, mask_class: MaskClass, context: PairContext) -> Region:
    width, height = size_of(context.changed)
    rows, columns = np.nonzero(piece)
    mask = np.zeros((height, width), bool)
    mask[rows * height // piece.shape[0], columns * width // piece.shape[1]] = True
    in_after, in_before = context.in_after[mask].mean(), context.in_before[mask].mean()
    direction: Direction = "appeared" if in_after >= in_before else "removed"
    direction = "altered" if min(in_after, in_before) > 0.5 else direction
    return Region(mask, mask_class, direction, float(context.changed[mask].max()), "after")
