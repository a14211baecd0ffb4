import json
import re
import shutil
from dataclasses import replace

import httpx
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support.panels import start, street
from support.pixel_detector import with_object
from support.review_page import decide, finish

import streetdiff
from streetdiff.detect.comparison import Comparison
from streetdiff.detect.corrections import Add, Classify, Judge, Reset, Review, Weigh
from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, encode_map
from streetdiff.detect.rectify import Framing
from streetdiff.errors import InputError
from streetdiff.reviewer.server import serving
from streetdiff.runs.pairs import Decisions, PairResults, basis_of

ACCEPT = {"kind": "judge", "status": "accepted"}


def block(left, right, value, scale=1):
    pixels = np.zeros((20 * scale, 40 * scale), np.uint8)
    pixels[5 * scale : 15 * scale, left * scale : right * scale] = value
    return pixels


def proposed():
    """A sign, by a camera that turned 4 pixels."""
    sign = ChangedObject(
        1, MaskClass.OBJECT, "appeared", "sign", (6, 5, 12, 15), (2, 5, 8, 15), 0.8
    )
    maps = encode_map(block(6, 12, 1)), encode_map(block(2, 8, 1))
    detection = Detection((sign,), *maps, 0.9, before_to_after=(1, 0, 4, 0, 1, 0))
    return Comparison(Framing(None, None), (detection,))


def test_object_added_on_the_before_photograph_is_marked_where_it_stood():
    addition = Add((0, 2), "before", encode_map(block(20, 30, 255, scale=2)), (0.6, 0.5), 0)
    (detection,) = Review.of(proposed(), [addition]).corrected.detections
    added = detection.objects[-1]
    assert (added.direction, added.bbox_before, added.bbox) == (
        "removed",
        (20, 5, 30, 15),
        (24, 5, 34, 15),
    )
    assert (detection.mask() == block(6, 12, 1) + block(24, 34, 1)).all()


def test_addition_leaves_a_smaller_object_whole_and_replaces_one_with_its_own_outline():
    def ids(left, right):
        outline = encode_map(block(left, right, 255))
        addition = Add((0, 2), "after", outline, (0.2, 0.5), 0, behind_smaller=True)
        return Review.of(proposed(), [addition]).corrected.detections[0].ids()

    assert (ids(4, 16) == block(4, 16, 2) - block(6, 12, 1)).all()
    assert (ids(7, 12) == block(7, 12, 2)).all()


def test_addition_of_the_first_release_still_covers_what_it_did():
    whole = Add((0, 2), "after", encode_map(block(4, 16, 255)), (0.2, 0.5), 0)
    assert [found.id for found in Review.of(proposed(), [whole]).corrected.lasting] == [2]
    removed = Review.of(proposed(), [whole, Classify((0, 2), MaskClass.UNCHANGED)])
    assert removed.corrected == proposed()


def test_verdict_and_change_point_follow_the_corrections():
    as_plant = [Classify((0, 1), MaskClass.VEGETATION), Judge("accepted")]
    review = Review.of(proposed(), as_plant)
    assert (review.corrected.verdict, review.change_point) == ("unchanged", False)
    assert Review.of(proposed(), [Judge("accepted")]).change_point is None
    assert Review.of(proposed(), [*as_plant, Reset()]) == Review.of(proposed())


OUTLINED = Add((0, 2), "after", encode_map(block(20, 30, 255)), (0.6, 0.5), 0)


@pytest.mark.parametrize("marked", [MaskClass.TRANSIENT, MaskClass.VEGETATION])
@pytest.mark.parametrize(
    ("decisions", "verdict"),
    [
        ([], "cannot_tell"),
        ([Classify((0, 1), MaskClass.UNCHANGED)], "cannot_tell"),
        ([OUTLINED, Classify((0, 2), MaskClass.TRANSIENT)], "cannot_tell"),
        ([OUTLINED], "changed"),
        ([Classify((0, 1), MaskClass.OBJECT)], "changed"),
    ],
)
def test_only_a_change_that_a_person_marks_settles_cannot_tell(marked, decisions, verdict):
    (detection,) = proposed().detections
    objects = (replace(detection.objects[0], mask_class=marked),)
    unsure = replace(detection, objects=objects, obstacle="The evidence is weak.")
    review = Review.of(replace(proposed(), detections=(unsure,)), [*decisions, Judge("accepted")])
    assert (review.corrected.verdict, review.change_point) == (verdict, None)


def test_what_a_reviewer_was_shown_is_named_as_stored_decisions_name_it():
    assert basis_of(proposed()) == "4300f4c88dcd3826"


