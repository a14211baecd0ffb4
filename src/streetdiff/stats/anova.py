"""One-way analysis of variance, with unequal groups."""

import pandas as pd


def one_way(values: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """A row for each column of `values`.

    `share` is the between-group share of the sum of squares, and `chance` what groups with no
    effect would give. `between` and `within` are variance components; `between` may be negative.
    """
    grouped = values.groupby(groups)
    sizes = grouped.count()
    n, g = sizes.sum(), (sizes > 0).sum()
    total = ((values - values.mean()) ** 2).sum()
    explained = (sizes * (grouped.mean() - values.mean()) ** 2).sum()
    within = (total - explained) / (n - g)
    typical_size = (n - (sizes**2).sum() / n) / (g - 1)
    table = pd.DataFrame(
        {
            "share": explained / total,
            "chance": (g - 1) / (n - 1),
            "between": (explained / (g - 1) - within) / typical_size,
            "within": within,
        }
    )
    return table.where((g > 1) & (n > g), axis=0).assign(groups=g)
