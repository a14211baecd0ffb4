"""A closer look at a likely suspect: SigLIP sees its crop, and its place in the other photograph.

That names it, and tells a real thing from a patch of street that only differs.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from streetdiff.detect import kinds
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.temporary import temporary_chances, weather_chances
from streetdiff.detect.detection import SIDES, Side
from streetdiff.imagery.pixels import Rgb, size_of
from streetdiff.models.siglip import SiglipImages

EVIDENCE = ("looked", "clarity", "temporary_gap", "weather")
"""1, for a suspect whose crops were seen; by how much its crop is liker its kind than the average
one; the most by which the two differ in the probability of one group of temporary things; and the
higher of their probabilities of snow, shade or glare."""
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


@dataclass(frozen=True)
class Finding:
    """A shortlisted suspect."""

    suspect: Suspect
    confidence: float
    """The probability that it is a lasting change."""
    pair_confidence: float
    """The probability that the pair has changed, if this is its likeliest suspect."""
    name: Name


def closer_look(
    suspects: Sequence[Suspect], photographs: Mapping[Side, Rgb], siglip: SiglipImages
) -> tuple[list[Name], pd.DataFrame]:
    """A name for each suspect, and a row of EVIDENCE."""
    names, rows = [], []
    crops = [crop for one in suspects for crop in _crops(one, photographs)]
    embedded = np.split(siglip.embed(crops), len(suspects)) if crops else []
    for suspect, vectors in zip(suspects, embedded, strict=True):
        here, there = SHARPNESS * kinds.by_label(vectors @ kinds.description_vectors("siglip").T)
        # OWL-ViT and SigLIP each have a say in the kind.
        number = kinds.LABELS.index(kind := kinds.likeliest_kind(here + suspect.logits))
        names.append(Name(kind, bool(there[number] > max(here[number], there.max()) - SAME_KIND)))
        meanings = torch.tensor(vectors)
        temporary_gap = float(temporary_chances(meanings).diff(dim=1).abs().max())
        weather = float(weather_chances(meanings).max())
        rows.append((1, here[number] - here.mean(), temporary_gap, weather))
    return names, pd.DataFrame(rows, columns=EVIDENCE, dtype=np.float32)


def _crops(suspect: Suspect, photographs: Mapping[Side, Rgb]) -> tuple[Rgb, Rgb]:
    own, other = (photographs[side] for side in SIDES[:: 1 if suspect.side == "before" else -1])
    box = suspect.box * np.tile(size_of(own), 2)
    place = suspect.other_box.clip(0, 1) * np.tile(size_of(other), 2)
    return kinds.crop_around(own, box), kinds.crop_around(other, place, PLACE_CONTEXT)
