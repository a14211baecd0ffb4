"""What LangSCD's networks learn: examples as batches of features, and a mask for each pair."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from streetdiff.detect.detection import MaskClass
from streetdiff.detect.langscd.config import Design
from streetdiff.detect.langscd.correlation import searched, with_matches
from streetdiff.detect.langscd.network import (
    Network,
    decided,
    image_encoder,
    likeness,
    peak_probability,
    text_encoder,
)
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import resize
from streetdiff.learn.examples import IN_DOUBT, Example, lacks_unchanged, sides_labelled
from streetdiff.learn.fitting import TensorCache, drawn
from streetdiff.learn.recipes import Check, Recipe
from streetdiff.models.hub import checkpoint

LABELS_PER_CELL = 8
"""Along each side of a cell of the encoder. No backbone's logits are finer."""
ENHANCER_RATE_CAP = 1e-3
"""At the quick preset's rate, the enhancer's attention collapses before it learns to read."""
CHANGE_KEPT = 0.92
"""The share of the labelled change that a limit on likeness lets through. It was chosen on the
`train` rows of TSUNAMI and of the unchanged pairs."""
FEWEST_FOR_ALARM = 4
"""Changed validation pairs. The next changed pair is fainter than all of n once in n + 1 times."""
_PAIRS_SAMPLED = 48


@dataclass(frozen=True)
class Sample:
    before: Sequence[Tensor]
    after: Sequence[Tensor]
    """Maps of rows × columns × channels, the coarsest last."""
    labels: Tensor
    caption: Tensor | None

    @property
    def cells(self) -> tuple[int, int]:
        return self.after[-1].shape[0], self.after[-1].shape[1]

    def flipped(self) -> "Sample":
        before, after = ([layer.flip(1) for layer in maps] for maps in (self.before, self.after))
        return Sample(before, after, self.labels.flip(1), self.caption)


