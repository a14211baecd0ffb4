"""A survey's folder: the record of what it found, and the decisions of its review."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias, TypeVar

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError
from pyproj import Geod

from streetdiff.detect.corrections import Status
from streetdiff.detect.detection import Direction
from streetdiff.engine.files import write_bytes
from streetdiff.engine.paths import without_folders
from streetdiff.errors import InputError
from streetdiff.places.pairwise.stations import COMPARED, Span
from streetdiff.results import Failure
from streetdiff.runs.folder import STORE, read_manifest

KIND = "survey"
RECORD = Path(STORE, "survey.json")
DECISIONS = Path(STORE, "survey_decisions.json")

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
    linked: bool = True
    """Whether the folders of those pairs are still its own, and not a later run's."""
    status: Status = "unreviewed"
    merged: tuple[str, ...] = ()
    """The ids of the changes that a reviewer merged into it."""

    def metres_from(self, other: "Change") -> float:
        if self.lat is None or other.lat is None:
            return np.inf
        return float(Geod(ellps="WGS84").inv(self.lon, self.lat, other.lon, other.lat)[2])

    def placed_as(self, other: "Change") -> "Change":
        return replace(
            self,
            lat=other.lat,
            lon=other.lon,
            position=other.position,
            position_error_m=other.position_error_m,
            bearing_deg=other.bearing_deg,
        )


@dataclass(frozen=True)
class Placing:
    """What puts a pass on the map, besides its pictures."""

    time_offset_s: float
    hfov_deg: float | None
    track: str | None
    """The digest of a video's GPX file."""


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What one run found. Every file of the folder is written from this and the decisions."""

    old: str
    new: str
    digests: tuple[tuple[str, ...], ...] = ((), ())
    """Of each pass's frames, so that ids and decisions never go to a survey of other passes."""
    videos: tuple[str | None, ...] | None = None
    """The digest of each pass that is a video. Records before release 0.3.0 have none."""
    placings: tuple[Placing, ...] | None = None
    """Of each pass. Before release 0.3.0 only the manifest had the clocks and the lenses."""
    changes: tuple[Change, ...]
    earlier: tuple[Change, ...] = ()
    """Those of earlier runs that this one did not find. They keep their ids and decisions."""
    spans: tuple[Span, ...]
    counts: Mapping[str, Any]
    warnings: tuple[str, ...]
    failures: tuple[Failure, ...]
    stopped: str | None

    @property
    def cautions(self) -> list[str]:
        """The warnings, for a file that is sent on: they name no folder."""
        texts = list(self.warnings)
        folders = {str(Path(name).parent) for name in (self.old, self.new)} - {"."}
        for folder in sorted(folders, key=len, reverse=True):
            texts = [text.replace(folder + os.sep, "") for text in texts]
        return list(map(without_folders, texts))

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
    keeps_accepted: bool = False
    """An accepted change keeps its place and direction. Before release 0.3.0 it did not."""


Decision: TypeAlias = Annotated[Judge | Describe | Merge, Field(discriminator="action")]


@dataclass(frozen=True)
class _Log:
    made: tuple[Decision, ...] = ()
    undone: tuple[Decision, ...] = ()
    """The one undone last is last."""


_LOG = TypeAdapter(_Log)


@dataclass(frozen=True)
class _Reviewed:
    change: Change
    said: tuple[Describe, ...] = ()
    """What a person said of it, which outweighs the model through any merge."""

    def described(self, words: Describe) -> "_Reviewed":
        """A label that only repeated the kind follows it."""
        change = self.change
        unnamed = words.kind if change.label == change.kind else None
        change = replace(
            change,
            label=" ".join((words.label or "").split()) or unnamed or change.label,
            kind=words.kind or change.kind,
            direction=words.direction or change.direction,
        )
        return _Reviewed(change, (*self.said, words))


