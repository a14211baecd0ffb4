"""The reliability analysis of a scores table, with no model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.progress import notice
from streetdiff.errors import InputError
from streetdiff.migrations.analysis import analysis_in
from streetdiff.options import EFFECT, WEIGH, command
from streetdiff.panel.layers import LayerSource
from streetdiff.panel.scores import Scores
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.analysis import draw_alone, tables_of
from streetdiff.results import Result
from streetdiff.runs.analysis import Analysed, AnalysisRecord, AnalysisSettings, Events
from streetdiff.runs.folder import REPORT, SUMMARY, TABLES, output_folder, read_manifest
from streetdiff.runs.pairs import PairResults
from streetdiff.runs.sample import Sample
from streetdiff.runs.study import with_change_points
from streetdiff.wording import count

_OF_TREATMENT = ("treated", "since", "buffer_m", "ring_m", "events")


@dataclass(frozen=True, kw_only=True)
class AnalyzeResult(Result):
    tables: Mapping[str, pd.DataFrame]
    """Each CSV file in tables/, by its name without the suffix."""
    report: Path


@command(WEIGH, EFFECT)
def analyze(
    scores: TableSource,
    *,
    out: str | os.PathLike[str],
    by: str | None = None,
    treated: LayerSource | None = None,
    since: str | date | None = None,
    buffer_m: float = 0,
    events: Events | None = None,
    ring_m: float = 0,
    cluster: str | None = None,
    covariates: Sequence[str] = (),
    areas: LayerSource | None = None,
    dimensions: Sequence[str] = (),
    scale: tuple[float, float] | None = None,
    scales: Mapping[str, tuple[float, float]] | None = None,
    instrument: str | None = None,
    map_margin: float | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> AnalyzeResult:
    """Measure the noise in a panel of scores, and the change that stands out from it.

    Given an intervention, the finding is its effect: a difference in differences against
    standpoints not yet treated, with an event study and a test of pre-trends.

    Args:
        scores: A table, a layer of points, or the folder of a study or analysis, whose options,
            areas and treatment dates apply where none is given here. It has a column for each
            dimension, or the two columns `dimension` and `score`.
        out (DIR): The folder to write.
        by (COLUMN): Also analyse these groups of standpoints, such as districts, one by one.
        events: Take each standpoint's first change as its treatment, in place of a layer: the
            changes that a study `detected`, those that were `reviewed`, or the table's `labels`.
        areas (LAYER): Polygons, such as neighbourhoods, to map in place of hexagons.
        dimensions (--dimension COLUMN[=LOW:HIGH]): A score column, with any scale of its own. By
            default they are found.
        scale (LOW HIGH): The lowest and highest possible score. By default 0 and 10, unless the
            values are plainly fractions or an index from 0 to 100.
        scales (Python only): The same for single dimensions, such as `{"gvi": (0, 100)}`. Results
            stay in each dimension's own units, and overall figures average only those that share a
            scale.
        instrument (NAME): Whose scores to analyse, if the table has several instruments.
        map_margin (POINTS): The change beyond drift that hexagons are sized to resolve. By default
            0.2.
        overwrite: Replace the analysis of other scores or options, or files that streetdiff did not
            write. Adding rows, dimensions or options does not need it.

    Returns:
        The finding, the summary, each table (`tables["effect"]`, `tables["drift"]` and so on),
        and the path of the report.

    Raises:
        InputError: The table, a layer or an option cannot be used, or `out` holds results that
            would be lost.

    Example:
        >>> result = streetdiff.analyze(
        ...     "scores.csv", out="lanes", treated="lanes.gpkg", since="opened", buffer_m=50
        ... )
        >>> result.tables["effect"]
    """
    settings = AnalysisSettings(
        by=by,
        treated=treated,
        since=since,
        buffer_m=buffer_m,
        ring_m=ring_m,
        events=events,
        cluster=cluster,
        covariates=covariates,
        areas=areas,
        map_margin=map_margin,
        day_first=day_first,
    )
    named, own_scales = _with_scales([dimensions] if isinstance(dimensions, str) else dimensions)
    reading: dict[str, Any] = {
        "dimensions": named,
        "scale": scale,
        "scales": own_scales | dict(scales or {}),
        "instrument": instrument,
    }
    if source := _folder_of(scores):
        record = _again(source, scores, settings, reading)
    elif events in ("reviewed", "detected"):
        raise InputError(f"--events {events} needs a study's folder. For a table, give `labels`.")
    else:
        record = settings.record(
            settings.label(settings.read(scores, **reading, encoding=encoding))
        )
    notice(f"Analysing {len(record.rows):,} rows.")
    scale = record.analysis.panel.scale

    with output_folder(out, "analyze", overwrite=overwrite, writes=[REPORT, SUMMARY]) as folder:
        if (earlier := folder.earlier(Analysed)) and earlier.analysis:
            for loss in _losses(earlier.analysis, record, folder.path):
                folder.files.permit(f"{folder.path} holds an analysis {loss}.")
        drawn = draw_alone(folder.files, record)
        options = asdict(record.options) | {"dimensions": record.scores.dimensions, "scale": scale}
        folder.describe(instrument=record.scores.instrument, options=options)
        folder.keep(Analysed(record))
    report = folder.path / REPORT
    notes = (f"Note: {text}" for text in (*drawn.cautions, *drawn.notes))
    return AnalyzeResult(
        headline="\n".join([drawn.finding, *notes, f"Report: {report}"]),
        summary=drawn.summary,
        tables=drawn.tables,
        report=report,
    )


def _folder_of(scores: TableSource) -> Path | None:
    """The study or analysis that `scores` is, or is a table of."""
    if isinstance(scores, pd.DataFrame):
        return None
    path = Path(scores).absolute()
    if path.match(f"{TABLES}/scores*.parquet") and read_manifest(path.parents[1]):
        return path.parents[1]
    return Path(scores) if path.is_dir() else None


def _again(
    root: Path, source: TableSource, given: AnalysisSettings, reading: Mapping[str, Any]
) -> AnalysisRecord:
    """The analysis of a folder, whose own options apply where none is given."""
    earlier, is_folder = analysis_in(root), Path(str(source)).is_dir()
    was, scores = earlier.options, earlier.scores
    retreated = given.treated is not None or given.events is not None
    settings = replace(
        given,
        by=given.by or was.by,
        cluster=given.cluster or (None if retreated else was.cluster),
        covariates=given.covariates or was.covariates,
        map_margin=given.map_margin or was.map_margin,
    )
    regrouped = given.by or given.cluster or given.covariates
    if retreated or regrouped or any(reading.values()) or not is_folder:
        named = reading["dimensions"] or [n for n in scores.scales if n not in settings.covariates]
        kept = {} if reading["scale"] else scores.scales
        scores = settings.read(
            earlier.rows if is_folder else source,
            dimensions=named,
            scale=reading["scale"],
            scales={name: kept[name] for name in named if name in kept} | reading["scales"],
            instrument=reading["instrument"] or scores.instrument,
        )
    if given.events in ("reviewed", "detected"):
        scores = _with_events(scores, root, detected=given.events == "detected")
    if is_folder:
        scores = replace(scores, table=replace(scores.table, name=str(root.resolve())))
    record = settings.record(
        settings.label(scores),
        rungs=earlier.rungs,
        failing=earlier.failing,
        validity=earlier.validity,
    )
    if given.areas is None:
        record = replace(
            record, areas=earlier.areas, options=replace(record.options, areas=was.areas)
        )
    if not retreated:
        options = replace(record.options, **{name: getattr(was, name) for name in _OF_TREATMENT})
        record = replace(record, treated=earlier.treated, options=options)
    return record


def _with_events(scores: Scores, root: Path, *, detected: bool) -> Scores:
    """With the changes that the study in `root` found as its only labels."""
    pairs = Sample(PairResults(root)).change_points(detected=detected)
    unlabelled = scores.table.rows.drop(columns="change_point", errors="ignore")
    rows = with_change_points(unlabelled, pairs)
    return replace(scores, table=replace(scores.table, rows=unlabelled if rows is None else rows))


def _with_scales(given: Sequence[str]) -> tuple[list[str], dict[str, tuple[float, float]]]:
    """The names and own scales in values such as safe and gvi=0:100."""
    names, scales = [], {}
    for text in given:
        name, _, scale = text.rpartition("=")
        if name and ":" in scale:
            low, _, high = scale.partition(":")
            try:
                scales[name] = float(low), float(high)
            except ValueError:
                raise InputError(f"--dimension {text}: write its scale as {name}=0:100.") from None
        names.append(name if name in scales else text)
    return names, scales


def _losses(earlier: AnalysisRecord, record: AnalysisRecord, root: Path) -> Iterator[str]:
    """Each way in which the `earlier` analysis, in `root`, is more than a part of this one."""
    dimensions = earlier.scores.dimensions
    if dropped := [name for name in dimensions if name not in record.scores.dimensions]:
        yield f"of {dropped[0]}, which this one lacks"
        return
    old, new = (
        pd.util.hash_pandas_object(one.rows[["standpoint", "date", *dimensions]], index=False)
        for one in (earlier, record)
    )
    if lost := int((~old.isin(new)).sum()):
        yield f"of other scores: {count(lost, 'row')} of it would be changed or lost"
    for name, now in asdict(record.options).items():
        was = getattr(earlier.options, name)
        if was and now and was != now:
            yield f"with {name} {was}, not {now}"
    for name, rows in tables_of(record).items():
        if rows is None and (root / TABLES / f"{name}.csv").exists():
            yield f"with {TABLES}/{name}.csv, which this one would not have"
