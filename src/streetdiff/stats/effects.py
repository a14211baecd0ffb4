"""Difference in differences with staggered dates, its event study, and a test of pre-trends."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from streetdiff.panel.intervention import FEATURE, STANDPOINT, Treatment
from streetdiff.panel.transitions import Panel, Role
from streetdiff.stats.imputation import (
    PERIODS,
    Comparison,
    UnitEffects,
    by_dimension,
    effective_clusters,
    first_stage,
    indicators,
    inflation,
    informative,
    mean_effects,
    periods,
    share_of,
    with_seasons,
)
from streetdiff.stats.regression import (
    ALPHA,
    MIN_CLUSTERS,
    Array,
    alike_columns,
    holm,
    with_intervals,
)

MIN_FEATURES = 20
"""With this many treated features, errors are clustered by feature unless the user chooses."""
FEW_CLUSTERS = 10
EVENT_YEARS = 5
"""The event study runs this far each way, and its ends take in all that lies beyond."""

_PARTS = ["event_year", "cohort"]


@dataclass(frozen=True)
class Effects:
    table: pd.DataFrame
    """A row for each dimension, with the columns of the drift table."""
    event_study: pd.DataFrame
    """The same for each `event_year`, against the standpoint's mean before treatment."""
    by_cohort: pd.DataFrame
    """The same for each `cohort`, the calendar year in which its standpoints were first treated."""
    pre_trends: pd.DataFrame
    """Each dimension's F test that the years before treatment do not differ."""
    comparison: Comparison
    cluster: str
    """FEATURE, STANDPOINT or a column's name."""
    cluster_was_chosen: bool
    counts: dict[str, int]
    """Of treated standpoints, features, clusters and cohorts, controls, and frames left out."""

    @property
    def failed_pre_trends(self) -> pd.DataFrame:
        """Holm's correction spares chance failures, but not those of an effect to be claimed."""
        claimed = self.table["p_holm"] < ALPHA
        tests = self.pre_trends
        return tests[(tests["p_holm"] < ALPHA) | claimed & (tests["p"] < ALPHA)]

    @property
    def few_clusters(self) -> bool:
        """Counted as the degrees of freedom do, so that one large cluster among small is few."""
        return bool(self.counts["clusters"] < FEW_CLUSTERS or self.table["df"].max() < 5)


def effects(panel: Panel, treatment: Treatment) -> Effects:
    frames = _frames(panel, treatment)
    complete = panel.covariates.loc[frames.index].notna().all(axis=1)
    frames = frames[complete]
    covariates = _covariate_terms(panel.covariates.loc[frames.index], frames)
    comparison, compared = _comparison(frames, covariates)
    frames["period"] = periods(frames, comparison)
    covariates = with_seasons(covariates, frames, comparison)

    treated = frames[compared]
    features = treatment.standpoints["feature"][treated["standpoint"]].nunique()
    cluster = treatment.cluster or (FEATURE if features >= MIN_FEATURES else STANDPOINT)
    frames["cluster"] = _clusters(panel, treatment, cluster)[frames["standpoint"]].to_numpy()

    outcomes = panel.frames.scores.loc[frames.index]
    estimates: list[dict[str, Any]] = []
    tests: list[dict[str, Any]] = []
    for present, columns in alike_columns(outcomes.to_numpy()):
        sample = frames[present], covariates[present], outcomes.iloc[present, columns]
        leads, test = _before(*sample)
        estimates += [*leads, *mean_effects(*sample, parts=_PARTS)]
        tests += test
    table, event_study, by_cohort = _tables(estimates, panel.dimensions)
    pre_trends = pd.DataFrame(tests).set_index("dimension").loc[panel.dimensions].reset_index()
    pre_trends = pre_trends.reindex(columns=["dimension", "f", "df1", "df2", "p", "reason"])
    pre_trends.insert(5, "p_holm", holm(pre_trends["p"].to_numpy()))

    untreated = frames[informative(frames) & frames["period"].isin(frames["period"][compared])]
    counts = {
        "treated_standpoints": treated["standpoint"].nunique(),
        "features": features,
        "clusters": frames["cluster"][compared].nunique(),
        "cohorts": treated["cohort"].nunique(),
        "never_treated_standpoints": untreated["standpoint"][untreated["cohort"].isna()].nunique(),
        "treated_frames": len(treated),
        "frames_without_comparison": int((frames["after"] & ~compared).sum()),
        "frames_without_covariates": int((~complete).sum()),
    }
    chosen = treatment.cluster is not None
    return Effects(table, event_study, by_cohort, pre_trends, comparison, cluster, chosen, counts)


