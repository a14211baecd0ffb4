"""GPS tracks: smoothing fixes, and the plane in metres on which a route lies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pyproj import Proj
from scipy.interpolate import make_smoothing_spline

Array: TypeAlias = NDArray[np.float64]

DRIVING_M_S = 8.0
ACCELERATION_DENSITY = (0.02, 1.0)
"""In m²/s³, of a walker and of a car: how freely the smoothed track may bend and change speed."""
JUMP_M = 60.0
"""Photographs this far apart, and far beyond their usual step, do not follow each other."""
COURSE_REACH_M = 6.0
"""The course is that of the chord from this far behind to this far ahead."""
OUTAGE_S = 60.0
"""Between fixes further apart than this and than `JUMP_M`, the way is unknown."""
_THINNED_S = 0.5
_MARGIN_FIXES = 300
"""So many fixes before and after a video are smoothed with its own. A log may run for days."""
_FEWEST_TO_SMOOTH = 5
_GRACE_S = 1.0
_COURSE_STEPS_S = (-1.0, 0.0, 1.0)


@dataclass(frozen=True)
class Plane:
    """Metres east and north of one point. It holds across 180° and near the poles."""

    lat: float
    lon: float

    @cached_property
    def _projection(self) -> Proj:
        return Proj(proj="aeqd", lat_0=self.lat, lon_0=self.lon, ellps="WGS84")

    def metres(self, lat: ArrayLike, lon: ArrayLike) -> Array:
        """East and north along the last axis. NaN stays NaN."""
        points = np.stack(self._projection(np.asarray(lon, float), np.asarray(lat, float)), axis=-1)
        return np.where(np.isfinite(points), points, np.nan)

    def degrees(self, point: Array) -> tuple[float, float]:
        """Latitude and longitude, to about a centimetre."""
        lon, lat = self._projection(float(point[0]), float(point[1]), inverse=True)
        return round(lat, 7), round(lon, 7)


@dataclass(frozen=True, eq=False)
class Track:
    start_s: float
    """Unix time of the first fix."""
    times_s: Array
    """Of each fix, from the first."""
    plane: Plane
    fixes: Array
    """East and north on `plane`."""

    @classmethod
    def through(cls, unix_s: Array, lat: Array, lon: Array) -> Self:
        """From fixes in any order. Those within one half second are averaged."""
        first = int(unix_s.argmin())
        plane, times_s = Plane(float(lat[first]), float(lon[first])), unix_s - unix_s[first]
        slots = np.ceil(times_s.round(3) / _THINNED_S) + (times_s == times_s.max())
        fixes = _averaged(np.column_stack([times_s, plane.metres(lat, lon)]), slots)
        return cls(float(unix_s[first]), fixes[:, 0], plane, fixes[:, 1:])

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1])

    def at(self, times_s: Array, standstills: Sequence[tuple[float, float]] = ()) -> Array:
        """East and north on the smoothed track. NaN where it does not `cover` the time.

        The clock is stopped for each standstill, from its start to its end, and its fixes count as
        one. Smoothing across it would otherwise shorten the way on either side.
        """
        waits = np.reshape(standstills, (-1, 2))
        waited_s = np.append(0, np.cumsum(np.diff(waits))).repeat(2)[1:-1]

        def moving_s(clock_s: Array) -> Array:
            return clock_s - np.interp(clock_s, waits.ravel(), waited_s) if len(waits) else clock_s

        first, last = np.searchsorted(self.times_s, [times_s.min(), times_s.max()])
        near = slice(max(first - _MARGIN_FIXES, 0), last + _MARGIN_FIXES)
        fixes = np.column_stack([moving_s(self.times_s[near]), self.fixes[near]])
        moments = _averaged(fixes, fixes[:, 0].round(1))
        points = smoothed(moments[:, 0], moments[:, 1:], moving_s(times_s))
        points[~self.covers(times_s)] = np.nan
        return points

    def covers(self, times_s: Array) -> NDArray[np.bool_]:
        """False before the first fix, after the last, and in an outage."""
        after = np.searchsorted(self.times_s, times_s).clip(1, len(self.times_s) - 1)
        since_s, until_s = times_s - self.times_s[after - 1], self.times_s[after] - times_s
        step_m = np.linalg.norm(self.fixes[after] - self.fixes[after - 1], axis=-1)
        outage = (since_s + until_s > OUTAGE_S) & (step_m > JUMP_M)
        inside_s = np.minimum(since_s, until_s)
        return np.asarray((inside_s >= -_GRACE_S) & ~(outage & (inside_s > _GRACE_S)))

    def carried(self, points: Array, from_s: Array, to_s: Array) -> Array:
        """Rows of latitude, longitude and bearing, each moved and turned as the camera is.

        The camera goes from its place at `from_s` to that at `to_s`. NaN if one is off the track.
        """
        (start, first_deg), (end, last_deg) = map(self._pose, (from_s, to_s))
        turn_deg = np.nan_to_num(last_deg - first_deg)
        east, north = (self.plane.metres(*points.T[:2]) - start).T
        cos, sin = np.cos(np.radians(turn_deg)), np.sin(np.radians(turn_deg))
        moved = end + np.column_stack([east * cos + north * sin, north * cos - east * sin])
        return np.column_stack([list(map(self.plane.degrees, moved)), points[:, 2] + turn_deg])

    def _pose(self, times_s: Array) -> tuple[Array, Array]:
        """East and north, and the course, which is NaN at a standstill."""
        around_s = np.add.outer(_COURSE_STEPS_S, times_s)
        around_s[[0, 2]] = around_s[[0, 2]].clip(0, self.duration_s)
        behind, points, ahead = np.split(self.at(around_s.ravel()), 3)
        east, north = (ahead - behind).T
        moving = np.hypot(east, north) > 1
        return points, np.where(moving, np.degrees(np.arctan2(east, north)), np.nan)

    def from_fix_m(self, times_s: Array) -> Array:
        """How far the way at those times is from a fix, as in a tunnel."""
        after = np.searchsorted(self.times_s, times_s).clip(1, len(self.times_s) - 1)
        share = (times_s - self.times_s[after - 1]) / np.diff(self.times_s)[after - 1]
        steps_m = np.linalg.norm(np.diff(self.fixes, axis=0), axis=1)[after - 1]
        return np.asarray(steps_m * np.abs(np.minimum(share, 1 - share)))


def _averaged(rows: Array, slots: Array) -> Array:
    """The mean of the rows in each slot, in the slots' order."""
    _, slot, counts = np.unique(slots, return_inverse=True, return_counts=True)
    return np.column_stack([np.bincount(slot, column) / counts for column in rows.T])


