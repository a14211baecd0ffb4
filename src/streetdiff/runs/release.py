"""What a release holds for `analyze` and `rates` to start from, as plain tables and JSON."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from streetdiff.errors import InputError
from streetdiff.panel.layers import read_areas
from streetdiff.panel.scores import DECLARED, Scale, read_scores
from streetdiff.panel.tables import header_key
from streetdiff.panel.verdicts import read_verdicts
from streetdiff.runs.analysis import AnalysisOptions, AnalysisRecord
from streetdiff.runs.folder import MANIFEST, SCORES, TABLES, read_manifest
from streetdiff.runs.rates import RatesRecord
from streetdiff.stats.noise import Rung

RELEASED_SCORES, VERDICTS = f"{TABLES}/{SCORES}", f"{TABLES}/verdicts.parquet"
OWN_AREAS, TREATED = f"{TABLES}/areas.parquet", f"{TABLES}/treated.parquet"
"""The layers that the user gave, as they were read."""

_ROW, _SET_ASIDE = "source_row", "set_aside_for"
"""Columns of the released scores: the row's number in the user's table, and why it is unused."""


@dataclass(frozen=True)
class AnalysisEntry:
    options: AnalysisOptions
    scales: Mapping[str, Scale]
    instrument: str | None
    rungs: Sequence[Rung]
    failing: Sequence[str]
    validity: str | None

    @classmethod
    def of(cls, record: AnalysisRecord) -> "AnalysisEntry":
        scores = record.scores
        known = record.rungs, record.failing, record.validity
        return cls(record.options, scores.scales, scores.instrument, *known)


@dataclass(frozen=True)
class RatesEntry:
    by: str | None
    by_areas: bool
    periods: Sequence[int]
    blind: bool

    @classmethod
    def of(cls, record: RatesRecord) -> "RatesEntry":
        return cls(record.by, record.areas is not None, record.periods, record.blind)


@dataclass(frozen=True)
class Rerun:
    """The entry `rerun` of a release's manifest."""

    analysis: AnalysisEntry | None = None
    rates: RatesEntry | None = None


def scores_to_release(record: AnalysisRecord) -> pd.DataFrame:
    """An analysis keeps every column of the user's table. A release has those that it read."""
    options, rows = record.options, record.rows
    named = filter(None, [options.by, options.cluster, *options.covariates])
    keys = set(map(header_key, [*DECLARED, "path", "image", *record.scores.dimensions, *named]))
    used = rows[[name for name in rows if header_key(name) in keys]]
    return used.assign(**{_ROW: rows.index, _SET_ASIDE: record.scores.excluded})


def released_analysis(root: Path) -> AnalysisRecord | None:
    if (entry := _rerun(root).analysis) is None:
        return None
    options = entry.options
    scores = read_scores(
        root / RELEASED_SCORES,
        dimensions=list(entry.scales),
        scales=entry.scales,
        instrument=entry.instrument,
        by=options.by,
        covariates=options.covariates,
        cluster=options.cluster,
    )
    numbers = scores.table.rows[_ROW]
    rows = scores.table.rows.drop(columns=_ROW).set_axis(pd.Index(numbers).rename(None))
    excluded = rows.pop(_SET_ASIDE).dropna().astype("str").rename(None)
    table, misplaced = replace(scores.table, rows=rows), pd.Index(numbers[scores.misplaced])
    return AnalysisRecord(
        replace(scores, table=table, excluded=excluded, misplaced=misplaced),
        options,
        areas=read_areas(root / OWN_AREAS) if options.areas else None,
        rungs=entry.rungs,
        failing=entry.failing,
        validity=entry.validity,
    )


def released_rates(root: Path, by: str | None = None) -> RatesRecord | None:
    """By the release's own groups, or else by the column `by` of its verdicts."""
    if (entry := _rerun(root).rates) is None:
        return None
    own = by is None or header_key(by) == header_key(entry.by)
    column = by if not own else "group" if entry.by else None
    return RatesRecord(
        root.resolve().name,
        read_verdicts(root / VERDICTS, by=column),
        by or entry.by,
        read_areas(root / OWN_AREAS) if entry.by_areas and by is None else None,
        entry.periods,
        entry.blind,
    )


def _rerun(root: Path) -> Rerun:
    """Empty for a folder that is no release."""
    try:
        return TypeAdapter(Rerun).validate_python((read_manifest(root) or {}).get("rerun", {}))
    except ValidationError:
        raise InputError(f"{root / MANIFEST} is damaged. Restore it, or export it again.") from None
