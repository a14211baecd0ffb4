"""The frames table, with one row per photograph or lost visit: read, inspected and checked."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine import running
from streetdiff.engine.progress import warn
from streetdiff.engine.stage import Failed, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.calibration import (
    MAY_BE_PANORAMA,
    MOST_PADDING,
    PROJECTIONS,
    camera_of,
    columns_of,
    why_no_camera,
)
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile, verify
from streetdiff.panel.gates import Gate, Gates, apart_m, distance_in_words, earth_centred_m
from streetdiff.panel.tables import (
    LAT,
    LON,
    STANDPOINT,
    Column,
    Table,
    TableSource,
    read_table,
    warn_of,
    without_null_island,
)

PLACE_COLUMNS = ("path", "date", "standpoint", "lat", "lon", "heading", "city", "change_point")

CAMERA_COLUMNS = (
    "projection",  # perspective, fisheye or equirectangular
    "hfov",  # Degrees across the upright photograph. `focal` wins where both are given.
    "focal",  # Pixels ÷ the longer side, with k1 and k2 as in OpenSfM.
    "k1",
    "k2",
    "pitch",  # Degrees above the horizon.
    "roll",  # Degrees clockwise, seen from behind the camera.
    "crop_left",  # The part of the sphere that a panorama holds, as shares of the whole.
    "crop_top",
    "crop_width",  # Above 1 where black padding follows the sphere.
    "crop_height",
)

ATTRIBUTION_COLUMNS = ("credit", "licence")
"""What must go with every copy of a photograph."""

CREDIT_COLUMNS = (
    *ATTRIBUTION_COLUMNS,
    "source",
    "source_id",
    "panorama_id",
    "sequence",
    "retrieved",
)

COLUMNS = PLACE_COLUMNS + CAMERA_COLUMNS + CREDIT_COLUMNS

_CAMERA = (
    Column("heading", "number", ("compass_angle", "bearing", "azimuth"), bounds=(-360, 720)),
    Column("projection", aliases=("projection_type", "camera_type")),
    Column("hfov", "number", ("fov",), bounds=(1, 360)),
    Column("focal", "number", bounds=(0, 10)),
    Column("k1", "number"),
    Column("k2", "number"),
    Column("pitch", "number", bounds=(-90, 90)),
    Column("roll", "number", bounds=(-360, 360)),
    *(Column(name, "number", bounds=(0, 1)) for name in ("crop_left", "crop_top")),
    *(Column(name, "number", bounds=(0, MOST_PADDING)) for name in ("crop_width", "crop_height")),
)
_FRAMES = (
    Column("path", "path", ("file", "filename", "image"), required=True),
    Column("date", "date", ("captured_at", "datetime"), required=True),
    STANDPOINT,
    LAT,
    LON,
    Column("view"),
    Column("city"),
    Column("change_point", "flag"),
    *_CAMERA,
    *map(Column, CREDIT_COLUMNS),
)

POSED_CAMERA_COLUMNS = tuple(column.name for column in _CAMERA)


def read_frames(
    source: TableSource, *, day_first: bool | None = None, encoding: str | None = None
) -> Table:
    """The declared columns that the table has, converted and checked."""
    table = read_table(source, _FRAMES, day_first=day_first, encoding=encoding)
    table = without_null_island(table)
    settle_cameras(table)
    rows = table.rows
    if ("lat" in rows) != ("lon" in rows):
        raise InputError(f"{table.name} has only one of the columns lat and lon. Add the other.")
    if not is_labelled(table.name, rows):
        rows = rows.drop(columns="change_point", errors="ignore")
    return replace(table, rows=rows[[column.name for column in _FRAMES if column.name in rows]])


def is_labelled(name: str, rows: pd.DataFrame) -> bool:
    """Whether a table has change points. Raises InputError if its blanks are ambiguous."""
    if "change_point" not in rows or rows["change_point"].isna().all():
        return False
    if rows["change_point"].all() and rows["change_point"].hasnans:
        raise InputError(
            f"{name}, column change_point: it holds only ones and blanks. Does a blank mean no "
            "change, or that nobody knows? Write 0 where nothing changed, or remove the column."
        )
    return True


def camera_columns(prefix: str) -> list[Column]:
    """`heading` and the camera columns, for a table that holds several cameras in a row."""
    return [replace(column, name=prefix + column.name, aliases=()) for column in _CAMERA]


def settle_cameras(table: Table, prefix: str = "") -> None:
    """Give each projection its one name, and refuse a camera that cannot exist."""
    name = f"{prefix}projection"
    stated = table.rows.reindex(columns=[name, f"{prefix}hfov"])
    written, hfov = stated[name].astype("str"), stated[f"{prefix}hfov"]
    projection = written.str.lower().map(PROJECTIONS)
    if (unknown := written.notna() & projection.isna()).any():
        row = unknown.idxmax()
        problem = f'"{written[row]}" is not perspective, fisheye or equirectangular.'
        raise table.error(row, name, problem)
    perspective = (projection == "perspective") | (projection.isna() & (hfov != 360))
    if (too_wide := perspective & (hfov >= 180)).any():
        row = too_wide.idxmax()
        problem = f"a perspective camera cannot span {hfov[row]:g}°. Set {name} for this row."
        raise table.error(row, f"{prefix}hfov", problem)
    if name in table.rows:
        table.rows[name] = projection


def is_panorama(frames: pd.DataFrame) -> pd.Series:
    stated = frames.reindex(columns=["projection", "hfov"])
    return stated["projection"].isin(["equirectangular", "spherical"]) | stated["hfov"].isin([360])


# What each photograph's own file says

_READING = 2
"""Raise it when tags are read in another way. No paid reply depends on it."""
_NAME_SLACK = timedelta(days=200)
"""A name that gives only a year stands for its middle."""


@dataclass(frozen=True)
class _File:
    row: int
    picture: PhotoFile
    stated: Mapping[str, Any]


@dataclass(frozen=True)
class _Findings:
    camera: Camera | None
    date: datetime | None
    lat: float | None
    lon: float | None
    heading: float | None
    doubts: dict[str, str]


class _Inspect(Stage[_File, _Findings]):
    title = "Reading photographs"
    value_type = _Findings

    def key(self, item: _File) -> str:
        return content_key("inspect", _READING, item.picture.digest, item.stated)

    def __call__(self, item: _File) -> _Findings:
        verify(item.picture.path)
        tags, camera = read_metadata(item.picture.path), camera_of(item.picture, item.stated)
        doubts = {name: text for name, text in tags.doubts.items() if name != "focal"}
        if camera is None and (cause := why_no_camera(tags, item.stated)):
            doubts["focal"] = cause
        date, lat, lon, heading = map(tags.columns.get, ("date", "lat", "lon", "heading"))
        return _Findings(camera, date, lat, lon, heading, doubts)


def warn_of_photographs(doubts: Sequence[tuple[str, str]]) -> None:
    """From each one's name and doubt. A set of wide strips gets one warning."""
    if wide := next((name for name, text in doubts if text == MAY_BE_PANORAMA), None):
        warn(f"{wide}, like any other as wide: {MAY_BE_PANORAMA}")
    warn_of(f"{name}: {text}" for name, text in doubts if text != MAY_BE_PANORAMA)


