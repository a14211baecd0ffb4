"""Which pairs to review at random, in what order, and how many it takes.

All the pairs are put in one random order, and the sample is however many have been answered from
its start. Each beginning of that order is a stratified sample in which every pair had a known
chance, so a review can stop anywhere, and go on later. This is Ohlsson's sequential Poisson
sampling, with the random numbers of a stratum spread evenly.
"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from streetdiff.panel.verdicts import VERDICTS
from streetdiff.stats.regression import Array

Z_95 = NormalDist().inv_cdf(0.975)

BANDS = 2 * len(VERDICTS)
"""Each verdict has two bands: the pairs up to its median confidence, and those above."""

# A review buys precision in proportion to the standard deviation of the truth (Neyman). These are
# for a guess that 5% and 10% of the two `unchanged` bands changed, 20% of `cannot_tell`, and 30%
# and 50% of `changed`. A wrong guess costs some precision, and biases nothing.
_GUESSED_SHARES = np.array([0.05, 0.1, 0.2, 0.2, 0.3, 0.5])
_BAND_WEIGHTS = np.sqrt(_GUESSED_SHARES * (1 - _GUESSED_SHARES))


def bands(verdicts: NDArray[np.integer], confidences: Array) -> NDArray[np.intp]:
    """Each pair's band, from the index of its verdict in VERDICTS. A confidence may be missing."""
    above = np.zeros(len(verdicts), np.intp)
    for verdict in range(len(VERDICTS)):
        scored = (verdicts == verdict) & ~np.isnan(confidences)
        if scored.any():
            above[scored] = confidences[scored] > np.median(confidences[scored])
    return np.asarray(2 * verdicts + above, np.intp)


def draw_weights(band: NDArray[np.integer], area: NDArray[np.integer]) -> Array:
    """Numbers in proportion to each pair's chance. Areas are numbered from 0.

    An area's reviews grow as the square root of its pairs, which is halfway between what is best
    for the whole city and what is best for each area.
    """
    return np.asarray(_BAND_WEIGHTS[band] / np.sqrt(np.bincount(area)[area]))


def draw_order(
    weights: Array, stratum: NDArray[np.integer], random: np.random.Generator
) -> NDArray[np.intp]:
    """The indices of all the pairs, in the order in which they are to be reviewed."""
    sizes = np.bincount(stratum)
    shuffled = random.permutation(len(stratum))
    by_stratum = shuffled[np.argsort(stratum[shuffled], kind="stable")]
    rank = np.empty(len(stratum))
    rank[by_stratum] = np.arange(len(stratum)) - (sizes.cumsum() - sizes)[stratum[by_stratum]]
    uniform = (rank + random.random(len(sizes))[stratum]) / sizes[stratum]
    return np.argsort(uniform / weights)


def chances(weights: Array, drawn: int) -> Array:
    """Each pair's chance of being among the first `drawn`. They add up to that, and none tops 1."""
    values, counts = np.unique(weights, return_counts=True)
    # The total is linear in the scale, but for a bend wherever one weight's chance reaches 1.
    lighter = np.cumsum(values * counts) - values * counts
    totals = np.cumsum(counts[::-1]) + (lighter / values)[::-1]
    scale = np.interp(drawn, [0, *totals], [0, *(1 / values[::-1])])
    return np.asarray(np.minimum((weights * scale).round(12), 1))


def reviews_needed(variance: float, margin: float, pairs: float = math.inf) -> int:
    """For a 95% interval of ± `margin` on a share of `pairs`, if one review has this `variance`."""
    return math.ceil(round(1 / ((margin / Z_95) ** 2 / variance + 1 / pairs), 9))


def sample_reaching(needed: NDArray[np.integer], pairs: NDArray[np.integer]) -> int:
    """The size of a draw that gives each area of so many `pairs` the reviews `needed` there."""
    allotted = np.sqrt(pairs)
    return int(np.ceil(np.minimum((needed / allotted).max() * allotted, pairs).sum().round(6)))


def variance_of_one(margin: float, reviews: int, pairs: int) -> float:
    """What `reviews_needed` takes, from the margin that some reviews gave."""
    # A score interval is about as wide as a plain one would be from z² more reviews.
    return (margin / Z_95) ** 2 * (reviews + Z_95**2) / (1 - reviews / pairs)
