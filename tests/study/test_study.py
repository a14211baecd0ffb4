import json
import shutil

import pandas as pd
import pytest
from support import mapillary_server
from support.chat_server import SIGHT_PROBES, ChatServer, Raw
from support.imagery_service import AREA, Photo
from support.mapillary_server import MapillaryServer
from support.panels import observer, results_in, street, write_panel
from support.panoramax_server import PanoramaxServer
from support.pixel_detector import with_object
from support.scenes import save

import streetdiff
from streetdiff.imagery.pixels import encode
from streetdiff.sources import mapillary

pytestmark = pytest.mark.usefixtures("detector")
FRAMES, PAIRS, PROBE, PER_CHANGE = 12, 8, 2, 3
CALLS = SIGHT_PROBES + FRAMES + PROBE + PER_CHANGE


def test_a_study_sets_masks_and_scores_against_the_controls(cli, panel, out, server):
    ran = cli("study", panel, "--out", out, "--by", "district", "--json", *server.options)
    summary = json.loads((out / "summary.json").read_text())
    expected = {"frames": FRAMES, "standpoints": 4, "failed": 0, "vlm_calls": CALLS}
    expected |= {"control_transitions": 6, "change_transitions": 1, "changed": 1, "pairs": PAIRS}
    assert (ran.status, ran.json) == (0, summary)
    assert {name: summary[name] for name in expected} == expected

    scores = pd.read_parquet(out / "tables" / "scores.parquet")
    controls = scores[scores["standpoint"] != "s0"].groupby("standpoint")["safe"]
    assert summary["same_place"] == pytest.approx(controls.diff().abs().mean())
    rates = pd.read_csv(out / "tables" / "verdict_rates.csv").set_index("group")
    assert rates.loc[["control", "labelled change"], "rate"].tolist() == [0, 1]
    assert set(pd.read_csv(out / "tables" / "groups.csv").iloc[:, 0]) == {"east", "west"}
    report = (out / "report.html").read_text()
    assert "said changed in 0 of 6 pairs" in report
    assert "too few pairs" in report
    analysed = streetdiff.analyze(out / "tables" / "scores.parquet", out=out.parent / "again")
    assert analysed.summary["same_place"] == summary["same_place"]


def test_a_new_visit_computes_only_what_is_new(panel, out, server, detector):
    streetdiff.study(panel, out=out, vlm=server.settings())
    detector.pairs = 0
    save(panel.parent / "new.png", street(1, 3))
    panel.write_text(panel.read_text() + "s1,2024-06,new.png,0,52.001,13,west\n")
    grown = streetdiff.study(panel, out=out, vlm=server.settings())
    assert (grown.summary["vlm_calls"], detector.pairs) == (1, 1)
    assert (grown.summary["frames"], grown.summary["pairs"]) == (FRAMES + 1, PAIRS + 1)


def test_a_dry_run_counts_a_budget_stops_and_the_cache_alone_gives_the_rest(panel, out, server):
    def run(**limits):
        return streetdiff.study(panel, out=out, masks=False, vlm=server.settings(**limits))

    assert run(dry_run=True).summary["calls"] == SIGHT_PROBES + FRAMES
    assert server.calls == []
    stopped = run(max_calls=SIGHT_PROBES + 5)
    assert "--max-calls" in stopped.stopped
    assert "unfinished" in stopped.report.read_text()
    assert run().summary["vlm_calls"] == FRAMES - 5
    whole = results_in(out)
    shutil.rmtree(out / "tables")
    (out / "store" / "results.sqlite").unlink()
    assert run(offline=True).complete
    assert (results_in(out), len(server.calls)) == (whole, FRAMES)


def test_the_vlm_is_asked_about_change_and_disagreement_is_shown(panel, out, server):
    result = streetdiff.study(panel, out=out, scores=False, ask_change=True, vlm=server.settings())
    assert result.changes["vlm_verdict"].tolist() == ["unchanged"] * PAIRS
    assert result.summary["disagreements"] == 1
    assert "The VLM says unchanged: “&lt;b&gt;Nothing" in result.report.read_text()


def test_a_model_that_merges_images_is_refused_pairs_but_may_name_objects(cli, panel, out):
    def blind(call):
        return dict.fromkeys(call.keys, "red") if "first" in call.keys else observer(call)

    with ChatServer(blind, probe=False) as server:
        refused = cli("study", panel, "--out", out, "--ask-change", *server.options)
        assert (refused.status, len(server.calls)) == (2, 1)
        assert "two images apart" in refused.err
        result = streetdiff.study(panel, out=out, scores=False, vlm=server.settings())
    assert result.changes["changes"][0] == "kiosk appeared"
    assert "no captions" in result.report.read_text()


