"""A register of assets, from a GIS layer or a table with positions."""

import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import shapely

from streetdiff.errors import InputError
from streetdiff.panel.layers import LayerSource, read_features
from streetdiff.panel.tables import (
    LAT,
    LON,
    Column,
    Table,
    header_key,
    read_table,
    without_null_island,
)
from streetdiff.wording import listed

_TABLES = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".xlsm")
_WKT = Column("wkt", aliases=("geometry", "geom", "the_geom"))
_USUAL = {
    "--inventory-id": ("asset_id", "id", "ref"),
    "--inventory-kind": ("kind", "asset_type", "type", "category", "class"),
}


@dataclass(frozen=True)
class Inventory:
    """Its series and its table share one index."""

    name: str
    ids: pd.Series
    words: pd.Series
    """What the register calls each asset's kind. Empty where it does not say."""
    shapes: pd.Series
    """Shapely geometries in longitude and latitude, or None."""
    columns: pd.DataFrame
    """All of its attributes, as they were."""


def read_inventory(
    source: LayerSource,
    id_column: str | None = None,
    kind_column: str | None = None,
    encoding: str | None = None,
) -> Inventory:
    """Columns that are not named are found by their usual names.

    A layer with no column of kinds holds one kind, and its file's name says which.
    """
    table, shapes = _features(source, [id_column, kind_column], encoding)
    if not (id_column := _column(table, id_column, "--inventory-id")):
        raise InputError(
            f"{table.name}: say which column names each asset, with --inventory-id. "
            f"Its columns are {listed(table.rows)}."
        )
    ids = table.read(Column(id_column, "id", filled=True))
    Table(table.name, ids.to_frame(id_column), table.folder).refuse_repeats(id_column)
    name = Path(table.name).name
    if kind_column := _column(table, kind_column, "--inventory-kind"):
        words = table.read(Column(kind_column)).fillna("")
    else:
        words = pd.Series(Path(name.rpartition(":")[2]).stem, ids.index)
    if shapes.isna().all():
        raise InputError(f"{table.name} gives no asset a position.")
    return Inventory(name, ids, words, shapes, table.rows.apply(_as_written))


def _features(
    source: LayerSource, named: list[str | None], encoding: str | None
) -> tuple[Table, pd.Series]:
    if isinstance(source, pd.DataFrame):
        is_layer = hasattr(type(source), "set_crs")
    else:
        is_layer = Path(os.fspath(source)).suffix.lower() not in _TABLES
    if is_layer:
        layer = read_features(source)
        return layer.table, layer.shapes
    known = [Column(name, "id") for name in dict.fromkeys(named) if name]
    table = without_null_island(read_table(source, [*known, LAT, LON, _WKT], encoding=encoding))
    rows = table.rows
    if {"lat", "lon"} <= set(rows):
        points = shapely.points((rows["lon"] + 180) % 360 - 180, rows["lat"])
        shapes = pd.Series(shapely.set_precision(points, 1e-9), rows.index)
        shapes, position = (
            shapes.where(rows[["lat", "lon"]].notna().all(axis=1), None),
            ["lat", "lon"],
        )
    elif "wkt" in rows:
        shapes, position = _drawn(table), ["wkt"]
    else:
        raise InputError(
            f"{table.name} has no positions. Give it the columns lat and lon, or save it from a "
            "GIS as a GeoPackage, which also says what other coordinates are."
        )
    return Table(table.name, rows.drop(columns=position), table.folder), shapes


def _drawn(table: Table) -> pd.Series:
    text = table.rows["wkt"].astype(object).where(table.rows["wkt"].notna(), None)
    shapes = pd.Series(shapely.force_2d(shapely.from_wkt(text, on_invalid="ignore")), text.index)
    usable = shapely.covers(shapely.box(-180, -90, 180, 90), shapes.to_numpy())
    if (bad := text.notna() & ~usable).any():
        problem = "it is no shape in longitude and latitude. Save the register as a GeoPackage."
        raise table.error(bad.idxmax(), "wkt", problem)
    return shapes


def _column(table: Table, given: str | None, flag: str) -> str | None:
    """The column of that name, whatever its case and punctuation, or else one of the usual."""
    if given in table.rows:
        return given
    by_key = {header_key(name): name for name in table.rows}
    wanted = map(header_key, [given] if given else _USUAL[flag])
    found = next((by_key[key] for key in wanted if key in by_key), None)
    if given and not found:
        raise InputError(
            f"{flag} {given}: {table.name} has no such column. It has {listed(table.rows)}."
        )
    return found


def _as_written(column: pd.Series) -> pd.Series:
    """In a type that keeps its values when rows are added. GDAL reads a blank as NaN."""
    if column.dtype.kind == "b":
        return column.astype("boolean")
    whole = column.dtype.kind == "f" and column.hasnans and (column.dropna() % 1 == 0).all()
    return column.astype("Int64") if whole or column.dtype.kind == "i" else column
