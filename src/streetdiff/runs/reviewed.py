"""A folder's pairs as their review leaves them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.detect.corrections import Review, Status
from streetdiff.panel.tables import write_csv
from streetdiff.runs.decisions import Decisions, applied, basis_of
from streetdiff.runs.folder import REPORT, SCORES, TABLES
from streetdiff.runs.index import INDEX, ComparedPair, compared_pairs, read_index
from streetdiff.wording import count, listed

REVIEW_TABLE = "review.csv"
MODEL_LABELLED = "model-labelled"
REVIEWED = "reviewed"
REVIEWED_SCORES = "scores_reviewed.parquet"

_LAST = -1
"""In place of a month. Two folders without dates make one step, which ends at the last visit."""
_STATES = {"status": "str", "edited": bool, "change_point": "boolean", "set_aside": bool}


@dataclass(frozen=True)
class ReviewedPair:
    pair: ComparedPair
    """With the corrected comparison, and its verdict."""
    review: Review | None
    """None if the pair was never compared."""
    set_aside: bool
    """It has decisions, but all were made on another detection."""

    @property
    def status(self) -> Status:
        return self.review.status if self.review else "unreviewed"

    @property
    def labels(self) -> str:
        return "reviewed" if self.status == "accepted" else MODEL_LABELLED


def reviewed_pairs(root: Path, ids: Iterable[str] | None = None) -> Iterator[ReviewedPair]:
    """As `compared_pairs`, with every decision applied."""
    decided = Decisions(root).by_pair()
    for pair in compared_pairs(root, ids):
        entries = decided.get(pair.id, [])
        if pair.comparison is None:
            yield ReviewedPair(pair, None, bool(entries))
            continue
        set_aside = bool(entries) and basis_of(pair.comparison) not in {e.basis for e in entries}
        review = applied(entries, pair.comparison)
        found = review.corrected
        corrected = replace(pair, comparison=found, verdict=found.verdict, reason=found.reason)
        yield ReviewedPair(corrected, review, set_aside)


def states(root: Path) -> pd.DataFrame:
    """The folder's index, with each pair's `status`, `edited`, `change_point` and `set_aside`."""
    index, decided = read_index(root), Decisions(root).by_pair()
    rows = {}
    for pair in compared_pairs(root, index["id"][index["id"].isin(decided)]):
        entries, found = decided[pair.id], pair.comparison
        if found and basis_of(found) in {entry.basis for entry in entries}:
            review = applied(entries, found)
            rows[pair.id] = review.status, review.edited, review.change_point, False
        else:
            rows[pair.id] = "unreviewed", False, None, True
    untouched = "unreviewed", False, None, False
    known = [rows.get(name, untouched) for name in index["id"]]
    return index.join(pd.DataFrame(known, columns=list(_STATES)).astype(_STATES))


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
    if not Decisions(root).path.exists():
        return None
    rows = states(root)
    return set_aside_message(rows["id"][rows["set_aside"]])


def write_states(path: Path, rows: pd.DataFrame) -> pd.DataFrame:
    """Write the columns of `states` that say what the review did, and return them."""
    shown = rows.filter(["id", "standpoint", "before_date", "after_date", *_STATES])
    shown = shown.astype({"change_point": "Int64"})
    write_csv(path, shown)
    return shown


def review_notes(root: Path) -> list[str]:
    """For a study that has just been run again: what became of its review."""
    if not (root / INDEX).is_file():
        return []
    notes = list(filter(None, [review_note(root)]))
    if reviewed_scores(root) is not None:
        notes.append(f"The analysis under the review's change points is in {REVIEWED}/{REPORT}.")
    return notes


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
