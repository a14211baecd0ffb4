"""The reliability analysis of a scores table, with no model."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pandas as pd

from streetdiff.engine.progress import notice
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.options import EFFECT, WEIGH, command
from streetdiff.panel.intervention import with_one_date
from streetdiff.panel.layers import LayerSource
from streetdiff.panel.scores import Scores
from streetdiff.panel.tables import TableSource, write_table
from streetdiff.publishing.page import Page, write_page
from streetdiff.publishing.reliability.files import OWN_AREAS, tables_of, write_files
from streetdiff.results import Result
from streetdiff.runs.analysis import AnalysisSettings
from streetdiff.runs.folder import (
    MANIFEST,
    REPORT,
    SCORES,
    SUMMARY,
    TABLES,
    output_folder,
    provenance,
    read_manifest,
    write_manifest,
    writer_of,
)
from streetdiff.runs.reviewed import REVIEWED, REVIEWED_SCORES, reviewed_scores
from streetdiff.stats.analysis import Analysis
from streetdiff.wording import count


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
    source = provenance(scores)
    earlier = source.options
    if areas is None and earlier:
        areas = next(Path(str(source.scores)).parent.glob(OWN_AREAS), None)
    settings = AnalysisSettings(
        by=by or earlier.get("by"),
        treated=treated,
        since=since,
        buffer_m=buffer_m,
        cluster=cluster or (earlier.get("cluster") if treated is None else None),
        covariates=covariates or earlier.get("covariates") or (),
        areas=areas,
        map_margin=earlier.get("map_margin") if map_margin is None else map_margin,
        day_first=day_first,
    )
    named, own_scales = _with_scales([dimensions] if isinstance(dimensions, str) else dimensions)
    scales = own_scales | dict(scales or {})
    named = named or [n for n in earlier.get("dimensions") or () if n not in settings.covariates]
    kept = {} if scale else earlier.get("scales") or {}
    read = settings.read(
        source.scores,
        dimensions=named,
        scale=scale or (None if kept else earlier.get("scale") and tuple(earlier["scale"])),
        scales={name: tuple(kept[name]) for name in named if name in kept} | scales,
        instrument=instrument or earlier.get("instrument"),
        encoding=encoding,
    )
    read = settings.label(read)
    if earlier.get("since"):
        read = with_one_date(read, earlier["since"])
    notice(f"Analysing {len(read.table.rows):,} rows.")
    analysis = settings.analyse(read, rungs=source.rungs, failing=source.failing)

    with output_folder(out, "analyze", overwrite=overwrite, writes=[REPORT, SUMMARY]) as folder:
        for loss in _losses(folder.path, analysis, read, settings):
            folder.files.permit(f"{folder.path} holds an analysis {loss}.")
        written = write_files(analysis, read, folder.files, validity=source.validity)
        subject = "Effects on" if analysis.effects else "Reliability of"
        title = f"{subject} the scores in {Path(read.table.name).name}"
        write_page(folder.files, Page(title, written.finding, written.sections, written.lead))
        folder.files.write_json(folder.path / SUMMARY, written.summary)
        options = {"dimensions": read.dimensions, "scale": analysis.panel.scale}
        folder.describe(
            instrument=read.instrument,
            options=settings.described | options | {"by": read.by},
        )
    report = folder.path / REPORT
    lines = [
        written.finding,
        *(f"Note: {note.text}" for note in written.notes),
        f"Report: {report}",
    ]
    return AnalyzeResult(
        headline="\n".join(lines), summary=written.summary, tables=written.tables, report=report
    )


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


def _losses(
    root: Path, analysis: Analysis, scores: Scores, settings: AnalysisSettings
) -> Iterator[str]:
    """Each way in which the analysis in `root` is more than an earlier part of this one."""
    earlier = (read_manifest(root) or {}).get("options")
    if not earlier or not (root / TABLES / SCORES).is_file():
        return
    dimensions = earlier["dimensions"]
    if dropped := [name for name in dimensions if name not in scores.dimensions]:
        yield f"of {dropped[0]}, which this one lacks"
        return
    old, new = (
        pd.util.hash_pandas_object(rows[["standpoint", "date", *dimensions]], index=False)
        for rows in (pd.read_parquet(root / TABLES / SCORES), scores.table.rows)
    )
    if lost := int((~old.isin(new)).sum()):
        yield f"of other scores: {count(lost, 'row')} of it would be changed or lost"
    for name, now in (settings.described | {"by": scores.by}).items():
        was = earlier.get(name)
        if was and now and was != now and now != OWN_AREAS:
            yield f"with {name} {was}, not {now}"
    for name, rows in tables_of(analysis, scores).items():
        if rows is None and (root / TABLES / f"{name}.csv").exists():
            yield f"with {TABLES}/{name}.csv, which this one would not have"


def reanalyse(files: Writer) -> AnalyzeResult | None:
    """Write a study's analysis with the review's labels to reviewed/, if there are any.

    The study's own report keeps its own labels. A few reviewed steps make a panel labelled and
    leave it almost no controls, which would empty that report's measure of the noise.
    """
    table, out = files.root / TABLES / REVIEWED_SCORES, files.root / REVIEWED
    scores = reviewed_scores(files.root)
    if scores is None and not read_manifest(out):
        return None
    # The earlier analysis follows from the study and its review, so nothing is lost with it.
    earlier = writer_of(out, overwrite=files.overwrite)
    earlier.check_edits()
    earlier.remove(out / REPORT, out / SUMMARY, out / TABLES / SCORES)
    earlier.prune(out, keep=[out / MANIFEST])
    if scores is None:
        files.remove(table)
        return None
    write_manifest(earlier, "analyze", {})
    write_table(files, table, scores)
    return analyze(table, out=out, overwrite=files.overwrite)
