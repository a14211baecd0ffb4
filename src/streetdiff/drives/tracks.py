"""GPS tracks: reading GPX, smoothing fixes, and the plane in metres on which a route lies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias
from xml.etree.ElementTree import ParseError, XMLPullParser

import numpy as np
import pandas as pd
from bs4.dammit import UnicodeDammit
from numpy.typing import ArrayLike, NDArray
from pyproj import Proj
from scipy.interpolate import make_smoothing_spline

from streetdiff.errors import InputError

Array: TypeAlias = NDArray[np.float64]

DRIVING_M_S = 8.0
ACCELERATION_DENSITY = (0.02, 1.0)
"""In m²/s³, of a walker and of a car: how freely the smoothed track may bend and change speed."""
JUMP_M = 60.0
"""Photographs this far apart, and far beyond their usual step, do not follow each other."""
COURSE_REACH_M = 6.0
"""The course is that of the chord from this far behind to this far ahead."""
LARGEST_GPX_MB = 100
"""About a week at one fix a second."""
_CHUNK = 1 << 16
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
    path: Path
    start: datetime
    times_s: Array
    """Of each fix, from `start`."""
    plane: Plane
    fixes: Array
    """East and north on `plane`."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Raises InputError for a file that is too large or no GPX, or that has no times."""
        if (size_mb := path.stat().st_size / 1e6) > LARGEST_GPX_MB:
            raise InputError(
                f"{path} holds {size_mb:,.0f} MB, and a track may hold {LARGEST_GPX_MB}. "
                "Export only the time of its video."
            )
        try:
            points = pd.DataFrame(_gpx_points(path), columns=["tag", "lat", "lon", "time"])
        except (ParseError, ValueError) as error:
            raise InputError(f"{path} cannot be read as GPX: {error}") from None
        recorded = points["tag"] == "trkpt"
        points = points[recorded] if recorded.any() else points
        points = points[(points["lat"] != 0) | (points["lon"] != 0)].dropna(subset=["lat", "lon"])
        if len(points) < 2:
            raise InputError(f"{path} holds no track. Move it away to align by appearance alone.")
        times = points["time"].astype("str").str.strip()
        points["time"] = pd.to_datetime(times, format="ISO8601", utc=True, errors="coerce")
        fixes = points.dropna().drop_duplicates("time", keep="last").sort_values("time")
        if len(fixes) < 2:
            raise InputError(
                f"The track {path} has no times, so the video's frames cannot be placed on it. "
                "Export it again with times, or move it away to align by appearance alone."
            )
        lat, lon = fixes[["lat", "lon"]].to_numpy().T
        if np.abs(lat).max() > 90:
            raise InputError(f"{path} has a latitude beyond 90°. Are lat and lon exchanged?")
        plane, start = Plane(lat[0], lon[0]), fixes["time"].iloc[0]
        times_s = (fixes["time"] - start).dt.total_seconds().to_numpy()
        return cls(path, start, times_s, plane, plane.metres(lat, lon))

    @property
    def duration_s(self) -> float:
        return float(self.times_s[-1])

    def at(self, times_s: Array, standstills: Sequence[tuple[float, float]] = ()) -> Array:
        """East and north on the smoothed track. NaN before the first fix and after the last.

        The clock is stopped for each standstill, from its start to its end, and its fixes count as
        one. Smoothing across it would otherwise shorten the way on either side.
        """
        waits = np.reshape(standstills, (-1, 2))
        waited_s = np.append(0, np.cumsum(np.diff(waits))).repeat(2)[1:-1]

        def moving_s(clock_s: Array) -> Array:
            return clock_s - np.interp(clock_s, waits.ravel(), waited_s) if len(waits) else clock_s

        first, last = np.searchsorted(self.times_s, [times_s.min(), times_s.max()])
        near = slice(max(first - _MARGIN_FIXES, 0), last + _MARGIN_FIXES)
        moments_s, moment = np.unique(moving_s(self.times_s[near]).round(1), return_inverse=True)
        means = [np.bincount(moment, axis) / np.bincount(moment) for axis in self.fixes[near].T]
        points = smoothed(moments_s, np.column_stack(means), moving_s(times_s))
        points[(times_s < -_GRACE_S) | (times_s > self.duration_s + _GRACE_S)] = np.nan
        return points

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


def _gpx_points(path: Path) -> Iterator[tuple[str, float, float, str | None]]:
    """Each `trkpt` and `rtept`, with its latitude, longitude and time. No tree is kept."""
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8"]).unicode_markup or ""
    text = text.lstrip()
    parser: Any = XMLPullParser()
    for start in range(0, len(text), _CHUNK):
        parser.feed(text[start : start + _CHUNK])
        for _, element in parser.read_events():
            if element.tag.endswith(("trkpt", "rtept")):
                time = next((one.text for one in element if one.tag.endswith("time")), None)
                lat, lon = float(element.get("lat", "")), float(element.get("lon", ""))
                yield element.tag[-5:], lat, lon, time
                element.clear()
    parser.close()


def smoothed(times_s: Array, points: Array, at_s: Array) -> Array:
    """The likeliest path through noisy fixes, at the times `at_s`. Stray fixes count for little."""
    if len(points) < _FEWEST_TO_SMOOTH:
        return np.column_stack([np.interp(at_s, times_s, axis) for axis in points.T])
    share = ((times_s[1:-1] - times_s[:-2]) / (times_s[2:] - times_s[:-2]))[:, None]
    off_chord = points[1:-1] - points[:-2] - share * (points[2:] - points[:-2])
    # For white noise in two dimensions, the median of that distance is 1.44 standard deviations.
    noise_m = max(float(np.median(np.linalg.norm(off_chord, axis=1))) / 1.44, 0.2)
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
    if len(known) < _FEWEST_TO_SMOOTH:
        return path
    steps_m = np.linalg.norm(np.diff(points[known], axis=0), axis=1) / np.diff(known)
    usual_m = max(float(np.quantile(steps_m, 0.6)), 0.1)
    for run in np.split(known, 1 + np.flatnonzero(steps_m > max(JUMP_M, 5 * usual_m))):
        times_s = run * usual_m / DRIVING_M_S
        path[run] = smoothed(times_s, points[run], times_s)
    return path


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
