"""Changes as a map layer: GeoJSON, GeoPackage, CSV, or the tasks of a MapRoulette challenge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from streetdiff.engine.files import as_json, whole_file, write_text
from streetdiff.errors import InputError
from streetdiff.panel.tables import write_csv
from streetdiff.runs.survey_files import Feature, as_table, write_features

LayerFormat: TypeAlias = Literal["geojson", "gpkg", "csv", "maproulette"]


@dataclass(frozen=True)
class _Kind:
    title: str
    file_name: str
    suffixes: tuple[str, ...]
    signature: bytes
    """What an earlier export holds. A file without it is someone else's."""


KINDS: Mapping[str, _Kind] = {
    "geojson": _Kind("GeoJSON", "changes.geojson", (".geojson", ".json"), b'"FeatureCollection"'),
    "gpkg": _Kind("a GeoPackage of changes", "changes.gpkg", (".gpkg",), b"Made by streetdiff"),
    "csv": _Kind("a table of changes", "changes.csv", (".csv",), b"id,lat,lon,"),
    "maproulette": _Kind("a challenge", "challenge.geojson", (".geojson", ".json"), b"\x1e{"),
}

_RECORD_SEPARATOR = "\x1e"
_LOCAL = ("before", "after")
"""Paths on this machine, which mean nothing to a mapper elsewhere."""


@dataclass(frozen=True)
class Layer:
    changes: Sequence[Feature]
    columns: Mapping[str, Any]
    """Their properties, each with its type if that is fixed."""
    coverage: Sequence[Feature] = ()


def write_layer(path: Path, format: str, layer: Layer) -> None:
    """Only a GeoPackage has room for the coverage. A challenge leaves out what has no position."""
    kind = KINDS[format]
    if path.is_file() and (content := path.read_bytes()) and kind.signature not in content:
        raise InputError(f"{path} exists and is not {kind.title}. Choose another --out.")
    match format:
        case "geojson":
            write_features(path, layer.changes)
        case "csv":
            write_csv(path, as_table(layer.changes, layer.columns))
        case "gpkg":
            _write_geopackage(path, layer)
        case _:
            write_text(path, "".join(_task(one) for one in layer.changes if one["geometry"]))


def _write_geopackage(path: Path, layer: Layer) -> None:
    # Imported here, because they take a second to load.
    import geopandas
    from shapely.geometry import shape

    if path.is_file() and set(geopandas.list_layers(path)["name"]) - {"changes", "coverage"}:
        raise InputError(f"{path} has other layers, which would be lost. Choose another --out.")
    rows = as_table(layer.changes, layer.columns).drop(columns=["lat", "lon"])
    points = [one["geometry"] and shape(one["geometry"]) for one in layer.changes]
    about = {"DESCRIPTION": KINDS["gpkg"].signature.decode()}
    with whole_file(path) as scratch:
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
