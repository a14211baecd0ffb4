"""Transitions across a labelled change against controls, and the sample that this needs.

Findings rest on the `dated` contrast. A city's level in each month is fitted on its control
transitions, and the contrast is the mean by which a change exceeds the difference between the
levels at its two dates. Controls need not have been visited at just those two: transitions from
2019 to 2021 and from 2021 to 2023 span 2019 to 2023.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from streetdiff.panel.transitions import Panel, Role, Scored
from streetdiff.stats.imputation import (
    MIN_CONTROLS,
    PERIODS,
    Comparison,
    first_stage,
    mean_effects,
    periods,
    with_seasons,
)
from streetdiff.stats.regression import (
    MIN_CLUSTERS,
    Array,
    Design,
    UndefinedError,
    alike_columns,
    estimates,
    with_intervals,
)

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
    table = pd.concat([*tables, dated_estimates(steps).assign(method=DATED)], ignore_index=True)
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
    matched = power[power["se_dated"].notna()]
    if (plain := variability(matched)) is None:
        return None
    smallest = Z * math.sqrt((matched["se_dated"] ** 2).mean())
    ratio = smallest / plain.smallest_effect(matched["changes"].mean())
    return Variability(ratio * plain.sd_change, ratio * plain.sd_control, plain.controls)


def standpoints_needed(sd: float, margin: float) -> int:
    """For a mean change that lies `margin` above the drift floor."""
    return math.ceil((Z * sd / margin) ** 2)


LEVEL, DIFFERENCE = "covariate level ", "covariate difference "
"""How the names of a transition's covariates start. A level is fixed at its standpoint."""

_MOST_MISMATCH = 0.5
"""Quarters or years stand in for months only if a citywide step as large as the noise, in any
month, would move the contrast by under this many standard errors."""
_WORTHWHILE_GAIN = 1.2
"""They are used only if the standard error would otherwise be this many times as large."""
_UNMATCHED = "too few controls in the same city span the same dates as a change"


@dataclass(frozen=True)
class _Match:
    """Transitions as two frames each, without the changes that no control can be set against."""

    frames: pd.DataFrame
    terms: sparse.csr_array
    weights: Array
    """Of each frame in the contrast."""

    @property
    def error(self) -> float:
        """The contrast's standard error, were each frame to have unit noise."""
        return float(np.linalg.norm(self.weights))

    @property
    def mismatch(self) -> float:
        """The most that a step of 1 in some month, in one city or in all, moves the contrast."""
        keys = [self.frames["month"], self.frames["city"]]
        monthly = pd.Series(self.weights).groupby(keys, observed=True).sum()
        so_far = monthly.unstack(fill_value=0).cumsum()
        return float(max(so_far.abs().max().max(), so_far.sum(axis=1).abs().max()))


def dated_estimates(steps: Scored) -> pd.DataFrame:
    """A row for each dimension. `transitions` counts the changes that could be matched."""
    rows: list[dict[str, Any]] = []
    for present, columns in alike_columns(steps.scores.to_numpy()):
        scores = steps.scores.iloc[present, columns]
        try:
            match = _best_match(steps.about[present])
        except UndefinedError as reason:
            rows += ({"dimension": name, "reason": str(reason)} for name in scores)
            continue
        rows += mean_effects(match.frames, match.terms, _outcomes(match.frames, scores))
    figures = ["estimate", "se", "df", "se_cr1", "transitions", "clusters", "reason"]
    table = pd.DataFrame(rows).set_index("dimension")
    table = table.reindex(index=steps.scores.columns, columns=figures)
    table = table.astype(dict.fromkeys(figures[:-1], float) | {"reason": "str"})
    return with_intervals(table.reset_index(names="dimension"))


