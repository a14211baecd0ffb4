import json
import re
import shutil
import subprocess
import sys

import pandas as pd
import pytest
import shapely
from bs4 import BeautifulSoup
from support.pages import words_of
from support.redrawing import assert_report_restores
from support.scores import said, table, unrendered
from support.shocks import shocked

import streetdiff
from streetdiff import InputError
from streetdiff.panel.scores import read_scores
from streetdiff.publishing.analysis import Findings, draw_analysis
from streetdiff.publishing.analysis_charts import NAMES
from streetdiff.runs.analysis import Analysed, AnalysisRecord
from streetdiff.runs.folder import output_folder
from streetdiff.stats.noise import Rung

DISTRICT = "=cmd|<script>alert(1)</script>"


def text_of(report):
    return words_of(report.parent)


@pytest.fixture(scope="module")
def analysed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("analysed")
    scores = streetdiff.simulate().scores
    scores["District"] = scores["city"].replace("Synthetic A", DISTRICT)
    spoiled = [scores[:1], scores[1:2].assign(date=pd.NaT)]
    pd.concat([scores, *spoiled]).to_csv(folder / "scores.csv", index=False)
    return streetdiff.analyze(
        folder / "scores.csv", out=folder / "out", by="district", map_margin=0.5
    )


@pytest.fixture
def small():
    dropped = ["lively", "beautiful", "depressing", "cleanliness", "road_condition", "walkability"]
    return streetdiff.simulate(controls=60, changed=0).scores.drop(columns=dropped)


def test_the_report_opens_with_the_finding_and_says_that_it_is_synthetic(analysed):
    html = BeautifulSoup(analysed.report.read_bytes(), "html.parser")
    finding = html.select_one(".finding").text
    assert finding.startswith("Synthetic data")
    assert f"{analysed.summary['same_place_share']:.0%}" in finding
    assert "greenery" in finding
    assert "628 standpoints in 5 cities" in text_of(analysed.report)
    figures = {path.stem for path in (analysed.report.parent / "figures").glob("*.svg")}
    assert figures == set(NAMES) - {"acquisition", "event_study"}


def test_the_files_hold_the_results(analysed):
    out = analysed.report.parent
    assert json.loads((out / "summary.json").read_text()) == analysed.summary
    contrast = pd.read_csv(out / "tables/contrast.csv")
    assert contrast.groupby("method").size().to_dict() == dict.fromkeys(
        ["adjusted", "city_weighted", "dated", "pooled"], 12
    )
    roles = pd.read_parquet(out / "tables/transitions.parquet")["role"]
    assert (roles == "change").sum() == analysed.summary["change_transitions"]
    features = json.loads((out / "areas.geojson").read_text())["features"]
    assert {f["properties"]["status"] for f in features} == {
        "changed",
        "tested, unresolved",
        "too few points",
    }
    covered = shapely.union_all([shapely.geometry.shape(f["geometry"]) for f in features])
    scores = pd.read_parquet(out / "tables/scores.parquet")
    assert shapely.intersects_xy(covered, scores["lon"], scores["lat"]).all()


def test_every_row_is_accounted_for(analysed):
    rows = len(pd.read_csv(analysed.report.parents[1] / "scores.csv"))
    assert analysed.tables["accounting"].query("unit == 'rows'")["count"].sum() == rows
    excluded = analysed.tables["excluded"].set_index("row")["reason"]
    assert excluded.index.tolist() == [rows, rows + 1]
    assert "exact copy" in excluded[rows]
    assert "no date" in excluded[rows + 1]


def test_a_groups_name_stays_text_and_its_estimates_are_its_own(analysed):
    assert DISTRICT in text_of(analysed.report)
    assert (
        f"'{DISTRICT}"
        in pd.read_csv(analysed.report.parent / "tables/groups.csv")["group"].tolist()
    )
    steps = pd.read_parquet(analysed.report.parent / "tables/transitions.parquet")
    expected = steps.query("city == 'Synthetic A' and role == 'control'")["safe"].mean()
    found = analysed.tables["group_estimates"].set_index(["quantity", "group", "dimension"])
    assert found["estimate"]["drift", DISTRICT, "safe"] == pytest.approx(expected)


