"""Bundle adjustment: the camera poses that best explain keypoint tracks and GPS fixes together.

Keypoints fix the shape of both passes to centimetres. GPS then only has to say where that one shape
lies, so the errors of all its fixes, from both days, are averaged. Axes are east, down and north.
A landmark is a keypoint's ray in the first frame that sees it, and an inverse depth along it.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.transform import Rotation

from streetdiff.drives.tracks import Array
from streetdiff.places.pairwise.matches import unit

# Standard deviations.
RAY_RAD = np.radians(0.25)
FIX_M = 2.0
OFFSET_M = 3.0
"""Of the error that all the fixes of one pass share."""
HEIGHT_M = 3.0
TILT_RAD = np.radians(10)
STEP_SHARE = 0.5
"""Of the error of a step's first guess. It matters only where keypoints fail."""

TOLERANCES_DEG = (8, 6, 4, 3, 2, 1.5, 1, 0.7, 0.5, 0.4, 0.3, 0.3, 0.3, 0.3)
"""At each iteration, the error at which an observation counts half."""
INLIER_RAD = np.radians(0.6)
_FIRST_INVERSE_DEPTH = 1 / 20
_DAMPING = (*[1 / 5.0**2] * 3, *[1 / np.radians(20) ** 2] * 3)
_DEPTH_DAMPING = 4.0


@dataclass(frozen=True)
class Observations:
    """One for each sight of a landmark after its first."""

    landmark: NDArray[np.intp]
    anchor: NDArray[np.intp]
    """The camera that saw it first."""
    anchor_ray: Array
    camera: NDArray[np.intp]
    ray: Array


@dataclass(frozen=True)
class Priors:
    fixes: Array
    """East and north of each camera, or NaN."""
    is_new: NDArray[np.bool_]
    """Which pass each camera belongs to. Those of one pass follow each other in order."""
    tilts: Array
    """The direction of the world's vertical in each camera's axes, as far as it is known."""


@dataclass(frozen=True)
class Adjusted:
    positions: Array
    rotations: Rotation
    inliers: NDArray[np.bool_]
    """For each observation."""


def adjust(positions: Array, rotations: Rotation, seen: Observations, priors: Priors) -> Adjusted:
    """Gauss-Newton from a first guess, with a robust loss that narrows as it goes."""
    steps = np.diff(positions, axis=0)
    cameras, offsets = len(positions), np.zeros((2, 2))
    depths = np.full(seen.landmark.max(initial=-1) + 1, _FIRST_INVERSE_DEPTH)
    damping = np.append(np.tile(_DAMPING, cameras), np.full(4, 1 / OFFSET_M**2))
    for tolerance_rad in np.radians(TOLERANCES_DEG):
        matrices = rotations.as_matrix()
        by_pose, by_depth, errors, _ = _linearised(positions, matrices, depths, seen, tolerance_rad)
        # Each landmark has one unknown, so the Schur complement needs no matrix inverse.
        coupling = by_depth.T @ by_pose
        inverse = 1 / (by_depth.power(2).sum(axis=0) + _DEPTH_DAMPING)
        pull = by_depth.T @ errors
        by_prior, misses = _prior_terms(positions, matrices, offsets, steps, priors)
        normal = by_pose.T @ by_pose + by_prior.T @ by_prior
        normal = (normal - coupling.T @ (sparse.diags_array(inverse) @ coupling)).toarray()
        gradient = by_pose.T @ errors + by_prior.T @ misses - coupling.T @ (inverse * pull)
        update = np.linalg.solve(normal + np.diag(damping), -gradient)
        moves = update[:-4].reshape(cameras, 6)
        positions = positions + moves[:, :3]
        rotations = Rotation.from_rotvec(moves[:, 3:]) * rotations
        offsets = offsets + update[-4:].reshape(2, 2)
        depths = (depths - inverse * (pull + coupling @ update)).clip(-0.005, 1)
    angles = _linearised(positions, rotations.as_matrix(), depths, seen, 1)[-1]
    return Adjusted(positions, rotations, angles < INLIER_RAD)


