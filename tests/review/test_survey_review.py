"""The review of a survey, and its report's map, as a person works them."""

import shutil

import httpx
import numpy as np
import pandas as pd
import pytest
from support.registers import PLANE, Route, Street, Truth, three_drives
from support.review_page import finish, press, settle, visit

from streetdiff.reviewer.server import serving
from streetdiff.runs.folder import read_record
from streetdiff.runs.survey import Survey
from streetdiff.runs.survey_review import Describe, Judge, Merge, SurveyReview


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """Three poles, of which the first and the last are 4 m apart, and a survey with a register."""
    folder = tmp_path_factory.mktemp("surveys")
    things = [Truth("pole", 5, 20, "-o"), Truth("pole", 5, 55, "-o"), Truth("pole", 5, 24, "o-")]
    poles = Street(things, [Route(), Route(0, 48)], folder / "two").survey(folder / "poles")
    street, listed = three_drives(folder)
    street.survey(folder / "register", inventory=listed)
    return folder, poles.changes["id"].tolist()


@pytest.fixture
def poles(made, tmp_path):
    return shutil.copytree(made[0] / "poles", tmp_path / "poles"), *made[1]


@pytest.fixture
def registered(made, tmp_path):
    (tmp_path / "drives").symlink_to(made[0] / "drives")
    return shutil.copytree(made[0] / "register", tmp_path / "register")


def listed(page):
    return page.locator("#queue b").all_inner_texts()


def click_at(page, selector, across, down):
    box = page.locator(selector).bounding_box()
    page.mouse.click(box["x"] + across * box["width"], box["y"] + down * box["height"])


def test_a_merge_can_be_undone_after_a_restart_or_parted_after_other_decisions(page, poles):
    root, first, far, near = poles
    with serving(root) as (url, _):
        visit(page, url)
        press(page, "j")
        assert page.locator("#merging small").all_inner_texts() == [
            f"{near}, 4 m away",
            f"{far}, 35 m away",
        ]
        page.click("#merging li button")
        settle(page)
        assert (listed(page), page.inner_text("#verdict")) == ([first, far], "altered")
    with serving(root) as (url, _):
        visit(page, url)
        press(page, "z")
        assert (listed(page), page.inner_text("#title")) == ([first, far, near], near)
        press(page, "Shift+Z", "r")
        page.keyboard.type("stop sign\n")
        press(page, "a", "d", "ArrowLeft", "u")
        assert listed(page) == [first, far, near]
    result = finish(root)
    assert result.headline.startswith("2 changes after review (the model found 3)")
    assert result.pairs[["name", "direction"]].to_numpy().tolist() == [
        ["stop sign", "appeared"],
        ["pole", "removed"],
    ]


def test_corrections_are_marked_and_c_clears_the_name_the_kind_and_the_merge(page, poles):
    root, *ids = poles
    with serving(root) as (url, _):
        visit(page, url)
        assert page.locator("#filter option").all_inner_texts()[4:] == [
            "Appeared",
            "Removed",
            "Altered",
        ]
        assert page.locator("#map .legend label").all_inner_texts() == [
            "compared",
            "not compared",
            "removed",
            "appeared",
        ]
        press(page, "r")
        page.keyboard.type("stop sign")
        page.select_option("[name=kind]", "traffic sign")
        press(page, "Enter", "j")
        page.click("#merging li button")
        settle(page)
        assert page.inner_text("#what") == "stop sign, traffic sign"
        assert page.inner_text("#status") == "Model-labelled, corrected"
        assert page.locator("#queue small").first.inner_text().startswith("✎")
        press(page, "c")
        assert (page.inner_text("#what"), page.inner_text("#status"), listed(page)) == (
            "pole",
            "Model-labelled",
            ids,
        )


def test_a_stale_tab_cannot_discard_what_another_has_merged(page, poles):
    root, first, _, near = poles
    with serving(root) as (url, _), page.context.new_page() as stale:
        visit(stale, f"{url}#{near}")
        visit(page, url)
        press(page, "a", "ArrowRight", "j")
        page.keyboard.type("sad dad")
        page.click("#merging li button")
        settle(page)
        assert (page.inner_text("#title"), page.inner_text("#status")) == (
            first,
            "Accepted, corrected",
        )
        press(stale, "d")
        assert "Another tab" in stale.inner_text("#message")


def test_a_click_in_the_frames_adds_a_missed_thing_and_one_on_the_map_moves_it(page, tmp_path):
    Street([], [Route()] * 2, tmp_path).survey(root := tmp_path / "out")
    with serving(root) as (url, _):
        visit(page, url)
        press(page, "]", "]")
        assert page.locator("#frames figcaption").all_inner_texts() == [
            "2024-01-10, drive0-2.jpg",
            "2024-04-10, drive1-2.jpg",
        ]
        # The foot of a thing 4 m east and 22 m north, from the frame at 12 m.
        left, _, right, foot = Route().box(2, 4, 22)
        click_at(page, "[data-frame=after] img", (left + right) / 2, foot)
        page.select_option("[name=kind]", "bench")
        press(page, "Enter")
        assert (page.inner_text("#what"), page.inner_text("#verdict")) == ("bench", "appeared")
    added = finish(root).pairs.iloc[0]
    assert PLANE.metres(added["lat"], added["lon"]) == pytest.approx([4, 22], abs=0.7)
    assert (added["labels"], (root / added["after"]).is_file()) == ("reviewed", True)

    with serving(root) as (url, _):
        visit(page, url)
        press(page, "p")
        click_at(page, "#map .canvas", 0.3, 0.5)
        settle(page)
    moved = finish(root).pairs.iloc[0]
    assert (moved["position"], moved["lon"] < added["lon"] - 1e-4) == ("moved", True)


