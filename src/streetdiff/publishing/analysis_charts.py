"""The figures of an analysis of scores."""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from streetdiff.panel.scores import Scale, as_reported
from streetdiff.panel.transitions import Role
from streetdiff.publishing.maps import FELL, ROSE, Look
from streetdiff.publishing.style import (
    AMBER,
    BLUE,
    GREEN,
    GREY,
    INK,
    PALE,
    PURPLE,
    RED,
    drawing,
    height_for,
    short,
)
from streetdiff.stats import noise
from streetdiff.stats.analysis import Analysis
from streetdiff.stats.areas import AreaMap, Status
from streetdiff.stats.contrast import dated_variability, variability
from streetdiff.stats.effects import Effects
from streetdiff.wording import p_value, signed, spaced

NAMES = (
    "event_study",
    "ladder",
    "standpoint",
    "contrast",
    "drift",
    "groups",
    "acquisition",
    "power",
    "map",
    "panel",
)
CITIES_SHOWN = 12
GROUPS_SHOWN = 30
AREA_LOOKS = {
    "better": replace(ROSE, name="changed: better"),
    "worse": replace(FELL, name="changed: worse"),
    "mixed": Look("changed: both ways", PURPLE, "diamond"),
    Status.UNRESOLVED.value: Look(Status.UNRESOLVED.value, GREY),
    Status.TOO_FEW.value: Look(Status.TOO_FEW.value, GREY, fill="none", dashed=True),
    Status.NO_DATA.value: Look(Status.NO_DATA.value, GREY, fill="none"),
}

_HATCHES = {"better": "////", "worse": "\\\\\\\\", "mixed": "xxxx"}
_CITIES_MAPPED = 6
_PER_ROW = 3
_KM_PER_DEGREE = 111.2


def figures(analysis: Analysis) -> dict[str, Figure]:
    """Those of NAMES that this panel can fill."""
    drawn = {}
    for name, height_in, draw in _applicable(analysis):
        with drawing(height_in) as drawn[name]:
            draw(drawn[name], analysis)
    return drawn


def _applicable(
    analysis: Analysis,
) -> Iterator[tuple[str, float, Callable[[Figure, Analysis], None]]]:
    panel, effects = analysis.panel, analysis.effects
    height_in = height_for(len(panel.dimensions))
    if effects and (panels := effects.event_study["dimension"].nunique()):
        tall_in = 3.2 if panels == 1 else 0.7 + 1.8 * math.ceil(panels / _PER_ROW)
        yield "event_study", tall_in, partial(_event_study, effects=effects)
    if analysis.noise["same_place"].notna().any():
        yield "ladder", height_in, _ladder
    if len(panel.pairs.having(panel.baseline)):
        yield "standpoint", 3, _standpoint
    if analysis.dated_contrast is not None:
        yield "contrast", 1.2 * height_in, partial(_contrast, table=analysis.contrast)
    if analysis.drift["se"].notna().any():
        yield "drift", max(3.6, height_in), _drift
    if (best := analysis.best_group_estimates) is not None:
        rows = min(best["group"].nunique(), GROUPS_SHOWN)
        yield "groups", 1 + 0.25 * rows, partial(_groups, table=best)
    if (predicted := analysis.acquisition) is not None and predicted["r2"].notna().any():
        yield "acquisition", height_in + 0.4, partial(_acquisition, table=predicted)
    if not analysis.too_few and variability(analysis.typical_power):
        yield "power", 2.8, _power
    if area_map := analysis.map:
        cities = min(area_map.points["city"].nunique(), _CITIES_MAPPED)
        tall_in = 4.2 if cities == 1 else 0.5 + 2.5 * math.ceil(cities / _PER_ROW)
        yield "map", tall_in, lambda figure, _: _map(figure, area_map)
    yield "panel", 1.3 + 0.3 * min(len(analysis.cities), CITIES_SHOWN), _composition


def _example(analysis: Analysis) -> tuple[int, list[str]]:
    """The standpoint with the most visits, changed if any is, and the three clearest dimensions."""
    panel = analysis.panel
    changes = panel.pairs.having(Role.CHANGE)
    candidates = (changes if len(changes) else panel.pairs).about["standpoint"].unique()
    names = analysis.overall_dimensions or panel.averaged
    if (contrast := analysis.dated_contrast) is not None:
        names = list(contrast.set_index("dimension")["p"][names].sort_values().index)
    return panel.standpoints["epochs"][candidates].idxmax(), names[:3]