def _linearised(
    positions: Array, matrices: Array, depths: Array, seen: Observations, tolerance_rad: float
) -> tuple[sparse.csr_array, sparse.csr_array, Array, Array]:
    """The Jacobians by pose and by inverse depth, the weighted errors, and the angular errors."""
    first = np.einsum("nij,nj->ni", matrices[seen.anchor], seen.anchor_ray)
    observed = np.einsum("nij,nj->ni", matrices[seen.camera], seen.ray)
    baseline, depth = positions[seen.anchor] - positions[seen.camera], depths[seen.landmark, None]
    towards = first + depth * baseline
    length = np.linalg.norm(towards, axis=1, keepdims=True).clip(0.05)
    expected = unit(towards)
    angles = np.linalg.norm(expected - observed, axis=1)
    weights = 1 / (1 + (angles / tolerance_rad) ** 2) / max(RAY_RAD, tolerance_rad / 2)
    across = unit(np.cross(expected, [0, 1, 0]))
    axes = np.stack([across, np.cross(expected, across)], axis=1) * weights[:, None, None]
    errors = -np.einsum("nai,ni->na", axes, observed).ravel()
    along = axes / length[..., None]
    blocks = [
        along * depth[..., None],
        np.cross(first[:, None], along),
        -along * depth[..., None],
        -np.cross(observed[:, None], axes),
    ]
    columns = np.hstack([6 * which[:, None] + np.arange(6) for which in (seen.anchor, seen.camera)])
    rows = len(errors)
    by_pose = sparse.csr_array(
        (np.dstack(blocks).ravel(), columns.repeat(2, axis=0).ravel(), 12 * np.arange(rows + 1)),
        shape=(rows, 6 * len(positions) + 4),
    )
    slopes = np.einsum("nai,ni->na", along, baseline).ravel()
    by_depth = sparse.csr_array(
        (slopes, seen.landmark.repeat(2), np.arange(rows + 1)), shape=(rows, len(depths))
    )
    return by_pose, by_depth, errors, angles


def _prior_terms(
    positions: Array, matrices: Array, offsets: Array, steps: Array, priors: Priors
) -> tuple[sparse.csr_array, Array]:
    """The Jacobian and the weighted errors of all that is known besides the keypoints."""
    count = len(positions)
    unknowns = sparse.eye_array(6 * count + 4, format="csr")
    terms: list[tuple[sparse.csr_array, Array, Array | float]] = []
    side = priors.is_new.astype(int)
    (fixed,) = np.nonzero(~np.isnan(priors.fixes[:, 0]))
    misses = positions[fixed][:, ::2] + offsets[side[fixed]] - priors.fixes[fixed]
    # The pass with more frames has no more fixes for that.
    crowding = np.bincount(side, minlength=2)[side[fixed]] / np.bincount(side).min().clip(1)
    spread_m = np.sqrt(crowding * (FIX_M**2 + (misses**2).sum(axis=1) / 4))
    for axis in (0, 1):
        offset = unknowns[6 * count + 2 * side[fixed] + axis]
        terms.append((unknowns[6 * fixed + 2 * axis] + offset, misses[:, axis], spread_m))
    terms.append((unknowns[6 * count + np.arange(4)], offsets.ravel(), OFFSET_M))
    every = np.arange(count)
    terms.append((unknowns[6 * every + 1], positions[:, 1], HEIGHT_M))
    down = np.einsum("nij,nj->ni", matrices, priors.tilts)
    terms.append((unknowns[6 * every + 3], down[:, 2], TILT_RAD))
    terms.append((unknowns[6 * every + 5], -down[:, 0], TILT_RAD))
    (onward,) = np.nonzero(np.diff(side) == 0)
    # Scaled by the usual step too, so that frames guessed to share a spot are free to part.
    lengths_m = np.linalg.norm(steps[onward], axis=1)
    spread_m = STEP_SHARE * (lengths_m + lengths_m.sum() / max(len(onward), 1)) + 0.5
    for axis in range(3):
        change = unknowns[6 * onward + 6 + axis] - unknowns[6 * onward + axis]
        terms.append((change, (np.diff(positions, axis=0) - steps)[onward, axis], spread_m))
    weights = np.concatenate([np.ones(len(errors)) / spread for _, errors, spread in terms])
    jacobian = sparse.diags_array(weights) @ sparse.vstack([rows for rows, _, _ in terms])
    return jacobian, weights * np.concatenate([errors for _, errors, _ in terms])
