"""How well a score puts positives above negatives, at every threshold."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetdiff.stats.bootstrap import Values, share


@dataclass(frozen=True)
class Curve:
    """Each threshold passes the items with at least that score, so ties pass together.

    There is a row, and so a value of each summary, for every resample.
    """

    thresholds: Values
    """The highest first."""
    positives: Values
    """Resamples × thresholds: how many have exactly that score."""
    negatives: Values

    @classmethod
    def of(cls, scores: Values, truth: NDArray[np.bool_], weights: Values) -> Self:
        order = np.argsort(-scores)
        negated, starts = np.unique(-scores[order], return_index=True)
        positives, negatives = (
            np.add.reduceat((weights * kind)[:, order], starts, axis=1) for kind in (truth, ~truth)
        )
        return cls(-negated, positives, negatives)

    @cached_property
    def recall(self) -> Values:
        return share(self.positives.cumsum(axis=1), self.positives.sum(axis=1, keepdims=True))

    @cached_property
    def false_alarm_rate(self) -> Values:
        return share(self.negatives.cumsum(axis=1), self.negatives.sum(axis=1, keepdims=True))

    @cached_property
    def precision(self) -> Values:
        passed = (self.positives + self.negatives).cumsum(axis=1)
        return share(self.positives.cumsum(axis=1), passed)

    @property
    def average_precision(self) -> Values:
        """The precision at each positive's own score, averaged. Nothing is interpolated."""
        total = np.nansum(self.precision * self.positives, axis=1)
        return self._if_both(share(total, self.positives.sum(axis=1)))

    @property
    def roc_auc(self) -> Values:
        """The chance that a positive outscores a negative. A tie counts as half."""
        above = self.positives.cumsum(axis=1) - self.positives / 2
        contests = self.positives.sum(axis=1) * self.negatives.sum(axis=1)
        return share((above * self.negatives).sum(axis=1), contests)

    def recall_at(self, rate: float) -> Values:
        """The most recall that any threshold gives with at most that share of false alarms."""
        return self._if_both(np.where(self.false_alarm_rate <= rate, self.recall, 0).max(axis=1))

    @property
    def points(self) -> pd.DataFrame:
        """The first row's curve, at the scores that occur."""
        names = ("precision", "recall", "false_alarm_rate")
        columns = {"threshold": self.thresholds} | {name: getattr(self, name)[0] for name in names}
        return pd.DataFrame(columns)[self.positives[0] + self.negatives[0] > 0]

    def _if_both(self, values: Values) -> Values:
        return np.where(self.positives.any(axis=1) & self.negatives.any(axis=1), values, np.nan)
