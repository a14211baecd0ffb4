"""From sightings to things: each followed through neighbouring frames, confirmed and placed.

A thing that stands in the street is where its sightings' rays meet, and is as large from each as
that point says. Parallax and glare have no such point.
"""

import heapq
from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.optimize import least_squares

from streetdiff.detect.detection import SIDES
from streetdiff.detect.rectify import other
from streetdiff.drives.tracks import Array
from streetdiff.places.pairwise.matches import unit
from streetdiff.places.pairwise.sightings import Sighting
from streetdiff.places.pairwise.stations import Station

RANGES_M = np.geomspace(1.5, 200, 72)
"""Where along a sighting's ray the thing is sought."""
USUAL_RANGE_M = 12.0
FURTHEST_M = 40.0
"""The error of a thing whose range is unknown."""
REACH, LONGEST_GAP = 10, 3
"""In stations: how far a thing is followed either way, and over how many that missed it."""
SLACK_RAD = {True: np.radians(0.7), False: np.radians(4)}
"""Added round each box, by whether keypoints gave its camera's pose."""
LEAST_OVERLAP = 0.45
COLOUR_SCALE = np.array([60.0, 30.0, 30.0])
"""The differences in L*, a* and b* at which two sightings' overlap is worth 0.6 of itself."""

# Chosen on one rendered street and on the first 40 frames of Gardens Point. There, true things were
# sighted in frame after frame, their boxes overlapped by 0.75 or more, and the passes saw them from
# under 18° apart. False ones failed at least one of these.
CLOSE_OVERLAP = 0.7
WIDE_ANGLE_RAD = np.radians(18)
SUPPORT_OF_TWO, SUPPORT_OF_MORE = 0.75, 0.4
"""The share of the good views of its spot in which a thing must be sighted."""
EVIDENCE_PLACED, EVIDENCE_UNPLACED, EVIDENCE_WIDE = 1.2, 2.0, 3.0
"""How many sure sightings a thing's own must add up to, and one from a wide angle be worth."""
STUCK_SIGHTINGS = 6
"""Something that shows no parallax in this many frames is on the lens."""

SMALL_M = 2.5
"""Two narrower things, seen side by side, are two changes. Wider ones are parts of one."""
TOUCHING_M = 1.0

COVERAGE = 0.95
"""The share of things that lie within `position_error_m`."""
BEARING_RAD, BOX_SHARE, CUT_BOX_SHARE = np.radians(0.3), 0.1, 0.5
"""The error of a box's middle: that of the pose, and a share of half the box."""
SCALE_SHARE, UNKNOWN_LENS_SHARE = 0.03, 0.15
"""Of the range, as standard deviations: from the baseline's length, and from a guessed lens."""


@dataclass(frozen=True, eq=False)
class Thing:
    sightings: tuple[Sighting, ...]
    point: Array
    """East, down and north."""
    spread_m: float
    """The standard deviation of `point` along the line of sight. Infinite if it is a guess."""
    support: float = 1.0
    """The share of the good views of its spot in which it was sighted."""

    @cached_property
    def views(self) -> int:
        """A pair counts once, and so does a frame that is in two pairs."""
        frames = {(one.side, one.viewpoint.index) for one in self.sightings}
        return min(len(frames), len({one.number for one in self.sightings}))

    @cached_property
    def merits(self) -> Array:
        """Highest for sightings that are whole, near and sure, and of the thing's usual size.

        One that is much larger is a blob around it, or something that stood in front.
        """
        sizes = np.sqrt([one.half_width * one.half_height for one in self.sightings])
        sizes_m = sizes * [one.range_to(self.point) for one in self.sightings]
        ratios = sizes_m / np.median(sizes_m)
        sureness = [one.found.confidence * (0.4 if one.cut else 1) for one in self.sightings]
        return np.asarray(np.sqrt(sizes) * np.minimum(ratios, 1 / ratios) ** 2 * sureness)

    @property
    def best(self) -> Sighting:
        return self.sightings[int(self.merits.argmax())]

    @cached_property
    def range_m(self) -> float:
        return min(one.range_to(self.point) for one in self.sightings)

    @property
    def triangulated(self) -> bool:
        return self.spread_m < self.range_m / 3

    @cached_property
    def width_m(self) -> float:
        widths = [2 * one.range_to(self.point) * _tan(one.half_width) for one in self.sightings]
        return float(np.median(widths))

    @property
    def confidence(self) -> float:
        """From 0 to 1. It rises with the detector's own, with more views, and with fewer misses."""
        strongest = sorted((one.found.confidence for one in self.sightings), reverse=True)
        strength = np.mean(strongest[:3]) * (1 - 0.5**self.views)
        return float(strength * np.sqrt(self.support))

    @property
    def error_m(self) -> float | None:
        """The radius that holds the truth with the probability COVERAGE."""
        viewpoint = self.best.viewpoint
        if (camera_m := viewpoint.pose.error_m) is None:
            return None
        radius = np.sqrt(-2 * np.log(1 - COVERAGE))
        if not self.triangulated:
            return float(np.hypot(radius * camera_m, FURTHEST_M))
        share = SCALE_SHARE if viewpoint.frame.lens_known else UNKNOWN_LENS_SHARE
        along_m = np.linalg.norm([self.spread_m, share * self.range_m, self.width_m / 4])
        # An error along one line reaches less far than the same error in every direction.
        return float(np.hypot(radius * camera_m, 1.96 * along_m))


