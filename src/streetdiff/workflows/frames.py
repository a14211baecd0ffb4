"""`frames`: one drive in, its placed frames and a page that shows how it was read out."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetdiff.drives.passes import SPACING_M
from streetdiff.drives.reading import PassOptions, open_pass, read_pass
from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.options import PREPARE, command
from streetdiff.panel.tables import TableSource
from streetdiff.publishing import frames as published
from streetdiff.publishing.frames import FramesRecord
from streetdiff.results import Result, RunLog
from streetdiff.runs.folder import REPORT, output_folder


@dataclass(frozen=True, kw_only=True)
class FramesResult(Result):
    frames: pd.DataFrame
    """The rows of frames.csv, with absolute paths."""
    report: Path


@command(PREPARE)
def frames(
    drive: TableSource,
    *,
    out: str | os.PathLike[str],
    spacing_m: float = SPACING_M,
    hfov_deg: float | None = None,
    time_offset_s: float | None = None,
    speed_up: float | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> FramesResult:
    """Take a drive's frames as placed photographs, and show its track, clock and lens.

    It reads the drive as `survey` does and runs no network, so it is the quick check before a
    survey. Nothing is blurred. frames.csv is a frames table, and its folder is a pass.

    Args:
        drive (PASS): A video, a folder of one drive's chapters, a folder of photographs or a frames
            table. A video's GPS is inside it, in a GPX, NMEA or FIT file of its name, or in any
            such files of a folder of chapters.
        spacing_m (--spacing METRES): Between the frames that are taken.
        hfov_deg (--hfov DEGREES): Across the upright picture, where tags do not say. By default
            the lens and its distortion are estimated from the drive.
        time_offset_s (--time-offset SECONDS): Add to a video's start time to get its track's time.
            With no start time, it is how long after the track the video began. By default it is
            found from tags, lengths and the picture's stops and turns.
        speed_up (N): How many times as fast as life a time-lapse plays. By default it is found in
            the same way.

    Returns:
        The `frames`, and the `report`. `summary` has the `time_offset_s` and `speed_up` of the
        first video, and the `hfov_deg`.

    Raises:
        InputError: The drive cannot be read, nothing says how its video lines up with its track,
            or `out` holds the frames of another drive.

    Example:
        >>> streetdiff.frames("GX010042.MP4", out="may").frames[["path", "lat", "lon", "heading"]]
    """
    if not 0.2 <= spacing_m <= 1000:
        raise InputError(f"--spacing must be from 0.2 to 1000 metres, not {spacing_m:g}.")
    options = PassOptions(spacing_m, hfov_deg, time_offset_s, day_first, speed_up)
    source = open_pass(drive, options, encoding)
    given = None if isinstance(drive, pd.DataFrame) else Path(drive).resolve()
    table = Path(out, published.TABLE).resolve()
    if table.is_file() and given in (table, table.parent):
        raise InputError(f"{drive} would be replaced by its own frames. Choose another --out.")
    with output_folder(out, "frames", overwrite=overwrite, writes=published.FILES) as folder:
        if (earlier := folder.earlier(FramesRecord)) and not set(earlier.inputs) <= source.digests:
            folder.files.permit(f"{out} holds the frames of another drive, {earlier.name}.")
        log = RunLog()
        read = read_pass(source, options, folder.path / published.FRAMES, folder.results, log)
        for warning in read.warnings:
            warn(warning)
        folder.describe(options=options)
        folder.keep(FramesRecord.of(source, read, log.failures))
        drawn = published.draw(folder)
    return FramesResult(
        headline=f"{drawn.finding}\nReport: {folder.path / REPORT}",
        summary=drawn.summary,
        failures=log.failures,
        frames=drawn.frames,
        report=folder.path / REPORT,
    )
