"""Percentile intervals from resampling photographs."""

import numpy as np
import pandas as pd

from streetdiff.stats.regression import ALPHA, Array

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
