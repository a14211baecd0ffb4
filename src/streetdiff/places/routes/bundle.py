"""Bundle adjustment: the camera poses that best explain matches and GPS fixes together.

Matches fix the shape of a pass. GPS then only has to say where that shape lies, so the errors of
its fixes are averaged. Axes are east, down and north. A landmark is a ray in one frame, and a
nearness along it: 1 over its range in metres.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.transform import Rotation

from streetdiff.drives.tracks import Array
from streetdiff.places.routes.features import unit

# Standard deviations.
FIX_M = 2.0
SLOPE = 0.03
TILT_RAD = np.radians(10)
CRAB_RAD = np.radians(2)
"""Of the angle between a step and the way in which the camera usually travels."""
STEP_SHARE = 0.3
"""Of the error of a step's first guess. It matters only where matches fail."""

TOLERANCES = (10, 8, 6, 4, 3, 2, 2, 2)
"""At each iteration, the error at which an observation counts half, in standard deviations."""
_DAMPING = (*[1 / 5.0**2] * 3, *[1 / np.radians(20) ** 2] * 3)
_DEPTH_DAMPING = 4.0


@dataclass(frozen=True)
class Observations:
    """One for each sight of a landmark from another frame than its own."""

    landmark: NDArray[np.intp]
    anchor: NDArray[np.intp]
    """Its own camera."""
    anchor_ray: Array
    camera: NDArray[np.intp]
    ray: Array
    errors_rad: Array
    weights: Array


@dataclass(frozen=True)
class Priors:
    fixes: Array
    """East and north of each camera, or NaN."""
    tilts: Array
    """The direction of the world's vertical in each camera's axes, as far as it is known."""
    way: Array
    """In which the camera usually travels, in its own axes."""


@dataclass(frozen=True)
class Adjusted:
    positions: Array
    rotations: Rotation
    nearness: Array
    """Of each landmark."""
    agreement: Array
    """For each observation, from 0 to 1."""


def adjust(positions: Array, rotations: Rotation, seen: Observations, priors: Priors) -> Adjusted:
    """Gauss-Newton from a first guess, with a robust loss that narrows as it goes."""
    steps, cameras = np.diff(positions, axis=0), len(positions)
    depths = _triangulated(positions, rotations, seen)
    for tolerance in TOLERANCES:
        matrices = rotations.as_matrix()
        by_pose, by_depth, errors, agreement = _linearised(
            positions, matrices, depths, seen, tolerance
        )
        # Each landmark has one unknown, so the Schur complement needs no matrix inverse.
        coupling = by_depth.T @ by_pose
        inverse = 1 / (by_depth.power(2).sum(axis=0) + _DEPTH_DAMPING)
        pull = by_depth.T @ errors
        by_prior, misses = _prior_terms(positions, matrices, steps, priors)
        normal = by_pose.T @ by_pose + by_prior.T @ by_prior
        normal = (normal - coupling.T @ (sparse.diags_array(inverse) @ coupling)).toarray()
        gradient = by_pose.T @ errors + by_prior.T @ misses - coupling.T @ (inverse * pull)
        update = np.linalg.solve(normal + np.diag(np.tile(_DAMPING, cameras)), -gradient)
        moves = update.reshape(cameras, 6)
        positions = positions + moves[:, :3]
        rotations = Rotation.from_rotvec(moves[:, 3:]) * rotations
        depths = (depths - inverse * (pull + coupling @ update)).clip(-0.005, 1)
    return Adjusted(positions, rotations, depths, agreement)


def _triangulated(positions: Array, rotations: Rotation, seen: Observations) -> Array:
    matrices = rotations.as_matrix()
    observed = np.einsum("nij,nj->ni", matrices[seen.camera], seen.ray)
    gap = np.cross(np.einsum("nij,nj->ni", matrices[seen.anchor], seen.anchor_ray), observed)
    slope = np.cross(positions[seen.camera] - positions[seen.anchor], observed)
    top, bottom = (np.bincount(seen.landmark, (slope * one).sum(axis=1)) for one in (gap, slope))
    return np.asarray((top / (bottom + 0.1)).clip(0, 1))


