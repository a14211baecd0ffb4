"""The files of an analysis of scores, which `analyze` and `study` both draw."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

import streetdiff
from streetdiff.engine.files import as_json
from streetdiff.engine.writer import Writer
from streetdiff.panel.intervention import STANDPOINT
from streetdiff.panel.layers import as_geoparquet
from streetdiff.panel.scores import FLIPPED, Scale, Scores, as_reported, change_in_words
from streetdiff.panel.tables import write_table
from streetdiff.panel.transitions import Panel, Scored, month_start
from streetdiff.publishing import analysis_charts, style, typeset
from streetdiff.publishing.maps import Feature, Position, areas_layer, as_geojson
from streetdiff.publishing.page import FIGURES, Figure, macro_items, macro_text, write_page
from streetdiff.publishing.typeset import METHODS, write_methods
from streetdiff.runs.analysis import Analysed, AnalysisRecord
from streetdiff.runs.folder import SCORES, SUMMARY, TABLES, OutputFolder
from streetdiff.runs.release import OWN_AREAS, TREATED
from streetdiff.stats import synthetic
from streetdiff.stats.analysis import MIN_FRAME_PAIRS, MIN_STANDPOINTS, Analysis
from streetdiff.stats.areas import CAPTURE_DAY_SD, AreaMap
from streetdiff.stats.contrast import Variability, Z, dated_variability, variability
from streetdiff.stats.effects import EVENT_YEARS, MIN_FEATURES, Effects
from streetdiff.stats.noise import FOLDS, percentiles
from streetdiff.stats.regression import ALPHA
from streetdiff.wording import decimals_to_show, listed, spaced, with_interval

AREAS = "areas.geojson"

_WORDS = "analysis_words.html"
_TYPESET = ("effect", "effect_by_cohort", "event_study", "contrast", "drift", "noise")
_HEADINGS = {
    "ci_low": "95% from",
    "ci_high": "to",
    "p_holm": "p (Holm)",
    "p_adjusted": "p (adjusted)",
    "icc": "ICC",
    "r2": "R²",
    "f": "F",
    "se": "SE",
    "reason": "why undefined",
}


@dataclass(frozen=True)
class Findings:
    """What the templates need to state the results: selections, names and numbers."""

    record: AnalysisRecord

    version = streetdiff.__version__
    alpha, folds, event_years, capture_day_sd = ALPHA, FOLDS, EVENT_YEARS, CAPTURE_DAY_SD
    min_frame_pairs, min_standpoints, min_features = MIN_FRAME_PAIRS, MIN_STANDPOINTS, MIN_FEATURES
    cities_shown, groups_shown = analysis_charts.CITIES_SHOWN, analysis_charts.GROUPS_SHOWN
    p = staticmethod(analysis_charts.p_in_words)

    @property
    def analysis(self) -> Analysis:
        return self.record.analysis

    @property
    def panel(self) -> Panel:
        return self.analysis.panel

    @property
    def effects(self) -> Effects | None:
        return self.analysis.effects

    @property
    def events(self) -> str | None:
        return self.record.options.events

    @property
    def synthetic(self) -> bool:
        return self.record.scores.instrument == synthetic.INSTRUMENT

    @cached_property
    def baseline_pairs(self) -> Scored:
        return self.panel.pairs.having(self.panel.baseline)

    @property
    def dates(self) -> pd.Series:
        """The first month and the last."""
        return month_start(self.panel.frames.about["month"].agg(["min", "max"]))

    @property
    def by_scale(self) -> dict[Scale, list[str]]:
        scales = self.panel.scales
        return {one: [name for name in scales if scales[name] == one] for one in scales.values()}

    @property
    def flipped(self) -> list[str]:
        return [name for name in self.panel.dimensions if name in FLIPPED]

    @property
    def spread(self) -> Variability | None:
        return variability(self.analysis.typical_power)

    @property
    def dated_spread(self) -> Variability | None:
        return dated_variability(self.analysis.typical_power)

    @property
    def smallest_step(self) -> float | None:
        """That one standpoint can show."""
        return Z * self.spread.sd_control if self.spread else None

    @property
    def has_acquisition(self) -> bool:
        table = self.analysis.acquisition
        return table is not None and bool(table["r2"].notna().any())

    @property
    def r2(self) -> pd.Series:
        """How well image statistics predict each trusted dimension's noise."""
        if (table := self.analysis.acquisition) is None:
            return pd.Series(dtype=float)
        return self.trusted(table).set_index("dimension")["r2"].dropna()

    @property
    def has_effect(self) -> bool:
        return self.effects is not None and bool(self.effects.table["p"].notna().any())

    @property
    def too_few_features(self) -> bool:
        """To cluster by, so that the standpoints along one feature count as independent."""
        effects = self.effects
        forced = effects and effects.cluster == STANDPOINT and not effects.cluster_was_chosen
        return bool(forced and not self.events)

    @property
    def tested_effects(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """The trusted effects, clearest first; the pre-trends that fail; and the other effects."""
        assert self.effects
        tested = self.trusted(self.effects.table).dropna(subset="p").sort_values("p", kind="stable")
        failed = self.effects.failed_pre_trends
        failed = failed[failed["dimension"].isin(tested["dimension"])]
        return tested, failed, tested[~tested["dimension"].isin(failed["dimension"])]

    @property
    def effect_table(self) -> pd.DataFrame:
        """As a paper prints it."""
        assert self.effects
        table = self.effects.table
        return table[["dimension", "estimate", "se", "ci_low", "ci_high", "p_holm"]].assign(
            **{"p (pre-trends)": self.effects.pre_trends["p"]},
            treated_visits=table["transitions"],
            clusters=table["clusters"],
            reason=table["reason"],
        )

    def trusted(self, rows: pd.DataFrame) -> pd.DataFrame:
        return rows[rows["dimension"].isin(self.analysis.trusted)]

    def resolved(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The trusted dimensions that pass Holm's correction, largest first."""
        clear = self.trusted(rows[rows["p_holm"] < ALPHA])
        size = clear["estimate"].abs() / self.panel.points[clear["dimension"]].to_numpy()
        return clear.loc[size.sort_values(ascending=False).index]

    def within_drift(self, rows: pd.DataFrame) -> list[str]:
        floors = rows["dimension"].map(self.analysis.drift_floors)
        return list(rows["dimension"][rows["estimate"].abs() <= floors])

    def names(self, rows: pd.DataFrame, limit: int = 12) -> str:
        return listed(map(as_reported, rows["dimension"]), limit)

    def estimate(self, row: Any, label: str = "") -> str:
        """A row's estimate and interval. That of a reversed dimension also says what it means."""
        decimals = self.panel.decimals(row.dimension)
        text = with_interval(row.estimate, row.ci_low, row.ci_high, decimals, label)
        if row.dimension in FLIPPED and row.ci_low * row.ci_high > 0:
            return f"{text.removesuffix(')')}: {change_in_words(row.dimension, row.estimate)})"
        return text

    def estimates(self, rows: pd.DataFrame, limit: int, link: str = "", label: str = "") -> str:
        """Each row's name, the word `link`, and its estimate. The first interval has `label`."""
        phrases = (
            f"{as_reported(row.dimension)} {link} {self.estimate(row, '' if at else label)}"
            for at, row in enumerate(rows.itertuples())
        )
        return listed(phrases, limit)

    def shown(self, rows: pd.DataFrame, decimals: int = 2) -> tuple[pd.DataFrame, int]:
        """A table under its printed names, and the decimals that its scales and errors need."""
        rows = rows.dropna(axis=1, how="all")
        if "dimension" in rows:
            labels = {
                name: analysis_charts.with_scale(self.analysis, name) for name in self.panel.scales
            }
            rows = rows.assign(dimension=rows["dimension"].map(lambda name: labels.get(name, name)))
        rows = rows.fillna({name: "" for name in ("reason", "change") if name in rows})
        decimals += max(map(self.panel.decimals, self.panel.dimensions)) - 2
        decimals = decimals_to_show(rows.filter(regex="^se(_|$)").min().min(), decimals)
        if "ci_low" in rows:
            decimals = decimals_to_show((rows["ci_high"] - rows["ci_low"]).min() / 2, decimals)
        return rows.rename(columns=_HEADINGS), decimals

    @property
    def features(self) -> list[Feature]:
        """The areas of the map, with the clearest on top."""
        area_map = self.analysis.map
        assert area_map
        resolved = dict(list(area_map.tests[area_map.tests["resolved"]].groupby("area")))
        features = []
        for area in area_map.areas.assign(kind=analysis_charts.area_kinds(area_map))[
            ::-1
        ].itertuples():
            moves = resolved[area.area].itertuples() if area.area in resolved else ()
            facts = {"standpoints": f"{area.standpoints:,}"}
            facts |= {as_reported(move.dimension): self.estimate(move) for move in moves}
            look = analysis_charts.AREA_LOOKS[area.kind]
            title = look.name.capitalize() if area_map.hexagons else f"{area.area} ({look.name})"
            outline = as_geojson(area_map.shapes[area.area], decimals=6)
            feature = Feature(outline, look, title, facts, weight=area.standpoints)
            features.append(replace(feature, group=area.city) if area.standpoints else feature)
        return features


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
