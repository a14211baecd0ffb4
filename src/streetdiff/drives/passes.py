"""A pass: one drive or walk along a route, as frames in order with their positions and cameras."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Literal, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streetdiff.drives import tracks
from streetdiff.drives.tracks import Array, Plane, Track
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Mask

SPACING_M = 3.0
"""Between frames. A sign at the kerb is then large enough to judge in about four."""

Basis: TypeAlias = Literal[
    "inside", "GPS time", "start time", "time zone", "lengths", "motion", "given"
]
"""How a video was lined up with its track. `inside` it, each fix has its playing time."""


@dataclass(frozen=True)
class Clock:
    """The real time of each playing time of a video, between two or more known moments."""

    video_s: tuple[float, ...]
    unix_s: tuple[float, ...]
    """Counted from the first video's start, if nothing dates the drive."""
    basis: Basis = "start time"
    confirmed: bool = False
    """Whether the picture's stops and turns fit the track there."""

    @classmethod
    def steady(cls, start_s: float, speed_up: float) -> Self:
        return cls((0.0, 1000.0), (start_s, start_s + 1000 * speed_up))

    @property
    def speed_up(self) -> float:
        """On average."""
        return (self.unix_s[-1] - self.unix_s[0]) / (self.video_s[-1] - self.video_s[0])

    def at(self, video_s: ArrayLike) -> Array:
        times_s = np.asarray(video_s, float)
        beyond_s = times_s - times_s.clip(self.video_s[0], self.video_s[-1])
        return np.asarray(np.interp(times_s, self.video_s, self.unix_s) + beyond_s * self.speed_up)

    def later(self, seconds: float) -> Self:
        return replace(self, unix_s=tuple(one + seconds for one in self.unix_s))


@dataclass(frozen=True)
class Clip:
    """One video of a pass."""

    name: str
    length_s: float
    clock: Clock
    time_offset_s: float
    """From its start time, or else from its track's, to the start that `clock` gives it."""


@dataclass(frozen=True)
class Frame:
    name: str
    """The photograph's, or the video's with the time."""
    picture: PhotoFile
    camera: Camera
    """With the lens's distortion. Its heading is the one that a tag or a table states, if any."""
    lens_known: bool
    """Whether the lens was stated or could be estimated. Otherwise it is a guess."""
    lat: float = np.nan
    lon: float = np.nan
    """On the smoothed track."""
    from_fix_m: float = 0.0
    """How far the nearest GPS fix is, as in a tunnel."""
    date: datetime | None = None
    """When it was taken, with no zone. A video's is in UTC if it has a track."""
    after_gap: bool = False
    """Whether the way from the frame before was not recorded, as between two chapters."""


@dataclass(frozen=True, eq=False)
class Pass:
    name: str
    frames: Sequence[Frame]
    spacing_m: float
    warnings: Sequence[str] = ()
    unread: Array = field(default_factory=lambda: np.empty((0, 2)))
    """Latitudes and longitudes of the track where a video was cut off, or a chapter is missing."""
    plane: Plane | None = None
    """The same for passes that are compared. None if none has positions."""
    ignore: Mask | None = None
    """True where every frame shows a bonnet or a timestamp. It is small: stretch it over one."""
    facing_deg: float = np.nan
    """Where the camera looks, clockwise from the direction of travel. NaN if unknown."""
    focal_error: float | None = None
    """For a lens that was not stated, the standard error as a share. Infinite if it is assumed."""
    clips: Sequence[Clip] = ()
    """Its videos, in order."""
    track: Track | None = None
    """Theirs."""
    track_sources: Sequence[str] = ()
    """Such as "may.gpx (GPX)"."""
    paces: Array = field(default_factory=lambda: np.empty((0, 3)))
    """Rows of real seconds, the track's metres a second, and the picture's widths a second."""

    def track_time_s(self, frame_name: str) -> float:
        """Seconds into `track`, from a name such as "may.mp4 at 1:02.5". NaN for a photograph."""
        named = re.fullmatch(r"(.*) at (\d+):(\d\d\.\d)", frame_name)
        if not (named and self.track):
            return np.nan
        clip = next((one for one in self.clips if one.name == named[1]), self.clips[0])
        return float(clip.clock.at(60 * int(named[2]) + float(named[3]))) - self.track.start_s

    @cached_property
    def date(self) -> datetime | None:
        return next((frame.date for frame in self.frames if frame.date), None)

    @cached_property
    def points(self) -> Array:
        """East and north of each frame, or NaN."""
        lat, lon = np.array([(frame.lat, frame.lon) for frame in self.frames]).T
        return self.plane.metres(lat, lon) if self.plane else np.full((len(lat), 2), np.nan)

    @cached_property
    def placed(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.points[:, 0]))

    @cached_property
    def along_m(self) -> Array:
        """With no positions, this only counts frames."""
        return tracks.distances_along(self.points, self.spacing_m)

    @cached_property
    def courses_deg(self) -> Array:
        return tracks.courses_deg(self.points)

    @cached_property
    def stated_headings_deg(self) -> Array:
        return np.array([frame.camera.heading_deg for frame in self.frames], float)

    @cached_property
    def headings_deg(self) -> Array:
        """As stated, or else from the course. NaN where neither is known."""
        stated, facing_deg = self.stated_headings_deg, np.nan_to_num(self.facing_deg)
        return np.where(np.isnan(stated), (self.courses_deg + facing_deg) % 360, stated)

    @cached_property
    def all_round(self) -> bool:
        return 2 * sum(frame.camera.wraps for frame in self.frames) > len(self.frames)


def as_clock(seconds: float) -> str:
    """1:02.5"""
    minutes, rest = divmod(round(seconds, 1), 60)
    return f"{minutes:.0f}:{rest:04.1f}"


def on_one_plane(*passes: Pass) -> tuple[Pass, ...]:
    """The plane is that of the last pass with positions."""
    placed = (frame for one in passes[::-1] for frame in one.frames if not np.isnan(frame.lat))
    plane = next((Plane(frame.lat, frame.lon) for frame in placed), None)
    return tuple(replace(one, plane=plane) for one in passes)