def test_a_match_to_the_register_is_corrected_and_a_status_overruled(page, registered):
    with serving(registered) as (url, _):
        visit(page, f"{url}#asset 007")
        press(page, "1")  # It is there after all.
        assert page.inner_text("#title") == "asset B-3"
        pictures = page.get_attribute("[data-side=after] image", "href")
        press(page, "i")
        page.click("#merging li button:has-text('bin appeared')")
        settle(page)
        assert page.inner_text("#verdict") == "present"
        assert page.get_attribute("[data-side=after] image", "href") != pictures
    changes = finish(registered).pairs
    assets = pd.read_csv(registered / "assets.csv", dtype="str").set_index("asset_id")
    assert assets.loc[["007", "B-3"], ["status", "labels"]].to_numpy().tolist() == [
        ["present", "reviewed"],
        ["present", "model-labelled"],
    ]
    assert "new" not in set(assets["status"])
    assert changes.query("kind == 'bin'")["direction"].tolist() == ["appeared"]


def test_a_click_on_an_asset_that_the_model_missed_makes_it_present_and_nothing_new(
    page, registered
):
    with serving(registered) as (url, _):
        visit(page, f"{url}#asset B-3")
        press(page, "w")
        click_at(page, "[data-frame=after] img", 0.7, 0.7)
        assert page.get_by_label("It is asset B-3").is_checked()
        press(page, "Enter")
        assert (page.inner_text("#title"), page.inner_text("#verdict")) == ("asset B-3", "present")
    assert finish(registered).summary["assets"]["new"] == 1


def test_a_discarded_removal_leaves_its_asset_not_seen(registered):
    review = SurveyReview(registered, read_record(registered, Survey))
    review.decide(Judge(review.listings[1].thing.id, "discarded", 2))
    assert review.listings[1].status == "not_seen"


@pytest.mark.parametrize("into_own", [True, False])
@pytest.mark.parametrize("status", ["accepted", "unreviewed"])
@pytest.mark.parametrize("duplicate", ["unreviewed", "discarded"])
def test_merge_keeps_what_a_person_said_and_undo_parts_both(poles, into_own, status, duplicate):
    root, other, _, own = poles
    review = SurveyReview(root, read_record(root, Survey))
    review.decide(Describe(own, "stop sign", "traffic sign", "removed", 1))
    review.decide(Judge(own, status, 1))
    review.decide(Judge(other, duplicate, 1))
    apart = dict(review.things)
    review.decide(Merge(other, own) if into_own else Merge(own, other))
    one = review.things[own]
    assert (one.merged, one.review, one.change.after) == ((other,), status, apart[own].change.after)
    assert (one.label, one.kind, one.change.direction) == ("stop sign", "traffic sign", "removed")
    review.undo()
    assert review.things == apart


def test_what_a_survey_cannot_take_gets_a_message(poles):
    root, first, *_ = poles
    frames = {"before": [0, 0], "after": [1, 99]}
    requests = [
        ("pairs/0/decide", {"action": "merge", "other": first}),
        ("pairs/0/decide", {"action": "merge", "other": "nothing"}),
        ("pairs/0/decide", {"action": "settle", "status": "gone"}),
        ("pairs/9/decide", {"action": "clear"}),
        ("add", {"frames": frames, "side": "after", "point": [0.5, 0.8], "direction": "appeared"}),
        ("undo", {}),
    ]
    with serving(root) as (url, _):
        assert {httpx.post(url + path, json=body).status_code for path, body in requests} == {422}


def test_on_the_reports_map_a_row_leads_to_its_place_and_stacked_changes_all_show(page, tmp_path):
    things = [Truth("bin", 5, 100, "o-"), Truth("bench", 5, 100, "-o"), Truth("pole", 5, 20, "-o")]
    result = Street(things, [Route(0, 204), Route(0, 198)], tmp_path).survey(tmp_path / "out")
    ids, expect = result.changes["id"].tolist(), pytest.importorskip("playwright.sync_api").expect
    page.goto(result.report.as_uri())
    page.get_by_label(f"Show {ids[0]} on the map").click()
    assert page.locator(".popup h3").all_inner_texts() == ["bin removed"]
    page.click(".leaflet-popup-close-button")
    page.get_by_text("Reset view").click()
    page.wait_for_selector(".popup", state="detached")
    canvas = page.locator(".map .canvas").bounding_box()

    def click_on(east_m, north_m):
        """The view is fitted to the route, so this finds the scale from its bar."""
        bar = page.locator(".leaflet-control-scale-line")
        px_per_m = bar.bounding_box()["width"] / float(bar.inner_text().split()[0])
        at = np.array([canvas["width"], canvas["height"]]) / 2 + px_per_m * np.array(
            [east_m - 2.5, 102 - north_m]
        )
        page.locator(".map .canvas").click(position=dict(zip("xy", at.tolist(), strict=True)))

    click_on(0, 201)
    assert page.locator(".popup h3").first.inner_text() == "Not compared"
    page.get_by_text("Reset view").click()
    click_on(5, 100)
    expect(page.locator(".popup")).to_have_count(1)
    assert {"bin removed", "bench appeared"} <= set(page.locator(".popup h3").all_inner_texts())
    page.locator(".popup div", has_text="bin removed").get_by_role("button").first.click()
    page.click("#viewer [data-do=step][data-value='1']")
    expect(page.locator("#viewer-title")).to_have_text(ids[1])
