"""A map that pans and zooms, as a part of a report. It is drawn by static/map.js."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from shapely.geometry import shape

from streetdiff.panel.layers import point_on
from streetdiff.publishing.style import AMBER, BLUE, RED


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
    """The id of a Change on the same page, whose photographs it leads to."""
    group: str = ""
    """Such as its city. The reader can go from one group to another."""


@dataclass(frozen=True)
class Map:
    features: Sequence[Feature]
    """Later ones are drawn on top."""
    caption: str

    @property
    def data(self) -> dict[str, Any]:
        looks = list(dict.fromkeys(feature.look for feature in self.features))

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

        return {"looks": looks, "features": list(map(feature_data, self.features))}
