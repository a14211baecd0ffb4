"""Changes as a map layer: GeoJSON, GeoPackage, CSV, or the tasks of a MapRoulette challenge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from shapely.geometry import shape

from streetdiff.engine.files import as_json
from streetdiff.engine.writer import Writer
from streetdiff.panel.tables import write_table
from streetdiff.publishing.survey_layers import DATE, Feature, as_table, collection


@dataclass(frozen=True)
class _Kind:
    file_name: str
    suffixes: tuple[str, ...]


KINDS: Mapping[str, _Kind] = {
    "geojson": _Kind("changes.geojson", (".geojson", ".json")),
    "gpkg": _Kind("changes.gpkg", (".gpkg",)),
    "csv": _Kind("changes.csv", (".csv",)),
    "maproulette": _Kind("challenge.geojson", (".geojson", ".json")),
    "worklist": _Kind("worklist.html", (".html", ".htm")),
}

_RECORD_SEPARATOR = "\x1e"
_LOCAL = ("before", "after", "overlay")
"""Paths on this machine, which mean nothing to a mapper elsewhere."""


@dataclass(frozen=True)
class Layer:
    features: Sequence[Feature]
    columns: Mapping[str, Any]
    """Their properties, each with its type if that is fixed."""


def write_layer(files: Writer, path: Path, format: str, layer: Layer, **others: Layer) -> None:
    """Only a GeoPackage has room for `others`. A challenge leaves out what has no position."""
    match format:
        case "geojson":
            files.write_json(path, collection(layer.features))
        case "csv":
            write_table(files, path, as_table(layer.features, layer.columns))
        case "gpkg":
            _write_geopackage(files, path, {"changes": layer, **others})
        case _:
            files.write(path, "".join(_task(one) for one in layer.features if one["geometry"]))


def _write_geopackage(files: Writer, path: Path, layers: Mapping[str, Layer]) -> None:
    # Imported here, because it takes a second to load.
    import geopandas

    files.check([path])
    with files.writing(path) as scratch:
        for name, layer in layers.items():
            rows = as_table(layer.features, layer.columns).drop(columns=["lat", "lon"])
            for column in (column for column, kind in layer.columns.items() if kind == DATE):
                rows[column] = pd.to_datetime(rows[column]).astype("date32[pyarrow]")
            shapes = [one["geometry"] and shape(one["geometry"]) for one in layer.features]
            taken = {column.casefold() for column in rows}
            options = {"FID": "fid", "GEOMETRY_NAME": "geom"}
            options = {key: f"gpkg_{own}" for key, own in options.items() if own in taken}
            geopandas.GeoDataFrame(rows, geometry=shapes, crs="EPSG:4326").to_file(
                scratch,
                layer=name,
                layer_options=options | {"DESCRIPTION": "Made by streetdiff"},
                use_arrow=True,
                **({} if any(shapes) else {"geometry_type": "Point"}),
            )


def _task(change: Feature) -> str:
    """One line of MapRoulette's line-by-line GeoJSON. It knows a task again by its `id`."""
    about = change["properties"]
    if about.get("position") == "moved":
        where = "A reviewer placed this point."
    elif about.get("position") in ("triangulated", "estimated"):
        where = f"It is within about {about['position_error_m']:.0f} m of this point."
    elif about["bearing_deg"] is None:
        where = "This point is where the camera stood."
    else:
        where = (
            f"This point is where the camera stood, looking towards {about['bearing_deg']:.0f}°."
        )
    what = {"appeared": "appeared", "removed": "was removed", "altered": "was altered"}
    instruction = (
        f"Street photographs suggest that something {what[about['direction']]} here. {where} "
        "Check it against a source that you may use before you edit the map."
    )
    properties = {name: v for name, v in about.items() if v is not None and name not in _LOCAL}
    feature = change | {"properties": properties | {"instruction": instruction}}
    return f"{_RECORD_SEPARATOR}{as_json(collection([feature]))}\n"
