"""Transitions across a labelled change against controls, and the sample that this needs."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import pandas as pd

from streetdiff.panel.transitions import Panel, Role, Scored
from streetdiff.stats import dated
from streetdiff.stats.dated import DIFFERENCE, LEVEL
from streetdiff.stats.regression import MIN_CLUSTERS, Array, Design, UndefinedError, estimates

DATED = "dated"
"""The method that findings rest on."""


def contrasted(panel: Panel, *, same_dates: bool = False) -> Scored:
    """The changes and controls, with what the designs below match and adjust them on.

    With `same_dates`, the paper's designs too count a control only for the changes whose `span` of
    calendar time it shares. An intervention needs that, since its changes all come at once.
    """
    steps = panel.transitions.having(Role.CHANGE, Role.CONTROL)
    about = steps.about.assign(span=_spans(steps.about) if same_dates else 0)
    visits = panel.covariates.groupby([panel.frames.about[k] for k in ("standpoint", "month")])
    for number, values in visits.mean().items():
        earlier, later = (
            values.reindex(pd.MultiIndex.from_frame(about[["standpoint", end]])).to_numpy()
            for end in ("earlier", "later")
        )
        # What is fixed at a standpoint has no difference, but its level may set a trend.
        if (np.abs(later - earlier) > 1e-9).any():
            about[f"{DIFFERENCE}{number}"] = later - earlier
        else:
            about[f"{LEVEL}{number}"] = earlier
    return Scored(about, steps.scores)


def _spans(about: pd.DataFrame) -> pd.Series:
    """The pair of months, quarters or years: the finest that gives half the changes a control."""
    changed = about["role"] == Role.CHANGE
    for months in (1, 3, 12):
        spans = about.groupby([about["earlier"] // months, about["later"] // months]).ngroup()
        if spans[changed].isin(spans[~changed]).mean() >= 0.5:
            break
    return spans


def pooled(about: pd.DataFrame) -> Design:
    if "span" in about and about["span"].nunique() > 1:
        return _matched(about, ["span"], "no control spans the same dates as a change")
    return _design(about, np.ones(len(about)))


def city_weighted(about: pd.DataFrame) -> Design:
    """Controls weighted to the cities of the changes. A city that lacks either is dropped."""
    dates = " over the same dates" * ("span" in about and about["span"].nunique() > 1)
    strata = list(about.columns.intersection(["city", "span"]))
    return _matched(about, strata, f"no city has both changes and controls{dates}")


def _matched(about: pd.DataFrame, strata: list[str], unmatched: str) -> Design:
    changed = about["role"] == Role.CHANGE
    in_stratum = changed.groupby([about[name] for name in strata], observed=True)
    changes = in_stratum.transform("sum")
    controls = in_stratum.transform("size") - changes
    weights = (changes / controls).mask(changed, 1.0).where(controls > 0, 0.0).to_numpy()
    if changed.any() and not changed.all() and not weights.any():
        raise UndefinedError(unmatched)
    return _design(about, weights)


def adjusted(about: pd.DataFrame) -> Design:
    """City-weighted, at equal covariates and intervals: changes fall in long gaps, which drift."""
    held = about.filter(regex=f"^(interval_years$|{LEVEL}|{DIFFERENCE})")
    complete = held.notna().all(axis=1).to_numpy()
    weights = np.zeros(len(about))
    weights[complete] = city_weighted(about[complete]).weights
    x = _design(about, weights).x
    for _, column in held.fillna(0).items():
        wider = np.column_stack([x, column])
        if np.linalg.matrix_rank(wider[weights > 0, 1:]) == wider.shape[1] - 1:
            x = wider
    return Design(x, weights)


METHODS = {"pooled": pooled, "city_weighted": city_weighted, "adjusted": adjusted}
"""The paper's two, and one step on. None of them takes out a shift of the whole city."""


def contrast(transitions: Scored) -> pd.DataFrame:
    """A row for each method and dimension. Holm's correction runs within a method."""
    steps = transitions.having(Role.CHANGE, Role.CONTROL)
    tables = [estimates(steps, design).assign(method=name) for name, design in METHODS.items()]
    table = pd.concat([*tables, dated.estimates(steps).assign(method=DATED)], ignore_index=True)
    return table[["dimension", "method", *table.columns.drop(["dimension", "method"])]]


def _design(about: pd.DataFrame, weights: Array) -> Design:
    changed = (about["role"] == Role.CHANGE).to_numpy()
    for name, group in (("changed", changed), ("control", ~changed)):
        if about["cluster"][group & (weights > 0)].nunique() < MIN_CLUSTERS:
            raise UndefinedError(f"fewer than {MIN_CLUSTERS} {name} standpoints")
    return Design(np.column_stack([changed, np.ones(len(about))]), weights)


Z = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.80)

DRIFT_FLOOR = 0.1
"""Points by which the paper's unchanged streets drifted between visits about two years apart."""
DRIFT_FLOOR_YEARS = 2


def drift_floor(interval_years: float) -> float:
    """In points of a ten-point scale. Drift grows with the interval."""
    return DRIFT_FLOOR * max(1, interval_years / DRIFT_FLOOR_YEARS)


@dataclass(frozen=True)
class Variability:
    """The standard deviations of change and control transitions, and how many controls."""

    sd_change: float
    sd_control: float
    controls: int

    def transitions_needed(self, effect: float) -> int | None:
        """None where the controls alone are too uncertain for any number of changes to do."""
        spare = (effect / Z) ** 2 - self.sd_control**2 / self.controls
        return math.ceil(self.sd_change**2 / spare) if spare > 0 else None

    def smallest_effect(self, transitions: float) -> float:
        return Z * math.sqrt(self.sd_change**2 / transitions + self.sd_control**2 / self.controls)

    def balanced_size(self, effect: float) -> int:
        """The transitions needed in each group if the two were equally large."""
        return math.ceil((self.sd_change**2 + self.sd_control**2) * (Z / effect) ** 2)


def variability(power: pd.DataFrame, control_column: str = "sd_control") -> Variability | None:
    """A typical dimension of the power table. With no changes, they vary as controls do."""
    usable = power[power["sd_control"] > 0]
    if usable.empty or usable[control_column].isna().all():
        return None
    sd_change = usable["sd_change"].where(usable["sd_change"] > 0, usable["sd_control"])
    return Variability(
        sd_change=float(math.sqrt((sd_change**2).mean())),
        sd_control=float(math.sqrt((usable[control_column] ** 2).mean())),
        controls=round(usable["controls"].mean()),
    )


def dated_variability(power: pd.DataFrame) -> Variability | None:
    """As `variability`, scaled to give the dated contrast's standard error at the table's counts.

    Matching dates costs changes and controls, and takes the city's own shifts out of the noise.
    """
    matched = power[power["se_dated"].notna()] if "se_dated" in power else power.head(0)
    if (plain := variability(matched)) is None:
        return None
    smallest = Z * math.sqrt((matched["se_dated"] ** 2).mean())
    ratio = smallest / plain.smallest_effect(matched["changes"].mean())
    return Variability(ratio * plain.sd_change, ratio * plain.sd_control, plain.controls)


def standpoints_needed(sd: float, margin: float) -> int:
    """For a mean change that lies `margin` above the drift floor."""
    return math.ceil((Z * sd / margin) ** 2)
