"""format_1/ is a study as release 0.1.0 wrote it, less its report, and with one correction.
format_1_compare/ is the same of a comparison, as commit 8941abb wrote it.

Every later release must open them. Never write them again: a new format gets a folder of its own.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import pandas as pd
import pytest

import streetdiff
from streetdiff.runs.reviewed import reviewed_pairs


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "moved") / "study"


def test_its_pairs_and_its_review_open(stored):
    pairs = [one.pair for one in reviewed_pairs(stored)]
    (changed,) = (pair for pair in pairs if pair.verdict == "changed")
    (sight,) = changed.sights
    assert (len(pairs), changed.id) == (6, "s0_2020-06_2022-06")
    assert [found.label for found in sight.detection.objects] == ["news stand"]
    assert (sight.detection.mask() == 1).sum() == 30 * 30
    assert sight.after.load().shape == (64, 96, 3)


def test_its_scores_give_the_figures_that_it_reported(stored, out):
    then = json.loads((stored / "summary.json").read_text())
    now = streetdiff.analyze(stored, out=out).summary
    for name in ("same_place", "between_place", "control_transitions"):
        assert now[name] == pytest.approx(then[name])


def test_its_paid_replies_need_not_be_bought_again(stored, server):
    panel, then = stored.parent / "panel", pd.read_parquet(stored / "tables" / "scores.parquet")
    vlm = server.settings(instrument=panel / "instrument.toml", offline=True)
    now = streetdiff.study(panel / "frames.csv", out=stored, masks=False, vlm=vlm)
    columns = ["standpoint", "instrument", "safe", "boring"]
    assert (now.complete, server.calls) == (True, [])
    assert now.scores[columns].to_dict("list") == then[columns].to_dict("list")


def labels_in(folder):
    pairs = (one.pair for one in reviewed_pairs(folder) if one.pair.comparison)
    return {
        pair.id: [found.label for found in pair.comparison.lasting]
        for pair in pairs
        if pair.verdict == "changed"
    }


@pytest.fixture
def rerun(stored, server, detector):
    """With a newer detector, which finds nothing where the stored one found the news stand."""
    panel = stored.parent / "panel"
    vlm = server.settings(instrument=panel / "instrument.toml")
    newer = streetdiff.DetectorSettings(alarm_threshold=1)
    return partial(streetdiff.study, panel / "frames.csv", out=stored, vlm=vlm, detector=newer)


def test_its_review_outlasts_a_new_detector_until_that_is_asked_for(stored, rerun, server):
    reviewed = {"s0_2020-06_2022-06": ["news stand"]}
    assert rerun().complete
    assert (labels_in(stored), server.calls) == (reviewed, [])
    rerun(masks=False)
    rerun()
    assert labels_in(stored) == reviewed
    assert "set aside" in rerun(redetect=list(reviewed)).headline
    rerun()
    assert labels_in(stored) == {}


def test_its_review_does_not_outlast_an_exchanged_photograph(stored, rerun):
    panel = stored.parent / "panel"
    shutil.copy(panel / "s1_2022.png", panel / "s0_2022.png")
    for _ in range(2):
        assert "set aside" in rerun().headline
        assert labels_in(stored) == {}


def test_a_comparison_by_the_detector_with_detr_opens_and_keeps_its_review(tmp_path, detector):
    home = shutil.copytree(Path(__file__).with_name("format_1_compare"), tmp_path / "moved")
    run, reviewed = home / "run", {"corner": ["news stand"]}
    then = json.loads((run / "manifest.json").read_text())["detector"]
    assert ("detr" in then["movers"], "trees" in then) == (True, False)
    assert labels_in(run) == reviewed
    exported = streetdiff.export(run, format="coco", out=tmp_path / "coco").path
    assert "news stand" in "".join(file.read_text() for file in exported.parent.rglob("*.json"))
    newer = streetdiff.DetectorSettings(alarm_threshold=1)
    assert streetdiff.compare(
        home / "old", home / "new", out=run, vlm="none", detector=newer
    ).complete
    assert (labels_in(run), detector.pairs) == (reviewed, 1)
    assert [one.status for one in reviewed_pairs(run)] == ["accepted", "unreviewed"]
