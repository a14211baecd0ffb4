"""Where on a GPS log a film starts, and how much it is speeded up: from tags, lengths and motion.

Tags and lengths make claims. The picture's stops and turns confirm one, choose among them or
overrule them. What all three leave open is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
from scipy import ndimage, signal

from streetdiff.drives import tracks
from streetdiff.drives.chapters import Chapter
from streetdiff.drives.passes import Basis, as_clock
from streetdiff.drives.sampling import Watched
from streetdiff.drives.tracks import Array, Track
from streetdiff.errors import InputError

STEP_S = 0.25
SHARP_TURN_DEG_S = 10.0
SLOWEST_FLOW_PER_S = 0.01
"""In widths of the picture. A walk gives about 0.02."""
SAME_S = 3.0
"""Two placings that differ by less at both ends are one."""
SEARCHED_S = 16 * 3600.0
"""A long log is searched this far round the video's start time, which is beyond any zone."""

_NOMINAL_HFOV_DEG = 85.0

TOGETHER_S = 2.0
"""A film and a log that start or end this near each other were started or stopped together."""
DRIFT_S = 15.0
"""A clock is usually wrong by less. Within this, a rougher fit of the motion corrects it."""
LEAST_SHOWN_S = 2.0
"""Less stopping and turning than this says nothing. A street corner gives 3 to 8."""
USUAL_FLOW_PER_M = 0.015
"""In widths of the picture. Rendered drives give 0.009, and a real walk past a wall 0.022."""
FASTEST_FLOW_PER_M = 6 * USUAL_FLOW_PER_M

_ZONES_H = (*range(-12, 0), *range(1, 15), -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5)
_ZONE_LEAD_H = (-1.25, 3.25)
"""How far civil time is from solar time, between eastern India and western China."""
_SHORT_TRACK_S = 900.0
_SPEED_UPS = (*range(2, 31), 40, 50, 60)
_INTERVALS_S = (0.2, 0.25, 0.5, 1, 2, 3, 5, 10)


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
    """The stops and turns that a film's picture shows, laid against those of a track.

    Each is a series in real time of two numbers: how nearly the camera stands still, from 0 to 1,
    and how sharply it turns, from -1 to 1. Both saturate early, so that neither the lens nor the
    distance to the houses matters. A misfit is their squared difference, summed over seconds.
    """

    def __init__(self, film: Film, track: Track, around_s: float) -> None:
        self._film, self._track = film, track
        reach_s = SEARCHED_S + film.length_s(1)
        nearest_s = track.times_s[np.abs(track.times_s - around_s).argmin()]
        near = np.abs(track.times_s - nearest_s) < reach_s
        times_s, fixes = track.times_s[near], track.fixes[near]
        self._times_s = np.arange(times_s[0], times_s[-1] + STEP_S, STEP_S)
        noise_m = tracks.jitter_m(times_s, fixes)
        way = np.interp(self._times_s, times_s, fixes @ [1, 1j])
        gone_in_5_s = np.abs(np.diff(way[:: round(5 / STEP_S)], prepend=way[0]))
        cruising = max(np.quantile(gone_in_5_s, 0.9) / 5, 1)
        # Just enough to bring the speed's noise under a tenth of it, so that short stops survive.
        self._blur_s = float(np.clip((5 * noise_m / cruising) ** (2 / 3), 1, 3))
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
        return speeds, np.array([1 - moving, moving * _sharpness(clockwise)])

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
            turning = _sharpness(per_second(turns_deg))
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


@dataclass(frozen=True)
class Finding(Placing):
    basis: Basis = "start time"
    confirmed: bool = False
    """Whether the picture's stops and turns fit the track there."""
    warning: str | None = None


def find(
    film: Film, track: Track, offset_s: float | None, speed_up: float | None, *, inside: bool
) -> Finding:
    """`offset_s` and `speed_up` are the user's word. Raises InputError if the rest is left open.

    A track from `inside` the film that is as long as the film starts with it, whatever tags say.
    """
    search = _Search(film, track, speed_up or film.chapters[0].video.speed_up, inside)
    found = search.best() if offset_s is None else search.at(search.tagged_s + offset_s)
    return search.explained(found)


