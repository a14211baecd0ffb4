"""Rates with their intervals: false alarms, and agreement with reference labels."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist

import pandas as pd

from streetdiff.stats.response import sign_test
from streetdiff.wording import count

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


_RATE_COLUMNS = [
    "pairs",
    "cannot_tell",
    "changed",
    "rate",
    "ci_low",
    "ci_high",
    "cannot_tell_share",
]


def changed_rates(verdicts: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """A ChangedRate for each group of a table with a `verdict` for each pair."""
    rows = [
        dict(zip(by, group, strict=True)) | ChangedRate.of(said).row
        for group, said in verdicts.groupby(list(by), sort=False)["verdict"]
    ]
    return pd.DataFrame(rows, columns=[*by, *_RATE_COLUMNS])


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
    confusion = Confusion(tp, fp, tn, fn)
    row: dict[str, float | None] = {
        "pairs": len(decided),
        "cannot_tell": len(verdicts) - len(decided),
        **asdict(confusion),
    }
    for name, hits, misses in (
        ("report_rate", tp + fp, tn + fn),
        ("precision", tp, fp),
        ("recall", tp, fn),
        ("specificity", tn, fp),
    ):
        low, high = wilson(hits, hits + misses) if hits + misses else (None, None)
        row |= {name: getattr(confusion, name), f"{name}_low": low, f"{name}_high": high}
    return row


def fewest_pairs(rate: float) -> int:
    """How many unchanged pairs it takes to set a threshold for that false-alarm rate."""
    return math.ceil(round(1 / rate, 9)) - 1


def conformal_threshold(scores: Sequence[float], rate: float) -> float:
    """The score that a further pair like these exceeds with a probability of `rate` at most."""
    rank = math.ceil(round((len(scores) + 1) * (1 - rate), 9))
    return sorted(scores)[rank - 1]
