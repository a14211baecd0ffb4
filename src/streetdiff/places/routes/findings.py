"""What a survey finds: the things of each pass, and what another pass says of them.

These are plain values, which can be stored. A frame is its index in its own pass.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from streetdiff.detect.detection import Direction

Box: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom, as shares of a frame's width and height."""
LatLon: TypeAlias = tuple[float, float]
Status: TypeAlias = Literal["same", "altered", "empty", "not_seen"]


@dataclass(frozen=True)
class Sighting:
    """Where a thing, or the place for one, is in one frame."""

    frame: int
    box: Box


@dataclass(frozen=True, kw_only=True)
class Thing:
    """Something that stands in the street, as one pass saw it."""

    id: str
    """From its best sighting's photograph and box, so a rerun gives the same."""
    kind: str
    """One of `LASTING_KINDS`."""
    confidence: float
    """From 0 to 1: how surely it is a thing of that kind."""
    line: tuple[LatLon, ...]
    """One point, or several along a long thing. Empty if the pass has no positions."""
    error_m: float | None
    """The radius that holds 95% of true positions."""
    triangulated: bool
    """Otherwise its distance is judged from one frame."""
    sightings: tuple[Sighting, ...]
    """The best first."""
    appearance: bytes
    """A vector of signed bytes. Those of like things have a high cosine."""


@dataclass(frozen=True)
class Spot:
    """A place where something may stand, such as a row of an asset register."""

    lat: float
    lon: float
    kind: str | None = None
    """What is expected there, of `LASTING_KINDS`. None for anything."""
    error_m: float = 3.0


@dataclass(frozen=True)
class Answer:
    """What one pass says of a spot, or of another pass's thing."""

    status: Status
    probability: float
    """That the status is right."""
    view: Sighting | None = None
    """The answering pass's best view of the place. None if it has none."""
    thing: str | None = None
    """The id of the answering pass's thing that stands there, if it placed one."""


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One change between two passes, however many of their things it is made of."""

    direction: Direction
    thing: Thing
    """The old pass's if it was removed, and otherwise the new one's. Its line covers the whole."""
    probability: float
    before: Sighting
    after: Sighting
    """The best view in each pass."""
    parts: tuple[str, ...]
    """The ids of all its things, of either pass."""
