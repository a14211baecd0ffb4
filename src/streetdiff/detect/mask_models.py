"""Models that give only a mask, as detectors: a trained folder, GeSCF, or a user's function.

The model decides which pixels changed, and every one of them is kept. The default detector says
whether the pair can be compared, and the class and direction of what was marked. The model's own
probabilities are the confidences, and only a model that has none gets the default detector's.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import cv2
import numpy as np

from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    SIDES,
    Box,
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
    distances_from,
    draw_on,
    enlarged,
    rasterise,
    share_in,
)
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.progress import timed
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, size_of

MOST_PIECES = 64
"""Of one class. Beyond these the smallest are one object, which leaves ids for a reviewer."""
MOST_KINDS = 8
"""How many objects get a kind. Each costs a network pass, and a mask may have many specks."""
SAME_THING = 0.5
"""A piece on the before photograph with this share on the after one's pieces is not a new one."""
RIM = 0.06
"""How far a model's mask spills around a vehicle: two patches, as a share of the frame's side."""


@dataclass(frozen=True)
class Marks:
    """A model's answer on one photograph, at that photograph's size."""

    labels: Mask | Labels
    """For each pixel: whether it changed, or else its MaskClass."""
    probs: Floats | None = None
    """Of change, if the model gives any."""


class Marker(Protocol):
    def marks(self, before: Picture, after: Picture, caption: str = "") -> Mapping[Side, Marks]:
        """On each photograph that the model marks. As a rule that is the after one alone."""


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

    def on(self, side: Side) -> "PairContext":
        """With the maps on that photograph's canvas."""
        if side == "after":
            return self
        places, edge = self.warps[side].to_other, cv2.BORDER_REPLICATE
        maps: dict[str, Any] = {
            name: cv2.remap(getattr(self, name), places, None, cv2.INTER_NEAREST, borderMode=edge)
            for name in ("classes", "changed", "in_after", "in_before")
        }
        return replace(self, **maps)


@dataclass(frozen=True)
class MaskModel:
    marker: Marker
    context: Callable[[Picture, Picture, bool], PairContext]
    """From the two pictures, and whether they are `placed`."""
    settings: DetectorSettings

    def detect(
        self,
        before: Picture,
        after: Picture,
        caption: str = "",
        ignored: Ignored | None = None,
        placed: bool = False,
    ) -> Detection:
        with timed("marking"):
            marked = self.marker.marks(before, after, caption)
        context = self.context(before, after, placed)
        if context.obstacle:
            detection = rasterise([], context.warps).undecided(context.obstacle)
        else:
            sorted_marks = {side: _sorted(marked[side], side, context, ignored) for side in marked}
            detection = self._above_threshold(_objects_in(sorted_marks, context))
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


def _sorted(marks: Marks, side: Side, context: PairContext, ignored: Ignored | None) -> Marks:
    """With a MaskClass for each pixel."""
    classes, unseen = marks.labels, np.uint8(MaskClass.NOT_IN_VIEW)
    if classes.dtype == bool:
        size, rest = size_of(classes), ~context.warps[side].in_view * unseen
        own = _with_rims(enlarged(context.on(side).classes, size) * classes)
        classes = np.where(classes, own, enlarged(rest, size))
    return replace(marks, labels=np.where(ignored[side], unseen, classes) if ignored else classes)


def _with_rims(classes: Labels) -> Labels:
    """A piece that is a person or vehicle but for its rim is wholly one, and no lasting change."""
    moving = classes == MaskClass.TRANSIENT
    if not moving.any():
        return classes
    count, numbers, statistics, _ = cv2.connectedComponentsWithStats(classes)
    pieces = np.asarray(numbers, np.int32)
    passing = np.bincount(pieces[moving], minlength=count) > statistics[:, cv2.CC_STAT_AREA] / 2
    distances = distances_from(moving)
    passing[pieces[distances > RIM * classes.size**0.5]] = False
    return np.where(passing[pieces], np.uint8(MaskClass.TRANSIENT), classes)


