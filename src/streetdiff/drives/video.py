"""Video as upright frames with their times, and how far a picture moves between two frames."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".insv", ".lrv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg",
     ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"}
)  # fmt: skip

THUMBNAIL_PX = 320
"""The longer side of the pictures that `motion` compares."""

_START_TAGS = ("com.apple.quicktime.creationdate", "creation_time")
_FEWEST_CORNERS = 12


@dataclass(frozen=True)
class VideoFrame:
    """A decoded frame. Its pixels are converted only if they are asked for."""

    time_s: float
    """From the start of the video."""
    _frame: av.VideoFrame
    _pixel_aspect: float

    def pixels(self, longest_side: int) -> Rgb:
        """Upright, with square pixels, and never enlarged."""
        width, height = self._frame.width * self._pixel_aspect, self._frame.height
        scale = min(1.0, longest_side / max(width, height))
        stored = self._frame.to_ndarray(
            width=round(width * scale),
            height=round(height * scale),
            format="rgb24",
            interpolation="AREA",
        )
        return np.ascontiguousarray(np.rot90(stored, round(self._frame.rotation / 90)), np.uint8)


@dataclass(frozen=True)
class Video:
    path: Path
    duration_s: float | None
    """What the file claims. One that was cut off holds less."""
    start: datetime | None
    """When it began, if its camera's clock was set. A time with no zone is taken as UTC."""

    @classmethod
    def open(cls, path: Path) -> Self:
        """Raises InputError if the file is no video."""
        try:
            with av.open(str(path.absolute())) as container:
                if not container.streams.video:
                    raise InputError(f"{path} holds no video stream.")
                stream = container.streams.video[0]
                duration_s = container.duration and container.duration / av.time_base
                if stream.duration and stream.time_base:
                    duration_s = float(stream.duration * stream.time_base)
                return cls(path, duration_s or None, _start(stream.metadata | container.metadata))
        except av.FFmpegError as error:
            raise InputError(
                f"{path} cannot be read as a video ({error.strerror}). An MP4 or MOV that was cut "
                "off before its index was written must be repaired first, as with untrunc."
            ) from None

    @cached_property
    def digest(self) -> str:
        return file_digest(self.path)

    def frames(self, after_s: float = 0.0) -> Iterator[VideoFrame]:
        """The frames from `after_s` on. Damaged ones are passed over, and a cut ends them."""
        with av.open(str(self.path.absolute())) as container, suppress(av.FFmpegError):
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            tick_s, first = float(stream.time_base or 1), stream.start_time or 0
            if after_s:
                container.seek(first + int(after_s / tick_s), stream=stream)
            aspect, number = float(stream.sample_aspect_ratio or 1), 0
            for packet in container.demux(stream):
                with suppress(av.InvalidDataError):
                    for frame in packet.decode():
                        by_count = number / float(stream.guessed_rate or 25)
                        time_s = by_count if frame.pts is None else (frame.pts - first) * tick_s
                        number += 1
                        if time_s >= after_s:
                            yield VideoFrame(time_s, frame, aspect)


def _start(tags: dict[str, str]) -> datetime | None:
    for name in _START_TAGS:
        with suppress(KeyError, ValueError):
            start = datetime.fromisoformat(tags[name])
            if start.year > 1980:
                return start if start.tzinfo else start.replace(tzinfo=UTC)
    return None


def thumbnail(pixels: Rgb) -> NDArray[np.uint8]:
    """In grey, without the bottom and the top, where a bonnet or a timestamp never moves."""
    height = len(pixels)
    grey = cv2.cvtColor(pixels[height // 10 : height * 3 // 4], cv2.COLOR_RGB2GRAY)
    return np.asarray(grey, np.uint8)


class Motion(NamedTuple):
    """How the corners of a picture moved, in shares of its width."""

    shift: float = np.inf
    """The median distance."""
    pan: float = 0.0
    """The median, to the right."""
    parallax: float = np.inf
    """The median of what neither a pan nor a roll explains, so that a shaking hand adds none."""


def motion(first: NDArray[np.uint8] | None, second: NDArray[np.uint8]) -> Motion:
    """Between two thumbnails. It is infinite where corners cannot be followed."""
    if first is None or first.shape != second.shape:
        return Motion()
    corners = cv2.goodFeaturesToTrack(first, 150, 0.01, 10)
    if corners is None or len(corners) < _FEWEST_CORNERS:
        return Motion()
    moved, found, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, corners.copy())
    if found.mean() < 0.5:
        return Motion()
    start, end = (np.asarray(at)[found == 1] @ [1, 1j] / first.shape[1] for at in (corners, moved))
    shifts, arms = end - start, start - start.mean()
    pan = np.median(shifts.real) + 1j * np.median(shifts.imag)
    roll = np.median(((shifts - pan) / (arms + 1e-9)).imag)
    parallax = np.median(np.abs(shifts - pan - 1j * roll * arms))
    return Motion(float(np.median(np.abs(shifts))), float(pan.real), float(parallax))
