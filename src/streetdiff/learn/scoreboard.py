"""A detector's answers on labelled pairs, gathered into tables."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import pandas as pd

from streetdiff.detect.detection import Labels, Verdict
from streetdiff.imagery.pixels import size_of
from streetdiff.learn.datasets import LabelledPair
from streetdiff.learn.metrics import Tally, summarise, tally


@dataclass(frozen=True)
class Prediction:
    mask: Labels
    """A MaskClass for each pixel of the photograph that the labels are drawn on."""
    verdict: Verdict | None = None
    seconds: Mapping[str, float] = field(default_factory=dict)
    """By stage."""
    problem: str | None = None
    """Why the detector gave no answer, which counts against it."""


Predictor: TypeAlias = Callable[[LabelledPair], Prediction]
"""It raises ItemError if the pair itself is at fault."""


@dataclass(frozen=True)
class Scored:
    pair: LabelledPair
    tally: Tally
    seconds: Mapping[str, float]

    @classmethod
    def of(cls, pair: LabelledPair, answer: Prediction, change_classes: Sequence[int]) -> "Scored":
        truth = pair.truth(size_of(answer.mask))
        return cls(pair, tally(truth, answer.mask, change_classes, answer.verdict), answer.seconds)


@dataclass(frozen=True)
class Scoreboard:
    scored: Sequence[Scored]

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The figures of all the pairs, with those of each set under `sets`."""
        whole = summarise([one.tally for one in self.scored])
        sets: dict[str, list[Tally]] = {}
        for one in self.scored:
            sets.setdefault(one.pair.set_name, []).append(one.tally)
        # The median, since the first pair also pays for loading the models.
        seconds = pd.DataFrame([one.seconds for one in self.scored]).median().to_dict()
        each = {name: summarise(own) if len(sets) > 1 else whole for name, own in sets.items()}
        return whole | {"seconds": seconds, "sets": each}

    @property
    def by_set(self) -> pd.DataFrame:
        return pd.DataFrame([_row(name, one) for name, one in self.summary["sets"].items()])

    @property
    def by_pair(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"id": one.pair.id, "set": one.pair.set_name, "verdict": one.tally.verdict}
            | one.tally.scores
            | {"marked_share": one.tally.marked_share}
            for one in self.scored
        )

    def worst(self, count: int) -> list[Scored]:
        """Up to `count` pairs with the lowest F1, then as many with the largest false alarms."""
        changed = [
            one for one in self.scored if one.tally.has_change and one.tally.scores["f1"] < 1
        ]
        alarms = [one for one in self.scored if not one.tally.has_change and one.tally.false_alarms]
        changed.sort(key=lambda one: one.tally.scores["f1"])
        alarms.sort(key=lambda one: -one.tally.marked_share)
        return changed[:count] + alarms[:count]


def _row(name: str, summary: Mapping[str, Any]) -> dict[str, Any]:
    f1 = summary["rules"]["per_image"]["f1"]
    alarms = summary["false_alarms"] or {}
    return {
        "set": name,
        "pairs": summary["pairs"],
        **{measure: summary[measure] for measure in ("precision", "recall", "f1")},
        "f1_ci_low": f1["ci_low"],
        "f1_ci_high": f1["ci_high"],
        **{measure: summary[measure] for measure in ("iou", "f1_pooled")},
        "false_alarm_pixels": alarms.get("pixel_share", float("nan")),
    }


class Stopwatch(dict[str, float]):
    """Seconds by stage."""

    @contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self[stage] = self.get(stage, 0) + time.perf_counter() - started
