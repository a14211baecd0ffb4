"""Each labelled pair as the detector sees it: its suspects, their evidence, and which are right."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pandas as pd
import torch
from torch import Tensor

from recipe.alterations import CutOuts, felled, furnished, repainted, road_painted
from recipe.labelled import Labelled
from streetdiff.detect.default.comparability import place_evidence
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.default.predictions import Predictions
from streetdiff.detect.default.score import Evidence
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.things import areas, ious, overlaps
from streetdiff.detect.default.widespread import scene_evidence
from streetdiff.engine.progress import track
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.learn.tuning import on_mask

MIN_VERIFIED = 15
"""The weight of verified matches from which a pair is registered well enough to be altered."""
ONE_DRIVE = 0.3
"""From this a pair looks like two frames of one drive. So do two dull days with one camera, and a
thing is pasted into such pairs so that the score does not learn that they never change."""
MAX_TRAVEL = 1.0
"""In camera heights. From further apart, a pasted thing's place may not be in both views."""


@dataclass(frozen=True)
class Studied:
    pair: Labelled
    place: dict[str, Tensor]
    scene: dict[str, Tensor]
    suspects: Sequence[Suspect]
    evidence: pd.DataFrame
    innocent: Tensor
    """For each suspect: it is on nothing that changed, or may have."""
    fits: Tensor
    """Sure things × suspects, from 0 to 1."""

    def only(self, rows: Sequence[int]) -> "Studied":
        """With those suspects alone, and the things that one of them fits."""
        fits = self.fits[:, rows]
        return replace(
            self,
            suspects=[self.suspects[row] for row in rows],
            evidence=self.evidence.iloc[rows].reset_index(drop=True),
            innocent=self.innocent[rows],
            fits=fits[fits.any(dim=1)],
        )


def dense_table(
    detector: Detector,
    pairs: Sequence[Labelled],
    evidence_of: Callable[[Predictions], Evidence],
    step: int = 1,
) -> pd.DataFrame:
    """A row for each patch or pixel, `step` apart, of the pairs that have masks: its evidence on
    the after photograph, and whether it `changed`."""
    tables = []
    for pair in track(pairs, "Comparing with masks", len(pairs)):
        if pair.mask is not None:
            evidence = evidence_of(detector.predict(pair.before, pair.after))
            grid = next(iter(evidence.values())).shape[::-1]
            truth = cv2.resize(pair.mask.astype(np.float32), grid, None, 0, 0, cv2.INTER_AREA) > 0.5
            layers = {name: layer.numpy() for name, layer in evidence.items()} | {"changed": truth}
            tables.append(pd.DataFrame({k: v[::step, ::step].ravel() for k, v in layers.items()}))
    return pd.concat(tables)


def studies(detector: Detector, pairs: Sequence[Labelled], cut_outs: CutOuts) -> Iterator[Studied]:
    """Of each pair and, if it is unchanged and well registered, of changes made in it."""
    for pair in track(pairs, "Gathering evidence", len(pairs)):
        rng = np.random.default_rng([*pair.name.encode()])
        predictions = detector.predict(pair.before, pair.after)
        yield (real := _studied(detector, pair, predictions))
        registration = predictions["after"].registration
        if pair.changed or not pair.stageable or registration.verified < MIN_VERIFIED:
            continue
        if pair.group == "one pass" or real.evidence["one_drive"].max() >= ONE_DRIVE:
            made = [*furnished(pair, predictions, cut_outs, rng)]
        else:
            made = [*repainted(pair, predictions, real.suspects, real.evidence, rng)]
            if pair.group != "london" or registration.travel < MAX_TRAVEL:
                made += furnished(pair, predictions, cut_outs, rng)
                made += felled(pair, predictions, cut_outs, rng)
                made += road_painted(pair, predictions, rng)
        for one in made:
            yield _studied(detector, one, detector.predict(one.before, one.after))


def _studied(detector: Detector, pair: Labelled, predictions: Predictions) -> Studied:
    changed = detector.changed_patches(predictions)
    suspects, evidence = detector.suspects(predictions, changed)
    on, fits = _truth(pair, suspects) if suspects else (np.zeros(0, bool), np.zeros((0, 0)))
    findable = torch.tensor(fits[fits.any(axis=1)]).float()
    place, scene = place_evidence(predictions), scene_evidence(predictions, changed)
    return Studied(pair, place, scene, suspects, evidence, ~torch.tensor(on), findable)


def _truth(pair: Labelled, suspects: Sequence[Suspect]) -> tuple[Mask, Floats]:
    """Whether each suspect is on a change, and how well it fits each sure one."""
    if pair.mask is not None:
        return on_mask(suspects, pair.mask, "after")
    if not pair.things:
        anywhere = np.ones((int(pair.changed), len(suspects)), np.float32)
        return np.full(len(suspects), pair.changed), anywhere
    on, fits = [], []
    for thing in pair.things:
        shown = np.array([one.side == thing.side for one in suspects])
        boxes = np.array(
            [s.box if s.side == thing.side else s.other_box.clip(0, 1) for s in suspects]
        )
        shared, iou = overlaps(boxes, thing.box[None])[:, 0], ious(boxes, thing.box[None])[:, 0]
        on.append((iou >= 0.25) | (shared >= np.maximum(areas(boxes) / 2, areas(thing.box) / 10)))
        fits.append(thing.sure * on[-1] * shown * np.minimum(iou / 0.6, 1))
    return np.any(on, axis=0), np.array(fits)
