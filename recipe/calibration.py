"""Fitting the default detector's score, one part after another."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from recipe.labelled import Labelled, other_places
from recipe.study import Studied, patch_table, studies
from streetdiff.detect.default.comparability import place_evidence
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.default.score import (
    CONDITIONS,
    WAYS_TO_DIFFER,
    Evidence,
    Score,
    as_evidence,
    surprise,
)
from streetdiff.engine.progress import track

DESIGN = {
    "patch": "head likeness deep_likeness texture bare sky",
    "place": "verified agreement head",
    "replaced": "",
    "repainted": "tint area",
    "felled": "plant_gone tree",
    "shown": "",
    "lasting": "",
    "closer": "first_look",
    "pair": "likeliest",
}
"""The evidence that each part weighs."""
START = {"replaced": -4.0, "repainted": -8.0, "felled": -8.0, "shown": 1.0, "lasting": 1.0}
"""The biases from which fitting starts. The others start from 0."""
WEIGHTS = {
    "tsunami": 0.2,
    "rebuilds": 0.4,
    "removed": 0.4,
    "felled": 0.4,
    "repainted": 0.4,
    "added": 0.4,
}
"""Of each group's pairs, against 1 for the rest. London and the unchanged sets count most."""
SHRINKAGE = 2.0
"""The cost of a weight of 1, for evidence that has a standard deviation of 1."""
FALSE_ALARMS, MISSES, STRANGERS = 0.08, 0.12, 0.01
"""The shares that the thresholds allow: of London's unchanged pairs, `changed`; of its changed
pairs, `unchanged`; and of the pairs of different places, through the gate."""


def unfitted() -> Score:
    parts = {
        part: dict.fromkeys(names.split(), 0.0) | {"bias": START.get(part, 0.0)}
        for part, names in DESIGN.items()
    }
    return Score(parts, 0.5, 0.5)


def fitted_score(detector: Detector, pairs: Sequence[Labelled], data: Path) -> Score:
    """It becomes the detector's own, since each part's evidence depends on the earlier parts."""
    detector.score = score = unfitted()
    patches = as_evidence(patch_table(detector, pairs))
    fit_regression(score, "patch", patches, patches["changed"])
    studied = [one for one in studies(detector, pairs) if one.suspects]
    strangers = [
        place_evidence(detector.predict(one.before, one.after)) for one in other_places(pairs, data)
    ]
    fit_gate(score, studied, strangers)
    fit_first_look(score, studied)
    closer = [
        looked_closer(detector, one) for one in track(studied, "Looking closer", len(studied))
    ]
    fit_closer_look(score, closer)
    fit_verdicts(score, closer)
    return score


def looked_closer(detector: Detector, one: Studied) -> Studied:
    table, _ = detector.looked_closer(one.suspects, one.evidence, one.pair.before, one.pair.after)
    return one.only(table)


def fit_gate(score: Score, studied: Sequence[Studied], strangers: Sequence[Evidence]) -> None:
    rows = [*(one.place for one in studied if one.pair.group == "london"), *strangers]
    evidence = {name: torch.stack([row[name] for row in rows]) for name in rows[0]}
    same = torch.arange(len(rows)) < len(rows) - len(strangers)
    fit_regression(score, "place", evidence, same)
    score["place"].bias -= score["place"](evidence)[~same].quantile(1 - STRANGERS)


def fit_first_look(score: Score, studied: Sequence[Studied]) -> None:
    evidence = as_evidence(pd.concat([one.evidence for one in studied]))

    def loss() -> Tensor:
        each = score.first_look(evidence).split([len(one.suspects) for one in studied])
        losses = map(surprise, each, *zip(*((s.innocent, s.fits) for s in studied), strict=True))
        return torch.stack([*losses]) @ torch.tensor([_weight(one) for one in studied])

    _minimise(score, (*WAYS_TO_DIFFER, *CONDITIONS), evidence, loss)


def fit_closer_look(score: Score, closer: Sequence[Studied]) -> None:
    """By plain likelihood, so that the result is the probability of being on a change."""
    evidence = as_evidence(pd.concat([one.evidence for one in closer]))
    evidence["first_look"] = score.first_look(evidence)
    weights = torch.cat([torch.full((len(one.suspects),), _weight(one)) for one in closer])
    fit_regression(score, "closer", evidence, ~torch.cat([one.innocent for one in closer]), weights)


def fit_verdicts(score: Score, closer: Sequence[Studied]) -> None:
    """On London's pairs alone, of which about half changed."""
    streets = [
        one for one in closer if one.pair.group == "london" and score["place"](one.place) > 0
    ]
    likeliest = torch.tensor([likeliest_of(score, one) for one in streets])
    changed = torch.tensor([one.pair.changed for one in streets])
    fit_regression(score, "pair", {"likeliest": likeliest}, changed)
    confidences = score.of_pair(likeliest).sigmoid().numpy()
    score.changed_from = float(np.quantile(confidences[~changed], 1 - FALSE_ALARMS))
    score.unchanged_below = float(np.quantile(confidences[changed], MISSES))


def likeliest_of(score: Score, one: Studied) -> float:
    return float(score.closer_look(as_evidence(one.evidence)).max())


def fit_regression(
    score: Score, part: str, evidence: Evidence, truth: Tensor, weights: Tensor | None = None
) -> None:
    def loss() -> Tensor:
        log_odds = score[part](evidence)
        return binary_cross_entropy_with_logits(log_odds, truth.float(), weights, reduction="sum")

    _minimise(score, [part], evidence, loss)


def _minimise(
    score: Score, parts: Sequence[str], evidence: Evidence, loss: Callable[[], Tensor]
) -> None:
    regressions = [score[part].requires_grad_() for part in parts]
    for regression in regressions:
        regression.standardise(evidence)
    optimiser = torch.optim.LBFGS(
        [each for one in regressions for each in one.parameters()],
        max_iter=60,
        line_search_fn="strong_wolfe",
    )

    def step() -> Tensor:
        optimiser.zero_grad()
        total = loss() + SHRINKAGE * sum(one.weight.square().sum() for one in regressions)
        total.backward()
        return total

    optimiser.step(step)
    score.requires_grad_(False)


def _weight(one: Studied) -> float:
    return WEIGHTS.get(one.pair.group, 1.0)
