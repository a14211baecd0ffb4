"""Changes as a map layer: GeoJSON, GeoPackage, CSV, or the tasks of a MapRoulette challenge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from streetdiff.engine.files import as_json
from streetdiff.engine.writer import Writer
from streetdiff.panel.tables import write_table
from streetdiff.runs.survey_files import Feature, as_table

LayerFormat: TypeAlias = Literal["geojson", "gpkg", "csv", "maproulette"]


@dataclass(frozen=True)
class _Kind:
    file_name: str
    suffixes: tuple[str, ...]


KINDS: Mapping[str, _Kind] = {
    "geojson": _Kind("changes.geojson", (".geojson", ".json")),
    "gpkg": _Kind("changes.gpkg", (".gpkg",)),
    "csv": _Kind("changes.csv", (".csv",)),
    "maproulette": _Kind("challenge.geojson", (".geojson", ".json")),
}

_RECORD_SEPARATOR = "\x1e"
_LOCAL = ("before", "after", "overlay")
"""Paths on this machine, which mean nothing to a mapper elsewhere."""


@dataclass(frozen=True)
class Layer:
    changes: Sequence[Feature]
    columns: Mapping[str, Any]
    """Their properties, each with its type if that is fixed."""
    coverage: Sequence[Feature] = ()


def write_layer(files: Writer, path: Path, format: str, layer: Layer) -> None:
    """Only a GeoPackage has room for the coverage. A challenge leaves out what has no position."""
    match format:
        case "geojson":
            files.write_json(path, {"type": "FeatureCollection", "features": layer.changes})
        case "csv":
            write_table(files, path, as_table(layer.changes, layer.columns))
        case "gpkg":
            _write_geopackage(files, path, layer)
        case _:
            files.write(path, "".join(_task(one) for one in layer.changes if one["geometry"]))


def _write_geopackage(files: Writer, path: Path, layer: Layer) -> None:
    # Imported here, because they take a second to load.
    import geopandas
    from shapely.geometry import shape

    files.check([path])
    rows = as_table(layer.changes, layer.columns).drop(columns=["lat", "lon"])
    points = [one["geometry"] and shape(one["geometry"]) for one in layer.changes]
    about = {"DESCRIPTION": "Made by streetdiff"}
    with files.writing(path) as scratch:
        changes = geopandas.GeoDataFrame(rows, geometry=points, crs="EPSG:4326")
        changes.to_file(scratch, layer="changes", geometry_type="Point", layer_options=about)
        if layer.coverage:
            lines = geopandas.GeoDataFrame.from_features(layer.coverage, crs="EPSG:4326")
            lines.to_file(scratch, layer="coverage", promote_to_multi=True)


def _task(change: Feature) -> str:
    """One line of MapRoulette's line-by-line GeoJSON. It knows a task again by its `id`."""
    about = change["properties"]
    if about.get("position") == "triangulated":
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
    return f"{_RECORD_SEPARATOR}{as_json({'type': 'FeatureCollection', 'features': [feature]})}\n"
