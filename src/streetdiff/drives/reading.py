"""One pass along a route, as frames taken by distance from a video, a folder or a frames table."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from streetdiff.drives import sampling, tracks, video
from streetdiff.drives.passes import Frame, Pass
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

ASSUMED_HFOV_DEG = 75.0
"""Between a phone's lens and a dashcam's."""


@dataclass(frozen=True)
class PassOptions:
    spacing_m: float
    hfov_deg: float | None = None
    time_offset_s: float = 0.0
    day_first: bool | None = None


@dataclass(frozen=True, eq=False)
class Filmed:
    clip: video.Video
    track: Track | None
    start_s: float
    """The time on the track at which the video starts."""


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
    """Raises InputError for what can be seen to be wrong before any frame is decoded."""
    if not isinstance(given, pd.DataFrame):
        path = Path(given)
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
        if path.is_dir():
            if not (path / "frames.csv").is_file():
                paths = sorted(map(str, photographs_in(path)), key=_numerically)
                rows = pd.DataFrame({"path": paths}).reindex(columns=COLUMNS)
                return Photographed(str(path), rows)
            given = path / "frames.csv"
        elif path.suffix.lower() in {*IMAGE_SUFFIXES, ".gpx"}:
            raise InputError(
                f"{path} is not a pass. Give a video, a folder of photographs or a frames table. "
                "A track is found by its name, beside its video."
            )
        elif path.suffix.lower() in video.VIDEO_SUFFIXES:
            clip = video.Video.open(path)
            return Filmed(clip, *_timed_track(clip, options.time_offset_s))
    table = read_frames(given, day_first=options.day_first, encoding=encoding)
    return Photographed(table.name, table.rows.dropna(subset="path").reindex(columns=COLUMNS))


def read_pass(
    source: Source, options: PassOptions, frames_folder: Path, store: Store, log: RunLog
) -> Pass:
    """A video's frames are written to `frames_folder`. Unreadable photographs go in `log`."""
    if isinstance(source, Filmed):
        return _from_video(source, options, frames_folder, store)
    return _from_photographs(source, options, store, log)


def _from_video(source: Filmed, options: PassOptions, folder: Path, store: Store) -> Pass:
    clip, track, start_s = source.clip, source.track, source.start_s
    times_s, motions = sampling.watched(clip, store)
    points = np.full((len(times_s), 2), np.nan)
    if track:
        waits = sampling.standstills(times_s, motions, track.at(start_s + times_s))
        points = track.at(start_s + times_s, [(start_s + a, start_s + b) for a, b in waits])
    chosen = sampling.by_distance(points, motions, np.diff(times_s, prepend=-1), options.spacing_m)
    end_s = times_s[-1] + np.diff(times_s[-2:]).sum()  # The last frame lasts as long as any.
    times_s, points = times_s[chosen], points[chosen]
    pictures = sampling.extracted(clip, times_s, folder)
    camera, known = _video_camera(clip.path, pictures, options.hfov_deg)
    frames = [
        Frame(f"{clip.path.name} at {_clock(time_s)}", picture, camera, known)
        for time_s, picture in zip(times_s, pictures, strict=True)
    ]
    warnings, unread = [], []
    cut_s = clip.duration_s if clip.duration_s and clip.duration_s > end_s + 1.5 else None
    if cut_s:
        warnings.append(
            f"{clip.path} is cut off or damaged: only {_clock(end_s)} of its {_clock(cut_s)} "
            "can be read. That part is used."
        )
    if track is None:
        warnings.append(f"{clip.path} has no track: there is no {clip.path.stem}.gpx beside it.")
        return Pass(str(clip.path), frames, options.spacing_m, warnings)
    from_fix_m = track.from_fix_m(start_s + times_s).round(1).tolist()
    frames = [
        replace(_placed(frame, point, track.plane), from_fix_m=metres)
        for frame, point, metres in zip(frames, points, from_fix_m, strict=True)
    ]
    if start_s < -1.5 or start_s + times_s[-1] > track.duration_s + 1.5:
        first_s, last_s = max(0, -start_s), min(end_s, track.duration_s - start_s)
        warnings.append(
            f"The track {track.path} does not cover all of its video, only {_clock(first_s)} to "
            f"{_clock(last_s)} of {_clock(end_s)}. The rest is aligned by appearance. If a clock "
            "is wrong, give --time-offset."
        )
    if cut_s:
        lost = track.at(start_s + np.arange(times_s[-1], cut_s, 0.5))
        unread = [track.plane.degrees(point) for point in lost if not np.isnan(point[0])]
    return Pass(str(clip.path), frames, options.spacing_m, warnings, np.reshape(unread, (-1, 2)))


