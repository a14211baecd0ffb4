"""Scores as other tools lay them out: in long form, or as a GIS layer of points."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import pandas as pd
import shapely

from streetdiff.errors import InputError
from streetdiff.panel.cells import as_text
from streetdiff.panel.layers import read_features
from streetdiff.panel.tables import Column, Table, TableSource, header_key, read_table

_LAYER_SUFFIXES = (".gpkg", ".shp", ".geojson")
_GEOMETRY = ("geometry", "geom")
_NAME_HEADERS = ("dimension", "variable", "attribute", "question", "measure", "metric", "indicator")
_VALUE_HEADERS = ("score", "value", "rating")
_MAX_DIMENSIONS = 100


def read_placed_table(
    source: TableSource, columns: Sequence[Column], day_first: bool | None, encoding: str | None
) -> Table:
    """As `read_table`. A layer's geometry gives `lat` and `lon`, where no columns do."""
    if not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() in _LAYER_SUFFIXES:
        layer = read_features(source)
        try:
            table = read_table(layer.table.rows, columns, day_first=day_first)
        except InputError as error:
            raise InputError(str(error).replace("the data frame", layer.table.name)) from None
        return _placed(replace(table, name=layer.table.name), layer.shapes)
    table = read_table(source, columns, day_first=day_first, encoding=encoding)
    geometry = [name for name in table.rows if _is_geometry(table.rows[name])]
    if not geometry:
        return table
    table = replace(table, rows=table.rows.drop(columns=geometry))
    return table if _has_position(table) else _placed(table, read_features(source).shapes)


def _is_geometry(cells: pd.Series) -> bool:
    if cells.dtype.name == "geometry":
        return True
    return cells.name in _GEOMETRY and any(isinstance(c, bytes) for c in cells.dropna().head(1))


def _has_position(table: Table) -> bool:
    return {"lat", "lon"} <= set(table.rows)


def _placed(table: Table, shapes: pd.Series) -> Table:
    if _has_position(table):
        return table
    points = shapely.point_on_surface(shapes.reindex(table.rows.index, fill_value=None).to_numpy())
    rows = table.rows.assign(lat=shapely.get_y(points), lon=shapely.get_x(points))
    return replace(table, rows=rows)


@dataclass(frozen=True)
class LongForm:
    """The two columns of a table that has a row for each photograph and dimension."""

    names: str
    values: str

    @classmethod
    def of(cls, table: Table, described: Collection[str], known: Collection[str]) -> Self | None:
        """`described` are the columns with other uses, and `known` the usual dimensions."""
        headers = {header_key(name): name for name in table.rows if name not in described}
        usual = set(map(header_key, known))
        values = next((headers[key] for key in _VALUE_HEADERS if key in headers), None)
        if values is None or usual & set(headers):
            return None
        for key, name in headers.items():
            cells = as_text(table.rows[name].dropna().head(_MAX_DIMENSIONS))
            if key in _NAME_HEADERS or cells.map(header_key).isin(usual).mean() > 0.5:
                return cls(name, values)
        return None

    def spread(self, table: Table) -> Table:
        """A column for each dimension. Rows stay as they are, so that errors can name them."""
        given, values = table.read(Column(self.names)), table.rows[self.values]
        if (nameless := given.isna() & values.notna()).any():
            raise table.error(nameless.idxmax(), self.names, "it is blank. Name the dimension.")
        spellings = pd.Series(given.dropna().unique())
        if len(spellings) > _MAX_DIMENSIONS:
            raise InputError(
                f"{table.name} names {len(spellings):,} dimensions in its column {self.names}. "
                "If that is not what the column holds, rename it."
            )
        rows = table.rows.drop(columns=[self.names, self.values])
        for _, same in spellings.groupby(spellings.map(header_key), sort=False):
            name, chosen = same.iloc[0], given.isin(same)
            if header_key(name) in map(header_key, rows):
                raise table.error(chosen.idxmax(), self.names, f"{name} is also a column.")
            rows[name] = values.where(chosen)
        return replace(table, rows=rows.assign(**{self.names: given.str.casefold()}))

    def fold(self, table: Table, described: Collection[str]) -> Table:
        """One row for each photograph of a spread table, under the number of its first."""
        rows = table.rows
        photograph = rows.groupby([c for c in rows if c in described], dropna=False).ngroup()
        repeat = rows.groupby([photograph, self.names], dropna=False).cumcount()
        first_row = rows.index.to_series().groupby([photograph, repeat]).transform("first")
        return replace(table, rows=rows.drop(columns=self.names).groupby(first_row).first())
