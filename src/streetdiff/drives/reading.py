"""A video, a folder of chapters, a folder of photographs or a frames table, read as a Pass."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from streetdiff.drives import bonnet, chapters, clocks, gps, lens, sampling, tracks, video
from streetdiff.drives.chapters import Filmed
from streetdiff.drives.passes import Clip, Clock, Frame, Pass, as_clock, on_one_plane
from streetdiff.drives.sampling import Watched
from streetdiff.drives.tracks import Array, Plane, Track
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.calibration import camera_from_columns, camera_of, is_dual_fisheye
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import IMAGE_SUFFIXES, PhotoFile
from streetdiff.panel.frames import COLUMNS, inspected, read_frames
from streetdiff.panel.tables import TableSource
from streetdiff.results import RunLog
from streetdiff.sources.folders import photographs_in

__all__ = ["Filmed", "PassOptions", "Photographed", "Source", "open_pass", "read_pass"]

GAP_S = 2.0
"""Chapters that are further apart do not follow each other."""

_FIRST_DATE_S = datetime(1981, 1, 1, tzinfo=UTC).timestamp()


@dataclass(frozen=True)
class PassOptions:
    """What is None is found from the drive."""

    spacing_m: float
    hfov_deg: float | None = None
    time_offset_s: float | None = None
    day_first: bool | None = None
    speed_up: float | None = None

    def __post_init__(self) -> None:
        if (hfov := self.hfov_deg) is not None and not (10 <= hfov < 180 or hfov == 360):
            raise InputError(f"--hfov must be from 10 to below 180 degrees, or 360, not {hfov:g}.")
        if self.speed_up is not None and not 0.01 <= self.speed_up <= 2000:
            raise InputError(f"--speed-up must be from 0.01 to 2000, not {self.speed_up:g}.")
        if not abs(self.time_offset_s or 0) < 4e9:
            raise InputError(f"--time-offset must be in seconds, not {self.time_offset_s:g}.")


@dataclass(frozen=True, eq=False)
class Photographed:
    name: str
    rows: pd.DataFrame
    """A frames table, in the order of its rows or of the files' names."""

    @cached_property
    def digests(self) -> set[str]:
        """Of the files that can be read."""
        digests = set()
        for path in self.rows["path"]:
            with suppress(ItemError):
                digests.add(PhotoFile(Path(path)).digest)
        return digests


Source: TypeAlias = Filmed | Photographed


def open_pass(given: TableSource, options: PassOptions, encoding: str | None = None) -> Source:
    """Raises InputError for what can be seen to be wrong before the frames are decoded."""
    if not isinstance(given, pd.DataFrame):
        path = Path(given)
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
        if (path / "frames.csv").is_file():
            given = path / "frames.csv"
        elif path.is_dir():
            if videos := chapters.videos_in(path):
                return chapters.open_filmed(path, videos)
            paths = sorted(map(str, photographs_in(path)), key=chapters.numerically)
            return Photographed(str(path), pd.DataFrame({"path": paths}).reindex(columns=COLUMNS))
        elif path.suffix.lower() in video.VIDEO_SUFFIXES:
            return chapters.open_filmed(path, [path])
        elif path.suffix.lower() in IMAGE_SUFFIXES or gps.format_of(path):
            raise InputError(
                f"{path} is not a pass. Give a video, a folder of videos or of photographs, or a "
                "frames table. A track is found by its name, beside its video."
            )
    table = read_frames(given, day_first=options.day_first, encoding=encoding)
    return Photographed(table.name, table.rows.dropna(subset="path").reindex(columns=COLUMNS))


def read_pass(
    source: Source, options: PassOptions, frames_folder: Path, store: Store, log: RunLog
) -> Pass:
    """A video's frames are written to `frames_folder`. Unreadable photographs go in `log`.

    Raises InputError if a video cannot be lined up with its track.
    """
    if isinstance(source, Filmed):
        return _calibrated(_from_videos(source, options, frames_folder, store), store)
    return _calibrated(_from_photographs(source, options, store, log), store)


