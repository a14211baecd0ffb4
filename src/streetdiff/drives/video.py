"""A video file: what its tags say of when it was filmed, and its frames, upright."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeAlias

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream

from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb

RAW_360 = {".360": "GoPro Player", ".insv": "Insta360 Studio", ".osv": "DJI Studio"}
"""Unstitched formats, and the program that stitches each."""
VIDEO_SUFFIXES = frozenset(
    {".3gp", ".avi", ".flv", ".lrv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg",
     ".mts", ".ogv", ".ts", ".webm", ".wmv", *RAW_360}
)  # fmt: skip

Matrix: TypeAlias = tuple[int, int, int, int]
"""a, b, c and d of a display matrix: the stored (x, y) is shown at (ax + cy, bx + dy)."""

_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__ < "19" else {}
_NAMED_TIME = re.compile(r"(?<!\d)(20\d\d)" + r"[-_. T]?(\d\d)" * 5)
_FUSION_HALF = re.compile(r"(GPFR|GPBK|G[FB]\d\d)\d{4}", re.IGNORECASE)


@dataclass(frozen=True)
class VideoFrame:
    """A decoded frame. Its pixels are converted only if they are asked for."""

    time_s: float
    """From the start of the video."""
    _frame: av.VideoFrame
    _pixel_aspect: float
    _display: Matrix

    def pixels(self, longest_side: int) -> Rgb:
        """As a player shows it, and never enlarged."""
        width, height = self._frame.width * self._pixel_aspect, self._frame.height
        scale = min(1.0, longest_side / max(width, height))
        pixels = self._frame.to_ndarray(
            width=round(width * scale),
            height=round(height * scale),
            format="rgb24",
            interpolation="AREA",
        )
        across, b, c, down = self._display
        if abs(b) > abs(across):
            pixels, across, down = pixels.swapaxes(0, 1), c, b
        upright = pixels[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
        return np.ascontiguousarray(upright, np.uint8)


@dataclass(frozen=True)
class Video:
    path: Path
    size: tuple[int, int]
    """As stored."""
    fps: float
    duration_s: float | None
    """What the file claims. One that was cut off holds less."""
    start: datetime | None
    """When it began by its camera's clock, from a tag or else its name."""
    zoned: bool
    """Whether that clock's zone is known. Most cameras write local time as if it were UTC."""
    speed_up: float | None
    """How many times as fast as life it plays, if a tag says."""
    _display: Matrix

    @classmethod
    def open(cls, path: Path) -> Self:
        """Raises InputError if the file is no video, or is a 360° camera's unstitched one."""
        if program := RAW_360.get(path.suffix.lower()):
            raise unstitched(path, program)
        if _FUSION_HALF.fullmatch(path.stem):
            raise unstitched(path, "GoPro Fusion Studio")
        try:
            with opened(path) as container:
                stream = _footage(container, path)
                duration_s = container.duration and container.duration / av.time_base
                if stream.duration and stream.time_base:
                    duration_s = float(stream.duration * stream.time_base)
                tags, fps = stream.metadata | container.metadata, float(stream.guessed_rate or 25)
                speed_up = _speed_up(tags, fps)
                start, zoned = _start(tags, path.stem, (duration_s or 0) * (speed_up or 1))
                size, display = _size(stream), _display(container, stream)
                return cls(path, size, fps, duration_s or None, start, zoned, speed_up, display)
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
        with opened(self.path) as container, suppress(av.FFmpegError):
            stream = _footage(container, self.path)
            stream.thread_type = "AUTO"
            tick_s, first = float(stream.time_base or 1), stream.start_time or 0
            aspect, number = float(stream.sample_aspect_ratio or 1), 0
            for packet in self._packets(container, stream, after_s):
                with suppress(av.InvalidDataError):
                    for frame in stream.decode(packet):
                        counted_s = number / self.fps
                        time_s = counted_s if frame.pts is None else (frame.pts - first) * tick_s
                        number += 1
                        if time_s >= after_s:
                            yield VideoFrame(time_s, frame, aspect, self._display)

    def _packets(
        self, container: InputContainer, stream: VideoStream, after_s: float
    ) -> Iterator[Any]:
        """From a keyframe at or before `after_s`. In MPEG-TS, a seek lands between keyframes."""
        tick_s, first, back_s = float(stream.time_base or 1), stream.start_time or 0, 0.0
        while back_s < after_s:
            with suppress(av.FFmpegError):
                container.seek(first + int((after_s - back_s) / tick_s), stream=stream)
                packets = container.demux(stream)
                key = next((packet for packet in packets if packet.is_keyframe), None)
                if key and key.pts is not None and (key.pts - first) * tick_s <= after_s:
                    yield from chain([key], packets)
                    return
            back_s = 2 * back_s + 2
        with opened(self.path) as rewound:
            yield from rewound.demux(rewound.streams[stream.index])


