"""Where along another pass each frame of a pass was taken.

The passes are aligned as sequences, by the Viterbi algorithm. Position says which frames are
possible and appearance which is best, so a track that is tens of metres out does no harm. A path
may leave the other pass and rejoin it anywhere, at a cost. Geometry then corrects the path, since
through another lens the likest frame is not the nearest, and says whether the place is the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from scipy.spatial import KDTree

from streetdiff.drives.passes import Pass, on_one_plane
from streetdiff.drives.tracks import Array
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Floats
from streetdiff.panel.gates import heading_gap_deg
from streetdiff.places.routes.depth import nearness_of
from streetdiff.places.routes.features import unit
from streetdiff.places.routes.mapping import PassMap
from streetdiff.places.routes.matches import Indices, Motion, View, fit_motion, match, rough_turn

RADIUS_M = 55.0
"""Two tracks further apart than this are on different streets. London's are up to 40 m apart."""
OPPOSITE_DEG = 100.0
CANDIDATES = 40

# In the manner of log-likelihoods. A frame that is left unmatched scores 0.
MATCHED = 2.0
POSITION_SCALE_M = 30.0
LIKENESS_SCALE = 0.02
"""A likeness this far below the frame's best costs 1."""
JUMP = 6.0
"""To skip or go back along the other pass. Leaving it or rejoining it costs half."""

LONGEST_GAP, LONGEST_SKIP_M = 3, 30.0
"""A stretch goes on over this many unmatched frames, and this much further than its own step."""
ROUGH_M, FINE_M = (4.0, 1.0, 8.0), (1.0, 0.3, 2.5)
ROUGH_ZOOM, FINE_ZOOM = 0.3, 0.04
"""Standard deviations of where the other camera stood (across, down and along the road) and of its
zoom: before and after the frames around have had their say."""
REACH_M = 25.0
"""Of the frames around."""


@dataclass(frozen=True)
class Abreast:
    """Where the other pass went by one frame."""

    frame: int
    """The other pass's nearest."""
    along_m: float
    """Along the other pass."""
    way: int
    """1 if the other pass went the same way, and -1 if it came the other."""
    right_m: float = 0.0
    down_m: float = 0.0
    zoom: float = 0.0
    support: float = 0.0
    """The weight of the matches that agree, on average over the frames around."""


def require_meeting(old: Pass, new: Pass) -> None:
    """Raise InputError if positions show that the passes never come near each other."""
    old, new = on_one_plane(old, new)
    if not (old.placed.any() and new.placed.any()):
        return
    nearest_m = KDTree(old.points[old.placed]).query(new.points[new.placed])[0].min()
    unplaced_m = sum((~one.placed).sum() * one.spacing_m for one in (old, new))
    if nearest_m > RADIUS_M + unplaced_m:
        apart = f"{nearest_m:,.0f} m" if nearest_m < 2000 else f"{nearest_m / 1000:,.0f} km"
        raise InputError(
            f"The two routes never meet: {old.name} and {new.name} are {apart} apart at their "
            "nearest. Check that each has its own track."
        )


def align(own: PassMap, other: PassMap) -> tuple[dict[int, Abreast], dict[int, Abreast]]:
    """For the frames of each pass that the other went by."""
    onward, back = dict[int, Abreast](), dict[int, Abreast]()
    for rough in _stretches(_best_path([*_states(own, other)], own, other), own, other):
        stretch = _corrected(rough, own, other)
        onward |= stretch
        for frame, found in _inverse(stretch, own, other):
            back[frame] = max(found, back.get(frame, found), key=lambda one: one.support)
    return onward, back


def facing_apart(own: PassMap, frame: int, other: PassMap, frames: Indices) -> NDArray[np.bool_]:
    """Whether each of the other pass's frames looks away from what that frame shows."""
    if own.route.all_round or other.route.all_round:
        return np.zeros(len(frames), bool)
    turns_deg = heading_gap_deg(other.headings_deg[frames], own.headings_deg[frame])
    return np.asarray(turns_deg > OPPOSITE_DEG)


