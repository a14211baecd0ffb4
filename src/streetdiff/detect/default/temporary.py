"""Where a photograph shows what seldom stays long: works, barriers, cranes, adverts and heaps.

They are most of what changes in a street, and they fit boxes badly. SigLIP 2 reads each patch
against descriptions of them and of ordinary scenery. Each peak of the resulting maps is a suspect.

The numbers here were chosen on London's `train` rows, by cross-validation over places.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from safetensors.torch import load_file
from scipy.ndimage import gaussian_filter, label
from torch import Tensor
from torch.nn.functional import normalize

from streetdiff.detect.kinds import VECTORS
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.transformer import dot_products


def _listed(descriptions: str) -> tuple[str, ...]:
    return tuple(one.strip() for one in descriptions.split(","))


TEMPORARY = {
    "works": _listed(
        """scaffolding, a building covered in scaffolding, a building under construction,
        a construction site, a construction hoarding, temporary construction fencing"""
    ),
    "barrier": _listed(
        """roadworks barriers, a red and white plastic barrier, an orange construction barrier,
        traffic cones, a roadworks sign"""
    ),
    "crane": _listed("a tower crane, construction cranes"),
    "advert": _listed("a banner, an advertising billboard, a poster, graffiti, a mural"),
    "heap": _listed(
        """a pile of rubble, a pile of debris, a pile of rubbish, garbage bags,
        a pile of sand or gravel, a stack of building materials"""
    ),
}
"""Each group, and the descriptions by which it is known."""
SCENERY = _listed(
    """a building, a house, an office building, a glass skyscraper, a stone facade, a window,
    a door, a roof, balconies, a shop front, a brick wall, a concrete wall, a railing, a fence,
    a bridge, a railway station, overhead railway wires and gantries, an indoor corridor,
    a tree, bare trees, bushes, grass, water, snow, the sky, clouds, a shadow, lens flare,
    a street, asphalt, a sidewalk, a kerb, paving stones, road markings, a zebra crossing,
    white lines painted on a road, a painted cycle lane, an arrow painted on a road,
    a car, a taxi, a van, a truck, a lorry, a bus, a train, a boat, a bicycle,
    a person, a cyclist, a cyclist in a high visibility jacket,
    a street lamp, a pole, a traffic light, a traffic sign, a bin, a bollard, a bench"""
)
"""What they could be mistaken for."""
WEATHER = ("snow", "a shadow", "lens flare")
"""The scenery that comes and goes by itself."""

SHARPNESS = 100
"""Logits for each unit of SigLIP's cosine."""
ALIKE = 0.06
"""A patch whose DINOv2 cosine with another is lower by this has 1/e of the say in it."""
UNLIKELY_THERE = 3
"""The log-odds taken off on the ground and in a vehicle's box, on to which a name spills."""
BLUR = 0.8
"""In patches."""
MIN_PEAK, DEPTH = -4, 3
"""In log-odds: the lowest peak that is a suspect, and how far below its peak a region reaches."""
MOST_PEAKS = 3
"""Of one group in one photograph."""


@dataclass(frozen=True)
class Peak:
    group: str
    log_odds: float
    region: Mask
    weights: Floats
    """Rows × columns: how much each patch of the region speaks for it."""


def descriptions() -> list[tuple[str, ...]]:
    """Of each group, and then of the scenery. `python -m recipe` embeds them."""
    return [*TEMPORARY.values(), SCENERY]


def smoothed(vectors: Tensor, deepest: Tensor) -> Tensor:
    """Patches × width. SigLIP's are noisy, so each becomes the mean of those like it to DINOv2."""
    features = normalize(deepest.flatten(0, -2).cpu())
    says = dot_products(features / ALIKE, features).softmax(dim=1)
    return normalize(dot_products(says, vectors.flatten(0, 1).T))


def temporary_chances(meanings: Tensor) -> Tensor:
    """Groups × SigLIP's vectors: the probability that each shows a thing of the group."""
    return torch.stack([group.sum(dim=0) for group in _chances(meanings)[:-1]])


def weather_chances(meanings: Tensor) -> Tensor:
    """For each of SigLIP's vectors: the probability that it shows WEATHER."""
    return _chances(meanings)[-1][[*map(SCENERY.index, WEATHER)]].sum(dim=0)


def _chances(meanings: Tensor) -> list[Tensor]:
    """For each group of `descriptions`: its descriptions × SigLIP's vectors."""
    chances = (SHARPNESS * description_vectors() @ meanings.T).double().softmax(dim=0)
    return [*chances.split([*map(len, descriptions())])]


def temporary_maps(meanings: Tensor, unlikely: Floats) -> Floats:
    """Groups × rows × columns: the log-odds that a patch shows a thing of the group.

    Args:
        meanings: SigLIP's vectors, `smoothed`.
        unlikely: For each patch, the probability of ground plus that of a vehicle or person.
    """
    log_odds = temporary_chances(meanings).logit(eps=1e-9).float()
    maps = log_odds.unflatten(1, unlikely.shape).numpy() - UNLIKELY_THERE * unlikely
    return np.asarray(gaussian_filter(maps, (0, BLUR, BLUR)), np.float32)


def peaks(maps: Floats, compared: Mask, groups: Iterable[str] = TEMPORARY) -> Iterator[Peak]:
    """Of `temporary_maps`, among the compared patches. A shoulder of a higher peak is none."""
    for group, layer in zip(groups, np.where(compared, maps, -np.inf), strict=True):
        taken = np.zeros_like(compared)
        for _ in range(MOST_PEAKS):
            free = np.where(taken, -np.inf, layer)
            top = np.unravel_index(free.argmax(), free.shape)
            if free[top] < MIN_PEAK:
                break
            pieces, _ = label(layer > layer[top] - DEPTH, np.ones((3, 3)))
            region = pieces == pieces[top]
            if not (region & taken).any():
                yield Peak(
                    group, float(layer[top]), region, region * np.exp((layer - layer[top]) / 2)
                )
            taken |= region


@cache
def description_vectors() -> Tensor:
    """A row for each of `descriptions`."""
    return load_file(VECTORS)["temporary"]
