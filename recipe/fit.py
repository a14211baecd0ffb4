"""Fitting the head's three networks, one after another."""

import random
from collections.abc import Callable, Sequence

import torch
from torch.nn.functional import (
    avg_pool2d,
    binary_cross_entropy_with_logits,
    cross_entropy,
    interpolate,
    softplus,
)

from recipe.examples import Example
from recipe.scenes import IN_VIEW_PX, PAIRS, Encoded, gaps_px, is_real
from streetdiff.detect.default.correlation import COSINES, OWN_CHANNELS, SURFACES
from streetdiff.detect.default.head import Head
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.engine.progress import track

COSINE_GAIN = 0.05
"""The share of its gap to 1 that a staged cosine gains on average."""

_COSINE_OF_ONE = 1.6
"""As the correlation features scale it."""
_FAR = -1e4
"""A logit that a maximum never picks."""


def fit_surfaces(head: Head, scenes: Sequence[Encoded], steps: int) -> None:
    def loss() -> torch.Tensor:
        shots = [random.choice(scene["shots"]) for scene in random.sample(scenes, 4)]
        logits = torch.stack([head.surface_logits(shot["features"]) for shot in shots])
        truth = torch.stack([shot["surfaces"] for shot in shots]).movedim(-1, 1)
        return cross_entropy(logits.float(), truth)

    descend(head.surface, loss, "Surfaces", steps, rate=1.5e-3)


def fit_descriptor(head: Head, scenes: Sequence[Encoded], steps: int) -> None:
    """By one descriptor a patch should find its own spot again, whatever the light.

    By the other it should find a match there only if nothing has been built, removed or replaced.
    """

    def of_pair(
        scene: Encoded, own: int, other: int, described: list[torch.Tensor]
    ) -> torch.Tensor:
        shot, gaps = scene["shots"][own], gaps_px(scene["shots"][own], scene["shots"][other])
        classes = shot["truths"][other]["classes"]
        place, identity = (
            (a @ b.T).float() for a, b in zip(described[own], described[other], strict=True)
        )
        # Between real viewpoints the homography is only roughly right.
        far = (gaps > (2.5 if is_real(scene) else 1.2) * IN_VIEW_PX) * _FAR
        in_view = gaps.amin(dim=1) < IN_VIEW_PX
        changed = classes[..., MaskClass.OBJECT]
        passing = classes[..., MaskClass.TRANSIENT] + shot["surfaces"][..., Surface.MOVER]
        steady = in_view & (
            (changed + passing + shot["surfaces"][..., Surface.SKY]).flatten() < 0.3
        )
        lost = (place * 10).logsumexp(dim=1) - (place * 10 + far).logsumexp(dim=1)
        best = (identity + (gaps > 2.5 * IN_VIEW_PX) * _FAR).amax(dim=1)
        judged = binary_cross_entropy_with_logits(
            (0.6 - best) * 10, changed.flatten(), reduction="none"
        )
        weight = (
            in_view
            * (passing.flatten() < 0.3)
            * (1 + 3 * changed + 20 * _smallness(changed[None])[0]).flatten()
        )
        return torch.mean(0.3 * lost * steady + judged * weight)

    def loss() -> torch.Tensor:
        scene = random.choice(scenes)
        described = [head.descriptor(shot["features"]) for shot in scene["shots"]]
        either_way = (random.sample(pair, 2) for pair in PAIRS)
        return torch.stack([of_pair(scene, a, b, described) for a, b in either_way]).sum()

    descend(head.descriptor, loss, "Descriptors", steps, rate=1e-3)


def fit_change(network: torch.nn.Module, examples: Example, steps: int) -> None:
    def loss() -> torch.Tensor:
        chosen = torch.randint(len(examples.channels), (12,))
        batch = Example(*(part[chosen] for part in examples))
        if random.random() < 0.5:
            batch = Example._make([*(part.flip(-1) for part in batch[:-1]), batch.same_place])
        logits = network(_jittered(batch.channels.float()))
        classes, log_probs = batch.classes.float(), logits.classes.log_softmax(dim=1)
        changed = 1 - classes[:, 0]
        which = torch.where(
            batch.traffic,
            -log_probs[:, [0, -1]].logsumexp(dim=1),
            -(classes * log_probs).sum(dim=1),
        )
        holds = (batch.holds / changed.clamp(min=0.01)).clamp(max=1)
        whose = binary_cross_entropy_with_logits(logits.holds, holds, reduction="none")
        dense = (which + 0.3 * whose * changed) * batch.known * (1 + 3 * _smallness(changed))
        place = binary_cross_entropy_with_logits(
            logits.same_place, batch.same_place.nan_to_num(), ~batch.same_place.isnan()
        )
        return dense.mean() + 0.1 * _alarm_loss(logits.alarm, batch) + 0.15 * place

    descend(network, loss, "Change", steps, rate=4e-3)


def _alarm_loss(alarm: torch.Tensor, batch: Example) -> torch.Tensor:
    """Each changed thing should raise the alarm somewhere, and nothing else anywhere."""
    alarm, things = alarm.flatten(1), batch.things.flatten(1).long()
    false_alarm = alarm.masked_fill(~batch.quiet.flatten(1), _FAR).logsumexp(dim=1)
    none = torch.zeros(len(alarm), int(things.max()) + 1)
    peaks = (none + _FAR).scatter_reduce(1, things, alarm, "amax")[:, 1:]
    patches = none.scatter_add(1, things, torch.ones_like(alarm))[:, 1:]
    # A peak alone would train one patch of each thing, and which one is luck.
    overall = none.scatter_add(1, things, softplus(-alarm))[:, 1:] / patches.clamp(min=1)
    # To miss a building is worse than to miss a bin.
    weights = (patches.sqrt() / 7).clamp(0.45, 1.2) * (patches > 0)
    missed = (0.85 * softplus(-peaks) + 0.15 * overall) * weights
    return (softplus(false_alarm).sum() + missed.sum()) / len(alarm)


def _jittered(channels: torch.Tensor) -> torch.Tensor:
    """Raise or lower the cosines, overall and in places, as other cameras and years do."""
    count, _, rows, columns = channels.shape
    halves = channels.view(count, 2, OWN_CHANNELS, rows, columns)
    patchy = interpolate(torch.randn(count, 1, 4, 5), (rows, columns), mode="bilinear")
    by_surface = (halves[:, 0, SURFACES] * torch.randn(count, len(Surface), 1, 1)).sum(
        1, keepdim=True
    )
    gain = COSINE_GAIN + 0.1 * torch.randn(count, 1, 1, 1) + 0.06 * by_surface + 0.04 * patchy
    gain = gain + 0.05 * torch.randn(count, 4, 1, 1)[:, torch.arange(COSINES) % 4]
    halves[:, :, :COSINES] += gain[:, None] * (_COSINE_OF_ONE - halves[:, :, :COSINES])
    return channels + 0.05 * torch.randn(count, channels.shape[1], 1, 1)


def _smallness(changed: torch.Tensor) -> torch.Tensor:
    """A sign counts for as much as a building does, so small things weigh more per patch."""
    return changed * (1 - avg_pool2d(changed, 7, 1, 3)) ** 3


def descend(
    network: torch.nn.Module, loss: Callable[[], torch.Tensor], title: str, steps: int, rate: float
) -> None:
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1)
    for _ in track(range(steps), title, steps):
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            value = loss()
        value.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1, error_if_nonfinite=True)
        optimiser.step()
        schedule.step()