def _standpoint(figure: Figure, analysis: Analysis) -> None:
    """One standpoint's scores over time, and its steps among those of the whole panel."""
    panel, (standpoint, dimensions) = analysis.panel, _example(analysis)
    timeline, spread = figure.subplots(1, 2)
    frames = panel.frames.where(panel.frames.about["standpoint"] == standpoint)
    visits = frames.scores[dimensions].groupby(frames.about["month"] / 12).mean()
    for name, colour in zip(dimensions, (BLUE, GREEN, PURPLE), strict=False):
        timeline.plot(visits[name], "o-", color=colour, ms=3, lw=1.2, label=_name(analysis, name))
    pairs = panel.pairs.on(panel.averaged)
    own = pairs.where(pairs.about["standpoint"] == standpoint)
    changes = own.having(Role.CHANGE).about.drop_duplicates("later")
    for earlier, later in zip(changes["earlier"], changes["later"], strict=True):
        timeline.axvspan(earlier / 12, later / 12, color=RED, alpha=0.12, lw=0)
    months = np.ptp(frames.about["month"].to_numpy())
    step = next(step for step in (1, 3, 6, 12, 24, 60, 120, 1200) if months / step <= 5)
    ticks = [
        m
        for m in range(frames.about["month"].min(), frames.about["month"].max() + 1)
        if not m % step
    ]
    labels = [f"{m // 12}" if step >= 12 else f"{m // 12}-{m % 12 + 1:02d}" for m in ticks]
    timeline.set_xticks(np.array(ticks) / 12, labels)
    name = short(panel.standpoints["name"][standpoint])
    timeline.set(title=f"Standpoint {name}", ylabel="Score (higher is better)")
    timeline.set_ylim(panel.scales[dimensions[0]])
    timeline.legend()

    same = noise.movement(pairs.having(panel.baseline)).dropna()
    apart = noise.stranger_movement(panel.frames.having(panel.baseline).on(panel.averaged))
    moves = noise.movement(own)
    # Scores are often whole numbers, which would comb a histogram, so the curves are cumulative.
    levels = np.linspace(0, 100, 201)
    for values, label, colour in ((same, "Same place", AMBER), (apart, "Different places", GREY)):
        if len(values):
            spread.plot(np.percentile(values, levels), levels, color=colour, lw=2, label=label)
    heights = noise.percentiles(own, pairs.having(panel.baseline))
    changed = own.about["role"] == Role.CHANGE
    for chosen, label, colour in ((~changed, "This standpoint", INK), (changed, "Its change", RED)):
        if chosen.any():
            spread.plot(moves[chosen], heights[chosen], "o", color=colour, ms=3.5, label=label)
    spread.set(title="Among all frame pairs", xlabel="Mean absolute difference (points)")
    spread.set(ylabel="Percentile", xlim=(0, None))
    spread.legend(loc="lower right")


