"""What a change is: SigLIP sees its crop, and its place in the other photograph."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streetdiff.detect import kinds
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.detection import SIDES, Side
from streetdiff.imagery.pixels import Floats, Rgb, size_of
from streetdiff.models.siglip import SiglipImages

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


def names_of(
    suspects: Sequence[Suspect], photographs: Mapping[Side, Rgb], siglip: SiglipImages
) -> list[Name]:
    if not suspects:
        return []
    vectors = siglip.embed([crop for one in suspects for crop in _crops(one, photographs)])
    logits = SHARPNESS * kinds.by_label(vectors @ kinds.description_vectors("siglip").T)
    return [*map(_named, suspects, logits[::2], logits[1::2])]


def _crops(suspect: Suspect, photographs: Mapping[Side, Rgb]) -> tuple[Rgb, Rgb]:
    own, other = (photographs[side] for side in SIDES[:: 1 if suspect.side == "before" else -1])
    box = suspect.box * np.tile(size_of(own), 2)
    place = suspect.other_box.clip(0, 1) * np.tile(size_of(other), 2)
    return kinds.crop_around(own, box), kinds.crop_around(other, place, PLACE_CONTEXT)


def _named(suspect: Suspect, here: Floats, there: Floats) -> Name:
    """From the two crops' logits over LABELS. OWL-ViT and SigLIP each have a say in the kind."""
    kind = kinds.likeliest_kind(here + suspect.logits)
    number = kinds.LABELS.index(kind)
    return Name(kind, in_both=bool(there[number] > max(here[number], there.max()) - SAME_KIND))
