"""A survey's folder: its changes, their ids from run to run, and the decisions of their review."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from pyproj import Geod

from streetdiff.detect.corrections import Status
from streetdiff.detect.detection import Direction
from streetdiff.engine.files import write_bytes
from streetdiff.errors import InputError
from streetdiff.places.routes.stations import COMPARED, Span
from streetdiff.results import Failure
from streetdiff.runs.folder import STORE, read_manifest

KIND = "survey"
RECORD = Path(STORE, "survey.json")
DECISIONS = Path(STORE, "survey_decisions.json")

SAME_PLACE_M = 3.0
"""A change this near to one of an earlier run, in the same direction, takes its id."""

Polygon: TypeAlias = tuple[tuple[float, float], ...]
"""Its corners, in shares of a picture's width and height."""
_T = TypeVar("_T")


@dataclass(frozen=True)
class Mark:
    """Where a change was sighted in one frame."""

    frame: str
    """The frame's digest."""
    azimuth_deg: float
    half_width_deg: float
    """From the camera's own axis."""

    def overlaps(self, other: "Mark") -> bool:
        apart_deg = abs((self.azimuth_deg - other.azimuth_deg + 180) % 360 - 180)
        near = apart_deg <= max(self.half_width_deg, other.half_width_deg)
        return self.frame == other.frame and near


@dataclass(frozen=True, kw_only=True)
class Change:
    id: str
    direction: Direction
    kind: str | None
    label: str
    confidence: float
    sightings: int
    lat: float | None
    lon: float | None
    position: Literal["triangulated", "camera"] | None
    position_error_m: float | None
    bearing_deg: float | None
    """From the camera of the pictures, clockwise from north."""
    old_frame: str
    new_frame: str
    before: str
    after: str
    """The best pictures, as paths from the survey's folder."""
    outline_before: tuple[Polygon, ...]
    outline_after: tuple[Polygon, ...]
    pairs: tuple[str, ...]
    """The ids of the pairs in which it was sighted, the best first."""
    marks: tuple[Mark, ...]
    status: Status = "unreviewed"
    merged: tuple[str, ...] = ()
    """The ids of the changes that a reviewer merged into it."""

    def metres_from(self, other: "Change") -> float:
        if self.lat is None or other.lat is None:
            return np.inf
        return float(Geod(ellps="WGS84").inv(self.lon, self.lat, other.lon, other.lat)[2])


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What one run found. Every file of the folder is written from this and the decisions."""

    old: str
    new: str
    digests: tuple[tuple[str, ...], ...] = ((), ())
    """Of each pass's frames, so that ids and decisions never go to a survey of other passes."""
    changes: tuple[Change, ...]
    earlier: tuple[Change, ...] = ()
    """Those of earlier runs that this one did not find. They keep their ids and decisions."""
    spans: tuple[Span, ...]
    counts: Mapping[str, Any]
    warnings: tuple[str, ...]
    failures: tuple[Failure, ...]
    stopped: str | None

    @property
    def placed(self) -> bool:
        return any(span.line for span in self.spans)

    @property
    def route_m(self) -> float:
        return sum(span.length_m for span in self.spans)

    @property
    def compared_m(self) -> float:
        return sum(span.length_m for span in self.spans if span.status == COMPARED)

    @property
    def compared_share(self) -> float:
        return self.compared_m / self.route_m if self.route_m else 0.0


_SURVEY = TypeAdapter(Survey)


def is_survey(root: Path) -> bool:
    return (read_manifest(root) or {}).get("kind") == KIND


def read_survey(root: Path) -> Survey:
    if not (is_survey(root) and (root / RECORD).is_file()):
        raise InputError(f"{root} holds no finished survey. Run `streetdiff survey` to its end.")
    return _read(root / RECORD, _SURVEY)


def write_survey(root: Path, survey: Survey) -> None:
    write_bytes(root / RECORD, _SURVEY.dump_json(survey))


def _read(path: Path, shape: TypeAdapter[_T]) -> _T:
    try:
        return shape.validate_json(path.read_bytes())
    except ValidationError:
        raise InputError(f"{path} is damaged. Restore it, or move it away.") from None


def earlier_changes(root: Path, digests: Sequence[Collection[str]]) -> list[Change]:
    """All that earlier runs found, if each pass shares a frame with theirs.

    Raises InputError if other passes were reviewed in this folder.
    """
    if not (root / RECORD).is_file():
        return []
    survey = read_survey(root)
    if all(set(now) & set(then) for now, then in zip(digests, survey.digests, strict=True)):
        return [*survey.changes, *survey.earlier]
    if (root / DECISIONS).is_file():
        raise InputError(
            f"{root} holds the review of another survey, of {survey.old} and {survey.new}. "
            "Choose another --out."
        )
    return []


def inherited_ids(found: Sequence[Change], earlier: Sequence[Change]) -> list[str]:
    """Each change's id: that of the earlier change which it is, or else its own."""
    by_frame: dict[str, set[int]] = {}
    for place, old in enumerate(earlier):
        for mark in old.marks:
            by_frame.setdefault(mark.frame, set()).add(place)
    lats = np.array([old.lat for old in earlier], float)
    claims = []
    for number, new in enumerate(found):
        near = set(np.flatnonzero(np.abs(lats - (new.lat or np.nan)) < 1e-4).tolist())
        for place in near.union(*(by_frame.get(mark.frame, ()) for mark in new.marks)):
            old = earlier[place]
            shared = sum(a.overlaps(b) for a in new.marks for b in old.marks)
            apart_m = new.metres_from(old) if new.position == "triangulated" else np.inf
            if shared or (apart_m < SAME_PLACE_M and new.direction == old.direction):
                claims.append((new.id != old.id, -shared, apart_m, number, old.id))
    ids: dict[int, str] = {}
    for *_, number, name in sorted(claims):
        if number not in ids and name not in ids.values():
            ids[number] = name
    taken = {old.id for old in earlier}
    for number, new in enumerate(found):
        name = new.id
        while number not in ids and name in taken:
            name += "x"
        taken.add(ids.setdefault(number, name))
    return [ids[number] for number in range(len(found))]


