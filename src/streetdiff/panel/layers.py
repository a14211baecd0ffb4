"""GIS layers: areas of the map, and the change labels that a known intervention gives."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from streetdiff.errors import InputError
from streetdiff.panel.cells import CellError, as_dates
from streetdiff.panel.scores import Scores


def read_polygons(source: Path | Mapping[str, Any]) -> Any:
    """The union of the polygons in a GeoJSON file or mapping, in longitude and latitude."""
    name = str(source) if isinstance(source, Path) else "The area"
    try:
        geojson = json.loads(source.read_bytes()) if isinstance(source, Path) else source
        shape = shapely.union_all([shapely.make_valid(polygon) for polygon in _polygons(geojson)])
    except OSError as error:
        raise InputError(f"{name} cannot be read as a GeoJSON file: {error.strerror}.") from None
    except (AttributeError, KeyError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{name} is not GeoJSON: {error}.") from None
    if not shape.area:
        raise InputError(f"{name} holds no polygon. Draw one round the streets that you mean.")
    if not shapely.box(-180, -90, 180, 90).covers(shape):
        raise InputError(
            f"{name} has coordinates that are not longitude and latitude, in that order. "
            "Export it in WGS 84 (EPSG:4326)."
        )
    return shape


def _polygons(geojson: Mapping[str, Any]) -> Iterator[Any]:
    if geojson.get("type") in ("Polygon", "MultiPolygon"):
        yield shapely.geometry.shape(geojson)
    members = (
        *geojson.get("features", ()),
        *geojson.get("geometries", ()),
        geojson.get("geometry"),
    )
    for member in filter(None, members):
        yield from _polygons(member)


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
