"""Predicted masks against labelled ones, under each of the three meanings of "F1"."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import cv2
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from streetdiff.detect.detection import Labels, MaskClass, Side, Verdict, encode_map
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.learn.labels import LabelledPair
from streetdiff.stats.accuracy import ChangedRate, Values, resampled, with_interval

Counts: TypeAlias = NDArray[np.int64]

RULES = {
    "per_image": "mean of per-image scores",
    "of_means": "from mean precision and mean recall",
    "pooled": "pooled over all pixels",
}
MEASURES = ("precision", "recall", "f1", "iou")
LEVELS = 1000
"""For the curve of pixels, probabilities are rounded to this many steps."""
FEWEST_PLACES = 10
"""With fewer, resampling places gives intervals that are too rough, and pairs are resampled."""
SMALLEST_OBJECT = 0.0005
"""As a share of the frame. Smaller regions are specks, and count only as pixels."""

_CLASSES = len(MaskClass)
_COUNTED = (
    *("confusion", "hits", "false_alarms", "misses"),
    *("objects_labelled", "objects_found", "objects_marked", "objects_right"),
)


@dataclass(frozen=True)
class Averaging:
    """How the pairs' pixels become the one figure that is reported."""

    rule: str = "per_image"
    every_pair: bool = False
    """Whether a pair with no change enters the means, as 0. It always enters the pooled rule."""
    classes: tuple[str, ...] = ()
    """Those over which macro F1 and mean IoU are taken, where a protocol names them."""

    @property
    def meaning(self) -> str:
        return RULES[self.rule] + ", an unchanged pair counting as 0" * self.every_pair


PLAIN = Averaging()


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
    changed: bool | None
    """The pair's label. None where only plants, people or vehicles differ."""
    pixels_count: bool = True
    """False where only the verdict counts, as for a changed pair without a mask."""
    missing: bool = False

    @property
    def outcome(self) -> str:
        return "missing" if self.missing else self.verdict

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

    def __add__(self, other: "Tally") -> "Tally":
        """Of the two photographs of one pair."""
        return replace(
            self,
            **{name: getattr(self, name) + getattr(other, name) for name in _COUNTED},
            verdict="changed" if other.verdict == "changed" else self.verdict,
            missing=self.missing or other.missing,
        )

    def among(self, classes: int) -> Counts:
        """The confusion of the first few classes. Two are change and the rest."""
        if classes == 2:
            rest = self.confusion.sum() - self.hits - self.false_alarms - self.misses
            return np.array([[rest, self.false_alarms], [self.misses, self.hits]])
        # Without a class of their own, people and vehicles are objects.
        merged = np.eye(classes, dtype=np.int64)[[k if k < classes else 1 for k in MaskClass]]
        return merged.T @ self.confusion @ merged


def tally(
    truth: Labels,
    predicted: Labels,
    change_classes: Sequence[int],
    verdict: Verdict | None = None,
    lasting: Sequence[int] = (MaskClass.OBJECT,),
) -> Tally:
    """Without a verdict, a `lasting` class makes a pair `changed`. `cannot_tell` marks nothing."""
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
        verdict or ("changed" if np.isin(predicted, lasting).any() else "unchanged"),
        True if np.isin(truth, lasting).any() else None if changed.any() else False,
    )


def under_each_rule(tallies: Sequence[Tally], weights: Values, averaging: Averaging) -> Values:
    """Rules × measures × resamples. It is NaN for a resample in which nothing changed."""
    counts = np.array([(one.hits, one.false_alarms, one.misses) for one in tallies]).reshape(-1, 3)
    weights = weights * [one.pixels_count for one in tallies]
    with_change = weights * [one.has_change for one in tallies]
    averaged = weights if averaging.every_pair else with_change
    per_image = _ratio((averaged @ _scores(counts)).T, averaged.sum(axis=1))
    precision, recall = per_image[:2]
    f1 = _ratio(2 * precision * recall, precision + recall)
    rules = [per_image, [precision, recall, f1, f1 / (2 - f1)], _scores(weights @ counts).T]
    return np.where(with_change.any(axis=1), np.array(rules), np.nan)


def rule_scores(
    tallies: Sequence[Tally], averaging: Averaging, clusters: Sequence[Hashable]
) -> pd.DataFrame:
    """A row per rule and measure, with a 95% interval from resampling the clusters of pairs."""
    several = sum(one.has_change for one in tallies) > 1
    weights = resampled(clusters) if several else np.ones((1, len(tallies)))
    values = under_each_rule(tallies, weights, averaging).reshape(-1, len(weights))
    index = pd.MultiIndex.from_product([RULES, MEASURES], names=["rule", "measure"])
    return pd.DataFrame(map(with_interval, values), index, ["estimate", "ci_low", "ci_high"])


def class_means(
    tallies: Sequence[Tally], weights: Values, averaging: Averaging
) -> tuple[Values, Values]:
    """Macro F1 and mean IoU over a protocol's classes, in each resample. An absent class has 0."""
    means = _named_class_scores(tallies, weights, len(averaging.classes)).mean(axis=1)
    return means[:, MEASURES.index("f1")], means[:, MEASURES.index("iou")]


