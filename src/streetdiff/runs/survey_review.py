"""A survey under the decisions of its review: its things, and the status of each asset."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Annotated, Literal, TypeAlias

from pydantic import Field

from streetdiff.detect.corrections import Status
from streetdiff.detect.detection import Direction
from streetdiff.errors import InputError
from streetdiff.places import persistence
from streetdiff.places.assets import LIKELY_FROM
from streetdiff.places.histories import presences_of
from streetdiff.runs.review_log import Entry, ReviewLog
from streetdiff.runs.survey import Asset, Change, Place, Survey, Thing, View, Visit, doubted

AssetStatus: TypeAlias = Literal["present", "gone", "altered", "not_seen"]


@dataclass(frozen=True)
class Judge:
    """Of the thing's change that ends at `drive` or, with none, of the thing itself."""

    id: str
    status: Status
    drive: int | None = None
    action: Literal["judge"] = "judge"


@dataclass(frozen=True)
class Describe:
    """What is None stays as it is, and an empty `kind` is no kind."""

    id: str
    label: str | None = None
    kind: str | None = None
    direction: Direction | None = None
    drive: int | None = None
    """Where the change that gets the direction ends."""
    action: Literal["describe"] = "describe"


@dataclass(frozen=True)
class Merge:
    id: str
    into: str
    as_accepted: bool = True
    """Whether an accepted change keeps its place and direction."""
    action: Literal["merge"] = "merge"


@dataclass(frozen=True)
class Part:
    """Undoes the merges into a thing."""

    id: str
    action: Literal["part"] = "part"


@dataclass(frozen=True)
class Move:
    id: str
    lat: float
    lon: float
    action: Literal["move"] = "move"


@dataclass(frozen=True)
class Add:
    id: str
    thing: Thing
    asset: str | None = None
    """The asset that it is, if the reviewer says so."""
    action: Literal["add"] = "add"


@dataclass(frozen=True)
class Match:
    """The asset is that thing, or none of them."""

    id: str | None
    asset: str
    action: Literal["match"] = "match"


@dataclass(frozen=True)
class Settle:
    """An asset's status, until a drive after `drive` sees its place. `id` is its thing's."""

    id: str | None
    asset: str
    status: AssetStatus
    drive: int
    action: Literal["settle"] = "settle"


@dataclass(frozen=True)
class Clear:
    """Withdraws all that was decided of a thing and of an asset, except that it was added."""

    id: str | None
    asset: str | None = None
    action: Literal["clear"] = "clear"


Decision: TypeAlias = Annotated[
    Judge | Describe | Merge | Part | Move | Add | Match | Settle | Clear,
    Field(discriminator="action"),
]


def log_of(root: Path) -> ReviewLog[Decision]:
    return ReviewLog(root, "survey", Decision)


def concerned(root: Path) -> set[str]:
    """The ids of the things in any decision, even one that is undone and may yet be redone."""
    log = log_of(root)
    return _ids(entry.decision for entry in (*log.entries(), *log.redoable()))


@dataclass(frozen=True)
class Listing:
    """A row of the updated register."""

    status: AssetStatus | Literal["new"]
    asset: Asset | None
    row: int | None
    """The asset's place in the inventory. A `new` thing has neither."""
    thing: Thing | None
    visits: tuple[Visit, ...]
    reviewed: bool
    may_be: str | None = None
    """Of a `new` thing: an asset near it that was not found."""

    @property
    def views(self) -> tuple[View | None, View | None]:
        """The pictures that show its status: of before, if that matters, and the latest."""
        change = self.thing.change if self.thing else None
        if change and change.status != "discarded" and self.status not in ("present", "not_seen"):
            return change.before, change.after
        views = [visit.view for visit in self.visits if visit.view]
        shown = self.thing.view if self.thing else None
        if shown and self.status in ("present", "new"):
            return None, shown
        before, latest = shown or next(iter(views), None), next(reversed(views), None)
        return before if before != latest else None, latest