def opened(path: Path) -> InputContainer:
    container: InputContainer = av.open(str(path.absolute()), "r", **_LENIENT)
    return container


def unstitched(path: Path, program: str = "the camera's software") -> InputError:
    return InputError(
        f"{path} is a 360° camera's raw file, whose fisheye pictures are not stitched. Export it "
        f"as an equirectangular video with {program}."
    )


def _footage(container: InputContainer, path: Path) -> VideoStream:
    """The largest moving picture. A cover picture or a preview may come before it."""
    cover = av.stream.Disposition.attached_pic
    streams = [one for one in container.streams.video if not one.disposition & cover]
    streams = [one for one in streams if one.frames != 1] or streams
    if not streams:
        raise InputError(f"{path} holds no video stream.")
    main = max(streams, key=lambda one: math.prod(_size(one)))
    width, height = _size(main)
    twins = sum(_size(one) == (width, height) for one in streams)
    # Two squares are fisheyes, and two strips are a cube's faces. A dashcam's two views are 16:9.
    if twins > 1 and not height < width < 2.5 * height:
        raise unstitched(path)
    return main


def _size(stream: VideoStream) -> tuple[int, int]:
    return stream.codec_context.width, stream.codec_context.height


def _display(container: InputContainer, stream: VideoStream) -> Matrix:
    with suppress(av.FFmpegError, StopIteration):
        if matrix := next(container.decode(stream)).side_data.get("DISPLAYMATRIX"):
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            return a, b, c, d
    return 1, 0, 0, 1


def _speed_up(tags: Mapping[str, str], fps: float) -> float | None:
    with suppress(KeyError, ValueError, ZeroDivisionError):
        speed_up = fps / float(tags["com.android.capture.fps"])
        # A phone in dim light falls short of its nominal rate, and is no slow motion.
        return speed_up if not 0.4 < speed_up < 1.5 else 1.0
    return None


def _start(tags: Mapping[str, str], name: str, lasted_s: float) -> tuple[datetime | None, bool]:
    """The time, and whether its zone is known."""
    if (start := _time(tags.get("com.apple.quicktime.creationdate", ""))) and start.tzinfo:
        return start, True
    if start := _time(tags.get("creation_time", "")):
        start = start if start.tzinfo else start.replace(tzinfo=UTC)
        if any(tag.startswith("com.android.") for tag in tags):  # Android tags the end.
            return start - timedelta(seconds=lasted_s), True
        return start, bool(start.utcoffset())
    named = _NAMED_TIME.search(name)
    start = _time("{}-{}-{}T{}:{}:{}Z".format(*named.groups())) if named else None
    return start, False


def _time(text: str) -> datetime | None:
    """None for a clock that was never set. A tag that was written twice reads `T;T`."""
    with suppress(ValueError):
        if (time := datetime.fromisoformat(text.split(";")[0].strip())).year > 1980:
            return time
    return None
