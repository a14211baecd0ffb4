"""The `dated` contrast: each change against what its city's controls did over the same dates.

A city's level in each month is fitted on its control transitions. The contrast is the mean by which
a change exceeds the difference between the levels at its two dates. Controls need not have been
visited at just those two: transitions from 2019 to 2021 and from 2021 to 2023 span 2019 to 2023.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from streetdiff.panel.transitions import Role, Scored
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
    UndefinedError,
    alike_columns,
    with_intervals,
)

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


def estimates(steps: Scored) -> pd.DataFrame:
    """A row for each dimension. `transitions` counts the changes that could be matched."""
    rows: list[dict[str, Any]] = []
    for present, columns in alike_columns(steps.scores.to_numpy()):
        scores = steps.scores.iloc[present, columns]
        try:
            match = _best_match(steps.about[present])
        except UndefinedError as reason:
            rows += ({"dimension": name, "reason": str(reason)} for name in scores)
            continue
        found = mean_effects(match.frames, match.terms, _outcomes(match.frames, scores))
        rows += (row for row in found if row.get("event_year") is None)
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
