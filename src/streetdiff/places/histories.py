"""One history for each thing, over any number of drives.

Drives are numbered from 0, the oldest first. Each is compared with the latest earlier ones that
went the same way, so adding a drive repeats no comparison.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal, Protocol, TypeAlias

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.spatial import KDTree

from streetdiff.detect.detection import Direction
from streetdiff.drives.passes import Pass
from streetdiff.drives.tracks import Plane
from streetdiff.places.routes.coverage import REASONS, Span
from streetdiff.places.routes.findings import Answer, Difference, Sighting, Thing

Presence: TypeAlias = Literal["present", "absent", "not_seen"]

SAME_STREET_M = 55.0
"""Frames this near may show one street: real tracks of one street have been 40 m apart."""
SAME_STRETCH_M = 20.0
SAME_SPOT_M = 2.0, 5.0
"""Things of one kind, which no frame shows together, are one if their errors allow it: always
within the first distance, and never beyond the second."""
DEPTH = 2
"""A stretch is compared with so many earlier drives. The second sees what the first had hidden."""

_APART = ("only_old", "only_new", "opposite", "gap", "cut_off")
_SIDES: Mapping[Direction, tuple[Presence, Presence]] = {
    "appeared": ("absent", "present"),
    "removed": ("present", "absent"),
    "altered": ("present", "present"),
}


def presences_of(direction: Direction) -> tuple[Presence, Presence]:
    """What the drives before and after such a change show."""
    return _SIDES[direction]


class Compared(Protocol):
    """What two drives say of each other's things."""

    @property
    def answers(self) -> Mapping[str, Answer]: ...
    @property
    def differences(self) -> Sequence[Difference]: ...
    @property
    def spans(self) -> Sequence[Span]: ...


@dataclass(frozen=True)
class Look:
    """What one drive showed at a thing's place."""

    presence: Presence
    view: Sighting | None


@dataclass(frozen=True)
class Event:
    direction: Direction
    probability: float
    before: tuple[int, Sighting]
    after: tuple[int, Sighting]
    """The drive, and its best view."""


@dataclass(eq=False)
class History:
    things: dict[int, Thing]
    """By drive: the thing as that drive placed it."""
    looks: dict[int, Look] = field(default_factory=dict)
    """By drive. One that did not face the place has none."""
    events: list[Event] = field(default_factory=list)
    """The earliest first."""

    @property
    def latest(self) -> Thing:
        return self.things[max(self.things)]

    @property
    def kind(self) -> str:
        """That of its latest change, or else the one of which its drives are surest."""
        if self.events:
            return self.latest.kind
        votes = Counter[str]()
        for thing in self.things.values():
            votes[thing.kind] += round(100 * thing.confidence)
        return votes.most_common(1)[0][0]

    @property
    def confidence(self) -> float:
        return max(thing.confidence for thing in self.things.values())

    @property
    def stands(self) -> bool:
        """Whether it was there when its place was last seen."""
        return self.looks[max(filter(self.knows, self.looks))].presence == "present"

    def knows(self, drive: int) -> bool:
        return drive in self.looks and self.looks[drive].presence != "not_seen"

    def note(self, drive: int, presence: Presence, view: Sighting | None) -> None:
        if not self.knows(drive) and (view or presence != "not_seen"):
            self.looks[drive] = Look(presence, view)


@dataclass(frozen=True)
class Stretch:
    span: Span
    old: int | None
    new: int
    """The drives that were compared, or that could not be."""


def follow(
    drives: Sequence[Pass],
    things: Sequence[Sequence[Thing]],
    compare: Callable[[int, int], Compared],
) -> tuple[list[History], list[Stretch]]:
    """The history of each of the drives' `things`, and what was compared of the streets.

    `compare` gets the numbers of an older drive and a newer one.
    """
    linked, compared = _Linked(things), list[list[Stretch]]()
    plane = next((one.plane for one in drives if one.plane), None)
    for new, drive in enumerate(drives):
        looked, met = np.zeros(len(drive.frames), int), list[list[Stretch]]()
        for old in reversed(range(new)):
            if old == new - 1 or _passes_by(drives[old], drive, looked < DEPTH):
                found = compare(old, new)
                linked.add(old, new, found)
                looked += _frames_met(drive, found.spans)
                met.append([Stretch(span, old, new) for span in found.spans])
        compared = met + compared
    if plane:
        linked.join_by_place(plane)
    return linked.histories, _coverage(compared, plane) if compared else _alone(drives[0])


