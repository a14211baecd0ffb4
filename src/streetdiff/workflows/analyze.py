"""The reliability analysis of a scores table, with no model."""

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pandas as pd

from streetdiff.engine.files import write_json
from streetdiff.engine.progress import notice
from streetdiff.errors import InputError
from streetdiff.panel.layers import label_intervention, read_since
from streetdiff.panel.scores import SCALE, read_scores
from streetdiff.panel.tables import TableSource, write_parquet
from streetdiff.panel.transitions import build_panel
from streetdiff.report.page import Page, write_page
from streetdiff.report.reliability.files import write_files
from streetdiff.results import Result
from streetdiff.runs.folder import (
    REPORT,
    SUMMARY,
    TABLES,
    output_folder,
    provenance,
    read_manifest,
)
from streetdiff.runs.reviewed import REVIEWED, REVIEWED_SCORES, reviewed_scores
from streetdiff.stats.analysis import analyse


@dataclass(frozen=True, kw_only=True)
class AnalyzeResult(Result):
    tables: Mapping[str, pd.DataFrame]
    """Each CSV file in tables/, by its name without the suffix."""
    report: Path


def analyze(
    scores: TableSource,
    *,
    out: str | os.PathLike[str],
    by: str | None = None,
    treated: str | os.PathLike[str] | None = None,
    since: str | date | None = None,
    dimensions: Sequence[str] = (),
    scale: tuple[float, float] | None = None,
    instrument: str | None = None,
    map_margin: float | None = None,
    day_first: bool | None = None,
) -> AnalyzeResult:
    """Measure the noise in a panel of scores, and the change that stands out from it.

    Args:
        scores: A CSV or Parquet file, a data frame, or the folder of a study. A study's own
            options apply where none is given here.
        by: A column of groups of standpoints, such as districts, to analyse one by one.
        treated: A GeoJSON area that changed at the date `since`. Outside it is control.
        dimensions: The score columns. By default they are found.
        scale: The lowest and highest possible score, by default 0 and 10.
        instrument: Whose scores to analyse, if the table has several instruments.
        map_margin: The change beyond drift, in points, that map areas are sized to resolve.
        day_first: How to read a date such as 03/04/2019.
    """
    if (treated is None) != (since is None):
        raise InputError("--treated and --since go together: give the area and the date.")
    if map_margin is not None and not map_margin >= 1e-6:
        raise InputError(f"--map-margin must be above zero, not {map_margin:g}.")
    source = provenance(scores)
    dimensions = [dimensions] if isinstance(dimensions, str) else dimensions
    earlier = source.options
    low, high = scale or earlier.get("scale") or SCALE
    since, map_margin = since or earlier.get("since"), map_margin or earlier.get("map_margin")
    read = read_scores(
        source.scores,
        dimensions=dimensions or earlier.get("dimensions") or (),
        scale=(low, high),
        instrument=instrument or earlier.get("instrument"),
        by=by or earlier.get("by"),
        day_first=day_first,
    )
    start = None if since is None else read_since(since, day_first)
    if treated is not None:
        read = label_intervention(read, Path(treated), start)
    panel = build_panel(read)

    with output_folder(out, "analyze") as folder:
        notice(f"Analysing {len(read.table.rows):,} rows.")
        analysis = analyse(
            panel,
            rungs=source.rungs,
            failing=source.failing,
            grouped=read.by is not None,
            since=start,
            map_margin=map_margin,
        )
        written = write_files(analysis, read, folder.path, validity=source.validity)
        title = f"Reliability of the scores in {Path(read.table.name).name}"
        report = folder.path / REPORT
        write_page(report, Page(title, written.finding, written.sections, written.lead))
        write_json(folder.path / SUMMARY, written.summary)
        folder.describe(
            instrument=read.instrument,
            options={
                "by": read.by,
                "treated": treated and Path(treated).name,
                "since": start and start.isoformat(),
                "dimensions": read.dimensions,
                "scale": read.scale,
                "map_margin": map_margin,
                "day_first": day_first,
            },
        )
    lines = [
        written.finding,
        *(f"Note: {note.text}" for note in written.notes),
        f"Report: {report}",
    ]
    return AnalyzeResult(
        headline="\n".join(lines), summary=written.summary, tables=written.tables, report=report
    )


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