def test_decisions_outlive_a_rerun_and_wait_while_the_detection_differs(detector, tmp_path, cli):
    def save(name, pixels):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)

    def rerun():
        return cli("compare", tmp_path / "old", tmp_path / "new", "--out", out, "--vlm", "none")

    out = tmp_path / "out"
    for name in "ab":
        save(f"old/{name}.png", street(1))
        save(f"new/{name}.png", with_object(street(1)))
    rerun()
    for name in "ab":
        decide(out, name, Judge("accepted"))

    save("new/b.png", with_object(street(1), (5, 5, 30, 30)))
    ran = rerun()
    assert "The decisions on 1 pair (b) are set aside" in ran.err + ran.out
    assert PairResults(out).states()["status"].tolist() == ["accepted", "unreviewed"]
    assert "set aside" in cli("export", out, "--format", "dataset").err
    with serving(out) as (url, _):
        assert "(b) are set aside" in httpx.get(f"{url}queue").json()["notice"]
        assert httpx.post(f"{url}undo", json={}).json()["id"] == "a"
        assert httpx.post(f"{url}redo", json={}).json()["status"] == "accepted"

    save("new/b.png", with_object(street(1)))
    assert "set aside" not in rerun().err
    assert PairResults(out).states()["status"].tolist() == ["accepted", "accepted"]


def test_reviewed_pair_outlasts_a_new_detector_even_without_its_folder(detector, tmp_path):
    for name, pixels in (("old", street(1)), ("new", with_object(street(1)))):
        (tmp_path / name).mkdir()
        for pair in "ab":
            Image.fromarray(pixels).save(tmp_path / name / f"{pair}.png")
    given, out = (tmp_path / "old", tmp_path / "new"), tmp_path / "out"
    streetdiff.compare(*given, out=out, vlm="none")
    with serving(out) as (url, _):
        name = httpx.post(f"{url}pairs/0/decide", json=ACCEPT).json()["id"]
    seen = (out / name / "mask.png").read_bytes()
    shutil.rmtree(out / name)
    blind = streetdiff.DetectorSettings(alarm_threshold=1)
    changes = streetdiff.compare(*given, out=out, vlm="none", detector=blind).changes
    assert changes[["verdict", "review"]].to_numpy().tolist() == [
        ["changed", "accepted"],
        ["unchanged", "unreviewed"],
    ]
    assert (out / name / "mask.png").read_bytes() == seen


def test_decision_survives_a_kill(study):
    process = start("review", study, "--no-browser")
    try:
        url = re.search(r"http://\S+", process.stderr.readline())[0]
        name = httpx.post(f"{url}pairs/0/decide", json=ACCEPT).json()["id"]
    finally:
        process.kill()
        process.communicate()
    with serving(study) as (url, _):
        first = httpx.get(f"{url}queue").json()["pairs"][0]
    assert (first["id"], first["status"]) == (name, "accepted")


def test_answers_become_change_points_and_unreviewed_steps_stay_unknown(study, cli):
    decide(study, "s0_2020-06_2022-06", Weigh(True))
    decide(study, "s4_2020-06_2022-06", Weigh(False), Judge("accepted"))
    for pair in ("s4_2022-06_2024-06", "s1_2020-06_2022-06"):
        decide(study, pair, Judge("accepted"))

    summary = finish(study).summary["analysis"]  # The VLM's server has long since closed.

    scores = pd.read_parquet(study / "tables" / "scores_reviewed.parquet")
    labels = scores.groupby("standpoint")["change_point"].agg(lambda s: s.tolist()[1:])
    assert labels[["s0", "s1", "s2", "s4"]].tolist() == [
        [True, pd.NA],
        [False, pd.NA],
        [pd.NA, pd.NA],
        [False, False],
    ]
    assert (summary["change_transitions"], summary["control_transitions"]) == (1, 2)
    assert not json.loads((study / "summary.json").read_text())["labelled"]

    for entry in Decisions(study).log.undoable():
        Decisions(study).log.set_undone(entry, True)
    assert finish(study).report is None
    assert not (study / "reviewed" / "report.html").exists()


def test_damaged_log_is_named_and_kept(study):
    (study / "store" / "review.sqlite").write_text("not a database, though long enough for one")
    with pytest.raises(InputError, match=r"review\.sqlite was damaged"):
        streetdiff.export(study, format="geojson")
    assert "not a database" in (study / "store" / "review.damaged-1.sqlite").read_text()
