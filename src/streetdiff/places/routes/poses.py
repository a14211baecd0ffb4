"""Where each camera of a pass stood and looked, from its own frames and its track.

A pass is adjusted in overlapping windows, so that time grows with its length and memory does not.
With no positions the poses are in a frame of their own, which still serves to follow things.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from streetdiff.drives.passes import Pass
from streetdiff.drives.tracks import Array
from streetdiff.places.routes import bundle
from streetdiff.places.routes.depth import USUAL_NEARNESS, camera_height_m
from streetdiff.places.routes.features import unit
from streetdiff.places.routes.matches import Matches, Motion, View, fit_motion, match, rough_turn

WINDOW, OVERLAP = 48, 8
"""In frames. At the default spacing a window is 144 m, over which GPS errors are averaged."""
SAMPLED_STEPS = 10
LONGEST_STEP_M = 45.0
"""Matches between frames further apart are more often of like windows than of one."""
LEAST_SUPPORT = 4.0
"""The weight of agreeing matches that ties two frames together."""
GPS_FLOOR_M = 1.5
"""The standard deviation, east and north, of the error that a pass's own fixes cannot reveal."""
DRIFT = 0.1
"""The error that builds up for each metre from the nearest fix."""

_WAYS = np.array([[0, 0, 1], [1, 0, 0], [0, 0, -1], [-1, 0, 0]], float)
"""In which a camera may travel: ahead, right, behind and left."""


@dataclass(frozen=True)
class Pose:
    position: tuple[float, float, float]
    """Metres east, down and north, on its pass's plane."""
    quaternion: tuple[float, float, float, float]
    height_m: float
    """Above the road."""
    error_m: float | None = None
    """The standard deviation of its place on the earth, east and north. None if it has none."""

    @property
    def rotation(self) -> Rotation:
        return Rotation.from_quat(self.quaternion)

    @property
    def point(self) -> Array:
        """East and north."""
        return np.array(self.position[::2])

    def motion_to(self, other: "Pose") -> Motion:
        back = self.rotation.as_matrix().T
        return Motion(
            back @ other.rotation.as_matrix(), back @ np.subtract(other.position, self.position)
        )


def unbroken(route: Pass) -> list[range]:
    """The runs of frames that follow each other."""
    far = np.diff(route.along_m, prepend=0) > LONGEST_STEP_M
    starts = [n for n, frame in enumerate(route.frames) if n and (far[n] or frame.after_gap)]
    return [range(start, stop) for start, stop in pairwise([0, *starts, len(route.frames)])]


