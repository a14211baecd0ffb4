"""What the detector would otherwise work out at every start: phrases' vectors, and positions'."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from streetdiff.detect import kinds, networks
from streetdiff.detect.default import temporary
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pixels import resize
from streetdiff.models.owlvit import OwlVitPhrases
from streetdiff.models.runtime import Runtime
from streetdiff.models.siglip import SiglipPhrases

TEMPLATES = ("a photo of {}.", "{}", "{} in a street.", "a low resolution photo of {}.")
"""OWL-ViT's vector for a description is the mean over these."""
POSITIONAL_DIRECTIONS = 32
"""From 24 to 64 match equally well."""


def vectors(settings: DetectorSettings) -> dict[str, Tensor]:
    runtime = Runtime(torch.device("cpu"))
    words = [one for descriptions in kinds.DESCRIPTIONS.values() for one in descriptions]
    owlvit = OwlVitPhrases(settings.movers, runtime)
    readings = [owlvit.embed([template.format(one) for one in words]) for template in TEMPLATES]
    siglip = SiglipPhrases(kinds.MODEL, runtime)
    of_maps = [one for group in temporary.descriptions() for one in group]
    return {
        "owlvit": normalize(torch.tensor(np.mean(readings, axis=0))),
        "siglip": torch.tensor(siglip.embed([*map(kinds.caption, words)])),
        "temporary": torch.tensor(siglip.embed([*map(kinds.caption, of_maps)])),
        "positions": _positional(settings, runtime).contiguous(),
    }


def _positional(settings: DetectorSettings, runtime: Runtime) -> Tensor:
    """In images of noise, all that varies alike from one patch to the next is the position."""
    network, rng = networks.features(settings.features, runtime), np.random.default_rng(0)
    noises = (
        rng.integers(256, size=(420 // grain, 560 // grain, 3), dtype=np.uint8)
        for grain in (1, 1, 2, 2, 4, 4, 7, 7)
    )
    mean = torch.stack([network.at_depths(resize(one, (560, 420))) for one in noises]).mean(dim=0)
    by_depth = (mean - mean.mean(dim=(0, 1))).flatten(0, 1).transpose(0, 1)
    directions: Tensor = torch.linalg.svd(by_depth, full_matrices=False).Vh
    return directions[:, :POSITIONAL_DIRECTIONS]