def test_a_bad_key_stops_the_run_with_a_report(cli, panel, out, server):
    server.script = lambda call: Raw({"error": {"message": "Incorrect API key"}}, 401)
    ran = cli("study", panel, "--out", out, "--concurrency", 1, "--json", *server.options)
    assert (ran.status, len(server.calls)) == (1, 1)
    assert (ran.json["cannot_tell"], ran.json["same_place"]) == (PAIRS, None)


def test_a_missing_photograph_is_listed_and_its_neighbours_pair(cli, panel, out):
    (panel.parent / "s1_2020.png").unlink()
    ran = cli("study", panel, "--out", out, "--vlm", "none", "--json")
    assert (ran.status, ran.json["failed"], ran.json["pairs"]) == (1, 1, PAIRS - 1)
    assert "s1_2020.png: there is no such file" in ran.err


def test_a_treated_area_labels_the_panel(panel, out, tmp_path):
    pd.read_csv(panel).drop(columns="change_point").to_csv(panel, index=False)
    ring = [[12.9, 51.9], [13.1, 51.9], [13.1, 52.0015], [12.9, 52.0015], [12.9, 51.9]]
    area = tmp_path / "area.geojson"
    area.write_text(json.dumps({"type": "Polygon", "coordinates": [ring]}))
    result = streetdiff.study(panel, out=out, vlm="none", treated=area, since="2021-01-01")
    roles = result.changes.groupby("role")["standpoint"].agg(sorted).to_dict()
    assert (roles["change"], roles["control"]) == (["s0", "s1"], ["s2", "s2", "s3", "s3"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--no-masks", "--no-scores"], "nothing to do"),
        (["--vlm", "none", "--ask-change"], "needs a model"),
        (["--by", "parish"], "parish"),
        (["--since", "2020-01-01"], "go together"),
        (["--vlm", "none", "--min-gap-days", 9000], "No two photographs make a pair"),
    ],
)
def test_options_that_cannot_work_are_refused(cli, panel, out, options, words):
    ran = cli("study", panel, "--out", out, *options)
    assert ran.status == 2
    assert words in ran.err


def test_a_folder_that_holds_something_else_is_left_alone(cli, panel):
    before = sorted(panel.parent.iterdir())
    ran = cli("study", panel, "--out", panel.parent, "--vlm", "none")
    assert (ran.status, sorted(panel.parent.iterdir())) == (2, before)


def test_two_folders_without_dates(tmp_path, out, server):
    for place in range(2):
        save(tmp_path / "old" / f"{place}.png", street(place))
        save(tmp_path / "new" / f"{place}.png", with_object(street(place)))
    result = streetdiff.study(tmp_path / "old", tmp_path / "new", out=out, vlm=server.settings())
    assert (result.summary["changed"], len(result.scores)) == (2, 4)
    assert "no usable dates" in result.report.read_text()


def test_the_gallery_is_capped(tmp_path, out):
    result = streetdiff.study(write_panel(tmp_path / "p", 60, (2020, 2022)), out=out, vlm="none")
    assert (result.summary["changed"], result.summary["unchanged"]) == (15, 45)
    assert result.report.read_text().count("<article") <= 20


@pytest.mark.parametrize(
    ("service", "fetch"),
    [(MapillaryServer, "fetch_mapillary"), (PanoramaxServer, "fetch_panoramax")],
)
def test_from_an_area_to_a_report(service, fetch, tmp_path, out, server, monkeypatch):
    monkeypatch.setenv(mapillary.TOKEN_VARIABLE, mapillary_server.TOKEN)
    scenes = {0: [street(0), with_object(street(0))], 50: [street(1), street(1, 30)]}
    photos = [
        Photo(f"{year}{east_m}", f"{year}-06-01", east_m, content=encode(pixels, "JPEG"))
        for east_m, visits in scenes.items()
        for year, pixels in zip((2019, 2023), visits, strict=True)
    ]
    with service(photos) as source:
        fetched = getattr(streetdiff, fetch)(AREA, out=tmp_path / "photos", base_url=source.url)
    result = streetdiff.study(fetched.table, out=out, vlm=server.settings())
    changes = result.changes.sort_values("lon")
    assert result.complete
    assert changes["verdict"].tolist() == ["changed", "unchanged"]
    assert result.scores["safe"].notna().sum() == 4
    assert "Kiosk appeared" in result.report.read_text()
