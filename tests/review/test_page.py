import io
import queue
import webbrowser
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.pixel_detector import MAGENTA
from support.review_page import press, settle, visit

import streetdiff
from streetdiff.detect.detection import Detection, encode_map
from streetdiff.publishing.viewer import outlined
from streetdiff.reviewer.server import serving
from streetdiff.runs.pairs import PairResults

FIRST, SECOND = "s0_2020-06_2022-06", "s4_2020-06_2022-06"


@pytest.fixture
def opened(page, study):
    with serving(study) as (url, _):
        visit(page, url)
        yield page


def kiosk_shows(page):
    pixels = np.array(Image.open(io.BytesIO(page.locator("#stage").screenshot())).convert("RGB"))
    return (np.abs(pixels.astype(int) - MAGENTA).max(axis=2) < 40).mean() > 0.02


def test_slider_and_blink_show_each_photograph(opened):
    press(opened, "m", *"," * 10)
    assert kiosk_shows(opened)
    press(opened, *"." * 20)
    assert not kiosk_shows(opened)
    press(opened, " ")
    assert not kiosk_shows(opened)
    press(opened, " ")
    assert kiosk_shows(opened)
    press(opened, "b", "b")
    opened.wait_for_selector("[data-side=before]", state="visible")
    opened.wait_for_selector("[data-side=before]", state="hidden")


def test_quick_keys_land_on_the_right_pairs_and_all_can_be_undone(opened, study):
    assert opened.inner_text("#title") == FIRST
    press(opened, "2", "n", "a", "x", "d")
    first, second = PairResults(study).reviewed([FIRST, SECOND])
    assert (first.status, first.pair.sights[0].detection.mask().max()) == ("accepted", 2)
    assert (second.status, second.pair.verdict) == ("discarded", "unchanged")
    assert opened.inner_text("#tally") == "2 of 16 reviewed"

    press(opened, *"zzzzz")
    assert (opened.inner_text("#title"), opened.inner_text("#status")) == (FIRST, "Model-labelled")
    assert not PairResults(study).states()[["edited", "change_point"]].any(axis=None)
    press(opened, "Shift+Z")
    opened.reload()
    settle(opened)
    assert opened.locator("#objects .class-2").count() == 1
    opened.click("#legend .class-2")
    assert not opened.locator("[data-side=after] path.class-2").is_visible()


def test_large_photographs_are_lined_up_at_the_size_that_the_page_gets():
    before, after = (encode_map(np.zeros(shape, np.uint8)) for shape in ((8, 4096), (8, 1024)))
    detection = Detection((), after, before, 1, before_to_after=(0.25, 0, 30, 0, 0.25, 5))
    view = outlined(detection, 0)
    assert (view["sizes"]["before"], view["alignment"]) == ((2048, 4), [0.5, 0, 0, 0.5, 30, 5])


def test_held_key_accepts_one_pair(opened):
    for _ in range(5):
        opened.keyboard.down("a")
    settle(opened)
    assert opened.inner_text("#tally") == "1 of 16 reviewed"


def test_name_stays_text_and_typing_decides_nothing(opened, study):
    name = '<img src=x onerror="a()"> & dad'
    press(opened, "r")
    opened.keyboard.type(name)
    press(opened, "Enter", "/")
    opened.keyboard.type("s4_2020")
    assert opened.inner_text("#objects b") == name
    assert opened.locator("#queue li").count() == 1
    press(opened, "Enter")
    assert opened.inner_text("#title") == SECOND
    assert set(PairResults(study).states()["status"]) == {"unreviewed"}


def test_pair_whose_photograph_is_gone_cannot_be_accepted(opened, study):
    (study.parent / "photos" / "s2_2020.png").unlink()
    opened.click("text=s2_2020-06_2022-06")
    press(opened, "a")
    assert "s2_2020.png: there is no such file" in opened.inner_text("#empty")
    assert opened.inner_text("#tally") == "0 of 16 reviewed"


def test_finishing_reruns_the_analysis_and_later_keys_say_so(page, study, monkeypatch):
    addresses = queue.Queue()
    monkeypatch.setattr(webbrowser, "open", addresses.put)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(streetdiff.review, study)
        url = addresses.get(timeout=60)
        try:
            visit(page, url)
            press(page, "y", "a")
        finally:
            page.request.post(f"{url}finish", data={})
        result = running.result()
    assert (result.summary["accepted"], result.summary["analysis"]["change_transitions"]) == (1, 1)
    assert result.report.is_file()
    assert pd.read_csv(study / "review.csv").set_index("id")["change_point"].dropna().to_dict() == {
        FIRST: 1
    }
    press(page, "a")
    assert "The review has stopped" in page.inner_text("#message")


def test_a_folder_keeps_the_tiles_that_report_was_given(study, cli):
    def is_in_page():
        return address in (study / "report.html").read_text(encoding="utf-8")

    address = "http://127.0.0.1:1/{z}/{x}/{y}.png"
    assert (cli("report", study, "--tiles", address).status, is_in_page()) == (0, True)
    assert cli("report", study, "--tiles", "http://127.0.0.1:1/").status == 2
    assert (streetdiff.report(study).changed, is_in_page()) == ((), True)
    assert (cli("report", study, "--tiles", "none").status, is_in_page()) == (0, False)
