"""The share of pairs that really changed, from a detector's verdicts and a random review.

This is the model-assisted estimator of survey sampling, also called prediction-powered inference.
A pair that was reviewed counts as it was answered. Every other counts by the probability that a
pair of its band changed. Within each group those probabilities are shifted together, in log-odds,
until they predict as much change in the group's reviewed pairs, weighted by their chances, as the
review found. So the review sets the level, and the detector only says where change is likelier.
A group with few reviews leans on its own weighted count of changes instead.

The interval holds the shifts that a score test does not reject. With one band and equal chances it
is Wilson's for a finite population. Estimates and intervals lie between 0 and 1 unclipped.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from streetdiff.stats.regression import Array
from streetdiff.stats.sampling import BANDS, Z_95

# All three were chosen on simulated panels, with other seeds than those of benchmarks/rates.py.
_PRIOR_CHANGES = 0.5
"""A band's share is drawn to that of all bands, by as many reviews as would find this much."""
_PRIOR_REVIEWS = 10
"""A band's share in one group is drawn to its share in all groups, as if by this many reviews."""
_REVIEWS_TO_HALF_TRUST = 40
"""With n reviews, a group's estimate gives the bands' probabilities the weight n / (n + this), and
the review alone the rest. At full weight they would bias a group of five reviews by up to 0.02."""

_FARTHEST_SHIFT = 60.0
_FARTHEST_FIT = 6.0
"""In log-odds. An interval is sought from here where a group's answers are all alike."""


@dataclass(frozen=True)
class Reviewed:
    """One value for each pair."""

    band: NDArray[np.integer]
    standpoint: NDArray[np.integer]
    """Numbered from 0."""
    weight: Array
    chance: Array
    """That it was drawn, or 1 if it is known for another reason. Missing if it has no answer."""
    changed: Array
    """1 or 0. Missing if it has no answer, or if the reviewer could not tell."""


@dataclass(frozen=True)
class Tally:
    """Sums over the pairs of each group and band, which are the last two axes."""

    answered: Array
    """The weight of the pairs with an answer."""
    unanswered: Array
    drawn: Array
    """How many of the answers stand for other pairs too."""
    sampled: Array
    """The weight of those answers."""
    stood_for: Array
    """The weight of those other pairs, as the chances imply it."""
    spread: Array
    """The variance of `changed_stood_for`, were each answer to have a variance of 1."""
    changed: Array
    """The part of `answered` that changed. Its first axis takes "cannot tell" as no, then yes."""
    changed_stood_for: Array
    """The same for `stood_for`."""

    @classmethod
    def of(cls, pairs: Reviewed, group: NDArray[np.integer], groups: int) -> Self:
        cell, has_answer = group * BANDS + pairs.band, ~np.isnan(pairs.chance)
        answered_cell = cell[has_answer]
        weight, chance = pairs.weight[has_answer], pairs.chance[has_answer]
        bounds = [np.nan_to_num(pairs.changed[has_answer], nan=unsure) for unsure in (0, 1)]
        stood_for = weight * (1 / chance - 1)

        def total(values: Array, cells: NDArray[np.integer] = answered_cell) -> Array:
            return np.bincount(cells, values, groups * BANDS).reshape(groups, BANDS).astype(float)

        return cls(
            answered=total(weight),
            unanswered=total(pairs.weight * ~has_answer, cell),
            drawn=total(np.ceil(1 - chance)),
            sampled=total(weight * (chance < 1)),
            stood_for=total(stood_for),
            spread=total(stood_for * weight / chance) * _design_effect(pairs, group),
            changed=np.stack([total(weight * bound) for bound in bounds]),
            changed_stood_for=np.stack([total(stood_for * bound) for bound in bounds]),
        )


def _design_effect(pairs: Reviewed, group: NDArray[np.integer]) -> float:
    """How many times larger the variance is because a standpoint's pairs were drawn together."""
    drawn = pairs.chance < 1
    weight, chance, band = pairs.weight[drawn], pairs.chance[drawn], pairs.band[drawn]
    changed = np.nan_to_num(pairs.changed[drawn])
    means = np.bincount(band, changed, BANDS) / np.bincount(band, minlength=BANDS).clip(1)
    errors = weight / chance * (changed - means[band])
    _, cluster = np.unique(group * len(group) + pairs.standpoint, return_inverse=True)

    def products(values: Array, clusters: NDArray[np.integer] = cluster[drawn]) -> float:
        """The sum over every two different pairs of one cluster."""
        return float((np.bincount(clusters, values) ** 2).sum() - values @ values)

    together, alike = products(weight / chance), products(errors)
    if min(together, alike) < 1e-9:
        return 1.0
    # Pairs drawn one at a time meet at a standpoint by chance too, which adds no variance.
    by_design = max(0, 1 - products(pairs.weight, cluster) / together)
    return 1 + by_design * alike / float(errors**2 @ (1 - chance))


