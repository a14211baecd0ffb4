"""A survey's exports, read back by other libraries."""

import json

import geopandas
import pandas as pd
import pytest

import streetdiff
from streetdiff.runs.survey import Describe, Judge, SurveyReview


@pytest.mark.parametrize("format", ["geojson", "gpkg"])
def test_a_layer_holds_the_same_points(surveyed, folder, format):
    changes = surveyed.result.changes
    streetdiff.export(folder, format=format)
    path = streetdiff.export(folder, format=format).path
    layer = geopandas.read_file(path, layer="changes")
    assert layer.crs == "EPSG:4326"
    assert list(layer["id"]) == list(changes["id"])
    assert list(layer.geometry.y) == pytest.approx(list(changes["lat"]), abs=1e-7)
    assert (path.parent / layer["before"][0]).is_file()


def test_a_geopackage_keeps_what_was_not_compared_and_a_users_own_layers(folder):
    path = streetdiff.export(folder, format="gpkg", min_confidence=1).path
    assert geopandas.read_file(path, layer="changes").empty
    coverage = geopandas.read_file(path, layer="coverage")
    assert set(coverage["compared"]) == {True, False}
    coverage.to_file(path, layer="my notes")
    with pytest.raises(streetdiff.InputError, match="--overwrite"):
        streetdiff.export(folder, format="gpkg")


def test_a_challenge_is_one_feature_collection_to_a_line(surveyed, folder):
    lines = streetdiff.export(folder, format="maproulette").path.read_text().split("\n")[:-1]
    assert [line[0] for line in lines] == ["\x1e"] * 2
    tasks = [json.loads(line[1:]) for line in lines]
    assert {task["type"] for task in tasks} == {"FeatureCollection"}
    assert [task["features"][0]["id"] for task in tasks] == list(surveyed.result.changes["id"])
    assert "before" not in tasks[0]["features"][0]["properties"]


def test_min_confidence_spares_what_a_person_accepted(surveyed, folder, cli):
    accepted = surveyed.result.changes["id"][1]
    review = SurveyReview(folder)
    review.decide(Judge(accepted, "accepted"))
    review.decide(Describe(accepted, label="=1+1"))
    ran = cli("export", folder, "--format", "csv", "--min-confidence", 0.99, "--json")
    rows = pd.read_csv(ran.json["path"])
    assert (list(rows["id"]), ran.json["below_min_confidence"]) == ([accepted], 1)
    assert not rows["name"][0].startswith("=")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "coco"}, "is a survey"),
        ({"format": "csv", "unreviewed": False}, "No change of .* has been accepted"),
        ({"format": "csv", "min_confidence": 80}, "from 0 to 1"),
        ({"format": "csv", "out": "changes.gpkg"}, "a .csv file"),
        ({"format": "csv", "out": "mine.csv"}, "would replace mine.csv"),
        ({"format": "geojson", "out": "."}, "belongs to the folder"),
    ],
)
def test_an_export_that_cannot_be_made_says_why(folder, monkeypatch, options, message):
    monkeypatch.chdir(folder)
    (folder / "mine.csv").write_text("my,own\n1,2\n")
    with pytest.raises(streetdiff.InputError, match=message):
        streetdiff.export(folder, **options)
