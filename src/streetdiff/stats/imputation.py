"""The imputation estimator of Borusyak, Jaravel and Spiess, which equals Gardner's two stages.

Effects for each unit and each period are fitted on untreated frames alone, and the estimate is the
mean by which treated frames exceed that prediction. No treated frame serves as a control, so
effects may differ between cohorts and over time.

A table of `frames` has the columns `standpoint`, `city`, `cluster`, `unit`, `visit`, `month`,
`period` and `after` (whether it is treated). A treated unit also has the month of its `start`, its
`cohort` and each frame's `event_year`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.linalg import splu

from streetdiff.stats.regression import MIN_CLUSTERS, Array, UndefinedError

PERIODS = {"month": 1, "quarter": 3, "year": 12}
"""In months."""

MIN_CONTROLS = 2
"""Untreated standpoints in a period. One alone could not show its own error."""
_MIN_CLUSTERS_FOR_A_MEAN = 5


# Period effects are known only up to a constant in each connected part of a panel. A ridge this
# small picks one solution, and lies far above rounding error and far below any real eigenvalue.
_RIDGE = 1e-7
_UNDETERMINED = 1e-6


def indicators(labels: pd.Series | NDArray[np.integer]) -> sparse.csr_array:
    """A column of 0 and 1 for each label, in sorted order. A missing label has a row of zeros."""
    codes, names = pd.factorize(labels, sort=True)
    (rows,) = np.nonzero(codes >= 0)
    shape = len(codes), len(names)
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), shape=shape)


class UnitEffects:
    """outcome = unit effect + terms × coefficients, fitted on the rows marked `fitted`.

    Units are swept out and the terms stay sparse, so the cost is linear in the rows.
    """

    def __init__(
        self, units: pd.Series, terms: sparse.csr_array, fitted: NDArray[np.bool_]
    ) -> None:
        self._terms, self._fitted = terms, fitted[:, None]
        self._units = indicators(units)
        own = self._units.multiply(self._fitted).T.tocsr()
        self._sizes = own.sum(axis=1)
        self._means = sparse.diags_array(1 / np.maximum(self._sizes, 1)) @ own
        self._gram = terms[fitted].T @ terms[fitted] - (own @ terms).T @ (self._means @ terms)
        ridged = self._gram + _RIDGE * sparse.eye_array(terms.shape[1])
        self._factors = splu(ridged.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)

    def predictable(self) -> NDArray[np.bool_]:
        """The rows whose prediction the fitted rows determine."""
        # What survives two ridge solves is a direction that the fit leaves free.
        free = np.random.default_rng(0).normal(size=(self._terms.shape[1], 1))
        for _ in range(2):
            free = _RIDGE * self._factors.solve(free)
        moved = np.abs(self.within(self._terms @ free)[:, 0])
        return np.asarray((self._units @ self._sizes > 0) & (moved < _UNDETERMINED))

    def within(self, values: Array) -> Array:
        """Each row less the mean of its unit's fitted rows."""
        return np.asarray(values - self._units @ (self._means @ values))

    def residuals(self, outcomes: Array) -> Array:
        """Each row less its prediction."""
        centred = self.within(outcomes)
        return centred - self._prediction(self._terms.T @ (centred * self._fitted))

    def residual_weights(self, weights: Array) -> Array:
        """The weights on the outcomes that give the same sums as `weights` on the residuals."""
        direct = weights - self._means.T @ (self._units.T @ weights)
        return np.asarray(direct - self.coefficient_weights(self._terms.T @ direct))

    def coefficient_weights(self, combinations: Array) -> Array:
        """The weights on the outcomes that give each of these combinations of coefficients."""
        return self._prediction(combinations) * self._fitted

    def _prediction(self, moments: Array) -> Array:
        coefficients = self._factors.solve(moments)
        coefficients += self._factors.solve(moments - self._gram @ coefficients)  # Undo the ridge.
        return self.within(self._terms @ coefficients)


@dataclass(frozen=True)
class Comparison:
    """What a treated frame is compared with: untreated frames of the same period, and city."""

    period: str
    within_city: bool


def periods(frames: pd.DataFrame, comparison: Comparison) -> pd.Series:
    period = frames["month"] // PERIODS[comparison.period]
    keys = [period, frames["city"]] if comparison.within_city else [period]
    return frames.groupby(keys, observed=True).ngroup()


def with_seasons(
    covariates: sparse.csr_array, frames: pd.DataFrame, comparison: Comparison
) -> sparse.csr_array:
    """A period of several months would leave the season in, so each month gets a term."""
    if comparison.period == "month":
        return covariates
    return sparse.hstack([covariates, indicators(frames["month"] % 12)], format="csr")


def informative(frames: pd.DataFrame) -> pd.Series:
    """The untreated frames that say something about their period: those of a view seen twice."""
    untreated = ~frames["after"]
    return untreated & (untreated.groupby(frames["unit"]).transform("sum") > 1)


def first_stage(
    frames: pd.DataFrame, covariates: sparse.csr_array
) -> tuple[UnitEffects, pd.Series]:
    """The model of untreated scores, and the treated frames for which it has a counterfactual."""
    terms = sparse.hstack([indicators(frames["period"]), covariates], format="csr")
    model = UnitEffects(frames["unit"], terms, ~frames["after"].to_numpy())
    # A standpoint that is treated later in the same period shows only how the period began.
    treated_in_it = frames["start"] <= frames.groupby("period")["month"].transform("max")
    lasting = frames[informative(frames) & ~treated_in_it]
    controls = lasting.groupby("period")["standpoint"].nunique()
    has_controls = frames["period"].map(controls) >= MIN_CONTROLS
    return model, frames["after"] & has_controls & model.predictable()


