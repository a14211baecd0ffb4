"""Points that show the same spot in two frames, and the motion of the camera that they imply."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

from streetdiff.detect.detection import Surface
from streetdiff.drives.tracks import Array
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.keypoints import mutual_matches
from streetdiff.imagery.pixels import Floats
from streetdiff.places.routes.features import Features, unit

Indices: TypeAlias = NDArray[np.intp]

DISTINCT_COSINE = 0.12
"""By how much a patch's match must beat its best rival to count in full."""
PATCH_ERROR, KEYPOINT_ERROR = 0.35, 0.12
"""The standard deviation of a match, in patches."""
TRUST = {Surface.BUILT: 1.0, Surface.PLANT: 0.7, Surface.GROUND: 0.2}
"""Road paint matches all along a road, and leaves match any leaves. Clouds and traffic move."""
MOST_MATCHES = 200

TOLERANCES = (16, 10, 7, 5, 4, 3, 2, 2)
"""At each iteration of a fit, the error at which a match counts half, in standard deviations."""
TURN_RAD = 0.5
"""The usual error of the first guess at a turn."""


@dataclass(frozen=True, eq=False)
class View:
    """A frame's features, and the direction of each place in the camera's own axes."""

    features: Features
    camera: Camera
    """With no heading, pitch or roll."""

    @classmethod
    def of(cls, features: Features, camera: Camera) -> "View":
        return cls(features, replace(camera, heading_deg=None, pitch_deg=0.0, roll_deg=0.0))

    def rays(self, places: NDArray[Any]) -> Array:
        """Of unit length, along the last axis."""
        pixels = np.moveaxis(places * self.camera.size - 0.5, -1, 0)
        return unit(np.moveaxis(self.camera.rays(*pixels), 0, -1))

    def places(self, rays: NDArray[Any]) -> tuple[Array, NDArray[np.bool_]]:
        """Where directions appear, and whether the patches cover them."""
        column, row, seen = self.camera.project(np.moveaxis(rays, -1, 0))
        places = ((np.stack([column, row], axis=-1) + 0.5) / self.camera.size).clip(-3, 4)
        top, bottom = self.features.band
        return places, seen & (places[..., 1] >= top) & (places[..., 1] <= bottom)

    @cached_property
    def patch_rays(self) -> Array:
        return self.rays(self.features.places)

    @cached_property
    def patch_rad(self) -> float:
        return float(np.radians(self.camera.hfov_deg) / self.features.shape[1])

    @cached_property
    def trust(self) -> Floats:
        """For each patch: how far a match of it tells where the camera was."""
        fixed = sum(weight * self.features.surface(kind) for kind, weight in TRUST.items())
        return np.asarray(fixed * (1 - self.features.traffic.ravel() / 2))


@dataclass(frozen=True)
class Matches:
    """Points of one frame, and where another shows them."""

    points: Indices
    """Which patch or keypoint each is. Keypoints are numbered after the patches."""
    patches: Indices
    """The patch that each lies in."""
    rays: Array
    other_rays: Array
    errors_rad: Array
    weights: Array


