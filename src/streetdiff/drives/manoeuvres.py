"""The stops and turns that a picture shows, laid against those of a track.

Each is a series in real time of two numbers: how nearly the camera stands still, from 0 to 1, and
how sharply it turns, from -1 to 1. Both saturate early, so that neither the lens nor the distance
to the houses matters. A misfit is their squared difference, summed over seconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage, signal

from streetdiff.drives import tracks
from streetdiff.drives.chapters import Chapter
from streetdiff.drives.motion import Watched
from streetdiff.drives.tracks import Array, Track

STEP_S = 0.25
SHARP_TURN_DEG_S = 10.0
SLOWEST_FLOW_PER_S = 0.01
"""In widths of the picture. A walk gives about 0.02."""
SAME_S = 3.0
"""Two placings that differ by less at both ends are one."""
SEARCHED_S = 16 * 3600.0
"""A long log is searched this far round the video's start time, which is beyond any zone."""

_NOMINAL_HFOV_DEG = 85.0


@dataclass(frozen=True)
class Placing:
    start_s: float
    """The time on the track at which the film starts."""
    speed_up: float = 1.0


@dataclass(frozen=True, eq=False)
class Film:
    """Chapters whose times are known relative to each other."""

    name: str
    chapters: Sequence[Chapter]
    watched: Sequence[Watched]

    def real_s(self, chapter: Chapter, times_s: Array | float, speed_up: float) -> Array:
        """From the film's start to those playing times of a chapter."""
        first = self.chapters[0]
        played_s = chapter.played_s - first.played_s + np.asarray(times_s)
        return np.asarray(chapter.tagged_s - first.tagged_s + played_s * speed_up)

    def length_s(self, speed_up: float) -> float:
        return float(self.real_s(self.chapters[-1], self.watched[-1].length_s, speed_up))

    def steps_s(self, speed_up: float) -> Array:
        """The real start and end of each step between two frames that were looked at."""
        each = zip(self.chapters, self.watched, strict=True)
        ticks_s = [self.real_s(chapter, seen.times_s, speed_up) for chapter, seen in each]
        return np.hstack([[one[:-1], one[1:]] for one in ticks_s])

    @cached_property
    def flows(self) -> tuple[Array, Array]:
        """For each step, how far travel moved the picture, and by what angle the camera turned.

        The first is infinite where the picture was lost, and NaN where it was blank.
        """
        motions = [one for seen in self.watched for one in seen.motions[1:]]
        shift, pan, parallax, blank = np.reshape(np.array(motions, float), (-1, 4)).T
        # Seen from a side window the street slides by, and no turn can be told from that.
        moved, spread = (one[np.isfinite(one)].sum() for one in (shift, parallax))
        sideways = abs(pan.sum()) > 0.85 * moved or spread < 0.05 * moved
        width, height = self.chapters[0].video.size
        span_deg = 0 if sideways else 360 if width == 2 * height else _NOMINAL_HFOV_DEG
        return np.where(blank, np.nan, shift if sideways else parallax), -pan * span_deg


