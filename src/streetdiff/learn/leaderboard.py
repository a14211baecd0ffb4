"""Models side by side: each one's figures and curves, its differences from the first, and the
worst cases. An `Evaluation` holds all that as plain values, which a run's record keeps."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from streetdiff.detect.detection import SIDES, Side, decode_map, encode_map
from streetdiff.errors import ItemError
from streetdiff.imagery.pixels import encode, shrink_to
from streetdiff.learn.metrics import (
    LEVELS,
    MEASURES,
    RULES,
    Averaging,
    Scoreboard,
    Scored,
    class_means,
    clusters_of,
    under_each_rule,
)
from streetdiff.runs.blurring import Blurrer
from streetdiff.runs.threshold import Calibration
from streetdiff.stats.accuracy import Curve, Values, resampled, share, wilson, with_interval

Label: TypeAlias = Literal["outlined", "changed", "unchanged"]
"""What is known of a pair: where it changed, only that it did, or that it did not."""
Level: TypeAlias = Literal["pixels", "pairs"]

RECALL_AT = 0.05
"""The usual false-alarm rate at which recall is given."""
WORST_SHOWN = 6
"""Of each kind of label."""
_CASE_SIDE_PX = 1280


@dataclass(frozen=True)
class Entry:
    name: str
    board: Scoreboard
    failed: int
    """Pairs that could not be scored at all."""
    threshold: float | None
    """Where its probabilities were cut. None for a model that has its own."""
    source: Mapping[str, Any]
    """Its folder or its settings, for the manifest."""
    calibration: Calibration | None = None

    @property
    def readings(self) -> Counter[str]:
        return Counter(one.reading for one in self.board.scored if not one.tally.missing)

    @property
    def was_cut(self) -> bool:
        """Whether `threshold` decided any of its masks."""
        return self.threshold is not None and "probabilities" in self.readings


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


class Mark(IntEnum):
    """What a model made of a pixel. MARKED is for a changed pair that nobody outlined."""

    NONE = 0
    RIGHT = 1
    FALSE = 2
    MISSED = 3
    MARKED = 4


@dataclass(frozen=True)
class Answer:
    """One model's, for a case."""

    model: str
    outcome: str
    f1: float
    marked_share: float
    marks: dict[Side, bytes]
    """A PNG of Marks for each photograph that was scored."""

    @classmethod
    def of(cls, model: str, scored: Scored, change_classes: Sequence[int]) -> Self:
        marks = {}
        for part in scored.pair.scored_sides:
            both = part.as_scored(decode_map(scored.masks[part.mask_side]))
            changed, marked = (np.isin(labels, change_classes) for labels in both)
            unlabelled = Mark.MARKED if part.pair_only else Mark.FALSE
            kinds = np.select(
                [changed & marked, changed, marked], [Mark.RIGHT, Mark.MISSED, unlabelled]
            )
            marks[part.mask_side] = encode_map(kinds.astype(np.uint8))
        tally = scored.tally
        return cls(model, tally.outcome, tally.scores["f1"], tally.marked_share, marks)


@dataclass(frozen=True)
class Case:
    """A pair on which some model did badly."""

    id: str
    label: Label
    photographs: dict[Side, bytes]
    """As JPEG, so that a folder shows them wherever it is sent."""
    blurred: bool
    answers: list[Answer]
    """The chosen model's comes first."""


_ERRORS: dict[Label, Callable[[Scored], float]] = {
    "outlined": lambda one: 1 - one.tally.scores["f1"],
    "changed": lambda one: float(one.tally.verdict != "changed"),
    "unchanged": lambda one: one.tally.marked_share,
}


