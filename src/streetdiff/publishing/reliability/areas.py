"""The area map: in the report, as a figure for print, and as GeoJSON."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.path import Path

from streetdiff.panel.scores import as_reported
from streetdiff.publishing.maps import FELL, ROSE, Feature, Look, Map, Position
from streetdiff.publishing.page import Paragraph
from streetdiff.publishing.reliability.charts import short
from streetdiff.publishing.reliability.parts import Piece, chart, estimate, table
from streetdiff.publishing.style import GREY, INK, PURPLE
from streetdiff.stats.analysis import Analysis
from streetdiff.stats.areas import CAPTURE_DAY_SD, AreaMap, Status
from streetdiff.wording import count

CITIES_SHOWN = 6
_PER_ROW = 3
_KM_PER_DEGREE = 111.2

_LOOKS = {
    "better": replace(ROSE, name="changed: better"),
    "worse": replace(FELL, name="changed: worse"),
    "mixed": Look("changed: both ways", PURPLE, "diamond"),
    Status.UNRESOLVED.value: Look(Status.UNRESOLVED.value, GREY),
    Status.TOO_FEW.value: Look(Status.TOO_FEW.value, GREY, fill="none", dashed=True),
}
_HATCHES = {"better": "////", "worse": "\\\\\\\\", "mixed": "xxxx"}


def section(analysis: Analysis) -> list[Piece]:
    if (area_map := analysis.map) is None:
        return []
    sizing = (
        f"Hexagons are merged until they hold {area_map.required:,} standpoints, enough to resolve "
        f"{analysis.panel.printed(area_map.margin)} points beyond the drift floor; --map-margin "
        "trades that for smaller areas, and --areas maps your own neighbourhoods."
        if area_map.hexagons
        else f"Each of your areas with {area_map.required} standpoints or more is tested."
    )
    text = (
        f"Each standpoint gives one difference, from before to after. {sizing} An area is "
        "coloured only if some dimension moved by more than drift could over its interval, and "
        "than any controls in its city did over the same dates, with "
        "false discoveries held to 5%. As far as its photographs share two dates, the noise of "
        "those days cannot be measured, and is taken as "
        f"{analysis.panel.printed(CAPTURE_DAY_SD * analysis.panel.point)}."
    )
    if analysis.effects:
        text += " The map shows change, whatever its cause, and is no estimate of the effect."
    caption = (
        "Only cells that hold a standpoint are drawn. " * area_map.hexagons
        + "Grey does not mean unchanged. areas.geojson has every area."
    )
    cities = min(area_map.points["city"].nunique(), CITIES_SHOWN)
    height_in = 4.2 if cities == 1 else 0.5 + 2.5 * math.ceil(cities / _PER_ROW)
    parts: list[Piece] = [
        Paragraph(text),
        Map(_features(analysis, area_map), caption),
        replace(chart("map", height_in, caption, _draw, area_map), on_page=False),
    ]
    if unmapped := len(analysis.panel.standpoints) - len(area_map.points):
        lacking = "a position" if area_map.hexagons else "a position in an area,"
        parts.append(
            Paragraph(
                f"Not mapped, lacking {lacking} or a view seen both before and "
                f"after: {count(unmapped, 'standpoint')}."
            )
        )
    tested = area_map.areas[area_map.areas["status"] != Status.TOO_FEW]
    if len(tested):
        shown = tested.drop(columns=["se", "df", "p", "rose", "fell", "direction", "outcome"])
        shown = shown.astype({"lat": "str", "lon": "str"})
        parts.append(table(analysis, shown, "Table: tested areas"))
    return parts


def _kinds(area_map: AreaMap) -> pd.Series:
    """Each area's key in _LOOKS."""
    return area_map.areas["outcome"].fillna(area_map.areas["status"])


