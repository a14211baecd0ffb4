"""Areas large enough to judge, and whether each changed by more than drift."""

from dataclasses import dataclass
from enum import StrEnum

import h3
import numpy as np
import pandas as pd
from scipy import special

from streetdiff.panel.transitions import Panel, Role, Scored, month_start
from streetdiff.stats.contrast import drift_floor, standpoints_needed
from streetdiff.stats.regression import ALPHA, one_way

FINEST, COARSEST = 9, 6
"""H3 resolutions: hexagons about 0.4 km and 7 km across."""
MARGIN = 0.2
"""Points above the floor that an area is sized to resolve: the paper's 0.3 less its drift."""
CAPTURE_DAY_SD = 0.1
"""Points of noise shared by a day's photographs, assumed where one pair of dates hides it."""
MIN_STANDPOINTS = 10


class Status(StrEnum):
    CHANGED = "changed"
    UNRESOLVED = "tested, unresolved"
    TOO_FEW = "too few points"


@dataclass(frozen=True)
class AreaMap:
    required: int
    """Standpoints that an area must hold to be tested."""
    margin: float
    points: pd.DataFrame
    """Each mapped standpoint's city, cell, area and whether that was `tested`."""
    tests: pd.DataFrame
    """A row for each tested area and dimension."""
    areas: pd.DataFrame
    """A row for each area: its status, and its clearest dimension's test."""


def before_and_after(panel: Panel, since: pd.Timestamp | None = None) -> Scored:
    """One difference per standpoint: last visit minus first, or the step across `since`."""
    if since is not None:
        about = panel.transitions.about
        spans = (month_start(about["earlier"]) < since) & (since <= month_start(about["later"]))
        role = about["role"]
        steps = panel.transitions.where((role == Role.CHANGE) | (role == Role.CONTROL) & spans)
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


def area_map(panel: Panel, steps: Scored, margin: float | None = None) -> AreaMap | None:
    """Test `before_and_after` differences by area. None if no standpoint can be placed."""
    position = panel.standpoints.loc[steps.about.index, ["lat", "lon"]].dropna()
    if position.empty or steps.scores.columns.empty:
        return None
    drift_rate = _drift_rate(steps)
    steps = Scored(steps.about.loc[position.index], steps.scores.loc[position.index])
    margin = margin or MARGIN * panel.point
    sd = np.sqrt(steps.scores.var().mean())
    required = max(MIN_STANDPOINTS, standpoints_needed(np.nan_to_num(sd), margin))
    cells = [h3.latlng_to_cell(lat, lon, FINEST) for lat, lon in position.to_numpy().tolist()]
    points = merge_cells(pd.Series(cells, position.index), required).join(steps.about["city"])

    tables = [
        _test(
            steps.about.loc[inside.index], steps.scores.loc[inside.index], drift_rate, panel.point
        ).assign(area=area)
        for area, inside in points[points["tested"]].groupby("area")
    ]
    columns = ["area", "dimension", "estimate", "se", "ci_low", "ci_high", "floor", "df", "p"]
    tests = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()
    tests = tests.reindex(columns=columns).astype({"area": "str", "dimension": "str"})
    tests["p_adjusted"] = _benjamini_hochberg(tests["p"])
    tests["resolved"] = tests["p_adjusted"] <= ALPHA

    clearest = tests.sort_values("p", kind="stable").drop_duplicates("area").set_index("area")
    areas = (
        points.groupby("area")
        .agg(city=("city", "first"), standpoints=("cell", "size"), tested=("tested", "first"))
        .join(clearest)
    )
    status = np.select(
        [areas.pop("resolved").eq(True), areas.pop("tested")],
        [Status.CHANGED.value, Status.UNRESOLVED.value],
        Status.TOO_FEW.value,
    )
    areas.insert(0, "status", status)
    return AreaMap(required, margin, points, tests, areas.sort_values("p").reset_index())


def _drift_rate(steps: Scored) -> pd.Series:
    """Points a year by which the controls moved, or zero where there are too few to tell."""
    controls = steps.having(Role.CONTROL)
    rate = controls.scores.mean().abs() / controls.about["interval_years"].mean()
    return rate.where(controls.scores.count() >= MIN_STANDPOINTS, 0.0)


def _test(
    about: pd.DataFrame, scores: pd.DataFrame, drift_rate: pd.Series, point: float
) -> pd.DataFrame:
    """Test |mean| ≤ floor, allowing for the noise that photographs from the same dates share."""
    years = about["interval_years"].mean()
    floor = np.maximum(drift_floor(years) * point, drift_rate * years)
    dates = about.groupby(["earlier", "later"]).ngroup()
    spread, n = one_way(scores, dates), scores.count()
    several = spread["groups"] > 1
    shared = spread["between"].fillna(0).clip(lower=0).where(several, (CAPTURE_DAY_SD * point) ** 2)
    concentration = ((scores.groupby(dates).count() / n) ** 2).sum()
    # Standpoints that share a panorama are not independent, so each cluster counts once.
    independent = (scores.groupby(about["cluster"]).count() > 0).sum()
    se = np.sqrt(scores.var() / independent + shared * concentration)
    se = se.where((se > 0) & (independent >= MIN_STANDPOINTS))
    df = (spread["groups"].where(several, independent) - 1).astype(float)
    mean = scores.mean()
    p = sum(special.stdtr(df, -(mean.abs() + edge) / se) for edge in (-floor, floor))
    reach = special.stdtrit(df, 1 - ALPHA / 2) * se
    table = {"estimate": mean, "se": se, "ci_low": mean - reach, "ci_high": mean + reach}
    return pd.DataFrame(table | {"floor": floor, "df": df, "p": p}).reset_index(names="dimension")


def _benjamini_hochberg(p: pd.Series) -> pd.Series:
    descending = p.dropna().sort_values(ascending=False)
    scaled = descending * len(descending) / np.arange(len(descending), 0, -1)
    return scaled.cummin().clip(upper=1).reindex(p.index)