def _linearised(
    positions: Array, matrices: Array, depths: Array, seen: Observations, tolerance: float
) -> tuple[sparse.csr_array, sparse.csr_array, Array, Array]:
    """The Jacobians by pose and by inverse depth, the weighted errors, and the agreement."""
    first = np.einsum("nij,nj->ni", matrices[seen.anchor], seen.anchor_ray)
    observed = np.einsum("nij,nj->ni", matrices[seen.camera], seen.ray)
    baseline, depth = positions[seen.anchor] - positions[seen.camera], depths[seen.landmark, None]
    towards = first + depth * baseline
    length = np.linalg.norm(towards, axis=1, keepdims=True).clip(0.05)
    expected = unit(towards)
    angles = np.linalg.norm(expected - observed, axis=1)
    loose = seen.errors_rad * tolerance
    agreement = 1 / (1 + (angles / loose) ** 2) ** 2
    weights = np.sqrt(seen.weights * agreement) * TOLERANCES[-1] / loose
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
        shape=(rows, 6 * len(positions)),
    )
    slopes = np.einsum("nai,ni->na", along, baseline).ravel()
    by_depth = sparse.csr_array(
        (slopes, seen.landmark.repeat(2), np.arange(rows + 1)), shape=(rows, len(depths))
    )
    return by_pose, by_depth, errors, agreement


def _prior_terms(
    positions: Array, matrices: Array, steps: Array, priors: Priors
) -> tuple[sparse.csr_array, Array]:
    """The Jacobian and the weighted errors of all that is known besides the matches."""
    count = len(positions)
    unknowns = sparse.eye_array(6 * count, format="csr")
    terms: list[tuple[sparse.csr_array, Array, Array | float]] = []
    (fixed,) = np.nonzero(~np.isnan(priors.fixes[:, 0]))
    misses = positions[fixed][:, ::2] - priors.fixes[fixed]
    spread_m = np.sqrt(FIX_M**2 + (misses**2).sum(axis=1) / 4)
    terms += [(unknowns[6 * fixed + 2 * axis], misses[:, axis], spread_m) for axis in (0, 1)]
    every, onward = np.arange(count), np.arange(count - 1)
    down = np.einsum("nij,nj->ni", matrices, priors.tilts)
    terms.append((unknowns[6 * every + 3], down[:, 2], TILT_RAD))
    terms.append((unknowns[6 * every + 5], -down[:, 0], TILT_RAD))
    # Scaled by the usual step too, so that frames guessed to share a spot are free to part.
    lengths_m = np.linalg.norm(steps, axis=1)
    lengths_m += lengths_m.sum() / max(len(steps), 1) + 0.5
    strayed = np.diff(positions, axis=0) - steps * (1, 0, 1)
    for axis, share in enumerate((STEP_SHARE, SLOPE, STEP_SHARE)):
        change = unknowns[6 * onward + 6 + axis] - unknowns[6 * onward + axis]
        terms.append((change, strayed[:, axis], share * lengths_m))
    east, _, north = np.diff(positions, axis=0).T
    ways = matrices @ priors.way
    crab = np.angle((ways[1:, ::2] + ways[:-1, ::2]) @ [1j, 1] * (north - 1j * east))
    slopes = np.array([north, -east]) / (east**2 + north**2 + 1)
    by_crab = (unknowns[6 * onward + 4] + unknowns[6 * onward + 10]) / 2
    for axis, slope in zip((0, 2), slopes, strict=True):
        by_crab -= sparse.diags_array(slope) @ (
            unknowns[6 * onward + 6 + axis] - unknowns[6 * onward + axis]
        )
    terms.append(
        (by_crab, crab, np.hypot(CRAB_RAD, crab / 3) + 0.1 / (np.hypot(east, north) + 0.01))
    )
    weights = np.concatenate([np.ones(len(errors)) / spread for _, errors, spread in terms])
    jacobian = sparse.diags_array(weights) @ sparse.vstack([rows for rows, _, _ in terms])
    return jacobian, weights * np.concatenate([errors for _, errors, _ in terms])
