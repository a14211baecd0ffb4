import json
from dataclasses import replace

import httpx
import pytest
from PIL import Image
from support.panels import street
from support.review_page import finish, press, settle, visit

from streetdiff.errors import InputError
from streetdiff.places.pairwise.stations import Span
from streetdiff.reviewer.server import serving
from streetdiff.runs.folder import output_folder
from streetdiff.runs.survey import (
    Change,
    Describe,
    Judge,
    Merge,
    Survey,
    SurveyReview,
    write_survey,
)

SQUARE = (((0.2, 0.2), (0.4, 0.2), (0.4, 0.5), (0.2, 0.5)),)
DEGREES_PER_M = 1 / 111_267


def change(name, north_m, confidence):
    return Change(
        id=name,
        direction="appeared",
        kind="pole",
        label="pole",
        confidence=confidence,
        sightings=2,
        lat=52 + north_m * DEGREES_PER_M,
        lon=13,
        position="triangulated",
        position_error_m=2,
        bearing_deg=0,
        old_frame="old 1",
        new_frame="new 1",
        before="street.jpg",
        after="street.jpg",
        outline_before=SQUARE,
        outline_after=SQUARE,
        pairs=(f"p-{north_m}", f"p-{north_m + 1}"),
        marks=(),
    )


def surveyed(root, *changes):
    span = Span("compared", "", "after", "new 1", "new 9", 9, 100, ((52, 13), (52.001, 13)))
    rest = {"counts": {}, "warnings": (), "failures": (), "stopped": None}
    with output_folder(root, "survey"):
        Image.fromarray(street(1)).save(root / "street.jpg")
        write_survey(root, Survey(old="old", new="new", changes=changes, spans=(span,), **rest))
    return root


@pytest.fixture
def survey(tmp_path):
    return surveyed(
        tmp_path / "out", change("a", 0, 0.9), change("b", 80, 0.8), change("c", 4, 0.7)
    )


def test_two_changes_are_merged_and_the_map_follows(page, survey):
    def listed():
        return page.locator("#queue b").all_inner_texts()

    with serving(survey) as (url, _):
        visit(page, url)
        press(page, "j")
        assert page.locator("#merging small").all_inner_texts() == ["c, 4 m away", "b, 80 m away"]
        page.click("#merging li button")
        settle(page)
        assert (listed(), "4 sightings" in page.inner_text("#reason")) == (["a", "b"], True)
    with serving(survey) as (url, _):
        visit(page, url)
        press(page, "z")
        assert (listed(), page.inner_text("#title")) == (["a", "b", "c"], "c")
        press(page, "Shift+Z", "r")
        page.keyboard.type("stop sign\n")
        press(page, "a", "d")
        assert page.inner_text("#tally") == "2 of 2 reviewed"

    assert finish(survey).headline.startswith("1 change after review (the model found 3)")
    (feature,) = json.loads((survey / "changes.geojson").read_text())["features"]
    assert [feature["properties"][n] for n in ("id", "name", "merged")] == ["a", "stop sign", "c"]


def test_accepted_change_stays_as_it_was_when_its_duplicate_takes_it_in(page, survey):
    with serving(survey) as (url, _), page.context.new_page() as stale:
        visit(stale, f"{url}#c")
        visit(page, url)
        press(page, "r")
        page.keyboard.type("stop sign\n")
        press(page, "a", "ArrowRight", "j")
        page.keyboard.type("sad dad")
        page.click("#merging li button")
        settle(page)
        assert (page.inner_text("#title"), page.inner_text("#objects b")) == ("a", "stop sign")
        press(stale, "d")
        assert "Another tab" in stale.inner_text("#message")
    assert [one.status for one in SurveyReview(survey).changes()] == ["accepted", "unreviewed"]


@pytest.mark.parametrize("merge", [Merge("dup", into="own"), Merge("own", into="dup")])
@pytest.mark.parametrize("status", ["accepted", "unreviewed"])
@pytest.mark.parametrize("duplicate", ["unreviewed", "discarded"])
def test_merge_keeps_what_a_person_said_and_undo_parts_both(tmp_path, merge, status, duplicate):
    closer = replace(change("dup", 4, 0.9), position_error_m=1, direction="removed", after="x.jpg")
    review = SurveyReview(surveyed(tmp_path, change("own", 0, 0.5), closer))
    review.decide(Describe("own", "stop sign", "traffic sign", "appeared"))
    review.decide(Judge("own", status))
    review.decide(Judge("dup", duplicate))
    apart = review.changes()
    review.decide(merge)
    (one,) = review.changes()
    assert (one.id, one.merged, one.status, one.after) == ("own", ("dup",), status, "street.jpg")
    assert (one.label, one.kind, one.direction) == ("stop sign", "traffic sign", "appeared")
    assert (one.lat == closer.lat) == (status == duplicate == "unreviewed")
    review.undo()
    assert review.changes() == apart


def test_what_a_survey_cannot_take_gets_a_message(survey, tmp_path):
    requests = [
        ("pairs/0/merge", {"other": 0}),
        ("pairs/0/merge", {"other": 9}),
        ("pairs/0/decide", {"kind": "weigh", "substantial": True}),
        ("undo", {}),
    ]
    with serving(survey) as (url, _):
        assert {httpx.post(url + path, json=body).status_code for path, body in requests} == {422}
    with pytest.raises(InputError, match="no change to review"):
        finish(surveyed(tmp_path / "quiet"))
