"""A folder's pairs as their review leaves them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.detect.corrections import Review, Status
from streetdiff.panel.tables import write_csv
from streetdiff.report.wording import count, listed
from streetdiff.workflows.masks.compared import ComparedPair, compared_pairs, read_index
from streetdiff.workflows.masks.decisions import Decisions, applied, basis_of

REVIEW_TABLE = "review.csv"
MODEL_LABELLED = "model-labelled"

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
        "because the detection has changed since. Review again, or rerun with the earlier "
        "photographs and options to bring them back."
    )


def standing_note(root: Path) -> str | None:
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
