"""Every analysis of one panel."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.intervention import Treatment
from streetdiff.panel.transitions import Panel, Role, Scored
from streetdiff.stats import areas, contrast, noise
from streetdiff.stats.contrast import DRIFT_FLOOR, drift_floor
from streetdiff.stats.effects import Effects, effects
from streetdiff.stats.regression import ALPHA, estimates, estimates_by

# Below either count, the noise is shown as a description of these photographs and no more.
MIN_FRAME_PAIRS = 30
MIN_STANDPOINTS = 10
_MIN_MOVING_SHARE = 0.02
"""Of frame pairs. Whole-number scores of real photographs differ in about half of them."""


@dataclass(frozen=True)
class Analysis:
    """None marks a table that does not apply."""

    panel: Panel
    constant: tuple[str, ...]
    """Dimensions that never, or almost never, change between visits."""
    failing: tuple[str, ...]
    """Dimensions that the instrument is known not to measure."""
    cities: pd.DataFrame
    """Each city's counts, and its own same-place difference."""
    noise: pd.DataFrame
    """By dimension: the same-place difference, the yardsticks, and the gain from several views."""
    overall: pd.DataFrame
    """Same place, between places and their ratio, with jackknife intervals."""
    trusted_overall: pd.DataFrame
    """`overall` without the constant and failing dimensions."""
    ladder: pd.DataFrame
    """Each source of difference as a share of the yardstick."""
    drift: pd.DataFrame
    """The mean control transition, by dimension."""
    overall_drift: pd.Series
    drift_by_era: pd.DataFrame
    timing: pd.DataFrame
    """Drift against the interval and the calendar."""
    by_interval: pd.DataFrame
    """The absolute difference, by the years between visits."""
    contrast: pd.DataFrame | None
    """Change minus control, by each method."""
    contrast_by_city: pd.DataFrame | None
    """The dated contrast within each city."""
    power: pd.DataFrame
    """The spreads and counts from which `plan` works."""
    groups: pd.DataFrame | None
    """As `cities`, for the user's own groups."""
    group_estimates: pd.DataFrame | None
    """Each group's mean change, drift and dated contrast."""
    neighbourhoods: pd.Series | None
    """The areas that the user gave, by name."""
    map: areas.AreaMap | None
    effects: Effects | None

    @cached_property
    def acquisition(self) -> pd.DataFrame | None:
        """How far image statistics predict the same-place difference. It is slow to work out."""
        return _acquisition(self.panel, self.panel.pairs.having(self.panel.baseline))

    @property
    def trusted(self) -> list[str]:
        """The dimensions that a finding may rest on."""
        return [name for name in self.panel.dimensions if name not in self.constant + self.failing]

    @property
    def overall_dimensions(self) -> list[str]:
        """The trusted dimensions that `trusted_overall` averages."""
        return self.panel.on_one_scale(self.trusted)

    @property
    def typical_power(self) -> pd.DataFrame:
        """The rows of `power` for the dimensions that stand for the panel."""
        typical = self.overall_dimensions or self.panel.averaged
        return self.power[self.power["dimension"].isin(typical)]

    @property
    def has_findings(self) -> bool:
        return self.effects is not None or not self.too_few

    def total(self, column: str) -> int:
        """A column of `cities`, summed."""
        return int(self.cities[column].sum())

    @property
    def too_few(self) -> bool:
        pairs = self.panel.pairs.having(self.panel.baseline).about
        return len(pairs) < MIN_FRAME_PAIRS or pairs["cluster"].nunique() < MIN_STANDPOINTS

    @property
    def drift_floor(self) -> float:
        """The paper's, or this panel's own drift where that is resolved and larger."""
        resolved = self.panel.labelled and self.overall_drift["p"] < ALPHA
        own = abs(self.overall_drift["estimate"]) if resolved else 0
        return float(max(DRIFT_FLOOR * self.panel.point, own))

    @property
    def drift_floors(self) -> pd.Series:
        """`drift_floor` in each dimension's units."""
        return self.drift_floor * self.panel.points / self.panel.point

    @property
    def dated_contrast(self) -> pd.DataFrame | None:
        """The rows of the contrast that findings rest on. None unless one is defined."""
        if self.contrast is None:
            return None
        rows = self.contrast[self.contrast["method"] == contrast.DATED]
        return rows if rows["p"].notna().any() else None

    @property
    def why_no_contrast(self) -> str | None:
        if self.contrast is None or self.dated_contrast is not None:
            return None
        return str(self.contrast["reason"][self.contrast["method"] == contrast.DATED].iloc[0])

    @property
    def best_group_estimates(self) -> pd.DataFrame | None:
        """The groups' contrasts or, with no labelled change, their mean changes, and which are
        `resolved`."""
        if self.group_estimates is None:
            return None
        table = self.group_estimates
        rows = table[table["quantity"] == "contrast"]
        floor: float | pd.Series = 0.0
        if not self.total("change_transitions"):  # No control takes the drift out of a mean.
            rows = table[table["quantity"] == "mean_change"]
            steps = self.panel.transitions.about
            group = self.panel.standpoints["group"][steps["standpoint"]].to_numpy()
            floors = steps["interval_years"].groupby(group).mean().map(drift_floor)
            floor = rows["group"].map(floors * self.panel.point).clip(lower=self.drift_floor)
            floor *= rows["dimension"].map(self.panel.points / self.panel.point)
        beyond = (rows["ci_low"] > floor) | (rows["ci_high"] < -floor)
        resolved = beyond & (rows["p_holm"] < ALPHA) & rows["dimension"].isin(self.trusted)
        return rows.assign(resolved=resolved) if rows["p"].notna().any() else None


