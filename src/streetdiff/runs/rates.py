"""The record from which the share of changed pairs follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.layers import area_of
from streetdiff.panel.verdicts import periods_of
from streetdiff.stats.change_rates import ALL, NO_GROUP, Rates, change_rates


@dataclass(frozen=True)
class RatesRecord:
    name: str
    """Of the table or the run, without its folder."""
    pairs: pd.DataFrame
    """As `read_verdicts` gives them."""
    by: str | None = None
    """The name of the column that is their `group`."""
    areas: pd.Series | None = None
    """Polygons by name. They are the groups, in place of any `by`."""
    periods: Sequence[int] = ()
    blind: bool = False
    """Whether `review --sample` drew the pairs and took the answers."""

    @cached_property
    def grouped(self) -> pd.DataFrame:
        """The pairs with their `group` and `period`, if there are any."""
        pairs = self.pairs.drop(columns="group", errors="ignore")
        if self.areas is not None or self.by:
            groups = self.pairs["group"] if self.areas is None else _areas_of(pairs, self.areas)
            pairs["group"] = groups.fillna(NO_GROUP).map(group_name)
        if self.periods:
            pairs["period"] = periods_of(pairs, self.periods)
        return pairs

    @cached_property
    def rates(self) -> Rates:
        return change_rates(self.grouped)


@dataclass(frozen=True)
class Rated:
    """The record of `rates`."""

    rates: RatesRecord


def group_name(name: str) -> str:
    """The user's own group "all" is kept apart from the rows for every group."""
    return f"{name} (the group)" if name == ALL else name


def _areas_of(pairs: pd.DataFrame, areas: pd.Series) -> pd.Series:
    positions = pairs[["lat", "lon"]].drop_duplicates()
    if (found := area_of(positions, areas)).empty:
        raise InputError("--areas: no pair has a lat and lon inside any of them.")
    named = pairs[["lat", "lon"]].merge(positions.assign(area=found), how="left")
    return named["area"].astype("str").set_axis(pairs.index)
