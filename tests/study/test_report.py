"""`report` draws every file again from the record and the review log."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import ExifTags, Image
from support import charts, mannequin
from support.panels import street
from support.pixel_detector import PixelDetector, with_object
from support.redrawing import assert_report_restores, drawn_files
from support.review_page import decide, finish
from support.scenes import save

import streetdiff
from streetdiff.detect.corrections import Judge, Weigh
from streetdiff.workflows.annotate import _AnnotatePairs

pytestmark = pytest.mark.usefixtures("detector")
CHANGED = "s0_2020-06_2022-06"


def restored(root):
    """With no detector, and no model to find people."""
    with (
        mock.patch.object(PixelDetector, "detect", side_effect=AssertionError),
        mannequin.installed(mock.Mock(side_effect=AssertionError)),
    ):
        assert_report_restores(root)


@charts.put_back()
def test_a_reviewed_study_is_restored_after_a_move(panel, out, server, tmp_path):
    (panel.parent / "s3_2018.png").unlink()
    streetdiff.study(panel, out=out, vlm=server.settings(), ask_change=True)
    decide(out, CHANGED, Weigh(True), Judge("accepted"))
    finish(out)
    (moved := tmp_path / "moved").mkdir()
    for folder in (panel.parent, out):
        shutil.move(folder, moved)
    assert {"reviewed/report.html", "review.csv", "figures/ladder.svg"} < set(
        drawn_files(moved / "out")
    )
    restored(moved / "out")


@charts.put_back()
def test_images_given_in_memory_are_restored_with_no_torch(out):
    streetdiff.compare(street(1), with_object(street(1)), out=out, vlm="none")
    files = drawn_files(out)
    for name in files:
        (out / name).unlink()
    program = (
        "import sys, streetdiff; streetdiff.report(sys.argv[1]); print('torch' in sys.modules)"
    )
    ran = subprocess.run([sys.executable, "-c", program, out], capture_output=True, text=True)
    assert (ran.stdout, drawn_files(out)) == ("False\n", files)
    streetdiff.compare(out / "before.png", out / "after.png", out=out, vlm="none")
    assert (out / "before.png").read_bytes() == files["before.png"]


def test_panoramas_and_a_failed_pair_are_restored(tmp_path, out):
    plain = np.full((64, 128, 3), 90, np.uint8)
    old, new = save(tmp_path / "a.png", plain), save(tmp_path / "b.png", with_object(plain))
    pairs = pd.DataFrame({"id": ["p", "lost"], "before": old, "after": [new, tmp_path / "no.png"]})
    streetdiff.compare(pairs=pairs.assign(before_hfov=360, after_hfov=360), out=out, vlm="none")
    assert any(name.startswith("p/views/") for name in drawn_files(out))
    restored(out)


@pytest.fixture
def annotate(panel, out, detector):
    detector.movers = lambda picture: np.zeros(picture.load().shape[:2], bool)
    before, after = (panel.with_name(f"s0_{year}.png") for year in (2020, 2022))
    pairs = pd.DataFrame({"id": ["a"], "before": before, "after": after})
    with mock.patch.object(_AnnotatePairs, "explained", lambda _, found, *rest: (found, True)):
        yield partial(streetdiff.annotate, pairs, out=out, vlm="none", blank=True)


def test_blanked_copies_are_restored(annotate, out):
    annotate()
    assert len(list(out.glob("blanked/*.jpg"))) == 2
    restored(out)


def test_a_review_of_blanked_copies_outlasts_a_detector_but_not_a_photograph(
    annotate, panel, out, detector
):
    detector.movers = lambda picture: np.pad(np.ones((20, 20), bool), ((44, 0), (76, 0)))
    annotate()
    decide(out, "a", Judge("accepted"))
    shutil.rmtree(out / "blanked")
    detector.movers = lambda picture: np.pad(np.ones((20, 20), bool), ((44, 0), (0, 76)))
    newer = streetdiff.DetectorSettings(alarm_threshold=1)
    assert annotate(detector=newer).summary["reviewed_changed"] == 1
    save(panel.with_name("s0_2022.png"), street(7))
    assert "set aside" in annotate(detector=newer).headline


def test_the_demo_is_restored_with_its_input(out):
    streetdiff.demo(out=out, vlm="none")
    assert "panel/frames.csv" in drawn_files(out)
    restored(out)


def test_an_edit_is_never_read_back_nor_replaced_unasked(panel, out):
    streetdiff.compare(
        panel.with_name("s0_2020.png"), panel.with_name("s0_2022.png"), out=out, vlm="none"
    )
    files = drawn_files(out)
    for name in ("detection.json", "manifest.json", "tables/pairs.parquet"):
        (out / name).write_text("edited")
    assert streetdiff.export(out, format="csv", out=out.parent / "a.csv").summary["changes"] == 1
    with pytest.raises(streetdiff.InputError, match="--overwrite"):
        streetdiff.report(out)
    assert len(streetdiff.report(out, overwrite=True).changed) == 3
    assert drawn_files(out) == files


def test_an_exchanged_photograph_is_never_drawn_under_the_old_mask(panel, out):
    old, new = panel.with_name("s0_2020.png"), panel.with_name("s0_2022.png")
    streetdiff.compare(old, new, out=out, vlm="none")
    overlay = (out / "overlay.png").read_bytes()
    (out / "mask.png").unlink()
    save(new, street(9))
    streetdiff.report(out)
    assert ((out / "overlay.png").read_bytes(), (out / "mask.png").is_file()) == (overlay, True)
    with pytest.raises(streetdiff.InputError, match="not the photograph that was compared"):
        streetdiff.export(out, format="coco")


def test_another_commands_files_are_not_pruned(panel, out):
    streetdiff.pair(panel, out=out)
    listed = (out / "frames.csv").read_bytes()
    for overwrite in (True, False):
        streetdiff.study(panel, out=out, vlm="none", overwrite=overwrite)
    assert (out / "frames.csv").read_bytes() == listed


def test_an_unnamed_object_goes_by_its_kind_everywhere(panel, out, monkeypatch):
    def with_kind(self, *arguments, detect=PixelDetector.detect, **options):
        found = detect(self, *arguments, **options)
        return replace(found, objects=tuple(replace(one, kind="bench") for one in found.objects))

    monkeypatch.setattr(PixelDetector, "detect", with_kind)
    result = streetdiff.study(panel, out=out, vlm="none")
    assert pd.read_csv(out / "tables" / "timelines.csv")["label"].tolist() == ["bench"]
    assert (
        '"object"'
        not in result.report.read_text().split("What lasted</h2>")[1].split("</section>")[0]
    )
    coco = json.loads(streetdiff.export(out, format="coco").path.read_text())
    assert [one["attributes"]["name"] for one in coco["annotations"]] == ["bench"]
    assert pd.read_csv(streetdiff.export(out, format="csv").path)["name"].tolist() == ["bench"]


def test_an_editors_date_is_not_shown_as_the_capture_date(tmp_path, out):
    old = save(tmp_path / "a.jpg", street(1), date="2019:03:04 10:00:00")
    edited = Image.Exif()
    edited[ExifTags.Base.DateTime] = "2023:11:05 10:00:00"
    Image.fromarray(with_object(street(1))).save(new := tmp_path / "b.jpg", exif=edited)
    page = streetdiff.compare(old, new, out=out, vlm="none").report.read_text()
    assert ("Before, March 2019" in page, "November 2023" in page) == (True, False)


def test_no_link_of_a_pair_is_cut_off_at_1280_px(panel, out, browser):
    report = streetdiff.study(panel, out=out, vlm="none").report
    with browser.new_page() as page:
        page.set_viewport_size({"width": 1280, "height": 720})
        page.goto(report.as_uri())
        page.wait_for_selector("[data-part=List] tbody button")
        hidden = """(boxes) => boxes.map((box) => {
            const { left, right } = box.getBoundingClientRect();
            return Math.max(box.scrollWidth - box.clientWidth, -left, right - innerWidth, 0);
        })"""
        assert page.eval_on_selector_all("[data-part=List] .scroll", hidden) == [0, 0]


def test_a_folder_with_no_sound_record_is_explained_and_left_alone(panel, out):
    photographs = panel.with_name("s0_2020.png"), panel.with_name("s0_2022.png")
    streetdiff.compare(*photographs, out=out, vlm="none")
    export = streetdiff.export(out, format="coco").path.parent
    files, record = drawn_files(out), out / "store" / "record.zip"
    record.write_bytes(record.read_bytes()[:-30])
    for folder, cause in ((export, "no report"), (panel.parent, "not an output"), (out, "damaged")):
        with pytest.raises(streetdiff.InputError, match=cause):
            streetdiff.report(folder)
    assert not (export / "store").exists()
    record.unlink()
    streetdiff.compare(*photographs, out=out, vlm="none")
    assert drawn_files(out) == files


def test_the_record_outlasts_both_manifests_and_is_not_guessed_from_the_files(panel, out):
    photographs = panel.with_name("s0_2020.png"), panel.with_name("s0_2022.png")
    streetdiff.compare(*photographs, out=out, vlm="none")
    for name in ("manifest.json", "store/manifest.json", "detection.json"):
        (out / name).unlink()
    photographs[0].unlink()
    assert streetdiff.compare(*photographs, out=out, vlm="none").verdict == "changed"
    shutil.rmtree(out / "store")
    with pytest.raises(streetdiff.InputError, match="lacks its store/"):
        streetdiff.report(out)
