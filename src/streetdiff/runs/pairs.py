"""A folder's compared pairs: what the record keeps of them, and how the review leaves them.

Each comparison is kept once, in store/comparisons.sqlite. The record and the review log refer to it
by its address there.
"""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.detect.comparison import Comparison, Sight
from streetdiff.detect.corrections import Decision, Judge, Review, Status
from streetdiff.detect.detection import ChangedObject, Verdict
from streetdiff.detect.masks import is_unnamed
from streetdiff.engine.paths import shown
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.engine.store import Codec, Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile, Picture, reading
from streetdiff.imagery.pixels import Rgb
from streetdiff.panel.frames import ATTRIBUTION_COLUMNS
from streetdiff.panel.pairs import SIDES, Pair
from streetdiff.panel.tables import LAT, LON, Column, TableSource, read_table
from streetdiff.results import Failure, RunLog
from streetdiff.runs.folder import COMPARISONS, earlier_record, read_manifest
from streetdiff.runs.review_log import Entry, ReviewLog
from streetdiff.runs.threshold import Calibration
from streetdiff.vlm.client import Vlm
from streetdiff.wording import count, listed

KINDS = ("compare", "annotate", "study", "demo", "refresh")
"""The commands whose folders can hold pairs."""
MODEL_LABELLED, REVIEWED = "model-labelled", "reviewed"

FOUND = {
    "id": "str",
    "verdict": "str",
    "confidence": float,
    "objects": int,
    "changes": "str",
    "reason": "str",
    "common_view": float,
    "folder": "str",
    "before": "str",
    "after": "str",
}
"""The columns that every table of compared pairs has."""
SOURCES = {
    **dict.fromkeys(["address", "before_digest", "after_digest"], "str"),
    **dict.fromkeys(["lat", "lon"], float),
    **dict.fromkeys(["before_date", "after_date"], "datetime64[s]"),
}

_ABOUT = ["standpoint", "view", "before_date", "after_date", "lat", "lon", "role"]
_CREDITS = [f"{side}_{name}" for side in SIDES for name in ATTRIBUTION_COLUMNS]
_CORRECTED = ["verdict", "confidence", "objects", "changes", "reason"]
"""The columns that a review can alter."""
_STATES = {"status": "str", "edited": bool, "change_point": "boolean", "set_aside": bool}
_RANK = {"changed": 0, "cannot_tell": 1, "unchanged": 2}
_DISCARDED = "The review discarded this pair."


@dataclass(frozen=True)
class PairsRecord:
    """The part of a run's record that lists its pairs."""

    rows: pd.DataFrame
    """FOUND and what the input said of each pair, in the input's order. Paths start at the root."""
    sources: pd.DataFrame
    """SOURCES for the same rows: the `address` of the comparison, the photographs' digests, and the
    position and dates in their tags."""
    copies: Mapping[str, str] = field(default_factory=dict)
    """Photographs that the run itself put in the folder: for each path, its key in the results."""
    named_by: str | None = None
    """The VLM that named the objects."""
    named_locally: bool = False
    phrases: tuple[str, ...] = ()
    """Of `look_for`."""
    columns: pd.DataFrame | None = None
    """The input table's own columns, as text, for the same rows."""
    by: str | None = None
    areas: pd.Series | None = None
    """These polygons, or else the column `by`, are the groups of the run's rates."""

    def at(self, places: pd.DataFrame | None) -> "PairsRecord":
        """With what the input's table of pairs says of each one's place, dates and credits."""
        rows = self.rows[list(FOUND)]
        return replace(self, rows=rows if places is None else with_places(rows, places))


@dataclass(frozen=True)
class Course:
    """How a run went."""

    failures: tuple[Failure, ...] = ()
    stopped: str | None = None
    warnings: tuple[str, ...] = ()
    vlm_calls: int = 0
    calibration: Calibration | None = None

    @classmethod
    def of(cls, log: RunLog, vlm: Vlm | None, calibration: Calibration | None) -> "Course":
        warnings, calls = (tuple(vlm.warnings), vlm.calls) if vlm else ((), 0)
        return cls(log.failures, log.stopped, warnings, calls, calibration)

    @property
    def causes(self) -> list[tuple[str, str]]:
        return [(failure.item, failure.cause) for failure in self.failures]

    @property
    def summary(self) -> dict[str, Any]:
        counts = {"failed": len(self.failures), "vlm_calls": self.vlm_calls}
        return counts | (self.calibration.summary if self.calibration else {})


@dataclass(frozen=True)
class CompareRecord:
    """The record of `compare` and `annotate`. Those of `study` and `refresh` begin alike."""

    pairs: PairsRecord | None
    course: Course