def things(
    sightings: Sequence[Sighting],
    stations: Sequence[Station],
    compared: Collection[int],
    sure: float = 0.0,
) -> list[Thing]:
    """The confirmed ones, in the order of the route.

    Args:
        compared: The numbers of the `stations` whose frames could be compared.
        sure: The confidence that a sighting needs by itself. Weaker ones add up.
    """
    ordered = sorted(sightings, key=lambda one: (one.number, one.view, one.found.id))
    found = (_in_common_view(thing) for thing in _followed(ordered))
    supported = (_with_support(thing, stations, compared) for thing in found if thing)
    judged = filter(None, (_without_unclear(thing, sure) for thing in supported))
    confirmed: list[Thing] = []
    for thing in sorted(judged, key=lambda one: (-one.views, -one.confidence)):
        near = (n for n, kept in enumerate(confirmed) if _is_part(thing, kept))
        if (place := next(near, None)) is not None:
            confirmed[place] = _merged(confirmed[place], thing)
        elif _is_strong(thing, sure) and _is_confirmed(thing, stations, compared):
            confirmed.append(thing)
    return sorted(confirmed, key=lambda thing: thing.best.number)


def _followed(sightings: Sequence[Sighting]) -> Iterator[Thing]:
    """Each sighting proposes a thing at each range. The best supported is taken first."""
    numbers, free = [one.number for one in sightings], set(sightings)

    def proposal(seed: Sighting) -> tuple[float, float, list[Sighting]]:
        start, stop = (
            bisect_left(numbers, seed.number - REACH),
            bisect_right(numbers, seed.number + REACH),
        )
        return _proposal(seed, [one for one in sightings[start:stop] if one in free])

    queue = [(-proposal(seed)[0], place) for place, seed in enumerate(sightings)]
    heapq.heapify(queue)
    while queue:
        promised, place = heapq.heappop(queue)
        if (seed := sightings[place]) in free:
            score, range_m, members = proposal(seed)
            if score < -promised - 1e-9:
                heapq.heappush(queue, (-score, place))
            else:
                free -= set(members)
                yield _triangulated(members, seed.point_at(range_m))


def _proposal(seed: Sighting, near: Sequence[Sighting]) -> tuple[float, float, list[Sighting]]:
    """The score of the seed's best range, that range, and the sightings that agree with it."""
    by_frame: dict[int, list[Sighting]] = {}
    for one in near:
        alike = (one.side, one.station.stretch) == (seed.side, seed.station.stretch)
        if alike and one.viewpoint.index != seed.viewpoint.index:
            by_frame.setdefault(one.viewpoint.index, []).append(one)
    tables = [np.array([_agreement(seed, one) for one in frame]) for frame in by_frame.values()]
    # Where nothing tells two ranges apart, the more usual wins.
    scores = sum(
        (table.max(axis=0) for table in tables), -0.01 * np.log(RANGES_M / USUAL_RANGE_M) ** 2
    )
    best = int(scores.argmax())
    members = [seed] + [
        frame[table[:, best].argmax()]
        for frame, table in zip(by_frame.values(), tables, strict=True)
        if table[:, best].any()
    ]
    members.sort(key=lambda one: one.number)
    breaks = np.diff([one.number for one in members], prepend=0) > LONGEST_GAP
    runs = np.cumsum(breaks)
    members = [
        one for one, run in zip(members, runs, strict=True) if run == runs[members.index(seed)]
    ]
    return float(scores[best]), float(RANGES_M[best]), members


def _agreement(seed: Sighting, other: Sighting) -> Array:
    """For each range of the seed, how well `other` shows the same thing, from 0 to 1."""
    shared, own, theirs = _overlap(seed, RANGES_M, other)
    overlap = shared / np.sqrt(own * theirs)
    if seed.cut or other.cut:
        overlap = np.maximum(overlap, 0.6 * shared / (own if seed.cut else theirs))
    unlike = (seed.colour - other.colour) / COLOUR_SCALE
    overlap *= np.exp(-(unlike @ unlike) / 2)
    return np.where(overlap >= LEAST_OVERLAP, overlap, 0)