def test_a_browser_shows_every_figure_with_no_sideways_scrolling(analysed, browser):
    with browser.browser.new_page(offline=True) as page:
        page.goto(analysed.report.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(d => d.open = true)")
        charts = "[...document.querySelectorAll('.chart img')]"
        assert page.evaluate(f"{charts}.map(i => i.naturalWidth > 0)") == [True] * 7
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_pilot_gives_the_figures_for_a_plan(analysed):
    out = analysed.report.parent
    steps = pd.read_parquet(out / "tables/transitions.parquet").groupby("role")["greenery"]
    by_hand = streetdiff.plan(
        effect=0.3,
        sd_change=steps.std()["change"],
        sd_control=steps.std()["control"],
        controls=steps.size()["control"],
    )
    assert streetdiff.plan(out, effect=0.3, dimension="Greenery").transitions == by_hand.transitions
    assert streetdiff.plan(out).smallest_effect == pytest.approx(0.2, abs=0.02)
    with pytest.raises(InputError, match='no dimension "shade"'):
        streetdiff.plan(out, effect=0.3, dimension="shade")


@unrendered
def test_an_unlabelled_rerun_offers_no_contrast_and_leaves_none_behind(analysed, small, tmp_path):
    out = shutil.copytree(analysed.report.parent, tmp_path / "out")
    unlabelled = small.drop(columns=["change_point", "lat", "lon"])
    with pytest.raises(InputError, match="--overwrite"):
        streetdiff.analyze(unlabelled, out=out)
    result = streetdiff.analyze(unlabelled, out=out, overwrite=True)
    assert "upper bound" in text_of(result.report)
    assert result.summary["same_place"] == pytest.approx(0.8, abs=0.06)
    assert not [*out.rglob("contrast*"), *out.rglob("area*"), *out.rglob("group*")]


@unrendered
def test_an_intervention_labels_the_panel(small, tmp_path, cli):
    small = small.drop(columns="change_point")
    inside = small["city"] == "Synthetic A"
    small["safe"] = (small["safe"] + 2 * (inside & (small["date"] >= "2015-06"))).clip(0, 10)
    small.to_csv(tmp_path / "s.csv", sep=";", decimal=",", index=False)
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(shapely.box(-20.5, -1, -19.5, 1)))
    arguments = (
        "analyze",
        tmp_path / "s.csv",
        "--out",
        tmp_path / "out",
        "--json",
        "--treated",
        tmp_path / "a.geojson",
    )

    ran = cli(*arguments, "--since", "06/2015")
    dates = small[inside].groupby("standpoint")["date"]
    assert (
        ran.json["change_transitions"]
        == ((dates.min() < "2015-06") & (dates.max() >= "2015-06")).sum()
    )
    safe = pd.read_csv(tmp_path / "out/tables/contrast.csv").iloc[0]
    assert 1 < safe["ci_low"] < 2 < safe["ci_high"]
    assert "No comparable controls lie in the same city" in ran.json["finding"]

    assert "both before and after" in cli(*arguments, "--since", "2030-01").err
    assert cli(*arguments).status == 2
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(shapely.box(-1, -20.5, 1, -19.5)))
    assert "longitude first" in cli(*arguments, "--since", "2015-06").err


@unrendered
def test_a_studys_knowledge_of_its_instrument_shapes_the_findings_and_is_kept(tmp_path):
    scores = streetdiff.simulate(controls=40, changed=40, effect=2).scores.assign(lively=5)
    read = read_scores(scores[["standpoint", "date", "change_point", "safe", "lively", "wealthy"]])
    rungs = [Rung("Repeat call", {"safe": 0.01}, 8), Rung("Reorder", reason="asked one by one")]
    with output_folder(tmp_path / "study", "study") as folder:
        record = AnalysisRecord(
            read, rungs=rungs, failing=["wealthy"], validity="Only safe was checked."
        )
        written = draw_analysis(folder.files, record)
        folder.keep(Analysed(record))
    assert written.finding.endswith("on safe.")
    assert f"{written.tables['noise']['same_place'][0]:.2f} points" in written.finding
    assert "wealthy" not in " ".join(written.findings)
    assert written.summary["constant_dimensions"] == ["lively"]
    ladder = written.tables["ladder"].query("dimension == 'overall'").set_index("rung")
    assert ladder["difference"]["Repeat call"] == 0.01
    assert ladder["reason"]["Reorder"] == "asked one by one"

    again = streetdiff.analyze(folder.path / "tables/scores.parquet", out=tmp_path / "again")
    assert again.summary == written.summary
    assert again.tables["ladder"].equals(written.tables["ladder"])
    assert "Only safe was checked." in text_of(again.report)


@pytest.mark.parametrize(
    ("rows", "finding", "same_place"),
    [
        ("a,2010-01,0,1", "too few pairs", None),
        ("a,2010-01,0,1 a,2011-01,0,3", "too few pairs", 2),
        ("a,2010-01,0,1 a,2011-01,1,3", "No control standpoint", None),
    ],
)
def test_a_panel_too_small_to_judge_says_so(tmp_path, rows, finding, same_place):
    result = streetdiff.analyze(table(f"standpoint,date,change_point,safe {rows}"), out=tmp_path)
    assert finding in text_of(result.report)
    assert (result.summary["same_place"], result.summary["between_place"]) == (same_place, None)


def test_a_panel_in_which_nothing_is_resolved_says_so(small):
    scores = small[["standpoint", "date", "heading", "safe"]]
    # Each standpoint has a mirror image, so the mean change is exactly zero.
    mirrored = scores.assign(standpoint=scores["standpoint"] + "'", safe=10 - scores["safe"])
    analysis = AnalysisRecord(read_scores(pd.concat([scores, mirrored])))
    assert "No mean change is resolved on any dimension." in said(analysis, "findings")