@dataclass(frozen=True)
class Compared:
    """A comparison as it is stored, and as detection.json shows it."""

    key: str | None
    """Of the photographs, the settings and the VLM. None if the VLM failed."""
    comparison: Comparison
    photographs: tuple[str, str] | None = None
    """Their digests, if they are known."""

    @staticmethod
    def from_json(text: str) -> "Compared":
        return _COMPARED.load(text)

    def keep(self, store: Store) -> str:
        """Returns its address."""
        text = _COMPARED.dump(self)
        store.put(address := self.key or content_key(text), text)
        return address

    @staticmethod
    def at(address: str | None, store: Store) -> "Compared | None":
        with suppress(ValueError):  # A garbled one is computed again by the next run.
            if address and (text := store.get(address)):
                return Compared.from_json(text)
        return None


_COMPARED = Codec[Compared](Compared)


@dataclass(frozen=True)
class RecordedPhoto(PhotoFile):
    """A photograph as it was compared. One that has been exchanged since cannot be loaded."""

    recorded: str

    @cached_property
    def digest(self) -> str:
        return self.recorded

    def load(self) -> Rgb:
        with reading(self.path):
            if file_digest(self.path) != self.recorded:
                raise ItemError(f"{self.path}: it is not the photograph that was compared.")
        return super().load()


@dataclass(frozen=True)
class ComparedPair:
    id: str
    folder: Path
    before: PhotoFile
    after: PhotoFile
    verdict: Verdict
    reason: str
    comparison: Comparison | None
    """None if a photograph could not be read, or if the run stopped before this pair."""
    address: str | None = None
    standpoint: str | None = None
    view: str | None = None
    before_date: pd.Timestamp | None = None
    after_date: pd.Timestamp | None = None
    lat: float | None = None
    lon: float | None = None
    """Of the after photograph."""
    role: str | None = None
    """In a labelled study: control, change or neither."""

    @property
    def sights(self) -> list[Sight]:
        """Each detection with its pictures and cameras: one, or one per view of two panoramas."""
        return list(self.comparison.sights(self.before, self.after)) if self.comparison else []


@dataclass(frozen=True)
class ReviewedPair:
    pair: ComparedPair
    """With the corrected comparison, and its verdict."""
    review: Review | None
    """None if the pair was never compared."""
    set_aside: bool
    """It has decisions, but all were made on another detection."""
    status: Status = "unreviewed"

    @classmethod
    def of(cls, pair: ComparedPair, entries: Sequence[Entry[Decision]]) -> "ReviewedPair":
        basis = entries and basis_of(pair.comparison)
        valid = [entry.decision for entry in entries if entry.basis == basis]
        set_aside = bool(entries) and not valid
        if pair.comparison is None:
            status = valid[-1].status if valid and isinstance(valid[-1], Judge) else "unreviewed"
            return cls(pair, None, set_aside, status)
        review = Review.of(pair.comparison, valid)
        found = review.corrected
        corrected = replace(pair, comparison=found, verdict=found.verdict, reason=found.reason)
        return cls(corrected, review, set_aside, review.status)

    @property
    def edited(self) -> bool:
        return bool(self.review and self.review.edited)

    @property
    def labels(self) -> str:
        return REVIEWED if self.status == "accepted" else MODEL_LABELLED

    @property
    def found(self) -> dict[str, Any]:
        """The columns of changes.csv that a correction can alter."""
        row = found_in(self.pair.comparison, self.pair.reason) | {"verdict": self.pair.verdict}
        return {name: row[name] for name in _CORRECTED}


def basis_of(comparison: Comparison | None) -> str:
    """Names what a person was shown. Stored decisions carry it, so its recipe must not change.

    Objects' names are left out, so that another VLM voids nothing. The common view and the
    alignment are in, because they move when a photograph is exchanged.
    """
    if comparison is None:  # Such a pair can still be discarded.
        return "none"
    shown = [
        (
            [(o.id, o.mask_class, o.direction, o.bbox, o.bbox_before) for o in one.objects],
            round(one.common_view * 1e4),
            [round(value * 100) for value in one.before_to_after or ()],
            bool(one.obstacle),
        )
        for one in comparison.detections
    ]
    return content_key(shown)[:16]


