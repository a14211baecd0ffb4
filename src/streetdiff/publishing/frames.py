"""The record of `frames`, and its files: the frames table, the mask and the page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from streetdiff.drives import bonnet
from streetdiff.drives.passes import Clip, Pass, as_clock, on_one_plane
from streetdiff.drives.reading import Photographed, Source
from streetdiff.drives.tracks import Array
from streetdiff.engine.paths import without_folders
from streetdiff.imagery.calibration import columns_of
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Mask, Rgb, encode
from streetdiff.panel.frames import CREDIT_COLUMNS
from streetdiff.panel.tables import write_table
from streetdiff.publishing import style
from streetdiff.publishing.maps import Feature, Look, Position
from streetdiff.publishing.page import FIGURES, Figure, block_text, write_page
from streetdiff.results import Failure
from streetdiff.runs.folder import REPORT, SUMMARY, OutputFolder
from streetdiff.sources.folders import with_routes

FRAMES, TABLE, MASK = "frames", "frames.csv", "ignore.png"
FILES = (TABLE, MASK, REPORT, SUMMARY)

_MOST_MARKERS = 25
_EXAMPLES = 6
_FILMED = Look("track", style.BLUE)
_LOST = Look("no picture", style.AMBER, "square", dashed=True)
_FRAME = Look("frame", style.BLUE, "circle")
_START = Look("first frame", style.GREEN, "up")


@dataclass(frozen=True, eq=False)
class FramesRecord:
    name: str
    inputs: tuple[str, ...]
    """The digests of the videos or photographs."""
    pictures: tuple[PhotoFile, ...]
    rows: pd.DataFrame
    """For each picture: its `name`, `along_m`, `after_gap` and the table's other columns."""
    camera: Camera
    """The first frame's."""
    focal_error: float | None
    facing_deg: float
    clips: tuple[Clip, ...]
    track_sources: tuple[str, ...]
    unread: Array
    paces: Array
    ignore: Mask | None
    average: Rgb | None
    """Of frames from all along the way, in which only what `ignore` marks stays sharp."""
    warnings: tuple[str, ...]
    failures: tuple[Failure, ...]

    @classmethod
    def of(cls, source: Source, read: Pass, failures: tuple[Failure, ...]) -> Self:
        (read,) = on_one_plane(read)
        pictures = tuple(frame.picture for frame in read.frames)
        shown = None if read.ignore is None else bonnet.stacked(bonnet.sample(pictures))
        return cls(
            name=Path(read.name).absolute().name,
            inputs=tuple(sorted(source.digests)),
            pictures=pictures,
            rows=_rows(read).join(_credits(source, pictures)),
            camera=read.frames[0].camera,
            focal_error=read.focal_error,
            facing_deg=read.facing_deg,
            clips=tuple(read.clips),
            track_sources=tuple(read.track_sources),
            unread=read.unread,
            paces=read.paces,
            ignore=read.ignore,
            average=None if shown is None else shown.mean(axis=0).astype(np.uint8),
            warnings=tuple(read.warnings),
            failures=failures,
        )

    @property
    def summary(self) -> dict[str, Any]:
        placed, first = self.rows.dropna(subset="lat"), self.clips[0] if self.clips else None
        steps_m = placed["along_m"].diff()[~placed["after_gap"]]
        return {
            "frames": len(self.rows),
            "placed": len(placed),
            "length_m": round(float(steps_m.sum()), 1),
            "gaps": int(self.rows["after_gap"].sum()),
            "videos": len(self.clips),
            "time_offset_s": first and first.time_offset_s,
            "speed_up": first and round(first.clock.speed_up, 3),
            "hfov_deg": round(self.camera.hfov_deg, 1),
            "lens": {None: "stated", np.inf: "assumed"}.get(self.focal_error, "estimated"),
            "ignored_share": 0.0 if self.ignore is None else round(float(self.ignore.mean()), 3),
            "warnings": list(map(without_folders, self.warnings)),
        }


def _rows(read: Pass) -> pd.DataFrame:
    """A lens that is only assumed is left out, so that no reader takes it for known."""
    frames = read.frames
    rows = pd.DataFrame(
        {
            "name": [frame.name for frame in frames],
            "along_m": read.along_m,
            "after_gap": [frame.after_gap for frame in frames],
            "date": pd.to_datetime([frame.date for frame in frames]),
            "lat": [frame.lat for frame in frames],
            "lon": [frame.lon for frame in frames],
            "heading": read.headings_deg.round(1) % 360,
        }
    )
    lenses = pd.DataFrame([columns_of(one.camera) if one.lens_known else {} for one in frames])
    return rows.join(lenses.drop(columns="heading", errors="ignore"))


