from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import stats
from support.scores import panel_of

from streetdiff.panel.scores import read_scores
from streetdiff.panel.transitions import build_panel
from streetdiff.stats import contrast, noise
from streetdiff.stats import noise as acquisition
from streetdiff.stats.analysis import analyse
from streetdiff.stats.regression import one_way
from streetdiff.stats.synthetic import Survey, synthetic_scores

STEPPED = ["wealthy", "building_condition", "enclosure", "greenery"]


@pytest.fixture(scope="module")
def analysis():
    return analyse(panel_of(synthetic_scores(Survey(), seed=3)))


def test_the_yardstick_by_hand_weights_cities_and_skips_a_lone_standpoint():
    means = pd.DataFrame({"safe": [7.0, 1, 4, 2, 5, 6, 9]})
    assert noise.yardstick(means[:4], pd.Series(list("aaaa")))["safe"] == pytest.approx(10 / 3)
    weighted = noise.yardstick(means, pd.Series(list("aaaabbc")))["safe"]
    assert weighted == pytest.approx((4 * 10 / 3 + 2 * 1) / 6)


def test_the_single_frame_yardstick_is_the_mean_over_all_pairs_of_strangers():
    scores = synthetic_scores(Survey(6, 0), seed=0).assign(city="one")
    frames = combinations(zip(scores["standpoint"], scores["safe"], strict=True), 2)
    expected = np.mean([abs(a - b) for (here, a), (there, b) in frames if here != there])
    assert noise.single_frame_yardstick(panel_of(scores).frames)["safe"] == pytest.approx(expected)


def test_variance_components_of_a_hand_worked_table():
    table = one_way(pd.DataFrame({"x": [1.0, 3, 5, 7, 9, 11]}), pd.Series(list("aabbcc")))
    assert table.loc["x"].tolist() == pytest.approx([64 / 70, 2 / 5, (32 - 2) / 2, 2, 3])


def test_the_synthetic_panel_is_recovered_within_four_standard_deviations(analysis):
    means = analysis.noise.mean()
    assert (means["same_place"], means["views_averaged"]) == pytest.approx(
        (0.799, 0.642), abs=0.028
    )
    assert means["between_place"] == pytest.approx(1.193, abs=0.06)
    assert means["share_of_frames"] == pytest.approx(0.51, abs=0.03)
    assert means["chance_share"] == pytest.approx(0.09, abs=0.01)
    gaps = analysis.by_interval.set_index("years")["same_place"]
    assert gaps[["<1", "4–8"]].tolist() == pytest.approx([0.737, 0.909], abs=0.06)
    drift = analysis.drift.set_index("dimension")["estimate"]
    assert drift[STEPPED[:2]].tolist() == pytest.approx([0.120, 0.112], abs=0.036)
    assert analysis.timing["r"].tolist() == pytest.approx([0.113, 0], abs=0.092)
    found = analysis.contrast.set_index(["method", "dimension"])["estimate"]
    assert found["pooled"][STEPPED].tolist() == pytest.approx([0.29, 0.34, 0.26, -0.47], abs=0.28)
    assert found["city_weighted"][STEPPED].tolist() == pytest.approx(
        [0.22, 0.26, 0.2, -0.36], abs=0.28
    )


@pytest.mark.parametrize(
    ("method", "formula", "weighted"),
    [
        ("pooled", "greenery ~ changed", False),
        ("city_weighted", "greenery ~ changed", True),
        ("adjusted", "greenery ~ changed + interval_years", True),
    ],
)
def test_contrasts_agree_with_statsmodels(analysis, method, formula, weighted):
    steps = analysis.panel.transitions.having("change", "control")
    rows = steps.about.join(steps.scores).assign(changed=lambda t: (t["role"] == "change") * 1)
    counts = pd.crosstab(rows["city"], rows["changed"])
    ratio = (counts[1] / counts[0])[rows["city"]].to_numpy()
    weights = np.where(rows["changed"] | (not weighted), 1, ratio)
    theirs = smf.wls(formula, rows, weights=weights).fit(
        cov_type="cluster", cov_kwds={"groups": rows["cluster"]}
    )
    ours = analysis.contrast.set_index(["method", "dimension"]).loc[method, "greenery"]
    assert ours["estimate"] == pytest.approx(theirs.params["changed"])
    assert ours["se_cr1"] == pytest.approx(theirs.bse["changed"])
    assert ours["se"] == pytest.approx(theirs.bse["changed"], rel=0.01)


def test_the_papers_timing_test_agrees_with_scipy(analysis):
    steps = analysis.panel.transitions.having("control")
    expected = stats.pearsonr(steps.about["interval_years"], steps.scores.mean(axis=1))
    assert analysis.timing.loc[0, ["r", "p_unclustered"]].tolist() == pytest.approx(
        list(expected), rel=1e-9, abs=0
    )


def test_a_city_without_controls_is_left_out_of_the_weighted_contrast():
    scores = synthetic_scores(Survey(60, 30), seed=0)
    changed = scores.groupby("standpoint")["change_point"].transform("any")
    lopsided = scores["city"] == "Synthetic B"
    with_it, without = (
        contrast.contrast(panel_of(rows).transitions).query("method != 'pooled'")
        for rows in (scores[~lopsided | changed], scores[~lopsided])
    )
    pd.testing.assert_frame_equal(with_it, without)


def test_two_changed_standpoints_give_no_contrast():
    table = contrast.contrast(panel_of(synthetic_scores(Survey(40, 2), seed=0)).transitions)
    assert table["estimate"].isna().all()
    assert set(table["reason"]) == {"fewer than 3 changed standpoints"}


def test_boosting_finds_a_planted_dependence_and_no_other():
    scores = synthetic_scores(Survey(120, 0), seed=0)
    haze, own, other = np.random.default_rng(0).normal(size=(3, len(scores)))
    scores = scores.assign(dark_channel=haze, safe=5 + (haze + own) / 2, lively=5 + other / 2)
    panel = panel_of(scores, dimensions=["safe", "lively"])
    predictors = acquisition.features(panel, panel.pairs)
    safe, lively = acquisition.boosted_r2(panel.pairs, predictors)["r2"]
    assert safe == pytest.approx(0.5, abs=0.1)
    assert lively < 0
    r = acquisition.correlations(panel.pairs, predictors)["dark_channel"]
    assert r.tolist() == pytest.approx([0.5**0.5, 0], abs=0.1)


def test_a_group_is_resolved_only_beyond_drift():
    scores = synthetic_scores(Survey(controls=600, changed=0, steps={}), 0)
    scores = scores[["standpoint", "date", "heading", "city", "wealthy"]]
    visit = scores.groupby("standpoint")["date"].rank(method="dense")
    scores["wealthy"] += 0.6 * visit * (scores["city"] == "Synthetic C")
    read = read_scores(scores, by="city", scale=(0, 20))
    rows = analyse(build_panel(read), grouped=True).best_group_estimates
    assert (rows["p_holm"] < 0.05).sum() > 1  # Drift alone is distinguishable from zero.
    assert rows["group"][rows["resolved"]].tolist() == ["Synthetic C"]
