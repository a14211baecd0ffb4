"""A survey's exports, read back by other programs."""

import json
import shutil
import sqlite3
from contextlib import closing

import geopandas
import pandas as pd
import pytest
from support.registers import DATES, Route, Street, Truth, register, three_drives

import streetdiff
from streetdiff.runs.folder import read_record
from streetdiff.runs.survey import Survey
from streetdiff.runs.survey_review import Describe, Judge, Settle, SurveyReview


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    street, listed = three_drives(folder := tmp_path_factory.mktemp("three"))
    return street.survey(folder / "survey", inventory=listed)


@pytest.fixture
def folder(result, tmp_path):
    return shutil.copytree(result.report.parent, tmp_path / "survey")


@pytest.mark.parametrize("format", ["geojson", "gpkg"])
def test_a_layer_holds_the_changes_that_lasted_with_their_dates(result, folder, format):
    changes = result.changes.query("status != 'temporary'")
    streetdiff.export(folder, format=format)
    exported = streetdiff.export(folder, format=format)
    layer = geopandas.read_file(exported.path, layer="changes")
    assert (layer.crs, exported.summary["did_not_last"]) == ("EPSG:4326", 1)
    assert list(layer["id"]) == list(changes["id"])
    assert list(layer.bounds[["miny", "maxy"]].mean(axis=1)) == pytest.approx(
        list(changes["lat"]), abs=1e-6
    )
    assert list(layer["after_date"].astype("str")) == list(changes["after_date"])
    assert (exported.path.parent / layer["before"][0]).is_file()
    assert streetdiff.export(folder, format=format, temporary=True).summary["changes"] == 5


@pytest.mark.parametrize("min_confidence", [0, 1])
def test_a_geopackage_has_the_register_beside_the_changes_and_is_valid(
    result, folder, min_confidence
):
    validator = pytest.importorskip("osgeo_utils.samples.validate_gpkg", reason="needs gdal-utils")
    path = streetdiff.export(folder, format="gpkg", min_confidence=min_confidence).path
    assert (
        validator.check(
            str(path), abort_at_first_error=False, extra_checks=True, warning_as_error=True
        )
        == []
    )
    assert geopandas.list_layers(path)["name"].tolist() == ["changes", "assets", "coverage"]
    assets = geopandas.read_file(path, layer="assets")
    assert assets[["asset_id", "status", "Ward"]].equals(
        result.assets[["asset_id", "status", "Ward"]]
    )
    with closing(sqlite3.connect(path)) as database:
        columns = dict(database.execute("SELECT name, type FROM pragma_table_info('assets')"))
        assert (columns["last_seen"], columns["distance_m"]) == ("DATE", "REAL")
        # The check can fail.
        database.executescript("UPDATE gpkg_contents SET srs_id = 1")
    assert validator.check(str(path), abort_at_first_error=False)
    with pytest.raises(streetdiff.InputError, match="--overwrite"):
        streetdiff.export(folder, format="gpkg")


def test_a_challenge_is_one_feature_collection_to_a_line(folder):
    lines = streetdiff.export(folder, format="maproulette").path.read_text().split("\n")[:-1]
    assert [line[0] for line in lines] == ["\x1e"] * 4
    tasks = [json.loads(line[1:]) for line in lines]
    assert {task["type"] for task in tasks} == {"FeatureCollection"}
    about = tasks[0]["features"][0]["properties"]
    assert ("before" in about, about["after_date"]) == (False, DATES[2])


def test_min_confidence_spares_what_a_person_accepted(result, folder, cli):
    accepted = result.changes["id"][0]
    review = SurveyReview(folder, read_record(folder, Survey))
    review.decide(Judge(accepted, "accepted", 2))
    review.decide(Describe(accepted, label="=1+1"))
    ran = cli("export", folder, "--format", "csv", "--min-confidence", 0.99, "--json")
    rows = pd.read_csv(ran.json["path"])
    assert (list(rows["id"]), ran.json["below_min_confidence"]) == ([accepted], 3)
    assert not rows["name"][0].startswith("=")