def analyse(
    panel: Panel,
    *,
    rungs: Sequence[noise.Rung] = (),
    failing: Collection[str] = (),
    grouped: bool = False,
    treatment: Treatment | None = None,
    neighbourhoods: pd.Series | None = None,
    map_margin: float | None = None,
) -> Analysis:
    pairs, steps = panel.pairs.having(panel.baseline), panel.transitions.having(panel.baseline)
    constant = _constant(panel)
    failing = tuple(name for name in panel.dimensions if name in failing)
    noise_table, drift_table = noise.by_dimension(panel), estimates(steps)
    compared = contrast.contrasted(panel, same_dates=treatment is not None)
    contrasts = contrast.contrast(compared) if panel.labelled else None
    start = treatment.standpoints["start"].median() if treatment else None
    spans = areas.before_and_after(panel, start)
    doubtful = [*constant, *failing]
    spans = Scored(spans.about, spans.scores.drop(columns=doubtful))
    averaged = panel.averaged
    trusted = panel.on_one_scale(spans.scores.columns)
    overall = noise.overall(panel, noise_table.loc[averaged])
    return Analysis(
        panel=panel,
        constant=constant,
        failing=failing,
        cities=_composition(panel, "city"),
        noise=noise_table,
        overall=overall,
        trusted_overall=noise.overall(panel, noise_table.loc[trusted]) if doubtful else overall,
        ladder=noise.ladder(noise_table, rungs, averaged),
        drift=drift_table,
        overall_drift=estimates(steps.on(averaged).averaged()).iloc[0],
        drift_by_era=noise.drift_by_era(steps, averaged),
        timing=noise.drift_timing(steps.on(averaged)),
        by_interval=noise.by_interval(pairs.on(averaged)),
        contrast=contrasts,
        contrast_by_city=(
            estimates_by(compared, compared.about["city"], "city", contrast.dated_estimates)
            if panel.labelled
            else None
        ),
        power=_power(panel, steps, drift_table, contrasts),
        groups=_composition(panel, "group") if grouped else None,
        group_estimates=_group_estimates(panel, compared) if grouped else None,
        neighbourhoods=neighbourhoods,
        map=areas.area_map(panel, spans, map_margin, neighbourhoods),
        effects=effects(panel, treatment) if treatment else None,
    )


