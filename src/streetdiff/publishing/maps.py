"""A map that pans and zooms, as a part of a report. It is drawn by static/map.js."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
import shapely
from shapely.geometry import shape

from streetdiff.engine.files import write_text
from streetdiff.errors import InputError
from streetdiff.panel.layers import point_on
from streetdiff.publishing.style import AMBER, BLUE, RED
from streetdiff.runs.folder import STORE

_CHOSEN = Path(STORE, "tiles.txt")
_OPENSTREETMAP = "https://tile.openstreetmap.org"
_TILE_SERVER = re.compile(r"https?://(\{s\}\.)?[A-Za-z0-9.-]+(:[0-9]+)?/")


@dataclass(frozen=True)
class Position:
    lat: float
    lon: float
    error_m: float | None = None
    bearing_deg: float | None = None
    """From the camera to the thing, clockwise from north."""
    at_camera: bool = False
    """The point is only where the photograph was taken."""

    @property
    def url(self) -> str:
        lon, lat = self.geometry["coordinates"]
        return f"https://www.openstreetmap.org/?mlat={lat}&mlon={lon}#map=19/{lat}/{lon}"

    @property
    def geometry(self) -> dict[str, Any]:
        lon = (self.lon + 180) % 360 - 180
        return {"type": "Point", "coordinates": [round(lon, 6), round(self.lat, 6)]}

    @property
    def data(self) -> dict[str, Any]:
        lon, lat = self.geometry["coordinates"]
        return asdict(self) | {"lat": lat, "lon": lon}


@dataclass(frozen=True)
class Look:
    """An entry of the legend. Two should differ in symbol, fill or dashes, and not only in hue."""

    name: str
    colour: str
    symbol: Literal["circle", "up", "down", "square", "diamond"] | None = None
    """A line or an area carries it at its middle, and so can be found at any zoom."""
    fill: Literal["solid", "rising", "falling", "none"] = "solid"
    """`rising` and `falling` are hatchings."""
    dashed: bool = False


ROSE = Look("changed: rose", BLUE, "up", "rising")
FELL = Look("changed: fell", RED, "down", "falling")
BY_DIRECTION = {
    "appeared": Look("appeared", BLUE, "up"),
    "removed": Look("removed", RED, "down"),
    "altered": Look("altered", AMBER, "diamond"),
}


@dataclass(frozen=True)
class Feature:
    geometry: Position | Mapping[str, Any]
    """A point, or any GeoJSON geometry."""
    look: Look
    title: str
    facts: Mapping[str, str] = field(default_factory=dict)
    """For its popup, which adds the coordinates and a link to openstreetmap.org."""
    change: str | None = None
    """An id. A list's row of that id leads here, and this to the photographs of that Change."""
    group: str = ""
    """Such as its city. The reader can go from one group to another."""
    weight: int = 1
    """How much data it stands for. The map opens on the group with most."""


@dataclass(frozen=True)
class Tiles:
    """A server of background tiles."""

    address: str
    """With {z}, {x} and {y}, and perhaps {s} for a subdomain."""

    def __post_init__(self) -> None:
        fields = set(re.findall(r"\{(.*?)\}", self.address.replace("{-y}", "{y}")))
        if not _TILE_SERVER.match(self.address) or fields - {"s", "r"} != {"z", "x", "y"}:
            raise InputError(
                "--tiles takes a web address with {z}, {x} and {y} in it, and with any key filled "
                "in, such as https://tiles.example.org/{z}/{x}/{y}.png."
            )

    @classmethod
    def of_folder(cls, root: Path) -> Self | None:
        """Those that were last chosen for an output folder."""
        return cls((root / _CHOSEN).read_text("utf-8")) if (root / _CHOSEN).is_file() else None

    @property
    def host(self) -> str:
        return self.address.split("/")[2].removeprefix("{s}.")

    @property
    def origin(self) -> str:
        """As a Content-Security-Policy names it."""
        return "/".join(self.address.split("/")[:3]).replace("{s}", "*")


def choose_tiles(root: Path, address: str) -> None:
    """For every map that is drawn in that output folder from now on. `none` withdraws them."""
    if address == "none":
        (root / _CHOSEN).unlink(missing_ok=True)
    else:
        write_text(root / _CHOSEN, Tiles(address).address)


def tile_hosts(tiles: Tiles | None) -> str:
    """All that a map may load pictures from, for a Content-Security-Policy."""
    return f"{_OPENSTREETMAP} {tiles.origin}" if tiles else _OPENSTREETMAP


def map_data(features: Sequence[Feature], tiles: Tiles | None = None) -> dict[str, Any]:
    """What `drawMap` in static/map.js takes. Later features are drawn on top."""
    looks = list(dict.fromkeys(feature.look for feature in features))
    weights: Counter[str] = Counter()
    for feature in features:
        weights[feature.group] += feature.weight
    groups = [group for group, _ in weights.most_common() if group]

    def feature_data(feature: Feature) -> dict[str, Any]:
        where = feature.geometry
        return {
            "geometry": where.geometry if isinstance(where, Position) else where,
            "position": where.data if isinstance(where, Position) else None,
            "middle": None if isinstance(where, Position) else point_on(shape(where)),
            "look": looks.index(feature.look),
            "title": feature.title,
            "facts": list(feature.facts.items()),
            "change": feature.change,
            "group": feature.group,
        }

    return {
        "looks": looks,
        "features": list(map(feature_data, features)),
        "groups": groups if len(groups) > 1 else [],
        "tiles": tiles and {"address": tiles.address, "host": tiles.host},
    }


def as_geojson(area: Any, *, decimals: int | None = None) -> dict[str, Any]:
    """A shapely area's geometry, without any stray lines of a repaired polygon."""
    area = area if decimals is None else shapely.transform(area, lambda xy: xy.round(decimals))
    polygons = [part for part in shapely.get_parts(shapely.get_parts(area)) if part.area]
    whole = polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons)
    return dict(shapely.geometry.mapping(whole))


def areas_layer(rows: pd.DataFrame, shapes: pd.Series, key: str = "area") -> dict[str, Any]:
    """As GeoJSON. The column `key` names each row's shape."""
    features = [
        {"type": "Feature", "geometry": as_geojson(shapes[row[key]]), "properties": row}
        for row in rows.astype(object).where(rows.notna(), None).to_dict("records")
    ]
    return {"type": "FeatureCollection", "features": features}
