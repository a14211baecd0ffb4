"""Least squares with errors clustered by standpoint, one coefficient at a time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse, special

from streetdiff.panel.transitions import Scored

Array: TypeAlias = NDArray[np.float64]

MIN_CLUSTERS = 3
"""CR2 holds its level down to three clusters. Below that nothing does."""
ALPHA = 0.05

_TOLERANCE = 1e-10
_FITTED = ("estimate", "se", "se_cr1", "df")
_COUNTS = ("transitions", "clusters")


class UndefinedError(Exception):
    """The data cannot give this estimate. The message is the reason that is reported."""


@dataclass(frozen=True)
class Design:
    x: Array
    """Rows × terms. The first term is the one that is estimated."""
    weights: Array | None = None
    """Rows of weight zero are dropped."""


@dataclass(frozen=True)
class Fit:
    """One value for each outcome."""

    estimate: Array
    se: Array
    """CR2 (Bell and McCaffrey)."""
    se_cr1: Array
    """Stata's and the paper's."""
    df: float
    """Satterthwaite's."""
    rows: int
    clusters: int


def fit(outcomes: Array, design: Design, clusters: NDArray[np.integer]) -> Fit:
    """Regress each column of `outcomes` on the design.

    With Z an orthonormal basis of the design, a cluster's n × n matrix (I − ZZ′)^(−1/2) acts on
    Z as the k × k matrix (I − Z′Z)^(−1/2) does, so time and memory are linear in the rows.
    """
    weights = np.ones(len(outcomes)) if design.weights is None else design.weights
    kept = weights > 0
    weights = weights[kept]
    x, y = (values[kept] * np.sqrt(weights)[:, None] for values in (design.x, outcomes))
    member, names = pd.factorize(clusters[kept])
    (n, k), g = x.shape, len(names)
    if g < MIN_CLUSTERS:
        raise UndefinedError(f"fewer than {MIN_CLUSTERS} standpoints")
    z, r = np.linalg.qr(x)
    if n <= k or np.linalg.matrix_rank(r, rtol=_TOLERANCE) < k:
        raise UndefinedError("the terms cannot be told apart")
    total = sparse.csc_array((np.ones(n), member, np.arange(n + 1)), shape=(g, n))

    direction = np.linalg.inv(r)[0]
    influence = z @ direction
    residuals = y - z @ (z.T @ y)
    leverage = (total @ (z[:, :, None] * z[:, None, :]).reshape(n, -1)).reshape(g, k, k)
    spare, axes = np.linalg.eigh(np.eye(k) - leverage)
    stretch = np.where(spare > _TOLERANCE, np.maximum(spare, _TOLERANCE) ** -0.5, 0)
    stretched = np.einsum("gij,gj->gi", axes, stretch * (direction @ axes))
    adjusted = np.einsum("ni,ni->n", z, stretched[member])

    def spread(row_weights: Array) -> Array:
        return np.asarray(np.linalg.norm(total @ (row_weights[:, None] * residuals), axis=0))

    return Fit(
        estimate=influence @ y,
        se=spread(adjusted),
        se_cr1=spread(influence) * np.sqrt(g / (g - 1) * (n - 1) / (n - k)),
        df=_satterthwaite(z, adjusted, weights, total),
        rows=n,
        clusters=g,
    )


def _satterthwaite(z: Array, adjusted: Array, weights: Array, total: sparse.csc_array) -> float:
    """tr(W)² / ΣW², with the clusters × clusters matrix W held as a diagonal plus L M L′.

    The weights balance cities and say nothing of precision, so every row is taken to have the
    same variance before weighting.
    """
    k = z.shape[1]
    diagonal = total @ (weights * adjusted**2)
    loads = z * adjusted[:, None]
    factor = total @ np.hstack([loads, loads * weights[:, None]])
    middle = np.block([[(z.T * weights) @ z, -np.eye(k)], [-np.eye(k), np.zeros((k, k))]])
    own = np.einsum("gi,gi->g", factor @ middle, factor)
    gram = middle @ factor.T @ factor
    squares = diagonal @ diagonal + 2 * diagonal @ own + np.trace(gram @ gram)
    return float((diagonal.sum() + own.sum()) ** 2 / squares)


def mean_only(about: pd.DataFrame) -> Design:
    return Design(np.ones((len(about), 1)))


