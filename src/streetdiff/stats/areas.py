"""Areas large enough to judge, and whether each changed by more than drift."""

from dataclasses import dataclass
from enum import StrEnum

import h3
import numpy as np
import pandas as pd
import shapely
from scipy import special

from streetdiff.panel.layers import area_of, point_on
from streetdiff.panel.scores import change_in_words, score_rose
from streetdiff.panel.transitions import Panel, Role, Scored
from streetdiff.stats.contrast import citywide_shift, drift_floor, standpoints_needed
from streetdiff.stats.regression import ALPHA, one_way

FINEST, COARSEST = 9, 6
"""H3 resolutions: hexagons about 0.4 km and 7 km across."""
MARGIN = 0.2
"""Points above the floor that an area is sized to resolve: the paper's 0.3 less its drift."""
CAPTURE_DAY_SD = 0.1
"""Points of noise shared by a day's photographs, assumed as far as one pair of dates hides it."""
MIN_STANDPOINTS = 10


class Status(StrEnum):
    CHANGED = "changed"
    UNRESOLVED = "tested, unresolved"
    TOO_FEW = "too few points"
    NO_DATA = "no data"


@dataclass(frozen=True)
class AreaMap:
    required: int
    """Standpoints that an area must hold to be tested."""
    margin: float
    points: pd.DataFrame
    """Each mapped standpoint's city, position, area and whether that was `tested`."""
    tests: pd.DataFrame
    """A row for each tested area and dimension."""
    areas: pd.DataFrame
    """A row for each area: its status, its clearest dimension's test, the dimensions whose
    scores as given `rose` and `fell`, the `direction` that they make (rose, fell or mixed), the
    `change` in words, its `outcome` (better, worse or mixed), and a point inside it."""
    shapes: pd.Series
    """Each area's outline. That of hexagons covers only the cells that hold a standpoint."""
    hexagons: bool

    @property
    def tested(self) -> pd.DataFrame:
        return self.areas[self.areas["status"].isin([Status.CHANGED, Status.UNRESOLVED])]


def before_and_after(panel: Panel, month: float | None = None) -> Scored:
    """One difference per standpoint: last visit minus first.

    Given an intervention's `month`, it is the step across a standpoint's own change or, for a
    control, across that month.
    """
    if month is not None:
        about = panel.transitions.about
        spans = (about["earlier"] < month) & (month <= about["later"])
        chosen = (about["role"] == Role.CHANGE) | (about["role"] == Role.CONTROL) & spans
        steps = panel.transitions.where(chosen)
        steps = steps.where(~steps.about["standpoint"].duplicated())
        index = pd.Index(steps.about["standpoint"])
        return Scored(steps.about.set_axis(index), steps.scores.set_axis(index))
    about = panel.frames.about
    months = about.groupby("standpoint")["month"]
    first, last = months.transform("min"), months.transform("max")

    def frames_at(month: pd.Series) -> pd.DataFrame:
        there = panel.frames.where((about["month"] == month) & (first < last))
        return there.scores.set_axis(pd.MultiIndex.from_frame(there.about[["standpoint", "view"]]))

    scores = (frames_at(last) - frames_at(first)).groupby(level=0).mean().dropna(how="all")
    span = months.agg(earlier="min", later="max").loc[scores.index]
    span["interval_years"] = (span["later"] - span["earlier"]) / 12
    return Scored(span.join(panel.standpoints[["city", "cluster", "role"]]), scores)


def merge_cells(cells: pd.Series, required: int) -> pd.DataFrame:
    """Give each point the finest H3 cell that holds `required` points not yet in an area."""
    area, tested = cells.copy(), pd.Series(False, cells.index)
    for resolution in range(FINEST, COARSEST - 1, -1):
        waiting = cells[~tested]
        parents = waiting.map({c: h3.cell_to_parent(c, resolution) for c in waiting.unique()})
        area[~tested] = parents
        tested |= (parents.map(parents.value_counts()) >= required).reindex(
            cells.index, fill_value=False
        )
    return pd.DataFrame({"cell": cells, "area": area, "tested": tested})


