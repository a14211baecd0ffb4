"""How much of the same-place difference the image statistics can predict."""

import numpy as np
import pandas as pd

from streetdiff.imagery.statistics import STATISTICS
from streetdiff.panel.transitions import Panel, Scored
from streetdiff.stats.regression import Array

FOLDS = 5
MIN_PAIRS = 100
"""With fewer, a fold's trees have too few leaves of 20 pairs to learn anything."""
MAX_PAIRS = 5_000
"""Just over the paper's panel. It bounds the time that sixty models take on a large one."""


def features(panel: Panel, pairs: Scored) -> pd.DataFrame:
    """Each statistic before, after and as a difference, with the interval and the season."""
    about = pairs.about
    columns: dict[str, Array] = {}
    for name in panel.frames.about.columns.intersection(STATISTICS):
        values = panel.frames.about[name].to_numpy()
        before, after = values[about["before"]], values[about["after"]]
        columns |= {f"{name} before": before, f"{name} after": after, name: after - before}
    month_offset = np.abs((about["later"] - about["earlier"] + 6) % 12 - 6)
    return pd.DataFrame(columns, about.index).assign(
        interval_years=about["interval_years"], month_offset=month_offset
    )


def correlations(pairs: Scored, predictors: pd.DataFrame) -> pd.DataFrame:
    """Pearson's r of each dimension's difference with each statistic's difference."""
    names = predictors.columns.intersection(STATISTICS)
    with np.errstate(invalid="ignore", divide="ignore"):
        table = {name: pairs.scores.corrwith(predictors[name]) for name in names}
    return pd.DataFrame(table).rename_axis("dimension")


def boosted_r2(pairs: Scored, predictors: pd.DataFrame) -> pd.DataFrame:
    """Out-of-fold R² by dimension, with folds of whole standpoints. It may be negative."""
    # Importing scikit-learn takes a second, which only panels with image statistics should pay.
    from sklearn.ensemble import HistGradientBoostingRegressor
    from sklearn.metrics import r2_score
    from sklearn.model_selection import GroupKFold, cross_val_predict
    from threadpoolctl import threadpool_limits

    model = HistGradientBoostingRegressor(
        max_depth=3, max_iter=200, learning_rate=0.05, early_stopping=False, random_state=0
    )
    clusters = pairs.about["cluster"]
    sizes = clusters.value_counts().sort_index().sample(frac=1, random_state=0)
    sampled = clusters.isin(sizes.index[sizes.cumsum() - sizes < MAX_PAIRS])
    rows = []
    for name in pairs.scores:
        used = sampled & pairs.scores[name].notna()
        target, groups = pairs.scores[name][used], clusters[used]
        r2, reason = np.nan, None
        if len(target) < MIN_PAIRS or groups.nunique() < FOLDS:
            reason = f"fewer than {MIN_PAIRS} frame pairs or {FOLDS} standpoints"
        elif target.nunique() == 1:
            reason = "the score never varies"
        else:
            x = predictors[used].dropna(axis=1, how="all").to_numpy()
            with threadpool_limits(1):  # Trees this small are slower on several threads.
                predicted = cross_val_predict(model, x, target, groups=groups, cv=GroupKFold(FOLDS))
            r2 = r2_score(target, predicted)
        rows.append((name, r2, len(target), reason))
    return pd.DataFrame(rows, columns=["dimension", "r2", "frame_pairs", "reason"])
