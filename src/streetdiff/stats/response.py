"""How an instrument's scores respond to perturbations, and whether several instruments agree.

A table of shifts has a column per dimension, and is indexed by photograph, family and level.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy import special

from streetdiff.panel.scores import FLIPPED
from streetdiff.stats.regression import ALPHA, Array, holm

RESAMPLES = 2000
FEWEST_PHOTOGRAPHS = 5
"""Below this, all of them lie on one side of zero by chance more than one time in ten."""


def resampled_means(values: Array, random: np.random.Generator) -> Array:
    """Each column's mean in each resample of the rows. Blanks are passed over."""
    rows = len(values)
    weights = random.multinomial(rows, np.full(rows, 1 / rows), RESAMPLES).astype(float)
    with np.errstate(invalid="ignore"):
        return np.asarray(weights @ np.nan_to_num(values) / (weights @ ~np.isnan(values)))


def interval(replicates: Array) -> Array:
    """The low and the high end, along the first axis."""
    return np.asarray(np.nanquantile(replicates, [ALPHA / 2, 1 - ALPHA / 2], axis=0))


def mean_intervals(values: pd.DataFrame, name: str) -> pd.DataFrame:
    """A row for each column: its count, its mean as `name`, and a 95% interval.

    `values` has a row per photograph, and all its columns share their resamples.
    """
    counts = values.count()
    table = pd.DataFrame({"photographs": counts, name: values.mean()})
    table[["ci_low", "ci_high"]] = np.nan
    if (enough := counts >= FEWEST_PHOTOGRAPHS).any():
        replicates = resampled_means(values.loc[:, enough].to_numpy(), np.random.default_rng(0))
        table.loc[enough, ["ci_low", "ci_high"]] = interval(replicates).T
    return table


_ZERO = 1e-9  # Shifts that cancel leave rounding error, which has a sign.


def for_the_better(shifts: pd.DataFrame) -> pd.DataFrame:
    """The shifts, with positive meaning that the street looks better."""
    return shifts * [-1 if name in FLIPPED else 1 for name in shifts] + 0.0


def dose_response(shifts: pd.DataFrame, spread: pd.Series) -> pd.DataFrame:
    """The mean shift at each family, level and dimension, in points and in units of `spread`."""
    levels = shifts.index.droplevel("photograph").unique()
    order = pd.MultiIndex.from_tuples(
        [(*level, name) for level in levels for name in shifts],
        names=["family", "level", "dimension"],
    )
    wide = shifts.rename_axis(columns="dimension").stack().unstack(order.names)
    table = mean_intervals(wide.reindex(columns=order), "shift").reset_index()
    return table.assign(shift_sd=table["shift"] / table["dimension"].map(spread.where(spread > 0)))


def peak_response(doses: pd.DataFrame, floor: pd.Series) -> pd.DataFrame:
    """Each family at the level that moves the scores most, which makes it an upper bound.

    A cell `counts` if its interval excludes zero and its shift exceeds that dimension's `floor`.
    It is blank where either test cannot be made.
    """
    levels = doses.assign(size=doses["shift"].abs(), tested=doses["ci_low"].notna())
    levels = levels.groupby(["family", "level"], as_index=False)[["tested", "size"]].mean()
    peaks = levels.sort_values(["tested", "size"]).drop_duplicates("family", keep="last")
    cells = doses.merge(peaks[["family", "level"]])
    cells["floor"] = cells["dimension"].map(floor)
    resolved = (cells["ci_low"] > _ZERO) | (cells["ci_high"] < -_ZERO)
    counts = (resolved & (cells["shift"].abs() > cells["floor"] + _ZERO)).astype("boolean")
    return cells.assign(counts=counts.mask(cells["ci_low"].isna() | cells["floor"].isna()))


