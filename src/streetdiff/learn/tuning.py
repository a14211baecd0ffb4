"""Fine-tuning the default detector's change networks, from masks or from pair labels alone.

A changed pair must raise the alarm somewhere, and an unchanged one nowhere. Whatever the labels do
not speak of is held to what the head said before, so that it is not forgotten.
"""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, max_pool2d, softplus

from streetdiff.detect.default.comparability import obstacle
from streetdiff.detect.default.correlation import correlate
from streetdiff.detect.default.detector import default_detector
from streetdiff.detect.default.head import CLASSES, Head, Logits
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.detection import SIDES, MaskClass
from streetdiff.detect.rectify import FramedPair, FramePairs
from streetdiff.detect.settings import HEAD_WEIGHTS, DetectorSettings
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import notice
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.learn.batches import TensorCache, drawn
from streetdiff.learn.examples import Example, lacking
from streetdiff.learn.recipes import Check, Recipe
from streetdiff.wording import count

NOISE = 0.05
"""Added to each of a pair's channels, so that a few pairs are not learned by heart."""
ALARM_DRIFT = 0.01
"""The cost of moving the alarm's log-odds by 1 at every patch."""
SLACK = 2
"""In patches: how far outside a mask an alarm is not yet false."""

_NEVER = -30.0
"""A logit that a maximum does not pick."""


class View(NamedTuple):
    """One photograph of a pair, on the head's grid of patches."""

    channels: Tensor
    offset: Tensor
    """What the detector adds to the alarm's logits."""
    compared: Tensor
    shares: Tensor
    """Of each patch, for each of CLASSES. Without a mask they say nothing."""


