"""One history for each thing over many drives, on streets of known truth."""

import json

import pytest
from support.redrawing import assert_report_restores
from support.registers import DATES, Route, Street, Truth, three_drives

import streetdiff
from streetdiff.runs.folder import read_record
from streetdiff.runs.survey import Survey
from streetdiff.runs.survey_review import Describe, Judge, SurveyReview

JAN, APR, JUL, OCT = DATES
TOLD = ["direction", "before_date", "after_date", "first_seen", "last_seen", "status"]


def reviewed(root, *decisions):
    review = SurveyReview(root, read_record(root, Survey))
    for decision in decisions:
        review.decide(decision)
    return review


def test_each_thing_is_listed_once_with_its_dates_and_whether_it_lasted(tmp_path):
    stories = {
        "-ooo": ["appeared", JAN, APR, APR, OCT, "lasting"],
        "ooo-": ["removed", JUL, OCT, JAN, JUL, "unconfirmed"],
        "oo?-": ["removed", APR, OCT, JAN, APR, "unconfirmed"],
        "o---": ["removed", JAN, APR, JAN, JAN, "lasting"],
        "-?oo": ["appeared", JAN, JUL, JUL, OCT, "lasting"],
        "-o--": ["removed", APR, JUL, APR, APR, "temporary"],
        "-oo-": ["removed", JUL, OCT, APR, JUL, "ended"],
        "o-oo": ["appeared", APR, JUL, JAN, OCT, "temporary"],
        "oaaa": ["altered", JAN, APR, JAN, OCT, "lasting"],
        "o?o?": None,
        "o??o": None,
        "oooo": None,
    }
    things = [Truth("bin", 5, 12 + 4.5 * n, story) for n, story in enumerate(stories)]
    result = Street(things, [Route()] * 4, tmp_path).survey(tmp_path / "out")
    assert result.changes[TOLD].to_numpy().tolist() == [told for told in stories.values() if told]
    assert (
        result.changes["history"][2]
        == f"{JAN} present; {APR} present; {JUL} not seen; {OCT} absent"
    )
    assert result.summary["things"] == len(stories)


def test_a_stretch_is_compared_with_the_latest_drive_that_saw_its_side(tmp_path):
    things = [
        Truth("bin", 5, 30, "o-?-"),
        Truth("bin", 5, 170, "oo?-"),
        Truth("bin", 5, 410, "????"),
    ]
    routes = [Route(0, 180), Route(0, 60), Route(180, 0), Route(0, 180)]
    street = Street(things, routes, tmp_path)
    result = street.survey(tmp_path / "out")
    assert result.changes[["before_date", "after_date"]].to_numpy().tolist() == [
        [JAN, APR],
        [JAN, OCT],
    ]
    compared = result.coverage.query("compared")
    assert compared[["before_date", "after_date"]].to_numpy().tolist() == [[APR, OCT], [JAN, OCT]]
    assert compared["length_m"].tolist() == pytest.approx([60, 120], abs=1)
    assert result.summary["compared_share"] == 1


def test_a_drive_is_not_compared_with_all_before_it_nor_with_other_streets(tmp_path):
    street = Street([], [Route(), Route(), Route(600, 660), Route()], tmp_path)
    result = street.survey(tmp_path / "out")
    assert (0, 2) not in street.compared
    assert result.summary["compared_share"] == pytest.approx(0.5, abs=0.02)
    street = Street([], [Route()] * 4, tmp_path)
    street.survey(tmp_path / "again")
    assert (0, 3) not in street.compared


def test_a_later_drive_keeps_ids_and_decisions_and_its_own_changes_await_review(tmp_path):
    things = [Truth("bin", 5, 20, "-oo"), Truth("bin", 5, 30, "oa-"), Truth("bin", 5, 40, "oa-")]
    street, out = Street(things, [Route()] * 3, tmp_path), tmp_path / "out"
    ids = came, accepted, discarded = street.survey(out, [0, 1]).changes["id"].tolist()
    judged = (
        Judge(came, "accepted", 1),
        Judge(accepted, "accepted", 1),
        Judge(discarded, "discarded", 1),
    )
    reviewed(out, Describe(came, "bottle bank"), *judged)
    changes = street.survey(out).changes
    assert changes["id"].tolist() == ids
    assert changes[["name", "direction", "status", "labels"]].to_numpy().tolist() == [
        ["bottle bank", "appeared", "lasting", "reviewed"],
        *[["bin", "removed", "unconfirmed", "model-labelled"]] * 2,
    ]
    with pytest.raises(streetdiff.InputError, match="give the earlier ones too"):
        street.survey(out, [1, 2])


def test_an_older_drive_can_be_put_first(tmp_path):
    street, out = Street([Truth("bin", 5, 20, "oo-")], [Route()] * 3, tmp_path), tmp_path / "out"
    (name,) = street.survey(out, [1, 2]).changes["id"]
    reviewed(out, Judge(name, "accepted", 1))
    changes = street.survey(out).changes
    assert changes[["id", "first_seen", "before_date", "labels"]].to_numpy().tolist() == [
        [name, JAN, APR, "reviewed"]
    ]


def test_drives_out_of_order_are_refused_unless_their_dates_are_corrected(tmp_path):
    street = Street([Truth("bin", 5, 20, "o-")], [Route()] * 2, tmp_path)
    with pytest.raises(streetdiff.InputError, match=rf"from {JAN}, but follows .* --date"):
        street.survey(tmp_path / "out", [1, 0])
    changes = street.survey(tmp_path / "out", [1, 0], dates=["2023-12-01", JAN]).changes
    assert changes[["direction", "before_date"]].to_numpy().tolist() == [["appeared", "2023-12-01"]]
    with pytest.raises(streetdiff.InputError, match="nothing to be compared with"):
        street.survey(tmp_path / "one", [0])


def test_report_restores_every_file_without_the_photographs_and_a_long_thing_is_a_line(tmp_path):
    street, register = three_drives(tmp_path)
    changes = street.survey(out := tmp_path / "out", inventory=register).changes
    reviewed(out, Describe(changes["id"][0], "=cmd"), Judge(changes["id"][1], "discarded", 1))
    streetdiff.report(out)
    for path in (register, *street.folder.iterdir()):
        path.unlink()
    assert_report_restores(out)
    layer = json.loads((out / "changes.geojson").read_text())["features"]
    assert [one["geometry"]["type"] for one in layer] == ["Point"] * 3 + ["LineString"]
