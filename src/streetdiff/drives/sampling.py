"""Which frames of a pass are taken: one each time the camera has gone the spacing.

A video is read twice. The first reading only watches how the picture moves, which shows its stops
and turns, and the waits that a track's noise hides. The second writes the chosen frames.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, takewhile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.drives.tracks import Array
from streetdiff.drives.video import Video
from streetdiff.engine import running
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import track
from streetdiff.engine.stage import Done, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Rgb, encode, shrink_to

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

FLAT_PX, PANORAMA_PX = 1920, 4096
"""The longer side of the frames that are kept from a video."""
SHORTEST_WAIT_S = 1.0
STILL_DRIFT_M = 15.0
"""A track that moves further than this is believed, however still the picture."""
PARALLAX_PER_M, PAN_PER_M = 0.01, 0.07
"""With no track: the share of its width by which a street spreads as a camera goes a metre along
it, and slides by if the camera looks to the side."""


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


def by_distance(
    points: Array, motions: Sequence[Motion], elapsed_s: Array, spacing_m: float
) -> list[int]:
    """The indices to take. Where `points` are NaN, the picture's motion stands in for distance."""
    chosen, parallax, pan = [0], 0.0, 0.0
    for index in range(1, len(points)):
        still = motions[index].is_still(elapsed_s[index])
        if not still:
            parallax, pan = parallax + motions[index].parallax, pan + motions[index].pan
        gone_m, step_m = np.linalg.norm(points[index] - points[[chosen[-1], index - 1]], axis=1)
        if np.isnan(gone_m):
            due = max(parallax / PARALLAX_PER_M, abs(pan) / PAN_PER_M) >= spacing_m
        else:
            due = gone_m >= (STILL_DRIFT_M if still else spacing_m - step_m / 2)
        if due:
            chosen.append(index)
            parallax = pan = 0.0
    return chosen


def standstills(
    times_s: Array, motions: Sequence[Motion], points: Array
) -> Iterator[tuple[float, float]]:
    """The start and end of each time that the picture stands still and the track does not deny."""
    for still, run in groupby(
        range(1, len(times_s)), lambda n: motions[n].is_still(times_s[n] - times_s[n - 1])
    ):
        ticks = list(run)
        first, last = ticks[0] - 1, ticks[-1]
        denied = np.linalg.norm(points[last] - points[first]) > STILL_DRIFT_M
        if still and not denied and times_s[last] - times_s[first] >= SHORTEST_WAIT_S:
            yield times_s[first], times_s[last]


def extracted(video: Video, times_s: Array, folder: Path) -> list[PhotoFile]:
    """The frames at those times, as files. Those that are there already are not decoded again."""
    own = folder.absolute() / video.digest[:12]
    paths = {time_s: own / f"{round(time_s * 1000):08d}.jpg" for time_s in times_s.tolist()}
    missing = [time_s for time_s, path in paths.items() if not path.is_file()]
    frames = video.frames(max(missing[0] - 1, 0) if missing else 0)
    for time_s in track(missing, f"Taking frames of {video.path.name}", len(missing)):
        if (frame := next((one for one in frames if one.time_s >= time_s), None)) is None:
            raise InputError(f"{video.path} changed while it was read. Run the command again.")
        pixels = frame.pixels(PANORAMA_PX)
        if abs(pixels.shape[1] - 2 * pixels.shape[0]) > 2:
            pixels = shrink_to(pixels, FLAT_PX)
        write_bytes(paths[time_s], encode(pixels, "JPEG"))
    return [PhotoFile(path) for path in paths.values()]
