"""A folder's pairs as their review leaves them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.detect.corrections import Judge, Review, Status
from streetdiff.engine.paths import shown
from streetdiff.engine.writer import Writer
from streetdiff.panel.pairs import SIDES
from streetdiff.panel.tables import write_table
from streetdiff.runs import index
from streetdiff.runs.decisions import Decisions, Entry, basis_or_none
from streetdiff.runs.folder import SCORES, TABLES
from streetdiff.runs.index import INDEX, ComparedPair, compared_pairs, read_index
from streetdiff.runs.overlays import described
from streetdiff.wording import count, listed

REVIEW_TABLE = "review.csv"
MODEL_LABELLED = "model-labelled"
REVIEWED = "reviewed"
REVIEWED_SCORES = "scores_reviewed.parquet"

_LAST = -1
"""In place of a month. Two folders without dates make one step, which ends at the last visit."""
_TO_DO = "unreviewed"
_DISCARDED = "The review discarded this pair."
_FOUND = ["verdict", "confidence", "objects", "changes", "reason"]
_STATES = {"status": "str", "edited": bool, "change_point": "boolean", "set_aside": bool}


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
    def of(cls, pair: ComparedPair, entries: Sequence[Entry]) -> "ReviewedPair":
        basis = entries and basis_or_none(pair.comparison)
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
        return "reviewed" if self.status == "accepted" else MODEL_LABELLED

    @property
    def found(self) -> dict[str, Any]:
        """The columns of changes.csv that a correction can alter."""
        comparison = self.pair.comparison
        lasting = comparison.lasting if comparison else []
        return {
            "verdict": self.pair.verdict,
            "confidence": round(comparison.confidence, 3) if comparison else None,
            "objects": len(lasting),
            "changes": "; ".join(map(described, lasting)) or None,
            "reason": self.pair.reason,
        }


def reviewed_pairs(root: Path, ids: Iterable[str] | None = None) -> Iterator[ReviewedPair]:
    """As `compared_pairs`, with every decision applied."""
    decided = Decisions(root).by_pair()
    for pair in compared_pairs(root, ids):
        yield ReviewedPair.of(pair, decided.get(pair.id, []))


def decided_pairs(root: Path) -> Iterator[ReviewedPair]:
    """Only the pairs that have decisions."""
    ids = read_index(root)["id"]
    return reviewed_pairs(root, ids[ids.isin(Decisions(root).by_pair())])


def states(root: Path) -> pd.DataFrame:
    """The folder's index, with each pair's `status`, `edited`, `change_point` and `set_aside`."""
    pairs = read_index(root)
    rows = {
        one.pair.id: (one.status, one.edited, one.review and one.review.change_point, one.set_aside)
        for one in decided_pairs(root)
    }
    untouched = "unreviewed", False, None, False
    known = [rows.get(name, untouched) for name in pairs["id"]]
    return pairs.join(pd.DataFrame(known, columns=list(_STATES)).astype(_STATES))


def write_changes(files: Writer, rows: pd.DataFrame) -> pd.DataFrame:
    """Write the index and changes.csv, and return the rows of the latter."""
    write_table(files, files.root / INDEX, rows)
    changes = _with_review(files.root, index.likeliest_first(rows).reset_index(drop=True))
    for side in SIDES:
        changes[side] = changes[side].map(lambda path: shown(files.root / path, files.root))
    write_table(files, files.root / index.CHANGES, changes)
    return changes


def _with_review(root: Path, changes: pd.DataFrame) -> pd.DataFrame:
    """Once there is a review, changes.csv has its account too.

    `review` says what became of each pair. The `reviewed_` columns are the detector's own until a
    person corrects or discards the pair.
    """
    said = {
        one.pair.id: _account(one)
        for one in decided_pairs(root)
        if one.edited or one.status != _TO_DO
    }
    if not said:
        return changes
    own = changes[_FOUND].assign(review=_TO_DO).to_dict("records")
    rows = [said.get(name, row) for name, row in zip(changes["id"], own, strict=True)]
    account = pd.DataFrame(rows, columns=["review", *_FOUND])
    changes["review"] = account["review"]
    changes = changes.join(account[_FOUND].astype(changes.dtypes[_FOUND]).add_prefix("reviewed_"))
    if "labels" in changes:
        changes["labels"] = changes["labels"].mask(changes["review"] == "accepted", REVIEWED)
    return changes


def as_reviewed(changes: pd.DataFrame) -> pd.DataFrame:
    """The rows of changes.csv with any review's account first, and the `detector`'s beside it."""
    if "review" not in changes:
        return changes
    account = {name: changes[f"reviewed_{name}"] for name in _FOUND}
    return index.likeliest_first(changes.assign(detector=changes["verdict"], **account))


def _account(one: ReviewedPair) -> dict[str, Any]:
    if one.status == "discarded":
        return {"review": one.status, "verdict": one.status, "objects": 0, "reason": _DISCARDED}
    return {"review": "corrected" if one.status == _TO_DO else one.status, **one.found}


def set_aside_message(ids: Iterable[str]) -> str | None:
    names = list(ids)
    if not names:
        return None
    return (
        f"The decisions on {count(len(names), 'pair')} ({listed(names, limit=4)}) are set aside, "
        "because their photographs changed or they were detected again. Review again, or rerun "
        "with the earlier photographs and options to bring them back."
    )


def review_note(root: Path) -> str | None:
    """For a command that has just rewritten `root`: what became of its review, if anything did."""
    if not (Decisions(root).path.exists() and (root / INDEX).is_file()):
        return None
    return set_aside_message(one.pair.id for one in decided_pairs(root) if one.set_aside)


def write_states(files: Writer, rows: pd.DataFrame) -> pd.DataFrame:
    """Write the columns of `states` that say what the review did, and return them."""
    table = rows.filter(["id", "standpoint", "before_date", "after_date", *_STATES])
    table = table.astype({"change_point": "Int64"})
    write_table(files, files.root / REVIEW_TABLE, table)
    return table


def reviewed_scores(root: Path) -> pd.DataFrame | None:
    """The study's scores with the review's labels over its own. None if the review gave none."""
    if not ((root / TABLES / SCORES).is_file() and (root / INDEX).is_file()):
        return None
    if not Decisions(root).path.exists():
        return None
    labels = change_points(states(root))
    if labels.empty:
        return None
    scores = pd.read_parquet(root / TABLES / SCORES)
    month = _months(scores["date"])
    visits = month.groupby(scores["standpoint"])
    undated = _LAST in labels.index.get_level_values(1)
    step = month.mask(undated & (month == visits.transform("max")), _LAST)
    said = labels.reindex(pd.MultiIndex.from_arrays([scores["standpoint"], step]))
    given = scores.reindex(columns=["change_point"])["change_point"].astype("boolean")
    merged = said.set_axis(scores.index).fillna(given)
    # No step leads to a first visit. Its 0 shows that the blanks beside it mean "unknown".
    merged = merged.mask(merged.isna() & (month == visits.transform("min")), False)
    return scores.assign(change_point=merged)


def change_points(pairs: pd.DataFrame) -> pd.Series:
    """By standpoint and later month: true if any view says so, and false only if all do."""
    month = _months(pairs["after_date"]).fillna(_LAST)
    return pairs["change_point"].groupby([pairs["standpoint"], month]).any(skipna=False).dropna()


def _months(dates: pd.Series) -> pd.Series:
    dates = pd.to_datetime(dates)
    return (dates.dt.year * 12 + dates.dt.month).astype(float)