def shared(shifts: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Each model's shifts on the photographs, levels and dimensions that every model scored."""
    first, *others = shifts.values()
    rows, columns = first.index, first.columns
    for table in others:
        rows, columns = rows.intersection(table.index), columns.intersection(table.columns)
    return {model: table.loc[rows, columns] for model, table in shifts.items()}


def sign_test(positive: int, negative: int) -> float:
    """The exact two-sided binomial p-value."""
    if not positive + negative:
        return 1.0
    return min(1.0, 2 * float(special.bdtr(min(positive, negative), positive + negative, 0.5)))


def direction(shifts: pd.DataFrame) -> pd.DataFrame:
    """Which way each dimension moves over all the families, by two tests.

    `p_sign` is the paper's test of the families' signs. It rejects far too often, because the
    families share one noisy baseline. `p` is a t-test across photographs, which are independent.
    """
    families = _by_family(shifts)
    photographs = _within_family(shifts).groupby("photograph").mean()
    positive, negative = (families > _ZERO).sum(), (families < -_ZERO).sum()
    mean, se, df = photographs.mean().round(9), photographs.sem(), len(photographs) - 1
    margin = special.stdtrit(df, 1 - ALPHA / 2) * se
    p = 2 * special.stdtr(df, -(mean / se).abs())
    table = {
        "photographs": len(photographs),
        "shift": mean,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "p": p,
        "p_holm": holm(p.to_numpy()),
        "families_up": positive,
        "families_down": negative,
        "p_sign": list(map(sign_test, positive, negative)),
    }
    return pd.DataFrame(table).reset_index(names="dimension")


def agreement(directions: pd.DataFrame) -> pd.DataFrame:
    """By dimension, from every model's `direction`.

    A `reversal` is a rise under one model and a fall under another, both resolved after Holm.
    """
    signs = np.sign(directions["shift"])
    resolved = signs.where(directions["p_holm"] < ALPHA)
    each, sure = (one.groupby(directions["dimension"], sort=False) for one in (signs, resolved))
    table = {"same_sign": each.mean().abs() == 1, "reversal": sure.min() * sure.max() < 0}
    return pd.DataFrame(table).reset_index()


def correlations(shifts: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Pearson's r between each two models, over the family-by-dimension shifts that they share."""
    cells = pd.DataFrame({model: _by_family(table).stack() for model, table in shifts.items()})
    pearson = cells.corr()
    rows = [(*two, len(cells), pearson.loc[two]) for two in combinations(shifts, 2)]
    return pd.DataFrame(rows, columns=["first", "second", "cells", "r"])


def _within_family(shifts: pd.DataFrame) -> pd.DataFrame:
    return shifts.groupby(["photograph", "family"]).mean()


def _by_family(shifts: pd.DataFrame) -> pd.DataFrame:
    return _within_family(shifts).groupby("family").mean()


Outcome: TypeAlias = Literal["fitted", "too_few", "no_signature", "opposite", "out_of_reach"]


@dataclass(frozen=True)
class Dose:
    outcome: Outcome
    strength: float = np.nan
    ci_low: float = np.nan
    ci_high: float = np.nan
    """Blank where the interval runs past the strengths that were tried."""


def fit_dose(perturbed: pd.DataFrame, real: pd.Series) -> Dose:
    """Where the mean of clean photographs, perturbed, meets the mean of the `real` ones.

    `perturbed` has a row per photograph and a column per strength, from neutral outwards.
    The interval resamples both sets of photographs.
    """
    if min(len(perturbed), len(real)) < FEWEST_PHOTOGRAPHS:
        return Dose("too_few")
    random = np.random.default_rng(0)
    curves = resampled_means(perturbed.to_numpy(), random)
    targets = resampled_means(real.to_numpy()[:, None], random)
    curve = perturbed.mean().to_numpy()
    rising = 1 if curve[-1] >= curve[0] else -1
    low, high = interval(rising * (targets[:, 0] - curves[:, 0]))
    if low <= 0:
        return Dose("opposite" if high < 0 else "no_signature")
    (place,) = _crossing(rising * (curve - real.mean())[None])
    last = len(curve) - 1
    if place > last:
        return Dose("out_of_reach")
    places = [place, *interval(_crossing(rising * (curves - targets)))]
    strength, *ends = np.interp(places, range(last + 1), perturbed.columns, right=np.nan).tolist()
    return Dose(
        "fitted", strength, *(ends if perturbed.columns.is_monotonic_increasing else ends[::-1])
    )


def _crossing(gaps: Array) -> Array:
    """The fractional column at which each row first reaches zero, or one past the last."""
    reached = gaps >= 0
    after = reached.argmax(axis=1).clip(1)
    below, above = (gaps[np.arange(len(gaps)), column] for column in (after - 1, after))
    between = after - 1 + below / np.minimum(below - above, -1e-12)
    return np.select([reached[:, 0], reached.any(axis=1)], [0, between], gaps.shape[1])