class SurveyReview:
    """Each decision is saved at once."""

    def __init__(self, root: Path, survey: Survey) -> None:
        self.root, self.survey, self._log = root, survey, log_of(root)
        self._replay()

    @property
    def things(self) -> dict[str, Thing]:
        """By id. One that a person decided about stays, even if a later run misses it."""
        return self._state.things

    @property
    def changed(self) -> list[Thing]:
        """The things with a change, the likeliest first. Discarded ones are included."""
        ranked = [
            (-one.change.confidence, one.id, one) for one in self.things.values() if one.change
        ]
        return [thing for *_, thing in sorted(ranked)]

    @property
    def standing(self) -> list[Thing]:
        return [thing for thing in self.changed if thing.review != "discarded"]

    @property
    def listings(self) -> list[Listing]:
        """The inventory's rows in their order, and then what is `new`."""
        return self._state.listings

    def corrected(self, thing: Thing | None, asset: Asset | None = None) -> bool:
        """Whether a person has done more than accept or discard."""
        things, assets = self._state.corrected
        return bool((thing and thing.id in things) or (asset and asset.id in assets))

    def decide(self, decision: Decision) -> Decision:
        """Returns what was saved. Of two merged, the one that the review ranks higher stays."""
        added = {decision.id} if isinstance(decision, Add) else set()
        if missing := _ids([decision]) - set(self.things) - added:
            raise InputError(f"There is no change {missing.pop()}.")
        if isinstance(decision, Merge):
            if decision.id == decision.into:
                raise InputError("A change cannot be merged into itself.")
            lead, other = self._state.ranked(decision.into, decision.id)
            decision = Merge(other, lead)
        self._log.add(decision.id or getattr(decision, "asset", ""), "", decision)
        self._replay()
        return decision

    def undo(self) -> Decision:
        return self._retrace(self._log.undoable(), "undo")

    def redo(self) -> Decision:
        return self._retrace(self._log.redoable(), "redo")

    def _retrace(self, entries: Sequence[Entry[Decision]], way: str) -> Decision:
        if not entries:
            raise InputError(f"There is nothing to {way}.")
        self._log.set_undone(entries[0], way == "undo")
        self._replay()
        return entries[0].decision

    def _replay(self) -> None:
        decisions = _in_force(entry.decision for entry in self._log.entries())
        self.begun = bool(decisions)
        self._state = _State(self.survey, decisions)


def _ids(decisions: Iterable[Decision]) -> set[str]:
    named = ((one.id, one.into if isinstance(one, Merge) else None) for one in decisions)
    return {name for names in named for name in names if name}


def _in_force(decisions: Iterable[Decision]) -> list[Decision]:
    """Without what was cleared or parted."""
    kept: list[Decision] = []
    for decision in decisions:
        if isinstance(decision, Part | Clear):
            kept = [one for one in kept if not _withdraws(decision, one)]
        else:
            kept.append(decision)
    return kept


def _withdraws(later: Part | Clear, decision: Decision) -> bool:
    match decision:
        case Merge(into=into):
            return into == later.id
        case Match(asset=asset) | Settle(asset=asset):
            return isinstance(later, Clear) and asset == later.asset
        case _:
            return isinstance(later, Clear) and decision.id == later.id and decision.action != "add"


