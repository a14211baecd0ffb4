"""The record of an analysis, from the tables of a format 1 study, analysis or release."""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.layers import read_areas, read_layer
from streetdiff.panel.scores import Scores, read_scores
from streetdiff.panel.tables import Column, read_table
from streetdiff.runs.analysis import Analysed, AnalysisOptions, AnalysisRecord
from streetdiff.runs.folder import (
    RECORD,
    SCORES,
    SUMMARY,
    TABLES,
    OutputFolder,
    read_manifest,
    read_record,
)
from streetdiff.runs.release import released_analysis
from streetdiff.stats import noise


def analysis_in(root: Path) -> AnalysisRecord:
    """Of a study, an analysis or a release, in any format. The folder is only read."""
    manifest = read_manifest(root)
    if (root / RECORD).is_file():
        record = read_record(root, Analysed).analysis
    elif manifest and manifest["format_version"] == 1:
        record = analysis_record(root, manifest)
    else:
        record = released_analysis(root)
    if record is None:
        raise InputError(f"{root} holds no analysis of scores from `study` or `analyze`.")
    return record


def migrate(folder: OutputFolder) -> None:
    if record := analysis_record(folder.path, read_manifest(folder.path) or {}):
        folder.keep(Analysed(record))


def analysis_record(root: Path, manifest: Mapping[str, Any]) -> AnalysisRecord | None:
    """None if the folder has no scores. Without a summary, their dimensions are found again."""
    try:
        summary = json.loads((root / SUMMARY).read_bytes())
    except (OSError, ValueError):
        summary = {}
    if not (root / TABLES / SCORES).is_file():
        return None
    given = manifest.get("options") or {}
    names = [field.name for field in fields(AnalysisOptions)]
    options = AnalysisOptions(**{name: given[name] for name in names if given.get(name)})
    scales = {name: tuple(scale) for name, scale in summary.get("scales", {}).items()}
    scores = read_scores(
        root / TABLES / SCORES,
        dimensions=summary.get("dimensions", ()),
        scale=None if scales or not given.get("scale") else tuple(given["scale"]),
        scales=scales,
        instrument=summary.get("instrument"),
        by=options.by,
        covariates=options.covariates,
        cluster=options.cluster,
    )
    return AnalysisRecord(
        _with_one_date(scores, options.since) if options.since else scores,
        options,
        areas=_areas(root) if options.areas else None,
        rungs=_instrument_rungs(root / TABLES / "ladder.csv"),
        failing=tuple(summary.get("failing_dimensions", ())),
        validity=summary.get("instrument_validity"),
    )


def _with_one_date(scores: Scores, since: str) -> Scores:
    """The first release kept only the labels and one date, which dates each labelled standpoint."""
    rows = scores.table.rows
    if "treated_since" in rows or "change_point" not in rows:
        return scores
    inside = rows["change_point"].groupby(rows["standpoint"]).transform("any").fillna(False)
    dated = rows.assign(treated_since=pd.Series(pd.Timestamp(since), rows.index).where(inside))
    return replace(scores, table=replace(scores.table, rows=dated))


def _areas(root: Path) -> pd.Series | None:
    """The earlier releases kept the user's areas only as their map."""
    if (kept := root / TABLES / "areas.parquet").is_file():
        return read_areas(kept)
    if (mapped := root / "areas.geojson").is_file():
        layer = read_layer(mapped)
        return layer.shapes.set_axis(layer.table.rows["area"])
    return None


def _instrument_rungs(ladder: Path) -> tuple[noise.Rung, ...]:
    if not ladder.exists():
        return ()
    texts = [Column(name, required=True) for name in ("rung", "dimension", "reason")]
    numbers = [Column(name, "number", required=True) for name in ("difference", "images")]
    rows = read_table(ladder, texts + numbers).rows.fillna({"images": 0, "reason": ""})
    from_scores = (noise.SAME_PLACE, noise.BETWEEN_PLACES, noise.BETWEEN_FRAMES)
    return tuple(
        noise.Rung(
            name,
            rung.set_index("dimension")["difference"].dropna().to_dict(),
            int(rung["images"].iloc[0]),
            rung["reason"].iloc[0] or None,
        )
        for name, rung in rows.groupby("rung", sort=False)
        if name not in from_scores
    )