def _composition(figure: Figure, analysis: Analysis) -> None:
    """Standpoints in each city, and when they were photographed."""
    cities = analysis.cities.nlargest(CITIES_SHOWN, "standpoints").reset_index(drop=True)
    counts, years = figure.subplots(1, 2, sharey=True)
    control, changed = cities["control_standpoints"], cities["changed_standpoints"]
    rest = cities["standpoints"] - control - changed
    left = 0 * control
    for size, label, colour in (
        (control, "Control", BLUE),
        (changed, "Changed", RED),
        (rest, "Not labelled", GREY),
    ):
        if size.any():
            counts.barh(cities.index, size, 0.6, left=left, color=colour, label=label)
            left = left + size
    _rows(counts, [short(city) for city in cities["city"]])
    counts.set(title="Standpoints")
    counts.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    figure.legend(loc="outside lower left", ncols=3)

    about = analysis.panel.frames.about
    frames = about.groupby(["city", about["month"] // 12], observed=True).size()
    for row, city in cities["city"].items():
        _margin_text(years, row, f"{cities['median_epochs'][row]:g}")
        years.scatter(
            frames[city].index,
            [row] * len(frames[city]),
            110 * frames[city] / frames.max(),
            BLUE,
            alpha=0.7,
            lw=0,
        )
    first, last = about["month"].min() // 12, about["month"].max() // 12
    years.set(title="Frames by year", xlim=(first - 1, last + 1))
    years.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    years.xaxis.set_major_formatter(StrMethodFormatter("{x:.0f}"))
    years.tick_params(left=False)


def _ladder(figure: Figure, analysis: Analysis) -> None:
    """Each rung against the yardstick, and the same-place rung by dimension."""
    overall, each = figure.subplots(1, 2)
    rungs = analysis.ladder.drop_duplicates("rung").reset_index(drop=True)
    colours = {noise.SAME_PLACE: AMBER, noise.BETWEEN_PLACES: GREY, noise.BETWEEN_FRAMES: GREY}
    for row, rung in enumerate(rungs.itertuples()):
        _bar(
            overall,
            row,
            rung.difference,
            rungs["difference"][rungs["rung"] == noise.BETWEEN_PLACES].iloc[0],
            colours.get(rung.rung, BLUE),
        )
        text = (
            "cannot apply" if pd.isna(rung.difference) else analysis.panel.printed(rung.difference)
        )
        _margin_text(overall, row, text + ("" if pd.isna(rung.share) else f"\n{rung.share:.0%}"))
    _rows(overall, [textwrap.fill(name, 17) for name in rungs["rung"]])
    overall.set(title="All dimensions", xlabel="Mean absolute difference")

    table = analysis.noise.sort_values("share", ascending=False).reset_index()
    table = _on_one_axis(analysis, table, ["same_place", "between_place"]).set_index("dimension")
    for row, dimension in enumerate(table.itertuples()):
        _bar(each, row, dimension.same_place, dimension.between_place, AMBER)
        _margin_text(each, row, "–" if pd.isna(dimension.share) else f"{dimension.share:.0%}")
    _rows(each, [_label(analysis, name) for name in table.index])
    each.set(title="Same place", xlabel="Mean absolute difference")


def _drift(figure: Figure, analysis: Analysis) -> None:
    """Signed movement by dimension and by era, and absolute movement by interval."""
    axes = figure.subplot_mosaic([["each", "era"], ["each", "interval"]])
    floor = analysis.drift_floor
    axes["each"].axvspan(-floor, floor, color=PALE, alpha=0.6, lw=0)
    _forest(axes["each"], _on_one_axis(analysis, analysis.drift), 0, color=BLUE, marker="o")
    _rows(axes["each"], [_label(analysis, name) for name in analysis.drift["dimension"]])
    axes["each"].set(title="By dimension", xlabel="Later minus earlier (points)")

    eras = analysis.drift_by_era.drop_duplicates("era")
    _series(axes["era"], eras["era"].str.replace("–", "–\n"), eras["estimate"], eras, BLUE)
    axes["era"].axhline(0, color=GREY, lw=0.8)
    axes["era"].set(title="By era", ylabel="Signed (points)")
    gaps = analysis.by_interval
    _series(axes["interval"], gaps["years"], gaps["same_place"], gaps, AMBER)
    axes["interval"].set(title="By years between visits", ylabel="Absolute (points)")


def _acquisition(figure: Figure, analysis: Analysis, table: pd.DataFrame) -> None:
    """Out-of-fold R², beside the correlation with each image statistic."""
    bars, grid = figure.subplots(1, 2, sharey=True, width_ratios=(2, 3))
    bars.barh(table.index, table["r2"], 0.6, color=np.where(table["r2"] > 0, BLUE, GREY))
    bars.axvline(0, color=INK, lw=0.8)
    bars.set(title="Boosted model", xlabel="Out-of-fold R²")
    bars.xaxis.set_major_locator(MaxNLocator(4))
    r = table.filter(regex="^r_")
    grid.pcolormesh(
        np.arange(r.shape[1] + 1) - 0.5,
        np.arange(len(r) + 1) - 0.5,
        r,
        cmap="RdBu",
        vmin=-1.3,
        vmax=1.3,
    )
    for (row, column), value in np.ndenumerate(r):
        text = "–" if np.isnan(value) else f"{value:z.2f}"
        grid.text(column, row, text, ha="center", va="center", fontsize=7.5)
    grid.set_xticks(range(r.shape[1]), [spaced(name[2:]) for name in r], rotation=30, ha="right")
    grid.set(title="Correlation of differences")
    _rows(bars, [_name(analysis, name) for name in table["dimension"]])


def _contrast(figure: Figure, analysis: Analysis, table: pd.DataFrame) -> None:
    axes, table = figure.subplots(), _on_one_axis(analysis, table)
    for offset, method, label, look in (
        (-0.24, "dated", "Same city and dates (the finding)", {"color": RED, "marker": "s"}),
        (0, "city_weighted", "City-weighted", {"color": BLUE, "marker": "D", "mfc": "white"}),
        (0.24, "pooled", "Pooled", {"color": GREY, "marker": "o"}),
    ):
        _forest(axes, table[table["method"] == method], offset, label=label, **look)
    _rows(axes, [_label(analysis, name) for name in analysis.panel.dimensions])
    axes.set(xlabel="Change minus control (points; positive is better)")
    figure.legend(loc="outside upper center", ncols=3)


def _groups(figure: Figure, analysis: Analysis, table: pd.DataFrame) -> None:
    """Each group's estimate on each dimension, coloured only where it is resolved."""
    axes = figure.subplots()
    clearest = table.groupby("group")["p"].min().sort_values(kind="stable").index[:GROUPS_SHOWN]
    names, dimensions = sorted(clearest), analysis.panel.dimensions
    table = table.assign(direction=np.sign(table["estimate"]).where(table["resolved"], 0))
    values, direction = (
        table.pivot(index="group", columns="dimension", values=column).loc[names, dimensions]
        for column in ("estimate", "direction")
    )
    edges = (np.arange(count + 1) - 0.5 for count in values.shape[::-1])
    colours = ListedColormap([RED, PALE, BLUE])
    axes.pcolormesh(*edges, direction, cmap=colours, vmin=-1, vmax=1, edgecolors="white", lw=0.5)
    for (row, column), value in np.ndenumerate(values):
        text = (
            "–" if np.isnan(value) else signed(value, analysis.panel.decimals(dimensions[column]))
        )
        ink = "white" if direction.iloc[row, column] else INK
        axes.text(column, row, text, color=ink, ha="center", va="center", fontsize=7)
    labels = [_name(analysis, name) for name in dimensions]
    axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
    _rows(axes, [short(str(name)) for name in names])
    axes.spines[:].set_visible(False)


def _power(figure: Figure, analysis: Analysis) -> None:
    """Change transitions needed against the effect, with the controls held as they are."""
    axes = figure.subplots()
    changes = analysis.total("change_transitions")
    sizes = np.geomspace(5, max(10_000, 3 * changes), 200)
    typical = analysis.typical_power
    for spread, label, dashes in (
        (dated_variability(typical), "Dates matched, as in this panel", "-"),
        (variability(typical), "Controls taken as independent", "--"),
        (variability(typical, "sd_control_clustered"), "Allowing for shared photographs", ":"),
    ):
        if spread:
            axes.plot(
                [spread.smallest_effect(n) for n in sizes], sizes, dashes, color=BLUE, label=label
            )
    axes.axvspan(0, analysis.drift_floor, color=PALE, lw=0, label="Drift floor")
    if changes:
        axes.axhline(changes, color=RED, lw=1, label=f"This panel: {changes:,}")
    axes.set(yscale="log", xlim=(0, None), xlabel="Effect (points)", ylabel="Change transitions")
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.tick_params(which="minor", left=False, labelleft=False)
    axes.legend()


def _event_study(figure: Figure, analysis: Analysis, effects: Effects) -> None:
    by_dimension = effects.event_study.groupby("dimension", sort=False)
    overall = effects.table.set_index("dimension")
    p = effects.pre_trends.set_index("dimension")["p"]
    failed = set(effects.failed_pre_trends["dimension"])
    first, last = effects.event_study["event_year"].agg(["min", "max"])
    years = np.arange(min(first, -1), max(last, 0) + 1)
    shape = math.ceil(len(by_dimension) / _PER_ROW), min(len(by_dimension), _PER_ROW)
    sharing: dict[Scale, Axes] = {}
    for number, (name, rows) in enumerate(by_dimension, start=1):
        scale = analysis.panel.scales[name]
        axes = sharing[scale] = figure.add_subplot(*shape, number, sharey=sharing.get(scale))
        after = [-0.5, years[-1] + 0.5]
        axes.fill_between(after, *overall.loc[name, ["ci_low", "ci_high"]], color=PALE, lw=0)
        axes.plot(after, [overall["estimate"][name]] * 2, color=INK, lw=0.8)
        axes.axhline(0, color=GREY, lw=0.8)
        axes.axvline(-0.5, color=GREY, lw=0.8, ls=":")
        axes.vlines(rows["event_year"], rows["ci_low"], rows["ci_high"], BLUE, lw=1.2)
        faces = np.where(rows["event_year"] < 0, "white", BLUE)
        axes.scatter(rows["event_year"], rows["estimate"], 16, faces, edgecolors=BLUE, zorder=3)
        verdict = "untested" if pd.isna(p[name]) else p_in_words(p[name])
        verdict = f"fail, {verdict}" if name in failed else verdict
        axes.set_title(short(with_scale(analysis, name)), pad=13)
        axes.annotate(f"Pre-trends: {verdict}", (0, 1.02), xycoords="axes fraction", fontsize=7)
        axes.set(xticks=years, xlim=(years[0] - 0.5, after[1]))
        axes.tick_params(labelsize=7)
    figure.supxlabel("Years since treatment", fontsize=9)
    figure.supylabel("Difference in score", fontsize=9)


def _map(figure: Figure, area_map: AreaMap) -> None:
    """A panel for each of the largest cities."""
    areas = area_map.areas.assign(kind=area_kinds(area_map))
    sizes = areas.groupby("city", observed=True)["standpoints"].sum()
    cities = sizes.nlargest(_CITIES_MAPPED).index
    shape = math.ceil(len(cities) / _PER_ROW), min(len(cities), _PER_ROW)
    for number, city in enumerate(cities, start=1):
        axes = figure.add_subplot(*shape, number)
        _city(axes, areas[areas["city"] == city], area_map.shapes)
        axes.set_title(short(city))
    kinds = [kind for kind in AREA_LOOKS if kind in areas["kind"].array]
    legend = [Patch(label=AREA_LOOKS[kind].name, lw=0.6, **_area_style(kind)) for kind in kinds]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), columnspacing=1)


