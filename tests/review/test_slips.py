"""Slips of the hand on the review page, none of which may alter a person's labels unseen."""

import json
import threading
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.panels import street, write_panel
from support.pixel_detector import with_object
from support.review_page import click_photograph, press, settle, visit

import streetdiff
from streetdiff.detect.detection import encode_map
from streetdiff.errors import InputError
from streetdiff.reviewer.server import serving
from streetdiff.reviewer.session import Outliner
from streetdiff.runs.folder import existing_folder, read_record
from streetdiff.runs.pairs import Decisions, PairResults
from streetdiff.runs.study import StudyRecord, with_change_points

expect = pytest.importorskip("playwright.sync_api").expect

FIRST, SECOND, QUIET = "s0_2020-06_2022-06", "s4_2020-06_2022-06", "s1_2020-06_2022-06"
DORMER, ROOF = (0.8, 0.8), (0.65, 0.7)
"""Where to click. The dormer lies wholly within the roof."""


@pytest.fixture(autouse=True)
def outlining(monkeypatch):
    """Stands in for SAM2, and waits while it is cleared."""
    may_answer = threading.Event()
    may_answer.set()

    def at(_, picture, point):
        may_answer.wait(60)
        if point[1] < 0.1:
            raise InputError("Nothing could be outlined there.")
        outline = np.zeros((64, 96), np.uint8)
        outline[np.s_[48:56, 72:82] if point[0] > 0.75 else np.s_[42:62, 58:92]] = 255
        return [encode_map(outline)]

    monkeypatch.setattr(Outliner, "at", at)
    return may_answer


@pytest.fixture
def opened(page, study):
    with serving(study) as (url, _):
        visit(page, url)
        yield page


def spot(page, across, down):
    box = page.locator("[data-side=after] image").bounding_box()
    return box["x"] + across * box["width"], box["y"] + down * box["height"]


def find(page, words):
    press(page, "/")
    page.keyboard.type(words)
    press(page, "Enter")


def lasting(root, pair):
    (reviewed,) = PairResults(root).reviewed([pair])
    return reviewed.pair.comparison.lasting


def test_name_typed_while_outlining_goes_to_the_new_object_or_nowhere(opened, study, outlining):
    for point in ((0.8, 0.05), DORMER):
        outlining.clear()
        opened.mouse.click(*spot(opened, *point))
        opened.wait_for_selector("text=Outlining…")
        opened.keyboard.type("rroad sign")
        opened.keyboard.press("Enter")
        outlining.set()
        settle(opened)
    assert [found.label for found in lasting(study, FIRST)] == ["road sign", "kiosk"]
    find(opened, QUIET)
    opened.keyboard.type("rroad sign")
    assert "Choose an object first" in opened.inner_text("#naming")
    press(opened, "Enter")
    assert {pair: len(made) for pair, made in Decisions(study).log.by_subject().items()} == {
        FIRST: 2
    }


def test_double_click_or_held_enter_judges_one_pair(opened):
    for judged, button in enumerate(("#judge >> text=Accept", "#judge >> text=Discard")):
        opened.locator(button).hover()
        for clicks in (1, 2):  # So slowly that the next pair has arrived.
            opened.mouse.down(click_count=clicks)
            opened.mouse.up(click_count=clicks)
            settle(opened)
        opened.focus(button)
        for _ in range(3):
            opened.keyboard.down("Enter")
            settle(opened)
        opened.keyboard.up("Enter")
        assert opened.inner_text("#tally") == f"{2 * judged + 2} of 16 reviewed"


def test_double_click_adds_one_object(opened, study):
    opened.mouse.dblclick(*spot(opened, *DORMER))
    settle(opened)
    click_photograph(opened, "after", *DORMER)
    assert "outlined already" in opened.inner_text("#message")
    assert len(Decisions(study).log.about(FIRST)) == 1


def test_object_stays_when_a_larger_one_is_added_over_it(opened, study):
    for point in (DORMER, ROOF):
        click_photograph(opened, "after", *point)
    assert opened.locator("#objects li").count() == 3
    (reviewed,) = PairResults(study).reviewed([FIRST])
    areas = np.bincount(reviewed.pair.comparison.detections[0].ids().ravel())
    assert areas[1:].tolist() == [30 * 30, 8 * 10, 20 * 34 - 8 * 10]


