"""Points that show the same spot in two photographs, however much nearer one of them was taken.

A street looks much the same ten metres on, so most patches resemble whatever has taken their place
in the frame. Three things keep such matches out: the features' sense of position is removed, each
photograph is also matched at a smaller size, and a match counts only as far as it is distinctive.
"""

from dataclasses import dataclass
from functools import cache
from typing import Self

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from scipy.spatial.distance import cdist
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import normalize

from streetdiff.detect.default.correlation import Patches
from streetdiff.detect.default.flow import Shape, positions
from streetdiff.detect.detection import Surface
from streetdiff.detect.kinds import VECTORS
from streetdiff.detect.masks import on_grid
from streetdiff.imagery.keypoints import find_keypoints
from streetdiff.imagery.pixels import Floats, Rgb
from streetdiff.models.transformer import dot_products

COARSE_PATCHES = 400
"""A thing that is 1.7 times as large in one photograph looks alike at this size."""
MOST_MATCHES = 400

# These were chosen on neighbouring frames of London's passes, whose GPS says how far each moved.
MIN_COSINE = 0.55
DISTINCT_COSINE, DISTINCT_RATIO = 0.12, 0.2
"""By how much a patch's match, and a keypoint's, must beat its best rival to count in full."""
BEATEN_PATCH, BEATEN_KEYPOINT = 0.03, 0.15
"""The cosine by which a better match at another size takes away most of the weight."""
SURFACE_WEIGHTS = {Surface.GROUND: 0.15, Surface.PLANT: 0.7}
"""Road paint matches all along a road, and leaves match any leaves."""


@dataclass(frozen=True)
class Descriptors:
    """DINOv2's features at every depth, less the directions that only tell a patch's position."""

    vectors: Tensor
    """Patches × depths × width, on the network's device. Each patch's are of unit length in all."""
    shape: Shape

    @classmethod
    def of(cls, features: Tensor) -> Self:
        """From rows × columns × depths × width."""
        basis, by_depth = _positional().to(features.device), features.flatten(0, 1).transpose(0, 1)
        vectors = normalize(by_depth - by_depth @ basis.mT @ basis, dim=2) / len(basis) ** 0.5
        return cls(vectors.transpose(0, 1).contiguous(), (features.shape[0], features.shape[1]))

    def cosines(self, other: "Descriptors") -> Tensor:
        return dot_products(self.vectors.flatten(1), other.vectors.flatten(1)).cpu()

    def deep_cosines(self, other: "Descriptors") -> Tensor:
        """Of the last block alone, which tells what a thing is more than how it looks."""
        return dot_products(self.vectors[:, -1], other.vectors[:, -1]).cpu() * self.vectors.shape[1]


@dataclass(frozen=True)
class Keypoints:
    """SIFT's."""

    places: Tensor
    """As shares of the width and height."""
    angles: Tensor
    vectors: Tensor

    @classmethod
    def of(cls, canvas: Rgb) -> Self:
        grey = cv2.cvtColor(on_grid(canvas, 2 * COARSE_PATCHES), cv2.COLOR_RGB2GRAY)
        evened = np.asarray(cv2.createCLAHE(2, (4, 4)).apply(grey), np.uint8)
        found = find_keypoints(evened, most=1500, min_contrast=0.015)
        places = torch.tensor((found.positions + 0.5) / found.size).float()
        return cls(
            places, torch.tensor(found.angles_deg).deg2rad(), torch.tensor(found.descriptors)
        )


@dataclass(frozen=True)
class Landmarks:
    """All by which one photograph is matched."""

    fine: Descriptors
    coarse: Descriptors
    keypoints: Keypoints


@dataclass(frozen=True)
class Matches:
    """The weightiest first. Places are in patches."""

    own: Floats
    other: Floats
    weights: Floats

    @property
    def swapped(self) -> "Matches":
        return Matches(self.other, self.own, self.weights)