def _city(axes: Axes, areas: pd.DataFrame, shapes: pd.Series) -> None:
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
        axes.add_collection(PathCollection(paths, lw=0.5, **_area_style(kind)))
    axes.autoscale()
    axes.set_aspect("equal", adjustable="datalim")
    axes.tick_params(labelsize=7)
    axes.set_xlabel(f"km east and north of {lat:z.2f}°, {lon:z.2f}°", fontsize=7)


def _area_style(kind: str) -> dict[str, Any]:
    if kind in _HATCHES:
        return {"facecolor": "white", "edgecolor": AREA_LOOKS[kind].colour, "hatch": _HATCHES[kind]}
    if kind == Status.UNRESOLVED:
        return {"facecolor": "#c9d0d8", "edgecolor": INK}
    return {"facecolor": "none" if kind == Status.NO_DATA else PALE, "edgecolor": GREY}


def area_kinds(area_map: AreaMap) -> pd.Series:
    """Each area's key in AREA_LOOKS."""
    return area_map.areas["outcome"].fillna(area_map.areas["status"])


def p_in_words(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_value(p)}"


def with_scale(analysis: Analysis, dimension: str) -> str:
    """A dimension's name in a table, with any scale of its own."""
    low, high = scale = analysis.panel.scales[dimension]
    own = f" ({low:g} to {high:g})" * (scale != analysis.panel.scale)
    return as_reported(dimension) + own + " †" * (dimension in analysis.failing)


