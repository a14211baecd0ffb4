"""ZenSVI's folders of Street View, Mapillary and KartaView downloads."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.metadata import WIDEST_FRAME, read_metadata, same_aspect
from streetdiff.panel.tables import LAT, LON, Column, read_table
from streetdiff.sources import mapillary, streetview
from streetdiff.sources.imports import literal, paths_by_id
from streetdiff.sources.mapillary import ImageFields
from streetdiff.sources.records import Record, as_rows, believable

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


def read_download(folder: Path, encoding: str | None = None) -> pd.DataFrame:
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
    cells = listed.astype(object).where(listed.notna(), None).to_dict("records")
    width, height = (listed[side].astype(float).to_numpy() for side in ("width", "height"))
    return as_rows(map(_mapillary_record, cells)).assign(
        path=listed["id"].map(paths_by_id(index.parent / "mly_svi")).to_numpy(),
        source="mapillary",
        whole_aspect=width / height.clip(min=1),
    )


def _mapillary_record(row: Mapping[str, Any]) -> Record:
    literals = {name: literal(row[name]) for name in _LITERALS}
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
