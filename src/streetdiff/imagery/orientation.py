"""Which way one photograph points, judged from the keypoints that it shares with another."""

import math
from dataclasses import dataclass, replace

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from streetdiff.imagery.cameras import Camera, Coordinates, Rays
from streetdiff.imagery.pixels import Floats, Rgb, shrink_to, size_of

MIN_MATCHES = 15
"""Keypoints that must agree on a turn. By chance, 94 pairs of unrelated streets reached 8."""
AGREEMENT_DEG = 4.0
"""Wide enough for the parallax of distant buildings when the camera moved a few metres."""
MAX_TILT_DEG = 25.0
_FOCALS_TRIED = np.geomspace(0.35, 1.6, 25).round(3).tolist()
"""From an action camera to a 58 mm lens."""


@dataclass(frozen=True)
class Keypoints:
    positions: Coordinates
    """Columns, then rows, in the photograph's own pixels."""
    descriptors: Floats
    size: tuple[int, int]


def keypoints(pixels: Rgb, camera: Camera | None) -> Keypoints:
    small = shrink_to(pixels, 2048 if camera and camera.is_panorama else 800)
    sift = cv2.SIFT.create(nfeatures=4000, contrastThreshold=0.02)
    points, descriptors = sift.detectAndCompute(cv2.cvtColor(small, cv2.COLOR_RGB2GRAY), None)
    positions = np.array([point.pt for point in points]).reshape(-1, 2).T
    positions = (positions + 0.5) * pixels.shape[1] / small.shape[1] - 0.5
    histograms = np.asarray(descriptors if points else [], np.float32).reshape(-1, 128)
    root_sift = np.sqrt(histograms / (histograms.sum(axis=1, keepdims=True) + 1e-6))
    return Keypoints(positions, root_sift, size_of(pixels))


def oriented(
    points: Keypoints, camera: Camera | None, reference_points: Keypoints, reference: Camera
) -> Camera | None:
    """`camera`, turned until its photograph lines up with the reference's; None if they do not.

    The stated heading plays no part, so a wrong one does no harm. Two panoramas differ only by a
    turn about the vertical. An unknown lens gets the focal length that fits best.
    """
    if camera and camera.is_panorama and not reference.is_panorama:
        flat = oriented(reference_points, reference, points, camera)
        return flat and camera.turned_to(reference.rotation * flat.rotation.inv() * camera.rotation)
    ours, theirs = _matches(points.descriptors, reference_points.descriptors)
    targets = _unit(reference.rays(*reference_points.positions[:, theirs]))
    if camera and camera.is_panorama:
        # The car, the mast and the logo below a panorama turn with the camera, not the street.
        street = targets[1] < math.sin(math.radians(20))
        ours, targets = ours[street], targets[:, street]
    if len(ours) < MIN_MATCHES:
        return None
    lenses = [camera] if camera else [Camera("perspective", points.size, f) for f in _FOCALS_TRIED]
    fits = [_fit(replace(c, heading_deg=0.0), points.positions[:, ours], targets) for c in lenses]
    turned, errors_deg = max(fits, key=lambda fit: _weights(fit[1], 1.0).sum())
    return turned if (errors_deg < AGREEMENT_DEG).sum() >= MIN_MATCHES else None


def _matches(first: Floats, second: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Mutual nearest neighbours that pass Lowe's ratio test."""
    if min(len(first), len(second)) < 2:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    similarity = first @ second.T
    ours, theirs = np.arange(len(first)), similarity.argmax(axis=1)
    best = similarity[ours, theirs]
    mutual = best == similarity.max(axis=0)[theirs]
    similarity[ours, theirs] = -1
    kept = mutual & (1 - best < 0.85**2 * (1 - similarity.max(axis=1)))
    return ours[kept], theirs[kept]


def _fit(camera: Camera, positions: Coordinates, targets: Rays) -> tuple[Camera, Coordinates]:
    """The camera at the turn that most matches vote for, and each match's error in degrees."""
    rays = _unit(camera.rays(*positions))
    yaws = np.arctan2(targets[0], targets[2]) - np.arctan2(rays[0], rays[2])
    tilts = np.arcsin(rays[1]) - np.arcsin(targets[1])
    votes = np.column_stack([yaws, tilts * (not camera.is_panorama)])
    votes = votes[np.abs(votes[:, 1]) < math.radians(MAX_TILT_DEG)]
    # A flat photograph tilts about its own axis, which here, at heading 0, is the world's x.
    turns = Rotation.from_euler("YX", np.vstack([votes[:: len(votes) // 200 + 1], [0, 0]]))
    support = _weights(_angles_deg(turns.as_matrix() @ rays, targets), AGREEMENT_DEG).sum(axis=1)
    turn = turns[int(support.argmax())]
    for scale_deg in np.geomspace(AGREEMENT_DEG, 2.0, 6):
        weights = _weights(_angles_deg(turn.as_matrix() @ rays, targets), scale_deg) + 1e-12
        if camera.is_panorama:
            turn = Rotation.from_euler("Y", np.angle(weights @ np.exp(1j * yaws)))
        else:
            turn = Rotation.from_matrix(_nearest_rotation((targets * weights) @ rays.T))
    return camera.turned_to(turn * camera.rotation), _angles_deg(turn.as_matrix() @ rays, targets)


def _nearest_rotation(matrix: Coordinates) -> Coordinates:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left * [1, 1, np.linalg.det(left @ right)] @ right)


def _weights(errors_deg: Coordinates, scale_deg: float) -> Coordinates:
    return np.exp(-0.5 * (errors_deg / scale_deg) ** 2)


def _angles_deg(first: Rays, second: Rays) -> Coordinates:
    return np.asarray(np.degrees(np.arccos((first * second).sum(axis=-2).clip(-1, 1))))


def _unit(rays: Rays) -> Rays:
    return np.asarray(rays / np.linalg.norm(rays, axis=0))