def estimates(steps: Scored, design: Callable[[pd.DataFrame], Design] = mean_only) -> pd.DataFrame:
    """A row per dimension, fitted on the steps that have it. Undefined rows give a `reason`."""
    values = steps.scores.to_numpy()
    figures = {name: np.full(values.shape[1], np.nan) for name in (*_FITTED, *_COUNTS)}
    reasons = np.full(values.shape[1], None)
    for rows, columns in alike_columns(values):
        about = steps.about[rows]
        try:
            fitted = fit(values[:, columns][rows], design(about), about["cluster"].to_numpy())
        except UndefinedError as reason:
            reasons[columns] = str(reason)
            figures["transitions"][columns] = len(about)
            figures["clusters"][columns] = about["cluster"].nunique()
            continue
        for name in _FITTED:
            figures[name][columns] = getattr(fitted, name)
        figures["transitions"][columns], figures["clusters"][columns] = fitted.rows, fitted.clusters
    return with_intervals({"dimension": steps.scores.columns, **figures, "reason": reasons})


def alike_columns(values: Array) -> list[tuple[NDArray[np.bool_], list[int]]]:
    """The columns that are filled in the same rows, and those rows. One fit serves them all."""
    present = ~np.isnan(values)
    alike: dict[bytes, list[int]] = {}
    for column in range(values.shape[1]):
        alike.setdefault(present[:, column].tobytes(), []).append(column)
    return [(present[:, columns[0]], columns) for columns in alike.values()]


def with_intervals(fitted: Mapping[str, Any] | pd.DataFrame) -> pd.DataFrame:
    """The columns of every table of estimates, from those of a fit."""
    estimate, se, se_cr1, df = (np.array(fitted[name], float) for name in _FITTED)
    flat = se < _TOLERANCE
    se[flat] = se_cr1[flat] = np.nan
    reasons = np.where(flat, "no variation from which to judge the error", fitted["reason"])
    margin = special.stdtrit(df, 1 - ALPHA / 2) * se
    p = 2 * special.stdtr(df, -np.abs(estimate / se))
    return pd.DataFrame(
        {
            "dimension": fitted["dimension"],
            "estimate": estimate,
            "se": se,
            "ci_low": estimate - margin,
            "ci_high": estimate + margin,
            "p": p,
            "p_holm": holm(p),
            "df": df,
            "se_cr1": se_cr1,
            **{name: np.nan_to_num(fitted[name]).astype(int) for name in _COUNTS},
            "reason": pd.array(reasons, dtype="str"),
        }
    )


def holm(p: Array) -> Array:
    """Holm's adjusted p-values. Missing ones stay missing and do not count as tests."""
    tests = int(np.isfinite(p).sum())
    order = np.argsort(p)[:tests]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(tests, 0, -1)))
    return adjusted


def estimates_by(
    steps: Scored,
    groups: pd.Series,
    name: str,
    estimator: Callable[[Scored], pd.DataFrame] = estimates,
) -> pd.DataFrame:
    """The estimates within each group, with Holm's correction over the whole table."""
    tables = [
        estimator(Scored(about, steps.scores.loc[about.index])).assign(**{name: group})
        for group, about in steps.about.groupby(groups, observed=True)
    ]
    table = pd.concat(tables or [estimator(steps).assign(**{name: ""}).head(0)])
    table = table[[name, *table.columns.drop(name)]].reset_index(drop=True)
    return table.assign(p_holm=holm(table["p"].to_numpy()))


def one_way(values: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """A row for each column of `values`.

    `share` is the between-group share of the sum of squares, and `chance` what groups with no
    effect would give. `between` and `within` are variance components; `between` may be negative.
    """
    grouped = values.groupby(groups)
    sizes = grouped.count()
    n, g = sizes.sum(), (sizes > 0).sum()
    total = ((values - values.mean()) ** 2).sum()
    explained = (sizes * (grouped.mean() - values.mean()) ** 2).sum()
    within = (total - explained) / (n - g)
    typical_size = (n - (sizes**2).sum() / n) / (g - 1)
    table = pd.DataFrame(
        {
            "share": explained / total,
            "chance": (g - 1) / (n - 1),
            "between": (explained / (g - 1) - within) / typical_size,
            "within": within,
        }
    )
    return table.where((g > 1) & (n > g), axis=0).assign(groups=g)