class _Search:
    def __init__(self, film: Film, track: Track, speed_up: float | None, inside: bool) -> None:
        self._film, self._track, self._speed_up, self._inside = film, track, speed_up, inside
        self._first = first = film.chapters[0]
        self.tagged_s = first.video.start.timestamp() - track.start_s if first.video.start else 0.0
        """The start on the track at an offset of 0."""
        self._motion = Manoeuvres(film, track, self.tagged_s)

    @cached_property
    def _rivals(self) -> list[Placing]:
        """By motion alone. A time-lapse is sought only if real time does not fit."""
        if self._speed_up:
            return self._by_motion([self._speed_up])
        return self._by_motion([1.0]) or self._by_motion(self._time_lapses())

    def at(self, start_s: float) -> Finding:
        """For a start that is given."""
        found = Finding(start_s, self._speed_up or 1.0, "given")
        if (adjusted := self._adjusted(found)) and adjusted.basis == "given":
            return adjusted
        for rival in self._rivals:
            if abs(rival.start_s - start_s) <= SAME_S:
                return replace(found, speed_up=rival.speed_up, confirmed=True)
        if self._overlap_s(found) <= 0:
            raise self._not_covered(start_s)
        return self._paced(self._by_lengths(found))

    def best(self) -> Finding:
        claims = self._claims(self._speed_up or 1.0)
        if not any(map(self._adjusted, claims)) and self._rivals:
            claims = self._claims(self._rivals[0].speed_up)
        if fitting := list(filter(None, map(self._adjusted, claims))):
            limit = _tolerated(min(map(self._motion.misfit, fitting)))
            found = self._only([one for one in fitting if self._motion.misfit(one) <= limit])
            return self._unrivalled(found) if found.basis == "motion" else found
        if self._rivals:
            return self._overruling(claims)
        possible = [one for one in claims if not self._is_denied(one)]
        if claims and not possible:
            raise self._open("its picture moves while the track stands, or the reverse", claims)
        if not possible:
            raise self._not_covered(self.tagged_s) if self._is_dated else self._undated()
        limit = 2 * _tolerated(min(map(self._motion.misfit, possible)))
        likely = [one for one in possible if self._motion.misfit(one) <= limit]
        return self._paced(self._by_lengths(self._only(likely)))

    def _adjusted(self, claim: Finding) -> Finding | None:
        """As the motion confirms or corrects it, if it fits within a clock's usual drift."""
        if (shown_s := self._motion.shown_s(claim.speed_up)) < LEAST_SHOWN_S:
            return None
        starts_s, misfits = self._motion.misfits(claim.speed_up)
        clearly_worse = 2.5 * _tolerated(misfits.min())
        misfits[np.abs(starts_s - claim.start_s) > DRIFT_S] = np.inf
        near = replace(claim, start_s=float(starts_s[misfits.argmin()]), basis="motion")
        if min(misfits.min(), self._motion.misfit(claim)) > min(0.6 * shown_s, clearly_worse):
            return None
        kept = self._motion.misfit(claim) <= _tolerated(misfits.min())
        return replace(claim if kept else near, confirmed=True)

    def _unrivalled(self, corrected: Finding) -> Finding:
        """A clock that is shown to be wrong may be wrong by any amount."""
        starts_s, misfits = self._motion.misfits(corrected.speed_up)
        misfits[np.abs(starts_s - corrected.start_s) <= DRIFT_S] = np.inf
        if misfits.min() > _tolerated(self._motion.misfit(corrected)):
            return corrected
        why = "its start time is wrong, and its stops and turns fit the track in several places"
        rival = replace(corrected, start_s=float(starts_s[misfits.argmin()]))
        raise self._open(why, [corrected, rival])

    @property
    def _is_dated(self) -> bool:
        return self._first.video.start is not None and not self._first.follows_unseen

    def _claims(self, speed_up: float) -> list[Finding]:
        """The start time in each zone that the camera may have kept, or else equal lengths."""
        as_long = abs(self._track.duration_s - self._film.length_s(speed_up)) <= TOGETHER_S
        if not self._is_dated or (as_long and self._inside):
            return [Finding(0.0, speed_up, "lengths")] if as_long else []
        claims = [Finding(self.tagged_s, speed_up)]
        if not self._first.video.zoned:
            claims += (Finding(self.tagged_s - 3600 * h, speed_up, "time zone") for h in _ZONES_H)
        claims = [one for one in claims if self._overlap_s(one) > 0]
        # Some far zone would put any wrong clock on a long track.
        foreign = claims if self._track.duration_s < _SHORT_TRACK_S else []
        claims = list(filter(self._is_local, claims)) or foreign
        most_s = max(map(self._overlap_s, claims), default=0)
        return [one for one in claims if self._overlap_s(one) >= 0.9 * most_s]

    def _is_local(self, claim: Finding) -> bool:
        lead_h = (self.tagged_s - claim.start_s) / 3600 - self._track.plane.lon / 15
        return claim.basis == "start time" or _ZONE_LEAD_H[0] <= lead_h <= _ZONE_LEAD_H[1]

    def _only(self, claims: Sequence[Finding]) -> Finding:
        claims = [one for one in claims if self._shares_an_end(one)] or claims
        if len(claims) > 1:
            raise self._open(
                "its start time names no zone, and the track covers it in several", claims
            )
        return claims[0]

    def _overruling(self, claims: Sequence[Finding]) -> Finding:
        """The motion fits the track, and no claim does."""
        best = self._rivals[0]
        if len(self._rivals) > 1:
            why = "its stops and turns fit the track in several places, and no start time chooses"
            raise self._open(why, self._rivals)
        if self._motion.only_turns_once(best.speed_up):
            shown_s = self._motion.shown_s(best.speed_up)
            if straight := [one for one in claims if self._motion.misfit(one) < 1.2 * shown_s]:
                why = "its picture turns where, by its start time, the track does not"
                raise self._open(why, [*straight, best])
        return Finding(best.start_s, best.speed_up, "motion", confirmed=True)

    def _by_motion(self, speed_ups: Sequence[float]) -> list[Placing]:
        """The placings that explain most of the picture's stops and turns, the best first."""
        found = [one for speed_up in speed_ups for one in self._explaining(speed_up)]
        found.sort(key=self._unexplained)
        if not found:
            return []
        best = found[0]
        limit = 1.5 * _tolerated(self._motion.misfit(best)) / self._motion.shown_s(best.speed_up)
        others = (one for one in found[1:] if not self._is_same(one, best))
        return [best, *(one for one in others if self._unexplained(one) <= limit)]

    def _explaining(self, speed_up: float) -> Iterator[Placing]:
        if (shown_s := self._motion.shown_s(speed_up)) < LEAST_SHOWN_S:
            return
        starts_s, misfits = self._motion.misfits(speed_up)
        if misfits.min() > shown_s / 3:
            return
        limit = 1.5 * _tolerated(misfits.min())
        for _ in range(3):
            if misfits.min() > limit:
                return
            placing = Placing(float(starts_s[misfits.argmin()]), speed_up)
            misfits[np.abs(starts_s - placing.start_s) <= SAME_S] = np.inf
            if speed_up == (self._speed_up or 1) or self._moves_as_a_time_lapse(placing):
                yield placing

    def _moves_as_a_time_lapse(self, placing: Placing) -> bool:
        """One stop fits a longer one at some speed-up, but the picture would then barely move."""
        least = USUAL_FLOW_PER_M / min(np.sqrt(placing.speed_up), 5)
        return not self._motion.flow_per_m(placing) < least

    def _unexplained(self, placing: Placing) -> float:
        return self._motion.misfit(placing) / self._motion.shown_s(placing.speed_up)

    def _time_lapses(self) -> list[float]:
        """The speed-ups that cameras offer, as far as the track has room for them."""
        fps = self._first.video.fps
        offered = {*map(float, _SPEED_UPS), *(round(fps * one, 3) for one in _INTERVALS_S)}
        room_s = 1.25 * min(self._track.duration_s, 86_400)
        return sorted(one for one in offered if one > 1.5 and self._film.length_s(one) <= room_s)

    def _by_lengths(self, claim: Finding) -> Finding:
        """As a time-lapse, if one begun with the log would end with it, and moves as one would."""
        if self._speed_up or abs(claim.start_s) > TOGETHER_S:
            return claim
        lapses = [replace(claim, speed_up=one) for one in self._time_lapses()]
        lapse = min(lapses, key=self._after_the_end_s, default=None)
        frame_s = lapse.speed_up / self._first.video.fps if lapse else 0
        if lapse is None or self._after_the_end_s(lapse) > TOGETHER_S + 2 * frame_s:
            return claim
        odder = self._oddness(claim) - self._oddness(lapse)
        if abs(odder) < np.log(1.5) < np.log(self._film.length_s(1) / TOGETHER_S / 3):
            why = f"the track is {lapse.speed_up:g} times as long, so it may be a time-lapse"
            raise self._open(why, [claim, lapse])
        return lapse if odder >= np.log(1.5) else claim

    def _paced(self, found: Finding) -> Finding:
        """Refuses what is taken for real time but moves like a time-lapse."""
        room = (self._track.duration_s - found.start_s) / self._film.length_s(1)
        assumed = found.speed_up == 1 and not self._speed_up
        if assumed and room > 1.8 and self._motion.flow_per_m(found) > FASTEST_FLOW_PER_M:
            why = "its picture moves as fast as a time-lapse's, and nothing says by how much"
            raise self._open(why, [found, replace(found, speed_up=round(room, 1))])
        return found

    def _oddness(self, placing: Placing) -> float:
        """The log of the factor by which the picture moves more or less than is usual."""
        flow_per_m = np.nan_to_num(self._motion.flow_per_m(placing), nan=USUAL_FLOW_PER_M)
        return float(abs(np.log(flow_per_m + 1e-9) - np.log(USUAL_FLOW_PER_M)))

    def _is_denied(self, claim: Finding) -> bool:
        return self._motion.denied_s(claim) > max(5, 0.25 * self._overlap_s(claim))

    def _is_same(self, one: Placing, other: Placing) -> bool:
        apart_s = one.start_s - other.start_s, self._end_s(one) - self._end_s(other)
        return max(map(abs, apart_s)) <= SAME_S

    def _end_s(self, placing: Placing) -> float:
        return placing.start_s + self._film.length_s(placing.speed_up)

    def _after_the_end_s(self, placing: Placing) -> float:
        return abs(self._track.duration_s - self._end_s(placing))

    def _shares_an_end(self, placing: Placing) -> bool:
        return min(abs(placing.start_s), self._after_the_end_s(placing)) <= TOGETHER_S

    def _overlap_s(self, placing: Placing) -> float:
        moments_s = np.linspace(placing.start_s, self._end_s(placing), 200)
        return float(self._track.covers(moments_s).mean() * np.ptp(moments_s))

    def explained(self, found: Finding) -> Finding:
        """With a warning, unless two kinds of evidence agree on the plain reading."""
        name, flags = self._film.name, self._flags(found)
        spans_it = max(abs(found.start_s), self._after_the_end_s(found)) <= TOGETHER_S
        if found.basis == "given" and not found.confirmed and self._rivals:
            warning = f"{name}: its stops and turns fit {self._flags(self._rivals[0])} better."
        elif found.basis == "motion":
            warning = f"{name} is lined up with its track by its stops and turns: {flags}."
        elif found.basis == "time zone":
            warning = f"{name} has a clock that is taken to be on local time: {flags}."
        elif found.speed_up != (self._speed_up or 1):
            warning = f"{name} is taken to be a time-lapse: {flags}."
        elif not (found.confirmed or spans_it or found.basis == "given"):
            warning = (
                f"{name} is lined up with its track by its start time alone: no stop or turn "
                "confirms it. If the camera's clock was wrong, give --time-offset."
            )
        else:
            return found
        return replace(found, warning=warning)

    def _flags(self, placing: Placing, paced: bool = False) -> str:
        offset = f"--time-offset={round(placing.start_s - self.tagged_s, 1):z.10g}"
        return offset + f" --speed-up={placing.speed_up:g}" * (paced or placing.speed_up != 1)

    def _open(self, why: str, placings: Sequence[Placing]) -> InputError:
        paced = len({one.speed_up for one in placings}) > 1
        choices = " or ".join(self._flags(one, paced) for one in placings[:4])
        return InputError(
            f"{self._film.name} cannot be lined up with its track: {why}. Give {choices}, or "
            "another value if you know better. `streetdiff frames` shows the result."
        )

    def _undated(self) -> InputError:
        length_s = self._film.length_s(self._speed_up or 1)
        return InputError(
            f"{self._film.name} cannot be lined up with its track: it has no start time of its "
            f"own, it lasts {as_clock(length_s)} and the track {as_clock(self._track.duration_s)}, "
            f"and no stop or turn tells. Give {self._flags(Placing(0))} if they began together, "
            "and add the seconds by which the video began later. A time-lapse needs --speed-up."
        )

    def _not_covered(self, start_s: float) -> InputError:
        first, began = (datetime.fromtimestamp(self._track.start_s + s, UTC) for s in (0, start_s))
        return InputError(
            f"The track of {self._film.name} does not cover its video. The track runs for "
            f"{as_clock(self._track.duration_s)} from {first:%Y-%m-%d %H:%M:%S} UTC, and the "
            f"video starts at {began:%Y-%m-%d %H:%M:%S}. If they began together, give "
            f"{self._flags(Placing(0))}."
        )


def _sharpness(turning_deg_s: Array) -> Array:
    """Near 0 for the wander of a lane or of GPS, and near ±1 for a street corner."""
    return np.asarray(np.sign(turning_deg_s) * np.tanh(turning_deg_s / SHARP_TURN_DEG_S) ** 2)


def _tolerated(misfit: float) -> float:
    """The largest misfit that is not clearly worse."""
    return 1.3 * misfit + 0.5
