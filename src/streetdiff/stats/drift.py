"""Whether the signed movement of unchanged places follows the interval or the calendar."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from streetdiff.panel.transitions import Scored
from streetdiff.stats.regression import Design, estimates, estimates_by

ERA_YEARS = 5

_INTERVALS = {"<1": 0, "1–2": 1, "2–4": 2, "4–8": 4, "8+": 8}


def midpoint_year(about: pd.DataFrame) -> pd.Series:
    return (about["earlier"] + about["later"] + 1) / 24


def by_era(transitions: Scored, averaged: Sequence[str]) -> pd.DataFrame:
    """Drift in each era of midpoint dates: "overall" for the `averaged`, then each dimension."""
    first = (midpoint_year(transitions.about) // ERA_YEARS * ERA_YEARS).astype(int)
    eras = first.map({year: f"{year}–{year + ERA_YEARS - 1}" for year in first.unique()})
    overall = transitions.on(averaged).averaged()
    tables = [estimates_by(steps, eras, "era") for steps in (overall, transitions)]
    return pd.concat(tables, ignore_index=True)


def timing(transitions: Scored) -> pd.DataFrame:
    """The dimension-averaged transition against interval and calendar, in points a year.

    `r` and `p_unclustered` are the paper's; the slope's own error is clustered.
    """
    about = transitions.about.assign(
        interval=transitions.about["interval_years"], calendar=midpoint_year(transitions.about)
    )
    steps = Scored(about, transitions.averaged().scores)
    change = steps.scores["overall"]
    rows = []
    for against in ("interval", "calendar"):
        n = change.count()
        varies = n > 2 and change.nunique() > 1 and about[against][change.notna()].nunique() > 1
        r = change.corr(about[against]) if varies else np.nan
        p = special.betainc((n - 2) / 2, 0.5, 1 - r**2)
        slope = estimates(steps, partial(_slope, against)).drop(columns=["dimension", "p_holm"])
        rows.append({"against": against, "r": r, "p_unclustered": p} | slope.iloc[0].to_dict())
    return pd.DataFrame(rows).rename(columns={"estimate": "slope"})


def _slope(column: str, about: pd.DataFrame) -> Design:
    return Design(np.column_stack([about[column] - about[column].mean(), np.ones(len(about))]))


def by_interval(pairs: Scored) -> pd.DataFrame:
    """Mean absolute frame pair, by the years between its photographs."""
    edges = [*_INTERVALS.values(), np.inf]
    bins = pd.cut(pairs.about["interval_years"], edges, right=False, labels=list(_INTERVALS))
    moves = Scored(pairs.about, pairs.scores.abs()).averaged()
    table = estimates_by(moves, bins, "years")
    table = table.rename(columns={"estimate": "same_place", "transitions": "frame_pairs"})
    return table[["years", "same_place", "se", "ci_low", "ci_high", "frame_pairs", "reason"]]
