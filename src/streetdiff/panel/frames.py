"""The frames table: one row per photograph, or per lost visit."""

from dataclasses import replace

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.imagery.calibration import PROJECTIONS
from streetdiff.panel.tables import LAT, LON, Column, Table, TableSource, read_table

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
    "crop_width",
    "crop_height",
)

CREDIT_COLUMNS = (
    "credit",
    "licence",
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
    *(Column(name, "number", bounds=(0, 1)) for name in CAMERA_COLUMNS if name.startswith("crop")),
)
_FRAMES = (
    Column("path", "path", ("file", "filename", "image"), required=True),
    Column("date", "date", ("captured_at", "datetime"), required=True),
    Column("standpoint"),
    LAT,
    LON,
    Column("view"),
    Column("city"),
    Column("change_point", "flag"),
    *_CAMERA,
    *map(Column, CREDIT_COLUMNS),
)

POSED_CAMERA_COLUMNS = tuple(column.name for column in _CAMERA)


def read_frames(source: TableSource, *, day_first: bool | None = None) -> Table:
    """The declared columns that the table has, converted and checked."""
    table = read_table(source, _FRAMES, day_first=day_first)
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