def _frames(panel: Panel, treatment: Treatment) -> pd.DataFrame:
    """The frames that are known to be untreated or `after` treatment, with their timing."""
    about = panel.frames.about
    timing = treatment.standpoints.loc[about["standpoint"]].set_axis(about.index)
    frames = about[["standpoint", "city", "month"]].assign(
        unit=about.groupby(["standpoint", "view"], observed=True).ngroup(),
        visit=about.groupby(["standpoint", "month"]).ngroup(),
        after=about["month"] >= timing["start"],
        start=timing["start"],
        cohort=timing["start"] // 12,
        event_year=((about["month"] - timing["start"]) // 12).clip(-EVENT_YEARS, EVENT_YEARS),
    )
    unsure = frames["after"] & (about["month"] < timing["settled"])
    return frames[~unsure & (timing["start"].notna() | (about["role"] != Role.NEITHER))]


def _covariate_terms(covariates: pd.DataFrame, frames: pd.DataFrame) -> sparse.csr_array:
    """A slope for each. One that is fixed at a standpoint can only set trends: a slope a year."""
    terms = [sparse.csr_array((len(frames), 0))]
    for _, values in covariates.items():
        scaled = ((values - values.mean()) / values.std()).fillna(0)
        column = sparse.csr_array(scaled.to_numpy()[:, None])
        is_fixed = scaled.groupby(frames["unit"]).std().fillna(0).max() < 1e-9
        terms.append(indicators(frames["month"] // 12).multiply(column) if is_fixed else column)
    return sparse.hstack(terms, format="csr")


def _comparison(frames: pd.DataFrame, covariates: sparse.csr_array) -> tuple[Comparison, pd.Series]:
    """The shortest period that compares half as many treated frames as any, and those frames.

    Other cities serve as controls only where too few treated standpoints have any in their own.
    """
    for within_city in (True, False):
        options = {}
        for period in PERIODS:
            comparison = Comparison(period, within_city)
            timed = frames.assign(period=periods(frames, comparison))
            options[comparison] = first_stage(timed, with_seasons(covariates, frames, comparison))[
                1
            ]
        most = max(compared.sum() for compared in options.values())
        for comparison, compared in options.items():
            enough = frames["standpoint"][compared].nunique() >= MIN_CLUSTERS
            if enough and 2 * compared.sum() >= most:
                return comparison, compared
    return comparison, compared


def _clusters(panel: Panel, treatment: Treatment, level: str) -> pd.Series:
    """A standpoint that has no feature or group stays in a cluster of its own."""
    own = panel.standpoints["cluster"]
    if level == STANDPOINT:
        return own
    given = treatment.standpoints["feature" if level == FEATURE else "group"]
    codes = pd.Series(pd.factorize(given)[0], own.index).where(given.notna())
    return (-1 - codes.groupby(own).transform("first")).fillna(own).astype(int)


def _before(
    frames: pd.DataFrame, covariates: sparse.csr_array, outcomes: pd.DataFrame
) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """Each year before treatment, and the test that they do not differ, on untreated frames."""
    clusters = frames["cluster"].groupby(frames["event_year"]).transform("nunique")
    kept = (~frames["after"] & ~(clusters < MIN_CLUSTERS)).to_numpy()
    frames, scores = frames[kept], outcomes.to_numpy()[kept]
    years = frames["event_year"].where(
        frames["event_year"].groupby(frames["unit"]).transform("nunique") > 1
    )

    def untested(reason: str) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
        return [], [{"dimension": name, "reason": reason} for name in outcomes]

    if frames["cluster"][years.notna()].nunique() < MIN_CLUSTERS:
        return untested("too few treated standpoints were seen in two years before treatment")
    leads = indicators(years).toarray()
    others = sparse.hstack([indicators(frames["period"]), covariates[kept]], format="csr")
    model = UnitEffects(frames["unit"], others, np.ones(len(frames), bool))
    # Frisch and Waugh: the leads' coefficients come from what the other terms leave of them.
    unexplained = model.residuals(leads)
    inverse = np.linalg.pinv(unexplained.T @ unexplained, rcond=1e-9, hermitian=True)
    inverse *= np.abs(unexplained).max() > 1e-6
    # A year's estimate is its mean departure from each standpoint's own level before treatment.
    departures = leads.T @ model.within(leads) / leads.sum(axis=0)[:, None]
    if not np.allclose(departures @ inverse @ (unexplained.T @ unexplained), departures, atol=1e-6):
        return untested("the years before treatment cannot be told from the calendar")
    weights = unexplained @ inverse @ departures.T
    residuals = model.residuals(scores) - unexplained @ (inverse @ (unexplained.T @ scores))
    residuals *= inflation(share_of(frames, "cluster", ["period"]))
    residuals *= inflation(share_of(frames.assign(year=years), "cluster", ["year"]).fillna(0))
    by_cluster = indicators(frames["cluster"]).T
    # Years × clusters × dimensions.
    errors = np.stack([by_cluster @ (column[:, None] * residuals) for column in weights.T])
    estimates = weights.T @ scores

    rows: list[dict[str, Any]] = []
    for lead, year in enumerate(np.unique(years.dropna())):
        rows += by_dimension(
            outcomes.columns,
            event_year=year,
            estimate=estimates[lead],
            se=np.linalg.norm(errors[lead], axis=0),
            df=max(1, effective_clusters(by_cluster @ leads[:, lead]) - 1),
            transitions=frames["visit"][years == year].nunique(),
            clusters=frames["cluster"][years == year].nunique(),
        )
    df = effective_clusters(by_cluster @ leads.sum(axis=1)) - 1
    rank = int(np.linalg.matrix_rank(departures, tol=1e-9))
    tests = [
        {"dimension": name} | _hotelling(estimates[:, at], errors[:, :, at], rank, df)
        for at, name in enumerate(outcomes)
    ]
    return rows, tests


def _hotelling(estimates: Array, errors: Array, rank: int, df: float) -> dict[str, Any]:
    """The test that all `estimates` are zero, given each cluster's part in their error."""
    variances, axes = np.linalg.eigh(errors @ errors.T)
    if df - rank + 1 < 1:
        return {"reason": "too few clusters"}
    if variances[-rank] < 1e-18:
        return {"reason": "no variation from which to judge the error"}
    wald = ((estimates @ axes[:, -rank:]) ** 2 / variances[-rank:]).sum()
    df2 = df - rank + 1
    f = wald * df2 / (df * rank)
    return {"f": f, "df1": rank, "df2": df2, "p": special.fdtrc(rank, df2, f)}


def _tables(rows: list[dict[str, Any]], dimensions: list[str]) -> list[pd.DataFrame]:
    """The overall effects, and those by each of _PARTS, in the order of `dimensions`."""
    figures = [*_PARTS, "estimate", "se", "df", "se_cr1", "transitions", "clusters"]
    table = pd.DataFrame(rows).reindex(columns=["dimension", *figures, "reason"])
    table = table.astype(dict.fromkeys(figures, float) | {"reason": "str"})
    table["order"] = table["dimension"].map(dimensions.index)
    table = table.sort_values(["order", *_PARTS])
    tables = [with_intervals(table[table[_PARTS].isna().all(axis=1)].reset_index(drop=True))]
    for part in _PARTS:
        chosen = table.dropna(subset=part).reset_index(drop=True)
        tables.append(with_intervals(chosen).drop(columns="se_cr1"))
        tables[-1].insert(1, part, chosen[part].to_numpy(int))
    return tables