def match(own: View, other: View, cosines: Floats) -> Matches:
    """`cosines` are of every two patches, `own`'s in rows."""
    first, second = own.features, other.features
    ours, theirs, lead = _mutual_patches(cosines, first.shape, second.shape)
    keypoints, their_keypoints = mutual_matches(first.descriptors, second.descriptors)
    here = np.vstack([first.places[ours], first.keypoints[keypoints]])
    peaks = second.from_grid(_peaks(cosines[ours].reshape(-1, *second.shape), theirs))
    there = np.vstack([peaks, second.keypoints[their_keypoints]])
    patches, landed = first.patch_at(here), second.patch_at(there)
    behind = cosines[patches].max(axis=1) - cosines[patches, landed]
    weights = np.append(np.tanh(lead / DISTINCT_COSINE), np.ones(len(keypoints)))
    weights *= np.minimum(own.trust[patches], other.trust[landed]) * np.exp(
        -behind / DISTINCT_COSINE
    )
    # A logo or a bonnet stays put, low in the frame.
    weights[(np.abs(here - there).max(axis=1) < 0.01) & (here[:, 1] > 0.75)] = 0
    weights *= _coherence(first.to_grid(here), second.to_grid(there), weights)
    errors = np.repeat([PATCH_ERROR, KEYPOINT_ERROR], [len(ours), len(keypoints)])
    best = np.argsort(-weights, kind="stable")[:MOST_MATCHES]
    best = best[weights[best] > 0.05]
    return Matches(
        np.append(ours, len(cosines) + keypoints)[best],
        patches[best],
        own.rays(here[best]),
        other.rays(there[best]),
        errors[best] * max(own.patch_rad, other.patch_rad),
        weights[best],
    )


def _coherence(here: Floats, there: Floats, weights: Array) -> Array:
    """From 0 to 1: how far the matches around each one move with it. Places are in patches."""
    apart, astray = cdist(here, here), cdist(there - here, there - here)
    around = weights * ((apart > 0.7) & (apart < 5))
    return np.asarray(
        ((around * (astray < 1 + apart / 2)).sum(axis=1) + 0.2) / (around.sum(axis=1) + 0.5)
    )


def _mutual_patches(
    cosines: Floats, shape: tuple[int, int], other: tuple[int, int]
) -> tuple[Indices, Indices, Floats]:
    """Those that are each other's best, and their lead over any match that is not next to them."""
    theirs = cosines.argmax(axis=1)
    best = cosines[np.arange(len(theirs)), theirs]
    (ours,) = np.nonzero(best == cosines.max(axis=0)[theirs])
    theirs, rivals = theirs[ours], []
    for table, peaks, grid in ((cosines[ours], theirs, other), (cosines.T[theirs], ours, shape)):
        row, column = np.unravel_index(peaks, grid)
        near = np.arange(-2, 3)
        around = row[:, None, None] + near[:, None], column[:, None, None] + near
        table[np.arange(len(table))[:, None, None], np.ravel_multi_index(around, grid, "clip")] = 0
        rivals.append(table.max(axis=1))
    return ours, theirs, best[ours] - np.maximum(*rivals)


def _peaks(maps: Floats, best: Indices) -> Array:
    """The column and row of each map's peak, placed between patches by a parabola."""
    row, column = np.unravel_index(best, maps.shape[1:])
    each, steps = np.arange(len(maps)), np.array([[-1], [0], [1]])
    across = maps[each, row, (column + steps).clip(0, maps.shape[2] - 1)]
    down = maps[each, (row + steps).clip(0, maps.shape[1] - 1), column]
    before, peak, after = np.stack([across, down], axis=-1)
    return np.asarray(
        np.column_stack([column, row]) + (after - before) / (4 * peak - 2 * (before + after) + 1e-6)
    )


@dataclass(frozen=True)
class Motion:
    """A second camera, in the axes of the first."""

    turn: Array
    """The matrix from its axes to the first's."""
    shift_m: Array
    zoom: float = 0.0
    """The logarithm of its stated focal length over the one that fits the first camera's."""
    support: float = 0.0
    """The weight of the matches that agree."""

    def seen(self, rays: NDArray[Any], nearness: NDArray[Any]) -> Array:
        """Its directions to points of the first camera, each as long as the ratio of the ranges.

        A point's nearness is 1 over its range in metres.
        """
        moved = (rays - nearness[..., None] * self.shift_m) @ self.turn
        return np.asarray(moved * np.exp([-self.zoom, -self.zoom, 0]))