def area_map(
    panel: Panel,
    steps: Scored,
    margin: float | None = None,
    neighbourhoods: pd.Series | None = None,
) -> AreaMap | None:
    """Test `before_and_after` differences by area. None if no standpoint can be placed.

    The areas are the named polygons of `neighbourhoods`, or else hexagons.
    """
    position = panel.standpoints.loc[steps.about.index, ["lat", "lon"]].dropna()
    if position.empty or steps.scores.columns.empty:
        return None
    drift_rate, point = _drift_rate(steps), panel.points[steps.scores.columns]
    margin = margin or MARGIN * panel.point
    if neighbourhoods is None:
        sd = np.sqrt((steps.scores.loc[position.index] / point).var().mean()) * panel.point
        required = max(MIN_STANDPOINTS, standpoints_needed(np.nan_to_num(sd), margin))
        points, shapes = _hexagons(position, required)
    else:
        required, names = MIN_STANDPOINTS, area_of(position, neighbourhoods)
        if names.empty:
            return None
        points = pd.DataFrame(
            {"area": names, "tested": names.map(names.value_counts()) >= required}
        )
        shapes = neighbourhoods
    points = points.join(position).join(steps.about["city"])

    controls = panel.transitions.having(Role.CONTROL).on(steps.scores.columns)
    shift = citywide_shift(controls, steps.about)

    def test(standpoints: pd.Index) -> pd.DataFrame:
        """Against the largest of the usual drift, the controls' rate, and their shift then."""
        about = steps.about.loc[standpoints]
        years = about["interval_years"].mean()
        floor = np.maximum(drift_floor(years) * point, drift_rate * years)
        floor = np.fmax(floor, shift.loc[standpoints].mean().abs())
        return _test(about, steps.scores.loc[standpoints], floor, point)

    tables = [
        test(inside.index).assign(area=area)
        for area, inside in points[points["tested"]].groupby("area")
    ]
    columns = ["area", "dimension", "estimate", "se", "ci_low", "ci_high", "floor", "df", "p"]
    tests = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    tests = tests.reindex(columns=columns).astype({"area": "str", "dimension": "str"})
    tests["p_adjusted"] = _benjamini_hochberg(tests["p"])
    tests["resolved"] = tests["p_adjusted"] <= ALPHA
    areas = _with_empty(_statuses(points, tests), points, shapes)
    lon, lat = zip(*map(point_on, shapes[areas["area"]]), strict=True)
    areas = areas.assign(lat=lat, lon=lon)
    return AreaMap(required, margin, points, tests, areas, shapes, neighbourhoods is None)


def _hexagons(position: pd.DataFrame, required: int) -> tuple[pd.DataFrame, pd.Series]:
    cells = [h3.latlng_to_cell(lat, lon, FINEST) for lat, lon in position.to_numpy().tolist()]
    points = merge_cells(pd.Series(cells, position.index), required)
    members = points.groupby("area")["cell"].unique()
    return points, members.map(lambda cells: shapely.geometry.shape(h3.cells_to_geo(list(cells))))