def registered(
    own: PassMap,
    frame: int,
    other: PassMap,
    theirs: int,
    at: Abreast,
    cosines: Floats,
    rough: bool = False,
) -> Motion:
    """The other pass's camera, from the matches and the depth of the frame's own patches."""
    posed, view, axes = own.posed(frame), other.view(theirs), own.axes(frame)
    shift_m = (
        np.array([at.right_m, at.down_m, at.way * (other.along_m[theirs] - at.along_m)]) @ axes
    )
    matches = match(posed.view, view, cosines)
    nearness, spread = nearness_of(posed.depth.odds[matches.patches])
    moved = unit(matches.rays - nearness[:, None] * shift_m)
    lens = unit(matches.other_rays * np.exp([at.zoom, at.zoom, 0]))
    guess = Motion(rough_turn(replace(matches, rays=moved, other_rays=lens)), shift_m, at.zoom)
    known = own.route.focal_error is None and other.route.focal_error is None
    zoom = 0 if view.camera.is_panorama else ROUGH_ZOOM if rough and not known else FINE_ZOOM
    return fit_motion(
        matches,
        nearness,
        spread + nearness / 8,
        guess,
        axes.T * (ROUGH_M if rough else FINE_M),
        zoom,
    )


@dataclass(frozen=True)
class _States:
    """What one frame may be matched with."""

    frames: Indices
    ways: Indices
    scores: Array


def _states(own: PassMap, other: PassMap) -> Iterator[_States]:
    here, there = on_one_plane(own.route, other.route)
    (placed,), (unplaced,) = np.nonzero(there.placed), np.nonzero(~there.placed)
    tree = KDTree(there.points[placed])
    sketches = cached(LRUCache(4 * CANDIDATES))(lambda frame: _sketch(other.view(frame)))
    summaries = cached({})(lambda frame: _summary(sketches(frame)))
    for frame, point in enumerate(here.points):
        near = placed[tree.query_ball_point(point, RADIUS_M)] if here.placed[frame] else placed
        near = np.sort(np.append(near, unplaced))
        near = near[~facing_apart(own, frame, other, near)]
        if not len(near):
            yield _States(near, near, np.empty(0))
            continue
        sketch = _sketch(own.view(frame))
        if len(near) > CANDIDATES:
            near = near[
                np.argsort(np.array([*map(summaries, near.tolist())]) @ _summary(sketch))[
                    -CANDIDATES:
                ]
            ]
        likeness = np.array([_likeness(sketch, sketches(n)) for n in near.tolist()])
        apart_m = np.nan_to_num(np.linalg.norm(there.points[near] - point, axis=1))
        scores = (
            MATCHED
            - (apart_m / POSITION_SCALE_M) ** 2 / 2
            - np.log1p((likeness.max() - likeness) / LIKENESS_SCALE)
        )
        both, ways = np.tile(near, 2), np.repeat([1, -1], len(near))
        # Where both tracks have a course, they say which way the other went. NaN rules nothing out.
        allowed = ~(
            ways * np.cos(np.radians(there.courses_deg[both] - here.courses_deg[frame])) < -0.5
        )
        yield _States(both[allowed], ways[allowed], np.tile(scores, 2)[allowed])