def _features(analysis: Analysis, area_map: AreaMap) -> list[Feature]:
    resolved = dict(list(area_map.tests[area_map.tests["resolved"]].groupby("area")))
    features = []
    for area in area_map.areas.assign(kind=_kinds(area_map))[::-1].itertuples():
        moves = resolved[area.area].itertuples() if area.area in resolved else ()
        facts = {"standpoints": f"{area.standpoints:,}"} | {
            as_reported(move.dimension): estimate(analysis, move) for move in moves
        }
        rounded = shapely.transform(area_map.shapes[area.area], lambda xy: xy.round(6))
        look, outline = _LOOKS[area.kind], _geometry(rounded)
        title = look.name.capitalize() if area_map.hexagons else f"{area.area} ({look.name})"
        features.append(Feature(outline, look, title, facts, group=area.city))
    return features


def _geometry(shape: Any) -> dict[str, Any]:
    """As GeoJSON, without any stray lines of a repaired polygon."""
    polygons = [part for part in shapely.get_parts(shapely.get_parts(shape)) if part.area]
    whole = polygons[0] if len(polygons) == 1 else shapely.MultiPolygon(polygons)
    return dict(shapely.geometry.mapping(whole))


def _style(kind: str) -> dict[str, Any]:
    if kind in _HATCHES:
        return {"facecolor": "white", "edgecolor": _LOOKS[kind].colour, "hatch": _HATCHES[kind]}
    tested = kind == Status.UNRESOLVED
    return {"facecolor": "#c9d0d8" if tested else "white", "edgecolor": INK if tested else GREY}


def _draw(figure: Figure, area_map: AreaMap) -> None:
    """A panel for each of the largest cities."""
    areas = area_map.areas.assign(kind=_kinds(area_map))
    sizes = areas.groupby("city", observed=True)["standpoints"].sum()
    cities = sizes.nlargest(CITIES_SHOWN).index
    shape = math.ceil(len(cities) / _PER_ROW), min(len(cities), _PER_ROW)
    for number, city in enumerate(cities, start=1):
        axes = figure.add_subplot(*shape, number)
        _draw_city(axes, areas[areas["city"] == city], area_map.shapes)
        axes.set_title(short(city))
    legend = [Patch(label=look.name, lw=0.6, **_style(kind)) for kind, look in _LOOKS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), columnspacing=1)


def _draw_city(axes: Axes, areas: pd.DataFrame, shapes: pd.Series) -> None:
    lat, lon = areas["lat"].iloc[0], areas["lon"].iloc[0]

    def outline(shape: Any) -> Path:
        rings = []
        for ring in shapely.get_rings(shapely.get_parts(shapely.get_parts(shape))):
            east, north = (shapely.get_coordinates(ring) - (lon, lat)).T
            east = ((east + 180) % 360 - 180) * math.cos(math.radians(lat))
            rings.append(Path(np.column_stack([east, north]) * _KM_PER_DEGREE, closed=True))
        return Path.make_compound_path(*rings)

    for kind, group in areas.groupby("kind"):
        # Normalising turns holes against their shells, which is how a path leaves them empty.
        paths = [outline(shape) for shape in shapely.normalize(shapes[group["area"]].to_numpy())]
        axes.add_collection(PathCollection(paths, lw=0.5, **_style(kind)))
    axes.autoscale()
    axes.set_aspect("equal", adjustable="datalim")
    axes.tick_params(labelsize=7)
    axes.set_xlabel(f"km east and north of {lat:z.2f}°, {lon:z.2f}°", fontsize=7)


def linked(area_map: AreaMap) -> pd.DataFrame:
    """The table of areas, each with a link to its middle on openstreetmap.org."""
    areas = area_map.areas
    return areas.assign(url=[Position(*middle).url for middle in areas[["lat", "lon"]].to_numpy()])


def geojson(area_map: AreaMap) -> dict[str, Any]:
    areas = linked(area_map)
    features = [
        {
            "type": "Feature",
            "geometry": _geometry(area_map.shapes[area["area"]]),
            "properties": area,
        }
        for area in areas.astype(object).where(areas.notna(), None).to_dict("records")
    ]
    return {"type": "FeatureCollection", "features": features}
