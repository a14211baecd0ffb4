"""Fine-tuning the default detector's score, from masks or from pair labels alone.

Some suspect of a changed pair must be likely, and none of an unchanged one. The score has few
weights and each is held near its start, so a few dozen pairs can move it and not wreck it.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.special import logit
from torch import Tensor, nn
from torch.nn.functional import softplus

from streetdiff.detect.default.comparability import Gate
from streetdiff.detect.default.detector import default_detector
from streetdiff.detect.default.outlines import MIN_CHANGED
from streetdiff.detect.default.predictions import Predictions
from streetdiff.detect.default.score import (
    CONDITIONS,
    WAYS_TO_DIFFER,
    Evidence,
    as_evidence,
    surprise,
)
from streetdiff.detect.default.suspects import Suspect, shortlist
from streetdiff.detect.default.widespread import MARKED_FROM, count_evidence, scene_evidence
from streetdiff.detect.detection import MaskClass, Side
from streetdiff.detect.masks import pieces
from streetdiff.detect.pipeline import detector_fingerprint
from streetdiff.detect.rectify import FramedPair, FramePairs, Framing
from streetdiff.detect.settings import HEAD_WEIGHTS, SCORE_WEIGHTS, DetectorSettings
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import notice
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.learn.examples import Example, lacking
from streetdiff.learn.fitting import TensorCache, drawn
from streetdiff.learn.labels import LabelledPair
from streetdiff.learn.recipes import Check, Recipe
from streetdiff.wording import count

DRIFT = 1.0
"""The cost, shared among the pairs, of moving a weight by 1 for evidence with a spread of 1."""
TUNED = (*WAYS_TO_DIFFER, *CONDITIONS, "temporary", "shortlisted")


class View(NamedTuple):
    """The suspects of one view of a pair."""

    evidence: Tensor
    """Suspects × the evidence that the score weighs."""
    shortlisted: Tensor
    """For each suspect."""
    innocent: Tensor
    """For each suspect: it is on nothing that changed."""
    fits: Tensor
    """Changed things × suspects. Without a mask, all suspects fit a changed pair's one thing."""
    scene: Tensor
    """The evidence of widespread change."""
    rest_innocent: Tensor
    """Whether what differs, beside the suspects that are on a change, is no change."""