def worst_cases(
    entries: Sequence[Entry], change_classes: Sequence[int], blur: Blurrer
) -> list[Case]:
    """For each label, where the first of `entries` falls furthest behind the best of the others."""
    by_pair: dict[int, dict[str, Scored]] = {}
    for entry in entries:
        for one in sorted(entry.board.scored, key=lambda one: one.score):
            by_pair.setdefault(id(one.pair), {})[entry.name] = one
    chosen, cases = entries[0].name, []
    for label, error in _ERRORS.items():
        own = [row for row in by_pair.values() if chosen in row and _label(row[chosen]) == label]
        errors = pd.DataFrame([{name: error(one) for name, one in row.items()} for row in own])
        for row in (own[number] for number in _worst_rows(errors)):
            pair = row[chosen].pair
            with suppress(ItemError):  # Saved masks can be scored without their photographs.
                pixels = {side: blur(getattr(pair.pair, side).picture).load() for side in SIDES}
                jpegs = {
                    side: encode(shrink_to(one, _CASE_SIDE_PX), "JPEG", quality=90)
                    for side, one in pixels.items()
                }
                answers = [Answer.of(name, one, change_classes) for name, one in row.items()]
                cases.append(Case(pair.id, label, jpegs, blur.enabled, answers))
    return cases


def _label(one: Scored) -> Label | None:
    if one.pair.pair_only:
        return "changed"
    if one.tally.has_change:
        return "outlined"
    return "unchanged" if one.tally.changed is False else None


def _worst_rows(errors: pd.DataFrame) -> list[int]:
    """From pairs × models: the first model's greatest losses, and each model's own worst pair."""
    errors = errors[(errors > 0).any(axis="columns")]
    if errors.empty:
        return []
    own, best_other = errors.iloc[:, 0], errors.iloc[:, 1:].min(axis="columns").fillna(0)
    losses = pd.DataFrame({"behind": own - best_other, "own": own})
    order = losses.sort_values(["behind", "own"], ascending=False, kind="stable").index
    worst = {*order[:WORST_SHOWN], *errors.loc[order, errors.max() > 0].idxmax()}
    return [row for row in order if row in worst]


@dataclass(frozen=True)
class ModelScores:
    name: str
    summary: dict[str, Any]
    """As `Scoreboard.summary`."""
    by_pair: pd.DataFrame
    by_set: pd.DataFrame
    readings: dict[str, int]
    resized: int
    failed: int
    threshold: float | None
    calibration: Calibration | None

    @classmethod
    def of(cls, entry: Entry) -> Self:
        board = entry.board
        return cls(
            entry.name,
            board.summary,
            board.by_pair,
            board.by_set,
            dict(entry.readings),
            sum(one.resized for one in board.scored),
            entry.failed,
            entry.threshold,
            entry.calibration,
        )


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    models: list[ModelScores]
    table: pd.DataFrame
    curves: pd.DataFrame
    """These two are the Leaderboard's."""
    rate: float
    split: str
    protocol: str | None
    averaging: Averaging
    change_classes: tuple[int, ...]
    has_boxes: bool
    outlined: int
    """The pairs or crops whose pixels are scored."""
    whole_pairs: int
    """The pairs that a protocol governs, before they are cut into crops."""
    resampled: int
    by_place: bool
    """Whether it is places that are resampled, and not pairs."""
    chosen: int
    """The model whose scores are given in full."""
    cases: list[Case]

    @classmethod
    def of(
        cls,
        board: Leaderboard,
        split: str,
        change_classes: Sequence[int],
        blur: Blurrer | None,
        *,
        protocol: str | None = None,
        chosen: int = 0,
    ) -> Self:
        """Without `blur`, it has no pictures and so no cases."""
        first, own = board.entries[0].board, board.entries[chosen]
        pairs = [one.pair for one in first.scored]
        clusters = len(set(clusters_of(pairs)))
        entries = [own, *(entry for entry in board.entries if entry is not own)]
        return cls(
            models=list(map(ModelScores.of, board.entries)),
            table=board.table,
            curves=board.curves,
            rate=board.rate,
            split=split,
            protocol=protocol,
            averaging=first.averaging,
            change_classes=tuple(change_classes),
            has_boxes=any(pair.has_boxes for pair in pairs),
            outlined=sum(one.tally.pixels_count for one in first.scored),
            whole_pairs=len({pair.whole_id for pair in pairs if not pair.verdict_only}),
            resampled=clusters,
            by_place=clusters < len({(pair.set_name, pair.whole_id) for pair in pairs}),
            chosen=chosen,
            cases=worst_cases(entries, change_classes, blur) if blur else [],
        )
