"""Fitting the head's three networks, one after another."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch.nn.functional import (
    avg_pool2d,
    binary_cross_entropy_with_logits,
    cross_entropy,
    max_pool2d,
)

from recipe.examples import Example
from streetdiff.detect.default.features import gather
from streetdiff.detect.default.head import CLASSES, Head
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.engine.progress import track

T = TypeVar("T")
Pair = tuple[Example, Example]


@dataclass(frozen=True)
class Lesson:
    """One photograph's evidence, the answer, and how much each patch counts."""

    channels: torch.Tensor
    classes: torch.Tensor
    holds: torch.Tensor
    weight: torch.Tensor


def fit_surfaces(head: Head, pairs: Sequence[Pair]) -> None:
    def loss(batch: list[Pair]) -> torch.Tensor:
        examples = [random.choice(pair) for pair in batch]
        logits = torch.stack([head.surface_logits(e.features.float()) for e in examples])
        return cross_entropy(logits, torch.stack([e.surfaces for e in examples]).movedim(-1, 1))

    _descend(head.surface, loss, pairs, title="Surfaces", steps=500, batch=4, rate=2e-3)


def fit_descriptor(head: Head, pairs: Sequence[Pair]) -> None:
    """A patch should find its own spot again, among its street's patches and another street's."""

    def loss(batch: list[Pair]) -> torch.Tensor:
        (first, second), (stranger, _) = batch
        assert first.on_stage is not None
        assert second.on_stage is not None
        gaps = torch.cdist(first.on_stage.flatten(0, 1), second.on_stage.flatten(0, 1))
        lasting = (first.classes[..., 0] > 0.9) & (first.surfaces[..., Surface.SKY] < 0.9)
        asked = lasting.flatten() & (gaps.amin(dim=1) < 10)
        queries, *keys = (head.describe(e.features.float()) for e in (first, second, stranger))
        log_odds = (queries[asked] @ torch.cat(keys).T / 0.1).log_softmax(dim=1)
        wanted = (-gaps[asked].square() / 100).softmax(dim=1)
        return -(wanted * log_odds[:, : len(gaps)]).sum() / len(gaps)

    staged = [pair for pair in pairs if pair[0].on_stage is not None]
    _descend(head.descriptor, loss, staged, title="Descriptor", steps=800, batch=2, rate=2e-3)


@torch.no_grad()
def lessons(head: Head, pair: Pair) -> Iterator[Lesson]:
    evidence = gather(*(head.patches(example.features.float()) for example in pair))
    for seen, own, other in zip(evidence, pair, reversed(pair), strict=True):
        weight = (seen.flow.margin > 0).float()
        if own.on_stage is None:
            # Between real neighbours the traffic moved, and an edit is known on one side only.
            unknown = 1 - other.classes[..., 0] + other.surfaces[..., Surface.MOVER]
            unknown = seen.flow.pull(unknown[None]) + own.surfaces[..., Surface.MOVER]
            weight *= (max_pool2d(unknown, 3, 1, 1)[0] < 0.2) | (own.holds > 0.5)
        classes = own.classes[..., list(CLASSES)].movedim(-1, 0)
        yield Lesson(seen.channels, classes, own.holds, weight)


def fit_change(head: Head, course: Sequence[Lesson]) -> None:
    def loss(batch: list[Lesson]) -> torch.Tensor:
        mirrored = [-1] if random.random() < 0.5 else []
        channels, classes, holds, weight = (
            torch.stack([getattr(lesson, field) for lesson in batch]).flip(mirrored)
            for field in ("channels", "classes", "holds", "weight")
        )
        channels = channels + 0.05 * torch.randn(*channels.shape[:2], 1, 1)
        logits = head.change(channels.contiguous(memory_format=torch.channels_last))
        changed = 1 - classes[:, MaskClass.UNCHANGED]
        which = cross_entropy(logits[:, :-1], classes, reduction="none")
        whose = binary_cross_entropy_with_logits(
            logits[:, -1], (holds / changed.clamp(min=0.01)).clamp(max=1), reduction="none"
        )
        # A sign counts for as much as a building does, so small things weigh more per patch.
        isolated = 1 - avg_pool2d(changed, 7, 1, 3)
        return ((which + 0.3 * whose * changed) * weight * (1 + 3 * changed * isolated**3)).mean()

    _descend(head.change, loss, course, title="Change", steps=5000, batch=8, rate=4e-3)


def _descend(
    network: torch.nn.Module,
    loss: Callable[[list[T]], torch.Tensor],
    items: Sequence[T],
    *,
    title: str,
    steps: int,
    batch: int,
    rate: float,
) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for _ in track(range(steps), title, steps):
        optimiser.zero_grad()
        loss(random.sample(items, batch)).backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1, error_if_nonfinite=True)
        optimiser.step()
        schedule.step()
