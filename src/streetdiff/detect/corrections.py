"""What a person decides about a compared pair, and the pair as those decisions leave it."""

import io
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal, TypeAlias

import cv2
import numpy as np
from PIL import Image
from pydantic import Field

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    SIDES,
    ChangedObject,
    Detection,
    Direction,
    Labels,
    MaskClass,
    Side,
    encode_map,
)
from streetdiff.detect.masks import PLAIN_LABELS, bounding_box, is_unnamed
from streetdiff.detect.rectify import Framing, Size, other, size_on, warp_mask
from streetdiff.imagery.pixels import Mask

Status: TypeAlias = Literal["unreviewed", "accepted", "discarded"]
ObjectKey: TypeAlias = tuple[int, int]
"""The index of a detection in its comparison, and an object's id in that detection."""

SAME_THING_IOU = 0.8
"""Two outlines that overlap this much are of one thing. Keeping both would leave one a rim."""

# Users' folders keep the next six as JSON. Add kinds, and fields with defaults, but rename none.


@dataclass(frozen=True)
class Judge:
    status: Status
    kind: Literal["judge"] = "judge"


@dataclass(frozen=True)
class Weigh:
    """Whether the change between the two visits is substantial."""

    substantial: bool | None
    kind: Literal["weigh"] = "weigh"


@dataclass(frozen=True)
class Classify:
    key: ObjectKey
    mask_class: MaskClass
    """UNCHANGED removes the object."""
    kind: Literal["classify"] = "classify"


@dataclass(frozen=True)
class Describe:
    key: ObjectKey
    label: Annotated[str, Field(min_length=1, max_length=80)] | None = None
    direction: Direction | None = None
    kind: Literal["describe"] = "describe"
    object_kind: Annotated[str, Field(max_length=80)] | None = None
    """An empty one leaves the object with no kind."""


@dataclass(frozen=True)
class Add:
    """A missed object. A later one with the same key gives it another outline."""

    key: ObjectKey
    side: Side
    outline: bytes
    """A PNG of 0 and 255 on that side's picture, at any scale."""
    point: tuple[float, float]
    reading: int
    """Which of SAM2's outlines for `point` it is, from the surest."""
    kind: Literal["add"] = "add"
    behind_smaller: bool = False
    """It leaves smaller objects whole. Those of release 0.1.0 did not, and were accepted so."""

    def mask(self, size: Size) -> Mask:
        return np.asarray(cv2.resize(np.array(Image.open(io.BytesIO(self.outline))), size) > 127)


@dataclass(frozen=True)
class Reset:
    kind: Literal["reset"] = "reset"


Decision: TypeAlias = Annotated[
    Judge | Weigh | Classify | Describe | Add | Reset, Field(discriminator="kind")
]


