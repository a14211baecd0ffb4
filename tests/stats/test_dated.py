import pandas as pd
import pytest
from support.scores import panel_of, said
from support.shocks import SHOCK, shocked

from streetdiff.panel.scores import read_scores
from streetdiff.panel.transitions import Role
from streetdiff.runs.analysis import AnalysisRecord
from streetdiff.stats import contrast
from streetdiff.stats.analysis import analyse


def dated_row(scores, **options):
    return contrast.dated_estimates(contrast.contrasted(panel_of(scores, **options))).iloc[0]


def is_changed(scores):
    return scores.groupby("standpoint")["change_point"].transform("any")


def test_it_is_each_change_less_the_mean_control_of_its_city_and_dates():
    scores = shocked(cities=2, effect=0.3)
    steps = panel_of(scores).transitions
    rows = steps.about.join(steps.scores)
    usual = rows["safe"].where(rows["role"] == Role.CONTROL).groupby([rows["city"], rows["later"]])
    excess = (rows["safe"] - usual.transform("mean"))[rows["role"] == Role.CHANGE]
    found = dated_row(scores)
    assert (found["estimate"], found["transitions"]) == pytest.approx((excess.mean(), 100))


def test_late_changes_in_a_city_that_shifts_are_no_finding_anywhere():
    scores = shocked().assign(half=lambda rows: rows["standpoint"] % 2)
    record = AnalysisRecord(read_scores(scores, by="half"))
    analysis = record.analysis
    estimate = analysis.contrast.set_index("method")["estimate"]
    assert estimate["adjusted"] > 0.25
    assert estimate["dated"] == pytest.approx(0, abs=0.12)
    assert analysis.contrast_by_city["estimate"].item() == pytest.approx(estimate["dated"])
    assert not analysis.best_group_estimates["resolved"].any()
    assert said(record).endswith("labelled change cannot be told from that noise.")


def test_an_area_seen_just_across_a_citywide_shift_has_not_changed():
    scores = shocked(controls=400, changed=0)
    late = scores["standpoint"] < 150
    scores = scores.assign(lat=50 + late, lon=8)[~late | (scores["date"] > "2021")]
    scores["safe"] += 2 * SHOCK * (scores["date"] > "2023")
    assert set(analyse(panel_of(scores), map_margin=0.5).map.areas["status"]) == {
        "tested, unresolved"
    }


def test_controls_of_shorter_gaps_together_span_a_change():
    scores = shocked(effect=0.5)
    skipped = is_changed(scores) & scores["date"].between("2016", "2022")
    scores.loc[skipped, "safe"] = None
    assert dated_row(scores)["estimate"] == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize("apart", ["years", "months", "cities"])
def test_changes_that_no_control_shares_dates_with_give_no_finding(apart):
    scores = shocked(months=(3,), effect=1)
    changed = is_changed(scores)
    if apart == "cities":
        scores["city"] = changed
    else:
        later = pd.DateOffset(months=12 if apart == "years" else 7)
        scores["date"] = scores["date"].mask(changed, scores["date"] + later)
    record = AnalysisRecord(read_scores(scores))
    assert record.analysis.dated_contrast is None
    assert "cannot be judged: too few controls" in said(record)


def test_a_dimension_is_matched_on_the_transitions_that_have_it():
    scores = shocked(dims=2)
    scores.loc[~is_changed(scores), "score1"] = None
    found = contrast.dated_estimates(contrast.contrasted(panel_of(scores)))
    assert found["estimate"][0] == pytest.approx(
        dated_row(scores.drop(columns="score1"))["estimate"]
    )
    assert found["reason"][1] == "fewer than 3 control standpoints"
