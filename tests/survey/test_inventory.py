"""A register of assets against the drives, on streets of known truth."""

import json

import geopandas
import numpy as np
import pandas as pd
import pytest
from support.registers import DATES, Route, Street, Truth, lat_lon, register, three_drives

import streetdiff
from streetdiff.panel.layers import read_inventory
from streetdiff.places.asset_kinds import kind_of
from streetdiff.runs.folder import read_record
from streetdiff.runs.survey import Survey
from streetdiff.runs.survey_review import Settle, SurveyReview
from streetdiff.runs.survey_things import Recorder

JAN, APR, JUL, _ = DATES


def statuses(result):
    return dict(zip(result.assets["asset_id"].fillna("new"), result.assets["status"], strict=True))


def test_each_asset_gets_its_status_and_dates_and_keeps_its_id_and_columns(tmp_path):
    street, listed = three_drives(tmp_path)
    result = street.survey(tmp_path / "out", inventory=listed)
    rows = pd.read_csv(tmp_path / "out" / "assets.csv", dtype="str", keep_default_na=False)
    assert rows[
        ["asset_id", "status", "kind", "first_seen", "last_seen", "gone_by"]
    ].to_numpy().tolist() == [
        ["S-1", "present", "Speed limit sign", JAN, JUL, ""],
        ["007", "gone", "Litter bin", JAN, APR, JUL],
        ["S-2", "altered", "No entry sign", JAN, JUL, ""],
        ["B-2", "not_seen", "Litter bin", JAN, APR, ""],
        ["B-3", "gone", "Litter bin", "", "", JAN],
        ["far", "not_seen", "Litter bin", "", "", ""],
        ["", "new", "bin", APR, JUL, ""],
    ]
    assert rows[["id", "register_status", "Ward"]].iloc[1].tolist() == ["007", "active", "N"]
    assert result.assets["distance_m"][0] == pytest.approx(np.hypot(1.5, 1.5), abs=0.1)
    assert all((tmp_path / "out" / path).is_file() for path in rows["after"].drop(5))
    layer = json.loads((tmp_path / "out" / "assets.geojson").read_text())["features"]
    assert layer[0]["geometry"]["coordinates"] == pytest.approx(lat_lon(6.5, 15.5)[::-1], abs=1e-7)
    assert result.headline.startswith(
        "Of 6 assets: 1 present, 2 gone, 1 altered and 2 not seen. Not listed: 1 new."
    )
    with pytest.raises(streetdiff.InputError, match="without --inventory would drop"):
        street.survey(tmp_path / "out")


def test_one_drive_is_enough_and_a_hidden_spot_is_not_gone(tmp_path):
    street, listed = three_drives(tmp_path)
    found = statuses(street.survey(tmp_path / "out", [2], inventory=listed))
    assert [found[name] for name in ("S-1", "007", "B-2", "new")] == [
        "present",
        "gone",
        "not_seen",
        "new",
    ]


def test_a_later_drive_of_other_streets_leaves_an_asset_as_it_was(tmp_path):
    street = Street([Truth("bin", 5, 20, "oo")], [Route(), Route(600, 660)], tmp_path)
    listed = register(tmp_path / "r.csv", ("a", "bin", 5, 20))
    assets = street.survey(tmp_path / "out", inventory=listed).assets
    assert assets[["status", "last_seen"]].to_numpy().tolist() == [["present", JAN]]


def test_an_asset_that_was_hidden_for_long_is_still_found_gone(tmp_path):
    street = Street([Truth("bin", 5, 20, "o??-")], [Route()] * 4, tmp_path)
    listed = register(tmp_path / "r.csv", ("a", "bin", 5, 20))
    assets = street.survey(tmp_path / "out", inventory=listed).assets
    assert assets[["status", "last_seen", "gone_by"]].to_numpy().tolist() == [
        ["gone", JAN, DATES[3]]
    ]


def test_a_thing_that_was_also_passed_the_other_way_is_one_asset_and_not_new(tmp_path):
    things = [Truth("bin", -5, 24, "ooo"), Truth("bin", -5, 42, "oo-")]
    street = Street(things, [Route(), Route(60, 0, drift_m=3), Route()], tmp_path)
    listed = register(tmp_path / "r.csv", ("a", "bin", -5, 25), ("b", "bin", -5, 44))
    result = street.survey(tmp_path / "out", inventory=listed)
    assert result.assets[["status", "last_seen"]].to_numpy().tolist() == [
        ["present", JUL],
        ["gone", APR],
    ]
    assert result.changes[["before_date", "after_date"]].to_numpy().tolist() == [[APR, JUL]]