def _credits(source: Source, pictures: Sequence[PhotoFile]) -> pd.DataFrame:
    if not isinstance(source, Photographed):
        return pd.DataFrame()
    by_path = source.rows.set_index(source.rows["path"].map(Path))[list(CREDIT_COLUMNS)]
    credits = by_path[~by_path.index.duplicated()].loc[[one.path for one in pictures]]
    return credits.dropna(axis=1, how="all").reset_index(drop=True)


@dataclass(frozen=True)
class Drawn:
    finding: str
    summary: dict[str, Any]
    frames: pd.DataFrame


def draw(folder: OutputFolder) -> Drawn:
    record, files, root = folder.record(FramesRecord), folder.files, folder.path
    table = record.rows.drop(columns=["name", "along_m", "after_gap"])
    table.insert(0, "path", [str(picture.path) for picture in record.pictures])
    write_table(files, root / TABLE, with_routes(table, ["path"], root))
    if record.ignore is None:
        files.remove(root / MASK)
    else:
        files.write(root / MASK, encode(record.ignore * np.uint8(255), "PNG"))
    summary = record.summary
    files.write_json(root / SUMMARY, summary)
    write_page(
        files,
        "frames.html",
        drive=record,
        summary=summary,
        as_clock=as_clock,
        features=list(_features(record)),
        paces=_paces(record.paces) if len(record.paces) > 1 else None,
        ignored=_ignored(record),
        examples=_examples(record),
        failures=[(one.item, one.cause) for one in record.failures],
    )
    files.prune(root / FIGURES)
    return Drawn(
        block_text("frames.html", "finding", drive=record, summary=summary), summary, table
    )


def _features(record: FramesRecord) -> Iterator[Feature]:
    rows = record.rows
    placed = rows.assign(part=(rows["after_gap"] | rows["lat"].isna()).cumsum()).dropna(
        subset="lat"
    )
    for _, part in placed.groupby("part"):
        title = f"{part['name'].iloc[0]} to {part['name'].iloc[-1]}"
        yield from _line(part[["lat", "lon"]].to_numpy(), _FILMED, title)
    apart = np.abs(np.diff(record.unread, axis=0)).max(axis=1, initial=0) > 5e-4
    for part in np.split(record.unread, 1 + np.flatnonzero(apart)):
        yield from _line(part, _LOST, "Logged, but not filmed")
    for number, row in list(enumerate(placed.itertuples()))[:: len(placed) // _MOST_MARKERS + 1]:
        heading_deg = None if np.isnan(row.heading) else row.heading
        facts = {"date": f"{row.date:%Y-%m-%d %H:%M:%S}"} if pd.notna(row.date) else {}
        facts |= {} if heading_deg is None else {"heading": f"{heading_deg:.0f}°"}
        yield Feature(Position(row.lat, row.lon), _FRAME if number else _START, row.name, facts)


def _line(points: Array, look: Look, title: str) -> Iterator[Feature]:
    if len(points) > 1:
        line = np.column_stack([np.unwrap(points[:, 1], period=360), points[:, 0]])
        yield Feature({"type": "LineString", "coordinates": line.round(7).tolist()}, look, title)


def _paces(paces: Array) -> Figure:
    with style.drawing(3.0) as figure:
        track, picture = figure.subplots(2, sharex=True)
        track.plot(paces[:, 0], 3.6 * paces[:, 1], color=style.BLUE)
        track.set(title="The track's speed", ylabel="km/h")
        picture.plot(paces[:, 0], paces[:, 2], color=style.RED)
        picture.set(title="The picture's motion", ylabel="widths a second")
        picture.set(xlabel="Seconds of real time")
        for axes in (track, picture):
            axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        return Figure.of("speed_and_motion", figure)


def _ignored(record: FramesRecord) -> Figure | None:
    if record.ignore is None or record.average is None:
        return None
    with style.drawing(2.6, 4.2) as figure:
        axes = figure.add_subplot()
        axes.imshow(record.average)
        axes.contourf(record.ignore, [0.5, 1], colors=[style.RED], alpha=0.25)
        axes.contour(record.ignore, [0.5], colors=[style.RED], linewidths=1)
        axes.set_axis_off()
        return Figure.of("what_is_ignored", figure)


def _examples(record: FramesRecord) -> list[tuple[str, str]]:
    """The names and addresses of a few of a video's frames. They are not blurred, so not copied."""
    numbers = np.unique(np.linspace(0, len(record.pictures) - 1, _EXAMPLES).round().astype(int))
    return [
        (record.rows["name"][n], "/".join(record.pictures[n].path.parts[-3:]))
        for n in (numbers if record.clips else ())
    ]
