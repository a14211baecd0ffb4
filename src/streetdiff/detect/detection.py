"""What a detector says about one pair of photographs."""

import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Literal, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.change import Captions
from streetdiff.wording import count

Verdict: TypeAlias = Literal["changed", "unchanged", "cannot_tell"]
Direction: TypeAlias = Literal["appeared", "removed", "altered"]
Finder: TypeAlias = Literal["detector", "search", "judge"]
Side: TypeAlias = Literal["before", "after"]
SIDES: tuple[Side, Side] = ("before", "after")
Box: TypeAlias = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels. The right and bottom edges lie outside the box."""
Labels: TypeAlias = NDArray[np.uint8]

NOT_IN_VIEW_ID = 255
"""In an object map: scenery that the other photograph does not show."""
UNSORTED = 255
"""In another model's mask: changed, but of no stated class."""


class MaskClass(IntEnum):
    """The values of a mask. 0 to 3 are NYC-CD's classes."""

    UNCHANGED = 0
    OBJECT = 1
    VEGETATION = 2
    NOT_IN_VIEW = 3
    TRANSIENT = 4
    """A person or a vehicle."""


@dataclass(frozen=True)
class ChangedObject:
    """One thing that differs between two photographs."""

    id: int
    """Its value in the object maps, from 1 to 254."""
    mask_class: MaskClass
    direction: Direction
    label: str
    bbox: Box
    """On the after photograph. For a removed object, where it stood."""
    bbox_before: Box
    confidence: float
    """From 0 to 1. For the default detector's lasting objects, the probability that it is a real
    change. For other objects and other detectors it only ranks."""
    kind: str | None = None
    """Its entry in the fixed list of street things, where one was sought."""
    found_by: Finder = "detector"
    """Or else the search for the words of `look_for`, or the VLM of `judge`."""

    @property
    def seen_in(self) -> Side:
        return "before" if self.direction == "removed" else "after"


@dataclass(frozen=True)
class Detection:
    """Masks and the verdict follow from `objects`, so an edit to it keeps all three in step."""

    objects: tuple[ChangedObject, ...]
    object_map: bytes
    """A PNG of object ids on the after photograph, at its size. An id not in `objects` means 0."""
    object_map_before: bytes
    common_view: float
    """The share of the after photograph that the before photograph also shows."""
    obstacle: str | None = None
    """Why the photographs cannot be compared, if they cannot."""
    before_to_after: tuple[float, ...] | None = None
    """The 2×3 affine map, row by row, that best lays the before photograph over the after one."""
    captions: Captions | None = None
    """What a VLM that saw both photographs says differs."""
    initial: "Detection | None" = None
    """This detection before geometric matching, for as long as semantic matching may need it."""
    score: float | None = None
    """The probability that something lasting changed, even if nothing is marked. None if the
    detector has only its objects' confidences, or if the objects were edited."""
    filtered_out: int = 0
    """How many objects differ that the words of `look_for` do not describe."""

    @property
    def lasting(self) -> tuple[ChangedObject, ...]:
        """The objects that make a pair `changed`."""
        return tuple(found for found in self.objects if found.mask_class == MaskClass.OBJECT)

    @property
    def was_compared(self) -> bool:
        """Whether the photographs were lined up and scored, even if the score left a doubt."""
        return self.obstacle is None or self.score is not None

    @property
    def verdict(self) -> Verdict:
        if self.obstacle:
            return "cannot_tell"
        return "changed" if self.lasting else "unchanged"

    @property
    def reason(self) -> str:
        if self.obstacle:
            return self.obstacle
        directions = [found.direction for found in self.lasting]
        counts = [f"{directions.count(kind)} {kind}" for kind in sorted(set(directions))]
        if counts:
            return f"Objects in the common view: {', '.join(counts)}."
        if self.filtered_out:
            others = count(self.filtered_out, "object differs", "objects differ")
            return f"No change is of the kind looked for, although {others}."
        if self.objects:
            return "Only plants, people or vehicles differ in the common view."
        return "Nothing differs in the common view."

    @property
    def confidence(self) -> float:
        """The detector's score, or else that of the likeliest lasting change, or 0."""
        if self.score is not None:
            return self.score
        return max((found.confidence for found in self.lasting), default=0.0)

    def ids(self, side: Side = "after") -> Labels:
        png = self.object_map if side == "after" else self.object_map_before
        return decode_map(png)

    def mask(self, side: Side = "after") -> Labels:
        """A MaskClass for each pixel of that photograph."""
        classes = np.zeros(256, np.uint8)
        classes[NOT_IN_VIEW_ID] = MaskClass.NOT_IN_VIEW
        for found in self.objects:
            classes[found.id] = found.mask_class
        return classes[self.ids(side)]

    def undecided(self, obstacle: str) -> "Detection":
        """The same pair as `cannot_tell`, with nothing marked as changed."""
        return replace(self, objects=(), obstacle=obstacle)


Ignored: TypeAlias = Mapping[Side, NDArray[np.bool_]]
"""The pixels to leave out of each picture, at its size."""


class ChangeDetector(Protocol):
    """What the pipeline asks of any detector."""

    def detect(
        self,
        before: Picture,
        after: Picture,
        caption: str = "",
        ignored: Ignored | None = None,
        placed: bool = False,
    ) -> Detection:
        """What changed between two pictures of one scene.

        `caption` is for a detector that reads words. `placed` says that the cameras are known to
        have stood together, and are not known to have faced apart.
        """


@runtime_checkable
class Encoding(Protocol):
    """A detector that encodes each picture by itself, whichever pairs it is in."""

    def prepare(self, coming: Iterable[Picture]) -> None:
        """It gains from knowing the pictures that it will be asked about next."""

    def encoding(self, picture: Picture) -> bytes | None:
        """What its networks made of a picture, if it has just seen it."""

    def recall(self, picture: Picture, read: Callable[[], bytes]) -> None:
        """Take that back in place of running the networks, unless it still has the picture."""


def encode_map(ids: Labels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(ids).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def decode_map(png: bytes) -> Labels:
    return np.array(Image.open(io.BytesIO(png)))


class Surface(IntEnum):
    SKY = 0
    GROUND = 1
    """Road, pavement, lawn and snow."""
    PLANT = 2
    BUILT = 3
    """Buildings, and every fixed object: signs, fences, bins, rubble."""
    MOVER = 4
    """People and vehicles, the one that carries the camera included."""