def _statuses(points: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    clearest = tests.sort_values("p", kind="stable").drop_duplicates("area").set_index("area")
    areas = (
        points.groupby("area")
        .agg(city=("city", "first"), standpoints=("lat", "size"), tested=("tested", "first"))
        .join(clearest)
    )
    status = np.select(
        [areas.pop("resolved").eq(True), areas.pop("tested")],
        [Status.CHANGED.value, Status.UNRESOLVED.value],
        Status.TOO_FEW.value,
    )
    areas.insert(0, "status", status)
    resolved = tests[tests["resolved"]].sort_values("p", kind="stable")
    moves = list(zip(resolved["dimension"], resolved["estimate"], strict=True))
    resolved = resolved.assign(
        rose=np.array([score_rose(*move) for move in moves], bool),
        better=resolved["estimate"] > 0,
        words=[change_in_words(*move) for move in moves],
    )
    for name, moved in (("rose", resolved["rose"]), ("fell", ~resolved["rose"])):
        areas[name] = resolved[moved].groupby("area")["dimension"].agg("; ".join).astype("str")
    by_area = resolved.groupby("area")
    areas["direction"] = _all_or_none(by_area["rose"].mean(), "rose", "fell")
    areas["change"] = by_area["words"].agg("; ".join).astype("str")
    areas["outcome"] = _all_or_none(by_area["better"].mean(), "better", "worse")
    return areas.sort_values("p").reset_index()


def _with_empty(areas: pd.DataFrame, points: pd.DataFrame, shapes: pd.Series) -> pd.DataFrame:
    """With a row for each area that holds no point, in the city of the nearest that does."""
    empty = shapes.drop(areas["area"])
    if empty.empty:
        return areas
    tree = shapely.STRtree(shapely.points(points[["lon", "lat"]].to_numpy(float)))
    city = points["city"].iloc[tree.nearest(empty.to_numpy())].array
    rows = {"area": empty.index, "status": Status.NO_DATA.value, "city": city, "standpoints": 0}
    return pd.concat([areas, pd.DataFrame(rows)], ignore_index=True)


def _all_or_none(share: pd.Series, all_: str, none: str) -> pd.Series:
    return share.map({1.0: all_, 0.0: none}).astype("str").fillna("mixed")


def _drift_rate(steps: Scored) -> pd.Series:
    """Points a year by which the controls moved, or zero where there are too few to tell."""
    controls = steps.having(Role.CONTROL)
    rate = controls.scores.mean().abs() / controls.about["interval_years"].mean()
    return rate.where(controls.scores.count() >= MIN_STANDPOINTS, 0.0)


def _test(
    about: pd.DataFrame, scores: pd.DataFrame, floor: pd.Series, point: pd.Series
) -> pd.DataFrame:
    """Test |mean| ≤ floor, allowing for the noise that photographs from the same dates share."""
    dates = about.groupby(["earlier", "later"]).ngroup()
    spread, n = one_way(scores, dates), scores.count()
    concentration = ((scores.groupby(dates).count() / n) ** 2).sum()
    # The noise of a day shows only as far as the photographs are spread over days. For the rest
    # it is assumed, so a few stray dates change the test by no more than their share.
    measured = (1 - concentration).where(spread["between"].notna(), 0)
    shared = measured * spread["between"].fillna(0).clip(lower=0)
    shared += (1 - measured) * (CAPTURE_DAY_SD * point) ** 2
    # Standpoints that share a panorama are not independent, so each cluster counts once.
    independent = (scores.groupby(about["cluster"]).count() > 0).sum()
    se = np.sqrt(scores.var() / independent + shared * concentration)
    se = se.where((se > 0) & (independent >= MIN_STANDPOINTS))
    days = (spread["groups"] - 1).clip(lower=1)
    df = 1 / (measured**2 / days + (1 - measured) ** 2 / (independent - 1))  # Satterthwaite's.
    mean = scores.mean()
    p = sum(special.stdtr(df, -(mean.abs() + edge) / se) for edge in (-floor, floor))
    reach = special.stdtrit(df, 1 - ALPHA / 2) * se
    table = {"estimate": mean, "se": se, "ci_low": mean - reach, "ci_high": mean + reach}
    return pd.DataFrame(table | {"floor": floor, "df": df, "p": p}).reset_index(names="dimension")


def _benjamini_hochberg(p: pd.Series) -> pd.Series:
    descending = p.dropna().sort_values(ascending=False)
    scaled = descending * len(descending) / np.arange(len(descending), 0, -1)
    return scaled.cummin().clip(upper=1).reindex(p.index)
