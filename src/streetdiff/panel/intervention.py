"""Labels from a known intervention: inside its area is change, outside is control."""

from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from streetdiff.errors import InputError
from streetdiff.panel.cells import CellError
from streetdiff.panel.dates import as_dates
from streetdiff.panel.polygons import read_polygons
from streetdiff.panel.scores import Scores


def read_since(since: str | date, day_first: bool | None) -> pd.Timestamp:
    try:
        moment = as_dates(pd.Series([str(since)]), day_first)[0]
    except CellError as error:
        raise InputError(f"--since: {error}") from None
    if pd.isna(moment):
        raise InputError(f'--since: "{since}" is not a usable date. Write it as 2019-03-04.')
    return moment


def label_intervention(scores: Scores, area_path: Path, since: pd.Timestamp) -> Scores:
    """Replace the labels, marking the first visit from `since` on at each standpoint inside."""
    table, rows = scores.table, scores.table.rows
    if not {"lat", "lon"} <= set(rows):
        raise InputError(f"{table.name} needs the columns lat and lon for --treated.")
    standpoint = rows["standpoint"]
    position = rows[["lon", "lat"]].groupby(standpoint).transform("first")
    lon = (position["lon"] + 180) % 360 - 180
    inside = shapely.intersects_xy(read_polygons(area_path), lon, position["lat"])
    if not np.any(inside):
        raise InputError(
            f"No standpoint of {table.name} lies inside {area_path}. "
            "GeoJSON gives longitude first, then latitude."
        )
    first_visit = rows["date"].groupby(standpoint).transform("min")
    first_after = rows["date"].where(rows["date"] >= since).groupby(standpoint).transform("min")
    if not (inside & (first_after > first_visit)).any():
        raise InputError(
            f"No standpoint inside {area_path} was visited both before and after {since:%Y-%m-%d}."
        )
    # A label on the first visit spans no transition, but keeps a standpoint that is inside and
    # has no later visit out of the controls.
    labels = inside & (rows["date"] == first_after.fillna(first_visit))
    labels = labels.astype("boolean").mask(position.isna().any(axis=1))
    note = f"Labels come from {area_path.name} and the date {since:%Y-%m-%d}"
    note += ", in place of the table's own." if "change_point" in rows else "."
    relabelled = replace(table, rows=rows.assign(change_point=labels))
    return replace(scores, table=relabelled, notes=(*scores.notes, note))
