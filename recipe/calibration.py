"""Fitting the default detector's score, one part after another."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.spatial.distance import cdist
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from recipe.alterations import cut_outs_in, relit
from recipe.labelled import Labelled, other_places, windows
from recipe.study import Studied, dense_table, studies
from streetdiff.detect.default.comparability import place_evidence
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.default.predictions import Predictions, patch_evidence
from streetdiff.detect.default.residuals import PATCH_SIDE_PX, pixel_evidence
from streetdiff.detect.default.score import (
    CONDITIONS,
    RARE_WAYS,
    USUAL_WAYS,
    Evidence,
    Score,
    as_evidence,
    surprise,
)
from streetdiff.detect.default.suspects import shortlist
from streetdiff.detect.default.widespread import count_evidence
from streetdiff.engine.progress import track

DESIGN = {
    "patch": "head likeness likeness_overall bare sky sky_in_one",
    "pixel": "patch edges colour",
    "place": "verified agreement likeness texture best_likeness best_texture liker_elsewhere "
    "light_gap",
    "widespread": "changed alarm skyline common_view parallax changes",
    "replaced": "alarm twin likeness_anywhere likeness_around likeness_overall "
    "thing level area crane barrier advert loose texture",
    "rebuilt": "head changed deep_likeness_anywhere likeness_around area texture",
    "repainted": "tint tint_overall texture area verified",
    "felled": "tree_gone thing likeness_around travel",
    "road_painted": "ground head area travel",
    "shown": "at_edge one_drive",
    "lasting": "mover in_mover",
    "shortlisted": "usual head twin one_drive in_mover nothing",
    "temporary": "peak peak_likeness texture alarm one_drive in_mover "
    "is_barrier is_crane is_advert is_heap",
    "crops": "second region clarity temporary_gap weather "
    "matched_around nearness off_centre travel",
    "pair": "likeliest temporary",
    "overlooked": "best_likeness best_texture",
}
"""The evidence that each part weighs. It was chosen by cross-validation over places."""
START = (
    dict.fromkeys(USUAL_WAYS, -5.0)
    | dict.fromkeys(RARE_WAYS, -30.0)
    | dict.fromkeys(CONDITIONS, 1.0)
)
"""The biases from which fitting starts. The others start from 0."""
WEIGHTS = {
    "tsunami": 0.2,
    "revisit": 0.5,
    "unclear": 0.5,
    "rebuilds": 0.6,
    "added": 0.6,
    "nearby": 0.7,
    "one pass": 1.5,
}
"""Of each group's pairs, against 1 for the rest."""
NEIGHBOURS_M = 60
STAGED = ("added", *RARE_WAYS)
MIN_FIT = 0.7
"""A staged change that no suspect fits so well teaches nothing."""
RARE_LEADS = {"repainted": 1.0, "felled": 1.0}
"""In log-odds. How many were staged says nothing of how common they are, and cross-validation finds
no more false alarms with these."""
SHRINKAGE = 1.0
"""The cost of a weight of 1, for evidence that has a standard deviation of 1."""
FALSE_ALARMS, CLEARED, STRANGERS = 0.07, 0.6, 0.02
"""The shares that set the thresholds: of London's comparable unchanged pairs, `changed` and
`unchanged`; and of the pairs of different places, through the gate."""


def unfitted() -> Score:
    parts = {
        part: dict.fromkeys(names.split(), 0.0) | {"bias": START.get(part, 0.0)}
        for part, names in DESIGN.items()
    }
    return Score(parts, 0.5, 0.5)


def fitted_score(detector: Detector, pairs: Sequence[Labelled], data: Path) -> Score:
    """It becomes the detector's own, since each part's evidence depends on the earlier parts."""
    detector.score = score = unfitted()
    fit_masks(detector, pairs)
    cut_outs = cut_outs_in(detector, data)
    studied, weathered, local = (
        [one for one in studies(detector, [*some], cut_outs) if one.suspects]
        for some in (pairs, relit(detector, pairs), windows(pairs))
    )
    strangers = [
        place_evidence(detector.predict(one.before, one.after)) for one in other_places(pairs, data)
    ]
    fit_gate(score, studied, strangers)
    seen = fit_suspects(detector, studied)
    # Fitted on simulated weather too, the suspects' parts take plain new things for weather.
    seen += [looked_at(detector, shortlisted(score, one)) for one in (*weathered, *local)]
    fit_widespread(score, seen)
    return score