class SurveyReview:
    """A survey's changes under the decisions about them. Each is saved at once."""

    def __init__(self, root: Path) -> None:
        self.survey, self._path = read_survey(root), root / DECISIONS
        self._log = _read(self._path, _LOG) if self._path.is_file() else _Log()

    @property
    def begun(self) -> bool:
        return bool(self._log.made)

    @property
    def concerned(self) -> set[str]:
        """The ids in any decision, even one that is undone and may yet be redone."""
        return _ids((*self._log.made, *self._log.undone))

    def changes(self) -> list[Change]:
        """The likeliest first, discarded ones included.

        One that a person decided about stays, even if a later run misses it.
        """
        wanted = {one.id for one in self.survey.changes} | _ids(self._log.made)
        kept = (one.change for name, one in self._replayed().items() if name in wanted)
        return sorted(kept, key=lambda change: (-change.confidence, change.id))

    def nearest(self, id: str) -> list[Change]:
        """The other changes, by distance or, with no positions, by frame."""
        own = self._change(id)

        def apart(other: Change) -> tuple[float, int]:
            frames = (_frame_number(one.pairs[0]) for one in (own, other))
            return own.metres_from(other), abs(next(frames) - next(frames))

        return sorted((other for other in self.changes() if other.id != id), key=apart)

    def decide(self, decision: Decision) -> str:
        """Returns the change's id. Of two merged, the one that the review ranks higher stays."""
        self._change(decision.id)
        if isinstance(decision, Merge):
            if self._change(decision.into).id == decision.id:
                raise InputError("A change cannot be merged into itself.")
            every = self._replayed()
            lead, other = _by_rank(every[decision.into], every[decision.id])
            decision = Merge(other.change.id, lead.change.id, keeps_accepted=True)
        self._save(_Log((*self._log.made, decision)))
        return _outcome(decision)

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
        return _outcome(last)

    def _replayed(self) -> dict[str, _Reviewed]:
        every = {one.id: _Reviewed(one) for one in (*self.survey.changes, *self.survey.earlier)}
        for decision in self._log.made:
            if (one := every.get(decision.id)) is None:
                continue
            match decision:
                case Judge(status=status):
                    every[decision.id] = replace(one, change=replace(one.change, status=status))
                case Describe():
                    every[decision.id] = one.described(decision)
                case Merge(into=into) if into in every:
                    every[into] = _merged(every[into], every.pop(decision.id), decision)
        return every

    def _change(self, id: str) -> Change:
        for change in self.changes():
            if change.id == id:
                return change
        raise InputError(f"There is no change {id}.")

    def _save(self, log: _Log) -> None:
        write_bytes(self._path, _LOG.dump_json(log, indent=1))
        self._log = log


def _outcome(decision: Decision) -> str:
    return decision.into if isinstance(decision, Merge) else decision.id


def _ids(decisions: Iterable[Decision]) -> set[str]:
    return {name for one in decisions for name in (one.id, _outcome(one))}


def _by_rank(*changes: _Reviewed) -> list[_Reviewed]:
    """Accepted before unreviewed before discarded, then the described one, then as given."""
    ranks = {"accepted": 0, "unreviewed": 1, "discarded": 2}
    return sorted(changes, key=lambda one: (ranks[one.change.status], not one.said))


def _merged(into: _Reviewed, folded: _Reviewed, merge: Merge) -> _Reviewed:
    """The higher in rank gives its status and pictures. A discarded one gives only its id."""
    lead, other = _by_rank(into, folded)
    ids = (*into.change.merged, folded.change.id, *folded.change.merged)
    change = replace(lead.change, id=into.change.id, merged=ids)
    if other.change.status == "discarded":
        return _Reviewed(change, lead.said)
    accepted = merge.keeps_accepted and change.status == "accepted"
    joined = _Reviewed(_joined(change, other.change, as_seen=accepted))
    return reduce(_Reviewed.described, (*other.said, *lead.said), joined)


def _joined(lead: Change, other: Change, *, as_seen: bool) -> Change:
    """At the better known of the two positions, unless `lead` has a good one to stay `as_seen`."""
    placed = min((lead, other), key=lambda change: change.position_error_m or np.inf)
    placed = lead if as_seen and lead.position == "triangulated" else placed
    pairs = tuple(dict.fromkeys(lead.pairs + other.pairs))
    swapped = {lead.direction, other.direction} == {"appeared", "removed"}
    replaced = swapped and (not as_seen or other.status == "accepted")
    return replace(
        lead.placed_as(placed),
        direction="altered" if replaced else lead.direction,
        confidence=max(lead.confidence, other.confidence),
        sightings=len(set(map(_frame_number, pairs))),
        pairs=pairs,
        linked=lead.linked and other.linked,
    )


def standing(changes: Iterable[Change]) -> list[Change]:
    return [change for change in changes if change.status != "discarded"]


def _frame_number(pair_id: str) -> int:
    """In the new pass. A closer look has its station's."""
    return int(pair_id.rpartition("-")[2])
