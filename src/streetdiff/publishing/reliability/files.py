"""The tables, map and report sections of an analysis, which `analyze` and `study` both keep."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from streetdiff.engine.files import as_json
from streetdiff.engine.writer import Writer
from streetdiff.panel.layers import as_geoparquet
from streetdiff.panel.scores import Scores
from streetdiff.panel.tables import write_table
from streetdiff.panel.transitions import Panel, Scored, month_start
from streetdiff.publishing.page import FIGURES, Bullets, Note, Part, Section
from streetdiff.publishing.reliability import areas, findings, sections, typeset
from streetdiff.publishing.reliability.findings import accounting
from streetdiff.publishing.reliability.parts import Chart
from streetdiff.runs.folder import SCORES, TABLES
from streetdiff.stats import synthetic
from streetdiff.stats.analysis import Analysis
from streetdiff.stats.effects import Effects
from streetdiff.stats.noise import percentiles

AREAS = "areas.geojson"
METHODS = "methods.md"
OWN_AREAS = "areas.parquet"
"""In tables/: the areas that the user gave, so that the folder can be analysed again."""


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
        """The cautions, the findings, and then how the table was read, for the top of the page."""
        cautions = [note for note in self.notes if note.tone != "neutral"]
        reading = " ".join(note.text for note in self.notes if note.tone == "neutral")
        rest: list[Part] = [Bullets(self.findings)] if self.findings else []
        return [*cautions, *rest, *([Note(reading, "neutral")] if reading else [])]


def write_files(
    analysis: Analysis, scores: Scores, files: Writer, *, validity: str | None = None
) -> Written:
    """Write what applies, and remove what an earlier run wrote that no longer does.

    `validity` says what the instrument is known to measure.
    """
    panel, root = analysis.panel, files.root
    tables = tables_of(analysis, scores)
    built, charts = sections.sections(analysis, scores)
    given = scores.table.rows
    mixed = {
        name: "str" for name, dtype in given.dtypes.items() if pd.api.types.is_object_dtype(dtype)
    }
    data = {f"{name}.csv": rows for name, rows in tables.items() if rows is not None} | {
        SCORES: given.astype(mixed),
        "frame_pairs.parquet": _steps(panel, panel.pairs),
        "transitions.parquet": _steps(panel, panel.transitions),
    }
    drawn = _drawn(analysis, scores, charts)
    files.check([*(root / TABLES / name for name in data), *(root / name for name in drawn)])
    for name, rows in data.items():
        write_table(files, root / TABLES / name, rows)
    for name, content in drawn.items():
        files.write(root / name, content)
    files.remove(*(root / TABLES / f"{name}.csv" for name, rows in tables.items() if rows is None))
    remove_drawn_files(files, keep=drawn)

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


def remove_drawn_files(files: Writer, keep: Collection[str] = ()) -> None:
    """The map, the figures and the files for print that an earlier analysis left."""
    figures = [
        f"{FIGURES}/{name}.{end}" for name in sections.FIGURE_NAMES for end in ("svg", "pdf")
    ]
    tables = [f"{TABLES}/{name}.{end}" for name in typeset.NAMES for end in ("tex", "md")]
    names = (AREAS, METHODS, f"{TABLES}/{OWN_AREAS}", *figures, *tables)
    files.remove(*(files.root / name for name in names if name not in keep))


def _drawn(analysis: Analysis, scores: Scores, charts: Sequence[Chart]) -> dict[str, bytes | str]:
    """The map, the figures and the files for print, by their paths in the folder."""
    drawn: dict[str, bytes | str] = {f"{FIGURES}/{c.figure.name}.svg": c.figure.svg for c in charts}
    if analysis.map is not None:
        drawn[AREAS] = as_json(areas.geojson(analysis.map))
    if analysis.neighbourhoods is not None:
        drawn[f"{TABLES}/{OWN_AREAS}"] = as_geoparquet(analysis.neighbourhoods)
    if analysis.has_findings:
        drawn |= {f"{FIGURES}/{chart.figure.name}.pdf": chart.pdf() for chart in charts}
        for name, table in typeset.main_tables(analysis).items():
            drawn[f"{TABLES}/{name}.tex"] = typeset.latex(table)
            drawn[f"{TABLES}/{name}.md"] = typeset.markdown(table)
        drawn[METHODS] = typeset.as_markdown(findings.methods(analysis, scores)) + "\n"
    return drawn


def tables_of(analysis: Analysis, scores: Scores) -> dict[str, pd.DataFrame | None]:
    """Each CSV file of tables/ by name, and None for those that do not apply."""
    excluded = scores.table.rows.loc[scores.excluded.index, ["standpoint", "date"]]
    effects = analysis.effects
    return {
        "effect": effects and effects.table,
        "event_study": effects and effects.event_study,
        "pre_trends": effects and effects.pre_trends,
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
        "areas": areas.linked(analysis.map) if analysis.map else None,
        "area_tests": analysis.map.tests if analysis.map else None,
        "accounting": accounting(analysis, scores),
        "excluded": excluded.assign(reason=scores.excluded).reset_index(names="row"),
    }


def _steps(panel: Panel, steps: Scored) -> pd.DataFrame:
    about = steps.about.drop(columns=["before", "after"], errors="ignore")
    averaged = steps.on(panel.averaged)
    about = about.assign(
        standpoint=panel.standpoints["name"][about["standpoint"]].array,
        earlier=month_start(about["earlier"]),
        later=month_start(about["later"]),
        percentile=percentiles(averaged, averaged.having(panel.baseline)),
    )
    return about.join(steps.scores.rename(columns={name: f"{name}_score" for name in about}))


def _summary(analysis: Analysis, scores: Scores) -> dict[str, Any]:
    panel = analysis.panel
    figures = analysis.overall["estimate"].to_dict() | {
        "between_frames": analysis.noise["between_frames"][panel.averaged].mean(),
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
        "averaged_dimensions": panel.averaged,
        "scales": {name: list(scale) for name, scale in panel.scales.items()},
        "drift_floors": analysis.drift_floors.to_dict(),
        "contrast": None if (rows := analysis.dated_contrast) is None else _by_dimension(rows),
        "effect": analysis.effects and _effect_summary(analysis.effects),
    }


def _by_dimension(table: pd.DataFrame) -> dict[str, Any]:
    estimates = table.set_index("dimension")[["estimate", "ci_low", "ci_high", "p_holm"]]
    return dict(estimates.astype(object).where(estimates.notna(), None).to_dict("index"))


def _effect_summary(effects: Effects) -> dict[str, Any]:
    return {
        "estimates": _by_dimension(effects.table),
        "failed_pre_trends": effects.failed_pre_trends["dimension"].tolist(),
        "few_clusters": effects.few_clusters,
        "cluster": effects.cluster,
        **asdict(effects.comparison),
        **effects.counts,
    }