@dataclass(frozen=True)
class Judge:
    id: str
    status: Status
    action: Literal["judge"] = "judge"


@dataclass(frozen=True)
class Describe:
    """What is None stays as it is."""

    id: str
    label: str | None = None
    kind: str | None = None
    direction: Direction | None = None
    action: Literal["describe"] = "describe"


@dataclass(frozen=True)
class Merge:
    id: str
    into: str
    action: Literal["merge"] = "merge"


Decision: TypeAlias = Annotated[Judge | Describe | Merge, Field(discriminator="action")]


@dataclass(frozen=True)
class _Log:
    made: tuple[Decision, ...] = ()
    undone: tuple[Decision, ...] = ()
    """The one undone last is last."""


_LOG = TypeAdapter(_Log)


class SurveyReview:
    """A survey's changes under the decisions about them. Each is saved at once."""

    def __init__(self, root: Path) -> None:
        self.survey, self._path = read_survey(root), root / DECISIONS
        self._log = _read(self._path, _LOG) if self._path.is_file() else _Log()

    @property
    def begun(self) -> bool:
        return bool(self._log.made)

    def changes(self) -> list[Change]:
        """The likeliest first, discarded ones included.

        One that a person accepted, described or merged stays, even if a later run misses it.
        """
        every = {one.id: one for one in (*self.survey.changes, *self.survey.earlier)}
        wanted = {one.id for one in self.survey.changes}
        for decision in self._log.made:
            if (change := every.get(decision.id)) is None:
                continue
            match decision:
                case Judge(status=status):
                    every[change.id] = replace(change, status=status)
                case Describe(label=label, kind=kind, direction=direction):
                    every[change.id] = _described(change, label, kind, direction)
                    wanted.add(change.id)
                case Merge(into=into) if into in every:
                    every[into] = _merged(every[into], every.pop(change.id))
                    wanted.add(into)
        kept = (one for one in every.values() if one.id in wanted or one.status == "accepted")
        return sorted(kept, key=lambda change: (-change.confidence, change.id))

    def nearest(self, id: str) -> list[Change]:
        """The other changes, by distance or, with no positions, by frame."""
        own = self._change(id)

        def apart(other: Change) -> tuple[float, int]:
            frames = (_frame_number(one.pairs[0]) for one in (own, other))
            return own.metres_from(other), abs(next(frames) - next(frames))

        return sorted((other for other in self.changes() if other.id != id), key=apart)

    def decide(self, decision: Decision) -> None:
        self._change(decision.id)
        if isinstance(decision, Merge) and self._change(decision.into).id == decision.id:
            raise InputError("A change cannot be merged into itself.")
        self._save(_Log((*self._log.made, decision)))

    def undo(self) -> str:
        """Returns the id of the change concerned."""
        if not self._log.made:
            raise InputError("There is nothing to undo.")
        *made, last = self._log.made
        self._save(_Log(tuple(made), (*self._log.undone, last)))
        return last.id

    def redo(self) -> str:
        if not self._log.undone:
            raise InputError("There is nothing to redo.")
        *undone, last = self._log.undone
        self._save(_Log((*self._log.made, last), tuple(undone)))
        return last.into if isinstance(last, Merge) else last.id

    def _change(self, id: str) -> Change:
        for change in self.changes():
            if change.id == id:
                return change
        raise InputError(f"There is no change {id}.")

    def _save(self, log: _Log) -> None:
        write_bytes(self._path, _LOG.dump_json(log, indent=1))
        self._log = log


def _described(
    change: Change, label: str | None, kind: str | None, direction: Direction | None
) -> Change:
    """A label that only repeated the kind follows it."""
    unnamed = kind if change.label == change.kind else None
    return replace(
        change,
        label=" ".join((label or "").split()) or unnamed or change.label,
        kind=kind or change.kind,
        direction=direction or change.direction,
    )


def _merged(kept: Change, other: Change) -> Change:
    """With the id, name and pictures of `kept`, at the better known of the two positions."""
    placed = min((kept, other), key=lambda change: change.position_error_m or np.inf)
    pairs = tuple(dict.fromkeys(kept.pairs + other.pairs))
    swapped = {kept.direction, other.direction} == {"appeared", "removed"}
    return replace(
        kept,
        direction="altered" if swapped else kept.direction,
        confidence=max(kept.confidence, other.confidence),
        sightings=len(set(map(_frame_number, pairs))),
        lat=placed.lat,
        lon=placed.lon,
        position=placed.position,
        position_error_m=placed.position_error_m,
        bearing_deg=placed.bearing_deg,
        pairs=pairs,
        status=other.status
        if kept.status == "unreviewed" and other.status == "accepted"
        else kept.status,
        merged=(*kept.merged, other.id, *other.merged),
    )


def standing(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.status != "discarded"]


def _frame_number(pair_id: str) -> int:
    """In the new pass. A closer look has its station's."""
    return int(pair_id.rpartition("-")[2])