def test_the_work_list_is_one_file_in_route_order_that_follows_the_review(folder, tmp_path, tab):
    def listed(**options):
        path = streetdiff.export(folder, format="worklist", **options).path
        tab.goto(shutil.copy(path, tmp_path / "sent.html").as_uri())
        return tab.locator("tbody h2").all_inner_texts()

    jobs = listed()
    assert jobs[:3] == [
        "GONE 007 · Litter bin",
        "GONE B-3 · Litter bin",
        "ALTERED S-2 · No entry sign",
    ]
    assert [job.split()[0] for job in jobs[3:]] == ["NEW"]
    first = tab.locator("tbody tr").first
    assert f"between {DATES[1]} and {DATES[2]}" in first.inner_text()
    assert ("Mill Lane" in first.inner_text(), "active" in tab.content()) == (True, False)
    assert "mlat=52.00016" in first.locator("a").get_attribute("href")
    assert first.locator("img").evaluate_all("all => all.map(one => one.naturalWidth)") == [480] * 2
    first.get_by_role("checkbox").check()

    review = SurveyReview(folder, read_record(folder, Survey))
    review.decide(Settle(None, "B-3", "not_seen", 2))
    review.decide(Settle(None, "B-2", "gone", 2))
    assert [job.split()[1] for job in listed()[:3]] == ["007", "S-2", "B-2"]
    assert listed(unreviewed=False) == ["GONE B-2 · Litter bin"]


def test_the_work_list_runs_the_way_of_the_drive_and_users_text_stays_text(tmp_path, tab):
    name, words = (
        '<img src=x onerror="document.title=1">',
        "</td><script>document.title=1</script> bin",
    )
    listed = register(tmp_path / "r.csv", (name, words, -5, 10), ("=1+1", "bin", -5, 40))
    Street([], [Route(60, 0)], tmp_path).survey(out := tmp_path / "out", inventory=listed)
    tab.goto(streetdiff.export(out, format="worklist").path.as_uri())
    assert tab.locator("tbody bdi").all_inner_texts() == ["=1+1", "bin", name, words]
    assert "\n'=1+1," in (out / "assets.csv").read_text()
    tab.goto((out / "report.html").as_uri())
    tab.get_by_role("button", name=name, exact=True).click()
    assert tab.title() == "Survey of pass 1"


def test_the_work_list_of_a_register_offers_no_option_that_changes_nothing(folder):
    plain, more = (streetdiff.export(folder, format="worklist", temporary=one) for one in (0, 1))
    assert plain.headline == more.headline == f"Wrote 4 jobs to {plain.path}."


@pytest.mark.parametrize("blur", [False, True])
def test_pictures_outlast_their_frames_and_no_layer_points_to_a_sharp_one(tmp_path, caplog, blur):
    def pictures():
        return {path: path.read_bytes() for path in folder.glob("[ac]*/**/*.jpg")}

    street = Street([Truth("bin", 5, 20, "o-")], [Route()] * 2, tmp_path)
    listed = register(tmp_path / "r.csv", ("a", "bin", 5, 20))
    street.survey(folder := tmp_path / "out", inventory=listed, blur=False)
    drawn = pictures()
    for path in (folder / "store" / "pictures").iterdir():
        path.write_bytes(b"damaged")
    streetdiff.report(folder, blur=blur)
    assert pictures() == drawn != {}
    assert "cannot be drawn" in caplog.text
    for table in (folder / "changes.csv", streetdiff.export(folder, format="csv").path):
        assert set(pd.read_csv(table)["before"].isna()) == {blur}


def test_with_no_register_the_work_list_has_the_changes(tmp_path):
    things = [Truth("bin", 5, 50, "o-"), Truth("bench", 5, 20, "-o")]
    Street(things, [Route()] * 2, tmp_path).survey(tmp_path / "out")
    text = streetdiff.export(tmp_path / "out", format="worklist").path.read_text()
    assert 0 < text.index("<bdi>bench") < text.index("<bdi>bin")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "coco"}, "is a survey"),
        ({"format": "csv", "unreviewed": False}, "No change of .* has been accepted"),
        ({"format": "csv", "min_confidence": 80}, "from 0 to 1"),
        ({"format": "csv", "out": "changes.gpkg"}, "a .csv file"),
        ({"format": "csv", "out": "mine.csv"}, "would replace mine.csv"),
        ({"format": "geojson", "out": "."}, "belongs to the folder"),
        ({"format": "worklist", "out": "report.html"}, "belongs to the folder"),
    ],
)
def test_an_export_that_cannot_be_made_says_why(folder, monkeypatch, options, message):
    monkeypatch.chdir(folder)
    (folder / "mine.csv").write_text("my,own\n1,2\n")
    with pytest.raises(streetdiff.InputError, match=message):
        streetdiff.export(folder, **options)
