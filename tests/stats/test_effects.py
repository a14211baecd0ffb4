import numpy as np
import pandas as pd
import pyfixest
import pytest
from support.rollouts import estimate, rollout, true_effect
from support.scores import panel_of, table

from streetdiff.stats import contrast


def test_two_cohorts_by_hand():
    """Controls rise by 1 and then 2. Lane 0 opens before the second visit, lane 1 the third."""
    visits = {
        -1: [(1, 2, 4), (3, 5, 6), (2, 2, 5)],
        0: [(1, 4, 7), (2, 5, 8), (3, 6, 9)],  # Effects of 2, then 3.
        1: [(5, 6, 9), (4, 5, 9), (3, 4, 9)],  # Of 1, 2 and 3.
    }
    rows = [
        (f"{lane} {at}", f"{year}-06", 50 + 0.002 * lane, 8.005, score)
        for lane, places in visits.items()
        for at, scores in enumerate(places)
        for year, score in zip((2012, 2016, 2019), scores, strict=True)
    ]
    scores = pd.DataFrame(rows, columns=["standpoint", "date", "lat", "lon", "safe"])
    found = estimate(scores, rollout(lanes=2)[1].assign(opened=["2016-01", "2019-01"]))
    assert found.table["estimate"][0] == pytest.approx((3 * 2 + 3 * 3 + 6) / 9)
    after = found.event_study.set_index("event_year")["estimate"]
    assert after[[0, 3]].tolist() == pytest.approx([2, 3])


def test_the_estimate_and_its_plain_error_are_those_of_pyfixest():
    scores, layer = rollout(1, lanes=6, per_lane=8, controls=80, capture_months=10)
    scores["cloud"] = np.random.default_rng(0).random(len(scores))
    scores["safe"] = (scores["safe"] - scores["cloud"]).clip(0, 10)
    found = estimate(scores, layer, covariates=["cloud"]).table.iloc[0]

    rows = scores.assign(treated=scores["truth"] > 0, month=scores["date"].astype("str"))
    # pyfixest drops a standpoint with one untreated visit from its first stage.
    rows = rows[(~rows["treated"]).groupby(rows["standpoint"]).transform("sum") > 1]
    same = estimate(scores.loc[rows.index], layer, covariates=["cloud"]).table.iloc[0]
    oracle = pyfixest.did2s(
        rows.reset_index(drop=True),
        "safe",
        "~ cloud | standpoint + month",
        "~ treated",
        "treated",
        "standpoint",
    )
    clusters = rows["standpoint"].nunique()
    assert same["estimate"] == pytest.approx(oracle.coef().iloc[0], abs=1e-4)
    assert same["se_cr1"] == pytest.approx(
        oracle.se().iloc[0] * np.sqrt(clusters / (clusters - 1)), rel=1e-3
    )
    assert found["ci_low"] < true_effect(scores) < found["ci_high"]


def test_intervals_cover_and_pre_trends_hold_their_level_when_lanes_share_noise():
    names = [f"score {number}" for number in range(60)]
    scores, layer = rollout(2, lane_sd=0.5, dimensions=names)
    by_lane, by_standpoint = (
        estimate(scores, layer, names, cluster=level) for level in (None, "standpoint")
    )

    def covered(table):
        return (table["ci_low"] < true_effect(scores)) & (true_effect(scores) < table["ci_high"])

    assert by_lane.cluster == "feature"
    assert covered(by_lane.table).mean() > 0.88
    assert by_lane.table["se"].mean() > 1.1 * by_standpoint.table["se"].mean()
    assert (by_lane.pre_trends["p"] < 0.05).mean() < 0.14


def test_a_covariate_that_is_fixed_at_a_place_takes_out_the_trend_that_it_sets():
    scores, layer = rollout(3, per_lane=12, controls=400)
    luck = np.random.default_rng(0).random(scores["standpoint"].max() + 1)[scores["standpoint"]]
    rich = luck < np.where(scores["lat"] >= 50, 0.9, 0.2)
    scores["income"] = np.where(rich, "high", "low")
    scores["safe"] = (scores["safe"] + 0.15 * rich * (scores["date"].dt.year - 2017)).clip(0, 10)
    plain, adjusted = (estimate(scores, layer, covariates=c) for c in ((), ["income"]))
    assert plain.table["estimate"][0] > true_effect(scores) + 0.4
    assert len(plain.failed_pre_trends) == 1
    assert adjusted.table["estimate"][0] == pytest.approx(true_effect(scores), abs=0.15)


