import json

import geopandas
import numpy as np
import pandas as pd
import pytest
import shapely
from support.cities import City
from support.pages import words_of
from support.redrawing import assert_report_restores
from support.scores import unrendered

import streetdiff
from streetdiff import InputError
from streetdiff.panel.verdicts import read_verdicts
from streetdiff.stats.change_rates import change_rates

ODD_NAME = "=1+1 <b>&"
CITY = City([0.5, 0.02, 0.2, 0.1], areas=4, per_standpoint=2)


@pytest.fixture(scope="module")
def city():
    random = np.random.default_rng(0)
    panel = CITY.panel(random)
    table = panel.table(panel.chances(400, "stratified", random))
    return panel, table.replace({"District 0": ODD_NAME})


@pytest.fixture(scope="module")
def rated(city, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rated")
    city[1].to_csv(folder / "pairs.csv", index=False, sep=";", decimal=",")
    periods = [2016, 2020, 2024]
    return streetdiff.rates(
        folder / "pairs.csv", out=folder / "out", by="District", periods=periods
    )


def test_any_detectors_table_gives_each_group_and_period_its_true_share(city, rated):
    panel, table = city
    written = pd.read_csv(rated.report.parent / "tables/rates.csv")
    promised = "group period pairs raw_share cannot_tell_share reviewed estimate ci_low ci_high"
    assert list(written)[:9] == promised.split()
    assert f"'{ODD_NAME}" in written["group"].tolist()
    rows = rated.rates.set_index(["group", "period"])
    late = (table["before_date"] == "2020").to_numpy()
    for key, chosen in {
        ("all", "all"): late | ~late,
        ("District 1", "all"): panel.area == 1,
        ("all", "2020–2023"): late,
        (ODD_NAME, "2016–2019"): ~late & (panel.area == 0),
    }.items():
        row = rows.loc[key]
        assert row["pairs"] == chosen.sum()
        assert row["raw_share"] == pytest.approx((panel.verdict[chosen] == 2).mean(), abs=1e-6)
        assert row["ci_low"] < panel.changed[chosen].mean() < row["ci_high"]


def test_the_report_leads_with_a_sentence_and_a_map_that_greys_the_unresolved(rated, browser):
    with browser.browser.new_page(offline=True) as page:
        page.goto(rated.report.as_uri())
        assert f"{rated.summary['estimate']:.1%} (95% interval" in page.inner_text(".finding")
        legend = page.locator(".finding + .map .legend label")
        legend.first.wait_for()
        assert "more change than overall" in legend.all_inner_texts()
        assert "the sample cannot tell" in legend.all_inner_texts()
    assert f"more change than overall in {ODD_NAME}" in words_of(rated.report.parent)


def test_report_restores_the_folder_and_a_rerun_drops_no_group_unasked(city, rated):
    out = rated.report.parent
    assert_report_restores(out)
    with pytest.raises(InputError, match=r"for the group.*--overwrite"):
        streetdiff.rates(city[1], out=out)
    with pytest.raises(InputError, match=r"10 pairs of them.*--overwrite"):
        streetdiff.rates(city[1][10:], out=out, by="district", periods="2016,2020,2024")


@unrendered
def test_a_release_of_rates_gives_its_tables_again(rated, tmp_path):
    release = streetdiff.export(rated.report.parent, format="release", out=tmp_path / "release")
    streetdiff.rates(release.path.parent, out=tmp_path / "again")
    first, again = (
        {path.name: path.read_bytes() for path in folder.glob("tables/*")}
        for folder in (rated.report.parent, tmp_path / "again")
    )
    assert first == again != {}


def test_without_a_random_review_there_is_no_corrected_figure(city, tmp_path, cli):
    table = city[1].drop(columns="inclusion_prob")
    table.to_csv(tmp_path / "pairs.csv", index=False)
    boxes = {"West": shapely.box(8, 50, 8.02, 51), "Sea": shapely.box(7, 50, 8, 51)}
    layer = geopandas.GeoDataFrame({"name": list(boxes)}, geometry=list(boxes.values()), crs=4326)
    layer.to_file(tmp_path / "areas.gpkg")
    out = tmp_path / "out"
    ran = cli(
        "rates",
        tmp_path / "pairs.csv",
        "--areas",
        tmp_path / "areas.gpkg",
        "--periods",
        4,
        "--out",
        out,
    )
    assert "review DIR --sample" in ran.out
    rows = pd.read_csv(out / "tables/rates.csv")
    assert rows[["estimate", "ci_low", "ci_high"]].isna().all(axis=None)
    pairs = rows.query("period == 'all'").set_index("group")["pairs"]
    assert pairs.to_dict() == {"all": 4000, "(none)": 2000, "West": 2000}
    (feature,) = json.loads((out / "rates.geojson").read_text())["features"]
    assert feature["properties"]["standing"] == "not reviewed"


@pytest.mark.parametrize(
    ("spoiled", "options", "message"),
    [
        ({"verdict": "maybe"}, {}, 'row 1, column verdict: "maybe"'),
        ({"inclusion_prob": 5}, {}, "outside 0 to 1.*chance of being drawn"),
        ({"inclusion_prob": 0, "reviewed": 1}, {}, "cannot have had no chance"),
        ({"id": 7}, {}, "already in row 1"),
        ({"weight": [None, 1, 1]}, {}, "row 1, column weight"),
        ({"before_date": "2025-01-01"}, {}, "later than the after_date"),
        ({}, {"by": "ward"}, "no column ward"),
        ({}, {"periods": [1990, 2000]}, "no pair lies from 1990 to 2000"),
        ({}, {"periods": "yearly"}, "give a length in years"),
    ],
)
def test_what_cannot_be_used_is_named(city, tmp_path, spoiled, options, message):
    with pytest.raises(InputError, match=message):
        streetdiff.rates(city[1].head(3).assign(**spoiled), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_plan_gives_the_textbook_size_and_then_one_that_reaches_the_margin(city, rated):
    assert streetdiff.plan(margin=0.05).reviews == 385
    assert streetdiff.plan(margin=0.02, share=0.05).reviews == 457
    reviews = streetdiff.plan(rated.report.parent, margin=0.015).reviews
    panel = city[0]
    larger = panel.table(panel.chances(reviews, "stratified", np.random.default_rng(1)))
    found = change_rates(read_verdicts(larger)).overall
    assert (found["ci_high"] - found["ci_low"]) / 2 == pytest.approx(0.015, rel=0.12)
    everywhere = streetdiff.plan(rated.report.parent, margin=0.05).summary
    assert everywhere["reviews_for_every_group"] == 4 * max(everywhere["groups"].values())
    with pytest.raises(InputError, match=r"such as 0\.02 for two points"):
        streetdiff.plan(margin=2)


def test_plan_takes_pairs_that_someone_chose_as_known_and_not_as_a_sample(tmp_path):
    table = pd.DataFrame({"verdict": [0] * 20_000, "reviewed": [1, None] * 10_000})
    table.to_csv(tmp_path / "pairs.csv", index=False)
    # Half are known, so the other half may be off by 10 points: 96 reviews, by the textbook.
    assert streetdiff.plan(tmp_path / "pairs.csv", margin=0.05).reviews == 96