@dataclass(frozen=True)
class Shares:
    """Of each group, missing where no random review stands for its unanswered pairs.

    The first axis takes "cannot tell" as no and then as yes, which bounds the true share.
    """

    estimates: Array
    lows: Array
    highs: Array

    @property
    def estimate(self) -> Array:
        """Among the pairs that a reviewer can judge. It lies between the two bounds."""
        at_least, at_most = self.estimates
        judged = at_least + 1 - at_most
        return np.asarray(at_least / np.where(judged > 1e-6, judged, np.nan))

    @property
    def low(self) -> Array:
        return np.asarray(self.lows[0])

    @property
    def high(self) -> Array:
        return np.asarray(self.highs[1])


def shares(tally: Tally, z: float = Z_95) -> Shares:
    """Each group's share of changed pairs, with an interval of `z` standard errors."""
    log_odds, reviews = _log_odds(tally), _over_bands(tally.drawn)
    trust = reviews / (reviews + _REVIEWS_TO_HALF_TRUST)
    unanswered = _over_bands(tally.unanswered)
    size = _over_bands(tally.answered) + unanswered
    size[(size == 0) | (reviews == 0) & (unanswered > 0)] = np.nan

    def share(more_changed: Array) -> Array:
        return np.asarray(((_over_bands(tally.changed) + more_changed) / size)[..., 0].round(8))

    def predicted(log_odds: Array) -> Array:
        return _over_bands(tally.unanswered * expit(log_odds))

    # The weighted count of changes, scaled from the reviews that the group got to those that it
    # was due, has no bias however few they are.
    fitted, inverse_chances = _shifted(tally, log_odds), _inverse_chances(tally)
    due, got = (_over_bands(one / inverse_chances) for one in (tally.unanswered, tally.stood_for))
    counted = _over_bands(tally.changed_stood_for) * _ratio(due, got)
    estimates = share(np.minimum(trust * predicted(fitted) + (1 - trust) * counted, unanswered))
    # The likeliest way to be wrong is in the bands where one review stands for the most pairs.
    start = log_odds + (fitted - log_odds).clip(-_FARTHEST_FIT, _FARTHEST_FIT)
    pace = inverse_chances**trust
    lows, highs = (share(predicted(_shifted(tally, start, reach, pace))) for reach in (-z, z))
    return Shares(estimates, np.minimum(lows, estimates), np.maximum(highs, estimates))


def _inverse_chances(tally: Tally) -> Array:
    """The weight that one review stands for in each band, as a multiple of the mean of all."""
    weight, reviews = (sums.sum(axis=-2, keepdims=True) for sums in (tally.stood_for, tally.drawn))
    mean = _over_bands(weight) / np.maximum(_over_bands(reviews), 1)
    ratio = np.divide(weight, reviews * mean, out=np.ones_like(weight), where=reviews > 0)
    return np.asarray(ratio)


def _log_odds(tally: Tally) -> Array:
    """Of change in each group and band, up to a shift for each group."""

    def drawn_towards(prior: Array, strength: Array | float, axes: tuple[int, ...]) -> Array:
        changed, stood_for, reviews = (
            sums.sum(axis=axes, keepdims=True)
            for sums in (tally.changed_stood_for, tally.stood_for, tally.drawn)
        )
        found = _ratio(changed, stood_for)
        return np.asarray((reviews * found + strength * prior) / (reviews + strength))

    overall = drawn_towards(np.array(0.5), 1, (-2, -1))
    by_band = logit(drawn_towards(overall, _PRIOR_CHANGES / (overall * (1 - overall)), (-2,)))
    in_group = expit(_shifted(tally, by_band)).clip(1e-9, 1 - 1e-9)
    own = logit(drawn_towards(in_group, _PRIOR_REVIEWS, ())) - logit(in_group)
    return np.asarray(by_band + own)


def _shifted(tally: Tally, log_odds: Array, z: float = 0, pace: Array | float = 1) -> Array:
    """The log-odds that predict `z` standard errors more change than the review found.

    `pace` is how fast each band's are shifted.
    """

    fraction = _ratio(tally.sampled, tally.sampled + tally.stood_for)
    found = _ratio(tally.changed_stood_for, tally.stood_for)

    def excess(shift: Array) -> Array:
        probabilities = expit(log_odds + pace * shift)
        # The variance is that of the whole band, of which much may have been reviewed.
        whole = probabilities + fraction * (found - probabilities)
        error = np.sqrt(_over_bands(tally.spread * (whole * (1 - whole)).clip(0)))
        predicted = _over_bands(tally.stood_for * probabilities - tally.changed_stood_for)
        return np.asarray(predicted - z * error)

    return np.asarray(log_odds + pace * bisect(excess, -_FARTHEST_SHIFT, _FARTHEST_SHIFT))


def _ratio(part: Array, whole: Array) -> Array:
    return np.asarray(part / np.where(whole > 0, whole, 1))


def _over_bands(values: Array) -> Array:
    return np.asarray(values.sum(axis=-1, keepdims=True))


def bisect(rising: Callable[[Array], Array], low: float, high: float) -> Array:
    """Where each value of a function crosses zero, or else the nearer end."""
    middle, step = np.array((low + high) / 2), (high - low) / 2
    for _ in range(32):
        step /= 2
        middle = middle - np.where(rising(middle) > 0, step, -step)
    return middle
