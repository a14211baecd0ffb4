"""The track of a filmed drive, and each chapter's clock: the real time of each playing time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from streetdiff.drives import gps, offsets, telemetry
from streetdiff.drives.chapters import Chapter, Filmed
from streetdiff.drives.gps import Fix, Log
from streetdiff.drives.offsets import Film
from streetdiff.drives.passes import Clock
from streetdiff.drives.sampling import Watched
from streetdiff.drives.tracks import Track
from streetdiff.drives.video import Video
from streetdiff.engine import running
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError


@dataclass(frozen=True, eq=False)
class LinedUp:
    clocks: Sequence[Clock]
    """One for each chapter."""
    track: Track | None
    logs: Sequence[Log]
    """Those that the track comes from."""
    warnings: Sequence[str]


def line_up(
    filmed: Filmed,
    watched: Sequence[Watched],
    offset_s: float | None,
    speed_up: float | None,
    store: Store,
) -> LinedUp:
    """A log beside the videos gives the positions before any GPS inside them does."""
    film = Film(filmed.subject, filmed.chapters, watched)
    inside = [_inside(chapter.video, store) for chapter in filmed.chapters]
    own = [chapter.log for chapter in filmed.chapters] if filmed.logs else inside
    logs = [log for log in filmed.logs or inside if log and len(log.fixes)]
    if filmed.logs and not logs:
        raise InputError(
            f"{filmed.logs[0].path} holds no track. Move it away to align by appearance alone."
        )
    warnings = [log.warning for log in logs if log.warning]
    by_tags = [_by_tags(film, chapter, speed_up) for chapter in filmed.chapters]
    if not logs:
        return LinedUp(by_tags, None, [], [_no_track(filmed, any(inside))])

    stamped = [_by_stamps(log) for log in inside]
    if not filmed.logs and all(log.fixes["video_s"].notna().all() for log in logs):
        clocks = _completed(film, stamped, by_tags)
        each = [(log.fixes, clock) for log, clock in zip(inside, clocks, strict=True) if log]
        track = _track([one.assign(utc_s=clock.at(one["video_s"])) for one, clock in each])
        clocks = [replace(clock.later(offset_s or 0), basis="inside") for clock in clocks]
        return LinedUp(clocks, track, logs, warnings)

    track = _track([log.fixes for log in logs])
    if offset_s is None and speed_up is None and any(stamped):
        return LinedUp(_completed(film, stamped, by_tags), track, logs, warnings)
    found: dict[Chapter, Clock] = {}
    for part, its_track in _parts(film, own, track):
        finding = offsets.find(part, its_track, offset_s, speed_up, inside=not filmed.logs)
        warnings += filter(None, [finding.warning])
        for chapter in part.chapters:
            start_s = its_track.start_s + finding.start_s
            start_s += float(part.real_s(chapter, 0, finding.speed_up))
            clock = Clock.steady(start_s, finding.speed_up)
            found[chapter] = replace(clock, basis=finding.basis, confirmed=finding.confirmed)
    clocks = _completed(film, [found.get(chapter) for chapter in filmed.chapters], by_tags)
    return LinedUp(clocks, track, logs, warnings)


def _parts(film: Film, own: Sequence[Log | None], track: Track) -> list[tuple[Film, Track]]:
    """Each chapter with its own log, if all have one. Otherwise the whole with the whole."""
    if len(own) == 1 or not all(own):
        return [(film, track)]
    return [
        (Film(str(chapter.video.path), [chapter], [seen]), _track([log.fixes]))
        for chapter, seen, log in zip(film.chapters, film.watched, own, strict=True)
        if log and len(log.fixes)
    ] or [(film, track)]


def _track(tables: Sequence[pd.DataFrame]) -> Track:
    return Track.through(*pd.concat(tables)[["utc_s", "lat", "lon"]].dropna().to_numpy().T)


def _by_tags(film: Film, chapter: Chapter, speed_up: float | None) -> Clock:
    first = film.chapters[0].video
    speed_up = speed_up or first.speed_up or 1.0
    start_s = first.start.timestamp() if first.start else 0.0
    return Clock.steady(start_s + float(film.real_s(chapter, 0, speed_up)), speed_up)


def _by_stamps(log: Log | None) -> Clock | None:
    """From fixes that bear both a playing time and UTC. A stamp may be a second out."""
    if log is None or (fixes := log.fixes.dropna().drop_duplicates("utc_s")).empty:
        return None
    video_s, utc_s = fixes[["video_s", "utc_s"]].to_numpy().T
    lag = len(fixes) // 2
    pace = np.median((utc_s[lag:] - utc_s[:-lag]) / (video_s[lag:] - video_s[:-lag])) if lag else 1
    if abs(pace - 1) * np.ptp(video_s) < 2 or 0.9 < pace < 1.1 or pace <= 0:
        clock = Clock.steady(float(np.median(utc_s - video_s)), 1.0)
    else:  # A time-lapse, whose speed-up the camera may vary.
        onward = utc_s == np.maximum.accumulate(utc_s)
        clock = Clock(tuple(video_s[onward]), tuple(utc_s[onward]))
    return replace(clock, basis="GPS time")


def _completed(film: Film, known: Sequence[Clock | None], by_tags: Sequence[Clock]) -> list[Clock]:
    """A chapter with no lock keeps its distance, by the tags, from the nearest that has one."""
    timed = {n: clock for n, clock in enumerate(known) if clock}
    if not timed:
        return list(by_tags)
    clocks = []
    for number, chapter in enumerate(film.chapters):
        nearest = min(timed, key=lambda n: abs(n - number))
        clock, pace = timed[nearest], timed[nearest].speed_up
        later_s = film.real_s(chapter, 0, pace) - film.real_s(film.chapters[nearest], 0, pace)
        clocks.append(known[number] or Clock.steady(float(clock.at(0) + later_s), pace))
    return clocks


def _no_track(filmed: Filmed, searched: bool) -> str:
    if searched:
        return f"{filmed.subject} has no track: its GPS never had a lock."
    hint = (
        ""
        if telemetry.has_exiftool()
        else " Most dashcams' GPS is read once ExifTool is installed."
    )
    return (
        f"{filmed.subject} has no track: no GPS was found inside it, and no GPX, NMEA or FIT file "
        f"of its name, or in a folder that is given as the pass.{hint}"
    )


def _inside(video: Video, store: Store) -> Log | None:
    kind, fixes = running.run_one(_Embedded(), video, store)
    return gps.embedded_log(video.path, kind, fixes) if fixes else None


class _Embedded(Stage[Video, tuple[str, list[Fix]]]):
    title = "Reading GPS"
    value_type = tuple[str, list[Fix]]

    def key(self, item: Video) -> str:
        return content_key("embedded GPS", item.digest, telemetry.has_exiftool())

    def __call__(self, item: Video) -> tuple[str, list[Fix]]:
        return telemetry.embedded_fixes(item)