@dataclass(frozen=True)
class Review:
    """The sum of a pair's decisions."""

    proposed: Comparison
    status: Status = "unreviewed"
    substantial: bool | None = None
    added: dict[ObjectKey, Add] = field(default_factory=dict)
    classes: dict[ObjectKey, MaskClass] = field(default_factory=dict)
    labels: dict[ObjectKey, str] = field(default_factory=dict)
    directions: dict[ObjectKey, Direction] = field(default_factory=dict)
    kinds: dict[ObjectKey, str | None] = field(default_factory=dict)

    @classmethod
    def of(cls, proposed: Comparison, decisions: Iterable[Decision] = ()) -> "Review":
        review = cls(proposed)
        for decision in decisions:
            match decision:
                case Judge(status):
                    review = replace(review, status=status)
                case Weigh(substantial):
                    review = replace(review, substantial=substantial)
                case Classify(key, mask_class):
                    review.classes[key] = mask_class
                case Describe(key, label, direction, object_kind=kind):
                    review.labels.update({key: label} if label else {})
                    review.directions.update({key: direction} if direction else {})
                    review.kinds.update({} if kind is None else {key: kind or None})
                case Add(key):
                    review.added[key] = decision
                case Reset():
                    review = cls(proposed)
        return review

    @property
    def edited(self) -> bool:
        return bool(self.added or self.classes or self.labels or self.directions or self.kinds)

    @property
    def change_point(self) -> bool | None:
        """What was said about substance. To accept that nothing changed says it too."""
        if self.status == "discarded":
            return None
        if self.substantial is None and self.status == "accepted":
            return False if self.corrected.verdict == "unchanged" else None
        return self.substantial

    @property
    def vouched_for(self) -> set[ObjectKey]:
        """The changes that a person has accepted, outlined, reclassed or described."""
        lasting = {
            (view, found.id)
            for view, detection in enumerate(self.corrected.detections)
            for found in detection.lasting
        }
        touched = {*self.added, *self.classes, *self.labels, *self.directions, *self.kinds}
        return lasting if self.status == "accepted" else lasting & touched

    @cached_property
    def drawn(self) -> tuple[Detection, ...]:
        """Each detection with its additions. A removed object is still listed, as UNCHANGED."""
        return tuple(map(self._drawn, range(len(self.proposed.detections))))

    @cached_property
    def corrected(self) -> Comparison:
        views = range(len(self.proposed.detections))
        return replace(self.proposed, detections=tuple(map(self._corrected, views)))

    def free_id(self, view: int) -> int | None:
        """An id for an addition that no object or pixel has had, if one is left."""
        proposed = self.proposed.detections[view]
        taken = {found.id for found in proposed.objects}
        taken |= {number for where, number in self.added if where == view}
        for side in SIDES:
            taken |= set(np.flatnonzero(np.bincount(proposed.ids(side).ravel())).tolist())
        return min(set(range(1, NOT_IN_VIEW_ID)) - taken, default=None)

    def twin_of(self, addition: Add) -> ObjectKey | None:
        """Another added object that has all but the same outline."""
        size = size_on(self.proposed.detections[addition.key[0]], addition.side)
        for key, earlier in self.added.items():
            standing = key != addition.key and self.classes.get(key) != MaskClass.UNCHANGED
            beside = (key[0], earlier.side) == (addition.key[0], addition.side)
            if standing and beside and _same_thing(earlier.mask(size), addition.mask(size)):
                return key
        return None

    def _corrected(self, view: int) -> Detection:
        """Only a lasting change that a person outlined or classed settles a `cannot_tell`."""
        drawn, by_hand = self.drawn[view], {*self.added, *self.classes}
        settled = any((view, found.id) in by_hand for found in drawn.lasting)
        return replace(
            drawn,
            objects=tuple(found for found in drawn.objects if found.mask_class),
            obstacle=None if settled else drawn.obstacle,
            score=None if self.edited else drawn.score,
        )

    def _drawn(self, view: int) -> Detection:
        detection = self.proposed.detections[view]
        objects = (self._amended(view, found) for found in detection.objects)
        detection = replace(detection, objects=tuple(objects))
        additions = [addition for key, addition in self.added.items() if key[0] == view]
        # A removed addition is not drawn, so it gives back whatever it covered.
        kept = [one for one in additions if self.classes.get(one.key) != MaskClass.UNCHANGED]
        if not kept:
            return detection
        ids = {side: detection.ids(side) for side in SIDES}
        standing = [found for found in detection.objects if found.mask_class]
        new: list[ChangedObject] = []
        for addition in kept:
            found = _paint(addition, ids, standing + new, detection, self.proposed.framing)
            new.append(self._amended(view, found))
        showing = (o for o in (*detection.objects, *new) if any(o.id in ids[s] for s in SIDES))
        return replace(
            detection,
            objects=tuple(showing),
            object_map=encode_map(ids["after"]),
            object_map_before=encode_map(ids["before"]),
        )

    def _amended(self, view: int, found: ChangedObject) -> ChangedObject:
        key = view, found.id
        mask_class = self.classes.get(key, found.mask_class)
        kind, label = self.kinds.get(key, found.kind), found.label
        if is_unnamed(found) and mask_class != found.mask_class:
            label = self.kinds.get(key) or PLAIN_LABELS.get(mask_class, label)
        elif label == found.kind:
            label = kind or label
        return replace(
            found,
            mask_class=mask_class,
            label=self.labels.get(key, label),
            direction=self.directions.get(key, found.direction),
            kind=kind,
        )


def _paint(
    addition: Add,
    ids: dict[Side, Labels],
    standing: list[ChangedObject],
    detection: Detection,
    framing: Framing,
) -> ChangedObject:
    """Draw it over all that is larger. On the other side, what that side shows stays on top."""
    side, far, number = addition.side, other(addition.side), addition.key[1]
    masks = {side: addition.mask(size_on(detection, side))}
    masks[far] = warp_mask(masks[side], side, size_on(detection, far), detection, framing)
    smaller = []
    for found in standing if addition.behind_smaller else ():
        region = ids[side] == found.id
        if found.seen_in == side and _same_thing(region, masks[side]):
            for labels in ids.values():
                labels[labels == found.id] = 0
        elif region.sum() < masks[side].sum() and not _same_thing(region, masks[side]):
            smaller.append(found.id)
    in_front = [found.id for found in standing if found.seen_in == far]
    ids[side][masks[side] & ~np.isin(ids[side], smaller)] = number
    ids[far][masks[far] & ~np.isin(ids[far], smaller + in_front)] = number
    return ChangedObject(
        number,
        MaskClass.OBJECT,
        "removed" if side == "before" else "appeared",
        PLAIN_LABELS[MaskClass.OBJECT],
        bbox=bounding_box(masks["after"]),
        bbox_before=bounding_box(masks["before"]),
        confidence=1.0,
    )


def _same_thing(first: Mask, second: Mask) -> bool:
    return bool((first & second).sum() >= SAME_THING_IOU * (first | second).sum())
