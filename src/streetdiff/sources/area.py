"""The part of the map to fetch: a box, or the polygons of a GeoJSON file."""

import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import shapely

from streetdiff.errors import InputError
from streetdiff.panel.polygons import read_polygons

AreaLike: TypeAlias = str | os.PathLike[str] | Sequence[float] | Mapping[str, Any]
"""West, south, east and north in degrees, as text or numbers; or GeoJSON, as a file or mapping."""

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"


class Box(NamedTuple):
    west: float
    south: float
    east: float
    north: float

    def __str__(self) -> str:
        return ",".join(np.format_float_positional(edge, 9, trim="-") for edge in self)

    def quarters(self) -> list["Box"]:
        lon, lat = (self.west + self.east) / 2, (self.south + self.north) / 2
        return [
            Box(west, south, east, north)
            for west, east in ((self.west, lon), (lon, self.east))
            for south, north in ((self.south, lat), (lat, self.north))
        ]


class Tile(NamedTuple):
    """A square of the Web Mercator map, counted from the north-west."""

    zoom: int
    x: int
    y: int

    def __str__(self) -> str:
        return f"{self.zoom}/{self.x}/{self.y}"

    def lon_lat(self, across: float, down: float) -> tuple[float, float]:
        """Where the point lies that is these fractions of the way into the tile."""
        x, y = (self.x + across) / 2**self.zoom, (self.y + down) / 2**self.zoom
        return 360 * x - 180, math.degrees(math.atan(math.sinh(math.pi * (1 - 2 * y))))

    @property
    def box(self) -> Box:
        return Box(*self.lon_lat(0, 1), *self.lon_lat(1, 0))

    def quarters(self) -> list["Tile"]:
        zoom, x, y = self.zoom + 1, 2 * self.x, 2 * self.y
        return [Tile(zoom, x + right, y + down) for right in (0, 1) for down in (0, 1)]


@dataclass(frozen=True)
class Area:
    shape: Any
    """A shapely polygon or several, in degrees of longitude and latitude."""

    @classmethod
    def of(cls, area: AreaLike) -> Self:
        if isinstance(area, str) and re.fullmatch(r"[-−+\d.,;\s()\[\]]+", area):
            area = [float(number) for number in re.findall(_NUMBER, area.replace("−", "-"))]
        if isinstance(area, str | os.PathLike):
            shape = read_polygons(Path(area))
        elif isinstance(area, Mapping):
            shape = read_polygons(area)
        else:
            shape = _from_box(area)
        shapely.prepare(shape)
        return cls(shape)

    def boxes(self) -> list[Box]:
        """A box round each separate part."""
        return [Box(*part.bounds) for part in shapely.get_parts(self.shape)]

    def overlaps(self, box: Box) -> bool:
        return bool(self.shape.intersects(shapely.box(*box)))

    def holds(self, lon: pd.Series, lat: pd.Series) -> pd.Series:
        return pd.Series(shapely.intersects_xy(self.shape, lon, lat), index=lon.index, dtype=bool)

    def tiles(self, zoom: int) -> Iterator[Tile]:
        """The tiles that cover the area."""
        pending = [Tile(0, 0, 0)]
        while pending:
            tile = pending.pop()
            if not self.overlaps(tile.box):
                continue
            if tile.zoom == zoom:
                yield tile
            else:
                pending += tile.quarters()


def _from_box(edges: Sequence[float]) -> Any:
    order = "Give west,south,east,north in degrees, such as 13.37,52.51,13.39,52.52"
    if len(edges) != len(Box._fields):
        raise InputError(f"The box has {len(edges)} numbers. {order}.")
    west, south, east, north = edges
    # A box may cross the 180° meridian, but one that goes most of the way round has swapped sides.
    width_deg = (east - west) % 360 if west > east else east - west
    sides_fit = abs(west) <= 180 and abs(east) <= 180 and 0 < width_deg <= 180
    if not (sides_fit and -90 <= south < north <= 90):
        raise InputError(f"{west:g},{south:g},{east:g},{north:g} is not a box. {order}.")
    spans = [(west, east)] if west < east else [(west, 180), (-180, east)]
    return shapely.union_all([shapely.box(left, south, right, north) for left, right in spans])
