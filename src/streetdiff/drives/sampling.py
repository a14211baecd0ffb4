"""Which frames of a pass are taken: one each time the camera has gone the spacing.

A video is read twice. The first reading only watches how the picture moves, which shows the waits
that a track's noise hides. The second writes the chosen frames.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np

from streetdiff.drives.motion import Motion
from streetdiff.drives.tracks import Array
from streetdiff.drives.video import Video
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import track
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import encode, shrink_to

FLAT_PX, PANORAMA_PX = 1920, 4096
"""The longer side of the frames that are kept from a video."""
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
