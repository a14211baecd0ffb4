"""A study's analysis under the change points that its review gives, with no model."""

import shutil
from pathlib import Path

import pandas as pd

from streetdiff.panel.tables import write_parquet
from streetdiff.workflows.analysis.analyze import AnalyzeResult, analyze
from streetdiff.workflows.analysis_folder import REPORT, SCORES, TABLES
from streetdiff.workflows.folder import read_manifest
from streetdiff.workflows.masks.compared import INDEX
from streetdiff.workflows.masks.decisions import Decisions
from streetdiff.workflows.masks.reviewed import standing_note, states

REVIEWED = "reviewed"
REVIEWED_SCORES = "scores_reviewed.parquet"

_LAST = -1
"""In place of a month. Two folders without dates make one step, which ends at the last visit."""


def review_notes(root: Path) -> list[str]:
    """For a study that has just been run again: what became of its review."""
    if not (root / INDEX).is_file():
        return []
    notes = list(filter(None, [standing_note(root)]))
    if reviewed_scores(root) is not None:
        notes.append(f"The analysis under the review's change points is in {REVIEWED}/{REPORT}.")
    return notes


def reanalyse(root: Path) -> AnalyzeResult | None:
    """Write the analysis to reviewed/. With no label from a review, remove an earlier one.

    The study's own report keeps its own labels. A few reviewed steps make a panel labelled and
    leave it almost no controls, which would empty that report's measure of the noise.
    """
    table, out = root / TABLES / REVIEWED_SCORES, root / REVIEWED
    if (scores := reviewed_scores(root)) is not None:
        write_parquet(table, scores)
        return analyze(table, out=out)
    if table.exists():
        table.unlink()
        if read_manifest(out):
            shutil.rmtree(out)
    return None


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
