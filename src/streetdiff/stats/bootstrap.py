"""The bootstrap as weights, so that one product of matrices scores every resample."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

Values: TypeAlias = NDArray[np.float64]

RESAMPLES = 1000


def resampled(clusters: Sequence[Hashable]) -> Values:
    """Resamples × items: how often each was drawn. Row 0 is the sample itself.

    The items of one cluster are drawn together. The draws are the same on every call, and a
    single cluster gets none.
    """
    codes, names = pd.factorize(pd.Series(clusters, dtype=object))
    return _draws(len(names))[:, codes]


@lru_cache(maxsize=4)
def _draws(size: int) -> Values:
    random, times = np.random.default_rng(0), RESAMPLES if size > 1 else 0
    draws = [np.bincount(random.choice(size, size), minlength=size) for _ in range(times)]
    return np.array([np.ones(size), *draws])


def with_interval(values: Values) -> tuple[float, float, float]:
    """The estimate and its 95% percentile interval, from a statistic of each row of weights."""
    draws = values[1:][~np.isnan(values[1:])]
    low, high = np.percentile(draws, [2.5, 97.5]) if len(draws) else (np.nan, np.nan)
    return float(values[0]), float(low), float(high)


def share(part: ArrayLike, whole: ArrayLike) -> Values:
    """NaN where there is nothing to count."""
    return np.asarray(np.divide(part, np.where(whole, whole, np.nan)))