def _objects_in(marked: Mapping[Side, Marks], context: PairContext) -> Detection:
    """A piece stays exact where it was marked. The canvas places it on the other photograph."""
    regions: list[Region] = []
    pieces = {
        side: _add_regions(regions, marked[side], side, context, MOST_PIECES // len(marked))
        for side in reversed(SIDES)
        if side in marked
    }
    order = sorted(
        range(len(regions)), key=lambda n: (regions[n].mask_class, -regions[n].confidence)
    )
    numbered = {number: regions[place] for number, place in enumerate(order, start=1)}
    ids = np.zeros(256, np.uint8)
    ids[[place + 1 for place in order]] = list(numbered)
    ids[NOT_IN_VIEW_ID] = NOT_IN_VIEW_ID
    (before, boxes_before), (after, boxes) = (
        _map(ids[pieces[side]] if side in pieces else None, numbered, side, context)
        for side in SIDES
    )
    objects = (region.as_object(n, boxes[n], boxes_before[n]) for n, region in numbered.items())
    common_view = float((after != NOT_IN_VIEW_ID).mean())
    maps = encode_map(after), encode_map(before)
    return Detection(tuple(objects), *maps, common_view, score=_peak(marked))


def _add_regions(
    regions: list[Region], marks: Marks, side: Side, context: PairContext, most: int
) -> Labels:
    """Add one photograph's pieces to `regions`. Gives each pixel's place there, counted from 1."""
    places = (marks.labels == MaskClass.NOT_IN_VIEW) * np.uint8(NOT_IN_VIEW_ID)
    own, earlier = context.on(side), list(regions)
    for mask_class in PLAIN_LABELS:
        for piece in _pieces(marks.labels == mask_class, most):
            region = _region(piece, mask_class, side, own)
            if marks.probs is not None:
                region = replace(region, confidence=float(marks.probs[piece].max()))
            if (place := _same_as(region, earlier, context)) is None:
                place = len(regions)
                regions.append(region)
            places[piece] = place + 1
    return np.asarray(places, np.uint8)


def _same_as(region: Region, on_after: Sequence[Region], context: PairContext) -> int | None:
    if not on_after:
        return None
    moved = context.warps["before"].move(region.mask, context.warps["after"])
    shares = [share_in(moved, other.mask) for other in on_after]
    return int(np.argmax(shares)) if sum(shares) > SAME_THING else None


def _map(
    exact: Labels | None, regions: Mapping[int, Region], side: Side, context: PairContext
) -> tuple[Labels, dict[int, Box]]:
    """The objects' numbers on one photograph, and their boxes there."""
    if exact is None:
        return draw_on(regions, side, context.warps)
    own = {n: bounding_box(exact == n) for n in np.unique(exact).tolist() if n in regions}
    if not (others := {n: region for n, region in regions.items() if n not in own}):
        return exact, own
    drawn, boxes = draw_on(others, side, context.warps)
    return np.where((exact == 0) & (drawn != NOT_IN_VIEW_ID), drawn, exact), boxes | own


def _peak(marked: Mapping[Side, Marks]) -> float | None:
    """The highest probability of a lasting change, even if it is too low to be marked."""
    peaks = (
        float(marks.probs.max(where=marks.labels <= MaskClass.OBJECT, initial=0))
        for marks in marked.values()
        if marks.probs is not None
    )
    return max(peaks, default=None)


def _pieces(mask: Mask, most: int) -> Iterator[Mask]:
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    largest_first = 1 + np.argsort(-stats[1:, cv2.CC_STAT_AREA], kind="stable")
    for label in largest_first[: most - 1]:
        yield labels == label
    if len(largest_first) >= most:
        yield np.isin(labels, largest_first[most - 1 :])


def _region(piece: Mask, mask_class: MaskClass, side: Side, context: PairContext) -> Region:
    """`context` has its maps on that side."""
    width, height = size_of(context.changed)
    rows, columns = np.nonzero(piece)
    mask = np.zeros((height, width), bool)
    mask[rows * height // piece.shape[0], columns * width // piece.shape[1]] = True
    in_after, in_before = context.in_after[mask].mean(), context.in_before[mask].mean()
    direction: Direction = "appeared" if in_after >= in_before else "removed"
    direction = "altered" if min(in_after, in_before) > 0.5 else direction
    return Region(mask, mask_class, direction, float(context.changed[mask].max()), side)
