"""Rates with their intervals: false alarms, and agreement with reference labels."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from statistics import NormalDist

import pandas as pd

from streetdiff.stats.response import sign_test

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


def alarm_rates(verdicts: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """For pairs in which nothing changed: the share called changed, with Wilson's interval."""
    said = verdicts["verdict"]
    counts = {"pairs": 1, "cannot_tell": said == "cannot_tell", "false_alarms": said == "changed"}
    table = verdicts[list(by)].assign(**counts).groupby(list(by), sort=False).sum()
    ends = list(map(wilson, table["false_alarms"], table["pairs"]))
    table["rate"] = table["false_alarms"] / table["pairs"]
    return table.join(pd.DataFrame(ends, table.index, ["ci_low", "ci_high"], float)).reset_index()


def family_rates(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The same by family. The interval is for photographs, as their levels go together."""
    alarmed = verdicts["verdict"] == "changed"
    worst = verdicts.loc[alarmed.groupby([verdicts["family"], verdicts["photograph"]]).idxmax()]
    photographs = alarm_rates(worst, ["family"]).drop(columns="cannot_tell")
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