def fit_masks(detector: Detector, pairs: Sequence[Labelled]) -> None:
    """The parts that say which patches and which pixels of a changed pair differ."""

    def of_pixels(predictions: Predictions) -> Evidence:
        return pixel_evidence(predictions["after"], detector.changed_patches(predictions)["after"])

    patches = as_evidence(dense_table(detector, pairs, partial(patch_evidence, side="after")))
    fit_regression(detector.score, "patch", patches, patches["changed"])
    pixels = as_evidence(dense_table(detector, pairs, of_pixels, step=PATCH_SIDE_PX // 2))
    fit_regression(detector.score, "pixel", pixels, pixels["changed"])


def fit_suspects(detector: Detector, studied: Sequence[Studied]) -> list[Studied]:
    """All the parts that weigh a suspect's evidence, and the thresholds.

    Returns:
        The pairs as the last look saw them: shortlisted, with the evidence of their crops.
    """
    score = detector.score
    fit_temporary(score, _with(studied, "temporary == 1"))
    others = _with(studied, "temporary == 0")
    usual = [one for one in others if one.pair.group not in RARE_WAYS]
    fit_usual_ways(score, usual)
    for way in ("repainted", "felled"):
        fit_rare_way(score, way, others)
    fit_second_look(score, [shortlisted(score, one) for one in usual])
    listed = [shortlisted(score, one) for one in studied if one.pair.group not in RARE_WAYS]
    seen = [looked_at(detector, one) for one in track(listed, "Looking closer", len(listed))]
    fit_last_look(score, _with(seen, "looked == 1"))
    comparable = [one for one in seen if score["place"](one.place) > 0]
    fit_pair(score, [one for one in comparable if one.pair.group == "london"])
    left_out = (*STAGED, "unclear")
    fit_overlooked(score, [one for one in comparable if one.pair.group not in left_out])
    # Earlier, its suspects would enter the second look's fit, which then does worse on real pairs.
    fit_rare_way(score, "road_painted", others)
    return seen


def shortlisted(score: Score, one: Studied) -> Studied:
    return one.only(shortlist(one.suspects, one.evidence, score))


def looked_at(detector: Detector, one: Studied) -> Studied:
    photographs = one.pair.before.load(), one.pair.after.load()
    _, evidence = detector.look_closer(one.suspects, one.evidence, *photographs)
    return replace(one, evidence=evidence)


def _with(studied: Sequence[Studied], condition: str) -> list[Studied]:
    """The pairs that have such suspects, with those alone."""
    kept = (one.only(np.flatnonzero(one.evidence.eval(condition)).tolist()) for one in studied)
    return [one for one in kept if one.suspects]


def fit_gate(score: Score, studied: Sequence[Studied], strangers: Sequence[Evidence]) -> None:
    repeats = ("london", "unclear", "tsunami", "gardens_point", "cmu_seasons")
    rows = [*(one.place for one in studied if one.pair.group in repeats), *strangers]
    evidence = _stacked(rows)
    same = torch.arange(len(rows)) < len(rows) - len(strangers)
    fit_regression(score, "place", evidence, same)
    score["place"].bias.sub_(score["place"](evidence)[~same].quantile(1 - STRANGERS))


def fit_widespread(score: Score, seen: Sequence[Studied]) -> None:
    """The pairs with masks and their windows, against those where at most a few things changed."""
    known = [x for x in seen if x.pair.mask is not None or x.pair.things or not x.pair.changed]
    scenes = [
        one.scene | count_evidence(score.last_look(as_evidence(one.evidence)).sigmoid())
        for one in known
    ]
    truth = torch.tensor([one.pair.mask is not None for one in known])
    weights = torch.tensor([_cost_of_flooding(one.pair) for one in known])
    fit_regression(score, "widespread", _stacked(scenes), truth, weights)


def _cost_of_flooding(pair: Labelled) -> float:
    """Marking all that differs does most harm where it would bury real things in parallax."""
    return 3.0 if pair.group == "london" and pair.changed else 1.0


def _stacked(rows: Sequence[Evidence]) -> Evidence:
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}


def fit_usual_ways(score: Score, studied: Sequence[Studied]) -> None:
    evidence, weights = as_evidence(pd.concat(one.evidence for one in studied)), _weights(studied)

    def loss() -> Tensor:
        each = score.usual(evidence).split([len(one.suspects) for one in studied])
        losses = map(surprise, each, *zip(*((s.innocent, s.fits) for s in studied), strict=True))
        return torch.stack([*losses]) @ weights

    _minimise(score, (*USUAL_WAYS, *CONDITIONS), evidence, loss)


def fit_rare_way(score: Score, way: str, studied: Sequence[Studied]) -> None:
    """The suspect that best fits each staged change, against all that are on no real one."""
    staged = [
        one.evidence.iloc[[int(one.fits[0].argmax())]]
        for one in studied
        if one.pair.group == way and (one.fits > MIN_FIT).any()
    ]
    real = [s.evidence[s.innocent.numpy()] for s in studied if s.pair.group not in RARE_WAYS]
    evidence = as_evidence(pd.concat([*staged, *real]))
    score[way].bias.zero_()
    fit_regression(score, way, evidence, torch.arange(len(evidence["area"])) < len(staged))
    score[way].bias.add_(RARE_LEADS.get(way, 0))


def fit_temporary(score: Score, studied: Sequence[Studied]) -> None:
    """On the pairs whose labels say of each such thing whether it changed."""
    known = [one for one in studied if one.pair.things or not one.pair.changed]
    real = [one for one in known if one.pair.group not in STAGED]
    _fit_innocence(score, "temporary", as_evidence(pd.concat(s.evidence for s in real)), real)


def fit_second_look(score: Score, studied: Sequence[Studied]) -> None:
    evidence = as_evidence(pd.concat(one.evidence for one in studied))
    _fit_innocence(score, "shortlisted", evidence | {"usual": score.usual(evidence)}, studied)


def fit_last_look(score: Score, studied: Sequence[Studied]) -> None:
    evidence = as_evidence(pd.concat(one.evidence for one in studied))
    _fit_innocence(score, "crops", evidence | {"second": score.second_look(evidence)}, studied)


def _fit_innocence(score: Score, part: str, evidence: Evidence, studied: Sequence[Studied]) -> None:
    """By plain likelihood, so that the result is the probability of being on a change."""
    weights = _weights(studied).repeat_interleave(torch.tensor([len(s.suspects) for s in studied]))
    fit_regression(score, part, evidence, ~torch.cat([one.innocent for one in studied]), weights)


def fit_pair(score: Score, streets: Sequence[Studied]) -> None:
    """On London's pairs alone, of which about half changed."""
    evidence = as_evidence(pd.concat(one.evidence for one in streets))
    evidence["likeliest"] = score.last_look(evidence)
    changed, weights = torch.tensor([one.pair.changed for one in streets]), _weights(streets)

    def loss() -> Tensor:
        log_odds = _likeliest(score["pair"](evidence), streets)
        return binary_cross_entropy_with_logits(log_odds, changed.float(), weights, reduction="sum")

    score["pair"].weight[0] = 1  # Were all suspects equal, none would be the likeliest.
    _minimise(score, ["pair"], evidence, loss)
    score.changed_from = float(confidences(score, streets)[~changed].quantile(1 - FALSE_ALARMS))


def fit_overlooked(score: Score, real: Sequence[Studied]) -> None:
    """On the pairs, of every set, that fall short of the threshold."""
    chances, place = confidences(score, real), _stacked([one.place for one in real])
    changed = torch.tensor([one.pair.changed for one in real])
    fit_regression(score, "overlooked", place, changed, (chances < score.changed_from).float())
    london = torch.tensor([one.pair.group == "london" for one in real])
    score.unchanged_below = float(score.doubt(chances, place)[london & ~changed].quantile(CLEARED))


def confidences(score: Score, studied: Sequence[Studied]) -> Tensor:
    """The probability that each pair changed."""
    evidence = as_evidence(pd.concat(one.evidence for one in studied))
    return _likeliest(score.of_pair(score.last_look(evidence), evidence), studied).sigmoid()


def _likeliest(each: Tensor, studied: Sequence[Studied]) -> Tensor:
    """Each pair's highest, from the log-odds of all their suspects."""
    return torch.stack([own.max() for own in each.split([len(one.suspects) for one in studied])])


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
        max_iter=150,
        line_search_fn="strong_wolfe",
    )

    def step() -> Tensor:
        optimiser.zero_grad()
        total = loss() + SHRINKAGE * sum(one.weight.square().sum() for one in regressions)
        total.backward()
        return total

    optimiser.step(step)
    score.requires_grad_(False)


def _weights(studied: Sequence[Studied]) -> Tensor:
    """Of each pair. Neighbours in London show the same things, so each counts for less."""
    weights = np.array([WEIGHTS.get(one.pair.group, 1.0) for one in studied])
    streets = [number for number, one in enumerate(studied) if one.pair.group == "london"]
    places = [studied[number].pair.place_m for number in streets]
    alone = (
        np.exp(-cdist(places, places, "sqeuclidean") / (2 * NEIGHBOURS_M**2)).sum(axis=1) ** -0.5
    )
    weights[streets] = alone / alone.mean()
    return torch.tensor(weights).float()
