"""The tables, map and report sections of an analysis, which `analyze` and `study` both keep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.files import as_json, write_bytes, write_text
from streetdiff.panel.scores import Scores
from streetdiff.panel.tables import write_csv, write_parquet
from streetdiff.panel.transitions import Panel, Scored, month_start
from streetdiff.report.page import FIGURES, Bullets, Figure, Note, Part, Section
from streetdiff.report.reliability import findings, sections
from streetdiff.report.reliability.areas import geojson
from streetdiff.report.reliability.findings import accounting
from streetdiff.runs.folder import SCORES, TABLES
from streetdiff.stats import synthetic
from streetdiff.stats.analysis import Analysis
from streetdiff.stats.noise import percentiles


@dataclass(frozen=True)
class Written:
    """What is left for the caller to put in summary.json and report.html."""

    summary: Mapping[str, Any]
    finding: str
    findings: Sequence[str]
    notes: Sequence[Note]
    sections: Sequence[Section]
    """They end with the panel and the methods."""
    tables: Mapping[str, pd.DataFrame]
    """What was written to tables/ as CSV, by name."""

    @property
    def lead(self) -> list[Part]:
        """The notes and findings, for the top of the page."""
        return [*self.notes, *([Bullets(self.findings)] if self.findings else [])]


def write_files(
    analysis: Analysis, scores: Scores, folder: Path, *, validity: str | None = None
) -> Written:
    """Write what applies, and remove what an earlier run wrote that no longer does.

    `validity` says what the instrument is known to measure.
    """
    panel = analysis.panel
    tables = _tables(analysis, scores)
    for name, rows in tables.items():
        if rows is None:
            (folder / TABLES / f"{name}.csv").unlink(missing_ok=True)
        else:
            write_csv(folder / TABLES / f"{name}.csv", rows)
    given = scores.table.rows
    mixed = {
        name: "str" for name, dtype in given.dtypes.items() if pd.api.types.is_object_dtype(dtype)
    }
    write_parquet(folder / TABLES / SCORES, given.astype(mixed))
    write_parquet(folder / TABLES / "frame_pairs.parquet", _steps(panel, panel.pairs))
    write_parquet(folder / TABLES / "transitions.parquet", _steps(panel, panel.transitions))
    if analysis.map is None:
        (folder / "areas.geojson").unlink(missing_ok=True)
    else:
        write_text(folder / "areas.geojson", as_json(geojson(analysis.map)))

    built = sections.sections(analysis, scores)
    drawn = {part.name: part.svg for s in built for part in s.parts if isinstance(part, Figure)}
    for name in sections.FIGURE_NAMES:
        if name in drawn:
            write_bytes(folder / FIGURES / f"{name}.svg", drawn[name])
        else:
            (folder / FIGURES / f"{name}.svg").unlink(missing_ok=True)

    notes = [Note(text) for text in (validity, *findings.cautions(analysis)) if text]
    notes += [Note(text, "neutral") for text in scores.notes]
    finding = findings.headline(analysis)
    if scores.instrument == synthetic.INSTRUMENT:
        finding = f"Synthetic data: {finding[0].lower()}{finding[1:]}"
        notes.insert(0, Note("These scores are synthetic. They describe no real street.", "alert"))
    words = {"finding": finding, "notes": [n.text for n in notes], "instrument_validity": validity}
    return Written(
        summary=_summary(analysis, scores) | words,
        finding=finding,
        findings=findings.findings(analysis),
        notes=notes,
        sections=built,
        tables={name: rows for name, rows in tables.items() if rows is not None},
    )


def _tables(analysis: Analysis, scores: Scores) -> dict[str, pd.DataFrame | None]:
    excluded = scores.table.rows.loc[scores.excluded.index, ["standpoint", "date"]]
    return {
        "overall": analysis.overall.reset_index(),
        "noise": analysis.noise.reset_index(),
        "ladder": analysis.ladder,
        "drift": analysis.drift,
        "drift_by_era": analysis.drift_by_era,
        "timing": analysis.timing,
        "by_interval": analysis.by_interval,
        "acquisition": analysis.acquisition,
        "contrast": analysis.contrast,
        "contrast_by_city": analysis.contrast_by_city,
        "power": analysis.power,
        "cities": analysis.cities,
        "groups": analysis.groups,
        "group_estimates": analysis.group_estimates,
        "areas": analysis.map.areas if analysis.map else None,
        "area_tests": analysis.map.tests if analysis.map else None,
        "accounting": accounting(analysis, scores),
        "excluded": excluded.assign(reason=scores.excluded).reset_index(names="row"),
    }


def _steps(panel: Panel, steps: Scored) -> pd.DataFrame:
    about = steps.about.drop(columns=["before", "after"], errors="ignore")
    about = about.assign(
        standpoint=panel.standpoints["name"][about["standpoint"]].array,
        earlier=month_start(about["earlier"]),
        later=month_start(about["later"]),
        percentile=percentiles(steps, steps.having(panel.baseline)),
    )
    return about.join(steps.scores.rename(columns={name: f"{name}_score" for name in about}))


def _summary(analysis: Analysis, scores: Scores) -> dict[str, Any]:
    panel = analysis.panel
    figures = analysis.overall["estimate"].to_dict() | {
        "between_frames": analysis.noise["between_frames"].mean(),
        "drift" if panel.labelled else "mean_change": analysis.overall_drift["estimate"],
    }
    return {
        "frames": len(scores.table.rows) - len(scores.excluded),
        "standpoints": len(panel.standpoints),
        "failed": 0,
        "vlm_calls": 0,
        **{name: None if pd.isna(value) else float(value) for name, value in figures.items()},
        "control_transitions": analysis.total("control_transitions"),
        "change_transitions": analysis.total("change_transitions"),
        "transitions": len(panel.transitions),
        "frame_pairs": len(panel.pairs),
        "excluded_rows": len(scores.excluded),
        "labelled": panel.labelled,
        "too_few_pairs": analysis.too_few,
        "drift_floor": analysis.drift_floor,
        "instrument": scores.instrument,
        "dimensions": panel.dimensions,
        "constant_dimensions": list(analysis.constant),
        "failing_dimensions": list(analysis.failing),
    }