class _Linked:
    """Each drive's things, joined into histories."""

    def __init__(self, things: Sequence[Sequence[Thing]]) -> None:
        self._things = things
        self._of = {
            (drive, thing.id): History({drive: thing}, {drive: Look("present", thing.sightings[0])})
            for drive, own in enumerate(things)
            for thing in own
        }
        self._absorbed: dict[History, History] = {}

    @property
    def histories(self) -> list[History]:
        return list(dict.fromkeys(map(self._whole, self._of.values())))

    def add(self, old: int, new: int, found: Compared) -> None:
        for difference in found.differences:
            self._add_difference(old, new, difference)
        answered = [
            (asking, answering, thing.id, answer)
            for asking, answering in ((old, new), (new, old))
            for thing in self._things[asking]
            if (answer := found.answers.get(thing.id))
        ]
        for asking, answering, name, answer in sorted(answered, key=lambda a: -a[3].probability):
            history = self._history(asking, name)
            there = answer.status in ("same", "altered")
            if there and answer.thing:
                history = self._joined_if_apart(history, self._history(answering, answer.thing))
            # An empty place that is no difference is doubtful, unless a drive in between agrees.
            between = (history.looks.get(drive) for drive in range(old + 1, new))
            empty = answer.status == "empty" and any(
                one and one.presence == "absent" for one in between
            )
            history.note(
                answering, "present" if there else "absent" if empty else "not_seen", answer.view
            )

    def join_by_place(self, plane: Plane) -> None:
        """Join what was never compared: passed the other way, twice in a drive, or long hidden."""
        if not (placed := [one for one in self.histories if one.latest.line]):
            return
        points = plane.metres(*np.transpose([middle_of(one.latest.line) for one in placed]))
        pairs = KDTree(points).query_pairs(SAME_SPOT_M[1], output_type="ndarray")
        apart_m = np.linalg.norm(points[pairs[:, 0]] - points[pairs[:, 1]], axis=1)
        for metres, pair in sorted(zip(apart_m.tolist(), pairs.tolist(), strict=True)):
            first, second = (self._whole(placed[number]) for number in sorted(pair))
            error_m = math.hypot(*(placed[number].latest.error_m or 0 for number in pair))
            if metres < max(error_m, SAME_SPOT_M[0]) and _may_be_one(first, second):
                self._absorb(first, second)
                first.events = [_narrowed(event, first.looks) for event in first.events]

    def _add_difference(self, old: int, new: int, difference: Difference) -> None:
        # A change may be of a thing that was too faint to be listed, or of one placed better since.
        shown_by = new if difference.thing.sightings[0] == difference.after else old
        shown_by = {"appeared": new, "removed": old}.get(difference.direction, shown_by)
        faint = History({shown_by: difference.thing})
        own = [(drive, name) for drive in (old, new) for name in difference.parts]
        parts = [*dict.fromkeys(self._history(*key) for key in own if key in self._of)]
        parts = parts or [faint]
        # A drive in between has told already, and dates the change more closely.
        between = [drive for drive in range(old + 1, new) if any(p.knows(drive) for p in parts)]
        before, after = presences_of(difference.direction)
        first, last = (old, difference.before), (new, difference.after)
        history = parts[0]
        if between:
            look = history.looks.get(between[0])
            came_earlier = before == "absent" and not history.knows(old)
            if not (came_earlier and look and look.presence == "present" and look.view):
                return
            last = between[0], look.view
        elif any(one.knows(drive) for one in parts for drive in _empty_side(difference, old, new)):
            return
        for part in parts[1:]:
            self._absorb(history, part)
        self._of.setdefault((shown_by, difference.thing.id), history)
        history.things[shown_by] = difference.thing
        history.looks |= {first[0]: Look(before, first[1]), last[0]: Look(after, last[1])}
        history.events.append(Event(difference.direction, difference.probability, first, last))
        history.events.sort(key=lambda event: event.after[0])

    def _joined_if_apart(self, history: History, other: History) -> History:
        """Two that one drive saw side by side stay two."""
        if history.things.keys() & other.things.keys():
            return history
        first, second = sorted((history, other), key=lambda one: min(one.things))
        self._absorb(first, second)
        return first

    def _absorb(self, history: History, other: History) -> None:
        history.things = other.things | history.things
        for drive, look in other.looks.items():
            history.note(drive, look.presence, look.view)
        ends = {event.after[0] for event in history.events}
        history.events += [event for event in other.events if event.after[0] not in ends]
        history.events.sort(key=lambda event: event.after[0])
        self._absorbed[other] = history

    def _history(self, drive: int, name: str) -> History:
        return self._whole(self._of[drive, name])

    def _whole(self, history: History) -> History:
        while history in self._absorbed:
            history = self._absorbed[history]
        return history


def _empty_side(difference: Difference, old: int, new: int) -> list[int]:
    return {"appeared": [old], "removed": [new], "altered": []}[difference.direction]


