"""Transitions across a labelled change, against control transitions."""

import numpy as np
import pandas as pd

from streetdiff.panel.transitions import Role, Scored
from streetdiff.stats.regression import MIN_CLUSTERS, Array, Design, UndefinedError, estimates


def pooled(about: pd.DataFrame) -> Design:
    return _design(about, np.ones(len(about)))


def city_weighted(about: pd.DataFrame) -> Design:
    """Controls weighted to the cities of the changes. A city that lacks either is dropped."""
    changed = about["role"] == Role.CHANGE
    in_city = changed.groupby(about["city"], observed=True)
    changes = in_city.transform("sum")
    controls = in_city.transform("size") - changes
    weights = (changes / controls).mask(changed, 1.0).where(controls > 0, 0.0).to_numpy()
    if changed.any() and not changed.all() and not weights.any():
        raise UndefinedError("no city has both changes and controls")
    return _design(about, weights)


def adjusted(about: pd.DataFrame) -> Design:
    """City-weighted, at equal intervals: changes fall in long gaps, which also drift further."""
    design = city_weighted(about)
    interval = about["interval_years"]
    if interval[np.asarray(design.weights) > 0].nunique() == 1:
        return design
    return Design(np.column_stack([design.x, interval]), design.weights)


METHODS = {"pooled": pooled, "city_weighted": city_weighted, "adjusted": adjusted}


def contrast(transitions: Scored) -> pd.DataFrame:
    """A row for each method and dimension. Holm's correction runs within a method."""
    steps = transitions.having(Role.CHANGE, Role.CONTROL)
    tables = [estimates(steps, design).assign(method=name) for name, design in METHODS.items()]
    table = pd.concat(tables, ignore_index=True)
    return table[["dimension", "method", *table.columns.drop(["dimension", "method"])]]


def _design(about: pd.DataFrame, weights: Array) -> Design:
    changed = (about["role"] == Role.CHANGE).to_numpy()
    for name, group in (("changed", changed), ("control", ~changed)):
        if about["cluster"][group & (weights > 0)].nunique() < MIN_CLUSTERS:
            raise UndefinedError(f"fewer than {MIN_CLUSTERS} {name} standpoints")
    return Design(np.column_stack([changed, np.ones(len(about))]), weights)