def citywide_shift(controls: Scored, spans: pd.DataFrame) -> pd.DataFrame:
    """How far a city's `controls` moved from `earlier` to `later`, for each row of `spans`.

    It is missing where they were not seen over those dates.
    """
    shift = pd.DataFrame(np.nan, spans.index, controls.scores.columns)
    for present, columns in alike_columns(controls.scores.to_numpy()):
        if not present.any():
            continue
        about = pd.concat([controls.about[present], spans.assign(role=Role.CHANGE)])
        about = about.reset_index(drop=True).assign(standpoint=lambda rows: rows["cluster"])
        scores = controls.scores.iloc[present, columns].reset_index(drop=True)
        scores = scores.reindex(about.index, fill_value=0)
        frames = _as_frames(about)
        for period in PERIODS:
            frames["period"] = periods(frames, Comparison(period, within_city=True))
            model, compared = first_stage(frames, sparse.csr_array((len(frames), 0)))
            moved = -model.residuals(_outcomes(frames, scores).to_numpy())
            moved = np.where(compared.to_numpy()[:, None], moved, np.nan)[frames["after"]]
            shift = shift.fillna(pd.DataFrame(moved, spans.index, scores.columns))
    return shift


def _best_match(about: pd.DataFrame) -> _Match:
    """By month, unless visits are so scattered that quarters or years are safe and more precise."""
    changed = about["role"] == Role.CHANGE
    for name, group in (("changed", changed), ("control", ~changed)):
        if about["cluster"][group].nunique() < MIN_CLUSTERS:
            raise UndefinedError(f"fewer than {MIN_CLUSTERS} {name} standpoints")
    frames = _as_frames(about.dropna(subset=about.filter(regex=f"^{LEVEL}|^{DIFFERENCE}").columns))
    covariates = _covariate_terms(about, frames)
    matches = [_match(frames, covariates, Comparison(name, within_city=True)) for name in PERIODS]
    safe = [one for one in matches if one and one.mismatch <= _MOST_MISMATCH * one.error]
    if not safe:
        raise UndefinedError(_UNMATCHED)
    least = min(one.error for one in safe)
    return next(one for one in safe if one.error <= _WORTHWHILE_GAIN * least)


def _match(
    frames: pd.DataFrame, covariates: sparse.csr_array, comparison: Comparison
) -> _Match | None:
    if not frames["after"].any():
        return None
    frames = frames.assign(period=periods(frames, comparison))
    terms = with_seasons(covariates, frames, comparison)
    model, compared = first_stage(frames, terms)
    is_control = frames["start"].isna()
    controls = frames["cluster"].where(is_control).groupby(frames["period"]).transform("nunique")
    compared &= controls.groupby(frames["unit"]).transform("min") >= MIN_CONTROLS
    if frames["cluster"][compared].nunique() < MIN_CLUSTERS:
        return None
    weights = model.residual_weights((compared / compared.sum()).to_numpy()[:, None])[:, 0]
    kept = (is_control | compared.groupby(frames["unit"]).transform("any")).to_numpy()
    return _Match(frames[kept].reset_index(drop=True), terms[kept], weights[kept])


def _as_frames(about: pd.DataFrame) -> pd.DataFrame:
    """Each transition as a `unit` of its own, with a frame at each of its two dates."""
    steps = about[["standpoint", "city", "cluster"]].assign(
        unit=about.index,
        visit=about.index,
        start=about["later"].where(about["role"] == Role.CHANGE),
        cohort=0,
        event_year=0,
    )
    ends = (steps.assign(month=about[end], is_later=end == "later") for end in ("earlier", "later"))
    frames = pd.concat(ends, ignore_index=True)
    return frames.assign(after=frames["is_later"] & frames["start"].notna())


def _outcomes(frames: pd.DataFrame, transitions: pd.DataFrame) -> pd.DataFrame:
    """Zero at a transition's earlier date, and its value at the later one."""
    return transitions.loc[frames["unit"]].set_axis(frames.index).mul(frames["is_later"], axis=0)


def _covariate_terms(about: pd.DataFrame, frames: pd.DataFrame) -> sparse.csr_array:
    """A level can only set a trend, so it counts for each year between the visits."""
    trends = about.filter(regex=f"^{LEVEL}").mul(about["interval_years"], axis=0)
    values = about.filter(regex=f"^{DIFFERENCE}").join(trends)
    scaled = values / values.abs().max().replace(0, 1)
    return sparse.csr_array(_outcomes(frames, scaled).to_numpy(float))
