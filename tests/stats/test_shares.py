import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from statsmodels.stats.proportion import proportion_confint
from support.cities import City, judged

from streetdiff.panel.verdicts import read_verdicts
from streetdiff.stats import sampling
from streetdiff.stats.change_rates import change_rates


def table_of(city, reviews, design="stratified", seed=0):
    random = np.random.default_rng(seed)
    panel = city.panel(random)
    return panel, panel.table(panel.chances(reviews, design, random))


def rates_of(table, **options):
    return change_rates(read_verdicts(table, **options))


def counted(*rows):
    """From (how many, verdict, reviewed, inclusion_prob)."""
    table = pd.DataFrame(rows, columns=["n", "verdict", "reviewed", "inclusion_prob"])
    return table.loc[table.index.repeat(table.pop("n"))].reset_index(drop=True)


@pytest.fixture(scope="module")
def ppi():
    """It is installed without its dependencies. Of numba it needs only a decorator."""
    numba = SimpleNamespace(njit=lambda function=None, **_: function or (lambda inner: inner))
    with warnings.catch_warnings(), pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "numba", numba)
        return pytest.importorskip("ppi_py", reason="scripts/setup dev installs it")


def test_the_simple_case_agrees_with_ppi_python(ppi):
    city = City(0.2, recall=0.9, false_alarms=0.05, pairs=30_000, cannot_tell=0)
    panel, table = table_of(city, 2000, "simple")
    found = rates_of(table.drop(columns="confidence")).overall
    drawn, called = table["reviewed"].notna().to_numpy(), (panel.verdict == 2) * 1.0
    given = panel.changed[drawn] * 1.0, called[drawn], called[~drawn]
    assert found["estimate"] == pytest.approx(ppi.ppi_mean_pointestimate(*given).item(), abs=3e-4)
    low, high = (end.item() for end in ppi.ppi_mean_ci(*given, alpha=0.05))
    assert [found["city_ci_low"], found["city_ci_high"]] == pytest.approx([low, high], abs=1.5e-3)
    alone = proportion_confint(given[0].sum(), 2000, method="wilson")
    assert found["ci_high"] - found["ci_low"] < 0.7 * (alone[1] - alone[0])


@pytest.mark.parametrize(("changed", "reviews"), [(18, 40), (3, 40), (0, 5), (5, 5)])
def test_with_one_verdict_and_equal_chances_the_interval_is_wilsons(changed, reviews):
    chance = reviews / 50_000
    rows = [(changed, 0, 1, chance), (reviews - changed, 0, 0, chance)]
    found = rates_of(counted(*rows, (50_000 - reviews, 0, None, None))).overall
    assert found["estimate"] == pytest.approx(changed / reviews, abs=1e-5)
    wilson = proportion_confint(changed, reviews, method="wilson")
    assert [found["ci_low"], found["ci_high"]] == pytest.approx(wilson, abs=1e-3)


def test_where_most_pairs_were_reviewed_the_rest_may_hold_no_change():
    rows = (9, 0, 1, 0.9), (171, 0, 0, 0.9), (20, 0, None, None)
    found = rates_of(counted(*rows)).overall
    # With a tenth left, the variance is that of a sample ten times as large.
    _, high = proportion_confint(90, 1800, method="wilson")
    assert [found["ci_low"], found["ci_high"]] == pytest.approx([9 / 200, high], abs=1e-5)


def test_a_pair_that_nobody_saw_is_not_settled_by_one_answer_in_another_band():
    found = rates_of(counted((1, "?", 0, 0.7), (1, 0, None, 0.5))).overall
    assert found["ci_high"] > 0.4


STRATIFIED = [
    *[(20, "changed", 1, 0.1), (80, "changed", 0, 0.1), (900, "changed", None, None)],
    *[(10, "cannot_tell", 1, 0.1), (40, "cannot_tell", 0, 0.1), (450, "cannot_tell", None, None)],
    *[(2, "unchanged", 1, 0.02), (98, "unchanged", 0, 0.02), (4900, "unchanged", None, None)],
]
"""By hand: 200 + 100 + 100 of 6,500 changed. The detector called 200 of those, and 800 others."""


def test_each_verdict_is_weighted_by_its_chance_and_gives_the_detectors_errors():
    rates = rates_of(counted(*STRATIFIED))
    assert rates.overall[["raw_share", "cannot_tell_share", "estimate"]].tolist() == pytest.approx(
        [1000 / 6500, 500 / 6500, 400 / 6500], abs=1e-5
    )
    errors = rates.errors.set_index("rate")
    assert errors["estimate"].tolist() == pytest.approx([0.2, 0.5, 800 / 6100], abs=1e-4)
    assert (
        (errors["ci_low"] < errors["estimate"]) & (errors["estimate"] < errors["ci_high"])
    ).all()


def test_pairs_that_someone_chose_count_only_for_themselves():
    chosen = (500, "changed", 1, None)
    with_chosen = rates_of(counted(*STRATIFIED, chosen))
    assert with_chosen.overall["estimate"] == pytest.approx(900 / 7000, abs=1e-5)
    only_chosen = rates_of(counted(chosen, (500, "unchanged", None, None)))
    assert not only_chosen.corrected
    assert only_chosen.overall[["estimate", "ci_low", "ci_high"]].isna().all()
    everything = rates_of(counted(chosen, (1500, "changed", 0, 1))).overall
    assert everything[["estimate", "ci_low", "ci_high"]].tolist() == [0.25] * 3