class Manoeuvres:
    """A film's and a track's."""

    def __init__(self, film: Film, track: Track, around_s: float) -> None:
        self._film, self._track = film, track
        reach_s = SEARCHED_S + film.length_s(1)
        nearest_s = track.times_s[np.abs(track.times_s - around_s).argmin()]
        near = np.abs(track.times_s - nearest_s) < reach_s
        times_s, fixes = track.times_s[near], track.fixes[near]
        self._times_s = np.arange(times_s[0], times_s[-1] + STEP_S, STEP_S)
        noise_m = tracks.jitter_m(times_s, fixes)
        self._blur_s = float(np.clip(0.5 + 0.75 * noise_m, 1, 3))
        way = np.interp(self._times_s, times_s, fixes @ [1, 1j])
        self._speeds, driven = self._driven(way, noise_m)
        self._on_track = driven * track.covers(self._times_s)
        self._pictured: dict[float, tuple[Array, Array]] = {}

    def _driven(self, way: Array, noise_m: float) -> tuple[Array, Array]:
        steps = np.diff(way, append=2 * way[-1] - way[-2:][0]) / STEP_S
        velocity = self._blurred(steps)
        acceleration = self._blurred(steps, order=1) / STEP_S
        # White noise at one fix a second leaves this much in the blurred derivatives.
        speed_noise = noise_m * 0.38 / self._blur_s**1.5
        acceleration_noise = noise_m * 0.46 / self._blur_s**2.5
        speeds = np.abs(velocity)
        cruising = ndimage.maximum_filter1d(speeds, round(120 / STEP_S)).clip(1)
        moving = ((speeds - 2 * speed_noise) / (0.3 * cruising)).clip(0, 1)
        slowest = 0.5 + 2 * acceleration_noise / np.radians(SHARP_TURN_DEG_S)
        clockwise = -np.degrees((np.conj(velocity) * acceleration).imag / (speeds**2 + slowest**2))
        return speeds, np.array([1 - moving, moving * np.tanh(clockwise / SHARP_TURN_DEG_S)])

    def _blurred(self, series: Array, order: int = 0) -> Array:
        sigma = self._blur_s / STEP_S
        return np.asarray(ndimage.gaussian_filter1d(series, sigma, order=order, mode="nearest"))

    def _picture(self, speed_up: float) -> tuple[Array, Array]:
        """The film's series, and the share of each moment of it that was seen."""
        if speed_up not in self._pictured:
            (starts_s, ends_s), (flows, turns_deg) = self._film.steps_s(speed_up), self._film.flows
            rates, followed = flows / (ends_s - starts_s), np.isfinite(flows)
            cruising = SLOWEST_FLOW_PER_S
            if flows[followed].sum():
                weights = flows[followed]
                usual = np.quantile(rates[followed], 0.4, weights=weights, method="inverted_cdf")
                cruising = max(float(usual), cruising)
            edges_s = np.arange(0, self._film.length_s(speed_up) + 2 * STEP_S, STEP_S)
            order = np.argsort(ends_s)

            def per_second(amounts: Array) -> Array:
                totals = np.append(0, np.cumsum(amounts[order]))
                gone = np.interp(edges_s, np.append(0, ends_s[order]), totals)
                return self._blurred(np.diff(gone) / STEP_S)

            lasted_s = np.where(np.isnan(flows), 0, ends_s - starts_s)
            seen = per_second(lasted_s)
            pace = per_second(np.nan_to_num(rates / cruising).clip(0, 1.5) * lasted_s)
            moving = (pace / (seen + 1e-9) / 0.35 - 0.1).clip(0, 1)
            turning = np.tanh(per_second(turns_deg) / SHARP_TURN_DEG_S)
            weights = np.where(seen > 0.6, STEP_S, 0)
            self._pictured[speed_up] = np.array([1 - moving, moving * turning]), weights
        return self._pictured[speed_up]

    def _beside(self, placing: Placing) -> tuple[Array, Array, Array]:
        """The film's series, the track's at the same moments, and the seconds that each counts."""
        picture, weights = self._picture(placing.speed_up)
        at_s = placing.start_s + STEP_S * np.arange(len(weights))
        driven = np.array([np.interp(at_s, self._times_s, one, 0, 0) for one in self._on_track])
        return picture, driven, weights

    def misfit(self, placing: Placing) -> float:
        picture, driven, weights = self._beside(placing)
        return float((weights * (picture - driven) ** 2).sum())

    def shown_s(self, speed_up: float) -> float:
        """How much the picture stops and turns: its misfit with a steady, straight drive."""
        picture, weights = self._picture(speed_up)
        return float((weights * picture**2).sum())

    def only_turns_once(self, speed_up: float) -> bool:
        """A camera that was swung round by hand would show as much."""
        (still, turning), weights = self._picture(speed_up)
        _, turns = ndimage.label(np.abs(turning) > 0.5)
        return bool(turns < 2 and weights @ (still > 0.5) < 1)

    def denied_s(self, placing: Placing) -> float:
        """For how long the one plainly moves while the other stands."""
        picture, driven, weights = self._beside(placing)
        covered = self._track.covers(placing.start_s + STEP_S * np.arange(len(weights)))
        return float(weights @ (covered & (np.abs(picture[0] - driven[0]) > 0.9)))

    def misfits(self, speed_up: float) -> tuple[Array, Array]:
        """Each start at which the film and the track overlap by half, and the misfit there."""
        picture, weights = self._picture(speed_up)
        margin = len(weights) - min(len(weights), len(self._times_s)) // 2
        driven = np.pad(self._on_track, ((0, 0), (margin, margin)))
        misfits = self.shown_s(speed_up) + sum(
            signal.correlate(theirs**2, weights, "valid")
            - 2 * signal.correlate(theirs, weights * ours, "valid")
            for ours, theirs in zip(picture, driven, strict=True)
        )
        starts_s = self._times_s[0] + STEP_S * (np.arange(np.size(misfits)) - margin)
        return starts_s, np.asarray(misfits)

    def flow_per_m(self, placing: Placing) -> float:
        """The picture's usual motion for each metre of the track. NaN if it cannot be measured."""
        (starts_s, ends_s), (flows, _) = self._film.steps_s(placing.speed_up), self._film.flows
        speeds = np.interp(placing.start_s + ends_s, self._times_s, self._speeds, 0, 0)
        steps_m = speeds * (ends_s - starts_s)
        # To lose the picture over a long step says nothing.
        telling = (speeds > 0.8) & (np.isfinite(flows) | (np.isinf(flows) & (steps_m < 1)))
        per_m = np.sort(flows[telling] / steps_m[telling])
        return float(per_m[len(per_m) // 2]) if len(per_m) else np.nan