def _from_videos(source: Filmed, options: PassOptions, folder: Path, store: Store) -> Pass:
    watched = [sampling.watched(chapter.video, store) for chapter in source.chapters]
    lined = clocks.line_up(source, watched, options.time_offset_s, options.speed_up, store)
    timed = sorted(zip(watched, lined.clocks, strict=True), key=lambda one: float(one[1].at(0)))
    track, lost = lined.track, list(_lost(timed))
    ticks = _ticks(timed, track)
    taken = _taken(ticks, options.spacing_m)
    pictures = [
        picture
        for number, own in taken.groupby("chapter")
        for picture in sampling.extracted(timed[number][0].video, own["video_s"].to_numpy(), folder)
    ]
    camera, known = _video_camera(watched[0].video.path, pictures, options.hfov_deg)
    gaps_before = np.searchsorted([until_s for _, until_s, _ in lost], taken["unix_s"], "right")
    after_gaps = np.diff(gaps_before, prepend=0)
    frames = [
        Frame(
            f"{timed[row.chapter][0].video.path.name} at {as_clock(row.video_s)}",
            picture,
            camera,
            known,
            *_degrees(np.array([row.east, row.north]), track.plane if track else None),
            from_fix_m=row.from_fix_m,
            date=_date(row.unix_s),
            after_gap=bool(after_gap),
        )
        for row, picture, after_gap in zip(taken.itertuples(), pictures, after_gaps, strict=True)
    ]
    warnings = [*source.warnings, *(text for *_, text in lost), *lined.warnings]
    if track:
        warnings += _uncovered(source.subject, timed, track)
    return Pass(
        source.name,
        frames,
        options.spacing_m,
        warnings,
        _way(track, lost) if track else np.empty((0, 2)),
        clips=[_clip(seen, clock, track) for seen, clock in timed],
        track=track,
        paces=_paces(ticks),
        track_sources=[f"{log.path.name} ({log.format})" for log in lined.logs],
    )


Timed: TypeAlias = Sequence[tuple[Watched, Clock]]


def _ticks(timed: Timed, track: Track | None) -> pd.DataFrame:
    """A row for each frame that was looked at. Where chapters overlap, the earlier one serves."""
    ticks = pd.concat(
        pd.DataFrame({"video_s": seen.times_s, "unix_s": clock.at(seen.times_s), "chapter": number})
        .assign(motion=pd.Series(seen.motions))
        for number, (seen, clock) in enumerate(timed)
    ).reset_index(drop=True)  # fmt: skip
    ticks = ticks[ticks["unix_s"] > ticks["unix_s"].cummax().shift(fill_value=-np.inf)]
    times_s, motions = ticks["unix_s"].to_numpy(), list(ticks["motion"])
    logged = points = np.full((len(ticks), 2), np.nan)
    from_fix_m = np.zeros(len(ticks))
    if track:
        logged = track.at(times_s := times_s - track.start_s)
        points = track.at(times_s, list(sampling.standstills(times_s, motions, logged)))
        from_fix_m = np.where(track.covers(times_s), track.from_fix_m(times_s).round(1), 0)
    elapsed_s = np.diff(times_s, prepend=times_s[0] - 1)
    logged_m = np.linalg.norm(np.diff(logged, axis=0, prepend=np.nan), axis=1)
    east, north = points.T
    return ticks.assign(
        elapsed_s=elapsed_s, logged_m=logged_m, east=east, north=north, from_fix_m=from_fix_m
    )


def _taken(ticks: pd.DataFrame, spacing_m: float) -> pd.DataFrame:
    points, elapsed_s = ticks[["east", "north"]].to_numpy(), ticks["elapsed_s"].to_numpy()
    chosen = sampling.by_distance(points, list(ticks["motion"]), elapsed_s, spacing_m)
    return ticks.iloc[chosen]