def _constant(panel: Panel) -> tuple[str, ...]:
    """Dimensions with one score throughout, or that move at one standpoint or hardly ever."""
    scores, pairs = panel.frames.scores, panel.pairs
    moved = pairs.scores.abs() > 1e-9
    moving_places = moved.groupby(pairs.about["standpoint"]).any().sum()
    places = pairs.scores.notna().groupby(pairs.about["standpoint"]).any().sum()
    rarely = (moved.sum() < _MIN_MOVING_SHARE * pairs.scores.count()) | (moving_places <= 1)
    never = (scores.min() == scores.max()) & (scores.count() > 1)
    return tuple(scores.columns[never | rarely & (places >= MIN_STANDPOINTS)])


def _composition(panel: Panel, column: str) -> pd.DataFrame:
    """What each city or group contributes, and its own same-place difference."""
    places = panel.standpoints

    def group_of(rows: Scored) -> pd.Series:
        return places[column][rows.about["standpoint"]].set_axis(rows.about.index)

    def tally(rows: Scored) -> pd.Series:
        return group_of(rows).value_counts()

    pairs = panel.pairs.having(panel.baseline).on(panel.averaged)
    by_group = places.groupby(column, observed=True)
    table = pd.DataFrame({"standpoints": by_group.size()})
    for role, name in ((Role.CONTROL, "control"), (Role.CHANGE, "changed")):
        table[f"{name}_standpoints"] = places[column][places["role"] == role].value_counts()
    table["frames"], table["frame_pairs"] = tally(panel.frames), tally(panel.pairs)
    table["transitions"] = tally(panel.transitions)
    for role in (Role.CONTROL, Role.CHANGE):
        table[f"{role}_transitions"] = tally(panel.transitions.having(role))
    table["median_epochs"] = by_group["epochs"].median()
    table["same_place"] = (
        pairs.scores.abs().groupby(group_of(pairs), observed=True).mean().mean(axis=1)
    )
    return table.reset_index().astype({column: "str"})


def _acquisition(panel: Panel, pairs: Scored) -> pd.DataFrame | None:
    if panel.frames.about.columns.intersection(STATISTICS).empty or len(pairs) < MIN_FRAME_PAIRS:
        return None
    predictors = noise.features(panel, pairs)
    correlations = noise.correlations(pairs, predictors).add_prefix("r_")
    return noise.boosted_r2(pairs, predictors).join(correlations, on="dimension")


def _power(
    panel: Panel, controls: Scored, drift_table: pd.DataFrame, contrasts: pd.DataFrame | None
) -> pd.DataFrame:
    changes = panel.transitions.having(Role.CHANGE).scores
    counts = controls.scores.count()
    se = np.nan if contrasts is None else contrasts.set_index("method")["se"][[contrast.DATED]]
    return pd.DataFrame(
        {
            "sd_change": changes.std(),
            "sd_control": controls.scores.std(),
            # Consecutive controls share a photograph, so their mean is steadier than their SD says.
            "sd_control_clustered": drift_table["se"].to_numpy() * np.sqrt(counts),
            "changes": changes.count(),
            "controls": counts,
            "se_dated": np.broadcast_to(se, len(counts)),
        }
    ).reset_index(names="dimension")


def _group_estimates(panel: Panel, compared: Scored) -> pd.DataFrame:
    steps = panel.transitions
    groups = panel.standpoints["group"][steps.about["standpoint"]].set_axis(steps.about.index)
    tables = {"mean_change": estimates_by(steps, groups, "group")}
    if panel.labelled:
        tables["drift"] = estimates_by(steps.having(Role.CONTROL), groups, "group")
        tables["contrast"] = estimates_by(compared, groups, "group", contrast.dated_estimates)
    return pd.concat(tables, names=["quantity"]).reset_index("quantity").reset_index(drop=True)