def mean_effects(
    frames: pd.DataFrame,
    covariates: sparse.csr_array,
    outcomes: pd.DataFrame,
    parts: Sequence[str] = (),
) -> Iterator[dict[str, Any]]:
    """The effect over all treated frames, then over those with each value of each of `parts`."""
    try:
        if not frames["after"].any():
            raise UndefinedError("no treated frame has a score and every covariate")
        model, compared = first_stage(frames, covariates)
        _require_clusters(frames, compared)
    except UndefinedError as reason:
        yield from ({"dimension": name, "reason": str(reason)} for name in outcomes)
        return
    raw = model.residuals(outcomes.to_numpy())
    controls = informative(frames)
    share = share_of(frames[controls], "cluster", ["period"]).reindex(frames.index, fill_value=0)
    residuals = raw.copy()
    residuals[compared], share[compared] = _less_group_means(frames[compared], raw[compared])
    residuals *= inflation(share)
    residuals[compared] /= _period_error(frames[compared], frames["period"][controls])
    by_cluster = indicators(frames["cluster"]).T

    subsets = [{name: value} for name in parts for value in np.unique(frames[name][compared])]
    for subset in ({}, *subsets):
        chosen = compared & (frames[list(subset)] == list(subset.values())).all(axis=1)
        clusters = frames["cluster"][chosen].nunique()
        if clusters < MIN_CLUSTERS:
            continue
        mean = (chosen / chosen.sum()).to_numpy()[:, None]
        weights, estimate = model.residual_weights(mean), mean.T @ raw
        plain = by_cluster @ (weights * (raw - chosen.to_numpy()[:, None] * estimate))
        count = np.count_nonzero(by_cluster @ np.abs(weights) > 1e-12)
        effective = min(
            effective_clusters(by_cluster @ mean), effective_clusters(by_cluster @ weights**2)
        )
        yield from by_dimension(
            outcomes.columns,
            **subset,
            estimate=estimate[0],
            se=np.linalg.norm(by_cluster @ (weights * residuals), axis=0),
            se_cr1=np.linalg.norm(plain, axis=0) * np.sqrt(count / (count - 1)),
            df=max(1, min(effective - 1, effective * (1 - share[chosen].mean()))),
            transitions=frames["visit"][chosen].nunique(),
            clusters=clusters,
        )


def _require_clusters(frames: pd.DataFrame, compared: pd.Series) -> None:
    controls = informative(frames) & frames["period"].isin(frames["period"][compared])
    if not compared.any():
        raise UndefinedError(
            "no comparable controls, that is, untreated standpoints seen over the same time"
        )
    for name, group in (("treated", compared), ("control", controls)):
        if (found := frames["cluster"][group].nunique()) < MIN_CLUSTERS:
            raise UndefinedError(f"too few clusters ({found} {name}, and it takes {MIN_CLUSTERS})")


def _less_group_means(treated: pd.DataFrame, effects: Array) -> tuple[Array, pd.Series]:
    """Effects less their cohort's mean in that year, and each cluster's share of that mean.

    Real differences between cohorts are no error in the mean effect on these streets. A group with
    too few clusters for a mean of its own takes its cohort's, or else that of all.
    """
    values = pd.DataFrame(effects, treated.index)
    treated = treated.assign(everyone=0)
    means, share = values * np.nan, pd.Series(np.nan, treated.index)
    for keys in (["everyone"], ["cohort"], ["cohort", "event_year"]):
        group = treated.groupby(keys).ngroup()
        enough = treated["cluster"].groupby(group).transform("nunique") >= _MIN_CLUSTERS_FOR_A_MEAN
        enough |= share.isna()
        means = means.mask(enough, values.groupby(group).transform("mean"), axis=0)
        share = share.mask(enough, share_of(treated, "cluster", keys))
    return (values - means).to_numpy(), share


def share_of(frames: pd.DataFrame, part: str, keys: list[str]) -> pd.Series:
    """The share of each frame's group that has its own value of `part`, such as its cluster."""
    own, whole = (frames.groupby(by)["unit"].transform("size") for by in ([*keys, part], keys))
    return own / whole


def inflation(share: pd.Series) -> Array:
    """CR2's correction for a mean: a cluster draws the mean towards itself, and hides its error."""
    return np.asarray((1 - share.where(share < 1, 0)) ** -0.5)[:, None]


def _period_error(treated: pd.DataFrame, control_periods: pd.Series) -> Array:
    """How much a treated residual is widened by the error in its period's effect.

    The controls' residuals already count that error. It matters where a period has few of them,
    and not as far as the frames with which this one is averaged share its period.
    """
    elsewhere = 1 - share_of(treated, "period", ["cohort", "event_year"])
    controls = treated["period"].map(control_periods.value_counts())
    return np.asarray(np.sqrt(1 + elsewhere / controls))[:, None]


def effective_clusters(sizes: Array) -> float:
    """How many equal clusters would give as steady a variance as clusters of these sizes."""
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def by_dimension(dimensions: pd.Index, **figures: Any) -> list[dict[str, Any]]:
    return list(pd.DataFrame({"dimension": dimensions, **figures}).to_dict("records"))