class Tuning:
    """An Objective."""

    def __init__(self, start: DetectorSettings, recipe: Recipe, cache: TensorCache) -> None:
        self._start, self._recipe, self._cache = start, recipe, cache
        self._fingerprint = start.fingerprint()
        self._untuned = Head.load(start.head)
        self._head = deepcopy(self._untuned)
        self.network: nn.Module = self._head.change.requires_grad_()
        self._groups: list[list[Example]] = []
        self._classed: set[str] = set()

    def peak_rates(self) -> list[tuple[nn.Module, float]]:
        return [(self.network, self._recipe.learning_rate)]

    def prepare(self, example: Example) -> None:
        self._views(example)

    def loss(self, number: int, examples: Sequence[Example]) -> Tensor:
        """Changed and unchanged pairs get equal shares of a batch, however rare either is."""
        self._groups = self._groups or self._by_label(examples)
        share = replace(self._recipe, batch=self._recipe.batch // len(self._groups))
        batch = (one for group in self._groups for one in drawn(number, group, share))
        return torch.stack([self._loss(example) for example in batch]).mean()

    def validated(self, check: Check, examples: Sequence[Example]) -> Check:
        """A pair's merit is the probability given to its label or, with a mask, F1 over patches."""
        merits: dict[bool, list[float]] = {}
        for example in examples:
            if views := self._views(example):
                merits.setdefault(example.changed, []).append(self._merit(example, views))
        means = [np.mean(own) for own in merits.values()]
        return replace(check, validation=float(np.mean(means)) if means else None)

    def save(self, folder: Path, best: Check) -> None:
        weights = {name: value.contiguous() for name, value in self._head.state_dict().items()}
        write_bytes(folder / HEAD_WEIGHTS.name, save(weights))

    def _by_label(self, examples: Sequence[Example]) -> list[list[Example]]:
        usable = [example for example in examples if self._views(example)]
        if left_out := len(examples) - len(usable):
            notice(f"Left out, as the detector cannot compare them: {count(left_out, 'pair')}.")
        if problem := lacking(usable):
            raise InputError(f"Of the pairs that the detector can compare, {problem}")
        self._classed = {one.source.set_name for one in usable if max(one.classes) > 1}
        groups = ([one for one in usable if one.changed is label] for label in (True, False))
        return [group for group in groups if group]

    def _loss(self, example: Example) -> Tensor:
        views = [_augmented(view) for view in self._views(example)]
        logits = [self._head.change_logits(view.channels[None]) for view in views]
        with torch.no_grad():
            untuned = [self._untuned.change_logits(view.channels[None]) for view in views]
        dense = [self._dense(example, *each) for each in zip(views, logits, untuned, strict=True)]
        return torch.stack(dense).mean() + _alarm_loss(example, views, logits)

    def _dense(self, example: Example, view: View, logits: Logits, untuned: Logits) -> Tensor:
        target = untuned.classes[0].softmax(dim=0)
        if example.source.masks:
            shares = view.shares
            if example.source.set_name not in self._classed:
                # A binary mask says that something changed, and the head still says what.
                kinds = untuned.classes[0, 1:].softmax(dim=0)
                shares = torch.cat([shares[:1], (1 - shares[:1]) * kinds])
            target = torch.where(view.compared, shares, target)
        return (
            -(target * logits.classes[0].log_softmax(dim=0)).sum(dim=0).mean()
            + binary_cross_entropy_with_logits(logits.holds, untuned.holds.sigmoid())
            + binary_cross_entropy_with_logits(logits.same_place, untuned.same_place.sigmoid())
            + ALARM_DRIFT * (logits.alarm - untuned.alarm).square().mean()
        )

    def _merit(self, example: Example, views: Sequence[View]) -> float:
        logits = [self._head.change_logits(view.channels[None].float()) for view in views]
        if not (example.source.masks and example.changed):
            confidence = float(_peak(views, logits).sigmoid())
            return confidence if example.changed else 1 - confidence
        marked = torch.cat([(one.classes[0].softmax(dim=0)[0] < 0.5).flatten() for one in logits])
        changed = torch.cat([(view.shares[0] < 0.5).flatten() for view in views])
        return float(2 * (marked & changed).sum() / (marked.sum() + changed.sum()).clamp(min=1))

    def _views(self, example: Example) -> list[View]:
        """Both photographs of each view that the detector can compare."""

        def compute() -> list[Tensor]:
            seen = (view for shown in _shown(example) for view in self._seen(example, *shown))
            return [tensor for view in seen for tensor in view]

        key = "tuning", self._fingerprint, example.digest, FramePairs().key(example.source.pair)
        kept, fields = self._cache.kept(key, compute), len(View._fields)
        return [View(*kept[start : start + fields]) for start in range(0, len(kept), fields)]

    @torch.no_grad()
    def _seen(self, example: Example, before: Picture, after: Picture) -> list[View]:
        predictions = default_detector(self._start).predict(before, after)
        if obstacle(predictions):
            return []
        drawn_on = example.source.mask_side
        shares = _shares(example, predictions[drawn_on])
        correlations = correlate(*(predictions[side].own.patches for side in SIDES))
        views = []
        for side, correlation in zip(SIDES, correlations, strict=True):
            own, channels = predictions[side], correlation.channels
            offset = (
                own.alarm.logit(eps=1e-6) - self._untuned.change_logits(channels[None]).alarm[0]
            )
            labels = shares if side == drawn_on else own.flow.pull(shares)
            views.append(View(channels.half(), offset, own.compared, labels))
        return views


def _shown(example: Example) -> Iterator[tuple[Picture, Picture]]:
    """As `compare` shows the pair to the detector, unless a mask ties it to the photographs."""
    if example.source.masks:
        yield example.before, example.after
    elif not (framing := FramePairs()(example.source.pair)).obstacle:
        yield from FramedPair(example.source.pair, framing).shown()


def _shares(example: Example, prediction: Prediction) -> Tensor:
    left, top, right, bottom = prediction.own.window
    labels = example.labels(prediction.own.size)[top:bottom, left:right]
    layers = np.dstack([labels == kind for kind in CLASSES[1:]]).astype(np.float32)
    grid = prediction.own.patches.shape[::-1]
    changed = torch.from_numpy(cv2.resize(layers, grid, interpolation=cv2.INTER_AREA))
    return torch.cat([1 - changed.sum(dim=2, keepdim=True), changed], dim=2).permute(2, 0, 1)


def _augmented(view: View) -> View:
    noisy = view.channels.float() + NOISE * torch.randn(len(view.channels), 1, 1)
    view = view._replace(channels=noisy)
    return View(*(layer.flip(-1) for layer in view)) if torch.rand(()) < 0.5 else view


def _alarm_loss(example: Example, views: Sequence[View], logits: Sequence[Logits]) -> Tensor:
    if not example.source.masks:
        peak = _peak(views, logits)
        return softplus(-peak if example.changed else peak)
    things = [view.shares[CLASSES.index(MaskClass.OBJECT)] > 0.3 for view in views]
    away = [max_pool2d(one[None].float(), 2 * SLACK + 1, 1, SLACK)[0] == 0 for one in things]
    false_alarm, found = (_peak(views, logits, within) for within in (away, things))
    return softplus(false_alarm) + softplus(-found) * (found > _NEVER)


def _peak(
    views: Sequence[View], logits: Sequence[Logits], within: Sequence[Tensor] | None = None
) -> Tensor:
    """The log-odds of the highest alarm, which is what decides a pair."""
    within = within or [view.compared for view in views]
    alarms = (
        (own.alarm[0] + view.offset).masked_fill(~(view.compared & part), _NEVER)
        for view, own, part in zip(views, logits, within, strict=True)
    )
    return torch.stack([alarm.max() for alarm in alarms]).max()