class Tuning:
    """An Objective."""

    def __init__(self, start: DetectorSettings, recipe: Recipe, cache: TensorCache) -> None:
        self._start, self._recipe, self._cache = start, recipe, cache
        self._fingerprint = detector_fingerprint(start)
        self._untuned = deepcopy(default_detector(start).score)
        self._score = score = deepcopy(self._untuned)
        self.network: nn.Module = nn.ModuleList(
            score[part] for part in (*TUNED, "widespread")
        ).requires_grad_()
        weighed = {"region", "temporary", "looked"}.union(
            *(score[part].names for part in (*TUNED, "crops", "pair"))
        )
        self._names = sorted(weighed - {"usual", "second", "likeliest"})
        self._groups: list[list[Example]] = []

    def peak_rates(self) -> list[tuple[nn.Module, float]]:
        return [(self.network, self._recipe.learning_rate)]

    def prepare(self, example: Example) -> None:
        self._views(example)

    def loss(self, number: int, examples: Sequence[Example]) -> Tensor:
        """Changed and unchanged pairs get equal shares of a batch, however rare either is."""
        self._groups = self._groups or self._begun(examples)
        share = replace(self._recipe, batch=self._recipe.batch // len(self._groups))
        batch = (one for group in self._groups for one in drawn(number, group, share))
        drift = [
            (self._score[p].weight - self._untuned[p].weight).square().sum()
            for p in (*TUNED, "widespread")
        ]
        losses = torch.stack([self._loss(example) for example in batch])
        return losses.mean() + DRIFT * torch.stack(drift).sum() / sum(map(len, self._groups))

    def validated(self, check: Check, examples: Sequence[Example]) -> Check:
        """A pair's merit is the probability given to its label, were the threshold even odds."""
        merits: dict[bool, list[float]] = {}
        for example in examples:
            if views := self._views(example):
                chance = float(self._leads(views).max().sigmoid())
                merits.setdefault(example.changed, []).append(abs(chance - (not example.changed)))
        means = [np.mean(own) for own in merits.values()]
        return replace(check, validation=float(np.mean(means)) if means else None)

    def save(self, folder: Path, best: Check) -> None:
        write_bytes(folder / SCORE_WEIGHTS.name, self._score.as_file())
        write_bytes(folder / HEAD_WEIGHTS.name, self._start.head.read_bytes())

    def _begun(self, examples: Sequence[Example]) -> list[list[Example]]:
        """The changed examples and the unchanged, to whose evidence the weights are now scaled."""
        usable = [example for example in examples if self._views(example)]
        if left_out := len(examples) - len(usable):
            notice(f"Left out, as the detector cannot compare them: {count(left_out, 'pair')}.")
        if problem := lacking(usable):
            raise InputError(f"Of the pairs that the detector can compare, {problem}")
        views = [view for example in usable for view in self._views(example)]
        every = dict(_named(torch.cat([view.evidence for view in views]), self._names))
        every["usual"] = self._untuned.usual(every)
        among = {
            "shortlisted": torch.cat([view.shortlisted for view in views]),
            "temporary": every["temporary"] > 0,
        }
        for part in TUNED:
            rows = among[part] if part in among and among[part].any() else slice(None)
            for score in (self._score, self._untuned):
                score[part].standardise({name: column[rows] for name, column in every.items()})
        groups = ([one for one in usable if one.changed is label] for label in (True, False))
        return [group for group in groups if group]

    def _loss(self, example: Example) -> Tensor:
        views = self._views(example)
        log_odds = self._score.first_look(
            _named(torch.cat([v.evidence for v in views]), self._names)
        )
        innocent, fits = (
            torch.cat([v.innocent for v in views]),
            torch.hstack([v.fits for v in views]),
        )
        # Some suspect on a change should pass the threshold, and none beside it.
        leads, wrong = self._leads(views), innocent[torch.cat([v.shortlisted for v in views])]
        misses = [softplus(-leads[~wrong].max())] if not wrong.all() else []
        alarms = [softplus(leads[wrong].max())] if wrong.any() else []
        scenes = torch.stack([view.scene for view in views])
        quiet, part = torch.stack([v.rest_innocent for v in views]), self._score["widespread"]
        alarms += softplus(part(_named(scenes[quiet], part.names)) - logit(MARKED_FROM))
        return torch.stack([surprise(log_odds, innocent, fits), *misses, *alarms]).sum()

    def _leads(self, views: Sequence[View]) -> Tensor:
        """By how much, in log-odds, each of the likeliest suspects passes the pair's threshold."""
        rows = _named(torch.cat([view.evidence[view.shortlisted] for view in views]), self._names)
        of_pair = self._score.of_pair(self._score.last_look(rows), rows)
        return of_pair - float(logit(self._score.changed_from))

    def _views(self, example: Example) -> list[View]:
        """Of each view that the detector can compare."""

        def compute() -> list[Tensor]:
            seen = (self._seen(example, *shown) for shown in _shown(example))
            return [tensor for view in seen for tensor in view or ()]

        key = "tuning", self._fingerprint, example.digest, example.tuning_key
        kept, fields = self._cache.kept(key, compute), len(View._fields)
        return [View(*kept[start : start + fields]) for start in range(0, len(kept), fields)]

    def _seen(self, example: Example, before: Picture, after: Picture, placed: bool) -> View | None:
        detector = default_detector(self._start)
        predictions = detector.predict(before, after)
        changed = detector.changed_patches(predictions)
        suspects, evidence = detector.suspects(predictions, changed)
        if Gate(predictions, detector.score).obstacle(placed=placed) or not suspects:
            return None
        on, fits, known = _labelled(suspects, example.source, predictions)
        chosen = shortlist(suspects, evidence, detector.score)
        _, seen = detector.look_closer(
            [suspects[n] for n in chosen], evidence.iloc[chosen], before.load(), after.load()
        )
        rows = (
            seen.set_axis(chosen).combine_first(evidence).fillna(0)[self._names].to_numpy("float32")
        )
        shortlisted = np.isin(np.arange(len(rows)), chosen)
        rest = _rest(changed, [*compress(suspects, on & shortlisted)], suspects[0])
        confidences = detector.score.last_look(as_evidence(seen)).sigmoid()
        scene = scene_evidence(predictions, changed) | count_evidence(confidences)
        kept = (
            *(rows[known], shortlisted[known], ~on[known], fits[:, known]),
            [float(scene[name]) for name in detector.score["widespread"].names],
            not _labelled([rest], example.source, predictions)[0][0],
        )
        return View(*map(torch.tensor, kept)) if shortlisted[known].any() else None


def _rest(changed: Mapping[Side, Tensor], taken: Sequence[Suspect], like: Suspect) -> Suspect:
    """All that differs outside those suspects, as one."""
    covers = {
        side: (own.numpy() > MIN_CHANGED)
        * (1 - np.max([s.covers[side] for s in taken], 0, initial=0))
        for side, own in changed.items()
    }
    return replace(like, covers=covers)


def _labelled(
    suspects: Sequence[Suspect], pair: LabelledPair, predictions: Predictions
) -> tuple[Mask, Floats, Mask]:
    """As `on_mask`, over both photographs, and whether the labels say anything of each suspect."""
    on, in_doubt = np.full(len(suspects), pair.pair_only), np.zeros(len(suspects), bool)
    fits = [np.ones((int(pair.pair_only), len(suspects)), np.float32)]
    for part in pair.by_side if pair.masks or pair.excused else ():
        side = part.mask_side
        truth = part.truth(predictions[side].own.size)
        own, filled = on_mask(suspects, truth == MaskClass.OBJECT, side)
        on |= own
        fits.append(filled)
        in_doubt |= on_mask(suspects, part.in_doubt(truth), side)[0]
    return on, np.vstack(fits), on | ~in_doubt


def on_mask(suspects: Sequence[Suspect], mask: Mask, side: Side) -> tuple[Mask, Floats]:
    """Whether each suspect lies on that photograph's mask, and how much of each piece it fills."""
    covers = np.array([one.covers[side] for one in suspects])
    grid = covers.shape[2], covers.shape[1]
    changed = cv2.resize(mask.astype(np.float32), grid, interpolation=cv2.INTER_AREA)
    share = (covers * changed).sum(axis=(1, 2)) / (covers.sum(axis=(1, 2)) + 1e-6)
    parts = [part for part in pieces(changed > 0.5) if part.sum() > 0.02 * changed.sum()]
    filled = [(covers * part).sum(axis=(1, 2)) / part.sum() for part in parts]
    fits = (np.reshape(filled, (-1, len(suspects))) * (share > 0.55)).astype(np.float32)
    return share > 0.25, fits[fits.any(axis=1)]


def _named(rows: Tensor, names: Sequence[str]) -> Evidence:
    return dict(zip(names, rows.T, strict=True))


def _shown(example: Example) -> Iterator[tuple[Picture, Picture, bool]]:
    """The pictures, and whether they are `placed`, as `compare` shows them to the detector.

    A mask ties a pair to its photographs as they are.
    """
    pair = example.source.pair
    if example.source.masks or example.source.excused:
        yield example.before, example.after, FramedPair(pair, Framing(None, None)).placed
    elif not (framed := FramedPair(pair, FramePairs()(pair))).framing.obstacle:
        yield from ((before, after, framed.placed) for before, after in framed.shown())
