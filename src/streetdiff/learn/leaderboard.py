"""Models side by side: each one's figures and curves, and its differences from the first."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from streetdiff.learn.metrics import (
    LEVELS,
    MEASURES,
    RULES,
    Predictor,
    Scoreboard,
    Scored,
    class_means,
    clusters_of,
    under_each_rule,
)
from streetdiff.runs.threshold import Calibration
from streetdiff.stats.bootstrap import Values, resampled, share, with_interval
from streetdiff.stats.rates import Curve, wilson

Level: TypeAlias = Literal["pixels", "pairs"]

RECALL_AT = 0.05
"""The usual false-alarm rate at which recall is given."""


@dataclass(frozen=True)
class Entry:
    name: str
    board: Scoreboard
    failed: int
    """Pairs that could not be scored at all."""
    threshold: float | None
    """Where its probabilities were cut. None for a model that has its own."""
    predictor: Predictor
    source: Mapping[str, Any]
    """Its folder or its settings, for the manifest."""
    calibration: Calibration | None

    @property
    def readings(self) -> Counter[str]:
        return Counter(one.reading for one in self.board.scored if not one.tally.missing)

    @property
    def was_cut(self) -> bool:
        """Whether `threshold` decided any of its masks."""
        return self.threshold is not None and "probabilities" in self.readings

    @property
    def resized(self) -> int:
        return sum(one.resized for one in self.board.scored)


@dataclass(frozen=True)
class Leaderboard:
    entries: Sequence[Entry]
    rate: float
    """The false-alarm rate at which recall is read off the curve."""

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per model. Each measure has its interval and, after the first row, its `_diff`."""
        return pd.DataFrame(map(self._row, self.entries))

    @cached_property
    def curves(self) -> pd.DataFrame:
        parts = [
            curve.points.assign(model=entry.name, level=level)
            for entry in self.entries
            for level, curve in _curves(entry.board.scored, np.ones((1, len(entry.board.scored))))
        ]
        columns = ["model", "level", "threshold", "precision", "recall", "false_alarm_rate"]
        return pd.concat(parts)[columns] if parts else pd.DataFrame(columns=columns)

    @property
    def by_pair(self) -> pd.DataFrame:
        tables = {entry.name: entry.board.by_pair for entry in self.entries}
        return pd.concat(tables, names=["model"]).reset_index("model")

    def _row(self, entry: Entry) -> dict[str, Any]:
        summary, scored = entry.board.summary, entry.board.scored
        row = {
            "model": entry.name,
            "pairs": summary["pairs"],
            "missing": summary["missing"],
            "failed": entry.failed,
            "cannot_tell": summary["cannot_tell"],
            "reading": " and ".join(entry.readings),
        }
        differences = self._differences(entry)
        for name, values in self._measures(entry.board, scored).items():
            estimate, *interval = with_interval(values)
            if name in _VERDICT_RATES and (said := _said(scored, _VERDICT_RATES[name])):
                # Resampling would give "0 of 20" an interval of no width.
                interval = list(wilson(sum(said), len(said)))
            elif name == "recall_at_rate" and not np.isnan(estimate):
                changed = len(_said(scored, True))
                low, high = wilson(round(estimate * changed), changed)
                interval = [np.fmin(interval[0], low), np.fmax(interval[1], high)]
            row |= _columns(name, estimate, *interval)
            if len(self.entries) > 1:
                row |= _columns(f"{name}_diff", *differences.get(name, (np.nan,) * 3))
        return row

    def _differences(self, entry: Entry) -> dict[str, tuple[float, float, float]]:
        """From the first model, on the pairs that both scored, resampled alike."""
        first = self.entries[0]
        theirs = {id(one.pair): one for one in first.board.scored}
        own = [one for one in entry.board.scored if id(one.pair) in theirs]
        if entry is first or not own:
            return {}
        ours = self._measures(entry.board, own)
        base = self._measures(first.board, [theirs[id(one.pair)] for one in own])
        return {name: with_interval(values - base[name]) for name, values in ours.items()}

    def _measures(self, board: Scoreboard, scored: Sequence[Scored]) -> dict[str, Values]:
        """Each measure in every resample. It is NaN where it is undefined."""
        weights = resampled(clusters_of([one.pair for one in scored]))
        tallies, averaging = [one.tally for one in scored], board.averaging
        rules = dict(zip(RULES, under_each_rule(tallies, weights, averaging), strict=True))
        found = dict(zip(MEASURES, rules[averaging.rule], strict=True))
        found["f1_of_means"] = rules["of_means"][MEASURES.index("f1")]
        found |= dict(zip((f"{name}_pooled" for name in MEASURES), rules["pooled"], strict=True))
        if averaging.classes:
            found["macro_f1"], found["mean_iou"] = class_means(tallies, weights, averaging)
        called = np.array([one.verdict == "changed" for one in tallies])
        for name, label in _VERDICT_RATES.items():
            among = np.array([one.changed is label for one in tallies])
            found[name] = share(weights @ (called & among), weights @ among)
        curves, undefined = dict(_curves(scored, weights)), np.full(len(weights), np.nan)
        pixels, pairs = curves.get("pixels"), curves.get("pairs")
        return found | {
            "pixel_ap": pixels.average_precision if pixels else undefined,
            "pair_ap": pairs.average_precision if pairs else undefined,
            "pair_auc": pairs.roc_auc if pairs else undefined,
            "recall_at_rate": pairs.recall_at(self.rate) if pairs else undefined,
        }


_VERDICT_RATES = {"pair_recall": True, "false_alarm_rate": False}
"""The share called `changed`, among the pairs with that label."""


def _said(scored: Sequence[Scored], label: bool) -> list[bool]:
    return [one.tally.verdict == "changed" for one in scored if one.tally.changed is label]


def _columns(name: str, estimate: float, low: float, high: float) -> dict[str, float]:
    return {name: estimate, f"{name}_ci_low": low, f"{name}_ci_high": high}


def _curves(scored: Sequence[Scored], weights: Values) -> Iterator[tuple[Level, Curve]]:
    """Pixels need probabilities and outlined change. Pairs need both labels."""
    has_probs = any(one.histogram is not None for one in scored)
    if has_probs and any(one.tally.has_change and one.tally.pixels_count for one in scored):
        counts = np.array([one.pixels_by_level for one in scored])[..., ::-1]
        negatives, positives = (weights @ counts[:, kind] for kind in (0, 1))
        yield "pixels", Curve(np.arange(LEVELS, -1, -1) / LEVELS, positives, negatives)
    labels = [one.tally.changed for one in scored]
    if True in labels and False in labels:
        scores = np.array([one.score for one in scored])
        known = [label is not None for label in labels]
        yield "pairs", Curve.of(scores, np.array(labels, bool), weights * known)
