"""Where on a GPS log a film starts, and how much it is speeded up: from tags, lengths and motion.

Tags and lengths make claims. The picture's stops and turns confirm one, choose among them or
overrule them. What all three leave open is refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import numpy as np

from streetdiff.drives.manoeuvres import SAME_S, Film, Manoeuvres, Placing
from streetdiff.drives.passes import Basis, as_clock
from streetdiff.drives.tracks import Track
from streetdiff.errors import InputError

TOGETHER_S = 2.0
"""A film and a log that start or end this near each other were started or stopped together."""
LEAST_SHOWN_S = 1.5
"""Less stopping and turning than this says nothing. A street corner gives 3 to 8."""
USUAL_FLOW_PER_M = 0.015
"""In widths of the picture. Rendered drives gave 0.009, and a real walk past a wall 0.022."""
FASTEST_FLOW_PER_M = 6 * USUAL_FLOW_PER_M

_ZONES_H = (*range(-12, 0), *range(1, 15), -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 9.5, 10.5)
_ZONE_LEAD_H = (-1.25, 3.25)
"""How far civil time is from solar time, between eastern India and western China."""
_SPEED_UPS = (*range(2, 31), 40, 50, 60)
_INTERVALS_S = (0.2, 0.25, 0.5, 1, 2, 3, 5, 10)


@dataclass(frozen=True)
class Finding(Placing):
    basis: Basis = "start time"
    confirmed: bool = False
    """Whether the picture's stops and turns single it out."""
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
        self._rivals = self._by_motion([speed_up or 1.0]) or (
            [] if speed_up else self._by_motion(self._time_lapses())
        )

    def at(self, start_s: float) -> Finding:
        """For a start that is given."""
        found = Finding(start_s, self._speed_up or 1.0, "given")
        for rival in self._rivals:
            if abs(rival.start_s - start_s) <= SAME_S:
                return replace(found, speed_up=rival.speed_up, confirmed=True)
        if self._overlap_s(found) <= 0:
            raise self._not_covered(start_s)
        return self._paced(self._by_lengths(found))

    def best(self) -> Finding:
        claims = self._claims()
        if self._rivals:
            limit = _tolerated(self._motion.misfit(self._rivals[0]))
            if fitting := [one for one in claims if self._motion.misfit(one) <= limit]:
                return replace(self._only(fitting), confirmed=len(self._rivals) == 1)
            return self._overruling(claims)
        possible = [one for one in claims if not self._is_denied(one)]
        if claims and not possible:
            raise self._open("its picture moves while the track stands, or the reverse", claims)
        if not possible:
            raise self._not_covered(self.tagged_s) if self._is_dated else self._undated()
        limit = 2 * _tolerated(min(map(self._motion.misfit, possible)))
        likely = [one for one in possible if self._motion.misfit(one) <= limit]
        return self._paced(self._by_lengths(self._only(likely)))

    @property
    def _is_dated(self) -> bool:
        return self._first.video.start is not None and not self._first.follows_unseen

    def _claims(self) -> list[Finding]:
        """The start time in each zone that the camera may have kept, or else equal lengths."""
        speed_up = self._speed_up or (self._rivals[0].speed_up if self._rivals else 1.0)
        as_long = abs(self._track.duration_s - self._film.length_s(speed_up)) <= TOGETHER_S
        if not self._is_dated or (as_long and self._inside):
            return [Finding(0.0, speed_up, "lengths")] if as_long else []
        claims = [Finding(self.tagged_s, speed_up)]
        if not self._first.video.zoned:
            claims += (Finding(self.tagged_s - 3600 * h, speed_up, "time zone") for h in _ZONES_H)
        claims = [one for one in claims if self._overlap_s(one) > 0]
        # A camera from elsewhere counts only if no zone of the place will do.
        claims = list(filter(self._is_local, claims)) or claims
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
        limit = _tolerated(self._motion.misfit(found[0])) / self._motion.shown_s(found[0].speed_up)
        others = (one for one in found[1:] if not self._is_same(one, found[0]))
        return [found[0], *(one for one in others if self._unexplained(one) <= limit)]

    def _explaining(self, speed_up: float) -> Iterator[Placing]:
        if (shown_s := self._motion.shown_s(speed_up)) < LEAST_SHOWN_S:
            return
        starts_s, misfits = self._motion.misfits(speed_up)
        if misfits.min() > shown_s / 2:
            return
        limit = _tolerated(misfits.min())
        for _ in range(3):
            if misfits.min() > limit:
                return
            placing = Placing(float(starts_s[misfits.argmin()]), speed_up)
            misfits[np.abs(starts_s - placing.start_s) <= SAME_S] = np.inf
            if speed_up == (self._speed_up or 1) or self._oddness(placing) < np.log(5):
                yield placing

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
        if found.basis == "given" and self._rivals and not found.confirmed:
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


def _tolerated(misfit: float) -> float:
    """The largest misfit that is not clearly worse."""
    return 1.3 * misfit + 0.5
