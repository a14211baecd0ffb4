"""The survey's fitted score: the probability that a thing of one pass is a change.

It is the product of three small logistic regressions. The thing is of a kind that comes and goes;
the other pass shows something else at its place; and it is no person or vehicle. A site, which is a
region of the maps of temporary things, has one regression of its own. `score.json` holds the
weights, and `scripts/fit_survey.py` fits them.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
from scipy.special import expit, softmax

from streetdiff.detect.kinds import LABELS, LASTING_KINDS
from streetdiff.drives.tracks import Array
from streetdiff.places.routes.looks import Looks
from streetdiff.places.routes.naming import FURNITURE
from streetdiff.places.routes.things import LOGIT_SCALE, Followed

WEIGHTS = Path(__file__).with_name("score.json")

Evidence: TypeAlias = Mapping[str, float]

BOX_PARTS, SITE_PARTS = ("changeable", "differs", "lasting"), ("temporary",)

FAMILIES = {
    "crane": ("crane",),
    "works": ("scaffolding", "construction site", "hoarding"),
    "barrier": ("barrier", "traffic cone"),
    "furniture": FURNITURE,
    "fabric": ("building", "door or window", "wall"),
    "vehicle": ("vehicle", "person", "number plate"),
}
"""Kinds that are about as likely to change, or to be mistaken for a change."""
SITE = ("crane", "works", "barrier")

LOOK_SMALLER, LOOK_LARGER, LOOK_ANGLE_RAD, LOOK_SUPPORT = 0.6, 1.0, 0.5, 5.0
"""The scales on which a look gets worse: see `evidence.evidence`."""
ENOUGH_PATCHES = 40
"""A thing that is larger in its own frame is no easier to judge."""

_AVERAGED = ("unlikest", "anywhere", "around", "overall", "tint", "twin")
_MEMBERS = np.array([np.isin(LABELS, kinds) for kinds in FAMILIES.values()])


@dataclass(frozen=True)
class Score:
    threshold: float
    """The probability from which a thing is reported as a change."""
    parts: Mapping[str, Mapping[str, float]]
    """For each regression, its `bias` and the weight of each piece of evidence."""

    @classmethod
    @cache
    def load(cls) -> Self:
        return cls(**json.loads(WEIGHTS.read_bytes()))

    def part(self, name: str, evidence: Evidence) -> float:
        weights = self.parts[name].items()
        return float(expit(sum(w if one == "bias" else w * evidence[one] for one, w in weights)))

    def __call__(self, evidence: Evidence) -> float:
        names = SITE_PARTS if evidence["is_site"] else BOX_PARTS
        return float(np.prod([self.part(name, evidence) for name in names]))


def clarity(looks: Looks) -> Array:
    """From 0 to 1: how well each look shows the thing's place."""
    unlike = np.maximum(looks["smaller"] / LOOK_SMALLER, -looks["smaller"] / LOOK_LARGER)
    alike = np.exp(-(unlike**2 + (looks["angle"] / LOOK_ANGLE_RAD) ** 2) / 2)
    shown = (looks["in_view"] * (1 - looks["traffic"])) ** 2 * (1 - looks["hidden"] / 2)
    return np.asarray(shown * alike * -np.expm1(-looks["support"] / LOOK_SUPPORT))


def weights_of(looks: Looks) -> Array:
    """They add up to 1, and are highest where the thing is large and its place is clear."""
    weights = (
        (clarity(looks) + 1e-4) * np.sqrt(looks["patches"].clip(0.1, ENOUGH_PATCHES))
    ).astype(float) ** 3
    return np.asarray(weights / weights.sum())


def first_look(one: Followed, looks: Looks) -> Evidence:
    """All the evidence, with what only `closer_look` can tell left neutral."""
    weights = weights_of(looks)
    return {
        **one.traits,
        "is_site": one.is_site,
        "fall": float(weights @ (looks["here"] - looks["there"])),
        **{name: float(weights @ looks[name]) for name in _AVERAGED},
        **_shares(LOGIT_SCALE * np.array(one.logits)),
        "likest": float(looks["near"].max()),
        "distinct": 0.0,
        "site_gain": 0.0,
    }


def closer_look(evidence: Evidence, logits: Array, at_place: Array | None = None) -> Evidence:
    """With SigLIP's logits over LABELS, for a crop of the thing and for one of its place.

    Without the second, the place is taken to show no works, which gives the highest score.
    """
    here = _shares(logits)
    there = dict.fromkeys(SITE, 0.0) if at_place is None else _shares(at_place)
    return {
        **evidence,
        **{name: (evidence[name] + share) / 2 for name, share in here.items()},
        "distinct": float(logits[: len(LASTING_KINDS)].max() - logits[LABELS.index("nothing")]),
        "site_gain": sum(max(here[name] - there[name], 0) for name in SITE),
    }


def _shares(logits: Array) -> dict[str, float]:
    shares = dict(zip(FAMILIES, (_MEMBERS @ softmax(logits)).tolist(), strict=True))
    return shares | {"site": sum(shares[name] for name in SITE)}
