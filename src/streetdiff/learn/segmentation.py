"""What LangSCD's networks learn: a mask for each pair."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from streetdiff.detect.detection import MaskClass
from streetdiff.detect.langscd.network import Network, decided, likeness, peak_probability
from streetdiff.learn.batches import LABELS_PER_CELL, Batch, Features, batch_at
from streetdiff.learn.examples import Example, lacks_unchanged, sides_labelled
from streetdiff.learn.recipes import Check, Recipe

ENHANCER_RATE_CAP = 1e-3
"""At the quick preset's rate, the enhancer's attention collapses before it learns to read."""
CHANGE_KEPT = 0.92
"""The share of the labelled change that a limit on likeness lets through. It was chosen on the
`train` rows of TSUNAMI and of the unchanged pairs."""
_PAIRS_SAMPLED = 48


class Segmentation:
    """An Objective."""

    def __init__(
        self, network: Network, features: Features, recipe: Recipe, training: Sequence[Example]
    ) -> None:
        self.network: nn.Module = network
        self._network, self._features, self._recipe = network, features, recipe
        self._training = training

    def peak_rates(self) -> list[tuple[nn.Module, float]]:
        network, rate = self._network, self._recipe.learning_rate
        parts = [(network.backbone, rate), (network.enhancer, min(rate, ENHANCER_RATE_CAP))]
        return [(part, peak) for part, peak in parts if part]

    def prepare(self, example: Example) -> None:
        self._features.sample(example)
        self._features.sample(example, mirrored=True)

    def loss(self, number: int, examples: Sequence[Example]) -> Tensor:
        batch = batch_at(number, examples, self._features, self._recipe)
        logits = self._logits(batch)
        return loss(logits, batch.labels.to(logits.device), self._recipe)

    def validated(self, check: Check, examples: Sequence[Example]) -> Check:
        binary = self._network.design.classes == 2
        thresholds = self._recipe.thresholds if binary else (0.5,)
        merits, peaks, changed = [], [], []
        for example in examples:
            batch = Batch.of([self._features.sample(example)])
            logits, labels = self._logits(batch)[0], batch.labels[0].numpy()
            marks = (decided(logits, threshold) for threshold in thresholds)
            merits.append([merit(labels, m > 0 if binary else m) for m in marks])
            peaks.append(peak_probability(logits, LABELS_PER_CELL))
            changed.append(labels.any())
        score, threshold = max(zip(np.mean(merits, axis=0).tolist(), thresholds, strict=True))
        alarm = best_alarm(self._recipe.alarms, np.array(peaks), np.array(changed))
        return replace(check, validation=score, threshold=threshold, alarm=alarm)

    def save(self, folder: Path, best: Check) -> None:
        guarded = self._recipe.guards and lacks_unchanged(self._training)
        self._network.save(
            folder,
            threshold=best.threshold,
            alarm=best.alarm,
            sides=sides_labelled(self._training),
            most_alike=self._most_alike() if guarded else None,
        )

    def _most_alike(self) -> float | None:
        """The likeness under which most of the labelled change lies. Each pair weighs the same."""
        design, device = self._network.design, str(self._network.runtime.device)
        changed = [one for one in self._training if any(one.classes) and not one.made]
        samples = []
        for one in changed[:: math.ceil(len(changed) / _PAIRS_SAMPLED)]:
            drawn = ~np.isin(one.labels(one.size), (MaskClass.UNCHANGED, MaskClass.NOT_IN_VIEW))
            if drawn.any():
                alike = likeness(one.before, one.after, design, device)[drawn]
                samples.append(np.quantile(alike, np.linspace(0, 1, 101)))
        return round(float(np.quantile(samples, CHANGE_KEPT)), 3) if samples else None

    def _logits(self, batch: Batch) -> Tensor:
        shape = batch.labels.shape[1:]
        return self._network.forward(batch.before, batch.after, batch.captions, shape)


def best_alarm(choices: Sequence[float], peaks: np.ndarray, changed: np.ndarray) -> float:
    """That with the best balanced accuracy, and the middle one of equals. 0 without both kinds."""
    if changed.all() or not changed.any():
        return 0.0
    accuracy = [(peaks[changed] >= one).mean() + (peaks[~changed] < one).mean() for one in choices]
    best = np.flatnonzero(np.isclose(accuracy, max(accuracy)))
    return choices[int(best[len(best) // 2])]


def loss(logits: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    classes = logits.shape[1]
    weighted = recipe.class_weights is not None and classes == 2
    entropy = cross_entropy(
        logits, labels, logits.new_tensor(recipe.class_weights) if weighted else None
    )
    if not recipe.dice_weight:
        return entropy
    marked, changed = logits.softmax(dim=1)[:, 1:], one_hot(labels, classes).movedim(3, 1)[:, 1:]
    shared, total = ((part.sum(dim=(0, 2, 3))) for part in (marked * changed, marked + changed))
    return entropy + recipe.dice_weight * (1 - (2 * shared + 1) / (total + 1)).mean()


def merit(labels: np.ndarray, marks: np.ndarray) -> float:
    """F1, with a pixel right only in the right class. With no change, the share left unmarked."""
    changed, marked = labels > 0, marks > 0
    if not changed.any():
        return float(1 - marked.mean())
    return float(2 * np.sum(changed & (marks == labels)) / (changed.sum() + marked.sum()))
