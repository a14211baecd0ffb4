"""Nothing is deleted or overwritten unasked, and nothing private is sent on."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import geopandas
import pandas as pd
import pytest
import shapely
from support.chat_server import ChatServer
from support.panels import observer, street, write_panel
from support.pixel_detector import PixelDetector, installed, with_object
from support.review_page import decide, finish
from support.scenes import save

import streetdiff
from streetdiff.detect.corrections import Judge, Weigh
from streetdiff.detect.detection import MaskClass

CHANGED = "s0_2020-06_2022-06"
CLIENT = "Acme (secret) Ltd"
FORMATS = ("geojson", "gpkg", "csv", "maproulette", "coco", "dataset", "release")


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {f: f.read_bytes() for f in files if not {"store", ".lock"} & set(f.parts)}


def refused(command, folder):
    before = contents(folder)
    with pytest.raises(streetdiff.InputError, match="--overwrite"):
        command()
    assert contents(folder) == before


@pytest.fixture(scope="module")
def _reviewed(tmp_path_factory):
    home = tmp_path_factory.mktemp("reviewed")
    frames = write_panel(home / CLIENT)
    (home / CLIENT / "s3_2018.png").unlink()
    with installed(), ChatServer(observer) as server:
        streetdiff.study(frames, out=home / "run", vlm=server.settings())
    decide(home / "run", CHANGED, Weigh(True), Judge("accepted"))
    finish(home / "run")
    return home


@pytest.fixture
def run(_reviewed, tmp_path):
    return shutil.copytree(_reviewed, tmp_path / "home") / "run"


@pytest.fixture
def frames(run):
    return run.parent / CLIENT / "frames.csv"


@pytest.fixture
def rerun(run, frames, server, detector):
    return lambda **options: streetdiff.study(frames, out=run, vlm=server.settings(), **options)


def test_a_rerun_keeps_the_users_files_and_the_prompts(run, rerun):
    def tasks():
        prompts = json.loads((run / "manifest.json").read_text())["vlm"]["prompts"]
        return {question["task"] for asked in prompts.values() for question in asked}

    places = ("reviewed", "figures/changes", "figures", "tables", f"pairs/{CHANGED}")
    mine = [run / place / "mine.csv" for place in places] + [run / ".partial-notes"]
    for path in mine:
        path.write_text("mine")
    asked = tasks()
    rerun()
    assert [path.read_text() for path in mine] == ["mine"] * len(mine)
    assert tasks() == asked > {"perception"}


@pytest.mark.parametrize("name", ["tables/drift.csv", "reviewed/report.html"])
def test_an_edited_file_is_refused_before_anything_is_bought(run, frames, rerun, server, name):
    (run / name).write_text("edited")
    write_panel(frames.parent, years=(2018, 2020, 2022, 2024))
    refused(rerun, run)
    assert server.calls == []
    rerun(overwrite=True)
    assert (run / name).read_text() != "edited"


def test_the_last_trace_of_a_review_is_not_drawn_over(run):
    (run / "store" / "review.sqlite").unlink()
    refused(lambda: streetdiff.report(run), run)


def test_a_study_drops_no_results_unasked(run, frames, rerun):
    refused(lambda: rerun(scores=False), run)
    changes = (run / "changes.csv").read_bytes()
    assert rerun(masks=False).summary["changed"] == 1
    assert (run / "changes.csv").read_bytes() == changes
    pd.read_csv(frames).query("standpoint != 's1'").to_csv(frames, index=False)
    refused(rerun, run)
    refused(lambda: rerun(masks=False), run)
    rerun(masks=False, overwrite=True)
    assert not (run / "changes.csv").exists()


def test_a_run_that_stops_with_less_leaves_the_finished_one(run, frames, server, detector):
    before, other = contents(run), replace(server.settings(max_calls=3), model="another")
    with pytest.raises(streetdiff.RunStoppedError, match="--overwrite"):
        streetdiff.study(frames, out=run, vlm=other)
    assert contents(run) == before


def test_a_visit_between_two_others_needs_no_flag(frames, rerun):
    save(frames.with_name("between.png"), street(1, 7))
    frames.write_text(frames.read_text() + "s1,2019-06,between.png,0,52.001,13,west\n")
    assert "s1_2018-06_2019-06" in set(rerun().changes["id"])


def test_compare_takes_more_pairs_but_not_fewer_or_others(panel, out, detector, cli):
    def compare(*rows):
        (table := panel.with_name("pairs.csv")).write_text("\n".join(["id,before,after", *rows]))
        return streetdiff.compare(pairs=table, out=out, vlm="none")

    first, second = "a,s0_2020.png,s0_2022.png", "b,s1_2020.png,s1_2022.png"
    compare(first)
    assert len(compare(first, second).changes) == 2
    refused(lambda: compare(first, "b,s2_2020.png,s2_2022.png"), out)
    refused(lambda: compare(second), out)
    command = ["compare", "--pairs", panel.with_name("pairs.csv"), "--out", out, "--vlm", "none"]
    assert (cli(*command).status, cli(*command, "--overwrite").status) == (2, 0)
    assert not (out / "a").exists()


def test_the_encoding_reaches_every_reading_of_a_table(panel, out, detector, cli):
    rows = "id,before,after,standpoint\nмост,s0_2020.png,s0_2022.png,Тверская\n"
    (table := panel.with_name("pairs.csv")).write_text(rows, encoding="cp1251")
    cli("compare", "--pairs", table, "--out", out, "--vlm", "none", "--encoding", "cp1251")
    changes = pd.read_csv(out / "changes.csv")
    assert changes[["id", "standpoint"]].to_numpy().tolist() == [["мост", "Тверская"]]


def test_pair_and_view_spare_what_is_there(panel, out):
    streetdiff.pair(panel, out=out)
    pd.read_csv(out / "frames.csv").assign(note="mine").to_csv(out / "frames.csv", index=False)
    refused(lambda: streetdiff.pair(out / "frames.csv", out=out), out)
    refused(lambda: streetdiff.pair(panel, out=panel.parent), panel.parent)
    photograph, other = panel.with_name("s0_2018.png"), panel.with_name("s1_2018.png")
    refused(lambda: streetdiff.view(photograph, source_fov_deg=90, out=other), panel.parent)


@pytest.mark.parametrize("format", ["geojson", "csv", "gpkg"])
def test_a_layer_replaces_only_this_runs_unedited_export(run, format):
    own, copy = (run.parent / "maps" / f"{name}.{format}" for name in ("own", "districts"))
    streetdiff.export(run, format=format, out=own)
    shutil.copy(own, copy)
    decide(run, CHANGED, Judge("discarded"))
    refused(lambda: streetdiff.export(run, format=format, out=copy), run.parent)
    assert streetdiff.export(run, format=format, out=own).summary["changes"] == 0
    streetdiff.export(run, format=format, out=copy, overwrite=True)
    assert sorted(own.parent.iterdir()) == [copy, own]


def test_what_is_sent_on_names_no_outside_folder(run, tmp_path):
    (run / "tables" / "invoices.csv").write_text(CLIENT)
    for format in FORMATS:
        streetdiff.export(run, format=format, out=tmp_path / "sent" / format)
    working = {run / "pairs.csv", run / "tables" / "invoices.csv", *run.rglob("*.parquet")}
    sent = contents(tmp_path / "sent") | contents(run)
    for path in sent.keys() - working:
        text = pd.read_parquet(path).to_csv().encode() if path.suffix == ".parquet" else sent[path]
        assert b"secret" not in text, path
        assert b"home/run" not in text, path
    assert "s3_2018.png: there is no such file" in (run / "report.html").read_text()


def test_a_release_has_no_request_field_keeps_its_areas_and_spares_the_users_files(
    panel, out, server, tmp_path
):
    halves = [shapely.box(12, 51, 14, 52.0015), shapely.box(12, 52.0015, 14, 53)]
    areas = geopandas.GeoDataFrame({"name": ["south", "north"]}, geometry=halves, crs=4326)
    vlm = server.settings(extra={"user": "secret-account"})
    streetdiff.study(panel, out=out, masks=False, vlm=vlm, areas=areas)
    release = streetdiff.export(out, format="release").path.parent
    (release / "tables" / "mine.csv").write_text("mine")
    streetdiff.export(out, format="release")
    assert (release / "tables" / "mine.csv").read_text() == "mine"
    assert not any(b"secret-account" in content for content in contents(release).values())
    assert not list(release.rglob(".*"))
    again = streetdiff.analyze(release, out=tmp_path / "again")
    assert set(again.tables["areas"]["area"]) == {"south", "north"}


def test_an_older_folder_reruns_whole_and_keeps_what_may_be_edits(tmp_path, server, detector):
    home = shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "moved")
    run, vlm = home / "study", server.settings(instrument=home / "panel" / "instrument.toml")
    (run / "changes.csv").write_text("edited")
    (run / "tables" / "mine.csv").write_text("mine")
    for _ in range(2):
        release = streetdiff.export(run, format="release").path.parent
        assert {"drift.csv", "mine.csv"} & {f.name for f in release.rglob("*")} == {"drift.csv"}
        assert streetdiff.study(home / "panel" / "frames.csv", out=run, vlm=vlm).complete
    assert (run / "store" / "replaced" / "changes.csv").read_text() == "edited"
    assert (run / "tables" / "mine.csv").read_text() == "mine"


@pytest.mark.parametrize("option", [{"covariates": ["district"]}, {"cluster": "district"}])
def test_options_of_the_analysis_are_refused_without_scores(panel, out, option):
    with pytest.raises(streetdiff.InputError, match="applies to scores"):
        streetdiff.study(panel, out=out, scores=False, **option)


def test_cannot_tell_with_a_vehicle_marked_is_no_example_of_no_change(
    panel, out, detector, monkeypatch
):
    def doubtful(self, *arguments, detect=PixelDetector.detect, **options):
        found = detect(self, *arguments, **options)
        cars = tuple(replace(one, mask_class=MaskClass(4)) for one in found.objects)
        return replace(found, objects=cars, obstacle="Too close to call.") if cars else found

    monkeypatch.setattr(PixelDetector, "detect", doubtful)
    result = streetdiff.study(panel, out=out, vlm="none")
    assert result.summary["cannot_tell"] == 1
    assert "Too close to call." in result.report.read_text()
    assert "Only plants, people or vehicles" not in result.report.read_text()
    dataset = pd.read_csv(streetdiff.export(out, format="dataset", unreviewed=True).path)
    assert (len(dataset), CHANGED in set(dataset["id"])) == (7, False)
    assert CHANGED not in streetdiff.export(out, format="coco").path.read_text()


def test_a_removed_things_dates_are_its_own(panel, out, detector):
    save(panel.with_name("s1_2018.png"), with_object(street(1)))
    streetdiff.study(panel, out=out, vlm="none")
    layer = json.loads(streetdiff.export(out, format="geojson").path.read_text())
    (removed,) = (f["properties"] for f in layer["features"] if f["id"].startswith("s1"))
    expected = {
        "direction": "removed",
        "still_there": False,
        "first_seen": None,
        "last_seen": "2018-06-01",
        "gone_by": "2020-06-01",
        "last_seen_absent": "2022-06-01",
        "before_date": "2018-06-01",
        "after_date": "2020-06-01",
    }
    assert {name: removed[name] for name in expected} == expected
    assert (out / "export" / removed["overlay"]).is_file()