def _named_class_scores(tallies: Sequence[Tally], weights: Values, classes: int) -> Values:
    """Resamples × classes × measures, pooled."""
    each = np.array([one.among(classes) * one.pixels_count for one in tallies])
    confusion = np.tensordot(weights, each.reshape(-1, classes, classes), axes=1)
    hits = confusion.diagonal(axis1=1, axis2=2)
    return _scores(np.stack([hits, confusion.sum(1) - hits, confusion.sum(2) - hits], axis=-1))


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


def summarise(
    every: Sequence[Tally], averaging: Averaging = PLAIN, clusters: Sequence[Hashable] = ()
) -> dict[str, Any]:
    """Every figure, as `--json` gives it. The keys without a suffix follow `averaging`."""
    tallies = [one for one in every if one.pixels_count]
    scores = rule_scores(every, averaging, clusters or range(len(every)))
    classes = class_scores(tallies)
    estimate = scores["estimate"]
    changed = sum(one.has_change for one in tallies)
    averaged = len(tallies) if averaging.every_pair else changed
    outcomes = Counter(one.outcome for one in every)
    meant = classes[classes["labelled_share"] > 0] if "f1" in classes else None
    if averaging.classes:
        named = _named_class_scores(tallies, np.ones((1, len(tallies))), len(averaging.classes))
        classes = meant = pd.DataFrame(named[0], columns=list(MEASURES))
        classes.insert(0, "class", list(averaging.classes))
    return {
        "pairs": len(every),
        "changed_pairs": changed,
        **{measure: estimate[averaging.rule, measure] for measure in MEASURES},
        **{f"{measure}_of_means": estimate["of_means", measure] for measure in ("f1", "iou")},
        **{f"{measure}_pooled": estimate["pooled", measure] for measure in MEASURES},
        "f1_unchanged_as_zero": estimate["per_image", "f1"] * averaged / max(len(tallies), 1),
        "rules": {
            rule: {"meaning": meaning} | scores.loc[rule].to_dict("index")
            for rule, meaning in RULES.items()
        },
        "classes": classes.to_dict("records"),
        "macro_f1": None if meant is None else meant["f1"].mean(),
        "mean_iou": None if meant is None else meant["iou"].mean(),
        "objects": _object_scores(tallies),
        "detections": _detections([one for one in every if one.changed]),
        "false_alarms": _false_alarms(
            [one for one in every if not (one.has_change or one.changed)]
        ),
        "cannot_tell": outcomes["cannot_tell"],
        "cannot_tell_rate": outcomes["cannot_tell"] / len(every) if every else None,
        "missing": outcomes["missing"],
    }


def _detections(changed: Sequence[Tally]) -> dict[str, float] | None:
    """The verdicts on the pairs that changed."""
    if not changed:
        return None
    found = ChangedRate.of(one.outcome for one in changed)
    return _verdicts(found) | {"without_mask": sum(not one.pixels_count for one in changed)}


