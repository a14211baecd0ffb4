"""Other tools' downloads, read as frames: Global Streetscapes' tables and ZenSVI's folders."""

import ast
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from streetdiff.engine.progress import track
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.metadata import WIDEST_FRAME, read_metadata, same_aspect
from streetdiff.imagery.pictures import image_files, reading
from streetdiff.panel.tables import LAT, LON, Column, read_table
from streetdiff.sources import mapillary, streetview
from streetdiff.sources.mapillary import LICENCE, ImageFields
from streetdiff.sources.search import Record, Sieve, as_rows, believable


def _literal(cell: str | None) -> Any:
    """Lists and mappings are written as Python prints them."""
    try:
        return ast.literal_eval(cell or "None")
    except (SyntaxError, TypeError, ValueError):
        return None


def _as_dicts(rows: pd.DataFrame) -> list[dict[str, Any]]:
    """With None for each blank."""
    return list(rows.astype(object).where(rows.notna(), None).to_dict("records"))


def paths_by_id(folder: Path) -> dict[str, str]:
    return {path.stem: str(path.absolute()) for path in image_files(folder)}


def _are_images(paths: pd.Series) -> pd.Series:
    """Judged by each file's opening bytes, since its suffix may be wrong."""

    def opens(path: str) -> bool:
        try:
            with reading(Path(path)), Image.open(path):
                return True
        except ItemError:
            return False

    opened = [opens(path) for path in track(paths, "Checking photographs", len(paths))]
    return pd.Series(opened, paths.index, dtype=bool)


def usable(rows: pd.DataFrame, sieve: Sieve) -> pd.DataFrame:
    """The rows that have an image, a position and a date. Raises InputError if none has."""
    rows = sieve.keep(rows, rows["path"].notna(), "no image file")
    rows = sieve.placed_and_dated(rows)
    rows = sieve.keep(rows, ~rows["path"].duplicated(), "listed twice")
    rows = sieve.keep(rows, _are_images(rows["path"]), "the file is not an image")
    if rows.empty:
        raise InputError(f"There is nothing to import. {sieve.sentence}")
    return rows


# Global Streetscapes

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


