"""Other tools' downloads: ZenSVI's folders, and Global Streetscapes' tables."""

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
from streetdiff.sources import mapillary, streetview
from streetdiff.sources.mapillary import LICENCE, ImageFields
from streetdiff.sources.records import Record, as_rows, believable, from_epoch_ms

PLACE = (replace(LAT, required=True), replace(LON, required=True))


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


STREET_VIEW_INDEX = "gsv_pids.csv"
MAPILLARY_INDEX = "mly_pids.csv"

_STREET_VIEW_COLUMNS = (
    Column("panoid", required=True),
    Column("year", "number", required=True),
    Column("month", "number", required=True, bounds=(1, 12)),
    *PLACE,
)
_MAPILLARY_COLUMNS = (
    Column("id", required=True),
    Column("captured_at", "number", required=True),
    Column("compass_angle", "number"),
    Column("is_pano", "flag"),
    Column("creator_id"),
    Column("sequence_id"),
    *PLACE,
)


def read_download(folder: Path) -> pd.DataFrame:
    """A row for each id in either index. `path` is blank where there is no image."""
    readers = {STREET_VIEW_INDEX: _street_view_rows, MAPILLARY_INDEX: _mapillary_rows}
    found = [read(folder / name) for name, read in readers.items() if (folder / name).exists()]
    if not found:
        raise InputError(
            f"{folder} has neither {STREET_VIEW_INDEX} nor {MAPILLARY_INDEX}. "
            "Give the folder that ZenSVI downloaded into."
        )
    return pd.concat(found, ignore_index=True)


def _street_view_rows(index: Path) -> pd.DataFrame:
    listed = read_table(index, _STREET_VIEW_COLUMNS).rows
    path = listed["panoid"].map(paths_by_id(index.parent / "gsv_panorama"))
    top_half = path.map(_is_top_half, na_action="ignore").isin([True])
    return listed[["lat", "lon"]].assign(
        path=path,
        date=pd.to_datetime(listed[["year", "month"]].assign(day=1), errors="coerce"),
        projection="equirectangular",
        crop_top=top_half.map({True: 0.0}),
        crop_height=top_half.map({True: 0.5}),
        credit="Google",
        licence=streetview.LICENCE,
        source="streetview",
        source_id=listed["panoid"],
        panorama_id=listed["panoid"],
    )


def _mapillary_rows(index: Path) -> pd.DataFrame:
    listed = read_table(index, _MAPILLARY_COLUMNS).rows
    listed = listed.reindex(columns=[column.name for column in _MAPILLARY_COLUMNS])
    ids, creators = _as_id(listed["id"]), _as_id(listed["creator_id"]).fillna("")
    return listed[["lat", "lon"]].assign(
        path=ids.map(paths_by_id(index.parent / "mly_svi")),
        date=pd.to_datetime(listed["captured_at"].map(from_epoch_ms)),
        heading=listed["compass_angle"].map(mapillary.heading_deg).astype(float),
        projection=listed["is_pano"].map({True: "equirectangular"}),
        credit=[mapillary.credit(None, creator) for creator in creators],
        licence=mapillary.LICENCE,
        source="mapillary",
        source_id=ids,
        sequence=listed["sequence_id"],
    )


def _as_id(cells: pd.Series) -> pd.Series:
    """pandas writes a column of integers with a blank in it as floats."""
    return cells.astype("str").str.removesuffix(".0").mask(cells.isna())


def _is_top_half(path: str) -> bool:
    """ZenSVI's `cropped=True` leaves a panorama four times as wide as it is high."""
    try:
        with reading(Path(path)), Image.open(path) as image:
            return image.width > 3 * image.height
    except ItemError:
        return False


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


def read_tables(folder: Path, uuids: Collection[str]) -> pd.DataFrame:
    """A row for each of `uuids`, in the columns of a frames table and of CONDITIONS."""
    joined = pd.DataFrame(
        index=pd.Index(sorted(uuids), name="uuid"), columns=_NAMES[1:], dtype=object
    )
    headers: set[str] = set()
    for path in _tables_in(folder):
        rows = _rows_about(joined.index, path)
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


def _rows_about(uuids: pd.Index, path: Path) -> pd.DataFrame:
    """Only these rows are converted, so a bad cell among millions of others does no harm."""
    source = _excerpt(path, uuids) if path.stat().st_size > WHOLE_TABLE_BYTES else path
    if isinstance(source, pd.DataFrame) and source.empty:
        return source.set_index("uuid")
    table = read_table(source, [replace(column, kind="text") for column in _COLUMNS])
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
    refined = _literal(row["mly_computed_geometry"])
    flat_or_round = "spherical" if row["mly_is_pano"] else "perspective"
    record = ImageFields.model_validate(
        {
            "id": (row["orig_id"] or row["uuid"]).removesuffix(".0"),
            "geometry": {"coordinates": [row["lon"], row["lat"]]},
            "computed_geometry": refined if isinstance(refined, dict) else {"coordinates": refined},
            "compass_angle": row["heading"],
            "computed_compass_angle": row["mly_computed_compass_angle"],
            "computed_rotation": _literal(row["mly_computed_rotation"]),
            "camera_type": row["projection_type"]
            or (None if row["mly_is_pano"] is None else flat_or_round),
            "camera_parameters": _literal(row["mly_camera_parameters"]),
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


def _literal(cell: str | None) -> Any:
    """Lists and mappings are written as Python prints them."""
    try:
        return ast.literal_eval(cell or "None")
    except (SyntaxError, TypeError, ValueError):
        return None
