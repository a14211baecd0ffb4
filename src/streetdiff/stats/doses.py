"""The strength at which a perturbation reproduces a real condition's image statistic."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd

from streetdiff.stats.bootstrap import FEWEST_PHOTOGRAPHS, interval, resampled_means
from streetdiff.stats.regression import Array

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
