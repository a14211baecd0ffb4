import h3
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support.scores import panel_of

from streetdiff.stats.areas import area_map, before_and_after, merge_cells
from streetdiff.stats.contrast import standpoints_needed


def blocks(shifts, *, sizes=None, years=2, days=1, strays=0, day_sd=0.0, seed=0):
    """The map of far-apart blocks, whose scores move by `shifts` with noise of SD 0.85."""
    random = np.random.default_rng(seed)
    block = np.repeat(np.arange(len(shifts)), sizes or 300)
    day = random.integers(days, size=len(block))
    day[::25] += strays
    shared = random.normal(0, day_sd, (len(shifts), days + strays))[block, day]
    move = np.array(shifts)[block] + shared + random.normal(0, 0.85, len(block))
    places = pd.DataFrame(
        {"standpoint": range(len(block)), "lat": 40.0, "lon": block, "city": block}
    )
    visits = [
        places.assign(date=[f"{year}-{d + 1:02d}" for d in day], safe=score)
        for year, score in ((2010, 5), (2010 + years, (5 + move).clip(0, 10)))
    ]
    panel = panel_of(pd.concat(visits))
    return area_map(panel, before_and_after(panel))


def test_an_area_needs_142_standpoints_for_three_tenths_of_a_point():
    assert standpoints_needed(0.85, 0.3 - 0.1) == 142


def test_changed_unresolved_and_too_few_are_told_apart():
    found = blocks([0.8, 0.1, 2], sizes=[300, 300, 20]).areas.set_index("city")["status"]
    assert found.to_dict() == {"0": "changed", "1": "tested, unresolved", "2": "too few points"}


def test_the_floor_grows_with_the_interval():
    assert set(blocks([0.6] * 4, years=12, days=12).areas["status"]) == {"tested, unresolved"}
    assert set(blocks([0.6] * 4, years=2, days=12).areas["status"]) == {"changed"}


def test_drift_and_the_noise_of_shared_days_colour_nothing():
    found = blocks([0.1] * 30, days=4, day_sd=0.2)
    assert set(found.areas["status"]) == {"tested, unresolved"}
    assert found.tests["df"].between(3, 6).all()


def test_one_revisit_in_25_a_month_later_leaves_the_map_as_it_was():
    clean, stray = (blocks([0.8] * 4 + [0.1] * 4, strays=strays).areas for strays in (0, 1))
    for found in (clean, stray):
        assert sorted(found["city"][found["status"] == "changed"]) == ["0", "1", "2", "3"]


def test_an_area_that_rose_on_one_dimension_and_fell_on_another_went_both_ways():
    places = pd.DataFrame({"standpoint": range(60), "lat": 40.0, "lon": [0, 1, 2] * 20})
    wobble = np.random.default_rng(0).normal(5, 0.1, 60)
    later = places.assign(
        date="2012-01",
        safe=wobble + places["lon"].map({0: 2, 1: 2, 2: -2}),
        lively=wobble + places["lon"].map({0: -2, 1: 0, 2: 0}),
    )
    panel = panel_of(pd.concat([places.assign(date="2010-01", safe=5, lively=5), later]))
    found = area_map(panel, before_and_after(panel), margin=2).areas.sort_values("lon")
    assert found["direction"].tolist() == ["mixed", "rose", "fell"]
    assert found.iloc[0][["rose", "fell"]].tolist() == ["safe", "lively"]


def test_false_discovery_control_agrees_with_scipy():
    tests = blocks([0.1, 0.3, 0.35, 0.4, 0.5], days=12).tests
    assert tests["p_adjusted"].tolist() == pytest.approx(stats.false_discovery_control(tests["p"]))


def test_a_full_cell_stands_alone_and_its_sparse_neighbours_merge():
    parent = h3.latlng_to_cell(40, -74, 8)
    full, *sparse = h3.cell_to_children(parent)
    merged = merge_cells(pd.Series([full] * 6 + sparse + [h3.latlng_to_cell(0, 0, 9)]), 6)
    assert merged["area"][:12].tolist() == [full] * 6 + [parent] * 6
    assert merged["tested"].tolist() == [True] * 12 + [False]
