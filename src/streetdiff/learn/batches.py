"""Examples as tensors, computed once, and the batch of each training step."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from streetdiff.detect.langscd.config import Design
from streetdiff.detect.langscd.correlation import searched, with_matches
from streetdiff.detect.langscd.network import image_encoder, text_encoder
from streetdiff.engine.files import write_bytes
from streetdiff.engine.stage import content_key
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import resize
from streetdiff.learn.examples import Example
from streetdiff.learn.recipes import Recipe
from streetdiff.models.hub import checkpoint

LABELS_PER_CELL = 8
"""Along each side of a cell of the encoder. No backbone's logits are finer."""
MOST_CACHED_BYTES = 20e9
"""A run adds no more than this, nor more than half the free disk. The rest is encoded anew."""

_FORMAT = 1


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


class TensorCache:
    """Lists of tensors in a folder, for as long as there is room."""

    def __init__(self, folder: Path, writers: int) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._room = min(MOST_CACHED_BYTES, shutil.disk_usage(folder).free / 2) / writers

    @property
    def full(self) -> bool:
        return self._room <= 0

    def kept(self, key: object, compute: Callable[[], list[Tensor]]) -> list[Tensor]:
        path = self._folder / f"{content_key(_FORMAT, key)}.safetensors"
        if path.exists():
            stored = load_file(path)
            return [stored[str(number)] for number in range(len(stored))]
        tensors = [tensor.contiguous() for tensor in compute()]
        if not self.full:
            write_bytes(path, save({str(number): one for number, one in enumerate(tensors)}))
            self._room -= path.stat().st_size
        return tensors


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
            labels = torch.from_numpy(np.isin(labels, self._change_classes))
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


def drawn(number: int, examples: Sequence[Example], recipe: Recipe) -> Iterator[Example]:
    """The examples of that batch. Each epoch takes all of them, in an order of its own."""
    for position in range(number * recipe.batch, (number + 1) * recipe.batch):
        epoch, place = divmod(position, len(examples))
        order = np.random.default_rng([recipe.seed, epoch, 0]).permutation(len(examples))
        yield examples[order[place]]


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
