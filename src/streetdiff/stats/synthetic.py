"""A synthetic panel with known truth, tuned to resemble the reliability paper's."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from streetdiff.panel.scores import DIMENSIONS, FLIPPED, SCALE
from streetdiff.panel.transitions import month_start
from streetdiff.stats.regression import Array

INSTRUMENT = "synthetic"
MEAN_STEPS = {"wealthy": 0.20, "building_condition": 0.24, "enclosure": 0.19, "greenery": -0.35}
"""The paper's city-weighted contrasts."""
MONTHS = 204

# The first two cities' counts are the paper's. So are the totals.
_CONTROLS = (202, 54, 60, 60, 59)
_CHANGED = (19, 104, 24, 23, 23)
_FIRST_MONTH = 2007 * 12
_CITY_SD_DEG = 0.006

# Chosen so that the same-place difference, its rise with the interval, the yardstick and the
# drift come out as published. The two correlations and the spread of noisiness are assumptions.
_PLACE_SD, _VIEW_SD, _FRAME_SD, _STEP_SD = 0.89, 0.40, 0.63, 0.50
_WALK_SD_PER_ROOT_YEAR = 0.29
_LOG_NOISINESS_SD = 0.15
_ACROSS_DIMENSIONS, _ACROSS_VIEWS = 0.3, 0.2
_SECOND_STEP_SHARE = 0.16
_DRIFT_PER_YEAR = {"wealthy": 0.045, "building_condition": 0.040}
_OTHER_DRIFT_PER_YEAR = 0.022
_SECOND_CITY_DRIFT_PER_STEP = 0.35


@dataclass(frozen=True)
class Survey:
    """What is collected, and what redevelopment does. The defaults are the paper's panel."""

    controls: int = sum(_CONTROLS)
    changed: int = sum(_CHANGED)
    visits: float = 6.44
    """Mean visits to a standpoint. Each has at least two."""
    headings: int = 2
    steps: Mapping[str, float] = field(default_factory=lambda: MEAN_STEPS)


def synthetic_scores(survey: Survey, seed: int) -> pd.DataFrame:
    random = np.random.default_rng(seed)
    city = np.concatenate([_cities(survey.controls, _CONTROLS), _cities(survey.changed, _CHANGED)])
    count = len(city)
    visits = np.minimum(2 + random.poisson(survey.visits - 2, count), MONTHS)
    month = np.concatenate([np.sort(random.choice(MONTHS, n, replace=False)) for n in visits])
    place = np.repeat(np.arange(count), visits)
    first = visits.cumsum() - visits

    label = np.zeros(len(place), int)
    for changed in range(survey.controls, count):
        gaps = visits[changed] - 1
        steps = min(gaps, 1 + (random.random() < _SECOND_STEP_SHARE))
        label[first[changed] + 1 + random.choice(gaps, steps, replace=False)] = 1

    def draw(rows: int, views: int = 1, across_views: float = 0) -> Array:
        """Unit Gaussians, rows × views × dimensions."""
        values = random.standard_normal((rows, views + 1, len(DIMENSIONS) + 1))
        values = _mix(values[:, :, :1], values[:, :, 1:], _ACROSS_DIMENSIONS)
        return _mix(values[:, :1], values[:, 1:], across_views)

    def accumulated(increments: Array) -> Array:
        running = increments.cumsum(axis=0)
        return np.asarray(running - running[first][place])

    views = survey.headings
    years = (month / 12)[:, None, None]
    mean_step = np.array([survey.steps.get(name, 0) for name in DIMENSIONS])
    rate = np.array([_DRIFT_PER_YEAR.get(name, _OTHER_DRIFT_PER_YEAR) for name in DIMENSIONS])
    rate = rate + (city[place] == 1)[:, None, None] * _SECOND_CITY_DRIFT_PER_STEP * mean_step
    gap_years = np.abs(np.diff(years, axis=0, prepend=0))
    walk = _WALK_SD_PER_ROOT_YEAR * np.sqrt(gap_years) * draw(len(place), views, _ACROSS_VIEWS)
    noise = _FRAME_SD * draw(len(place), views, _ACROSS_VIEWS) + accumulated(walk)
    latent = (
        sum(SCALE) / 2
        + (_PLACE_SD * draw(count) + _VIEW_SD * draw(count, views))[place]
        + rate * (years - MONTHS / 24)
        + random.lognormal(0, _LOG_NOISINESS_SD, count)[place, None, None] * noise
        + accumulated(label[:, None, None] * (mean_step + _STEP_SD * draw(len(place))))
    )
    values = np.clip(latent.round(), *SCALE).astype(int).reshape(-1, len(DIMENSIONS))
    scores = pd.DataFrame(values, columns=DIMENSIONS)
    scores[list(FLIPPED)] = int(sum(SCALE)) - scores[list(FLIPPED)]

    # The cities lie in the open Atlantic, so that no map of them is taken for a real place.
    lat, lon = random.normal(0, _CITY_SD_DEG, (2, count))
    standpoints = pd.DataFrame(
        {
            "standpoint": [f"S{number:06d}" for number in range(count)],
            "city": np.array([f"Synthetic {letter}" for letter in "ABCDE"])[city],
            "lat": lat.round(6),
            "lon": (lon + city - 20).round(6),
        }
    )
    about = standpoints.iloc[place.repeat(views)].reset_index(drop=True)
    return about.assign(
        date=month_start(pd.Series(_FIRST_MONTH + month.repeat(views))),
        heading=np.tile(np.arange(views) * 360 // views, len(place)),
        change_point=label.repeat(views),
        instrument=INSTRUMENT,
    ).join(scores)


def _mix(shared: Array, own: Array, correlation: float) -> Array:
    return np.asarray(np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * own)


def _cities(count: int, mix: tuple[int, ...]) -> np.ndarray:
    """A city for each of `count` standpoints, in the proportions of `mix`."""
    return np.searchsorted(np.cumsum(mix), (np.arange(count) + 0.5) * sum(mix) / max(count, 1))
