"""Keypoints as rays, their matches between two frames, and the motion that these show."""

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.drives.tracks import Array
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pixels import Floats, Rgb, shrink_to

FLAT = (512, 1000)
PANORAMA = (1280, 2000)
"""The longer side at which keypoints are sought, and the most that are kept."""
RATIO = 0.85
EPIPOLAR_RAD = 0.005
FEWEST_MATCHES = 20
"""Like windows in frames that share nothing have reached 16."""
FIXED_RAD = 0.0015
"""A keypoint that moves less in the frame goes with the camera, as a bonnet or a logo does."""


@dataclass(frozen=True)
class Keypoints:
    rays: Array
    """Unit vectors in the camera's own axes, one to a row."""
    descriptors: Floats


@dataclass(frozen=True)
class Matches:
    first: NDArray[np.intp]
    second: NDArray[np.intp]
    """Indices of keypoints that agree with one motion of the camera."""
    turn_rad: float
    """Of the second camera from the first, clockwise."""
    travel_rad: float
    """The direction in which the first camera sees the second, clockwise from its own axis."""


def keypoints(pixels: Rgb, camera: Camera) -> Keypoints:
    """`camera` has no heading, pitch or roll."""
    side, most = PANORAMA if camera.is_panorama else FLAT
    grey = cv2.cvtColor(shrink_to(pixels, side), cv2.COLOR_RGB2GRAY)
    points, found = cv2.SIFT.create(most, contrastThreshold=0.02).detectAndCompute(grey, None)
    positions = np.reshape([point.pt for point in points], (-1, 2)).T
    rays = camera.rays(*((positions + 0.5) * camera.size[0] / grey.shape[1] - 0.5)).T
    histograms = np.asarray(found if points else [], np.float32).reshape(-1, 128)
    root_sift = np.sqrt(histograms / (histograms.sum(axis=1, keepdims=True) + 1e-6))
    return Keypoints(unit(rays), root_sift)


def match(first: Keypoints, second: Keypoints) -> Matches | None:
    """None if too few keypoints agree on a motion."""
    if min(len(first.rays), len(second.rays)) < FEWEST_MATCHES:
        return None
    similarity = first.descriptors @ second.descriptors.T
    ours, theirs = np.arange(len(similarity)), similarity.argmax(axis=1)
    best = similarity[ours, theirs]
    kept = best == similarity.max(axis=0)[theirs]
    similarity[ours, theirs] = -1
    kept &= 1 - best < RATIO**2 * (1 - similarity.max(axis=1))
    fixed = np.linalg.norm(first.rays - second.rays[theirs], axis=1) < FIXED_RAD
    if kept.sum() >= FEWEST_MATCHES and fixed[kept].mean() > 0.8:  # Both were taken at one spot.
        return Matches(ours[kept & fixed], theirs[kept & fixed], 0.0, 0.0)
    ours, theirs = ours[kept & ~fixed], theirs[kept & ~fixed]
    motion = _motion(first.rays[ours], second.rays[theirs])
    if motion is None:
        return None
    agree, rotation, travel = motion
    turn_rad = np.arctan2(rotation[0, 2], rotation[2, 2])
    return Matches(ours[agree], theirs[agree], turn_rad, np.arctan2(travel[0], travel[2]))


def _motion(first: Array, second: Array) -> tuple[NDArray[np.bool_], Array, Array] | None:
    """The matches that agree, and the second camera's rotation and place in the first's axes."""
    # The epipolar constraint holds behind a panorama too, but not where the image plane ends.
    usable = (np.abs(first[:, 2]) > 0.3) & (np.abs(second[:, 2]) > 0.3)
    if usable.sum() < FEWEST_MATCHES:
        return None
    planar = [rays[usable, :2] / rays[usable, 2:] for rays in (second, first)]
    essential, _ = cv2.findEssentialMat(
        planar[0], planar[1], np.eye(3), cv2.USAC_FAST, 0.99, EPIPOLAR_RAD / 2, 300
    )
    if essential is None:
        return None
    *rotations, baseline = cv2.decomposeEssentialMat(essential[:3])
    # The other solution is rolled half a turn about the baseline, and so is upside down.
    rotation = np.asarray(max(rotations, key=lambda one: one[1, 1]), float)
    travel, turned = np.asarray(baseline, float).ravel(), second @ rotation.T
    normals = np.cross(travel, unit(first + turned))
    agree = np.abs((unit(normals) * (first - turned)).sum(axis=1)) < EPIPOLAR_RAD
    # Things drift away from the direction of travel.
    drift = (first - turned) @ travel
    way = 1 if np.sign(drift[agree]).sum() >= 0 else -1
    agree &= way * drift > -EPIPOLAR_RAD
    if agree.sum() < FEWEST_MATCHES or rotation[1, 1] < 0.8:
        return None
    return agree, rotation, way * travel


def unit(vectors: NDArray[np.floating[Any]]) -> Array:
    """Along the last axis."""
    return np.asarray(vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-12))
