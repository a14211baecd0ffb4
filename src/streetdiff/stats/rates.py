"""Proportions, and how often a detector agrees with reference labels."""

import math
from dataclasses import dataclass
from statistics import NormalDist

_Z = NormalDist().inv_cdf(0.975)


def wilson(successes: int, trials: int) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion. With no trials it is 0 to 1."""
    centre = successes + _Z**2 / 2
    margin = _Z * math.sqrt(successes * (trials - successes) / max(trials, 1) + _Z**2 / 4)
    scale = trials + _Z**2
    return max(0, (centre - margin) / scale), min(1, (centre + margin) / scale)


@dataclass(frozen=True)
class Confusion:
    """Counts of pairs. A rate with nothing to count is None."""

    true_positives: int
    false_positives: int
    true_negatives: int
    false_negatives: int

    @property
    def report_rate(self) -> float | None:
        reported = self.true_positives + self.false_positives
        return _share(reported, self.true_negatives + self.false_negatives)

    @property
    def precision(self) -> float | None:
        return _share(self.true_positives, self.false_positives)

    @property
    def recall(self) -> float | None:
        return _share(self.true_positives, self.false_negatives)

    @property
    def specificity(self) -> float | None:
        return _share(self.true_negatives, self.false_positives)


def _share(these: int, others: int) -> float | None:
    return these / (these + others) if these + others else None
