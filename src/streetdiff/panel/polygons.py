"""Areas of the map, read from GeoJSON."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import shapely

from streetdiff.errors import InputError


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
