"""Which frame of the old pass shows what each frame of the new pass shows.

The passes are aligned as sequences, by the Viterbi algorithm. Position says which frames are
possible and appearance which is best, so a track that is metres out does no harm. A path may leave
the old pass and rejoin it anywhere, at a cost.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from streetdiff.detect.settings import DetectorSettings
from streetdiff.drives.passes import Frame, Pass
from streetdiff.drives.tracks import Array
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.rendering import VirtualView

Indices: TypeAlias = NDArray[np.intp]

RADIUS_M = 30.0
"""Two tracks further apart than this are on different streets."""
POSITION_SCALE_M = 12.0
"""The usual distance between two fixes of one spot in a town, other lanes included."""
OPPOSITE_DEG = 100.0
CANDIDATES = 48

# Scores, in the manner of log-likelihoods. A frame that is left unmatched scores 0.
NEARBY, VERIFIED, UNSUPPORTED = 2.0, 2.0, -0.4
SIMILARITY_SCALE = 0.03
"""A cosine this far below the frame's best costs 1."""
JUMP = 3.0
"""To skip or go back along the old pass. Leaving it or rejoining it costs half."""

LONGEST_GAP, LONGEST_SKIP_M = 3, 30.0
"""A stretch goes on over this many unmatched new frames, and this far along the old pass."""


@dataclass(frozen=True)
class Stretch:
    """A part of the route that both passes took without parting."""

    new: range
    old: tuple[float, ...]
    """For each of those frames, its place among the old frames."""


def align(old: Pass, new: Pass, store: Store, settings: DetectorSettings) -> list[Stretch]:
    """Empty if the passes show nothing in common."""
    # Imported here, because it loads torch.
    from streetdiff.places import retrieval

    views = _described(old, new)
    old_views = sum(side == "old" for side, _, _ in views)
    pictures = [picture for _, _, picture in views]
    shown = np.array([index for _, index, _ in views])
    is_old = np.arange(len(views)) < old_views

    def eligible(view: int) -> NDArray[np.bool_]:
        if is_old[view]:
            return np.zeros(len(views), bool)
        return np.asarray(is_old & _possible(old, new, shown[view])[shown * is_old])

    options = {"model": settings.features, "device": settings.device}
    summaries = retrieval.summaries(pictures, store, **options)
    matches = retrieval.best_matches(pictures, eligible, store, **options)
    blank = np.zeros_like(next(iter(summaries.values())))
    vectors = np.array([summaries.get(view, blank) for view in range(len(views))])
    states = []
    for index in range(len(new.frames)):
        own: list[int] = np.flatnonzero(~is_old & (shown == index)).tolist()
        similarity = np.full(len(old.frames), -1.0)
        np.maximum.at(similarity, shown[is_old], (vectors[:old_views] @ vectors[own].T).max(axis=1))
        found = [matches[view] for view in own if view in matches and matches[view].verified]
        verified = shown[max(found, key=lambda one: one.agreement).index] if found else None
        states.append(_states(old, new, index, similarity, verified))
    return _stretches(_best_path(states, _frames_per_frame(old, new)), old)


def require_meeting(old: Pass, new: Pass) -> None:
    """Raise InputError if positions show that the passes never come near each other."""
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


def only_opposite(old: Pass, new: Pass, index: int) -> bool:
    """Whether the old pass came by the new pass's frame, but only looking the other way."""
    near = np.linalg.norm(old.points - new.points[index], axis=1) < RADIUS_M / 2
    return bool(near.any() and _opposite(old, new, index)[near].mean() > 0.5)


def _opposite(old: Pass, new: Pass, index: int) -> NDArray[np.bool_]:
    if old.all_round or new.all_round:
        return np.zeros(len(old.frames), bool)
    turns = old.stated_headings_deg - new.stated_headings_deg[index]
    turns = np.where(np.isnan(turns), old.courses_deg - new.courses_deg[index], turns)
    return np.asarray(np.abs((turns + 180) % 360 - 180) > OPPOSITE_DEG)


def _possible(old: Pass, new: Pass, index: int) -> NDArray[np.bool_]:
    """Where a position or a heading is unknown, it rules nothing out."""
    far = np.linalg.norm(old.points - new.points[index], axis=1) > RADIUS_M
    return np.asarray(~far & ~_opposite(old, new, index))