def _overlap(seed: Sighting, ranges_m: Array, other: Sighting) -> tuple[Array, Array, float]:
    """As `other`'s camera sees them: the area that the two boxes share, and the area of each."""
    east, _, north = (seed.point_at(ranges_m) - other.origin).T
    away_m, lift_m = np.hypot(east, north), other.origin[1] - seed.origin[1]
    slack = SLACK_RAD[seed.viewpoint.pose.tied and other.viewpoint.pose.tied]
    offset = _wrapped(np.arctan2(east, north) - other.azimuth)
    half = np.arctan2(ranges_m * _tan(seed.half_width), away_m) + slack
    low, high = (
        np.arctan2(ranges_m * np.tan(angle) + lift_m, away_m) + margin
        for angle, margin in ((seed.lowest, -slack), (seed.highest, slack))
    )
    their_half = other.half_width + slack
    across = np.minimum(offset + half, their_half) - np.maximum(offset - half, -their_half)
    up = np.minimum(high, other.highest + slack) - np.maximum(low, other.lowest - slack)
    shared = across.clip(0) * up.clip(0) * (away_m > RANGES_M[0] / 2)
    return shared, 2 * half * (high - low), 4 * their_half * (other.half_height + slack)


def _triangulated(sightings: Sequence[Sighting], guess: Array) -> Thing:
    if len(sightings) == 1:
        return Thing(tuple(sightings), sightings[0].point_at(USUAL_RANGE_M), np.inf)
    origins = np.array([one.origin for one in sightings])
    seen = np.array([(one.azimuth, one.elevation) for one in sightings])
    halves = np.array([(one.half_width, one.half_height) for one in sightings])
    poses = [BEARING_RAD if one.viewpoint.pose.tied else SLACK_RAD[False] for one in sightings]
    shares = [CUT_BOX_SHARE if one.cut else BOX_SHARE for one in sightings]
    spreads = np.hypot(np.transpose([poses]), np.transpose([shares]) * halves)

    def errors(point: Array) -> Array:
        east, down, north = (point - origins).T
        angles = np.column_stack(
            [np.arctan2(east, north), np.arctan2(-down, np.hypot(east, north))]
        )
        # The guess also knows how the thing grew, which is all there is for one dead ahead.
        held = (point - guess) / sightings[0].range_to(guess)
        return np.append(_wrapped(angles - seen) / spreads, held)

    fit = least_squares(errors, guess, loss="soft_l1")
    excess = max(1, 2 * fit.cost / (seen.size - 3))
    covariance = np.linalg.inv(fit.jac.T @ fit.jac)[::2, ::2] * excess
    return Thing(tuple(sightings), fit.x, float(np.sqrt(np.linalg.eigvalsh(covariance)[-1])))


def _in_common_view(thing: Thing) -> Thing | None:
    """Without the sightings in which the other pass's frame surely did not reach the thing."""
    if thing.views == 1:
        return thing
    beyond_m = min(thing.spread_m, thing.range_m / 3)
    kept = tuple(
        one
        for one in thing.sightings
        if not one.viewpoint.pose.joined
        or one.station.shows(other(one.side), one.point_at(one.range_to(thing.point) + beyond_m))
    )
    return replace(thing, sightings=kept) if kept else None


def _views_of(
    thing: Thing,
    point: Array,
    within_m: float,
    stations: Sequence[Station],
    compared: Collection[int],
) -> set[int]:
    """The compared stations that have the point in both frames, and no further away than that."""
    numbers = [one.number for one in thing.sightings]
    side, stretch = thing.best.side, thing.best.station.stretch
    return {
        number
        for number in range(min(numbers) - REACH, max(numbers) + REACH + 1)
        if number in compared
        and (station := stations[number]).stretch == stretch
        and np.linalg.norm(station.side(side).pose.point - point[::2]) <= within_m
        and all(station.shows(each, point) for each in SIDES)
    }


def _with_support(thing: Thing, stations: Sequence[Station], compared: Collection[int]) -> Thing:
    """A good view is one at least as near as a sighting."""
    furthest_m = max(one.range_to(thing.point) for one in thing.sightings)
    sighted = {one.number for one in thing.sightings}
    offered = sighted | _views_of(thing, thing.point, furthest_m, stations, compared)
    return replace(thing, support=len(sighted) / len(offered))


