"""ZenSVI's download folders: an index of ids beside batches of images named after them."""

from pathlib import Path

import pandas as pd
from PIL import Image

from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.loading import reading
from streetdiff.panel.tables import Column, read_table
from streetdiff.sources import mapillary_fields, streetview
from streetdiff.sources.on_disk import PLACE, paths_by_id
from streetdiff.sources.records import from_epoch_ms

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
        heading=listed["compass_angle"].map(mapillary_fields.heading_deg).astype(float),
        projection=listed["is_pano"].map({True: "equirectangular"}),
        credit=[mapillary_fields.credit(None, creator) for creator in creators],
        licence=mapillary_fields.LICENCE,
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