def _described(old: Pass, new: Pass) -> list[tuple[str, int, Picture]]:
    """The pictures of each frame. Against flat frames, a panorama looks ahead and behind."""
    views: list[tuple[str, int, Picture]] = []
    for side, own, other in (("old", old, new), ("new", new, old)):
        lens = other.frames[0].camera
        for index, frame in enumerate(own.frames):
            if frame.camera.is_panorama and not lens.is_panorama:
                views += [(side, index, _view(frame, lens, turn)) for turn in (0, 180)]
            else:
                views.append((side, index, frame.picture))
    return views


def _view(frame: Frame, lens: Camera, turn_deg: float) -> Picture:
    size = 640, round(640 * lens.size[1] / lens.size[0])
    view = Camera.pinhole(size, min(lens.hfov_deg, 110), turn_deg)
    return VirtualView(frame.picture, replace(frame.camera, heading_deg=0.0), view)


@dataclass(frozen=True)
class _States:
    """What one new frame may be matched with."""

    old: Indices
    way: Indices
    """1 where the old pass went the same way, and -1 where it came the other."""
    scores: Array


def _states(old: Pass, new: Pass, index: int, similarity: Array, verified: int | None) -> _States:
    (possible,) = np.nonzero(_possible(old, new, index))
    if not len(possible):
        return _States(possible, possible, np.empty(0))
    apart_m = np.linalg.norm(old.points[possible] - new.points[index], axis=1)
    scores = np.nan_to_num(NEARBY - (apart_m / POSITION_SCALE_M) ** 2 / 2, nan=UNSUPPORTED)
    unlike = (similarity[possible].max() - similarity[possible]) / SIMILARITY_SCALE
    scores -= np.log1p(unlike)
    if verified is not None:
        scores += VERIFIED / (1 + ((possible - verified) / 2) ** 2)
    best = np.argsort(-scores, kind="stable")[:CANDIDATES]
    chosen, scores = possible[best], scores[best]
    stated = not np.isnan(old.stated_headings_deg + new.stated_headings_deg[index]).all()
    if not (old.all_round or new.all_round or stated):
        return _States(chosen, np.ones_like(chosen), scores)
    both, ways = np.tile(chosen, 2), np.repeat([1, -1], len(chosen))
    # Where both tracks have a course, they say which way the old pass went. NaN rules nothing out.
    denied = ways * np.cos(np.radians(old.courses_deg[both] - new.courses_deg[index])) < -0.5
    return _States(both[~denied], ways[~denied], np.tile(scores, 2)[~denied])


def _frames_per_frame(old: Pass, new: Pass) -> float:
    """How many old frames go by for each new one."""
    if min(old.placed.sum(), new.placed.sum()) < 2:
        return 1.5
    old_m, new_m = (max(float(np.median(np.diff(one.along_m))), 0.1) for one in (old, new))
    return new_m / old_m


def _best_path(states: Sequence[_States], usual_step: float) -> list[int | None]:
    """The old frame for each new one. The last of each step's totals is for no match."""
    totals, previous, origins = np.zeros(1), None, []
    for now in states:
        costs = np.full((len(totals), len(now.old) + 1), JUMP / 2 if previous else 0.0)
        costs[-1, -1] = 0
        if previous:
            steps = (now.old - previous.old[:, None]) * now.way
            uneven = ((steps - usual_step) / max(usual_step, 1)) ** 2 / 4
            onward = (steps >= 0) & (now.way == previous.way[:, None])
            costs[:-1, :-1] = np.where(onward, np.minimum(uneven, JUMP), JUMP)
        reached = totals[:, None] - costs
        origins.append(reached.argmax(axis=0))
        totals, previous = reached.max(axis=0) + np.append(now.scores, 0), now
    path: list[int | None] = []
    state = int(totals.argmax())
    for now, origin in zip(reversed(states), reversed(origins), strict=True):
        path.append(int(now.old[state]) if state < len(now.old) else None)
        state = origin[state]
    return path[::-1]


def _stretches(path: Sequence[int | None], old: Pass) -> list[Stretch]:
    matched = np.array([(new, at) for new, at in enumerate(path) if at is not None]).reshape(-1, 2)
    new_steps, old_steps = np.abs(np.diff(matched, axis=0)).T
    skipped_m = np.abs(np.diff(old.along_m[matched[:, 1].astype(int)]))
    parted = (new_steps > LONGEST_GAP) | ((old_steps > 4) & (skipped_m > LONGEST_SKIP_M))
    stretches = []
    for run in np.split(matched, 1 + np.flatnonzero(parted)) if len(matched) else ():
        frames = range(run[0, 0], run[-1, 0] + 1)
        stretches.append(Stretch(frames, tuple(np.interp(frames, *run.T).tolist())))
    return stretches