@pytest.mark.usefixtures("detector")
def test_added_object_outlasts_the_detectors_second_look(page, tmp_path):
    frames, out = (
        write_panel(tmp_path / "photos", standpoints=1, years=(2016, 2018, 2020)),
        tmp_path / "out",
    )
    streetdiff.study(frames, out=out, vlm="none")
    with serving(out) as (url, _):
        visit(page, f"{url}#s0_2016-06_2018-06")
        click_photograph(page, "after", *DORMER)
    streetdiff.study(frames, out=out, vlm="none")
    (feature,) = json.loads(streetdiff.export(out, format="geojson").path.read_text())["features"]
    assert feature["properties"]["status"] == "lasting"


def test_find_opens_the_very_id(page, study):
    with existing_folder(study) as folder:
        record = folder.record(StudyRecord)
        rows, sources = (
            table.iloc[[0] * 1200].reset_index(drop=True)
            for table in (record.pairs.rows, record.pairs.sources)
        )
        rows["id"] = [str(n) for n in range(1200, 0, -1)]
        folder.keep(replace(record, pairs=replace(record.pairs, rows=rows, sources=sources)))
    with serving(study) as (url, _):
        visit(page, url)
        find(page, "17")
        assert page.inner_text("#title") == "17"


def test_list_find_and_filter_are_within_reach_in_a_narrow_window(opened, study):
    for width in (1100, 800, 390):
        opened.set_viewport_size({"width": width, "height": 700})
        find(opened, "dad")
        opened.fill("#search", "")
        opened.focus("#filter")
        opened.keyboard.type("Discarded")
        opened.select_option("#filter", "changed")
        opened.click(f"#queue >> text={SECOND}")
        settle(opened)
        assert opened.inner_text("#title") == SECOND
        assert opened.evaluate("document.documentElement.scrollWidth") == width
    assert not Decisions(study).log.by_subject()


def test_text_typed_after_a_search_with_no_match_stays_in_the_box(opened, study):
    find(opened, "nowhere")
    assert "Nothing matches" in opened.inner_text("#message")
    opened.keyboard.type("dax")
    assert opened.input_value("#search") == "dax"
    opened.click("#tally")
    opened.keyboard.type("dad")
    assert opened.input_value("#search") == "dad"
    composing = {"key": "Enter", "isComposing": True, "bubbles": True}
    opened.fill("#search", "s4")
    opened.dispatch_event("#search", "keydown", composing)
    opened.keyboard.type("dax")
    settle(opened)
    assert not Decisions(study).log.by_subject()


@pytest.mark.parametrize(
    ("first", "text"),
    [([], "s4_2020"), (["Backspace"], "dad"), (["Control+a"], "dad"), (["Shift+R"], "dad")],
)
def test_text_typed_at_no_box_runs_no_shortcut(opened, study, first, text):
    press(opened, *first)
    opened.keyboard.type(text)
    settle(opened)
    assert not Decisions(study).log.by_subject()
    press(opened, "Escape", "a")
    assert opened.inner_text("#tally") == "1 of 16 reviewed"


def test_stale_tab_overwrites_nothing_and_then_shows_how_things_stand(opened, study):
    def statuses():
        return PairResults(study).states().set_index("id")["status"][[FIRST, SECOND]].tolist()

    with opened.context.new_page() as other:
        visit(other, opened.url)
        press(other, "a", "a")
    key_down = "document.body.dispatchEvent(new KeyboardEvent('keydown', {key, bubbles: true}))"
    opened.evaluate(f"for (const key of 'ddx') {key_down}")  # All before the first is answered.
    settle(opened)
    assert "Another tab has changed" in opened.inner_text("#message")
    assert (opened.inner_text("#status"), opened.inner_text("#tally")) == (
        "Accepted",
        "2 of 16 reviewed",
    )
    press(opened, "z")
    assert "Reload this page" in opened.inner_text("#message")
    assert sum(map(len, Decisions(study).log.by_subject().values())) == 2
    assert statuses() == ["accepted", "accepted"]
    press(opened, "d")
    assert statuses() == ["discarded", "accepted"]