def test_its_own_scores_give_the_same_result_without_torch(analysed, tmp_path):
    script = (
        "from unittest.mock import Mock;"
        "import sys, matplotlib.figure as f, streetdiff as s; f.Figure.savefig = Mock();"
        "s.analyze(sys.argv[1], out=sys.argv[2]); s.plan(sys.argv[2]);"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, analysed.report.parent, tmp_path], check=True)
    assert json.loads((tmp_path / "summary.json").read_text()) == analysed.summary
    for file in (analysed.report.parent / "tables").glob("*.csv"):
        assert (tmp_path / "tables" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize("kind", ["fixed at each place", "constant but for one row"])
def test_a_dimension_that_hardly_changes_is_not_trusted(small, kind):
    scores = small[["standpoint", "date", "heading", "safe"]]
    fixed = scores.groupby("standpoint").ngroup() % 10
    lively = fixed if kind == "fixed at each place" else 5 + (scores.index == 3)
    alone, both = (AnalysisRecord(read_scores(s)) for s in (scores, scores.assign(lively=lively)))
    assert said(both) == said(alone)
    assert "lively never, or almost never" in said(both, "cautions")


@unrendered
def test_a_rerun_may_add_visits_but_loses_no_result_and_no_file_unasked(tmp_path):
    first = "standpoint,date,district,safe a,2010-01,N,1 a,2011-01,N,3"
    more = f"{first} a,2012-01,N,4"
    streetdiff.analyze(table(first), out=tmp_path)
    (mine := tmp_path / "tables/effect.tex").write_text("mine")
    assert streetdiff.analyze(table(more), out=tmp_path, by="district").summary["transitions"] == 2
    for rows, options, cause in [
        (first, {"by": "district"}, "1 row"),
        (more.replace("N,3", "N,2"), {"by": "district"}, "1 row"),
        (more.replace("safe", "lively"), {"by": "district"}, "safe"),
        (more, {"by": "standpoint"}, "by district"),
        (more, {}, "groups.csv"),
    ]:
        with pytest.raises(InputError, match=f"{cause}.*--overwrite"):
            streetdiff.analyze(table(rows), out=tmp_path, **options)
    streetdiff.analyze(table(first), out=tmp_path, overwrite=True)
    assert (mine.read_text(), (tmp_path / "tables/groups.csv").exists()) == ("mine", False)


@unrendered
def test_a_folder_is_analysed_again_with_its_own_areas(small, tmp_path):
    (tmp_path / "a.geojson").write_text(shapely.to_geojson(shapely.box(-20.5, -1, -19.5, 1)))
    scores = small[["standpoint", "date", "lat", "lon", "safe"]]
    first = streetdiff.analyze(scores, out=tmp_path / "first", areas=tmp_path / "a.geojson")
    again = streetdiff.analyze(tmp_path / "first", out=tmp_path / "again")
    pd.testing.assert_frame_equal(again.tables["areas"], first.tables["areas"])
    (tmp_path / "a.geojson").unlink()
    assert_report_restores(tmp_path / "first")


def test_the_map_opens_on_the_city_with_most_data_and_shows_an_area_with_none(small):
    boxes = {city: shapely.box(-20.5 + at, -1, -19.5 + at, 1) for at, city in enumerate("ABCDEF")}
    scores = read_scores(small[["standpoint", "date", "city", "lat", "lon", "safe"]])
    features = Findings(AnalysisRecord(scores, areas=pd.Series(boxes))).features
    heaviest = max(features, key=lambda feature: feature.weight)
    assert (heaviest.group, heaviest.weight) == ("Synthetic A", 28)
    assert [one.title for one in features if not one.weight] == ["F (no data)"]


@unrendered
def test_small_scales_keep_their_digits_and_a_reversed_score_says_which_way_it_went(tmp_path):
    scores = shocked(changed=300, effect=2, dims=2).rename(columns={"score1": "boring"})
    scores["safe"] = 0.5 + 0.006 * scores["safe"]
    scores["lat"], scores["lon"] = 50 + (scores["standpoint"] >= 300), 8
    result = streetdiff.analyze(scores, out=tmp_path, scales={"safe": (0, 1)}, map_margin=0.5)
    text = text_of(result.report)
    assert re.search(r"safe \+0\.01[12]\d \(\+0\.011\d to \+0\.012\d\)", text)
    assert re.search(r"boring \(reversed\) −[\d.]+ \([^)]*: more boring\)", text)
    (area,) = result.tables["areas"].query("status == 'changed'").itertuples()
    assert (area.rose, area.change, area.outcome) == ("boring", "more boring", "worse")
    assert pd.isna(area.fell)
    dated = result.summary["contrast"]["boring"]
    smallest = streetdiff.plan(tmp_path, dimension="boring").summary["smallest_effect_dated"]
    assert smallest == pytest.approx(2.8 / 1.96 * (dated["ci_high"] - dated["estimate"]), rel=0.02)


def test_image_statistics_that_explain_the_noise_get_their_figure(tmp_path):
    scores = shocked(controls=40, changed=0)
    result = streetdiff.analyze(scores.assign(dark_channel=scores["safe"] / 10), out=tmp_path)
    assert result.tables["acquisition"]["r_dark_channel"].item() == pytest.approx(1)
    assert (tmp_path / "figures/acquisition.svg").is_file()
