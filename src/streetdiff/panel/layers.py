"""GIS layers in any format and CRS: features, areas and registers of assets."""

import io
import json
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import shapely

from streetdiff.errors import InputError
from streetdiff.panel.cells import as_names
from streetdiff.panel.tables import (
    LAT,
    LON,
    OPEN_SEA_DEG,
    Column,
    Table,
    read_table,
    without_null_island,
)
from streetdiff.wording import count, listed

LayerSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame
"""A file, FILE.gpkg:LAYER for one layer of several, or a GeoDataFrame."""

_WGS84 = 4326
_WORLD = shapely.box(-180, -90, 180, 90)
_METRES_PER_DEGREE = 110_000  # Rounded down, so that a margin in degrees is never too narrow.
_SEGMENT_DEG = 0.01  # Over a kilometre, a line that is straight in degrees is straight in UTM.
_FORMATS = "GeoJSON, GeoPackage, Shapefile or GeoParquet"
_ROW_NUMBER = re.compile(r"(ogc_)?fid|objectid.*|gid|index|globalid", re.IGNORECASE)
_MEASURE = re.compile(
    r"pop|^shape|^area$|length|count$|total|year|_(m|km|m2|km2|ha)$", re.IGNORECASE
)


@dataclass(frozen=True)
class Layer:
    table: Table
    """The features' attributes, numbered from 1."""
    shapes: pd.Series
    """Shapely geometries in longitude and latitude, on the same index."""

    @property
    def name(self) -> str:
        return Path(self.table.name).name

    @property
    def is_polygon(self) -> pd.Series:
        return pd.Series(shapely.area(self.shapes.to_numpy()) > 0, self.shapes.index)

    def feature_names(self) -> pd.Series:
        """From the likeliest attribute that tells all features apart: a name, text or a number."""
        rows = self.table.rows
        codes = {c: as_names(rows[c]) for c in rows if _could_name(c, rows[c])}
        ranked = sorted(
            codes,
            key=lambda c: (
                "name" not in c.casefold(),
                bool(_ROW_NUMBER.fullmatch(c)),
                pd.api.types.is_numeric_dtype(rows[c]),
            ),
        )
        numbers = "Feature " + rows.index.to_series().astype("str")
        for column in ranked:
            if codes[column].nunique() == len(rows):
                return codes[column]
        if not ranked or "name" not in ranked[0].casefold():
            return numbers
        names = codes[ranked[0]].fillna(numbers)
        return names.mask(names.duplicated(keep=False), names + " (" + numbers + ")")


def _could_name(column: str, cells: pd.Series) -> bool:
    if pd.api.types.is_numeric_dtype(cells):
        return not _MEASURE.search(column) and bool((cells.dropna().astype(float) % 1 == 0).all())
    return bool(pd.api.types.is_string_dtype(cells))