def inspected(
    frames: pd.DataFrame, store: Store, *, use_tags: bool, digests: Mapping[str, str] = {}
) -> pd.DataFrame:
    """`frames` with each `camera`, and with a `gate` and `reason` where the file is unusable.

    With `use_tags`, a file's own date and position replace those in `frames`, unless its name
    gives an earlier date. Doubtful tags get a warning if they are used. Each readable file also
    gets its `digest`. Those whose paths are in `digests` are not hashed again.
    """
    present = frames.loc[frames["path"].notna(), ["path", *POSED_CAMERA_COLUMNS]]

    def file(row: int, path: str, *cells: Any) -> _File:
        stated = zip(POSED_CAMERA_COLUMNS, cells, strict=True)
        picture = PhotoFile(Path(path), known_digest=digests.get(path))
        return _File(row, picture, {name: v for name, v in stated if pd.notna(v)})

    learnt: dict[int, dict[str, Any]] = {}
    doubts: list[tuple[str, str]] = []
    disputed: dict[int, str] = {}
    files = (file(*row) for row in present.itertuples())
    for outcome in running.run(_Inspect(), files, store, total=len(present)):
        if isinstance(outcome, Failed):
            learnt[outcome.item.row] = {"gate": str(Gate.FILE), "reason": outcome.cause}
            continue
        found, item = outcome.value, outcome.item
        columns: dict[str, Any] = {"camera": found.camera, "digest": item.picture.digest}
        columns |= columns_of(found.camera) if found.camera else item.stated
        if found.heading is None or not found.camera:
            columns["heading"] = item.stated.get("heading", found.heading)
        about = {name: text for name, text in found.doubts.items() if use_tags or name == "focal"}
        if use_tags:
            columns |= {"date": found.date, "lat": found.lat, "lon": found.lon}
            named = frames.at[item.row, "date"]
            if found.date and pd.notna(named) and abs(named - found.date) > _NAME_SLACK:
                both = f"its name says {named:%Y-%m} and its tags say {found.date:%Y-%m}."
                # A later name is that of an export. Under an earlier one, the tags may be a scan's.
                if named < found.date and str(named.year) in item.picture.path.stem:
                    disputed[item.row] = f"{both} Correct one, or date it in a frames table"
                    about["date"] = f"{both} It is taken to have no date."
                about.setdefault("date", f"{both} The tags are used.")
        doubts += ((item.picture.name, text) for text in about.values())
        learnt[item.row] = columns
    warn_of_photographs(sorted(doubts))
    new = pd.DataFrame.from_dict(learnt, orient="index").dropna(axis=1, how="all")
    new = new.reindex(frames.index)
    frames = frames.assign(digest=None)
    frames = frames.assign(
        **{name: new[name].where(new[name].notna(), frames[name]) for name in new}
    )
    for row, reason in disputed.items():
        frames.loc[row, ["date", "reason"]] = pd.NaT, reason
    return frames


