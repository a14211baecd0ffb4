import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar as their_mcnemar

from streetdiff.stats import accuracy as alarms
from streetdiff.stats import response
from streetdiff.stats.response import fit_dose, mean_intervals


def shifts(values):
    """From an array of photographs × families × dimensions, with one level in each family."""
    photographs, families, dimensions = values.shape
    index = pd.MultiIndex.from_product(
        [range(photographs), range(families), [1.0]], names=["photograph", "family", "level"]
    )
    return pd.DataFrame(values.reshape(-1, dimensions), index).add_prefix("d")


def test_the_sign_test_gives_the_binomial_figures():
    assert response.sign_test(13, 3) == pytest.approx(0.0213, abs=1e-4)
    assert response.sign_test(4, 12) == pytest.approx(0.0768, abs=1e-4)
    assert response.sign_test(8, 8) == response.sign_test(0, 0) == 1


def test_a_shared_baseline_fools_the_sign_test_and_not_the_test_across_photographs():
    random = np.random.default_rng(0)
    null = random.normal(size=(30, 16, 600)) - random.normal(size=(30, 1, 600))
    table = response.direction(shifts(null))
    assert (table["p"] < 0.05).mean() == pytest.approx(0.05, abs=0.025)
    assert (table["p_sign"] < 0.05).mean() > 0.35
    assert table["p"].to_numpy() == pytest.approx(stats.ttest_1samp(null.mean(axis=1), 0).pvalue)


def test_bootstrap_intervals_are_scipys_and_need_five_photographs():
    values = pd.DataFrame({"all": np.random.default_rng(0).exponential(size=60)})
    table = mean_intervals(values.assign(four=values["all"][:4]), "mean")
    theirs = stats.bootstrap([values["all"]], np.mean, method="percentile").confidence_interval
    assert tuple(table.loc["all", ["ci_low", "ci_high"]]) == pytest.approx(theirs, abs=0.03)
    assert table.loc["four", ["ci_low", "ci_high"]].isna().all()


def test_a_cell_counts_only_if_it_passes_both_tests():
    wobble = np.resize([1.0, -1.0], 20)
    values = np.column_stack([0.5 + 0.1 * wobble, 0.1 + 0.01 * wobble, 0.5 + 4 * wobble])
    table = shifts(values[:, None, :])
    doses = response.dose_response(table, spread=pd.Series(2.0, table.columns))
    cells = response.peak_response(doses, floor=pd.Series(0.2, table.columns))
    assert cells["counts"].tolist() == [True, False, False]
    assert cells["shift_sd"].tolist() == pytest.approx([0.25, 0.05, 0.25])


def test_models_are_compared_only_on_what_they_share():
    whole = shifts(np.random.default_rng(0).normal(size=(8, 4, 3)))
    common = response.shared({"first": whole, "second": -whole.drop(0).drop(columns="d2")})
    assert response.correlations(common).iloc[0].tolist() == [
        "first",
        "second",
        8,
        pytest.approx(-1),
    ]


@pytest.mark.parametrize(
    ("counts", "printed"),
    [
        ((24, 144, 4, 0), (0.977, 0.143, 1.000, 0.027)),
        ((23, 125, 23, 1), (0.860, 0.155, 0.958, 0.155)),
        ((22, 110, 38, 2), (0.767, 0.167, 0.917, 0.257)),
    ],
)
def test_the_papers_table_1(counts, printed):
    said = np.repeat(["changed", "changed", "unchanged", "unchanged", "cannot_tell"], [*counts, 9])
    truth = np.repeat([True, False, False, True, True], [*counts, 9])
    row = alarms.against_labels(pd.DataFrame({"verdict": said, "changed": truth}))
    rates = [row[name] for name in ("report_rate", "precision", "recall", "specificity")]
    assert rates == pytest.approx(printed, abs=6e-4)
    assert (row["pairs"], row["cannot_tell"]) == (172, 9)


def test_the_papers_optics_rates_and_mcnemars_test():
    alarmed = {"raw": range(18), "normalised": [0, 1, 39]}
    verdicts = pd.DataFrame(
        [
            (number, condition, "changed" if number in numbers else "unchanged")
            for condition, numbers in alarmed.items()
            for number in range(40)
        ],
        columns=["photograph", "condition", "verdict"],
    )
    ends = alarms.alarm_rates(verdicts, ["condition"])[["rate", "ci_low", "ci_high"]].to_numpy()
    assert ends == pytest.approx(
        np.array([[0.45, 0.3071, 0.6017], [0.075, 0.0258, 0.1986]]), abs=1e-4
    )
    expected = their_mcnemar([[2, 16], [1, 21]], exact=True).pvalue
    assert alarms.mcnemar(verdicts, "raw", "normalised")["p"] == pytest.approx(expected)


def test_three_alarms_on_one_photograph_are_one_alarmed_photograph():
    said = ["changed"] * 3 + ["unchanged", "cannot_tell", "unchanged"]
    verdicts = pd.DataFrame({"photograph": list("aaabbb"), "family": "rain", "verdict": said})
    (row,) = alarms.family_rates(verdicts).to_dict("records")
    counted = [row[name] for name in ("false_alarms", "cannot_tell", "alarmed", "photographs")]
    assert counted == [3, 1, 1, 2]


@pytest.mark.parametrize(
    ("real", "outcome"),
    [(-0.7, "fitted"), (0, "no_signature"), (0.5, "opposite"), (-3, "out_of_reach")],
)
def test_a_dose_is_fitted_only_where_the_family_can_reach_the_real_condition(real, outcome):
    own = np.linspace(-0.1, 0.1, 12)
    perturbed = pd.DataFrame({stops: own + stops / 2 for stops in (0, -1, -2, -4)})
    dose = fit_dose(perturbed, pd.Series(own + real))
    assert dose.outcome == outcome
    if outcome == "fitted":
        assert dose.strength == pytest.approx(-1.4)
        assert -1.6 < dose.ci_low < -1.4 < dose.ci_high < -1.2