class Features:
    def __init__(
        self, design: Design, change_classes: Sequence[int], cache: TensorCache, device: str
    ) -> None:
        self._design, self._kept, self._device = design, cache.kept, device
        self._change_classes = change_classes
        self._encoder = image_encoder(design.backbone, design.encoder, device)
        self.cell_px = self._encoder.cell_px

    def sample(self, example: Example, *, mirrored: bool = False) -> Sample:
        if mirrored and self._design.searches:
            # It saves encoding every photograph twice, which is most of a quick run.
            return self.sample(example).flipped()
        size = self._design.working_size(example.size, self.cell_px)
        width, height = (side // self.cell_px * LABELS_PER_CELL for side in size)
        (labels,) = self._kept(
            ("labels", example.digest, width, height),
            lambda: [torch.from_numpy(example.labels((width, height)))],
        )
        if self._design.classes == 2:
            changed = torch.from_numpy(np.isin(labels, self._change_classes))
            labels = torch.where(labels == IN_DOUBT, labels, changed)
        pictures = example.before, example.after
        before, after = (self._maps(picture, size, mirrored) for picture in pictures)
        if self._design.searches:
            matches = self._kept(
                ("matches", *(self._key(picture, size, mirrored) for picture in pictures)),
                lambda: [found.half() for found in searched(before[1:], after[1:])],
            )
            before, after = with_matches(before, after, matches)
        labels = (labels.flip(1) if mirrored else labels).long()
        return Sample(before, after, labels, self.tokens(example.caption))

    def tokens(self, caption: str) -> Tensor | None:
        if self._design.language is None:
            return None
        name = self._design.language.text_model
        return self._kept(
            ("caption", checkpoint(name).revision, caption),
            lambda: [text_encoder(name, self._device).tokens(caption)],
        )[0]

    def _maps(self, picture: Picture, size: tuple[int, int], mirrored: bool) -> list[Tensor]:
        def encode() -> list[Tensor]:
            pixels = resize(picture.load(), size)
            shown = np.ascontiguousarray(pixels[:, ::-1]) if mirrored else pixels
            return [features.half() for features in self._encoder.encode(shown)]

        return self._kept(self._key(picture, size, mirrored), encode)

    def _key(self, picture: Picture, size: tuple[int, int], mirrored: bool) -> object:
        encoder = self._design.backbone, checkpoint(self._design.encoder).revision
        return encoder, picture.digest, size, mirrored


@dataclass(frozen=True)
class Batch:
    before: list[Tensor]
    after: list[Tensor]
    captions: list[Tensor]
    labels: Tensor

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Batch":
        return cls(
            [torch.stack(maps) for maps in zip(*(one.before for one in samples), strict=True)],
            [torch.stack(maps) for maps in zip(*(one.after for one in samples), strict=True)],
            [one.caption for one in samples if one.caption is not None],
            torch.stack([one.labels for one in samples]),
        )


def batch_at(number: int, examples: Sequence[Example], features: Features, recipe: Recipe) -> Batch:
    random = np.random.default_rng([recipe.seed, number, 1])
    samples = []
    for example in drawn(number, examples, recipe):
        mirrored = random.random() < 0.5
        if random.random() < recipe.twin_share:
            twin = example.before if random.random() < 0.5 else example.after
            sample = features.sample(replace(example, before=twin, after=twin), mirrored=mirrored)
            sample = replace(sample, labels=sample.labels * 0)
        else:
            sample = features.sample(example, mirrored=mirrored)
        if random.random() < recipe.silent_share:
            sample = replace(sample, caption=features.tokens(""))
        samples.append(sample)
    rows, columns = np.min([sample.cells for sample in samples], axis=0).tolist()
    if recipe.crop_px:
        side = recipe.crop_px // features.cell_px
        rows = min(rows, side)
        columns = min(columns, side**2 // rows)
    return Batch.of([_cropped(sample, rows, columns, random) for sample in samples])


def _cropped(sample: Sample, rows: int, columns: int, random: np.random.Generator) -> Sample:
    # Starts beyond the frame are pulled back in, or its edges would hardly ever be seen.
    top, left = (
        int(np.clip(random.integers(-kept // 4, whole - kept + kept // 4 + 1), 0, whole - kept))
        for whole, kept in zip(sample.cells, (rows, columns), strict=True)
    )

    def window(layer: Tensor) -> Tensor:
        scale = len(layer) // sample.cells[0]
        return layer[top * scale : (top + rows) * scale, left * scale : (left + columns) * scale]

    before, after = ([*map(window, maps)] for maps in (sample.before, sample.after))
    return Sample(before, after, window(sample.labels), sample.caption)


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
            changed.append((labels[labels != IN_DOUBT]).any())
        score, threshold = max(zip(np.mean(merits, axis=0).tolist(), thresholds, strict=True))
        alarm = best_alarm(self._recipe.alarms, np.array(peaks), np.array(changed))
        return replace(check, validation=score, threshold=threshold, alarm=alarm)

    def save(self, folder: Path, best: Check) -> None:
        guarded = self._recipe.guards and lacks_unchanged(self._training)
        self._network.save(
            folder,
            threshold=best.threshold,
            alarm=best.alarm,
            piece_alarm=best.alarm,
            sides=sides_labelled(self._training),
            most_alike=self._most_alike() if guarded else None,
        )

    def _most_alike(self) -> float | None:
        """The likeness under which most of the labelled change lies. Each pair weighs the same."""
        design, device = self._network.design, str(self._network.runtime.device)
        changed = [one for one in self._training if any(one.classes) and not one.made]
        samples = []
        for one in changed[:: math.ceil(len(changed) / _PAIRS_SAMPLED)]:
            no_change = MaskClass.UNCHANGED, MaskClass.NOT_IN_VIEW, IN_DOUBT
            drawn = ~np.isin(one.labels(one.size), no_change)
            if drawn.any():
                alike = likeness(one.before, one.after, design, device)[drawn]
                samples.append(np.quantile(alike, np.linspace(0, 1, 101)))
        return round(float(np.quantile(samples, CHANGE_KEPT)), 3) if samples else None

    def _logits(self, batch: Batch) -> Tensor:
        shape = batch.labels.shape[1:]
        return self._network.forward(batch.before, batch.after, batch.captions, shape)


def best_alarm(choices: Sequence[float], peaks: np.ndarray, changed: np.ndarray) -> float:
    """That with the best balanced accuracy, and the middle one of equals.

    It is 0, which hides nothing, with no unchanged pair or too few changed ones, and if every
    choice would hide half of those.
    """
    if changed.all() or changed.sum() < FEWEST_FOR_ALARM:
        return 0.0
    choices = [one for one in choices if (peaks[changed] >= one).mean() > 0.5] or [0.0]
    accuracy = [(peaks[changed] >= one).mean() + (peaks[~changed] < one).mean() for one in choices]
    best = np.flatnonzero(np.isclose(accuracy, max(accuracy)))
    return choices[int(best[len(best) // 2])]


def loss(logits: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    classes = logits.shape[1]
    weighted = recipe.class_weights is not None and classes == 2
    weights = logits.new_tensor(recipe.class_weights) if weighted else None
    known = labels != IN_DOUBT
    if not known.any():
        return logits.sum() * 0
    entropy = cross_entropy(logits, labels, weights, ignore_index=IN_DOUBT)
    if not recipe.dice_weight:
        return entropy
    marked = logits.softmax(dim=1)[:, 1:] * known[:, None]
    changed = one_hot(labels * known, classes).movedim(3, 1)[:, 1:]
    shared, total = ((part.sum(dim=(0, 2, 3))) for part in (marked * changed, marked + changed))
    return entropy + recipe.dice_weight * (1 - (2 * shared + 1) / (total + 1)).mean()


def merit(labels: np.ndarray, marks: np.ndarray) -> float:
    """F1, with a pixel right only in the right class. With no change, the share left unmarked."""
    changed, marked = ((one > 0) & (labels != IN_DOUBT) for one in (labels, marks))
    if not changed.any():
        return float(1 - marked.mean())
    return float(2 * np.sum(changed & (marks == labels)) / (changed.sum() + marked.sum()))