def _timed_track(clip: video.Video, offset_s: float) -> tuple[Track | None, float]:
    """The track beside the video, and the time on it at which the video starts."""
    beside = sorted(clip.path.absolute().parent.iterdir())
    wanted = (f"{clip.path.stem}.gpx".casefold(), f"{clip.path.name}.gpx".casefold())
    found = next((path.name for path in beside if path.name.casefold() in wanted), None)
    if found is None:
        return None, 0.0
    track = Track.read(clip.path.with_name(found))
    late_s = (clip.start - track.start).total_seconds() if clip.start else 0.0
    start_s = late_s + offset_s
    if start_s >= track.duration_s or start_s + (clip.duration_s or np.inf) <= 0:
        began = track.start + pd.Timedelta(seconds=start_s)
        raise InputError(
            f"The track {track.path} does not cover its video. The track runs for "
            f"{_clock(track.duration_s)} from {track.start:%Y-%m-%d %H:%M:%S} UTC, and the video "
            f"starts at {began:%Y-%m-%d %H:%M:%S}. If they began together, give "
            f"--time-offset={-late_s:z.0f}."
        )
    return track, start_s


def _placed(frame: Frame, point: Array, plane: Plane | None) -> Frame:
    if plane is None or np.isnan(point[0]):
        return frame
    lat, lon = plane.degrees(point)
    return replace(frame, lat=lat, lon=lon)


def _video_camera(
    path: Path, pictures: Sequence[PhotoFile], hfov_deg: float | None
) -> tuple[Camera, bool]:
    """Several frames are asked whether they are panoramas, because one may be dark or blank."""
    asked = pictures[:: len(pictures) // 5 + 1]
    panoramas = [camera for picture in asked if (camera := camera_of(picture))]
    if 2 * len(panoramas) > len(asked):
        return panoramas[0], True
    width, height = read_metadata(pictures[0].path).size
    if width == 2 * height and all(is_dual_fisheye(picture.load()) for picture in asked):
        raise InputError(
            f"{path} holds a 360° camera's two fisheye circles. Stitch it into an equirectangular "
            "video with the camera's software."
        )
    return _lens(pictures[0], {}, hfov_deg), hfov_deg is not None


def _lens(picture: PhotoFile, stated: Mapping[str, Any], hfov_deg: float | None) -> Camera:
    columns = {**stated, "hfov": hfov_deg or ASSUMED_HFOV_DEG}
    camera = camera_from_columns(columns, read_metadata(picture.path).size)
    assert camera is not None  # It has a field of view.
    return camera


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds, 1), 60)
    return f"{minutes:.0f}:{rest:04.1f}"


def time_of(frame_name: str) -> float:
    """Seconds into its video, from a name such as "may.mp4 at 1:02.5". A photograph has none."""
    found = re.search(r" at (\d+):(\d\d\.\d)$", frame_name)
    return 60 * int(found[1]) + float(found[2]) if found else np.nan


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
    plane = next((Plane(one.lat, one.lon) for one in frames if not np.isnan(one.lat)), None)
    points = Pass(name, frames, options.spacing_m, plane=plane).points
    points = tracks.smoothed_in_order(points)
    motions = sampling.motions_between([frame.picture for frame in frames], store)
    # Distance by eye is rough, and photographs are few already.
    spacing_m = options.spacing_m if plane else options.spacing_m / 3
    chosen = sampling.by_distance(points, motions, np.ones(len(frames)), spacing_m)
    return Pass(name, [_placed(frames[n], points[n], plane) for n in chosen], options.spacing_m)


def _numerically(name: str) -> list[int | str]:
    """So that frame9 comes before frame10."""
    parts = re.split(r"(\d+)", name.casefold())
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]


def _photograph(row: Mapping[str, Any], hfov_deg: float | None) -> Frame:
    picture, camera = PhotoFile(Path(row["path"])), row["camera"]
    known = isinstance(camera, Camera)
    if not known:
        posed = ("projection", "heading", "pitch", "roll")
        camera = _lens(picture, {n: row[n] for n in posed if pd.notna(row[n])}, hfov_deg)
    placed = pd.notna(row["lat"]) and pd.notna(row["lon"]) and (row["lat"], row["lon"]) != (0, 0)
    position = (float(row["lat"]), float(row["lon"])) if placed else (np.nan, np.nan)
    return Frame(picture.path.name, picture, camera, known or hfov_deg is not None, *position)
