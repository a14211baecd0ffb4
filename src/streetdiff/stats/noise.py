"""How far scores move at one place, against how far places differ, and which way they drift."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.transitions import Panel, Scored
from streetdiff.stats.regression import ALPHA, Array, Design, estimates, estimates_by, one_way

SAME_PLACE = "Same place, later visit"
BETWEEN_PLACES = "Different places"
BETWEEN_FRAMES = "Different places, single frames"

_JACKKNIFE_GROUPS = 30
_MIN_JACKKNIFE_GROUPS = 5
_STRANGERS_SAMPLED = 20_000


@dataclass(frozen=True)
class Rung:
    """A step of the ladder that was measured on the instrument, such as a repeat call."""

    name: str
    differences: Mapping[str, float] = field(default_factory=dict)
    """Mean absolute difference, by dimension. Empty if the rung cannot apply."""
    images: int = 0
    reason: str | None = None
    """Why it cannot apply."""


def _pair_sums(values: Array, groups: NDArray[np.integer], count: int) -> tuple[Array, Array]:
    """For each group, the sum of |a − b| over its pairs of values, and its size."""
    present = ~np.isnan(values)
    values, groups = values[present], groups[present]
    sizes = np.bincount(groups, minlength=count)
    if not len(values):
        return np.zeros(count), sizes.astype(float)
    # One sort of offset values orders them by group and then by value, far faster than lexsort.
    stride = np.ceil(np.ptp(values)) + 1
    member = np.repeat(np.arange(count), sizes)
    ordered = np.sort(values - values.min() + groups * stride) - member * stride
    rank = np.arange(1, len(values) + 1) - (sizes.cumsum() - sizes)[member]
    sums = np.bincount(member, (2 * rank - sizes[member] - 1) * ordered, minlength=count)
    return sums.astype(float), sizes.astype(float)


def _city_mean(sums: Array, pairs: Array, standpoints: Array) -> float:
    usable = standpoints >= 2
    if not usable.any():
        return np.nan
    return float(np.average(sums[usable] / pairs[usable], weights=standpoints[usable]))


def yardstick(means: pd.DataFrame, cities: pd.Series) -> pd.Series:
    """Mean absolute difference between the means of two standpoints in one city."""
    city, names = pd.factorize(cities)

    def measure(values: pd.Series) -> float:
        sums, n = _pair_sums(values.to_numpy(), city, len(names))
        return _city_mean(sums, n * (n - 1) / 2, n)

    return pd.Series({name: measure(means[name]) for name in means}, dtype=float)


def single_frame_yardstick(frames: Scored) -> pd.Series:
    """The same for single frames, which are as noisy as those in a same-place pair."""
    city, cities = pd.factorize(frames.about["city"])
    place, places = pd.factorize(frames.about["standpoint"])
    city_of = np.zeros(len(places), int)
    city_of[place] = city

    def by_city(per_place: Array) -> Array:
        return np.bincount(city_of, per_place, minlength=len(cities)).astype(float)

    def measure(values: Array) -> float:
        sums, n = _pair_sums(values, city, len(cities))
        own_sums, own = _pair_sums(values, place, len(places))
        pairs = (n**2 - by_city(own**2)) / 2
        return _city_mean(sums - by_city(own_sums), pairs, by_city(np.sign(own)))

    scores = frames.scores
    return pd.Series({name: measure(scores[name].to_numpy()) for name in scores}, dtype=float)


def by_dimension(panel: Panel) -> pd.DataFrame:
    """Each dimension's noise and yardsticks, indexed by dimension."""
    frames, pairs = panel.frames.having(panel.baseline), panel.pairs.having(panel.baseline)
    means = frames.scores.groupby(frames.about["standpoint"]).mean()
    cities = panel.standpoints["city"][means.index]
    in_city = means.groupby(cities, observed=True)
    moves = pairs.scores.abs()
    same, between = moves.mean(), yardstick(means, cities)
    single = single_frame_yardstick(frames)
    spread = one_way(moves, pairs.about["standpoint"])
    squares = ((means - in_city.transform("mean")) ** 2).sum()
    return pd.DataFrame(
        {
            "frame_pairs": moves.count(),
            "same_place": same,
            "between_place": between,
            "share": same / between.where(between > 0),
            "between_frames": single,
            "share_of_frames": same / single.where(single > 0),
            "between_place_sd": np.sqrt(squares / (in_city.count() - 1).clip(lower=0).sum()),
            "between_standpoint_share": spread["share"],
            "chance_share": spread["chance"],
            "icc": spread["between"] / (spread["between"] + spread["within"]),
            **_view_averaging(panel, pairs),
        }
    ).rename_axis("dimension")


def _view_averaging(panel: Panel, pairs: Scored) -> dict[str, pd.Series]:
    """Mean absolute difference of one view and of all, on the steps that have every view."""
    step = [pairs.about["standpoint"], pairs.about["later"]]
    signed, absolute = pairs.scores.groupby(step), pairs.scores.abs().groupby(step)
    counts = signed.count()
    views = panel.standpoints["views"][counts.index.get_level_values("standpoint")].to_numpy()
    complete = counts.eq(views, axis=0) & (counts > 1)
    return {
        "one_view": absolute.sum().where(complete).sum() / counts.where(complete).sum(),
        "views_averaged": signed.mean().abs().where(complete).mean(),
    }


