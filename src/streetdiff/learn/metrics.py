"""Predicted masks against labelled ones, under each of the three meanings of "F1"."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import cv2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from streetdiff.detect.detection import Labels, MaskClass, Verdict
from streetdiff.imagery.pixels import Mask, size_of
from streetdiff.learn.datasets import LabelledPair
from streetdiff.stats.rates import ChangedRate

Counts: TypeAlias = NDArray[np.int64]

RULES = {
    "per_image": "mean of per-image scores",
    "of_means": "from mean precision and mean recall",
    "pooled": "pooled over all pixels",
}
MEASURES = ("precision", "recall", "f1", "iou")
RESAMPLES = 1000
SMALLEST_OBJECT = 0.0005
"""As a share of the frame. Smaller regions are specks, and count only as pixels."""

_CLASSES = len(MaskClass)


@dataclass(frozen=True)
class Tally:
    """All that the scores need from one pair."""

    confusion: Counts
    """Pixels, by labelled class and predicted class."""
    hits: int
    false_alarms: int
    misses: int
    """Pixels of change, whatever its class."""
    objects_labelled: int
    objects_found: int
    objects_marked: int
    objects_right: int
    verdict: Verdict

    @property
    def has_change(self) -> bool:
        return self.hits + self.misses > 0

    @property
    def marked_share(self) -> float:
        return (self.hits + self.false_alarms) / int(self.confusion.sum())

    @property
    def scores(self) -> dict[str, float]:
        """Undefined where nothing changed."""
        values = _scores(np.array([self.hits, self.false_alarms, self.misses]))
        return dict(zip(MEASURES, np.where(self.has_change, values, np.nan).tolist(), strict=True))


def tally(
    truth: Labels, predicted: Labels, change_classes: Sequence[int], verdict: Verdict | None = None
) -> Tally:
    """Without a verdict, a pair is `changed` if class 1 is marked. `cannot_tell` marks nothing."""
    if verdict == "cannot_tell":
        predicted = np.zeros_like(predicted)
    confusion = np.bincount((truth * _CLASSES + predicted).ravel(), minlength=_CLASSES**2)
    changed, marked = np.isin(truth, change_classes), np.isin(predicted, change_classes)
    return Tally(
        confusion.reshape(_CLASSES, _CLASSES),
        int(np.sum(changed & marked)),
        int(np.sum(marked & ~changed)),
        int(np.sum(changed & ~marked)),
        *_regions_covered(changed, marked),
        *_regions_covered(marked, changed),
        verdict or ("changed" if (predicted == MaskClass.OBJECT).any() else "unchanged"),
    )


def rule_scores(tallies: Sequence[Tally]) -> pd.DataFrame:
    """A row per rule and measure, with a 95% interval from resampling the pairs.

    A pair in which nothing changed has no F1 of its own. It enters only the pooled rule.
    """
    counts = np.array([(one.hits, one.false_alarms, one.misses) for one in tallies]).reshape(-1, 3)
    estimate = _under_each_rule(counts)
    low = high = np.full_like(estimate, np.nan)
    if sum(one.has_change for one in tallies) > 1:
        random = np.random.default_rng(0)
        draws = [_under_each_rule(random.choice(counts, len(counts))) for _ in range(RESAMPLES)]
        low, high = np.nanpercentile(draws, [2.5, 97.5], axis=0)
    index = pd.MultiIndex.from_product([RULES, MEASURES], names=["rule", "measure"])
    columns = {"estimate": estimate.ravel(), "ci_low": low.ravel(), "ci_high": high.ravel()}
    return pd.DataFrame(columns, index)


def class_scores(tallies: Sequence[Tally]) -> pd.DataFrame:
    """Pooled scores for each class that is labelled or predicted.

    Binary labels cannot say whether a class is right. They give each predicted class its
    precision alone: the share of its pixels that lie on labelled change.
    """
    confusion = sum((one.confusion for one in tallies), np.zeros((_CLASSES, _CLASSES), np.int64))
    labelled, predicted, hits = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
    rows = pd.DataFrame({"class": [kind.name.lower() for kind in MaskClass]})
    rows["labelled_share"], rows["predicted_share"] = _ratio([labelled, predicted], confusion.sum())
    if labelled[MaskClass.VEGETATION :].any():
        rows[list(MEASURES)] = _scores(np.column_stack([hits, predicted - hits, labelled - hits]))
        return rows[labelled + predicted > 0]
    rows["precision"] = _ratio(confusion[MaskClass.OBJECT], predicted)
    return rows[(predicted > 0) & (rows.index > 0)].drop(columns="labelled_share")


def summarise(tallies: Sequence[Tally]) -> dict[str, Any]:
    """Every figure, as `--json` gives it. The keys without a suffix follow the per-image rule."""
    scores, classes = rule_scores(tallies), class_scores(tallies)
    estimate = scores["estimate"]
    changed = sum(one.has_change for one in tallies)
    undecided = sum(one.verdict == "cannot_tell" for one in tallies)
    labelled_classes = classes[classes["labelled_share"] > 0] if "f1" in classes else None
    return {
        "pairs": len(tallies),
        "changed_pairs": changed,
        **{measure: estimate["per_image", measure] for measure in MEASURES},
        **{f"{measure}_of_means": estimate["of_means", measure] for measure in ("f1", "iou")},
        **{f"{measure}_pooled": estimate["pooled", measure] for measure in MEASURES},
        "f1_unchanged_as_zero": estimate["per_image", "f1"] * changed / max(len(tallies), 1),
        "rules": {
            rule: {"meaning": meaning} | scores.loc[rule].to_dict("index")
            for rule, meaning in RULES.items()
        },
        "classes": classes.to_dict("records"),
        "macro_f1": None if labelled_classes is None else labelled_classes["f1"].mean(),
        "mean_iou": None if labelled_classes is None else labelled_classes["iou"].mean(),
        "objects": _object_scores(tallies),
        "false_alarms": _false_alarms([one for one in tallies if not one.has_change]),
        "cannot_tell": undecided,
        "cannot_tell_rate": undecided / len(tallies) if tallies else None,
    }


def _object_scores(tallies: Sequence[Tally]) -> dict[str, float | None]:
    labelled = sum(one.objects_labelled for one in tallies)
    marked = sum(one.objects_marked for one in tallies)
    return {
        "labelled": labelled,
        "marked": marked,
        "precision": sum(one.objects_right for one in tallies) / marked if marked else None,
        "recall": sum(one.objects_found for one in tallies) / labelled if labelled else None,
    }


def _false_alarms(unchanged: Sequence[Tally]) -> dict[str, float] | None:
    if not unchanged:
        return None
    alarms = ChangedRate.of(one.verdict for one in unchanged)
    low, high = alarms.interval
    objects = [one.confusion[:, MaskClass.OBJECT].sum() / one.confusion.sum() for one in unchanged]
    return {
        "pairs": len(unchanged),
        "pixel_share": float(np.mean([one.marked_share for one in unchanged])),
        "object_pixel_share": float(np.mean(objects)),
        "called_changed": alarms.changed,
        "cannot_tell": alarms.cannot_tell,
        "cannot_tell_share": alarms.cannot_tell_share,
        "pair_rate": alarms.rate,
        "pair_rate_ci_low": low,
        "pair_rate_ci_high": high,
    }


def _under_each_rule(counts: Counts) -> NDArray[np.float64]:
    """Rules × measures, from pairs × (hits, false alarms, misses)."""
    with_change = counts[counts[:, 0] + counts[:, 2] > 0]
    if len(with_change) == 0:
        return np.full((len(RULES), len(MEASURES)), np.nan)
    per_image = _scores(with_change).mean(axis=0)
    precision, recall = per_image[:2]
    f1 = _ratio(2 * precision * recall, precision + recall)
    return np.array([per_image, [precision, recall, f1, f1 / (2 - f1)], _scores(counts.sum(0))])


def _scores(counts: Counts) -> NDArray[np.float64]:
    hits, false_alarms, misses = np.moveaxis(counts, -1, 0)
    errors = (false_alarms, misses, (false_alarms + misses) / 2, false_alarms + misses)
    return np.stack([_ratio(hits, hits + wrong) for wrong in errors], axis=-1)


def _ratio(part: ArrayLike, whole: ArrayLike) -> NDArray[np.float64]:
    """Nothing out of nothing is 0: marking no pixel earns no precision."""
    return np.asarray(np.divide(part, np.where(whole, whole, 1)))


def _regions_covered(regions: Mask, cover: Mask) -> tuple[int, int]:
    """How many connected regions there are, and how many of them are at least half covered."""
    count, numbers = cv2.connectedComponents(regions.astype(np.uint8))
    areas = np.bincount(numbers.ravel(), minlength=count)[1:]
    covered = np.bincount(numbers[cover], minlength=count)[1:]
    sizeable = areas >= SMALLEST_OBJECT * regions.size
    return int(sizeable.sum()), int((sizeable & (2 * covered >= areas)).sum())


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