@dataclass
class _State:
    """What a list of decisions makes of a survey."""

    survey: Survey
    decisions: Sequence[Decision]
    _said: dict[str, list[Describe]] = field(default_factory=dict)
    """What a person said of each thing, which outweighs the model through any merge."""
    _settled: dict[str, Settle] = field(default_factory=dict)

    def __post_init__(self) -> None:
        wanted = _ids(self.decisions)
        earlier = (thing for thing in self.survey.earlier if thing.id in wanted)
        self.things = {thing.id: thing for thing in (*self.survey.things, *earlier)}
        self._listed = {asset.id for asset in self.survey.assets}
        self._asset_of = {asset.thing: asset.id for asset in self.survey.assets if asset.thing}
        for decision in self.decisions:
            self._apply(decision)
        for name in wanted & set(self.things):
            self.things[name] = _with_visits_as_reviewed(self.things[name], self.survey)

    @cached_property
    def corrected(self) -> tuple[set[str], set[str]]:
        """The ids of things, and of assets."""
        edits = [one for one in self.decisions if not isinstance(one, Judge | Settle)]
        assets = {one.asset for one in edits if isinstance(one, Match)}
        return _ids(edits), assets | self._overruled

    @cached_property
    def listings(self) -> list[Listing]:
        thing_of = {asset: self.things.get(thing) for thing, asset in self._asset_of.items()}
        assets = enumerate(self.survey.assets)
        return [
            *(self._listing(row, one, thing_of.get(one.id)) for row, one in assets),
            *self._new(),
        ]

    def ranked(self, *names: str) -> list[str]:
        """Accepted before unreviewed before discarded, then the described one, then as given."""
        ranks = {"accepted": 0, "unreviewed": 1, "discarded": 2}
        return sorted(names, key=lambda n: (ranks[self.things[n].review], n not in self._said))

    @property
    def _overruled(self) -> set[str]:
        """The assets whose status is not the model's."""
        found = {thing.id: thing for thing in self.survey.things} if self._settled else {}
        return {
            one.id
            for one in self.survey.assets
            if (settled := self._settled.get(one.id))
            for thing in [found.get(one.thing or "")]
            if _status(thing, (thing or one).visits) != settled.status
        }

    def _apply(self, decision: Decision) -> None:
        things = self.things
        match decision:
            case Add(name, thing, asset):
                things[name] = thing
                if asset:
                    self._apply(Match(name, asset))
            case Match(name, asset) if asset in self._listed and (name is None or name in things):
                kept = {thing: own for thing, own in self._asset_of.items() if own != asset}
                for loser in (asset, kept.get(name or "", "")):
                    self._settled.pop(loser, None)
                self._asset_of = kept | ({name: asset} if name else {})
            case Settle(name, asset):
                self._settled[asset] = decision
                if name in things:
                    things[name] = _as_settled(things[name], decision, self.survey)
            case Judge(name, status, drive) if name in things:
                things[name] = _judged(things[name], status, drive)
            case Describe(name) if name in things:
                things[name] = described(things[name], decision)
                self._said.setdefault(name, []).append(decision)
            case Move(name, lat, lon) if name in things:
                things[name] = replace(things[name], place=_moved(things[name].place, lat, lon))
            case Merge(name, into) if name in things and into in things:
                self._merge(decision)

    def _merge(self, merge: Merge) -> None:
        """The higher in rank gives its status and pictures. A discarded one gives only its id."""
        names = self.ranked(merge.into, merge.id)
        lead, other = (self.things[name] for name in names)
        said, other_said = (self._said.pop(name, []) for name in names)
        ids = (*self.things[merge.into].merged, merge.id, *self.things.pop(merge.id).merged)
        thing = replace(lead, id=merge.into, merged=ids)
        if other.review != "discarded":
            as_seen = merge.as_accepted and lead.review == "accepted"
            said = [*other_said, *said]
            thing = reduce(described, said, _joined(thing, other, self.survey, as_seen=as_seen))
        self.things[merge.into] = thing
        self._said |= {merge.into: said} if said else {}
        if asset := self._asset_of.pop(merge.id, None):
            self._asset_of.setdefault(merge.into, asset)

    def _listing(self, row: int, asset: Asset, thing: Thing | None) -> Listing:
        visits, order = thing.visits if thing else asset.visits, self.survey.order
        if not (settled := self._settled.get(asset.id)):
            return Listing(_status(thing, visits), asset, row, thing, visits, reviewed=False)
        then = tuple(visit for visit in visits if order[visit.drive] <= order[settled.drive])
        since = visits[len(then) :]
        if not thing and _status(None, then) == "gone" != settled.status:
            # The model has misread this spot once, and is likely to go on doing so.
            since = tuple(replace(visit, presence="not_seen") for visit in since)
        visits = _as_told(then, settled.status) + since
        status = _status(thing, visits)
        if (
            all(visit.presence == "not_seen" for visit in since)
            or status == settled.status == "gone"
        ):
            return Listing(settled.status, asset, row, thing, visits, reviewed=True)
        return Listing(status, asset, row, thing, visits, reviewed=False)

    def _new(self) -> Iterator[Listing]:
        kinds = {asset.kind for asset in self.survey.assets} - {None}
        found = {*self._asset_of.values(), *self._settled}
        lost = {one.stray: one.id for one in self.survey.assets if one.id not in found}
        for thing in self.things.values():
            accepted = thing.review == "accepted"
            seen = [visit.presence for visit in thing.visits if visit.presence != "not_seen"]
            # One frame places a thing too roughly to tell that the register lacks it.
            likely = (
                thing.confidence >= LIKELY_FROM
                and thing.place
                and thing.place.position != "estimated"
            )
            if (
                thing.kind in kinds
                and thing.id not in self._asset_of
                and thing.place
                and thing.review != "discarded"
                and seen[-1:] == ["present"]
                and (accepted or likely or thing.change)
            ):
                yield Listing("new", None, None, thing, thing.visits, accepted, lost.get(thing.id))


def _status(thing: Thing | None, visits: Sequence[Visit]) -> AssetStatus:
    """What was seen to be gone stays so. What was there is not `present` once it is hidden."""
    if thing and thing.status == "discarded":
        return "not_seen"
    presences = [visit.presence for visit in visits]
    if [presence for presence in presences if presence != "not_seen"][-1:] == ["absent"]:
        return "gone"
    if presences[-1:] != ["present"]:
        return "not_seen"
    change = thing.change if thing else None
    altered = change and change.direction == "altered" and change.status != "discarded"
    return "altered" if altered else "present"


def _as_told(visits: tuple[Visit, ...], status: AssetStatus) -> tuple[Visit, ...]:
    """The last one showed what the reviewer says, so the asset's dates follow its status."""
    if not visits or status == "not_seen":
        return visits
    return *visits[:-1], replace(visits[-1], presence="absent" if status == "gone" else "present")


