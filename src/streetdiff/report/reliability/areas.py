"""The area map, as a figure and as GeoJSON."""

import math
from collections.abc import Sequence
from typing import Any

import h3
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from streetdiff.panel.scores import as_reported
from streetdiff.report.reliability.charts import short
from streetdiff.report.style import BLUE, INK, RED
from streetdiff.stats.areas import AreaMap, Status
from streetdiff.wording import signed

CITIES_SHOWN = 6
_PER_ROW = 3
_VECTOR_CELLS = 2000  # Above this a city is drawn as an image, which keeps the page small.
_KM_PER_DEGREE = 111.2

_ROSE, _FELL = "changed: rose", "changed: fell"
_LOOKS: dict[str, dict[str, Any]] = {
    _ROSE: {"facecolor": BLUE, "edgecolor": BLUE},
    _FELL: {"facecolor": RED, "edgecolor": RED},
    Status.UNRESOLVED: {"facecolor": "#b8c1cb", "edgecolor": "#b8c1cb"},
    Status.TOO_FEW: {"facecolor": "white", "edgecolor": "#b8c1cb"},
}


def height_in(area_map: AreaMap) -> float:
    cities = min(area_map.points["city"].nunique(), CITIES_SHOWN)
    return 4.2 if cities == 1 else 0.5 + 2.5 * math.ceil(cities / _PER_ROW)


def draw(figure: Figure, area_map: AreaMap) -> None:
    """A panel for each of the largest cities, showing only cells that hold a standpoint."""
    points = area_map.points
    cities = points["city"].astype("str").value_counts().index[:CITIES_SHOWN]
    areas = area_map.areas.set_index("area")
    direction = pd.Series(np.where(areas["estimate"] > 0, _ROSE, _FELL), areas.index)
    areas["look"] = areas["status"].mask(areas["status"] == Status.CHANGED, direction)
    shape = math.ceil(len(cities) / _PER_ROW), min(len(cities), _PER_ROW)
    for number, city in enumerate(cities, start=1):
        axes = figure.add_subplot(*shape, number)
        _draw_city(axes, points[points["city"] == city].drop_duplicates("cell"), areas)
        axes.set_title(short(city))
    legend = [Patch(label=name, **look) for name, look in _LOOKS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend))


def _draw_city(axes: Axes, cells: pd.DataFrame, areas: pd.DataFrame) -> None:
    lat, lon = h3.cell_to_latlng(cells["cell"].iloc[0])

    def kilometres(ring: Sequence[tuple[float, float]]) -> np.ndarray:
        north, east = (np.array([*ring, ring[0]]) - (lat, lon)).T
        east = ((east + 180) % 360 - 180) * math.cos(math.radians(lat))
        return np.column_stack([east * _KM_PER_DEGREE, north * _KM_PER_DEGREE])

    rasterized = len(cells) > _VECTOR_CELLS
    outlines = cells["cell"].map(h3.cell_to_boundary).map(kilometres)
    for look, group in outlines.groupby(cells["area"].map(areas["look"])):
        axes.add_collection(
            PolyCollection(list(group), lw=0.6, rasterized=rasterized, **_LOOKS[look])
        )
    borders = [
        kilometres(ring)
        for _, members in cells[cells["tested"]].groupby("area")["cell"]
        for polygon in h3.cells_to_h3shape(list(members), tight=False)
        for ring in (polygon.outer, *polygon.holes)
    ]
    axes.add_collection(LineCollection(borders, color=INK, lw=0.5, rasterized=rasterized))
    changed = areas[(areas["status"] == Status.CHANGED) & areas.index.isin(cells["area"])]
    for area in changed.head(1).itertuples():
        axes.annotate(
            f"{short(as_reported(area.dimension))} {signed(area.estimate, 1)}",
            outlines[cells["area"] == area.Index].iloc[0].mean(axis=0),
            xytext=(0.03, 0.95),
            textcoords="axes fraction",
            fontsize=7,
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 1.5},
            arrowprops={"arrowstyle": "-", "color": INK, "lw": 0.6},
        )
    axes.autoscale()
    axes.set_aspect("equal", adjustable="datalim")
    axes.tick_params(labelsize=7)
    axes.set_xlabel(f"km east and north of {lat:z.2f}°, {lon:z.2f}°", fontsize=7)


def geojson(area_map: AreaMap) -> dict[str, Any]:
    """A feature for each area, covering only the cells that hold its standpoints."""
    cells = area_map.points.groupby("area")["cell"].unique()
    areas = area_map.areas.astype(object).where(area_map.areas.notna(), None)
    features = [
        {
            "type": "Feature",
            "geometry": h3.cells_to_geo(list(cells[area["area"]])),
            "properties": area,
        }
        for area in areas.to_dict("records")
    ]
    return {"type": "FeatureCollection", "features": features}