def fit_motion(
    matches: Matches,
    nearness: NDArray[Any],
    spread: NDArray[Any],
    guess: Motion,
    shift_m: Array,
    zoom: float,
) -> Motion:
    """The likeliest motion, by Gauss-Newton with a robust loss that narrows as it goes.

    Args:
        nearness, spread: The mean and standard deviation of each match's nearness.
        shift_m, zoom: The standard deviations of the guess. The first is a matrix's square root.
    """
    rays, errors = matches.rays, matches.errors_rad
    turn, shift, scale, agreement = guess.turn, guess.shift_m, guess.zoom, np.zeros(len(rays))
    prior = np.diag([*[TURN_RAD**-2] * 3, 0, 0, 0, max(zoom, 1e-4) ** -2])
    prior[3:6, 3:6] = np.linalg.inv(shift_m @ shift_m.T)
    for tolerance in TOLERANCES:
        lens = unit(matches.other_rays * np.exp([scale, scale, 0]))
        seen, loose = lens @ turn.T, errors * tolerance / TOLERANCES[-1]
        # Each point's nearness is triangulated, and weighed against what was known of it.
        slope, gap = _cross(shift, seen), _cross(rays, seen)
        known = (loose / spread) ** 2
        near = ((_dot(slope, gap) + known * nearness) / (_dot(slope, slope) + known)).clip(0)
        towards = rays - near[:, None] * shift
        length = np.sqrt(_dot(towards, towards)).clip(0.1)
        expected = unit(towards)
        drift = (expected * (expected @ shift)[:, None] - shift) / length[:, None] + 1e-9
        along, speed = unit(drift), np.sqrt(_dot(drift, drift))
        axes = np.stack([_cross(expected, along), along], axis=1)
        misses = np.einsum("nai,ni->na", axes, expected - seen)
        # What moved against the drift of things cannot be put down to its nearness.
        speed *= near > 0
        misses[:, 1] += speed * (nearness - near)
        scales = np.column_stack([loose, np.hypot(loose, speed * spread)])
        agreement = 1 / (1 + ((misses / scales) ** 2).sum(axis=1) / TOLERANCES[-1] ** 2) ** 2
        agreement *= _dot(expected, seen) > 0
        by_zoom = np.einsum(
            "nai,ni->na", axes, (lens * (1, 1, 0) - lens * (1 - lens[:, 2:] ** 2)) @ turn.T
        )
        jacobian = np.dstack(
            [_cross(axes, seen[:, None]), -axes * (near / length)[:, None, None], -by_zoom]
        )
        weights = np.sqrt(matches.weights * agreement)[:, None] / scales
        rows = (jacobian * weights[..., None]).reshape(-1, 7)
        strayed = np.r_[0, 0, 0, shift - guess.shift_m, scale - guess.zoom]
        step = np.linalg.solve(
            rows.T @ rows + prior, -rows.T @ (misses * weights).ravel() - prior @ strayed
        )
        turn = Rotation.from_rotvec(step[:3]).as_matrix() @ turn
        shift, scale = shift + step[3:6], scale + step[6]
    return Motion(turn, shift, float(scale), float(matches.weights @ agreement))


def rough_turn(matches: Matches) -> Array:
    """The turn that would best explain the matches if the camera had stayed on its spot."""
    weights, turn = matches.weights, np.eye(3)
    for _ in range(3):
        # The identity settles what the matches leave open.
        left, _, right = np.linalg.svd(
            (matches.rays.T * weights) @ matches.other_rays + np.eye(3) / 20
        )
        turn = left @ np.diag([1, 1, np.linalg.det(left @ right)]) @ right
        misses = matches.other_rays @ turn.T - matches.rays
        weights = matches.weights / (1 + _dot(misses, misses) / 0.1**2)
    return turn


def _dot(first: Array, second: Array) -> Array:
    return np.asarray(np.einsum("...i,...i", first, second))


def _cross(first: Array, second: Array) -> Array:
    """Several times quicker than NumPy's, on a few hundred rows."""
    return (
        first[..., [1, 2, 0]] * second[..., [2, 0, 1]]
        - first[..., [2, 0, 1]] * second[..., [1, 2, 0]]
    )
