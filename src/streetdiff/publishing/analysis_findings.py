"""What the templates of an analysis need to state its results: selections, names and numbers."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pandas as pd

import streetdiff
from streetdiff.panel.intervention import STANDPOINT
from streetdiff.panel.scores import FLIPPED, Scale, as_reported, change_in_words
from streetdiff.panel.transitions import Panel, Scored, month_start
from streetdiff.publishing import analysis_charts as charts
from streetdiff.publishing.maps import Feature, as_geojson
from streetdiff.runs.analysis import AnalysisRecord
from streetdiff.stats import synthetic
from streetdiff.stats.analysis import MIN_FRAME_PAIRS, MIN_STANDPOINTS, Analysis
from streetdiff.stats.areas import CAPTURE_DAY_SD
from streetdiff.stats.contrast import Variability, Z, dated_variability, variability
from streetdiff.stats.effects import EVENT_YEARS, MIN_FEATURES, Effects
from streetdiff.stats.noise import FOLDS
from streetdiff.stats.regression import ALPHA
from streetdiff.wording import decimals_to_show, listed, with_interval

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
    record: AnalysisRecord

    version = streetdiff.__version__
    alpha, folds, event_years, capture_day_sd = ALPHA, FOLDS, EVENT_YEARS, CAPTURE_DAY_SD
    min_frame_pairs, min_standpoints, min_features = MIN_FRAME_PAIRS, MIN_STANDPOINTS, MIN_FEATURES
    cities_shown, groups_shown = charts.CITIES_SHOWN, charts.GROUPS_SHOWN
    p = staticmethod(charts.p_in_words)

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
            labels = {name: charts.with_scale(self.analysis, name) for name in self.panel.scales}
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
        for area in area_map.areas.assign(kind=charts.area_kinds(area_map))[::-1].itertuples():
            moves = resolved[area.area].itertuples() if area.area in resolved else ()
            facts = {"standpoints": f"{area.standpoints:,}"}
            facts |= {as_reported(move.dimension): self.estimate(move) for move in moves}
            look = charts.AREA_LOOKS[area.kind]
            title = look.name.capitalize() if area_map.hexagons else f"{area.area} ({look.name})"
            outline = as_geojson(area_map.shapes[area.area], decimals=6)
            feature = Feature(outline, look, title, facts, weight=area.standpoints)
            features.append(replace(feature, group=area.city) if area.standpoints else feature)
        return features
