"""Panels in which lanes open in different years, with a known effect."""

import geopandas
import numpy as np
import pandas as pd
import shapely

from streetdiff.panel.intervention import treatment_of
from streetdiff.panel.transitions import build_panel
from streetdiff.runs.analysis import AnalysisSettings
from streetdiff.stats.effects import effects

FIRST_YEAR, MONTHS = 2010, 168
COHORTS = {2014: 1.0, 2017: 0.6, 2020: 0.2}
"""The effect of a lane, by the year in which it opens."""
BUFFER_M = 50


def rollout(
    seed=0,
    *,
    lanes=24,
    per_lane=5,
    controls=200,
    capture_months=30,
    cities=1,
    lane_sd=0.0,
    pre_trend=0.0,
    dimensions=("safe",),
):
    """The scores, with each row's true effect in `truth`, and the layer of lanes.

    Each city has its own shocks and capture months, of which a standpoint is seen in a few.
    `lane_sd` is noise that a lane's standpoints share each year. `pre_trend` is in points a year.
    Dimensions share the visits and the effect, and draw their own shocks and noise.
    """
    random = np.random.default_rng(seed)
    opened = (np.resize(list(COHORTS), lanes) - FIRST_YEAR) * 12 + random.integers(12, size=lanes)
    lane = np.r_[np.repeat(np.arange(lanes), per_lane), np.full(controls, -1)]
    city = np.where(lane < 0, np.arange(len(lane)), lane // len(COHORTS)) % cities
    captures = np.array([random.permutation(MONTHS)[:capture_months] for _ in range(cities)])
    visits = 2 + random.poisson(4, len(lane))
    turn = random.random((len(lane), capture_months)).argsort(axis=1)
    place, capture = np.nonzero(turn < visits[:, None])
    month, on = captures[city[place], capture], lane[place]

    years = np.where(on < 0, -1, (month - opened[on]) / 12)
    size = np.resize(list(COHORTS.values()), lanes)[on]
    truth = np.where(years >= 0, size + 0.04 * years, 0)

    def score():
        shocks = random.normal(0, 0.08, (cities, MONTHS)).cumsum(axis=1)
        shocks += 0.6 * (np.arange(MONTHS) >= 108)
        shared = lane_sd * random.normal(size=(lanes, MONTHS // 12))[on, month // 12]
        level = 4 + random.normal(0, 0.7, len(lane))[place] + shocks[city[place], month]
        on_lane = (on >= 0) * (0.5 + shared + pre_trend * month / 12)
        return (level + on_lane + truth + random.normal(0, 0.6, len(place))).clip(0, 10)

    scores = pd.DataFrame(
        {
            "standpoint": place,
            "date": _dates(month),
            "city": city[place],
            "lat": 50 + 0.002 * on,
            "lon": 8 + 0.01 * random.random(len(lane))[place],
            **{name: score() for name in dimensions},
            "truth": truth,
        }
    )
    lines = [shapely.LineString([(8, y), (8.01, y)]) for y in 50 + 0.002 * np.arange(lanes)]
    names = [f"Lane {number}" for number in range(lanes)]
    layer = geopandas.GeoDataFrame({"name": names, "opened": _dates(opened)}, geometry=lines)
    return scores, layer.set_crs(4326)


def _dates(months):
    return (np.datetime64(f"{FIRST_YEAR}-01") + months).astype("datetime64[s]")


def true_effect(scores):
    """The mean over treated rows at standpoints that were also seen before treatment."""
    seen_before = (scores["truth"] == 0).groupby(scores["standpoint"]).transform("any")
    return scores["truth"][seen_before & (scores["truth"] > 0)].mean()


def estimate(scores, layer, dimensions=("safe",), **options):
    """The effects alone, without the rest of an analysis."""
    settings = AnalysisSettings(
        treated=layer, **{"since": "opened", "buffer_m": BUFFER_M} | options
    )
    read = settings.label(settings.read(scores, dimensions=dimensions))
    panel = build_panel(read)
    return effects(panel, treatment_of(read, panel.standpoints["name"], settings.cluster))
