"""A detector against labels: false alarms, agreement, and its curves over every threshold.

The bootstrap is held as weights, so that one product of matrices scores every resample.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from streetdiff.stats.response import sign_test
from streetdiff.stats.sampling import Z_95
from streetdiff.wording import count

Values: TypeAlias = NDArray[np.float64]

RESAMPLES = 1000


def wilson(successes: float, trials: float) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion. With no trials it is 0 to 1."""
    centre = successes + Z_95**2 / 2
    margin = Z_95 * math.sqrt(successes * (trials - successes) / max(trials, 1) + Z_95**2 / 4)
    scale = trials + Z_95**2
    return max(0, (centre - margin) / scale), min(1, (centre + margin) / scale)


@dataclass(frozen=True)
class ChangedRate:
    """How often pairs are called `changed`. Where nothing changed, it is the false-alarm rate.

    A pair that could not be compared counts among the pairs, so read it beside their share.
    """

    pairs: int
    cannot_tell: int
    changed: int

    @classmethod
    def of(cls, verdicts: Iterable[str | None]) -> "ChangedRate":
        said = Counter(verdicts)
        return cls(said.total(), said["cannot_tell"], said["changed"])

    @property
    def rate(self) -> float:
        return self.changed / self.pairs

    @property
    def interval(self) -> tuple[float, float]:
        return wilson(self.changed, self.pairs)

    @property
    def cannot_tell_share(self) -> float:
        return self.cannot_tell / self.pairs

    @property
    def row(self) -> dict[str, float]:
        low, high = self.interval
        shares = {"rate": self.rate, "ci_low": low, "ci_high": high}
        return asdict(self) | shares | {"cannot_tell_share": self.cannot_tell_share}

    def __str__(self) -> str:
        low, high = self.interval
        return (
            f"{self.changed:,} of {count(self.pairs, 'pair')} ({self.rate:.0%}, 95% interval "
            f"{low:.0%} to {high:.0%}; {self.cannot_tell_share:.0%} cannot tell)"
        )


def changed_rates(verdicts: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """A ChangedRate for each group of a table with a `verdict` for each pair."""
    rows = [
        dict(zip(by, group, strict=True)) | ChangedRate.of(said).row
        for group, said in verdicts.groupby(list(by), sort=False)["verdict"]
    ]
    figures = ["pairs", "cannot_tell", "changed", "rate", "ci_low", "ci_high", "cannot_tell_share"]
    return pd.DataFrame(rows, columns=[*by, *figures])


def alarm_rates(verdicts: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """The same for pairs in which nothing changed."""
    return changed_rates(verdicts, by).rename(columns={"changed": "false_alarms"})


def family_rates(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The same by family. The interval is for photographs, as their levels go together."""
    alarmed = verdicts["verdict"] == "changed"
    worst = verdicts.loc[alarmed.groupby([verdicts["family"], verdicts["photograph"]]).idxmax()]
    photographs = alarm_rates(worst, ["family"]).drop(columns=["cannot_tell", "cannot_tell_share"])
    names = {"pairs": "photographs", "false_alarms": "alarmed"}
    pairs = alarm_rates(verdicts, ["family"]).drop(columns=["rate", "ci_low", "ci_high"])
    return pairs.merge(photographs.rename(columns=names))


def mcnemar(verdicts: pd.DataFrame, first: str, second: str) -> dict[str, float]:
    """The exact test of two conditions, on the photographs that have a verdict under both."""
    wide = verdicts.pivot(index="photograph", columns="condition", values="verdict")
    alarmed = wide.reindex(columns=[first, second]).dropna() == "changed"
    only = [int((alarmed[one] & ~alarmed.all(axis=1)).sum()) for one in (first, second)]
    return {"only_first": only[0], "only_second": only[1], "p": sign_test(*only)}


def against_labels(verdicts: pd.DataFrame) -> dict[str, float | None]:
    """A row of the paper's Table 1, for pairs labelled `changed`, with Wilson's intervals."""
    decided = verdicts[verdicts["verdict"] != "cannot_tell"]
    said, truth = decided["verdict"] == "changed", decided["changed"].astype(bool)
    cells = (said & truth, said & ~truth, ~said & ~truth, ~said & truth)
    tp, fp, tn, fn = (int(cell.sum()) for cell in cells)
    row: dict[str, float | None] = {
        "pairs": len(decided),
        "cannot_tell": len(verdicts) - len(decided),
        "true_positives": tp,
        "false_positives": fp,
        "true_negatives": tn,
        "false_negatives": fn,
    }
    for name, hits, misses in (
        ("report_rate", tp + fp, tn + fn),
        ("precision", tp, fp),
        ("recall", tp, fn),
        ("specificity", tn, fp),
    ):
        trials = hits + misses
        figures = (hits / trials, *wilson(hits, trials)) if trials else (None, None, None)
        row.update(zip((name, f"{name}_low", f"{name}_high"), figures, strict=True))
    return row


def fewest_pairs(rate: float) -> int:
    """How many unchanged pairs it takes to set a threshold for that false-alarm rate."""
    return math.ceil(round(1 / rate, 9)) - 1


def conformal_threshold(scores: Sequence[float], rate: float) -> float:
    """The score that a further pair like these exceeds with a probability of `rate` at most."""
    rank = math.ceil(round((len(scores) + 1) * (1 - rate), 9))
    return sorted(scores)[rank - 1]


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
