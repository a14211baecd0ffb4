"""One estimate repeated over cities, eras or a user's own groups."""

from collections.abc import Callable

import pandas as pd

from streetdiff.panel.transitions import Scored
from streetdiff.stats.regression import Design, estimates, holm, mean_only


def estimates_by(
    steps: Scored,
    groups: pd.Series,
    name: str,
    design: Callable[[pd.DataFrame], Design] = mean_only,
) -> pd.DataFrame:
    """`estimates` within each group, with Holm's correction over the whole table."""
    tables = [
        estimates(Scored(about, steps.scores.loc[about.index]), design).assign(**{name: group})
        for group, about in steps.about.groupby(groups, observed=True)
    ]
    table = pd.concat(tables or [estimates(steps, design).assign(**{name: ""}).head(0)])
    table = table[[name, *table.columns.drop(name)]].reset_index(drop=True)
    return table.assign(p_holm=holm(table["p"].to_numpy()))
