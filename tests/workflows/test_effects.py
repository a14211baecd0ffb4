import json

import geopandas
import pandas as pd
import pytest
import shapely
from support.rollouts import BUFFER_M, rollout, true_effect
from support.scores import said, unrendered

import streetdiff
from streetdiff.publishing.analysis import tables_of
from streetdiff.runs.analysis import AnalysisSettings
from streetdiff.runs.release import released_analysis

ODD_NAME = "R&D_50% | <b>"


@pytest.fixture(scope="module")
def lanes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lanes")
    scores, layer = rollout(per_lane=12, controls=400, capture_months=12, dimensions=["safe", "x"])
    scores[ODD_NAME] = 10 * scores["safe"]
    scores["shock"] = (scores.pop("x") - scores["truth"]).clip(0)
    scores.drop(columns="truth").to_csv(folder / "scores.csv", index=False)
    layer.to_crs(25832).to_file(folder / "lanes.gpkg")
    halves = [shapely.box(7, 49, 8.005, 51), shapely.box(8.005, 49, 9, 51)]
    hoods = geopandas.GeoDataFrame({"hood": ["West", "East"]}, geometry=halves, crs=4326)
    result = streetdiff.analyze(
        folder / "scores.csv",
        out=folder / "out",
        treated=folder / "lanes.gpkg",
        since="opened",
        buffer_m=BUFFER_M,
        areas=hoods,
        scales={ODD_NAME: (0, 100)},
    )
    return result, true_effect(scores)


def headline(scores, layer, **options):
    settings = AnalysisSettings(treated=layer, since="opened", buffer_m=BUFFER_M, **options)
    read = settings.label(settings.read(scores.drop(columns="truth")))
    return said(settings.record(read))


def test_the_effect_is_the_finding_and_a_citywide_shift_is_none(lanes):
    result, truth = lanes
    effect = result.tables["effect"].set_index("dimension")["estimate"]
    assert list(result.tables["effect"]) == list(result.tables["drift"])
    assert effect[["safe", "shock"]].tolist() == pytest.approx([truth, 0], abs=0.1)
    assert f"safe by +{effect['safe']:.2f}" in result.summary["finding"]
    shock = result.tables["contrast"].query("dimension == 'shock'")
    assert (shock["estimate"].abs() < 0.15).all()


def test_a_dimension_keeps_its_own_scale_and_stays_out_of_overall_figures(lanes):
    tables, summary = lanes[0].tables, lanes[0].summary
    effect = tables["effect"].set_index("dimension")["estimate"]
    assert effect[ODD_NAME] == pytest.approx(10 * effect["safe"])
    noise = tables["noise"].set_index("dimension")["same_place"]
    assert summary["same_place"] == pytest.approx(noise[["safe", "shock"]].mean())
    p = tables["area_tests"].pivot(index="area", columns="dimension", values="p")
    assert p[ODD_NAME].tolist() == pytest.approx(p["safe"].tolist())


def test_own_neighbourhoods_replace_the_hexagons(lanes):
    features = json.loads((lanes[0].report.parent / "areas.geojson").read_text())["features"]
    east = next(f for f in features if f["properties"]["area"] == "East")
    assert shapely.geometry.shape(east["geometry"]).bounds == (8.005, 49, 9, 51)
    assert "openstreetmap.org/?mlat=50.0&mlon=8.5025" in east["properties"]["url"]


def test_files_for_a_paper_hold_the_results_and_keep_names_as_text(lanes):
    out, safe = lanes[0].report.parent, lanes[0].tables["effect"].iloc[0]
    latex, markdown = ((out / f"tables/effect.{end}").read_text() for end in ("tex", "md"))
    assert f"safe & {safe['estimate']:.3f} & {safe['se']:.3f}" in latex
    assert r"R\&D 50\% $|$ $<$b$>$ (0 to 100) &" in latex
    assert r"| R\&D 50% \| \<b\> (0 to 100) |" in markdown
    assert (out / "figures/event_study.pdf").read_bytes().startswith(b"%PDF")
    assert "clustered by treated feature (24 treated clusters)" in (out / "methods.md").read_text()


@unrendered
def test_the_folder_gives_the_same_effect_again_without_the_layer(lanes, tmp_path, cli):
    ran = cli("analyze", lanes[0].report.parent, "--out", tmp_path, "--dimension", "safe=0:20")
    again = pd.read_csv(tmp_path / "tables/effect.csv").iloc[0]
    assert ran.status == 0
    assert again["se"] == pytest.approx(lanes[0].tables["effect"]["se"][0])


def test_a_release_holds_the_layers_and_gives_every_table_again(lanes, tmp_path):
    out = lanes[0].report.parent
    streetdiff.export(out, format="release", out=tmp_path)
    assert len(geopandas.read_parquet(tmp_path / "tables/treated.parquet")) >= 24
    again = tables_of(released_analysis(tmp_path))
    for name, rows in lanes[0].tables.items():
        assert again[name].to_csv() == rows.to_csv(), name


def test_what_stands_against_an_effect_is_in_the_headline():
    assert headline(*rollout(pre_trend=0.2)).startswith("Pre-trends fail for safe")
    scores, layer = rollout(lanes=6, per_lane=10)
    assert "6 treated features, too few to cluster by" in headline(scores, layer)
    assert "too few clusters (6 treated)" in headline(scores, layer, cluster="name")
    halves = scores.assign(half=scores["standpoint"] % 2)
    assert "too few clusters (2 treated" in headline(halves, layer, cluster="half")
    layer["opened"] = "2017-01"
    early_controls = scores[(scores["lat"] >= 50) | (scores["date"] < "2016")]
    assert "No effect can be estimated: no comparable controls" in headline(early_controls, layer)