def test_tab_moves_on_past_what_another_has_decided(opened, study):
    with opened.context.new_page() as other:
        visit(other, opened.url.replace(FIRST, SECOND))
        press(other, "a")
    press(opened, "d", "d")
    assert PairResults(study).states().set_index("id")["status"][SECOND] == "accepted"
    assert opened.inner_text("#tally") == "3 of 16 reviewed"


def test_list_follows_the_corrections_even_after_a_restart(page, study):
    def listed():
        page.fill("#search", "")
        page.select_option("#filter", "changed")
        changed = page.locator("#queue b").all_inner_texts()
        page.select_option("#filter", "")
        page.fill("#search", "bus shelter")
        return changed, page.locator("#queue b").all_inner_texts()

    with serving(study) as (url, _):
        visit(page, url)
        press(page, "x", "ArrowRight", "r")
        page.keyboard.type("bus shelter\n")
        settle(page)
        assert listed() == ([SECOND], [SECOND])
    with serving(study) as (url, _):
        visit(page, f"{url}#{QUIET}")
        assert listed() == ([SECOND], [SECOND])


def test_hidden_masks_say_so_on_the_next_pair(opened):
    press(opened, "m", "ArrowRight")
    expect(opened.locator("text=Masks are hidden")).to_be_visible()
    press(opened, "m")
    expect(opened.locator("text=Masks are hidden")).to_be_hidden()


def test_zoomed_view_follows_the_chosen_object(opened):
    click_photograph(opened, "after", *DORMER)
    press(opened, "f")
    pane = opened.locator("[data-side=after] svg").bounding_box()
    for _ in range(2):
        press(opened, "ArrowDown")
        box = opened.locator("[data-side=after] .selected").bounding_box()
        for start, length in (("x", "width"), ("y", "height")):
            assert pane[start] <= box[start] <= pane[start] + pane[length] - box[length]


@pytest.mark.usefixtures("detector")
def test_unreadable_pair_can_be_discarded(page, tmp_path):
    for visit_name, pixels in (("old", street(1)), ("new", with_object(street(1)))):
        (tmp_path / visit_name).mkdir()
        for name in "ab":
            Image.fromarray(pixels).save(tmp_path / visit_name / f"{name}.png")
    (tmp_path / "new" / "b.png").write_text("<html>")
    out = tmp_path / "out"
    streetdiff.compare(tmp_path / "old", tmp_path / "new", out=out, vlm="none")
    with serving(out) as (url, _):
        visit(page, f"{url}#b")
        press(page, "d", "z", "Shift+Z")
        page.select_option("#filter", "unreviewed")
        assert page.locator("#queue b").all_inner_texts() == ["a"]
    assert PairResults(out).states()[["status", "set_aside"]].iloc[1].tolist() == [
        "discarded",
        False,
    ]


def test_discarded_pair_gives_its_step_no_label(opened, study):
    press(opened, "y", "d", "n", "d")
    assert PairResults(study).states()["change_point"].isna().all()
    assert (
        with_change_points(read_record(study, StudyRecord).scores, PairResults(study).states())
        is None
    )


def test_kind_is_set_and_leaves_the_name(opened, study):
    press(opened, "k")
    opened.keyboard.type("bench\n")
    settle(opened)
    assert [(found.label, found.kind) for found in lasting(study, FIRST)] == [("kiosk", "bench")]
    assert set(PairResults(study).states()["status"]) == {"unreviewed"}
    press(opened, "k")
    opened.select_option("#naming select", label="Not set")
    press(opened, "Enter")
    assert [(found.label, found.kind) for found in lasting(study, FIRST)] == [("kiosk", None)]


def test_naming_is_cancelled_and_the_keys_work_again(opened, study):
    press(opened, "r")
    opened.keyboard.type("bench")
    opened.click("text=Cancel")
    assert not Decisions(study).log.by_subject()
    press(opened, "a")
    assert opened.inner_text("#tally") == "1 of 16 reviewed"


def test_search_and_a_pasted_id_reach_pairs_that_the_filter_hides(opened):
    opened.select_option("#filter", "changed")
    find(opened, "s1_2020")
    assert opened.inner_text("#title") == QUIET
    opened.evaluate(f"location.hash = '{SECOND}'")
    expect(opened.locator("#title")).to_have_text(SECOND)
    opened.evaluate("location.hash = 'nowhere'")
    expect(opened.locator("#message")).to_have_text("Nothing here has the id nowhere.")