def test_a_thing_that_could_be_anywhere_does_not_show_that_an_asset_stands(tmp_path):
    """The bin at 14 m is placed at 44 m, give or take 31, where another one has gone."""
    street = Street([Truth("bin", 5, 14, "o")], [Route(drift_m=30)], tmp_path)
    listed = register(tmp_path / "r.csv", ("went", "bin", 5, 44))
    assert statuses(street.survey(tmp_path / "out", inventory=listed))["went"] == "not_seen"


def test_a_reviewers_status_outlasts_a_drive_that_tells_nothing_new(tmp_path):
    """The model never sees the first bin, so it takes that spot for empty in every drive."""
    things = [Truth("bin", 5, 38, "o--"), Truth("bin", 5, 56, "?o-")]
    rows = [("missed", "bin", -5, 14), ("went", "bin", 5, 38), ("later", "bin", 5, 56)]
    street, out = Street(things, [Route()] * 3, tmp_path), tmp_path / "out"
    street.survey(out, [0, 1], inventory=(listed := register(tmp_path / "r.csv", *rows)))
    review = SurveyReview(out, read_record(out, Survey))
    for one, status in zip(review.listings, ("present", "gone", "present"), strict=True):
        review.decide(Settle(one.thing and one.thing.id, one.asset.id, status, 1))
    assets = street.survey(out, inventory=listed).assets
    assert assets[["status", "last_seen", "labels"]].to_numpy().tolist() == [
        ["present", APR, "reviewed"],
        ["gone", JAN, "reviewed"],
        ["gone", APR, "model-labelled"],
    ]


def test_no_asset_is_gone_on_doubtful_evidence(tmp_path):
    things = [
        Truth("post box", 5, 14, "oo-"),  # The bin, misnamed.
        *(Truth("rubbish", 5, 32, "oo-"), Truth("van", 5, 33, "???")),
        Truth("van", -5, 44, "-??"),
        Truth("bin", 5, 68, "ooo"),
    ]
    spots = {"misnamed": (5, 14), "by rubbish": (5, 33), "once empty": (-5, 44), "off": (5, 58)}
    listed = register(tmp_path / "r.csv", *((name, "bin", *at) for name, at in spots.items()))
    assets = (
        Street(things, [Route()] * 3, tmp_path).survey(tmp_path / "out", inventory=listed).assets
    )
    assert assets["status"].tolist() == ["gone", "not_seen", "not_seen", "not_seen", "new"]
    assert assets["last_seen"][0] == APR
    assert "may be asset off" in assets["evidence"][4]


def test_a_pole_shows_no_sign_nor_a_hoarding_a_barrier_and_a_signs_pole_is_no_new_lamp(tmp_path):
    things = [
        Truth("pole", 5, 20, "o"),
        Truth("pole", 5, 44, "o"),
        Truth("traffic sign", 5, 44, "o"),
        Truth("hoarding", -5, 56, "o"),
    ]
    rows = [("lamp", "Lamp", -5, 20), ("lost", "Stop sign", 5, 20), ("up", "Stop sign", 5, 44)]
    listed = register(tmp_path / "r.csv", *rows, ("replaced", "Roadworks barrier", -5, 56))
    assets = Street(things, [Route()], tmp_path).survey(tmp_path / "out", inventory=listed).assets
    assert assets["status"][1:4].tolist() == ["not_seen", "present", "not_seen"]
    assert assets.query("status == 'new'")["lat"].tolist() == pytest.approx([lat_lon(5, 20)[0]])


def test_matching_is_one_to_one_and_no_nearest_neighbour(tmp_path):
    """Both rows are nearest to the second bin. The twin has no bin, but its spot is not empty."""
    things = [Truth("bin", 5, 20, "o"), Truth("bin", 5, 24, "o"), Truth("bin", 5, 50, "o")]
    rows = [
        ("a", "bin", 5, 22.5),
        ("b", "bin", 5, 26.5),
        ("c", "bin", 5, 50),
        ("twin", "bin", 7.5, 50),
    ]
    result = Street(things, [Route()], tmp_path).survey(
        tmp_path / "out", inventory=register(tmp_path / "r.csv", *rows)
    )
    assert statuses(result) == {"a": "present", "b": "present", "c": "present", "twin": "not_seen"}


def test_of_two_signs_on_one_pole_the_words_tell_which_has_gone(tmp_path, monkeypatch):
    things = [Truth("traffic sign", 5, 30, "o-"), Truth("traffic sign", 5, 30.1, "oo")]
    truly = {"0/0": "No entry sign", "0/1": "Parking sign"}
    monkeypatch.setattr(
        Recorder,
        "likeness",
        lambda _, one, words: [text == truly[one.things[0].id] for text in words],
    )
    rows = [("entry", "No entry sign", 5, 31), ("parking", "Parking sign", 5, 29.5)]
    result = Street(things, [Route()] * 2, tmp_path).survey(
        tmp_path / "out", inventory=register(tmp_path / "r.csv", *rows)
    )
    assert statuses(result) == {"entry": "gone", "parking": "present"}
    assert "shares its spot with parking" in result.assets["evidence"][0]


