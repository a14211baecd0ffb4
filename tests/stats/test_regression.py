import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.multitest import multipletests

from streetdiff.panel.transitions import Scored
from streetdiff.stats.regression import Design, estimates, fit, holm


@pytest.mark.parametrize(
    ("term", "cr1", "cr2_variance"),
    [(0, 0.067013, 0.0044944872570532), (1, 0.050596, 0.00256823604178553)],
)
def test_petersens_published_errors(data, term, cr1, cr2_variance):
    table = pd.read_csv(data / "clustered_se/petersen.csv")
    x = np.roll(sm.add_constant(table["x"].to_numpy()), term, axis=1)
    fitted = fit(table[["y"]].to_numpy(), Design(x), table["firm"].to_numpy())
    assert fitted.se_cr1[0] == pytest.approx(cr1, abs=1e-6)
    assert fitted.se[0] ** 2 == pytest.approx(cr2_variance, rel=1e-8)


def test_the_drinking_age_study_with_its_singular_leverage(data):
    table = pd.read_csv(data / "clustered_se/mlda_motor_vehicle.csv")
    x = pd.get_dummies(table.drop(columns="mrate"), columns=["state", "year"], drop_first=True)
    design = Design(x.assign(intercept=1).to_numpy(float))
    fitted = fit(table[["mrate"]].to_numpy(), design, table["state"].to_numpy())
    found = (fitted.estimate[0], fitted.se[0], fitted.df)
    assert found == pytest.approx((7.59, 2.51, 24.58), abs=0.005)


@pytest.fixture
def sample():
    random = np.random.default_rng(1)
    clusters = random.integers(12, size=90)
    x = np.column_stack([clusters < 4, random.normal(size=90), np.ones(90)])
    y = random.normal(size=90) + random.normal(size=12)[clusters]
    return y, x, clusters, random.uniform(0.2, 3, 12)[clusters]


def test_weighted_estimates_and_cr1_agree_with_statsmodels(sample):
    y, x, clusters, weights = sample
    theirs = sm.WLS(y, x, weights).fit(cov_type="cluster", cov_kwds={"groups": clusters})
    ours = fit(y[:, None], Design(x, weights), clusters)
    assert (ours.estimate[0], ours.se_cr1[0]) == pytest.approx((theirs.params[0], theirs.bse[0]))


def test_weighted_cr2_agrees_with_its_definition_in_full_matrices(sample):
    y, x, clusters, weights = sample
    ours = fit(y[:, None], Design(x, weights), clusters)
    x, y = x * np.sqrt(weights)[:, None], y * np.sqrt(weights)
    bread = np.linalg.inv(x.T @ x)
    maker = np.eye(len(y)) - x @ bread @ x.T
    q = []
    for rows in clusters == np.unique(clusters)[:, None]:
        values, vectors = np.linalg.eigh(maker[rows][:, rows])
        q.append(maker[:, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ x[rows] @ bread[0])
    w = (np.array(q) * weights) @ np.array(q).T
    assert ours.se[0] == pytest.approx(np.linalg.norm(np.array(q) @ y))
    assert ours.df == pytest.approx(np.trace(w) ** 2 / (w**2).sum())


def test_one_row_a_cluster_is_students_t_and_gaps_stay_in_their_dimension():
    values = [0.3, 1.2, -0.4, 2.0, 0.9]
    scores = pd.DataFrame({"a": values, "b": [*values[:4], np.nan], "c": [1, 2, *[np.nan] * 3]})
    table = estimates(Scored(pd.DataFrame({"cluster": range(5)}), scores.assign(d=0.0)))
    for row, present in ((0, values), (1, values[:4])):
        test = stats.ttest_1samp(present, 0)
        found = table.loc[row, ["p", "ci_low", "ci_high"]].tolist()
        assert found == pytest.approx([test.pvalue, *test.confidence_interval()])
    assert table["p"][2:].isna().all()
    assert "fewer than 3" in table["reason"][2]
    assert "no variation" in table["reason"][3]


def test_holm_agrees_with_statsmodels():
    p = np.array([0.04, 0.001, 0.7, 0.012, 0.013, 0.6])
    adjusted = holm(np.insert(p, 2, np.nan))
    assert np.delete(adjusted, 2) == pytest.approx(multipletests(p, method="holm")[1])
    assert np.isnan(adjusted[2])
