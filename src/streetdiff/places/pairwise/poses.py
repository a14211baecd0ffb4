"""Where each camera of a stretch stood and looked, and so which frames to compare.

A stretch is adjusted in overlapping windows, so that time grows with its length and memory does
not. With no positions the poses are in a frame of their own, which still serves to follow things.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from cachetools import LRUCache
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.transform import Rotation

from streetdiff.drives.passes import Frame, Pass
from streetdiff.drives.tracks import Array
from streetdiff.engine import running
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.cameras import Camera
from streetdiff.places.pairwise import bundle
from streetdiff.places.pairwise.alignment import Stretch
from streetdiff.places.pairwise.matches import FEWEST_MATCHES, Keypoints, Matches, keypoints, match
from streetdiff.results import RunLog

METHOD_VERSION = 2
WINDOW, OVERLAP = 48, 10
"""In new frames. At the default spacing a window is 144 m, over which GPS errors are averaged."""
OLD_MARGIN = 3
"""Old frames beyond those that appearance matched, in case it was a little out."""
LANDMARKS_PER_FRAME = 80
LONGEST_STEP_M = 30.0
"""Matches between frames further apart are more often of like windows than of one."""

GPS_FLOOR_M = 1.5
"""The standard deviation, east and north, of the error that a pass's own fixes cannot reveal."""
GPS_REACH = 12
"""Frames either side whose fixes say how good the track is here."""
DRIFT = 0.1
"""The error that builds up for each metre from the nearest fix."""

Edges: TypeAlias = Mapping[tuple[int, int], Matches | None]


@dataclass(frozen=True)
class Pose:
    position: tuple[float, float, float]
    """Metres east, down and north."""
    quaternion: tuple[float, float, float, float]
    tied: bool
    """Whether keypoints tie it to its neighbours. Otherwise it rests on the track."""
    joined: bool
    """Whether keypoints tie it to the other pass."""
    error_m: float | None = None
    """The standard deviation of its place on the earth, east and north. None if it has none."""

    @property
    def rotation(self) -> Rotation:
        return Rotation.from_quat(self.quaternion)

    @property
    def point(self) -> Array:
        """East and north."""
        return np.array(self.position[::2])


@dataclass(frozen=True)
class Posed:
    """A stretch's poses, by the index of each frame in its pass."""

    stretch: Stretch
    old: dict[int, Pose]
    new: dict[int, Pose]


def locate(
    old: Pass, new: Pass, stretches: Sequence[Stretch], store: Store, log: RunLog
) -> list[Posed]:
    windows = [
        _window(old, new, number, part)
        for number, stretch in enumerate(stretches)
        for part in _parts(stretch)
    ]
    outcomes = log.kept(running.run(_Adjust(), windows, store), lambda one: one.frames[-1].name)
    posed = [Posed(stretch, {}, {}) for stretch in stretches]
    for done in sorted(outcomes, key=lambda done: done.item.new.start):
        _join(posed[done.item.stretch], done.item, done.value)
    return posed


@dataclass(frozen=True)
class _Window:
    stretch: int
    old: range
    new: range
    frames: tuple[Frame, ...]
    """The old ones, then the new. The next three follow that order."""
    fixes: Array
    along_m: Array
    courses_deg: Array
    places: Array
    """For each new frame, its place among the window's old frames."""


