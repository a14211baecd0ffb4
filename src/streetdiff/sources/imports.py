"""Other tools' downloads: what their readers share, and Global Streetscapes' tables."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from streetdiff.engine.progress import track
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import image_files, reading
from streetdiff.panel.tables import LAT, LON, Column, read_table
from streetdiff.sources.mapillary import LICENCE, ImageFields
from streetdiff.sources.records import Record, as_rows, believable


def literal(cell: str | None) -> Any:
    """Lists and mappings are written as Python prints them."""
    try:
        return ast.literal_eval(cell or "None")
    except (SyntaxError, TypeError, ValueError):
        return None


def paths_by_id(folder: Path) -> dict[str, str]:
    return {path.stem: str(path.absolute()) for path in image_files(folder)}


def are_images(paths: pd.Series) -> pd.Series:
    """Judged by each file's opening bytes, since its suffix may be wrong."""

    def opens(path: str) -> bool:
        try:
            with reading(Path(path)), Image.open(path):
                return True
        except ItemError:
            return False

    opened = [opens(path) for path in track(paths, "Checking photographs", len(paths))]
    return pd.Series(opened, paths.index, dtype=bool)


CONDITIONS = ("weather", "glare", "reflection", "quality", "lighting_condition", "view_direction")

WHOLE_TABLE_BYTES = 200_000_000
"""A larger table is one of the published ones, of ten million rows, and is read in pieces."""

_TABLES = ("metadata", "simplemaps", "contextual", "visual")
"""What the useful tables' names contain. Where two have a column, the later one wins."""

_COLUMNS = (
    Column("uuid", required=True),
    Column("source"),
    Column("orig_id"),
    LAT,
    LON,
    Column("datetime_local", "date"),
    Column("heading", "number"),
    Column("projection_type"),
    Column("hFoV", "number"),
    Column("sequence_id", aliases=("mly_sequenceId",)),
    Column("city"),
    Column("mly_is_pano", "flag"),
    Column("mly_camera_parameters"),
    Column("mly_computed_compass_angle", "number"),
    Column("mly_computed_geometry", aliases=("mly_computed_geometry.coordinates",)),
    Column("mly_computed_rotation"),
    Column("mly_exif_orientation", "number"),
    Column("mly_creator_username"),
    *map(Column, CONDITIONS),
)
_NAMES = [column.name for column in _COLUMNS]


def read_tables(folder: Path, uuids: Collection[str], encoding: str | None = None) -> pd.DataFrame:
    """A row for each of `uuids`, in the columns of a frames table and of CONDITIONS."""
    joined = pd.DataFrame(
        index=pd.Index(sorted(uuids), name="uuid"), columns=_NAMES[1:], dtype=object
    )
    headers: set[str] = set()
    for path in _tables_in(folder):
        rows = _rows_about(joined.index, path, encoding)
        joined.update(rows.astype(object))
        headers.update(rows.columns)
    if missing := [name for name in ("lat", "lon", "datetime_local") if name not in headers]:
        raise InputError(
            f"No table in {folder} has the column {missing[0]}. "
            "Put Global Streetscapes' metadata_common_attributes.csv there."
        )
    listed = joined.reset_index()
    cells = listed.astype(object).where(listed.notna(), None).to_dict("records")
    return as_rows(map(_record, cells)).assign(
        source=listed["source"].map(str.lower, na_action="ignore"),
        listed=joined.notna().any(axis=1).to_numpy(),
        **listed[["uuid", "city", *CONDITIONS]],
    )


def _rows_about(uuids: pd.Index, path: Path, encoding: str | None) -> pd.DataFrame:
    """Only these rows are converted, so a bad cell among millions of others does no harm."""
    source = _excerpt(path, uuids) if path.stat().st_size > WHOLE_TABLE_BYTES else path
    if isinstance(source, pd.DataFrame) and source.empty:
        return source.set_index("uuid")
    table = read_table(
        source, [replace(column, kind="text") for column in _COLUMNS], encoding=encoding
    )
    table = replace(table, rows=table.rows[table.rows["uuid"].isin(uuids)].drop_duplicates("uuid"))
    cells = {column.name: table.read(column) for column in _COLUMNS if column.name in table.rows}
    return pd.DataFrame(cells).set_index("uuid")


def _excerpt(path: Path, uuids: pd.Index) -> pd.DataFrame:
    try:
        if path.suffix == ".parquet":
            return pd.read_parquet(path, filters=[("uuid", "in", list(uuids))])
        with pd.read_csv(path, dtype="str", chunksize=100_000) as chunks:
            return pd.concat(chunk[chunk["uuid"].isin(uuids)] for chunk in chunks)
    except (KeyError, ValueError) as error:
        raise InputError(f"{path} is not as it was published ({error}). Fetch it again.") from None


def _tables_in(folder: Path) -> list[Path]:
    tables = sorted(path for kind in ("csv", "parquet") for path in folder.rglob(f"[!.]*.{kind}"))
    return [path for word in _TABLES for path in tables if word in path.stem.lower()]


def _record(row: Mapping[str, Any]) -> Record:
    refined = literal(row["mly_computed_geometry"])
    flat_or_round = "spherical" if row["mly_is_pano"] else "perspective"
    record = ImageFields.model_validate(
        {
            "id": (row["orig_id"] or row["uuid"]).removesuffix(".0"),
            "geometry": {"coordinates": [row["lon"], row["lat"]]},
            "computed_geometry": refined if isinstance(refined, dict) else {"coordinates": refined},
            "compass_angle": row["heading"],
            "computed_compass_angle": row["mly_computed_compass_angle"],
            "computed_rotation": literal(row["mly_computed_rotation"]),
            "camera_type": row["projection_type"]
            or (None if row["mly_is_pano"] is None else flat_or_round),
            "camera_parameters": literal(row["mly_camera_parameters"]),
            "exif_orientation": row["mly_exif_orientation"],
            "sequence": row["sequence_id"],
        }
    ).record()
    # Mapillary's hFoV ignores distortion, so it serves only where the lens is not given.
    lens_unknown = record.focal is None and record.projection != "equirectangular"
    credits = (row["mly_creator_username"], row["source"], "Global Streetscapes")
    return replace(
        record,
        date=believable(row["datetime_local"]),
        hfov=row["hFoV"] if lens_unknown and 1 <= (row["hFoV"] or 0) < 180 else None,
        credit=", ".join(filter(None, credits)),
        licence=LICENCE,
    )