def lasted(thing: Thing, survey: Survey) -> persistence.Status:
    """Of its latest change. One that undoes the change before it says how long that one held."""
    standing = [change for change in thing.changes if change.status != "discarded"]
    *earlier, last = standing or thing.changes
    seen = [survey.order[one.drive] for one in thing.visits if one.presence != "not_seen"]
    ended = survey.order[last.after.drive]
    if earlier and {earlier[-1].direction, last.direction} == {"appeared", "removed"}:
        held = sum(survey.order[earlier[-1].after.drive] <= place < ended for place in seen)
        return persistence.Status.ENDED if held > 1 else persistence.Status.TEMPORARY
    return (
        persistence.Status.LASTING
        if max(seen, default=0) > ended
        else persistence.Status.UNCONFIRMED
    )


def _judged(thing: Thing, status: Status, drive: int | None) -> Thing:
    if drive is None:
        return replace(thing, status=status)
    changes = (
        replace(one, status=status) if one.after.drive == drive else one for one in thing.changes
    )
    return replace(thing, changes=tuple(changes))


def _as_settled(thing: Thing, settle: Settle, survey: Survey) -> Thing:
    """An asset's status is also a verdict on the last change of its thing that was known then."""
    known = [c for c in thing.changes if survey.order[c.after.drive] <= survey.order[settle.drive]]
    if not known or (known[-1].direction == "appeared" and settle.status != "present"):
        return thing
    means = {"appeared": "present", "removed": "gone", "altered": "altered"}[known[-1].direction]
    return _judged(
        thing, "accepted" if means == settle.status else "discarded", known[-1].after.drive
    )


def described(thing: Thing, words: Describe) -> Thing:
    """A label that only repeated the kind follows it."""
    unnamed = words.kind if thing.label == thing.kind else None
    changes = (
        replace(one, direction=words.direction)
        if words.direction and one.after.drive == words.drive
        else one
        for one in thing.changes
    )
    return replace(
        thing,
        label=" ".join((words.label or "").split()) or unnamed or thing.label,
        kind=thing.kind if words.kind is None else words.kind or None,
        changes=tuple(changes),
    )


def _moved(place: Place | None, lat: float, lon: float) -> Place:
    """A line keeps its shape."""
    line, (from_lat, from_lon) = (place.line, place.point) if place else ([(0.0, 0.0)], (0.0, 0.0))
    points = ((lat + a - from_lat, (lon + b - from_lon + 180) % 360 - 180) for a, b in line)
    return Place(tuple((round(a, 7), round(b, 7)) for a, b in points), "moved", None)


def _joined(lead: Thing, other: Thing, survey: Survey, *, as_seen: bool) -> Thing:
    """At the better known of the two places, unless `lead` has a good one to stay `as_seen`."""
    places = [thing.place for thing in (lead, other) if thing.place]
    place = min(places, key=lambda one: one.error_m or 0, default=None)
    if as_seen and lead.place and lead.place.position in ("triangulated", "moved"):
        place = lead.place
    changes = {change.after.drive: change for change in other.changes}
    for own in lead.changes:
        changes[own.after.drive] = _as_one(own, changes.get(own.after.drive, own), as_seen=as_seen)
    ranks = {"not_seen": 0, "absent": 1, "present": 2}
    every = sorted((*other.visits, *lead.visits), key=lambda visit: ranks[visit.presence])
    visits = {visit.drive: visit for visit in every}
    return replace(
        lead,
        place=place,
        confidence=max(lead.confidence, other.confidence),
        sightings=max(lead.sightings, other.sightings),
        visits=tuple(visits[drive] for drive in survey.order if drive in visits),
        changes=tuple(changes[drive] for drive in survey.order if drive in changes),
    )


def _as_one(lead: Change, other: Change, *, as_seen: bool) -> Change:
    """One thing gone and another come in its place is one that was altered."""
    swapped = {lead.direction, other.direction} == {"appeared", "removed"}
    replaced = swapped and (not as_seen or other.status == "accepted")
    direction = "altered" if replaced else lead.direction
    return replace(lead, direction=direction, confidence=max(lead.confidence, other.confidence))


def _with_visits_as_reviewed(thing: Thing, survey: Survey) -> Thing:
    """Each change says what its two drives showed. If it is false, the empty place was not seen."""
    visits = {visit.drive: visit for visit in thing.visits}
    for change in thing.changes:
        views = change.before, change.after
        for view, presence in zip(views, presences_of(change.direction), strict=True):
            visits[view.drive] = Visit(view.drive, presence, view)
    ordered = tuple(visits[drive] for drive in survey.order if drive in visits)
    false = (change for change in thing.changes if change.status == "discarded")
    return replace(thing, visits=reduce(doubted, false, ordered))
