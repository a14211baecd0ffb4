"""How the picture moves from frame to frame. It shows the stops and turns that a track also has."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.drives.tracks import Array
from streetdiff.drives.video import Video
from streetdiff.engine import running
from streetdiff.engine.stage import Done, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Rgb, shrink_to

THUMBNAIL_PX = 320
"""The longer side of the pictures that are compared."""
TICK_S = 0.09
"""A video is looked at no more often than this, unless its picture moves quickly."""
QUICK_SHIFT = 0.03
"""If a tick moves it by more of its width, as in a time-lapse, every frame is looked at."""
SEGMENT_S = 20.0
STILL_PER_S = 0.003
"""A picture that moves by less of its width shows a standstill. A walk moves it by about 0.02."""

_FEWEST_CORNERS = 12
_VERSION = 2


class Motion(NamedTuple):
    """How the corners of a picture moved, in shares of its width. Infinite if they were lost."""

    shift: float = np.inf
    """The median distance."""
    pan: float = 0.0
    """The median, to the right."""
    parallax: float = np.inf
    """The median of what neither a pan nor a roll explains, so that a shaking hand adds none."""
    blank: bool = False
    """Whether there was nothing to follow, as at night."""

    def is_still(self, elapsed_s: float) -> bool:
        return self.shift < STILL_PER_S * min(elapsed_s, 0.5)


@dataclass(frozen=True, eq=False)
class Watched:
    """The frames of a video that were looked at."""

    video: Video
    times_s: Array
    motions: Sequence[Motion]
    """Each since the frame before."""

    @property
    def end_s(self) -> float:
        """The last frame lasts as long as the one before it."""
        return float(self.times_s[-1] + np.diff(self.times_s[-2:]).sum())

    @property
    def length_s(self) -> float:
        """As it was recorded: beyond `end_s` if the file was cut off."""
        claimed_s = self.video.duration_s or 0
        return claimed_s if claimed_s > self.end_s + 1.5 else self.end_s


def watched(video: Video, store: Store) -> Watched:
    starts_s = np.arange(0, video.duration_s or 1, SEGMENT_S).tolist()
    segments = list(zip(starts_s, [*starts_s[1:], np.inf], strict=True))
    outcomes = running.run(_Watch(video), segments, store)
    ticks = dict(sorted(tick for one in outcomes if isinstance(one, Done) for tick in one.value))
    if not ticks:
        raise InputError(f"{video.path} has no frame that can be decoded.")
    return Watched(video, np.array(list(ticks)), list(ticks.values()))


class _Watch(Stage[tuple[float, float], list[tuple[float, Motion]]]):
    value_type = list[tuple[float, Motion]]

    def __init__(self, video: Video) -> None:
        self._video, self.title = video, f"Watching {video.path.name}"

    def key(self, item: tuple[float, float]) -> str:
        return content_key("watch", _VERSION, self._video.digest, item)

    def __call__(self, item: tuple[float, float]) -> list[tuple[float, Motion]]:
        start_s, end_s = item
        ticks, previous, previous_s, tick_s = [], None, -np.inf, 0.0
        # From a little before the segment, so that its first frame has a motion too.
        frames = self._video.frames(max(start_s - 1, 0))
        for frame in takewhile(lambda one: one.time_s < end_s, frames):
            if (elapsed_s := frame.time_s - previous_s) >= tick_s and elapsed_s > 0:
                small = _thumbnail(frame.pixels(THUMBNAIL_PX))
                moved = Motion(blank=True) if previous is None else _motion(previous, small)
                if frame.time_s >= start_s:
                    ticks.append((frame.time_s, moved))
                quick = previous is None or (
                    not moved.blank and moved.shift * TICK_S > QUICK_SHIFT * elapsed_s
                )
                previous, previous_s, tick_s = small, frame.time_s, 0 if quick else TICK_S
        return ticks


def motions_between(pictures: Sequence[PhotoFile], store: Store) -> list[Motion]:
    """From each photograph's predecessor to it."""
    steps = list(zip(range(1, len(pictures)), pictures, pictures[1:], strict=False))
    motions = [Motion()] * len(pictures)
    for outcome in running.run(_Step(), steps, store):
        if isinstance(outcome, Done):
            motions[outcome.item[0]] = outcome.value
    return motions


class _Step(Stage[tuple[int, PhotoFile, PhotoFile], Motion]):
    title = "Following the camera"
    value_type = Motion

    def key(self, item: tuple[int, PhotoFile, PhotoFile]) -> str:
        return content_key("step", _VERSION, item[1].digest, item[2].digest)

    def __call__(self, item: tuple[int, PhotoFile, PhotoFile]) -> Motion:
        return _motion(*(_thumbnail(shrink_to(one.load(), THUMBNAIL_PX)) for one in item[1:]))


def _thumbnail(pixels: Rgb) -> NDArray[np.uint8]:
    """In grey, without the bottom and the top, where a bonnet or a timestamp never moves."""
    height = len(pixels)
    grey = cv2.cvtColor(pixels[height // 10 : height * 3 // 4], cv2.COLOR_RGB2GRAY)
    return np.asarray(grey, np.uint8)


def _motion(first: NDArray[np.uint8], second: NDArray[np.uint8]) -> Motion:
    corners = cv2.goodFeaturesToTrack(first, 100, 0.01, max(first.shape) / 32)
    if corners is None or len(corners) < _FEWEST_CORNERS or first.shape != second.shape:
        return Motion(blank=True)
    moved, found, _ = cv2.calcOpticalFlowPyrLK(first, second, corners, corners.copy())
    back, _, _ = cv2.calcOpticalFlowPyrLK(second, first, moved, moved.copy())
    start, end, again = (np.reshape(at, (-1, 2)) @ [1, 1j] for at in (corners, moved, back))
    followed = (np.ravel(found) == 1) & (np.abs(again - start) < 1.5)
    if followed.mean() < 0.25:
        return Motion()
    start, end = start[followed] / first.shape[1], end[followed] / first.shape[1]
    shifts, arms = end - start, start - start.mean()
    pan = np.median(shifts.real) + 1j * np.median(shifts.imag)
    roll = np.median(((shifts - pan) / (arms + 1e-9)).imag)
    parallax = np.median(np.abs(shifts - pan - 1j * roll * arms))
    return Motion(float(np.median(np.abs(shifts))), float(pan.real), float(parallax))