def _name(analysis: Analysis, dimension: str) -> str:
    return short(as_reported(dimension)) + " †" * (dimension in analysis.failing)


def _label(analysis: Analysis, dimension: str) -> str:
    """For an axis that dimensions share, on which one with a scale of its own is drawn to fit."""
    ratio = analysis.panel.points[dimension] / analysis.panel.point
    resized = f" ÷ {ratio:.3g}" if ratio > 1 else f" × {1 / ratio:.3g}" * bool(ratio < 1)
    return _name(analysis, dimension) + resized


def _on_one_axis(
    analysis: Analysis,
    table: pd.DataFrame,
    columns: Sequence[str] = ("estimate", "ci_low", "ci_high"),
) -> pd.DataFrame:
    ratio = table["dimension"].map(analysis.panel.points / analysis.panel.point).astype(float)
    return table.assign(**{name: table[name] / ratio for name in columns})


def _rows(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(left=False)


def _bar(axes: Axes, row: int, value: float, track: float, colour: str) -> None:
    axes.barh(row, np.nan_to_num(track), 0.7, color=PALE)
    axes.barh(row, np.nan_to_num(value), 0.45, color=colour)


def _margin_text(axes: Axes, row: int, text: str) -> None:
    text = text.replace(" ", "\n")
    axes.text(1.02, row, text, transform=axes.get_yaxis_transform(), va="center", fontsize=8)


def _forest(axes: Axes, table: pd.DataFrame, offset: float, **look: str) -> None:
    rows = np.arange(len(table)) + offset
    axes.axvline(0, color=GREY, lw=0.8)
    axes.hlines(rows, table["ci_low"], table["ci_high"], look["color"], lw=1.2)
    axes.plot(table["estimate"], rows, ls="", ms=4)[0].set(**look)


def _series(
    axes: Axes, labels: pd.Series, values: pd.Series, table: pd.DataFrame, colour: str
) -> None:
    at = np.arange(len(table))
    axes.vlines(at, table["ci_low"], table["ci_high"], colour, lw=1.2)
    axes.plot(at, values, "o", color=colour, ms=4)
    axes.set_xticks(at, labels, fontsize=8)
    axes.set_xlim(-0.5, len(table) - 0.5)