class Decisions:
    """The review log's two topics about pairs: the decisions, and what each reviewer saw.

    A decision about another detection waits, and counts if that returns.
    """

    def __init__(self, root: Path) -> None:
        self.log: ReviewLog[Decision] = ReviewLog(root, "pairs", Decision)
        self.seen: ReviewLog[str | None] = ReviewLog(root, "seen", str | None)
        """The address of the comparison that a pair keeps through reruns, or None to let it go."""

    def add(self, pair: ComparedPair, decision: Decision) -> None:
        self.hold(pair.id, pair.address)
        self.log.add(pair.id, basis_of(pair.comparison), decision)

    def held(self, pair: str) -> str | None:
        return entries[-1].decision if (entries := self.seen.about(pair)) else None

    def hold(self, pair: str, address: str | None) -> None:
        if address and self.held(pair) != address:
            self.seen.add(pair, "", address)

    def let_go(self, pairs: Collection[str]) -> None:
        for pair in self.bases().keys() & pairs:
            if self.held(pair):
                self.seen.add(pair, "", None)

    def bases(self) -> dict[str, set[str]]:
        """For each pair with decisions, the `basis_of` each detection that they were made on."""
        decided = self.log.by_subject().items()
        return {pair: {entry.basis for entry in entries} for pair, entries in decided}


class PairResults:
    """The pairs of a finished run, read with no model and no photograph."""

    def __init__(self, root: str | os.PathLike[str], record: PairsRecord | None = None) -> None:
        """`record` spares reading it again."""
        self.root = Path(root)
        if (record := record or recorded_pairs(self.root)) is None:
            raise InputError(
                f"{root} holds no compared pairs. Give the --out of a finished compare or study."
            )
        self.record, self.rows = record, record.rows
        self.decisions = Decisions(self.root)

    def compared(self, ids: Iterable[str] | None = None) -> Iterator[ComparedPair]:
        """Stream them as the detector left them, in the order of `ids` or else of the input."""
        rows = self.described if ids is None else self.described.loc[list(ids)]
        with self.comparisons() as store:
            for values in rows.itertuples(index=False):
                row = dict(zip(rows.columns, values, strict=True))
                row = {name: value for name, value in row.items() if pd.notna(value)}
                stored = Compared.at(row.get("address"), store)
                before, after = (self._photo(row[s], row.get(f"{s}_digest")) for s in SIDES)
                yield ComparedPair(
                    row["id"],
                    self.root / row["folder"],
                    before,
                    after,
                    row["verdict"],
                    row["reason"],
                    stored.comparison if stored else None,
                    **{name: row[name] for name in ("address", *_ABOUT) if name in row},
                )

    def reviewed(self, ids: Iterable[str] | None = None) -> Iterator[ReviewedPair]:
        """As `compared`, with every decision applied."""
        decided = self.decisions.log.by_subject()
        for pair in self.compared(ids):
            yield ReviewedPair.of(pair, decided.get(pair.id, []))

    def decided(self) -> Iterator[ReviewedPair]:
        """Only the pairs that have decisions."""
        ids = self.rows["id"]
        return self.reviewed(ids[ids.isin(self.decisions.log.by_subject())])

    def states(self) -> pd.DataFrame:
        """The rows, with each pair's `status`, `edited`, `change_point` and `set_aside`."""
        said = {
            one.pair.id: (
                one.status,
                one.edited,
                one.review and one.review.change_point,
                one.set_aside,
            )
            for one in self.decided()
        }
        known = [said.get(name, ("unreviewed", False, None, False)) for name in self.rows["id"]]
        return self.rows.join(pd.DataFrame(known, columns=list(_STATES)).astype(_STATES))

    def changes(self) -> pd.DataFrame:
        """The rows of changes.csv. Once there is a review, they have its account too.

        `review` says what became of each pair. The `reviewed_` columns are the detector's own until
        a person corrects or discards the pair.
        """
        changes = likeliest_first(self.rows).reset_index(drop=True)
        for side in SIDES:
            changes[side] = changes[side].map(lambda path: shown(self.root / path, self.root))
        touched = (one for one in self.decided() if one.edited or one.status != "unreviewed")
        if not (said := {one.pair.id: _account(one) for one in touched}):
            return changes
        own = changes[_CORRECTED].assign(review="unreviewed").to_dict("records")
        rows = [said.get(name, row) for name, row in zip(changes["id"], own, strict=True)]
        account = pd.DataFrame(rows, columns=["review", *_CORRECTED])
        changes["review"] = account.pop("review")
        changes = changes.join(account.astype(changes.dtypes[_CORRECTED]).add_prefix("reviewed_"))
        if "labels" in changes:
            changes["labels"] = changes["labels"].mask(changes["review"] == "accepted", REVIEWED)
        return changes

    def set_aside_note(self) -> str | None:
        """What to tell of decisions that were made on another detection, if there are any."""
        if not (names := [one.pair.id for one in self.decided() if one.set_aside]):
            return None
        return (
            f"The decisions on {count(len(names), 'pair')} ({listed(names, limit=4)}) are set "
            "aside, because their photographs changed or they were detected again. Review again, "
            "or rerun with the earlier photographs and options to bring them back."
        )

    def comparisons(self) -> Store:
        return Store(self.root / COMPARISONS)

    @cached_property
    def described(self) -> pd.DataFrame:
        """By id. A table's position and dates win over those in the tags."""
        given = self.rows.filter([*FOUND, *_ABOUT])
        tags = self.record.sources
        if "lat" in given and "lon" in given:
            unplaced = given[["lat", "lon"]].isna().any(axis=1)
            given.loc[unplaced, ["lat", "lon"]] = tags.loc[unplaced, ["lat", "lon"]]
        else:
            given = given.drop(columns=["lat", "lon"], errors="ignore")
        return given.combine_first(tags).set_index("id", drop=False)

    def _photo(self, path: str, digest: str | None) -> PhotoFile:
        file = (self.root / path).resolve()
        return PhotoFile(file) if digest is None else RecordedPhoto(file, digest)