def _paces(ticks: pd.DataFrame) -> Array:
    """For each second, or each few of a long drive. They are NaN in a gap."""
    times_s = ticks["unix_s"].to_numpy() - ticks["unix_s"].iloc[0]
    shifts = np.nan_to_num([one.shift for one in ticks["motion"]], posinf=np.nan)
    rates = ticks[["logged_m"]].assign(shift=shifts).div(ticks["elapsed_s"], axis=0)
    step_s = max(1, times_s[-1] / 600, 1.5 * ticks["elapsed_s"].median())
    slots = (times_s // step_s).astype(int)
    medians = rates.groupby(slots).median().reindex(range(slots[-1] + 1))
    return np.column_stack([(medians.index + 0.5) * step_s, medians])


def _lost(timed: Timed) -> Iterator[tuple[float, float, str]]:
    """Each time of which there is no picture: its start, its end and a warning."""
    for (seen, clock), following in zip(timed, [*timed[1:], None], strict=True):
        ended_s, cut_s = clock.at([seen.end_s, seen.length_s]).tolist()
        path = seen.video.path
        if cut_s > ended_s:
            read = f"{as_clock(seen.end_s)} of its {as_clock(seen.length_s)}"
            yield ended_s, cut_s, f"{path} is cut off or damaged: only {read} can be read."
        if following:
            after, resumed_s = following[0].video, float(following[1].at(0))
            if resumed_s < (float(clock.at(0)) + cut_s) / 2:
                raise chapters.filmed_at_once(seen.video, after)
            if resumed_s > cut_s + GAP_S:
                gap = as_clock(resumed_s - cut_s)
                yield (
                    cut_s,
                    resumed_s,
                    f"{path} is followed by a gap of {gap}, until {after.path.name}.",
                )


def _way(track: Track, lost: Sequence[tuple[float, float, str]]) -> Array:
    """Latitudes and longitudes of the track during those times, as far as it was logged."""
    way = []
    for from_s, until_s, _ in lost:
        logged_s = track.times_s[np.searchsorted(track.times_s, from_s - track.start_s + 1) :]
        if len(logged_s := logged_s[logged_s < until_s - track.start_s - 0.5]):
            points = track.at(np.arange(from_s - track.start_s, logged_s[-1] + 1, 0.5))
            way += [track.plane.degrees(point) for point in points if not np.isnan(point[0])]
    return np.reshape(way, (-1, 2))


def _uncovered(name: str, timed: Timed, track: Track) -> list[str]:
    each = [(track.covers(clock.at(one.times_s) - track.start_s), one) for one, clock in timed]
    covered_s = sum(float(np.diff(one.times_s, append=one.end_s) @ seen) for seen, one in each)
    length_s = sum(seen.end_s for seen, _ in timed)
    if not covered_s:
        raise InputError(
            f"The track of {name} does not cover its video. Move it away if it is another "
            "drive's, or give --time-offset."
        )
    if covered_s > length_s - 0.5:
        return []
    return [
        f"{name}: the track does not cover all of its video, only {as_clock(covered_s)} of "
        f"{as_clock(length_s)}. The GPS had no lock, or a clock is wrong. The rest is not placed."
    ]


def _clip(seen: Watched, clock: Clock, track: Track | None) -> Clip:
    start, start_s = seen.video.start, float(clock.at(0))
    tagged_s = start.timestamp() if start else track.start_s if track else start_s
    return Clip(seen.video.path.name, seen.end_s, clock, round(start_s - tagged_s, 3))


def _date(unix_s: float) -> datetime | None:
    dated = unix_s > _FIRST_DATE_S
    return datetime.fromtimestamp(round(unix_s, 3), UTC).replace(tzinfo=None) if dated else None


def _degrees(point: Array, plane: Plane | None) -> tuple[float, float]:
    return plane.degrees(point) if plane and not np.isnan(point[0]) else (np.nan, np.nan)


def _video_camera(
    path: Path, pictures: Sequence[PhotoFile], hfov_deg: float | None
) -> tuple[Camera, bool]:
    """Several frames are asked whether they are panoramas, because one may be dark or blank."""
    asked = pictures[:: len(pictures) // 5 + 1]
    width, height = read_metadata(pictures[0].path).size
    if width == 2 * height and any(is_dual_fisheye(picture.load()) for picture in asked):
        raise video.unstitched(path)
    panoramas = [camera for picture in asked if (camera := camera_of(picture))]
    if 2 * len(panoramas) > len(asked):
        return panoramas[0], True
    return _flat_camera(pictures[0], {}, hfov_deg), hfov_deg is not None


def _flat_camera(picture: PhotoFile, stated: Mapping[str, Any], hfov_deg: float | None) -> Camera:
    columns = {**stated, "hfov": hfov_deg or lens.ASSUMED_HFOV_DEG}
    camera = camera_from_columns(columns, read_metadata(picture.path).size)
    assert camera is not None  # It has a field of view.
    return camera


def _from_photographs(
    source: Photographed, options: PassOptions, store: Store, log: RunLog
) -> Pass:
    name, rows = source.name, source.rows
    untagged = rows["lat"].isna().all()
    rows = inspected(rows.assign(camera=None, gate=None, reason=None), store, use_tags=untagged)
    for path, reason in rows.loc[rows["gate"].notna(), ["path", "reason"]].to_numpy():
        log.fail(path, reason)
    rows = rows[rows["gate"].isna()]
    if rows.empty:
        raise InputError(f"{name} has no photograph that can be read.")
    if rows["date"].notna().all():
        rows = rows.sort_values("date", kind="stable")
    frames = [_photograph(row, options.hfov_deg) for row in rows.to_dict("records")]
    (every,) = on_one_plane(Pass(name, frames, options.spacing_m))
    points = tracks.smoothed_in_order(every.points)
    motions = sampling.motions_between([frame.picture for frame in frames], store)
    # Distance by eye is rough, and photographs are few already.
    spacing_m = options.spacing_m if every.plane else options.spacing_m / 3
    chosen = sampling.by_distance(points, motions, np.ones(len(frames)), spacing_m)
    jumps = np.diff(np.searchsorted(tracks.jumps(every.points), chosen, "right"), prepend=0)
    taken = []
    for number, after_gap in zip(chosen, jumps, strict=True):
        lat, lon = _degrees(points[number], every.plane)
        taken.append(replace(frames[number], lat=lat, lon=lon, after_gap=bool(after_gap)))
    return Pass(name, taken, options.spacing_m)


def _photograph(row: Mapping[str, Any], hfov_deg: float | None) -> Frame:
    picture, camera = PhotoFile(Path(row["path"])), row["camera"]
    known = isinstance(camera, Camera)
    if not known:
        posed = ("projection", "heading", "pitch", "roll")
        camera = _flat_camera(picture, {n: row[n] for n in posed if pd.notna(row[n])}, hfov_deg)
    placed = pd.notna(row["lat"]) and pd.notna(row["lon"]) and (row["lat"], row["lon"]) != (0, 0)
    lat, lon = (float(row["lat"]), float(row["lon"])) if placed else (np.nan, np.nan)
    date = pd.Timestamp(row["date"]).to_pydatetime(warn=False) if pd.notna(row["date"]) else None
    known = known or hfov_deg is not None
    return Frame(picture.path.name, picture, camera, known, lat, lon, date=date)


def _calibrated(read: Pass, store: Store) -> Pass:
    """With what the frames of its main camera show: the lens, the facing and what to ignore."""
    (one,) = on_one_plane(read)
    kinds = [(frame.camera.size, frame.lens_known) for frame in one.frames]
    usual = statistics.mode(kinds)
    main = [number for number, kind in enumerate(kinds) if kind == usual]
    pictures, first = [one.frames[n].picture for n in main], one.frames[main[0]]
    if len(main) == len(kinds):
        read = replace(read, ignore=bonnet.fixed_parts(pictures, store))
    headed = not np.isnan(one.stated_headings_deg[main]).any()
    if first.camera.is_panorama or (first.lens_known and headed):
        return read
    along_m, courses_deg, known = one.along_m[main], one.courses_deg[main], first.lens_known
    found = lens.estimate(pictures, along_m, courses_deg, first.camera, store, lens_known=known)
    frames = list(read.frames)
    if found.lens:
        optics = {name: getattr(found.lens, name) for name in ("projection", "focal", "k1", "k2")}
        for number in main:
            camera = replace(frames[number].camera, **optics)
            frames[number] = replace(frames[number], camera=camera, lens_known=True)
    focal_error = None if known else found.focal_error
    return replace(read, frames=frames, facing_deg=found.facing_deg, focal_error=focal_error)