def _without_unclear(thing: Thing, sure: float) -> Thing | None:
    """A sighting needs more confidence if it fits the thing loosely, and more again if the passes
    see its spot from so far apart that one may not see the thing at all."""
    best_m = np.abs(RANGES_M - thing.best.range_to(thing.point)).argmin()

    def needed(one: Sighting) -> float:
        point = one.point_at(one.range_to(thing.point))
        old, new = (unit(point - one.station.side(side).pose.position) for side in SIDES)
        if old @ new < np.cos(WIDE_ANGLE_RAD):
            return float(1 - (1 - sure) ** EVIDENCE_WIDE)
        return 0.0 if _agreement(thing.best, one)[best_m] >= CLOSE_OVERLAP else sure

    kept = tuple(one for one in thing.sightings if one.found.confidence >= needed(one))
    return replace(thing, sightings=kept) if kept else None


def _is_strong(thing: Thing, sure: float) -> bool:
    doubt = np.prod([1 - one.found.confidence for one in thing.sightings])
    evidence = EVIDENCE_PLACED if thing.triangulated else EVIDENCE_UNPLACED
    return bool(doubt <= (1 - sure) ** (evidence if thing.views > 1 else 1))


def _is_confirmed(thing: Thing, stations: Sequence[Station], compared: Collection[int]) -> bool:
    if thing.views > 1:
        stuck = thing.views >= STUCK_SIGHTINGS and thing.range_m > RANGES_M[-1] / 2
        least = SUPPORT_OF_TWO if thing.views == 2 else SUPPORT_OF_MORE
        return bool(thing.support >= least and not stuck)
    # A lone sighting stands only if no other pair could have shown the thing half as large.
    own = {one.number for one in thing.sightings}
    ranges_m = [thing.range_m] if thing.triangulated else [USUAL_RANGE_M, 2 * USUAL_RANGE_M]
    return not any(
        _views_of(thing, thing.best.point_at(range_m), 2 * range_m, stations, compared) - own
        for range_m in ranges_m
    )


def _is_part(part: Thing, whole: Thing) -> bool:
    """Whether it is the same thing seen from elsewhere, a piece of it, or what it replaced."""
    one_frame = whole.best.station.stretch == part.best.station.stretch
    errors_m = [thing.best.viewpoint.pose.error_m for thing in (part, whole)]
    if not one_frame and None in errors_m:
        return False
    if part.triangulated and whole.triangulated:
        doubt_m = 2 * np.hypot(part.spread_m, whole.spread_m)
        doubt_m += 0 if one_frame else 2 * max(error_m or 0 for error_m in errors_m)
        return bool(_gap_m(part, whole) < TOUCHING_M + doubt_m) and not _seen_apart(part, whole)
    if not one_frame or abs(part.best.number - whole.best.number) > 2 * REACH:
        return False
    placed, loose = (part, whole) if part.triangulated else (whole, part)
    range_m = np.array([placed.best.range_to(placed.point)])
    overlaps = [_overlap(placed.best, range_m, one) for one in loose.sightings]
    inside = [shared[0] / min(own[0], theirs) for shared, own, theirs in overlaps]
    return bool(np.median(inside) > LEAST_OVERLAP) and not _seen_apart(part, whole)


def _gap_m(first: Thing, second: Thing) -> float:
    apart_m = float(np.linalg.norm((first.point - second.point)[::2]))
    return apart_m - (first.width_m + second.width_m) / 2


def _seen_apart(first: Thing, second: Thing) -> bool:
    """Whether frames show two small things, side by side, and not one above the other."""
    if max(first.width_m, second.width_m) > SMALL_M:
        return False
    apart = [
        abs(_wrapped(one.azimuth - two.azimuth)) > max(one.half_width, two.half_width)
        for one in first.sightings
        for two in second.sightings
        if (one.side, one.viewpoint.index) == (two.side, two.viewpoint.index)
    ]
    return bool(2 * sum(apart) > len(apart))


def _merged(whole: Thing, part: Thing) -> Thing:
    """The whole keeps its place, unless only the part has one, or both are wide."""
    if whole.best.side != part.best.side and _gap_m(whole, part) > TOUCHING_M:
        # The further is only what the nearer hides in the other pass.
        nearer = whole.best.range_to(part.point) < whole.best.range_to(whole.point)
        return part if nearer and part.triangulated and 2 * part.views > whole.views else whole
    both = whole.sightings + part.sightings
    if not whole.triangulated and part.triangulated:
        return replace(part, sightings=both, support=whole.support)
    if part.triangulated and part.views > 1 and min(part.width_m, whole.width_m) > SMALL_M:
        weights = [len(whole.sightings), len(part.sightings)]
        return replace(
            whole, sightings=both, point=np.average([whole.point, part.point], 0, weights)
        )
    return replace(whole, sightings=both)


def _wrapped(radians: Array | float) -> Array:
    return np.asarray((radians + np.pi) % (2 * np.pi) - np.pi)


def _tan(half_width: float) -> float:
    return float(np.tan(min(half_width, 1.3)))