def _sketch(view: View) -> tuple[Floats, Floats]:
    """A frame's patches and their trust, in blocks of four, less the blocks that tell nothing."""
    rows, columns = (side // 2 for side in view.features.shape)

    def blocks(layer: Floats) -> Floats:
        grid = layer.reshape(*view.features.shape, -1)[: 2 * rows, : 2 * columns]
        return np.asarray(
            grid.reshape(rows, 2, columns, 2, -1).sum(axis=(1, 3)).reshape(rows * columns, -1)
        )

    trust = blocks(view.trust)[:, 0] + 1e-6
    kept = trust >= trust.max() / 3
    return unit(blocks(view.features.patches)[kept]), trust[kept] / trust[kept].sum()


def _summary(sketch: tuple[Floats, Floats]) -> Floats:
    return unit(sketch[1] @ sketch[0]).astype(np.float16)


def _likeness(first: tuple[Floats, Floats], second: tuple[Floats, Floats]) -> float:
    """How well each block of either frame is found somewhere in the other."""
    cosines = first[0] @ second[0].T
    return float(cosines.max(axis=1) @ first[1] + cosines.max(axis=0) @ second[1]) / 2


def _best_path(states: Sequence[_States], own: PassMap, other: PassMap) -> dict[int, Abreast]:
    """The last of each step's totals is for no match."""
    totals, previous, origins = np.zeros(1), None, []
    their_steps_m = np.diff(other.along_m, append=other.along_m[-1]).clip(0, LONGEST_SKIP_M)
    for now, step_m in zip(states, np.diff(own.along_m, prepend=0), strict=True):
        costs = np.full((len(totals), len(now.frames) + 1), JUMP / 2 if previous else 0.0)
        costs[-1, -1] = 0
        if previous:
            gone_m = (other.along_m[now.frames] - other.along_m[previous.frames, None]) * now.ways
            uneven = ((gone_m - step_m) / (their_steps_m[now.frames] / 2 + step_m / 4 + 1)) ** 2 / 2
            onward = (gone_m >= 0) & (now.ways == previous.ways[:, None])
            costs[:-1, :-1] = np.where(onward, np.minimum(uneven, JUMP), JUMP)
        reached = totals[:, None] - costs
        origins.append(reached.argmax(axis=0))
        totals, previous = reached.max(axis=0) + np.append(now.scores, 0), now
    path, state = {}, int(totals.argmax())
    for frame in reversed(range(len(states))):
        if state < len(states[frame].frames):
            theirs = int(states[frame].frames[state])
            path[frame] = Abreast(theirs, other.along_m[theirs], int(states[frame].ways[state]))
        state = origins[frame][state]
    return dict(reversed(path.items()))


def _stretches(path: dict[int, Abreast], own: PassMap, other: PassMap) -> list[dict[int, Abreast]]:
    """The parts of the path that both passes took without parting."""
    stretches: list[dict[int, Abreast]] = []
    last = None
    for frame, at in path.items():
        if last is None or not (
            frame - last <= LONGEST_GAP
            and last in own.run_of(frame)
            and path[last].frame in other.run_of(at.frame)
            and at.way == path[last].way
            and abs(
                at.way * (at.along_m - path[last].along_m) - own.along_m[frame] + own.along_m[last]
            )
            < LONGEST_SKIP_M
        ):
            stretches.append({})
        stretches[-1][frame], last = at, frame
    return stretches


def _corrected(rough: dict[int, Abreast], own: PassMap, other: PassMap) -> dict[int, Abreast]:
    """Each frame is registered, and takes the median of what it and those around it say."""
    frames, (first, *_) = np.array([*rough]), rough.values()
    way, run, rows = first.way, other.run_of(first.frame), []
    for frame, at in rough.items():
        cosines = own.view(frame).features.flat @ other.view(at.frame).features.flat.T
        motion = registered(own, frame, other, at.frame, at, cosines, rough=True)
        right_m, down_m, ahead_m = own.axes(frame) @ motion.shift_m
        rows.append(
            (
                at.along_m - way * (ahead_m + own.along_m[frame]),
                right_m,
                down_m,
                motion.zoom,
                motion.support,
            )
        )
    table, stretch = np.array(rows), {}
    for frame in range(frames[0], frames[-1] + 1):
        apart_m = own.along_m[frames] - own.along_m[frame]
        near = np.abs(apart_m) < 8 * REACH_M
        around, support = np.exp(-((apart_m[near] / REACH_M) ** 2) / 2), table[near, 4]
        lead_m, right_m, down_m = _median(table[near, :3], around * (support + 0.1))
        along_m = lead_m + way * own.along_m[frame]
        nearest = run.start + int(np.abs(other.along_m[run.start : run.stop] - along_m).argmin())
        (zoom,) = _median(table[near, 3:4], support + 0.1)
        stretch[frame] = Abreast(
            nearest, along_m, way, right_m, down_m, zoom, float(np.average(support, weights=around))
        )
    return stretch


def _median(rows: Array, weights: Array) -> list[float]:
    """Of each column, evened out with the quartiles."""
    quartiles = np.quantile(rows, (0.3, 0.5, 0.7), axis=0, weights=weights, method="inverted_cdf")
    means: list[float] = quartiles.mean(axis=0).tolist()
    return means


def _inverse(
    stretch: dict[int, Abreast], own: PassMap, other: PassMap
) -> Iterator[tuple[int, Abreast]]:
    """The other pass's frames along a stretch, and a little beyond its ends."""
    frames, places_m = [*stretch], np.array([at.along_m for at in stretch.values()])
    run = other.run_of(stretch[frames[0]].frame)
    start, stop = np.searchsorted(
        other.along_m, [places_m.min() - REACH_M, places_m.max() + REACH_M]
    )
    for theirs in range(max(start, run.start), min(stop, run.stop)):
        at = stretch[frame := frames[np.abs(places_m - other.along_m[theirs]).argmin()]]
        along_m = float(own.along_m[frame] + at.way * (other.along_m[theirs] - at.along_m))
        yield (
            theirs,
            Abreast(frame, along_m, at.way, -at.way * at.right_m, -at.down_m, -at.zoom, at.support),
        )
