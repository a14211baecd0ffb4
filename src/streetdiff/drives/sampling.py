"""Which frames of a pass are taken: one each time the camera has gone the spacing.

A video is read twice. The first reading only watches how the picture moves, which shows the waits
that a track's noise hides. The second writes the chosen frames.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby, takewhile
from pathlib import Path

import numpy as np

from streetdiff.drives.tracks import Array
from streetdiff.drives.video import THUMBNAIL_PX, Motion, Video, motion, thumbnail
from streetdiff.engine import running
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import track
from streetdiff.engine.stage import Done, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import encode, shrink_to

FLAT_PX, PANORAMA_PX = 1920, 4096
"""The longer side of the frames that are kept from a video."""
TICK_S = 0.09
"""A video is looked at no more often than this."""
SEGMENT_S = 20.0
STILL_PER_S = 0.003
"""A picture that moves by less of its width shows a standstill. A walk moves it by about 0.02."""
SHORTEST_WAIT_S = 1.0
STILL_DRIFT_M = 15.0
"""A track that moves further than this is believed, however still the picture."""
PARALLAX_PER_M, PAN_PER_M = 0.01, 0.07
"""With no track: the share of its width by which a street spreads as a camera goes a metre along
it, and slides by if the camera looks to the side."""


def by_distance(
    points: Array, motions: Sequence[Motion], elapsed_s: Array, spacing_m: float
) -> list[int]:
    """The indices to take. Where `points` are NaN, the picture's motion stands in for distance."""
    chosen, parallax, pan = [0], 0.0, 0.0
    for index in range(1, len(points)):
        still = _is_still(motions[index], elapsed_s[index])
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
        range(1, len(times_s)), lambda n: _is_still(motions[n], times_s[n] - times_s[n - 1])
    ):
        ticks = list(run)
        first, last = ticks[0] - 1, ticks[-1]
        denied = np.linalg.norm(points[last] - points[first]) > STILL_DRIFT_M
        if still and not denied and times_s[last] - times_s[first] >= SHORTEST_WAIT_S:
            yield times_s[first], times_s[last]


def _is_still(moved: Motion, elapsed_s: float) -> bool:
    return moved.shift < STILL_PER_S * min(elapsed_s, 0.5)


def watched(clip: Video, store: Store) -> tuple[Array, list[Motion]]:
    """The time of each frame that is looked at, and the motion since the one before."""
    starts_s = np.arange(0, clip.duration_s or 1, SEGMENT_S).tolist()
    segments = list(zip(starts_s, [*starts_s[1:], np.inf], strict=True))
    outcomes = running.run(_Watch(clip), segments, store)
    ticks = dict(sorted(tick for one in outcomes if isinstance(one, Done) for tick in one.value))
    if not ticks:
        raise InputError(f"{clip.path} has no frame that can be decoded.")
    return np.array(list(ticks)), list(ticks.values())


class _Watch(Stage[tuple[float, float], list[tuple[float, Motion]]]):
    value_type = list[tuple[float, Motion]]

    def __init__(self, clip: Video) -> None:
        self._clip, self.title = clip, f"Watching {clip.path.name}"

    def key(self, item: tuple[float, float]) -> str:
        return content_key("watch", self._clip.digest, item, TICK_S)

    def __call__(self, item: tuple[float, float]) -> list[tuple[float, Motion]]:
        start_s, end_s = item
        ticks, previous, previous_s = [], None, -np.inf
        # From a little before the segment, so that its first frame has a motion too.
        frames = self._clip.frames(max(start_s - 1, 0))
        for frame in takewhile(lambda one: one.time_s < end_s, frames):
            if frame.time_s - previous_s >= TICK_S:
                small = thumbnail(frame.pixels(THUMBNAIL_PX))
                if frame.time_s >= start_s:
                    ticks.append((frame.time_s, motion(previous, small)))
                previous, previous_s = small, frame.time_s
        return ticks


def extracted(clip: Video, times_s: Array, folder: Path) -> list[PhotoFile]:
    """The frames at those times, as files. Those that are there already are not decoded again."""
    own = folder.absolute() / clip.digest[:12]
    paths = {time_s: own / f"{round(time_s * 1000):08d}.jpg" for time_s in times_s.tolist()}
    missing = [time_s for time_s, path in paths.items() if not path.is_file()]
    frames = clip.frames(max(missing[0] - 1, 0) if missing else 0)
    for time_s in track(missing, f"Taking frames of {clip.path.name}", len(missing)):
        if (frame := next((one for one in frames if one.time_s >= time_s), None)) is None:
            raise InputError(f"{clip.path} changed while it was being read. Run the command again.")
        pixels = frame.pixels(PANORAMA_PX)
        if abs(pixels.shape[1] - 2 * pixels.shape[0]) > 2:
            pixels = shrink_to(pixels, FLAT_PX)
        write_bytes(paths[time_s], encode(pixels, "JPEG"))
    return [PhotoFile(path) for path in paths.values()]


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
        return content_key("step", item[1].digest, item[2].digest)

    def __call__(self, item: tuple[int, PhotoFile, PhotoFile]) -> Motion:
        first, second = (thumbnail(shrink_to(one.load(), THUMBNAIL_PX)) for one in item[1:])
        return motion(first, second)