def jitter_m(times_s: Array, points: Array) -> float:
    """The standard deviation of the fixes' white noise, and at least 0.2 m."""
    share = ((times_s[1:-1] - times_s[:-2]) / (times_s[2:] - times_s[:-2]))[:, None]
    off_chord = points[1:-1] - points[:-2] - share * (points[2:] - points[:-2])
    # For white noise in two dimensions, the median of that distance is 1.44 standard deviations.
    off_m = float(np.median(np.linalg.norm(off_chord, axis=1))) if len(share) else 0.0
    return max(off_m / 1.44, 0.2)


def smoothed(times_s: Array, points: Array, at_s: Array) -> Array:
    """The likeliest path through noisy fixes, at the times `at_s`. Stray fixes count for little."""
    if len(points) < _FEWEST_TO_SMOOTH:
        return np.column_stack([np.interp(at_s, times_s, axis) for axis in points.T])
    noise_m = jitter_m(times_s, points)
    lag = min(5, len(points) - 1)
    chords_m = np.linalg.norm(points[lag:] - points[:-lag], axis=1)
    speed = np.quantile(chords_m / (times_s[lag:] - times_s[:-lag]), 0.95)
    density = np.clip(ACCELERATION_DENSITY[1] * (speed / DRIVING_M_S) ** 2, *ACCELERATION_DENSITY)
    weights = np.ones(len(points))
    for _ in range(3):
        splines = [
            make_smoothing_spline(times_s, axis, weights, noise_m**2 / density) for axis in points.T
        ]
        misses_m = np.linalg.norm(points - np.column_stack([s(times_s) for s in splines]), axis=1)
        weights = 1 / (1 + (misses_m / (3 * noise_m + 2)) ** 2)
    return np.column_stack([spline(at_s) for spline in splines])


def smoothed_in_order(points: Array) -> Array:
    """The same for photographs, of which only the order is known. NaN stays NaN."""
    path = points.copy()
    (known,) = np.nonzero(~np.isnan(points[:, 0]))
    if len(known) >= _FEWEST_TO_SMOOTH:
        usual_m = _usual_step_m(points)
        for run in np.split(known, np.searchsorted(known, jumps(points))):
            times_s = run * usual_m / DRIVING_M_S
            path[run] = smoothed(times_s, points[run], times_s)
    return path


def jumps(points: Array) -> NDArray[np.intp]:
    """The indices of the photographs that do not follow on from the one before."""
    (known,) = np.nonzero(~np.isnan(points[:, 0]))
    if len(known) < 2:
        return known[:0]
    return known[1:][_steps_m(points) > max(JUMP_M, 5 * _usual_step_m(points))]


def _steps_m(points: Array) -> Array:
    (known,) = np.nonzero(~np.isnan(points[:, 0]))
    return np.asarray(np.linalg.norm(np.diff(points[known], axis=0), axis=1) / np.diff(known))


def _usual_step_m(points: Array) -> float:
    return max(float(np.quantile(_steps_m(points), 0.6)), 0.1)


def distances_along(points: Array, unknown_step_m: float) -> Array:
    """Metres from the first point. A step from or to an unknown point is of the usual length."""
    steps_m = np.linalg.norm(np.diff(points, axis=0), axis=1)
    known = ~np.isnan(steps_m)
    usual_m = np.median(steps_m[known]) if known.any() else unknown_step_m
    return np.concatenate([[0], np.cumsum(np.where(known, steps_m, usual_m))])


def courses_deg(points: Array) -> Array:
    """The direction of travel at each point, clockwise from north. NaN where it is unknown."""
    courses = np.full(len(points), np.nan)
    known = ~np.isnan(points[:, 0])
    if known.sum() > 1:
        along_m = distances_along(points[known], 0)
        east, north = (
            np.interp(along_m + COURSE_REACH_M, along_m, axis)
            - np.interp(along_m - COURSE_REACH_M, along_m, axis)
            for axis in points[known].T
        )
        moving = np.hypot(east, north) > 1
        courses[known] = np.where(moving, np.degrees(np.arctan2(east, north)) % 360, np.nan)
    return courses