def recorded_pairs(root: Path) -> PairsRecord | None:
    """None unless `root` is the folder of a finished run that compared pairs."""
    kind = (read_manifest(root) or {}).get("kind")
    record = earlier_record(root, kind, CompareRecord) if kind in KINDS else None
    return record.pairs if record else None


def name_of(found: ChangedObject) -> str:
    """An object that no VLM or person has named goes by its kind."""
    return found.kind if found.kind and is_unnamed(found) else found.label


def described(found: ChangedObject) -> str:
    return f"{name_of(found)} {found.direction}"


def found_in(comparison: Comparison | None, otherwise: str) -> dict[str, Any]:
    """A pair's verdict and changes, as a row has them. `otherwise` is why it has no comparison."""
    lasting = comparison.lasting if comparison else []
    return {
        "verdict": comparison.verdict if comparison else "cannot_tell",
        "confidence": round(comparison.confidence, 3) if comparison else None,
        "objects": len(lasting),
        "changes": "; ".join(map(described, lasting)) or None,
        "reason": comparison.reason if comparison else otherwise,
        "common_view": round(comparison.common_view, 3) if comparison else None,
    }


def pictures_of(pair: Pair) -> dict[str, Picture]:
    return {"before": pair.before.picture, "after": pair.after.picture}


def digests_of(pair: Pair) -> tuple[str, str]:
    """May raise ItemError."""
    return pair.before.picture.digest, pair.after.picture.digest


def tags_of(before: Path, after: Path) -> dict[str, Any]:
    """The position and dates of SOURCES."""
    found: dict[str, Any] = {}
    for side, path in zip(SIDES, (before, after), strict=True):
        with suppress(ItemError):
            tags = read_metadata(path).columns
            found[f"{side}_date"] = tags.get("date")
            found |= {name: tags.get(name) for name in ("lat", "lon") if side == "after"}
    return found


def likeliest_first(rows: pd.DataFrame) -> pd.DataFrame:
    order = pd.DataFrame({"rank": rows["verdict"].map(_RANK), "doubt": -rows["confidence"]})
    return rows.loc[order.sort_values(["rank", "doubt"]).index]


def as_reviewed(changes: pd.DataFrame) -> pd.DataFrame:
    """The rows of changes.csv with any review's account first, and the `detector`'s beside it."""
    if "review" not in changes:
        return changes
    account = {name: changes[f"reviewed_{name}"] for name in _CORRECTED}
    return likeliest_first(changes.assign(detector=changes["verdict"], **account))


def _account(one: ReviewedPair) -> dict[str, Any]:
    if one.status == "discarded":
        return {"review": one.status, "verdict": one.status, "objects": 0, "reason": _DISCARDED}
    return {"review": "corrected" if one.status == "unreviewed" else one.status, **one.found}


def with_places(found: pd.DataFrame, places: pd.DataFrame) -> pd.DataFrame:
    return found.join(places.set_index("id").filter([*_ABOUT, *_CREDITS]), on="id")


def places_in(table: TableSource, encoding: str | None = None) -> pd.DataFrame:
    """The `id` of a table of pairs, and the columns of place, date and credit that it has."""
    dates = (Column(f"{side}_date", "date", advice="Write dates as 2019-03-04.") for side in SIDES)
    wanted = [Column("id", required=True), Column("standpoint"), Column("view"), *dates, LAT, LON]
    wanted += map(Column, _CREDITS)
    # `before` and `after` only help to find the header.
    rows = read_table(table, [*wanted, *map(Column, SIDES)], encoding=encoding).rows
    return rows.filter([column.name for column in wanted])