def digests_in(frames: pd.DataFrame) -> dict[str, str]:
    """By path, those that `inspected` found."""
    known = frames.reindex(columns=["path", "digest"]).dropna()
    return dict(zip(known["path"], known["digest"], strict=True))


def photo_files(frames: pd.DataFrame) -> list[PhotoFile]:
    """One for each row that was `inspected`."""
    digests = digests_in(frames)
    return [PhotoFile(Path(path), known_digest=digests.get(path)) for path in frames["path"]]


# Rows that can be read, but cannot be what they say

FAR_APART_M = 50
"""More than two phones' GPS tags differ at one spot, even between tall buildings."""


def strays(rows: pd.DataFrame, limit_m: float = FAR_APART_M) -> pd.Series:
    """Why each row that is not where the most of its standpoint's rows are cannot be used.

    Where no place has more than half of them, nobody can tell which is meant, and all are strays.
    """
    placed = rows.reindex(columns=["standpoint", "lat", "lon"]).dropna()
    if placed.empty:
        return pd.Series(dtype="str")
    standpoint = pd.Series(pd.factorize(placed["standpoint"])[0], placed.index)
    at = pd.DataFrame(earth_centred_m(placed), placed.index)
    off_middle = (at - at.groupby(standpoint).transform("median")).pow(2).sum(axis=1)
    central = off_middle.groupby(standpoint).transform("idxmin")
    distance_m = apart_m(placed, placed.loc[central])
    far = distance_m > limit_m
    stray = far | (far.groupby(standpoint).transform("mean") >= 0.5)
    spread_m = distance_m.groupby(standpoint).transform("max")[stray]
    return spread_m.map(
        lambda m: f"its standpoint's name is shared by places {distance_in_words(m)} apart"
    ).astype("str")


def without_strays(frames: pd.DataFrame, gates: Gates) -> pd.DataFrame:
    """`frames`, with a gate on those that their standpoint's name would pair with another place."""
    reasons = strays(frames[frames["gate"].isna()], max(FAR_APART_M, gates.max_distance_m))
    warn_of(f"{frames['path'][row]} is set aside: {why}." for row, why in reasons.items())
    gate = frames["gate"].mask(frames.index.isin(reasons.index), str(Gate.DISTANCE))
    return frames.assign(gate=gate, reason=reasons.reindex(frames.index).fillna(frames["reason"]))


def check_standpoints(table: Table) -> None:
    """Refuse a standpoint that is in two cities."""
    rows = table.rows.reindex(columns=["standpoint", "city"])
    if conflict := _first_conflict(rows, "standpoint"):
        first, row = conflict
        standpoint, city = rows.loc[row]
        problem = (
            f'standpoint "{standpoint}" has "{city}" here and "{rows["city"][first]}" in row '
            f"{first}. Give a standpoint one city, and different places different names."
        )
        raise table.error(row, "city", problem)


def check_paths(table: Table) -> None:
    """Refuse one file that is listed for two visits, which would show a street that never moves."""
    listed = table.rows[["path", "date"]]
    if conflict := _first_conflict(listed, "path"):
        first, row = conflict
        path, date = listed.loc[row]
        problem = (
            f"{path} is dated {date:%Y-%m-%d} here and {listed['date'][first]:%Y-%m-%d} in row "
            f"{first}. One photograph has one date: correct the path or the date."
        )
        raise table.error(row, "path", problem)


def _first_conflict(rows: pd.DataFrame, key: str) -> tuple[int, int] | None:
    """The numbers of the first two complete rows that share their `key` and differ otherwise."""
    keys = rows.dropna().drop_duplicates()[key]
    if not (again := keys.duplicated()).any():
        return None
    row = again.idxmax()
    return (keys == keys[row]).idxmax(), row