def _verdicts(rate: ChangedRate) -> dict[str, float]:
    low, high = rate.interval
    return {
        "pairs": rate.pairs,
        "called_changed": rate.changed,
        "cannot_tell": rate.cannot_tell,
        "cannot_tell_share": rate.cannot_tell_share,
        "pair_rate": rate.rate,
        "pair_rate_ci_low": low,
        "pair_rate_ci_high": high,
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
    objects = [one.confusion[:, MaskClass.OBJECT].sum() / one.confusion.sum() for one in unchanged]
    return _verdicts(ChangedRate.of(one.outcome for one in unchanged)) | {
        "pixel_share": float(np.mean([one.marked_share for one in unchanged])),
        "object_pixel_share": float(np.mean(objects)),
    }


def _scores(counts: Counts | Values) -> Values:
    hits, false_alarms, misses = np.moveaxis(counts, -1, 0)
    errors = (false_alarms, misses, (false_alarms + misses) / 2, false_alarms + misses)
    return np.stack([_ratio(hits, hits + wrong) for wrong in errors], axis=-1)


def _ratio(part: ArrayLike, whole: ArrayLike) -> Values:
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
    probs: Floats | None = None
    """Of change, at the mask's size."""
    confidence: float | None = None
    """That the pair changed, if the model says."""
    resized: bool = False


Predictor: TypeAlias = Callable[[LabelledPair], Prediction]
"""It raises ItemError if the pair itself is at fault."""

Reading: TypeAlias = Literal["probabilities", "masks", "detections"]
"""What a prediction was taken for. Detections are masks with a confidence."""


@dataclass(frozen=True)
class Scored:
    pair: LabelledPair
    tally: Tally
    seconds: Mapping[str, float]
    score: float
    """What ranks the pair."""
    reading: Reading
    resized: bool
    histogram: NDArray[np.int32] | None
    """Unchanged and changed pixels, by their level of probability."""
    masks: Mapping[Side, bytes]
    """What the model marked on each photograph that was scored, as a PNG of classes."""
    problem: str | None

    @classmethod
    def of(
        cls, pair: LabelledPair, predictor: Predictor, change_classes: Sequence[int]
    ) -> "Scored":
        sides = [cls._on_side(one, predictor(one), change_classes) for one in pair.scored_sides]
        if len(sides) == 1:
            return sides[0]
        first, second = sides
        has_probs = first.histogram is not None or second.histogram is not None
        return replace(
            second,
            pair=pair,
            tally=first.tally + second.tally,
            score=max(first.score, second.score),
            histogram=first.pixels_by_level + second.pixels_by_level if has_probs else None,
            masks={**first.masks, **second.masks},
            problem=first.problem or second.problem,
        )

    @classmethod
    def _on_side(
        cls, pair: LabelledPair, answer: Prediction, change_classes: Sequence[int]
    ) -> "Scored":
        truth, marked = pair.as_scored(answer.mask)
        lasting = change_classes if pair.encoding == "changesim" else (MaskClass.OBJECT,)
        counted = tally(truth, marked, change_classes, answer.verdict, lasting)
        counted = replace(counted, missing=answer.problem is not None)
        if pair.pair_only or pair.verdict_only:
            counted = replace(
                counted, changed=pair.pair_only or counted.changed, pixels_count=False
            )
        decided = counted.verdict != "cannot_tell"
        reading: Reading = "masks" if answer.confidence is None else "detections"
        score, histogram = float(np.isin(answer.mask, lasting).mean()) * decided, None
        if answer.probs is not None:
            reading, score = "probabilities", float(answer.probs.max()) * decided
            levels, changed = in_levels(answer.probs * decided), np.isin(truth, change_classes)
            bins = [np.bincount(levels[kind], minlength=LEVELS + 1) for kind in (~changed, changed)]
            histogram = np.array(bins, np.int32)
        score = score if answer.confidence is None else answer.confidence
        masks = {pair.mask_side: encode_map(answer.mask * np.uint8(decided))}
        return cls(
            pair,
            counted,
            answer.seconds,
            score,
            reading,
            answer.resized,
            histogram,
            masks,
            answer.problem,
        )

    @property
    def pixels_by_level(self) -> NDArray[np.int32]:
        """As `histogram`. A mask's pixels have the probabilities 0 and 1."""
        if self.histogram is not None:
            return self.histogram * np.int32(self.tally.pixels_count)
        counts = np.zeros((2, LEVELS + 1), np.int32)
        counts[:, [0, -1]] = self.tally.among(2) * self.tally.pixels_count
        return counts


def in_levels(probs: Floats) -> NDArray[np.uint16]:
    return np.rint(probs * LEVELS).astype(np.uint16)


def clusters_of(pairs: Sequence[LabelledPair]) -> list[tuple[str, str]]:
    """What is resampled: places, if there are enough, and else pairs with all their crops."""
    places = [(pair.set_name, pair.place) for pair in pairs]
    if len(set(places)) >= FEWEST_PLACES:
        return places
    return [(pair.set_name, pair.whole_id) for pair in pairs]


@dataclass(frozen=True)
class Scoreboard:
    scored: Sequence[Scored]
    averaging: Averaging = PLAIN

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The figures of all the pairs, with those of each set under `sets`."""
        whole = self._summarised(self.scored)
        sets: dict[str, list[Scored]] = {}
        for one in self.scored:
            sets.setdefault(one.pair.set_name, []).append(one)
        # The median, since the first pair also pays for loading the models.
        seconds = pd.DataFrame([one.seconds for one in self.scored]).median().to_dict()
        each = {
            name: self._summarised(own) if len(sets) > 1 else whole for name, own in sets.items()
        }
        return whole | {"seconds": seconds, "sets": each}

    def _summarised(self, scored: Sequence[Scored]) -> dict[str, Any]:
        clusters = clusters_of([one.pair for one in scored])
        return summarise([one.tally for one in scored], self.averaging, clusters)

    @property
    def by_set(self) -> pd.DataFrame:
        return pd.DataFrame(
            [_row(name, one, self.averaging) for name, one in self.summary["sets"].items()]
        )

    @property
    def by_pair(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"id": one.pair.id, "set": one.pair.set_name, "verdict": one.tally.outcome}
            | one.tally.scores
            | {
                "marked_share": one.tally.marked_share,
                "changed": one.tally.changed,
                "score": one.score,
            }
            for one in self.scored
        )


def _row(name: str, summary: Mapping[str, Any], averaging: Averaging) -> dict[str, Any]:
    f1 = summary["rules"][averaging.rule]["f1"]
    alarms = summary["false_alarms"] or {}
    return {
        "set": name,
        "pairs": summary["pairs"],
        **{measure: summary[measure] for measure in ("precision", "recall", "f1")},
        "f1_ci_low": f1["ci_low"],
        "f1_ci_high": f1["ci_high"],
        **{measure: summary[measure] for measure in ("iou", "f1_pooled")},
        "false_alarm_pixels": alarms.get("pixel_share", float("nan")),
        "called_changed": sum(
            (summary[key] or {}).get("called_changed", 0) for key in ("detections", "false_alarms")
        ),
    }