def reached(shapes: pd.Series, positions: pd.DataFrame, buffer_m: float = 0) -> pd.DataFrame:
    """A row for each `point` (a label of `positions`) and `feature` within `buffer_m` of it."""
    import geopandas

    placed = positions.dropna(subset=["lat", "lon"])
    lon = (placed["lon"] + 180) % 360 - 180
    points = geopandas.GeoSeries.from_xy(lon, placed["lat"], crs=_WGS84)
    shapes = geopandas.GeoSeries(shapes, crs=_WGS84)
    if not buffer_m or points.empty:
        return _within(points, shapes, 0)
    # A panel may span continents, so each UTM zone is measured in its own projection.
    found = []
    for zone, near in points.groupby(((lon + 180) // 6).astype(int)):
        stretch = np.cos(np.radians(min(near.y.abs().max() + 1, 89)))
        margin = 2 * buffer_m / _METRES_PER_DEGREE / stretch
        box = shapely.box(*near.total_bounds + margin * np.array([-1, -1, 1, 1]))
        local = shapes[shapes.intersects(box)].intersection(box).segmentize(_SEGMENT_DEG)
        found.append(_within(near.to_crs(32601 + zone), local.to_crs(32601 + zone), buffer_m))
    return pd.concat(found, ignore_index=True)


def _within(points: Any, shapes: Any, distance: float) -> pd.DataFrame:
    query = {"predicate": "dwithin", "distance": distance} if distance else {}
    shape, point = points.sindex.query(shapes.array, **{"predicate": "intersects"} | query)
    apart = shapely.distance(points.to_numpy()[point], shapes.to_numpy()[shape]) if distance else 0
    return pd.DataFrame(
        {"point": points.index[point], "feature": shapes.index[shape], "distance_m": apart}
    )


def read_layer(source: LayerSource) -> Layer:
    """Read points, lines or polygons. A feature with no usable geometry is refused by name."""
    layer = read_features(source)
    if (lost := layer.shapes.isna()).any():
        raise InputError(
            f"{layer.table.name} has no usable geometry for {count(lost.sum(), 'feature')}: "
            f"{listed(layer.feature_names()[lost])}. Nobody can tell which streets they cover. "
            "Draw them again, or delete them if they cover none."
        )
    return layer


def read_features(source: LayerSource) -> Layer:
    """As `read_layer`, but a geometry that is absent, empty or past repair is None."""
    import geopandas

    name = "the layer" if isinstance(source, pd.DataFrame) else os.fspath(source)
    features = source if isinstance(source, pd.DataFrame) else _read_file(name)
    if not isinstance(features, geopandas.GeoDataFrame) or not features.active_geometry_name:
        raise InputError(f"{name} has no geometry. Give a layer as {_FORMATS}.")
    if features.empty:
        raise InputError(f"{name} holds no feature.")
    features = features.set_axis(pd.RangeIndex(1, len(features) + 1))
    drawn = features.geometry.force_2d()
    shapes = _repaired(drawn.to_numpy())
    if features.crs:
        shapes = geopandas.GeoSeries(shapes, crs=features.crs).to_crs(_WGS84).to_numpy()
    if not shapely.covers(_WORLD, shapes[shapely.is_geometry(shapes)]).all():
        raise InputError(
            f"{name} has coordinates that are not longitude and latitude, in that order, and does "
            "not say what they are. Keep a Shapefile's .prj beside it, or export it in WGS 84."
        )
    rows = pd.DataFrame(features.drop(columns=features.active_geometry_name)).rename(columns=str)
    return Layer(Table(name, rows, Path.cwd()), pd.Series(shapes, rows.index))


def _repaired(drawn: np.ndarray) -> np.ndarray:
    """Valid shapes, and None for any that is empty, has no coordinates, or has collapsed."""
    points, owner = shapely.get_coordinates(drawn, return_index=True)
    not_finite = np.isin(np.arange(len(drawn)), owner[~np.isfinite(points).all(axis=1)])
    shapes = shapely.make_valid(np.where(not_finite, None, drawn))  # type: ignore[call-overload]
    collapsed = (shapely.get_dimensions(drawn) == 2) & (shapely.area(shapes) == 0)
    lost = shapely.is_empty(shapes) | collapsed
    # A failed geocoder writes 0, 0.
    from_zero = shapely.distance(shapes, shapely.Point(0, 0))
    elsewhere = from_zero[from_zero > 0]
    if elsewhere.size and elsewhere.min() > OPEN_SEA_DEG:
        lost |= shapely.equals(shapes, shapely.Point(0, 0))
    shapes[lost] = None
    return np.asarray(shapes)


def _read_file(name: str) -> pd.DataFrame:
    import geopandas

    file, _, layer = (name, "", "") if Path(name).exists() else name.rpartition(":")
    path = Path(file)
    if not file or not path.exists():
        raise InputError(f"{name} cannot be read: there is no such file.")
    try:
        # GDAL warns of shapes that are repaired here, and of columns that it keeps as text.
        with warnings.catch_warnings(action="ignore"):
            if path.suffix.lower() in (".parquet", ".geoparquet"):
                return geopandas.read_parquet(path)
            if path.suffix.lower() in (".json", ".geojson"):
                return _read_geojson(path)
            layers = geopandas.list_layers(path).dropna(subset="geometry_type")["name"].tolist()
            if layer not in layers and (layer or len(layers) > 1):
                raise InputError(
                    f"{path} holds the layers {', '.join(layers)}. Choose one as {path}:LAYER."
                )
            return geopandas.read_file(
                path, layer=layer or next(iter(layers), None), on_invalid="fix"
            )
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, shapely.errors.ShapelyError) as error:
        cause = str(error).split(";")[0].splitlines()[0].rstrip(".")
        raise InputError(f"{name} cannot be read as {_FORMATS}: {cause}.") from None


def _read_geojson(path: Path) -> pd.DataFrame:
    import geopandas

    geojson = json.loads(path.read_bytes())
    layer = geopandas.read_file(io.BytesIO(json.dumps(geojson).encode()), on_invalid="fix")
    written = geojson.get("features") if isinstance(geojson, dict) else None
    if isinstance(written, list) and len(layer) < len(written):  # GDAL skips them in silence.
        raise InputError(
            f"{path} lists {len(written):,} features, of which {len(written) - len(layer):,} "
            'cannot be read. Each needs "type": "Feature".'
        )
    return layer


def read_areas(source: LayerSource) -> pd.Series:
    """The polygons of the user's own neighbourhoods, by name."""
    layer = read_layer(source)
    if not layer.is_polygon.any():
        raise InputError(f"--areas: {layer.table.name} holds no polygon.")
    return layer.shapes.set_axis(layer.feature_names())[layer.is_polygon.to_numpy()]


def point_on(shape: Any) -> tuple[float, float]:
    """The longitude and latitude of a point inside an area, or halfway along a line."""
    west, _, east, _ = shape.bounds
    if east - west > 180:  # It lies across the 180th meridian.
        shape = shapely.transform(shape, lambda xy: np.column_stack([xy[:, 0] % 360, xy[:, 1]]))
    is_line = shape.geom_type.endswith("LineString")
    point = shape.interpolate(0.5, normalized=True) if is_line else shape.point_on_surface()
    return round((point.x + 180) % 360 - 180, 6), round(point.y, 6)


def as_geoparquet(features: pd.Series | pd.DataFrame) -> bytes:
    """Shapes by name, or a table by name with a `geometry`. `read_areas` gives the shapes back."""
    import geopandas

    table = features.to_frame("geometry") if isinstance(features, pd.Series) else features
    layer = geopandas.GeoDataFrame(table.reset_index(names="name"), crs=_WGS84)
    layer.to_parquet(content := io.BytesIO(), index=False)
    return content.getvalue()


def area_of(positions: pd.DataFrame, areas: pd.Series) -> pd.Series:
    """The name of the smallest of `areas` that holds each position, for those that one does."""
    found = reached(areas, positions)
    found["size"] = shapely.area(areas[found["feature"]].to_numpy())
    smallest = found.sort_values("size", kind="stable").drop_duplicates("point")
    return smallest.set_index("point")["feature"].sort_index().rename_axis(None)


def read_polygons(source: Path | Mapping[str, Any]) -> Any:
    """The union of the polygons in a GeoJSON file or mapping, in longitude and latitude."""
    name = str(source) if isinstance(source, Path) else "The area"
    try:
        geojson = json.loads(source.read_bytes()) if isinstance(source, Path) else source
        polygons = _repaired(np.array(list(_polygons(geojson)), object))
    except OSError as error:
        raise InputError(f"{name} cannot be read as a GeoJSON file: {error.strerror}.") from None
    except (AttributeError, KeyError, TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{name} is not GeoJSON: {error}.") from None
    if not shapely.is_geometry(polygons).all():
        raise InputError(f"{name} has a feature with no usable geometry. Draw it, or delete it.")
    if not (shape := shapely.union_all(polygons)).area:
        raise InputError(f"{name} holds no polygon. Draw one round the streets that you mean.")
    if not _WORLD.covers(shape):
        raise InputError(
            f"{name} has coordinates that are not longitude and latitude, in that order. "
            "Export it in WGS 84 (EPSG:4326)."
        )
    return shape


def _polygons(geojson: Mapping[str, Any]) -> Iterator[Any]:
    if geojson.get("type") in ("Polygon", "MultiPolygon"):
        yield shapely.geometry.shape(geojson)
    if geojson.get("type") == "Feature" and not geojson.get("geometry"):
        yield None
    members = (
        *geojson.get("features", ()),
        *geojson.get("geometries", ()),
        geojson.get("geometry"),
    )
    for member in filter(None, members):
        yield from _polygons(member)


# A register of assets, from a layer or a table with positions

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
    replace(table, rows=ids.to_frame(id_column)).refuse_repeats(id_column)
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
    table = read_table(source, [*known, LAT, LON, _WKT], encoding=encoding)
    table = without_null_island(_with_xy_as_degrees(table))
    rows = table.rows
    if {"lat", "lon"} <= set(rows):
        position = ["lat", "lon"]
        placed = rows[position].dropna()
        points = shapely.points((placed["lon"] + 180) % 360 - 180, placed["lat"])
        shapes = pd.Series([None] * len(rows), rows.index, object)
        shapes[placed.index] = shapely.set_precision(points, 1e-9)
    elif "wkt" in rows:
        shapes, position = _drawn(table), ["wkt"]
    else:
        raise InputError(
            f"{table.name} has no positions. Give it the columns lat and lon, or save it from a "
            "GIS as a GeoPackage, which also says what other coordinates are."
        )
    return replace(table, rows=rows.drop(columns=position)), shapes


def _with_xy_as_degrees(table: Table) -> Table:
    """QGIS writes a point as X and Y, and ArcGIS as POINT_X and POINT_Y, in the layer's CRS."""
    x, y = table.header("x", "point_x"), table.header("y", "point_y")
    if not (x and y) or table.rows.columns.isin(["lat", "lon", "wkt"]).any():
        return table
    lon, lat = (table.read(Column(header, "number")) for header in (x, y))
    if (lon.abs() > 180).any() or (lat.abs() > 90).any():
        return table
    return replace(table, rows=table.rows.drop(columns=[x, y]).assign(lat=lat, lon=lon))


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
    found = table.header(given) if given else table.header(*_USUAL[flag])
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