def test_with_no_street_left_untreated_later_cohorts_are_the_controls():
    scores, layer = rollout(4, per_lane=20, controls=0, capture_months=14)
    found = estimate(scores, layer)
    compared = scores[scores["date"] < layer["opened"].max()]
    assert found.counts["frames_without_comparison"] > 0
    assert found.table["estimate"][0] == pytest.approx(true_effect(compared), abs=0.2)


def test_controls_from_other_months_are_compared_within_a_year():
    scores, layer = rollout(5, capture_months=20)
    month = np.where(scores["lat"] >= 50, "-12", "-03")
    found = estimate(scores.assign(date=scores["date"].dt.year.astype("str") + month), layer)
    assert found.comparison.period == "year"


def test_a_covariate_adjusts_the_contrast_of_labelled_changes():
    random = np.random.default_rng(0)
    rows = table("standpoint,date " + " ".join(f"{n},201{y}-01" for n in range(60) for y in (0, 2)))
    rows["change_point"] = (rows.index % 4 == 1).astype(int)
    rows["cloud"] = 2 * rows["change_point"] + random.normal(size=len(rows))
    rows["safe"] = 5 + 0.5 * rows["cloud"] + random.normal(0, 0.05, len(rows))
    steps = contrast.contrasted(panel_of(rows, covariates=["cloud"]))
    found = contrast.contrast(steps).set_index("method")["estimate"]
    assert found["pooled"] > 0.6
    assert found[["adjusted", "dated"]].tolist() == pytest.approx([0, 0], abs=0.06)


def test_each_cohort_gets_its_own_effect():
    scores, layer = rollout(per_lane=12, controls=400, capture_months=12)
    found = estimate(scores, layer).by_cohort.set_index("cohort")
    year = layer["opened"].dt.year.set_axis((50 + 0.002 * layer.index).round(3))
    truth = scores.groupby(scores["lat"].round(3).map(year)).apply(true_effect)
    assert list(found.index) == [2014, 2017, 2020]
    assert ((found["ci_low"] < truth) & (truth < found["ci_high"])).all()
    assert (found["se"] < 0.15).all()


def test_a_ring_keeps_spillover_out_of_the_controls():
    scores, layer = rollout(lanes=3, per_lane=60, controls=400, capture_months=12)
    layer["opened"] = layer["opened"].min()
    scores = scores.assign(truth=(scores["lat"] >= 50) * (scores["date"] >= layer["opened"][0]))
    scores["safe"] = 4 + scores["truth"] + np.random.default_rng(0).normal(0, 0.3, len(scores))
    # Half of the controls are moved to 110 m from a lane, and gain as much as its own streets.
    near = (scores["lat"] < 50) & (scores["standpoint"] % 2 == 0)
    scores.loc[near, "lat"] = 49.999
    scores.loc[near & (scores["date"] >= layer["opened"][0]), "safe"] += 1
    plain, ringed = (estimate(scores, layer, ring_m=ring_m) for ring_m in (0, 100))
    assert plain.table["estimate"].item() == pytest.approx(0.5, abs=0.15)
    assert ringed.table["estimate"].item() == pytest.approx(1, abs=0.1)


def test_the_first_labelled_change_serves_as_the_event():
    scores, layer = rollout(per_lane=12, controls=400, capture_months=12)
    scores = scores.sort_values("date")
    first = (scores["truth"] > 0).groupby(scores["standpoint"]).cumsum() == 1
    found = estimate(
        scores.assign(change_point=first), None, since=None, buffer_m=0, events="labels"
    )
    assert found.table["estimate"].item() == pytest.approx(true_effect(scores), abs=0.1)
    assert found.table["estimate"].item() == pytest.approx(
        estimate(scores, layer).table["estimate"].item()
    )