def match(
    first: Landmarks, second: Landmarks, patches: tuple[Patches, Patches]
) -> tuple[Matches, Tensor, Tensor]:
    """The matches; and the cosine of every two patches, at one size and at the best of three."""
    shapes = first.fine.shape, second.fine.shape
    sizes = (first.fine, second.fine), (first.fine, second.coarse), (first.coarse, second.fine)
    volumes = [own.cosines(other) for own, other in sizes]
    found = [
        (*_mutual(volume, own.shape, other.shape), BEATEN_PATCH)
        for volume, (own, other) in zip(volumes, sizes, strict=True)
    ]
    own, other, weights = _keypoint_matches(first.keypoints, second.keypoints)
    cosines = volumes[0][_patch_at(own, shapes[0]), _patch_at(other, shapes[1])]
    found.append((own, other, weights, cosines, BEATEN_KEYPOINT))

    enlarged = [_patch_at(_centres(one.fine.shape), one.coarse.shape) for one in (first, second)]
    any_size = volumes[0].maximum(volumes[1][:, enlarged[1]]).maximum(volumes[2][enlarged[0]])
    best, trust = (any_size.amax(1), any_size.amax(0)), [*map(_trust, patches)]
    rows = []
    for own, other, weights, cosines, beaten in found:
        here, there = _patch_at(own, shapes[0]), _patch_at(other, shapes[1])
        behind = best[0][here].maximum(best[1][there]) - cosines
        weights = weights * (-behind / beaten).exp() * trust[0][here].minimum(trust[1][there])
        weights *= torch.from_numpy(expit(10 * (cosines.numpy() - MIN_COSINE)))
        places = _in_patches(own, shapes[0]), _in_patches(other, shapes[1])
        rows.append(torch.column_stack([*places, weights]))
    return _coherent(torch.cat(rows).numpy()), volumes[0], any_size


def _mutual(volume: Tensor, shape: Shape, other: Shape) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Patches that are each other's best: both places, how distinctive they are, and the cosine."""
    cosines, theirs = volume.max(dim=1)
    ours = torch.nonzero(volume.argmax(dim=0)[theirs] == torch.arange(len(theirs)))[:, 0]
    cosines, theirs = cosines[ours], theirs[ours]
    here, rival_here = _peak(volume.T[theirs], ours, shape)
    there, rival_there = _peak(volume[ours], theirs, other)
    return (
        here,
        there,
        ((cosines - rival_here.maximum(rival_there)) / DISTINCT_COSINE).tanh(),
        cosines,
    )


def _peak(cosines: Tensor, best: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
    """Each row's peak, placed between patches, and its highest cosine away from the peak."""
    apart = torch.cdist(positions(shape)[best], positions(shape))
    around = (cosines / 0.06).masked_fill(apart > 1.5, -torch.inf).softmax(dim=1)
    centres = _centres(shape)
    return (around @ centres + centres[best]) / 2, cosines.masked_fill(apart < 3, 0).amax(dim=1)


def _keypoint_matches(first: Keypoints, second: Keypoints) -> tuple[Tensor, Tensor, Tensor]:
    """Mutual and upright ones: both places, and how distinctive they are."""
    if min(len(first.places), len(second.places)) < 2:
        return torch.zeros(0, 2), torch.zeros(0, 2), torch.zeros(0)
    volume = first.vectors @ second.vectors.T
    cosines, best = volume.topk(2)
    distances, theirs = (1 - cosines).clamp(min=1e-6).sqrt(), best[:, 0]
    lead = 1 - distances[:, 0] / distances[:, 1]
    kept = (volume.argmax(dim=0)[theirs] == torch.arange(len(theirs))) & (lead > 0.08)
    kept &= (first.angles - second.angles[theirs]).cos() > 0.85
    return first.places[kept], second.places[theirs[kept]], 2 * (lead[kept] / DISTINCT_RATIO).tanh()


def _trust(patches: Patches) -> Tensor:
    doubt = sum((1 - weight) * patches.surfaces[kind] for kind, weight in SURFACE_WEIGHTS.items())
    return ((1 - doubt) * patches.fixed).flatten()


def _coherent(rows: Floats) -> Matches:
    """A match counts for more if its neighbours move with it, and for less if it stays put, as a
    logo or a bonnet does."""
    rows[np.linalg.norm(rows[:, :2] - rows[:, 2:4], axis=1) < 0.7, 4] /= 2
    rows = rows[np.argsort(-rows[:, 4], kind="stable")[:MOST_MATCHES]]
    own, other, weights = np.split(rows[rows[:, 4] > 0.03], [2, 4], axis=1)
    apart, astray = cdist(own, own), cdist(other - own, other - own)
    neighbours = np.exp(-(apart**2) / 18) * weights.T * (apart > 0.7)
    agreeing = (neighbours * (astray < 1 + apart / 2)).sum(axis=1) / (neighbours.sum(axis=1) + 0.5)
    return Matches(own, other, weights[:, 0] * (0.3 + 0.7 * agreeing))


def _centres(shape: Shape) -> Tensor:
    return (positions(shape) + 0.5) / torch.tensor(shape[::-1])


def _in_patches(shares: Tensor, shape: Shape) -> Tensor:
    return shares * torch.tensor(shape[::-1]) - 0.5


def _patch_at(shares: Tensor, shape: Shape) -> Tensor:
    column, row = (shares.clamp(0, 0.9999) * torch.tensor(shape[::-1])).long().T
    return torch.add(row * shape[1], column)


@cache
def _positional() -> Tensor:
    """Depths × directions × width: how DINOv2's features vary over images of noise."""
    return load_file(VECTORS)["positions"]
