"""The files of an analysis of scores, which `analyze` and `study` both draw."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.files import as_json
from streetdiff.engine.writer import Writer
from streetdiff.panel.layers import as_geoparquet
from streetdiff.panel.scores import Scores
from streetdiff.panel.tables import write_table
from streetdiff.panel.transitions import Panel, Scored, month_start
from streetdiff.publishing import analysis_charts, style, typeset
from streetdiff.publishing.analysis_findings import Findings
from streetdiff.publishing.maps import Position, areas_layer
from streetdiff.publishing.page import FIGURES, Figure, macro_items, macro_text, write_page
from streetdiff.publishing.typeset import METHODS, write_methods
from streetdiff.runs.analysis import Analysed, AnalysisRecord
from streetdiff.runs.folder import SCORES, SUMMARY, TABLES, OutputFolder
from streetdiff.runs.release import OWN_AREAS, TREATED
from streetdiff.stats.analysis import Analysis
from streetdiff.stats.areas import AreaMap
from streetdiff.stats.effects import Effects
from streetdiff.stats.noise import percentiles
from streetdiff.wording import spaced

AREAS = "areas.geojson"

_WORDS = "analysis_words.html"
_TYPESET = ("effect", "effect_by_cohort", "event_study", "contrast", "drift", "noise")


@dataclass(frozen=True)
class DrawnAnalysis:
    """What analysis_sections.html shows, as `analysis`, and what opens a page, as plain text."""

    found: Findings
    figures: Mapping[str, Figure]
    tables: Mapping[str, pd.DataFrame]
    """Each CSV file in tables/, by name."""
    finding: str
    findings: Sequence[str]
    cautions: Sequence[str]
    notes: Sequence[str]
    """How the table was read."""
    methods: str

    @property
    def summary(self) -> dict[str, Any]:
        return summary_of(self.found.record)


def draw(folder: OutputFolder) -> DrawnAnalysis:
    record = folder.record(Analysed).analysis
    assert record
    return draw_alone(folder.files, record)


def draw_alone(files: Writer, record: AnalysisRecord) -> DrawnAnalysis:
    """An analysis that has a folder to itself, with its own page, summary and methods."""
    drawn = draw_analysis(files, record)
    if record.analysis.has_findings:
        write_methods(files, drawn.methods)
    else:
        files.remove(files.root / METHODS)
    write_page(files, "analysis.html", analysis=drawn, name=Path(record.scores.table.name).name)
    files.write_json(files.root / SUMMARY, drawn.summary)
    return drawn


def draw_analysis(files: Writer, record: AnalysisRecord) -> DrawnAnalysis:
    """Write its tables, map and figures, and remove those of an earlier one that do not apply."""
    found, panel, root = Findings(record), record.analysis.panel, files.root
    tables = tables_of(record)
    given = record.scores.table.rows
    mixed = [name for name, dtype in given.dtypes.items() if pd.api.types.is_object_dtype(dtype)]
    data = {f"{TABLES}/{name}.csv": rows for name, rows in tables.items()} | {
        f"{TABLES}/{SCORES}": given.astype(dict.fromkeys(mixed, "str")),
        f"{TABLES}/frame_pairs.parquet": _steps(panel, panel.pairs),
        f"{TABLES}/transitions.parquet": _steps(panel, panel.transitions),
    }
    figures, contents = _figures(record.analysis)
    contents |= _layers(record) | _typeset(found)
    everything = data | contents
    files.check(root / name for name, content in everything.items() if content is not None)
    for name, content in everything.items():
        if content is None:
            files.remove(root / name)
        elif isinstance(content, pd.DataFrame):
            write_table(files, root / name, content)
        else:
            files.write(root / name, content)
    return DrawnAnalysis(
        found,
        figures,
        tables={name: rows for name, rows in tables.items() if rows is not None},
        finding=macro_text(_WORDS, "finding", found),
        findings=macro_items(_WORDS, "findings", found),
        cautions=macro_items(_WORDS, "cautions", found),
        notes=record.scores.notes,
        methods=methods_of(record),
    )


def methods_of(record: AnalysisRecord) -> str:
    return macro_text(_WORDS, "methods", Findings(record))


_Contents = dict[str, bytes | str | None]
"""Files by their paths in the folder. None marks one that does not apply."""


def _figures(analysis: Analysis) -> tuple[dict[str, Figure], _Contents]:
    drawings = analysis_charts.figures(analysis)
    figures = {name: Figure.of(name, drawing) for name, drawing in drawings.items()}
    contents: _Contents = {}
    for name in analysis_charts.NAMES:
        for_print = name in drawings and analysis.has_findings
        contents[f"{FIGURES}/{name}.svg"] = figures[name].svg if name in figures else None
        contents[f"{FIGURES}/{name}.pdf"] = style.as_pdf(drawings[name]) if for_print else None
    return figures, contents


def _layers(record: AnalysisRecord) -> _Contents:
    area_map = record.analysis.map
    return {
        AREAS: as_json(areas_layer(_linked(area_map), area_map.shapes)) if area_map else None,
        OWN_AREAS: None if record.areas is None else as_geoparquet(record.areas),
        TREATED: None if record.treated is None else as_geoparquet(record.treated),
    }


def _linked(area_map: AreaMap) -> pd.DataFrame:
    """The table of areas, each with a link to its middle on openstreetmap.org."""
    areas = area_map.areas
    return areas.assign(url=[Position(*middle).url for middle in areas[["lat", "lon"]].to_numpy()])


def _typeset(found: Findings) -> _Contents:
    """The main tables, for a paper."""
    analysis, estimate = found.analysis, ["estimate", "se", "ci_low", "ci_high", "p_holm"]
    noise = ["frame_pairs", "same_place", "between_place", "share"]
    tables = {
        "drift": analysis.drift[["dimension", *estimate, "transitions"]],
        "noise": analysis.noise[noise].reset_index(),
    }
    if analysis.contrast is not None:
        rows = analysis.contrast[["dimension", "method", *estimate]]
        tables["contrast"] = rows.assign(method=rows["method"].map(spaced))
    if effects := analysis.effects:
        cohorts = effects.by_cohort.astype({"cohort": "str"})
        tables["effect"] = found.effect_table.drop(columns="reason")
        tables["effect_by_cohort"] = cohorts[["dimension", "cohort", *estimate, "clusters"]]
        tables["event_study"] = effects.event_study[["dimension", "event_year", *estimate[:-1]]]
    contents: _Contents = {f"{TABLES}/{n}.{end}": None for n in _TYPESET for end in ("tex", "md")}
    for name, rows in tables.items():
        if analysis.has_findings and len(rows):
            shown, decimals = found.shown(rows, 3)
            caption = macro_text(_WORDS, "caption", found, name)
            contents[f"{TABLES}/{name}.tex"] = typeset.latex(shown, caption, decimals)
            contents[f"{TABLES}/{name}.md"] = typeset.markdown(shown, caption, decimals)
    return contents


def tables_of(record: AnalysisRecord) -> dict[str, pd.DataFrame | None]:
    """Each CSV file of tables/ by name, and None for those that do not apply."""
    analysis, scores = record.analysis, record.scores
    excluded = scores.table.rows.loc[scores.excluded.index, ["standpoint", "date"]]
    effects = analysis.effects
    return {
        "effect": effects and effects.table,
        "effect_by_cohort": effects and effects.by_cohort,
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
        "areas": _linked(analysis.map) if analysis.map else None,
        "area_tests": analysis.map.tests if analysis.map else None,
        "accounting": _accounting(analysis, scores),
        "excluded": excluded.assign(reason=scores.excluded).reset_index(names="row"),
    }


def _accounting(analysis: Analysis, scores: Scores) -> pd.DataFrame:
    """What became of every row, frame and transition. Each unit's counts add up to its total."""
    panel = analysis.panel
    used = len(scores.table.rows) - len(scores.excluded)
    paired = pd.concat([panel.pairs.about["before"], panel.pairs.about["after"]]).nunique()
    roles = {
        "control": "control",
        "change": "spans a labelled change",
        "neither": "in neither group: another step at a changed standpoint, or labels are missing",
        "unlabelled": "unlabelled",
    }
    fates = {
        "rows": {
            "a frame": len(panel.frames),
            "averaged into a frame of the same view and month": used - len(panel.frames),
            **{f"set aside: {why}": n for why, n in scores.excluded.value_counts().items()},
        },
        "frames": {
            "in a frame pair": paired,
            "in no pair: the visits before and after lack this view": len(panel.frames) - paired,
        },
        "transitions": panel.transitions.about["role"].astype("str").map(roles).value_counts(),
    }
    rows = [(unit, fate, n) for unit, tally in fates.items() for fate, n in tally.items() if n]
    return pd.DataFrame(rows, columns=["unit", "what became of them", "count"])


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


def summary_of(record: AnalysisRecord) -> dict[str, Any]:
    analysis, scores, found = record.analysis, record.scores, Findings(record)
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
        "finding": macro_text(_WORDS, "finding", found),
        "notes": [*macro_items(_WORDS, "cautions", found), *scores.notes],
        "instrument_validity": record.validity,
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