def _overall(same: pd.Series, between: pd.Series) -> tuple[float, float, float]:
    """Same place, between places, and their ratio over the dimensions that have both."""
    both = same.notna() & between.notna()
    share = same[both].sum() / between[both].sum() if between[both].sum() > 0 else np.nan
    return same.mean(), between.mean(), share


def overall(panel: Panel, noise: pd.DataFrame) -> pd.DataFrame:
    """Means over the dimensions in `noise`, with delete-a-group jackknife intervals."""
    estimate = np.array(_overall(noise["same_place"], noise["between_place"]))
    frames, pairs = panel.frames.having(panel.baseline), panel.pairs.having(panel.baseline)
    means = frames.scores[noise.index].groupby(frames.about["standpoint"]).mean()
    places = panel.standpoints.loc[means.index]
    fold = places["cluster"].rank(method="dense") % _JACKKNIFE_GROUPS
    moves = pairs.scores[noise.index].abs().groupby(fold[pairs.about["standpoint"]].to_numpy())
    sums, counts = moves.sum(), moves.count()
    margin = np.full(3, np.nan)
    if len(sums) >= _MIN_JACKKNIFE_GROUPS:
        replicates = [
            _overall(
                sums[sums.index != out].sum() / counts[counts.index != out].sum(),
                yardstick(means[fold != out], places["city"][fold != out]),
            )
            for out in fold.unique()
        ]
        df = len(replicates) - 1
        margin = special.stdtrit(df, 1 - ALPHA / 2) * np.sqrt(df * np.var(replicates, axis=0))
    return pd.DataFrame(
        {
            "estimate": estimate,
            "ci_low": np.maximum(estimate - margin, 0),
            "ci_high": estimate + margin,
        },
        index=pd.Index(["same_place", "between_place", "same_place_share"], name="figure"),
    )


def ladder(noise: pd.DataFrame, rungs: Sequence[Rung], averaged: list[str]) -> pd.DataFrame:
    """Every rung, over the `averaged` and by dimension, with its share of the yardstick."""
    between = noise["between_place"]
    own = [
        Rung(name, noise[column].dropna().to_dict(), reason=reason)
        for name, column, reason in (
            (SAME_PLACE, "same_place", "no frame pairs"),
            (BETWEEN_PLACES, "between_place", "no two standpoints in a city"),
            (BETWEEN_FRAMES, "between_frames", "no two standpoints in a city"),
        )
    ]
    rows = []
    for rung in (*rungs, *own):
        differences = pd.Series(dict(rung.differences), dtype=float).reindex(noise.index)
        mean, _, share = _overall(differences[averaged], between[averaged])
        reason = (rung.reason or "not measured") if differences.isna().all() else None
        rows.append((rung.name, "overall", mean, share, rung.images or None, reason))
        shares = differences / between.where(between > 0)
        rows += [
            (rung.name, name, differences[name], shares[name], rung.images or None, reason)
            for name in noise.index
        ]
    columns = ["rung", "dimension", "difference", "share", "images", "reason"]
    return pd.DataFrame(rows, columns=columns).astype({"images": "Int64"})


def movement(steps: Scored) -> pd.Series:
    """Each step's absolute difference, averaged over the dimensions."""
    return steps.scores.abs().mean(axis=1)


def percentiles(steps: Scored, baseline: Scored) -> pd.Series:
    """Where each step's movement falls among the baseline's, from 0 to 100. Ties count half."""
    reference, moved = np.sort(movement(baseline).dropna()), movement(steps)
    below = np.searchsorted(reference, moved) + np.searchsorted(reference, moved, side="right")
    return pd.Series(below * 50 / (len(reference) or np.nan), moved.index).mask(moved.isna())


def stranger_movement(frames: Scored) -> pd.Series:
    """`movement` for a fixed random sample of frames at different standpoints in one city."""
    ordered = frames.about.sort_values("city", kind="stable")
    in_city = ordered.groupby("city", observed=True)["standpoint"]
    size = in_city.transform("size").to_numpy()
    start = np.arange(len(ordered)) - in_city.cumcount().to_numpy()
    random = np.random.default_rng(0)
    first = random.integers(max(len(ordered), 1), size=_STRANGERS_SAMPLED if len(ordered) else 0)
    second = start[first] + random.integers(size[first])
    standpoint = ordered["standpoint"].to_numpy()
    apart = standpoint[first] != standpoint[second]
    one, other = (frames.scores.loc[ordered.index[side[apart]]] for side in (first, second))
    return (one - other.to_numpy()).abs().mean(axis=1).dropna().reset_index(drop=True)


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


ERA_YEARS = 5

_INTERVALS = {"<1": 0, "1–2": 1, "2–4": 2, "4–8": 4, "8+": 8}


def midpoint_year(about: pd.DataFrame) -> pd.Series:
    return (about["earlier"] + about["later"] + 1) / 24


def drift_by_era(transitions: Scored, averaged: Sequence[str]) -> pd.DataFrame:
    """Drift in each era of midpoint dates: "overall" for the `averaged`, then each dimension."""
    first = (midpoint_year(transitions.about) // ERA_YEARS * ERA_YEARS).astype(int)
    eras = first.map({year: f"{year}–{year + ERA_YEARS - 1}" for year in first.unique()})
    overall = transitions.on(averaged).averaged()
    tables = [estimates_by(steps, eras, "era") for steps in (overall, transitions)]
    return pd.concat(tables, ignore_index=True)


def drift_timing(transitions: Scored) -> pd.DataFrame:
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