def read_streetscapes(
    folder: Path, uuids: Collection[str], encoding: str | None = None
) -> pd.DataFrame:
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
    return as_rows(map(_streetscapes_record, _as_dicts(listed))).assign(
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


def _streetscapes_record(row: Mapping[str, Any]) -> Record:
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


# ZenSVI, whose downloads are from Street View, Mapillary or KartaView

MAPILLARY_DETAILS = "pids_urls.csv"
KARTAVIEW_LICENCE = "CC-BY-SA-4.0"

_PLACE = (replace(LAT, required=True), replace(LON, required=True))
_STREET_VIEW_COLUMNS = (
    Column("panoid", required=True),
    Column("year", "number", required=True),
    Column("month", "number", required=True, bounds=(1, 12)),
    *_PLACE,
)
_MAPILLARY_COLUMNS = (
    Column("id", required=True),
    Column("captured_at", "number", required=True),
    Column("compass_angle", "number"),
    Column("is_pano", "flag"),
    Column("creator_id"),
    Column("sequence_id"),
    *_PLACE,
)
_KARTAVIEW_COLUMNS = (
    Column("id", required=True),
    Column("shotDate", "date", required=True),
    Column("heading", "number"),
    Column("is_pano", "flag"),
    Column("userId"),
    Column("sequenceId"),
    *_PLACE,
)
_LITERALS = ("camera_parameters", "computed_geometry", "computed_rotation", "creator")
_DETAILS = (
    Column("id", required=True),
    *map(Column, ("camera_type", *_LITERALS)),
    *(Column(name, "number") for name in ("computed_compass_angle", "exif_orientation")),
    *(Column(name, "number") for name in ("width", "height")),
)


def read_zensvi(folder: Path, encoding: str | None = None) -> pd.DataFrame:
    """A row for each id in any index. `path` is blank where there is no image."""
    readers = {
        "gsv_pids.csv": _street_view_rows,
        "mly_pids.csv": _mapillary_rows,
        "kv_pids.csv": _kartaview_rows,
    }
    found = [
        read(folder / name, encoding) for name, read in readers.items() if (folder / name).exists()
    ]
    if not found:
        raise InputError(
            f"{folder} has neither {' nor '.join(readers)}. "
            "Give the folder that ZenSVI downloaded into."
        )
    return _with_halves(pd.concat(found, ignore_index=True))


def _street_view_rows(index: Path, encoding: str | None) -> pd.DataFrame:
    listed = read_table(index, _STREET_VIEW_COLUMNS, encoding=encoding).rows
    return listed[["lat", "lon"]].assign(
        path=listed["panoid"].map(paths_by_id(index.parent / "gsv_panorama")),
        date=pd.to_datetime(listed[["year", "month"]].assign(day=1), errors="coerce"),
        projection="equirectangular",
        credit="Google",
        licence=streetview.LICENCE,
        source="streetview",
        source_id=listed["panoid"],
        panorama_id=listed["panoid"],
    )


def _mapillary_rows(index: Path, encoding: str | None) -> pd.DataFrame:
    listed = _read(index, _MAPILLARY_COLUMNS, encoding)
    details = pd.DataFrame(columns=[column.name for column in _DETAILS])
    if (index.parent / MAPILLARY_DETAILS).exists():
        details = _read(index.parent / MAPILLARY_DETAILS, _DETAILS, encoding)
    listed = listed.join(details.dropna(subset="id").drop_duplicates("id").set_index("id"), on="id")
    width, height = (listed[side].astype(float).to_numpy() for side in ("width", "height"))
    return as_rows(map(_mapillary_record, _as_dicts(listed))).assign(
        path=listed["id"].map(paths_by_id(index.parent / "mly_svi")).to_numpy(),
        source="mapillary",
        whole_aspect=width / height.clip(min=1),
    )


def _mapillary_record(row: Mapping[str, Any]) -> Record:
    literals = {name: _literal(row[name]) for name in _LITERALS}
    fields = {
        "geometry": {"coordinates": [row["lon"], row["lat"]]},
        "camera_type": row["camera_type"] or ("spherical" if row["is_pano"] else None),
        "creator": literals["creator"] or {"id": row["creator_id"]},
        "sequence": row["sequence_id"],
    }
    return ImageFields.model_validate({**row, **literals, **fields}).record()


def _kartaview_rows(index: Path, encoding: str | None) -> pd.DataFrame:
    listed = _read(index, _KARTAVIEW_COLUMNS, encoding)
    return listed[["lat", "lon"]].assign(
        path=listed["id"].map(paths_by_id(index.parent / "kv_svi")),
        date=pd.to_datetime(listed["shotDate"].map(believable, na_action="ignore")),
        heading=listed["heading"].map(mapillary.heading_deg).astype(float),
        projection=listed["is_pano"].map({True: "equirectangular"}),
        credit=("user " + listed["userId"] + ", KartaView").fillna("KartaView contributors"),
        licence=KARTAVIEW_LICENCE,
        source="kartaview",
        source_id=listed["id"],
        sequence=listed["sequenceId"],
    )


def _read(index: Path, columns: tuple[Column, ...], encoding: str | None) -> pd.DataFrame:
    """With every column. pandas writes a column of ids with a blank in it as floats."""
    rows = read_table(index, columns, encoding=encoding).rows.reindex(
        columns=[column.name for column in columns]
    )
    ids = (name for name in rows if name.casefold().endswith("id"))
    return rows.assign(**{name: rows[name].astype("str").str.removesuffix(".0") for name in ids})


def _with_halves(rows: pd.DataFrame) -> pd.DataFrame:
    """ZenSVI's `cropped=True` keeps the top half of every image, whatever its source.

    Half a flat photograph has its lens's axis on its lower edge, which no camera here describes.
    """
    aspect = rows["path"].map(_aspect, na_action="ignore").astype(float)
    whole = rows.reindex(columns=["whole_aspect"])["whole_aspect"]
    # The stated size is the sensor's, so a photograph that was turned upright has its inverse.
    as_stated, doubled = (
        pd.Series(map(same_aspect, aspect / times, whole), rows.index)
        | pd.Series(map(same_aspect, aspect / times, 1 / whole), rows.index)
        for times in (1, 2)
    )
    panorama = rows["projection"] == "equirectangular"
    top_half = panorama & (aspect > 3)
    flat_half = ~panorama & ~as_stated & (doubled | (aspect > WIDEST_FRAME))
    lens = rows.filter(["focal", "k1", "k2", "pitch", "roll"])
    return rows.assign(
        **lens.mask(flat_half, axis=0),
        crop_top=top_half.map({True: 0.0}),
        crop_height=top_half.map({True: 0.5}),
    )


def _aspect(path: str) -> float | None:
    try:
        width, height = read_metadata(Path(path)).size
    except ItemError:
        return None
    return width / height