def _parts(stretch: Stretch) -> Iterator[Stretch]:
    length = len(stretch.new)
    number = max(1, -(-(length - OVERLAP) // (WINDOW - OVERLAP)))
    for start, stop in pairwise(np.linspace(0, max(length - OVERLAP, 0), number + 1).astype(int)):
        yield Stretch(stretch.new[start : stop + OVERLAP], stretch.old[start : stop + OVERLAP])


def _window(old: Pass, new: Pass, number: int, part: Stretch) -> _Window:
    first = max(int(min(part.old)) - OLD_MARGIN, 0)
    olds = range(first, min(int(max(part.old)) + OLD_MARGIN + 1, len(old.frames)))
    return _Window(
        number,
        olds,
        part.new,
        (*(old.frames[index] for index in olds), *(new.frames[index] for index in part.new)),
        np.vstack([old.points[olds], new.points[part.new]]),
        np.append(old.along_m[olds], new.along_m[part.new]),
        np.append(old.courses_deg[olds], new.courses_deg[part.new]),
        np.subtract(part.old, first),
    )


class _Adjust(Stage[_Window, list[Pose]]):
    title = "Locating the cameras"
    value_type = list[Pose]

    def key(self, item: _Window) -> str:
        frames = [(one.picture.digest, one.camera, one.from_fix_m) for one in item.frames]
        steps_m = np.diff(item.along_m).round(2)
        return content_key("poses", METHOD_VERSION, frames, item.fixes, steps_m, item.places)

    def __call__(self, item: _Window) -> list[Pose]:
        rays, edges = _matched(item)
        is_new = np.arange(len(item.frames)) >= len(item.old)
        tilts = [replace(one.camera, heading_deg=0.0).rotation for one in item.frames]
        points, headings_rad, placed = _first_guess(item, edges)
        seen = _observations(rays, edges)
        adjusted = bundle.adjust(
            np.insert(points, 1, 0, axis=1),
            Rotation.from_euler("Y", headings_rad[:, None]) * Rotation.concatenate(tilts),
            seen,
            bundle.Priors(
                item.fixes if placed else np.full_like(item.fixes, np.nan),
                is_new,
                np.array([tilt.inv().apply([0, 1, 0]) for tilt in tilts]),
            ),
        )
        ends = np.stack([seen.anchor, seen.camera])[:, adjusted.inliers]
        crossing = ends[:, is_new[ends[0]] != is_new[ends[1]]]
        tied, joined = (
            np.bincount(which.ravel(), minlength=len(is_new)) >= FEWEST_MATCHES
            for which in (ends, crossing)
        )
        located = adjusted.positions[:, ::2]
        errors_m = _errors_m(item, located, bool(joined.any())) if placed else None
        positions, quaternions = adjusted.positions.tolist(), adjusted.rotations.as_quat().tolist()
        return [
            Pose(
                tuple(positions[n]),
                tuple(quaternions[n]),
                bool(tied[n]),
                bool(joined[n]),
                errors_m[n] if errors_m else None,
            )
            for n in range(len(positions))
        ]


def _nearest_new(window: _Window) -> list[int]:
    """For each old frame, as an index of the window's frames."""
    gaps = np.abs(window.places - np.arange(len(window.old))[:, None])
    # Of several new frames that share an old one, the innermost is the likeliest to be beside it.
    from_middle = np.abs(np.linspace(-1e-3, 1e-3, len(window.new)))
    return list(len(window.old) + (gaps + from_middle).argmin(axis=1))


def _matched(window: _Window) -> tuple[dict[int, Array], Edges]:
    """Each frame's keypoints, matched with those of the next and of the other pass's nearest."""
    olds, count = len(window.old), len(window.frames)
    near = np.diff(window.along_m) < LONGEST_STEP_M
    wanted = {(n, n + 1) for n in range(count - 1) if n != olds - 1 and near[n]}
    wanted |= {(olds + n, round(place)) for n, place in enumerate(window.places)}
    wanted |= {(new, old) for old, new in enumerate(_nearest_new(window))}
    rays: dict[int, Array] = {}
    recent: LRUCache[int, Keypoints] = LRUCache(16)

    def found(index: int) -> Keypoints:
        if index not in recent:
            frame = window.frames[index]
            recent[index] = keypoints(frame.picture.load(), level(frame.camera))
            rays[index] = recent[index].rays
        return recent[index]

    place = np.append(np.arange(olds), window.places)
    in_order = sorted(wanted, key=lambda edge: (place[edge[0]] + place[edge[1]], edge))
    return rays, {(first, second): match(found(first), found(second)) for first, second in in_order}


def level(camera: Camera) -> Camera:
    """The camera whose world axes are its own."""
    return replace(camera, heading_deg=None, pitch_deg=0.0, roll_deg=0.0)


def _observations(rays: Mapping[int, Array], edges: Edges) -> bundle.Observations:
    """Matches chained into tracks. The longest are kept, and none that meets one frame twice."""
    counts = [len(rays[index]) for index in sorted(rays)]
    starts, frame = np.cumsum([0, *counts]), np.repeat(np.arange(len(counts)), counts)
    links = np.hstack(
        [np.empty((2, 0), int)]
        + [[starts[a] + m.first, starts[b] + m.second] for (a, b), m in edges.items() if m]
    )
    graph = sparse.coo_array((np.ones(links.shape[1]), tuple(links)), shape=(len(frame),) * 2)
    track = connected_components(graph, directed=False)[1]
    length = np.bincount(track)
    frames_met = np.bincount(np.unique(np.stack([track, frame]), axis=1)[0])
    merit = np.where((length > 1) & (length == frames_met), length, 0)[track]
    chosen = np.zeros(len(length), bool)
    for start, stop in pairwise(starts):
        best = start + np.argsort(-merit[start:stop], kind="stable")
        # Long tracks are of far things. Every fourth of the others brings the near ones.
        best = np.append(best[: LANDMARKS_PER_FRAME // 2], best[LANDMARKS_PER_FRAME // 2 :: 4])
        chosen[track[best[merit[best] > 0][:LANDMARKS_PER_FRAME]]] = True
    (nodes,) = np.nonzero(chosen[track])
    _, first, landmark = np.unique(track[nodes], return_index=True, return_inverse=True)
    anchors = nodes[first][landmark]
    later = nodes != anchors
    every = np.vstack([rays[index] for index in sorted(rays)])
    anchors, nodes = anchors[later], nodes[later]
    return bundle.Observations(
        landmark[later], frame[anchors], every[anchors], frame[nodes], every[nodes]
    )


def _first_guess(window: _Window, edges: Edges) -> tuple[Array, Array, bool]:
    """Points and headings by dead reckoning, and whether they could be laid on the earth."""
    olds, count = len(window.old), len(window.frames)
    stated = np.array([frame.camera.heading_deg for frame in window.frames], float)
    facing_rad = np.radians(np.where(np.isnan(stated), window.courses_deg, stated))
    onward = [edges.get((n, n + 1)) for n in range(olds, count - 1)]
    by_track = np.nan_to_num(np.angle(np.exp(1j * np.diff(facing_rad[olds:]))))
    turns = np.array([m.turn_rad if m else turn for m, turn in zip(onward, by_track, strict=True)])
    headings = np.concatenate([[0], np.cumsum(turns)])
    # As complex numbers, north + i·east, whose angles are bearings.
    by_eye = [
        len(m.first) * np.exp(1j * (m.travel_rad - m.turn_rad / 2)) if m else 0 for m in onward
    ]
    by_tags = np.exp(1j * (np.radians(window.courses_deg) - facing_rad))[olds : count - 1]
    travel = by_eye + FEWEST_MATCHES / 2 * np.nan_to_num(by_tags, nan=1)
    travel = np.convolve(travel, [1, 1, 1.5, 1, 1])[2:-2] if len(travel) else travel
    bearings = headings[:-1] + turns / 2 + np.angle(travel)
    steps = np.diff(window.along_m[olds:]) * np.exp(1j * bearings)
    path = np.concatenate([[0], np.cumsum(steps)])

    places, order = np.unique(window.places, return_inverse=True)
    beside = np.bincount(order, np.arange(len(path))) / np.bincount(order)
    old_path = np.interp(np.interp(np.arange(olds), places, beside), np.arange(len(path)), path)
    old_headings, turn = [], None
    for old, new in enumerate(_nearest_new(window)):
        if found := edges[new, old]:
            turn = found.turn_rad
        apart = np.nan_to_num(facing_rad[old] - facing_rad[new]) if turn is None else turn
        old_headings.append(headings[new - olds] + apart)
    path, headings = np.append(old_path, path), np.append(old_headings, headings)

    fixes = window.fixes @ [1j, 1]
    known = ~np.isnan(fixes)
    if not known.any():
        return np.column_stack([path.imag, path.real]), headings, False
    from_middle = path[known] - path[known].mean()
    spin = np.vdot(from_middle, fixes[known] - fixes[known].mean())
    # Stated headings decide only where the route is too short to have a direction.
    spin += np.nansum(np.exp(1j * (facing_rad - headings)))
    path = (path - path[known].mean()) * np.exp(1j * np.angle(spin)) + fixes[known].mean()
    # In a street that looks alike throughout, appearance can match every frame with the same few.
    # The old cameras would then start in a heap, and shrink the whole solution.
    matched_m = np.ptp(np.interp(window.places, np.arange(olds), window.along_m[:olds]))
    if known.all() and matched_m < np.ptp(window.along_m[olds:]) / 2:
        path[:olds] = fixes[:olds]
    return np.column_stack([path.imag, path.real]), headings + np.angle(spin), True


def _errors_m(window: _Window, points: Array, joined: bool) -> list[float]:
    """From how far the fixes lie from the adjusted path, which shows how the two tracks differ."""
    olds = len(window.old)
    squared = ((window.fixes - points) ** 2).sum(axis=1)
    (fixed,) = np.nonzero(~np.isnan(squared))
    passes = len(set(fixed >= olds)) if joined else 1
    place = np.append(np.subtract(_nearest_new(window), olds), np.arange(len(window.new)))
    from_fix_m = np.array([frame.from_fix_m for frame in window.frames])[fixed]
    errors_m = []
    for point, at in zip(points, place, strict=True):
        weights = 1 / (1 + ((place[fixed] - at) / GPS_REACH) ** 4)
        variance = (GPS_FLOOR_M**2 + np.average(squared[fixed], weights=weights)) / 2
        variance = variance / 2 if passes == 2 else variance + GPS_FLOOR_M**2
        adrift_m = (np.linalg.norm(points[fixed] - point, axis=1) + from_fix_m).min()
        errors_m.append(float(np.sqrt(variance + (DRIFT * adrift_m) ** 2)))
    return errors_m


def _join(posed: Posed, window: _Window, poses: Sequence[Pose]) -> None:
    """Add a window to its stretch, fading from the earlier poses to its own where they overlap."""
    olds = len(window.old)
    shared = [index for index in window.new if index in posed.new]
    if len(shared) > 1 and None in (poses[-1].error_m, posed.new[shared[0]].error_m):
        earlier, own = [posed.new[index] for index in shared], poses[olds : olds + len(shared)]
        if poses[-1].error_m is None:
            poses = _carried(poses, own, earlier)
        else:
            for known in (posed.old, posed.new):
                known.update(zip(known, _carried([*known.values()], earlier, own), strict=True))
    sides = ((posed.old, window.old, poses[:olds]), (posed.new, window.new, poses[olds:]))
    backwards = window.places[-1] < window.places[0]
    for known, indices, found in sides:
        both = [index for index in indices if index in known]
        both = both[::-1] if backwards and known is posed.old else both
        shares = dict(zip(both, np.linspace(0, 1, len(both) + 2)[1:-1], strict=True))
        for index, pose in zip(indices, found, strict=True):
            known[index] = _between(known[index], pose, shares[index]) if index in shares else pose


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