@pytest.mark.parametrize("written", ["cannot tell", None])
def test_pairs_that_nobody_can_judge_give_bounds(written):
    rows = (10, 0, "1", 0.1), (70, 0, "0", 0.1), (20, 0, written, 0.1), (900, 0, None, None)
    found = rates_of(counted(*rows)).overall
    assert found[["at_least", "estimate", "at_most"]].tolist() == pytest.approx([0.1, 0.125, 0.3])
    assert found["ci_low"] < 0.1 < 0.3 < found["ci_high"]


def test_a_review_of_only_the_alarms_says_nothing_of_the_rest():
    rates = rates_of(counted(*STRATIFIED[:3], (4000, "unchanged", None, None)))
    assert rates.left_out == 4000
    assert np.isnan(rates.overall["estimate"])
    assert rates.overall[["at_least", "at_most"]].tolist() == pytest.approx([0.04, 0.84])


def test_a_rare_verdict_that_a_fair_draw_happened_to_miss_leaves_the_estimate():
    rows = (5, 0, 1, 0.05), (45, 0, 0, 0.05), (880, 0, None, 0.05), (70, "?", None, 0.05)
    assert rates_of(counted(*rows)).overall["estimate"] == pytest.approx(0.1, abs=0.01)


def test_a_survey_weight_counts_like_so_many_pairs():
    table = counted(*STRATIFIED)
    found = rates_of(table.assign(weight=1 + 2 * (table["verdict"] == "changed"))).overall
    assert found[["raw_share", "estimate"]].tolist() == pytest.approx(
        [3000 / 8500, 800 / 8500], abs=1e-5
    )


def test_the_rate_a_year_gives_back_the_share_over_gaps_that_differ():
    # At 10% a year, 10% change in one year and 34.39% in four.
    table = counted((1000, 0, 1, 1), (9000, 0, 0, 1), (3439, 0, 1, 1), (6561, 0, 0, 1))
    after = np.where(table.index < 10_000, "2017-01-01", "2020-01-01")
    found = rates_of(table.assign(before_date="2016-01-01", after_date=after)).overall
    assert found["per_year"] == pytest.approx(0.1, abs=1e-4)


def test_a_change_is_of_the_reviewers_kind_or_else_the_detectors():
    table = counted(*STRATIFIED).assign(kind="sign", reviewed_kind=None)
    table.loc[:4, "reviewed_kind"] = "building"
    kinds = rates_of(table).kinds.set_index("kind")
    assert (6500 * kinds["estimate"]).to_dict() == pytest.approx(
        {"building": 50, "sign": 150, "(not named)": 200}, abs=0.1
    )


def test_only_areas_that_the_sample_resolves_stand_out():
    _, table = table_of(City([0.6, 0.2, 0.2, 0.01, 0.2], areas=5), 700)
    table.loc[table["district"] == "District 4", ["reviewed", "inclusion_prob"]] = None
    standing = rates_of(table, by="district").groups["standing"].tolist()
    assert standing == ["more", "unresolved", "unresolved", "less", "not reviewed"]


def test_an_area_that_is_known_exactly_does_not_stand_out_from_a_vague_whole():
    known = counted((12, 0, 1, 1), (88, 0, 0, 1)).assign(district="known")
    vague = counted((2, 0, 1, 0.01), (38, 0, 0, 0.01), (3960, 0, None, None))
    table = pd.concat([known, vague.assign(district="vague")])
    assert rates_of(table, by="district").groups["standing"].tolist() == ["unresolved"] * 2


def test_whole_standpoints_that_are_drawn_together_count_once():
    once = counted((20, 0, 1, 0.01), (80, 0, 0, 0.01), (9900, 0, None, None))
    once["standpoint"] = once.index
    single, fourfold = (rates_of(pd.concat([once] * times)).overall for times in (1, 4))
    ends = ["ci_low", "ci_high"]
    assert fourfold[ends].tolist() == pytest.approx(single[ends].tolist(), abs=1e-3)


@pytest.mark.parametrize("drawn", [3, 20, 55])
def test_wherever_a_draw_is_stopped_each_pair_had_its_recorded_chance(drawn):
    random = np.random.default_rng(0)
    band, area = np.repeat([0, 0, 5, 2], [40, 5, 10, 5]), np.repeat([0, 1, 0, 1], [40, 5, 10, 5])
    weights, stratum = sampling.draw_weights(band, area), area * sampling.BANDS + band
    draws = [sampling.draw_order(weights, stratum, random)[:drawn] for _ in range(3000)]
    chances = sampling.chances(weights, drawn)
    assert chances.sum() == pytest.approx(drawn)
    assert np.bincount(np.ravel(draws)) / 3000 == pytest.approx(chances, abs=0.035)


def test_intervals_cover_each_areas_share_and_beat_the_review_alone():
    city = City([0.02, 0.3] * 2, recall=[0.9, 0.9, 0.5, 0.5], pairs=2000, areas=4)
    random = np.random.default_rng(1)
    found = judged([city.panel(random) for _ in range(100)], 300, "stratified", random)
    assert abs(found["bias"]) < 0.005
    assert 0.92 < found["coverage"] < 0.98
    assert found["width"] < 0.9 * found["review alone"]


def test_an_interval_allows_for_misses_in_a_verdict_that_was_hardly_reviewed():
    alarms = [(60, "changed", 1, 0.5), (140, "changed", 0, 0.5), (200, "changed", None, None)]
    rest = [(40, "unchanged", 0, 0.01), (3960, "unchanged", None, None)]
    # If 5% of the rest had changed, 40 reviews would find none one time in eight.
    assert rates_of(counted(*alarms, *rest)).overall["ci_high"] > (120 + 0.05 * 4000) / 4400