def windows(run: range) -> Iterator[range]:
    number = max(1, -(-(len(run) - OVERLAP) // (WINDOW - OVERLAP)))
    for start, stop in pairwise(np.linspace(0, max(len(run) - OVERLAP, 0), number + 1).astype(int)):
        yield run[start : stop + OVERLAP]


def locate(route: Pass, window: range, views: Sequence[View]) -> list[Pose]:
    """The poses of a window's frames, of which these are the views."""
    onward, back = [], []
    for first, second in pairwise(views):
        cosines = first.features.flat @ second.features.flat.T
        onward.append(match(first, second, cosines))
        back.append(match(second, first, np.ascontiguousarray(cosines.T)))
    tilts = Rotation.concatenate(
        [replace(route.frames[n].camera, heading_deg=0.0).rotation for n in window]
    )
    way, motions = _steps(onward, np.diff(route.along_m[window]).clip(0.2))
    positions, rotations = _on_track(*_dead_reckoned(motions, tilts), route, window)
    fixes = route.points[window]
    seen, patches = _observations(onward, back)
    adjusted = bundle.adjust(
        positions, rotations, seen, bundle.Priors(fixes, tilts.inv().apply([0, 1, 0]), way)
    )
    downs = adjusted.rotations.inv().apply([0, 1, 0])
    weights = adjusted.agreement * seen.weights
    height_m = camera_height_m(
        views, downs, seen.anchor, patches, adjusted.nearness[seen.landmark], weights
    )
    errors_m = _errors_m(route, window, adjusted.positions[:, ::2])
    return [
        Pose(tuple(position), tuple(quaternion), height_m, error_m)
        for position, quaternion, error_m in zip(
            adjusted.positions.tolist(),
            adjusted.rotations.as_quat().tolist(),
            errors_m,
            strict=True,
        )
    ]


def _steps(onward: Sequence[Matches], lengths_m: Array) -> tuple[Array, list[Motion]]:
    """The way in which the camera travels, and its motion from each frame to the next.

    One pair of frames hardly tells which way the camera went, since a turn looks much like a step
    to the side. So the whole window settles first how the camera is mounted.
    """
    steps = list(zip(onward, lengths_m, strict=True))
    sample = steps[:: len(steps) // SAMPLED_STEPS + 1]
    # Matches fit a step better than its reverse. Most cameras look ahead.
    support = np.array([sum(_step(*one, way, 1 / 3).support for one in sample) for way in _WAYS])
    way = unit(support @ _WAYS + (support.mean() / 10 + 1) * _WAYS[0])
    rough = [_step(*one, way, 1 / 3) for one in sample]
    way = unit(way + sum(motion.support * unit(motion.shift_m) for motion in rough))
    motions = [_step(*one, way, 1 / 10) for one in steps]
    return way, [
        motion if motion.support > LEAST_SUPPORT else Motion(np.eye(3), length_m * way)
        for motion, length_m in zip(motions, lengths_m, strict=True)
    ]


def _step(matches: Matches, length_m: float, way: Array, astray_rad: float) -> Motion:
    # Only the track knows how long the step was. What both frames show lies beyond it.
    spread_m = length_m * (astray_rad * np.eye(3) + (0.02 - astray_rad) * np.outer(way, way))
    nearness = np.full(len(matches.weights), 1 / (1 / USUAL_NEARNESS + 2 * length_m))
    return fit_motion(
        matches, nearness, nearness, Motion(rough_turn(matches), length_m * way), spread_m, 0
    )


def _dead_reckoned(motions: Sequence[Motion], tilts: Rotation) -> tuple[Array, Rotation]:
    """Each camera is pulled a little towards its stated tilt, so that errors do not build up."""
    positions, rotations = [np.zeros(3)], [tilts[0]]
    for number, motion in enumerate(motions, start=1):
        positions.append(positions[-1] + rotations[-1].apply(motion.shift_m))
        turned = rotations[-1] * Rotation.from_matrix(motion.turn)
        down = turned.apply(tilts[number].inv().apply([0, 1, 0]))
        rotations.append(Rotation.from_rotvec(np.cross(down, [0, 1, 0]) / 10) * turned)
    return np.array(positions), Rotation.concatenate(rotations)


def _on_track(
    positions: Array, rotations: Rotation, route: Pass, window: range
) -> tuple[Array, Rotation]:
    """Dead reckoning, bent gently to follow the track. Complex numbers are north + i·east."""
    fixes = route.points[window] @ [1j, 1]
    if np.isnan(fixes).all():
        return positions, rotations
    steps, ahead = (
        np.diff(positions[:, ::2] @ [1j, 1]),
        rotations.apply([0, 0, 1])[:, ::2] @ [1j, 1],
    )
    spins = np.append(np.nan_to_num(np.diff(fixes) * steps.conj()), 0)
    # Stated headings decide only where the route is too short to have a direction.
    spins += np.nan_to_num(np.exp(1j * np.radians(route.headings_deg[window])) * ahead.conj()) / 10
    spins = np.angle(gaussian_filter1d(spins, 4) + spins.mean() / 100)
    path = np.append(0, np.cumsum(steps * np.exp(1j * spins[:-1])))
    path += np.nanmean(fixes - path)
    turns = Rotation.from_euler("Y", spins[:, None])
    return np.column_stack([path.imag, positions[:, 1], path.real]), turns * rotations


def _observations(
    onward: Sequence[Matches], back: Sequence[Matches]
) -> tuple[bundle.Observations, Array]:
    """A point that the frames before and after both show is one landmark. With it, its patch."""
    every, steps = [*onward, *back], np.arange(len(onward))
    counts = [len(one.weights) for one in every]
    anchors, cameras = (
        np.repeat(np.append(*ends), counts) for ends in ((steps, steps + 1), (steps + 1, steps))
    )

    def joined(name: str, *shape: int) -> Array:
        return np.concatenate([np.empty((0, *shape), int), *(getattr(one, name) for one in every)])

    landmarks = np.unique(anchors * 2**16 + joined("points"), return_inverse=True)[1]
    seen = bundle.Observations(
        landmarks,
        anchors,
        joined("rays", 3),
        cameras,
        joined("other_rays", 3),
        joined("errors_rad"),
        joined("weights"),
    )
    return seen, joined("patches")


def _errors_m(route: Pass, window: range, points: Array) -> list[float] | list[None]:
    """From how far the fixes lie from the adjusted path, and how far each frame is from a fix."""
    (fixed,) = np.nonzero(route.placed[window])
    if not len(fixed):
        return [None] * len(window)
    variance = (
        2 * GPS_FLOOR_M**2 + ((route.points[window] - points)[fixed] ** 2).sum(axis=1).mean() / 2
    )
    from_fix_m = np.array([route.frames[window[n]].from_fix_m for n in fixed])
    adrift_m = (np.linalg.norm(points[:, None] - points[fixed], axis=2) + from_fix_m).min(axis=1)
    errors_m: list[float] = np.sqrt(variance + (DRIFT * adrift_m) ** 2).tolist()
    return errors_m


def extended(earlier: list[Pose], start: int, poses: Sequence[Pose]) -> list[Pose]:
    """A run's poses with those of a window from `start`, fading into them where the two overlap."""
    shared = earlier[start:]
    if len(shared) > 1 and None in (poses[0].error_m, shared[0].error_m):
        if poses[0].error_m is None:
            poses = _carried(poses, poses[: len(shared)], shared)
        else:
            earlier = _carried(earlier, shared, poses[: len(shared)])
    shares = np.linspace(0, 1, len(shared) + 2)[1:-1]
    return [*earlier[:start], *map(_between, earlier[start:], poses, shares), *poses[len(shared) :]]


def _carried(poses: Sequence[Pose], source: Sequence[Pose], target: Sequence[Pose]) -> list[Pose]:
    """`poses`, under the similarity transform that takes `source` onto `target`."""
    middle = len(source) // 2
    turn = target[middle].rotation * source[middle].rotation.inv()
    start, end = (np.array([pose.position for pose in each]) for each in (source, target))
    scale = np.linalg.norm(end.std(axis=0)) / (np.linalg.norm(start.std(axis=0)) + 1e-9)
    return [
        replace(
            pose,
            position=tuple(scale * turn.apply(pose.position - start[middle]) + end[middle]),
            quaternion=tuple((turn * pose.rotation).as_quat()),
        )
        for pose in poses
    ]


def _between(first: Pose, second: Pose, share: float) -> Pose:
    weights = [1 - share, share]
    position = np.average([first.position, second.position], axis=0, weights=weights)
    rotation = Rotation.concatenate([first.rotation, second.rotation]).mean(weights)
    nearer = second if share > 0.5 else first
    return replace(nearer, position=tuple(position), quaternion=tuple(rotation.as_quat()))
