"""The batch of each step. It follows from the seed and the step alone, so a run can resume."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from streetdiff.learn.examples import Example
from streetdiff.learn.features import Features, Sample
from streetdiff.learn.recipes import Recipe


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


def batch_at(step: int, examples: Sequence[Example], features: Features, recipe: Recipe) -> Batch:
    random = np.random.default_rng([recipe.seed, step, 1])
    samples = []
    for position in range(step * recipe.batch, (step + 1) * recipe.batch):
        epoch, place = divmod(position, len(examples))
        order = np.random.default_rng([recipe.seed, epoch, 0]).permutation(len(examples))
        sample = features.sample(examples[order[place]], mirrored=random.random() < 0.5)
        if random.random() < recipe.twin_share:
            twin = sample.before if random.random() < 0.5 else sample.after
            sample = replace(sample, before=twin, after=twin, labels=sample.labels * 0)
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