def test_an_error_that_neighbours_share_is_taken_out(tmp_path):
    norths_m = [14, 27, 35, 52, 63]
    things = [Truth("bin", 5, north_m, "-" if north_m == 35 else "o") for north_m in norths_m]
    listed = register(
        tmp_path / "r.csv", *((f"at {north_m}", "bin", -4, north_m) for north_m in norths_m)
    )
    found = statuses(Street(things, [Route()], tmp_path).survey(tmp_path / "out", inventory=listed))
    assert list(found.values()) == ["present", "present", "gone", "present", "present"]


def test_codes_are_learned_or_stated_and_what_is_unknown_is_never_gone(tmp_path):
    things = [
        *(Truth("traffic sign", 5, north_m, "o") for north_m in (14, 26, 38)),
        Truth("bin", -5, 20, "o"),
    ]
    signs = [(f"s{north_m}", "R1-1", 5, north_m) for north_m in (14, 26, 38, 56)]
    listed = register(tmp_path / "r.csv", *signs, ("b", "LB2", -5, 20), ("g", "Gully", -5, 44))
    street = Street(things, [Route()], tmp_path)
    result = street.survey(tmp_path / "out", inventory=listed)
    assert list(statuses(result).values()) == ["present"] * 3 + ["gone", "not_seen", "not_seen"]
    assert '"LB2" and "Gully"' in result.summary["warnings"][-1]
    stated = street.survey(tmp_path / "out", inventory=listed, inventory_words=["lb2=litter bin"])
    assert statuses(stated)["b"] == "present"


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("LITTER_BIN", "bin"),
        ("StreetLight", "pole"),
        ("Traffic lights (3 aspect)", "traffic light"),
        ("Sign on lamp column", "traffic sign"),
        ("bus stop bench", "bench"),
        ("Bus stop sign", "bus stop"),
        ("Post box", "post box"),
        ("Verkehrszeichen", "traffic sign"),
        ("Mülleimer", "bin"),
        ("Hydrant cover", None),
        ("Cabin", None),
    ],
)
def test_a_registers_own_words(words, kind):
    assert kind_of(words) == kind


def test_a_projected_layer_of_one_kind_keeps_the_types_of_its_columns(tmp_path):
    lat, lon = np.transpose([lat_lon(5, 20), lat_lon(5, 32)])
    columns = {
        "REF": [9007199254740993, 2],
        "fid": [7, 7],
        "Fitted": pd.to_datetime(["2019-03-04", None]),
    }
    layer = geopandas.GeoDataFrame(columns, geometry=geopandas.points_from_xy(lon, lat), crs=4326)
    layer.to_crs(25833).to_parquet(path := tmp_path / "litter_bins.parquet")
    things = [Truth("bin", 5, 20, "o"), Truth("bin", -5, 50, "o")]
    result = Street(things, [Route()], tmp_path).survey(tmp_path / "out", inventory=path)
    assert statuses(result) == {"9007199254740993": "present", "2": "gone", "new": "new"}
    rows = pd.read_csv(tmp_path / "out" / "assets.csv", dtype="str")
    assert rows.loc[0, ["REF", "fid", "Fitted"]].tolist() == ["9007199254740993", "7", "2019-03-04"]
    exported = geopandas.read_file(
        streetdiff.export(tmp_path / "out", format="gpkg").path, layer="assets"
    )
    assert exported["fid"].tolist()[:2] == [7, 7]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,lat,lon\na,52,13\na,52,13\n", {}, 'row 3, column id: "a" is already in row 2'),
        ("id,lat,lon\n,52,13\n", {}, "row 2, column id: it is blank"),
        ("nr,lat,lon\n1,52,13\n", {}, "with --inventory-id"),
        (
            "id,lat,lon\n1,52,13\n",
            {"kind_column": "sort"},
            "--inventory-kind sort: .* no such column",
        ),
        ("id,x,y\n1,390000,5760000\n", {}, "has no positions"),
        ("id,WKT\n1,POINT (390000 5760000)\n", {}, "no shape in longitude and latitude"),
    ],
)
def test_a_register_that_cannot_be_used_says_why(tmp_path, text, options, message):
    (path := tmp_path / "r.csv").write_text(text)
    with pytest.raises(streetdiff.InputError, match=message):
        read_inventory(path, **options)


def test_a_register_of_somewhere_else_is_refused_before_the_work(tmp_path):
    (path := tmp_path / "r.csv").write_text("id,lat,lon\na,13,52\n")
    with pytest.raises(streetdiff.InputError, match="lat and lon are not exchanged"):
        Street([], [Route()], tmp_path).survey(tmp_path / "out", inventory=path)
