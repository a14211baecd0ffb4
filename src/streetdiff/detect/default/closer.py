"""A closer look at the likeliest suspects: SigLIP sees each, and its place in the other photograph.

It knows scaffolding from a facade far better than OWL-ViT does, and names things better too.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from streetdiff.detect.default.suspects import Suspect, shares_of_groups
from streetdiff.detect.detection import SIDES, Side
from streetdiff.detect.kinds import (
    LABELS,
    by_label,
    crop_around,
    description_vectors,
    likeliest_kind,
)
from streetdiff.imagery.pixels import Floats, Rgb, size_of

MOST_LOOKED_AT = 10
MIN_LOG_ODDS = -5.5
"""Of the first look. A closer look did not lift a suspect from below this on the `train` rows."""
BOX_LEAD = 1.0
"""In log-odds. A box is tighter than a region, and parts two things that stand side by side."""
PLACE_CONTEXT = 0.3
"""The margin around a suspect's place, which is known only roughly."""
SHARPNESS = 70
"""Logits for each unit of SigLIP's cosine."""
SAME_KIND = 1.5
"""In logits: how much less like a kind its place may look, and still hold one."""


class Name(NamedTuple):
    kind: str
    in_both: bool
    """Whether its place in the other photograph shows a thing of that kind too."""


def shortlist(suspects: Sequence[Suspect], log_odds: Floats) -> list[int]:
    """The numbers of the likeliest, at least one, less any that mostly lie in likelier ones."""
    ranks = log_odds + [0 if one.is_region else BOX_LEAD for one in suspects]
    taken: dict[Side, Floats | float] = defaultdict(float)
    chosen: list[int] = []
    for number in np.argsort(-ranks, kind="stable").tolist():
        one = suspects[number]
        likely = log_odds[number] > MIN_LOG_ODDS or not chosen
        if likely and one.share_in(taken[one.side]) < 0.5:
            chosen.append(number)
            for side, cover in one.covers.items():
                taken[side] = np.maximum(taken[side], cover)
    return chosen[:MOST_LOOKED_AT]


def crops_of(suspect: Suspect, photographs: Mapping[Side, Rgb]) -> tuple[Rgb, Rgb]:
    """The suspect, and its place."""
    own, other = (photographs[side] for side in SIDES[:: 1 if suspect.side == "before" else -1])
    box, place = suspect.box * np.tile(size_of(own), 2), suspect.other_box.clip(0, 1)
    return crop_around(own, box), crop_around(
        other, place * np.tile(size_of(other), 2), PLACE_CONTEXT
    )


def crop_logits(vectors: Floats) -> Floats:
    """From SigLIP's vectors to logits over LABELS, in the last axis."""
    return SHARPNESS * by_label(vectors @ description_vectors("siglip").T)


def crop_evidence(logits: Floats) -> pd.DataFrame:
    """A row for each suspect, from suspects × 2 × LABELS: of it, and of its place."""
    here, there = shares_of_groups(logits[:, 0]), shares_of_groups(logits[:, 1])
    return pd.DataFrame({"works_here": here["works"], "loose_there": there["loose"]})


def named(suspect: Suspect, logits: Floats) -> Name:
    """From 2 × LABELS. OWL-ViT and SigLIP each have a say in the kind."""
    kind = likeliest_kind(logits[0] + suspect.logits)
    here, there = logits[:, LABELS.index(kind)]
    return Name(kind, in_both=bool(there > max(here, logits[1].max()) - SAME_KIND))
