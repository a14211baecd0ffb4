"""How near each patch of a frame is, from the neighbouring frames of its own pass.

Nearness is 1 over the range in metres. Each patch is tried at every nearness, and compared with
what the neighbours show where it would then appear. The ground settles what that leaves open: a
thing stands about as far away as the ground at its foot.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates
from scipy.special import softmax

from streetdiff.detect.detection import Surface
from streetdiff.drives.tracks import Array
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.places.routes.features import Features
from streetdiff.places.routes.matches import Motion, View

NEARNESS = np.linspace(0.03, 0.6, 32, dtype=np.float32) ** 2
"""From a kilometre away to under 3 m."""
USUAL_NEARNESS = 1 / 25
USUAL_HEIGHT_M, HEIGHTS_M = 1.6, (0.8, 4.0)
"""Of a camera: from a bicycle's handlebar to the top deck of a bus."""
SHARPNESS = 20.0
"""The log-odds that a unit of cosine is worth, in each neighbour."""
HORIZON_RAD = 0.02
"""The error of the horizon, which makes a far foot's range unsure."""


@dataclass(frozen=True)
class Depth:
    odds: Floats
    """Patches × NEARNESS: the probability of each."""

    @cached_property
    def nearness(self) -> Floats:
        return nearness_of(self.odds)[0]

    def packed(self) -> bytes:
        return bytes((255 * np.sqrt(self.odds)).round().astype(np.uint8))

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        odds = np.frombuffer(packed, np.uint8).reshape(-1, len(NEARNESS)).astype(np.float32) ** 2
        return cls(odds / odds.sum(axis=1, keepdims=True))


def nearness_of(odds: Floats) -> tuple[Floats, Floats]:
    """The median over the last axis, and the standard deviation that the quantiles suggest."""
    below = odds.cumsum(axis=-1)
    steps = (
        (
            (
                (np.array([0.16, 0.5, 0.84])[:, None] - below[..., None, :])
                / (odds[..., None, :] + 1e-6)
            )
            + 1
        )
        .clip(0, 1)
        .sum(axis=-1)
    )
    low, middle, high = np.moveaxis(
        np.interp(steps - 0.5, np.arange(len(NEARNESS)), NEARNESS), -1, 0
    )
    return middle, (high - low) / 2 + 1e-3


def dips_at_foot(view: View, down: Array) -> tuple[Array, Mask]:
    """For each patch: the sine of its foot's angle below the horizon, and whether it shows."""
    features = view.features
    rows, columns = features.shape
    dips = (view.patch_rays @ down).reshape(rows, columns)
    ground = (features.surfaces[..., Surface.GROUND] > 0.5) & (dips > 0)
    moving = features.surfaces[..., Surface.MOVER] > 0.5
    first = np.where(ground | moving, np.arange(rows)[:, None], rows - 1)
    foot = np.minimum.accumulate(first[::-1])[::-1], np.arange(columns)
    at_foot = (dips[foot] - ~ground * view.patch_rad / 2).clip(0, 0.9)
    # A patch high on a wall is further from the camera than its foot is.
    upright = np.sqrt((1 - dips**2) / (1 - at_foot**2))
    return (at_foot * upright).ravel(), ground[foot].ravel()


def camera_height_m(
    views: Sequence[View],
    downs: Array,
    frames: NDArray[Any],
    patches: NDArray[Any],
    nearness: Array,
    weights: Array,
) -> float:
    """From points of known nearness, each in a patch of one of the frames."""
    dips, shown = np.zeros((2, len(frames)))
    for number, (view, down) in enumerate(zip(views, downs, strict=True)):
        own = frames == number
        dips[own], shown[own] = (each[patches[own]] for each in dips_at_foot(view, down))
    weights = weights * shown * (nearness > USUAL_NEARNESS) * (dips > HORIZON_RAD)
    heights_m = np.append(dips / nearness.clip(1e-3), USUAL_HEIGHT_M)
    median = np.quantile(heights_m, 0.5, weights=np.append(weights, 1), method="inverted_cdf")
    return float(np.clip(median, *HEIGHTS_M))


def sweep(
    view: View, neighbours: Sequence[tuple[View, Motion]], down: Array, height_m: float
) -> Depth:
    """`down` is the road's normal, in the camera's axes."""
    features, shape = view.features, (len(view.patch_rays), len(NEARNESS))
    scores = np.zeros(shape, np.float32)
    for other, motion in neighbours:
        cosines = features.flat @ other.features.flat.T
        places, shown = other.places(motion.seen(view.patch_rays[:, None], NEARNESS))
        found = _sampled(cosines, other.features, places)
        shown &= other.features.surface(Surface.MOVER)[other.features.patch_at(places)] < 0.5
        # A patch may have left the frame or be hidden, so a poor match counts only so much.
        top = cosines.max(axis=1, keepdims=True)
        unseen = np.minimum(top - 0.1, 0.55)
        scores += np.where(shown, np.maximum(found, unseen - 0.1), unseen)
    # The road looks the same all along, and so tells little of its own range.
    scores *= SHARPNESS * view.trust[:, None]
    return Depth(softmax(_smoothed(scores + _prior(view, down, height_m), features), axis=1))


def _sampled(cosines: Floats, other: Features, places: Array) -> Floats:
    """From each patch's cosines with all of `other`'s, those at its own row of places."""
    column, row = np.moveaxis(other.to_grid(places), -1, 0)
    rows, columns = other.shape
    row = row.clip(0, rows - 1) + rows * np.arange(len(cosines))[:, None]
    found = map_coordinates(cosines.reshape(-1, columns), [row, column], order=1, mode="nearest")
    return np.asarray(found)


def _prior(view: View, down: Array, height_m: float) -> Floats:
    """Patches × NEARNESS, as logarithms."""
    dips, shown = dips_at_foot(view, down)
    spread = (0.25 * dips + HORIZON_RAD)[:, None]
    at_foot = 1 / (1 + ((NEARNESS * height_m - dips[:, None]) / spread) ** 2) ** 2
    anywhere = np.exp(-NEARNESS / USUAL_NEARNESS / 2)
    # What is behind a vehicle, or far above its foot, may stand well back.
    standing = 0.3 * anywhere + shown[:, None] * at_foot
    standing *= np.where(NEARNESS * height_m < (view.patch_rays @ down)[:, None] / 2, 0.05, 1)
    sky, ground = (view.features.surface(kind)[:, None] for kind in (Surface.SKY, Surface.GROUND))
    odds = (1 - sky - ground).clip(0) * standing + ground * at_foot + sky * np.exp(-NEARNESS * 200)
    return np.asarray(np.log(odds + 1e-4), np.float32)


def _smoothed(scores: Floats, features: Features) -> Floats:
    """Each patch's scores, averaged with those of the like patches around it."""
    patches, (rows, columns) = features.patches, features.shape
    grid = scores.reshape(rows, columns, -1)
    ends: list[tuple[Any, Any]] = [(np.s_[1:], np.s_[:-1]), (np.s_[:, 1:], np.s_[:, :-1])]
    ties = [
        np.exp(6 * (np.einsum("rcw,rcw->rc", patches[a], patches[b]) - 0.85))[..., None]
        for a, b in ends
    ]
    for _ in range(3):
        total, weight = grid.copy(), np.ones((rows, columns, 1), np.float32)
        for (a, b), tie in zip(ends, ties, strict=True):
            for here, there in ((a, b), (b, a)):
                total[here] += tie * grid[there]
                weight[here] += tie
        grid = total / weight
    return grid.reshape(scores.shape)