def _may_be_one(first: History, second: History) -> bool:
    """Of one kind, never side by side, and with no coming or going that neither has by itself."""

    def turns(known: Mapping[int, Presence]) -> int:
        return sum(known[one] != known[other] for one, other in pairwise(sorted(known)))

    own, theirs = (
        {drive: look.presence for drive, look in one.looks.items() if one.knows(drive)}
        for one in (first, second)
    )
    frames = (
        {(drive, seen.frame) for drive, thing in one.things.items() for seen in thing.sightings}
        for one in (first, second)
    )
    return (
        first.kind == second.kind
        and next(frames).isdisjoint(next(frames))
        and own | theirs == theirs | own
        and turns(own | theirs) <= turns(own) + turns(theirs)
    )


def _narrowed(event: Event, looks: Mapping[int, Look]) -> Event:
    """A drive in between that showed the thing dates its coming or going more closely."""
    between = range(event.before[0] + 1, event.after[0])
    shown = [
        (drive, look.view)
        for drive in between
        if (look := looks.get(drive)) and look.presence == "present" and look.view
    ]
    if shown and event.direction == "removed":
        return replace(event, before=shown[-1])
    return replace(event, after=shown[0]) if shown and event.direction == "appeared" else event


def middle_of(line: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The latitude and longitude halfway along its corners."""
    (lat, lon), (next_lat, next_lon) = line[(len(line) - 1) // 2], line[len(line) // 2]
    east = (next_lon - lon + 180) % 360 - 180
    return round((lat + next_lat) / 2, 7), round((lon + east / 2 + 180) % 360 - 180, 7)


def _passes_by(old: Pass, new: Pass, wanted: NDArray[np.bool_]) -> bool:
    """Whether `old` may have seen the streets of the `wanted` frames of `new`."""
    if not (old.placed.any() and new.placed.any()):
        return bool(wanted.any())
    tree = KDTree(old.points[old.placed])
    return bool((tree.query(new.points[wanted & new.placed])[0] < SAME_STREET_M).any())


def _frames_met(drive: Pass, spans: Sequence[Span]) -> NDArray[np.bool_]:
    numbers = {frame.name: number for number, frame in enumerate(drive.frames)}
    met = np.zeros(len(drive.frames), bool)
    for span in spans:
        if span.side == "after" and span.status not in _APART:
            met[numbers[span.first_frame] : numbers[span.last_frame] + 1] = True
    return met


def _coverage(compared: Sequence[Sequence[Stretch]], plane: Plane | None) -> list[Stretch]:
    """Each stretch once, as the latest drives that both went along it left it.

    `compared` has the stretches of each comparison, the latest first.
    """
    if plane is None or len(compared) == 1:
        return list(compared[0])
    kept: list[tuple[int, Stretch]] = []
    for apart in (False, True):
        for number, stretches in enumerate(compared):
            others = [_line(one.span, plane) for n, one in kept if n != number and one.span.line]
            taken = shapely.STRtree(shapely.buffer(others, SAME_STRETCH_M, cap_style="flat"))
            own = (one for one in stretches if (one.span.status in _APART) == apart)
            own = (one for one in own if one.span.line or not number)
            kept += [(number, piece) for one in own for piece in _outside(one, taken, plane)]
    return [stretch for _, stretch in kept]


def _line(span: Span, plane: Plane) -> shapely.LineString:
    points = plane.metres(*np.transpose(span.line))
    return shapely.LineString([*points, points[-1]])


def _outside(stretch: Stretch, taken: shapely.STRtree, plane: Plane) -> Iterator[Stretch]:
    span = stretch.span
    if not (span.line and len(near := taken.query(line := _line(span, plane), "intersects"))):
        yield stretch
        return
    for piece in shapely.get_parts(line.difference(shapely.union_all(taken.geometries[near]))):
        if piece.length > SAME_STRETCH_M / 4:
            corners = tuple(map(plane.degrees, shapely.get_coordinates(piece)))
            frames = round(span.frames * piece.length / line.length)
            cut = replace(span, line=corners, length_m=piece.length, frames=frames)
            yield replace(stretch, span=cut)


def _alone(drive: Pass) -> list[Stretch]:
    """The way that a single drive went."""
    starts = [number for number, frame in enumerate(drive.frames) if frame.after_gap]
    stretches = []
    for run in filter(len, np.split(np.arange(len(drive.frames)), starts)):
        frames = [drive.frames[number] for number in run]
        line = tuple((frame.lat, frame.lon) for frame in frames if not np.isnan(frame.lat))
        names, length_m = (frames[0].name, frames[-1].name), float(np.ptp(drive.along_m[run]))
        span = Span("only_new", REASONS["only_new"], "after", *names, len(run), length_m, line)
        stretches.append(Stretch(span, None, 0))
    return stretches
