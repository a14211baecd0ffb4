"""format_1/ is a study as release 0.1.0 wrote it, less its report, and with one correction.
format_1_compare/ is the same of a comparison, as commit 8941abb wrote it.
released/ has a reviewed study and comparison, an annotation and a database update by each of those
two commits, less their pages and charts, and the update's pictures and cached features.

Every later release must open them. Never write them again: a new format gets a folder of its own.
"""

import json
import shutil
import tarfile
from functools import partial
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest

import streetdiff
from streetdiff.detect.corrections import Describe, Judge, Weigh
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import load_rgb
from streetdiff.runs.folder import OutputFolder
from streetdiff.runs.pairs import PairResults
from streetdiff.runs.review_log import ReviewLog

CHANGED = "s0_2020-06_2022-06"


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "moved") / "study"


def test_its_pairs_and_its_review_open(stored):
    pairs = [one.pair for one in PairResults(stored).reviewed()]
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
    pairs = (one.pair for one in PairResults(folder).reviewed() if one.pair.comparison)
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
    rerun(masks=False)
    assert rerun().complete
    assert (labels_in(stored), server.calls) == (reviewed, [])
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
    assert [one.status for one in PairResults(run).reviewed()] == ["accepted", "unreviewed"]


@pytest.fixture(params=["f5eb03b", "8941abb"])
def released(request, tmp_path):
    with tarfile.open(Path(__file__).with_name("released") / f"{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path / "moved", filter="data")
    return tmp_path / "moved"


def table(path, columns=None):
    rows = pd.read_csv(path, dtype=str, keep_default_na=False)
    return rows[columns or rows.columns].to_dict("list")


FOUND = ["id", "verdict", "confidence", "objects", "changes", "common_view", "folder"]


@pytest.mark.parametrize(
    ("kind", "tables"),
    [
        ("compare", {"changes.csv": FOUND, "review.csv": None}),
        ("annotate", {"changes.csv": [*FOUND, "labels"]}),
        (
            "refresh",
            {
                "changes.csv": FOUND,
                "plan.csv": None,
                "database.csv": ["path", "lat"],
                "tables/recall.csv": None,
            },
        ),
        (
            "study",
            dict.fromkeys(["review.csv", "pairs.csv", "funnel.csv", "tables/vlm_change.csv"])
            | {"tables/verdict_rates.csv": ["judge", "group", "pairs", "changed", "rate"]}
            | {"tables/overall.csv": None}
            | {"changes.csv": [*FOUND, "role", "vlm_verdict"]},
        ),
    ],
)
def test_each_kind_is_drawn_again_with_the_results_that_it_had(released, kind, tables):
    root = released / kind
    then = {name: table(root / name, columns) for name, columns in tables.items()}
    masks = {path: load_rgb(path) for path in root.rglob("mask*.png")}
    for path in masks:
        path.unlink()

    streetdiff.report(root)

    assert {name: table(root / name, columns) for name, columns in tables.items()} == then
    assert masks
    assert all((load_rgb(path) == pixels).all() for path, pixels in masks.items())
    assert "/client/" not in (root / "report.html").read_text() + (root / "changes.csv").read_text()
    assert json.loads((root / "manifest.json").read_text())["format_version"] == 2


def what_was_decided(study):
    log = PairResults(study).decisions.log
    stands = [(entry.subject, entry.decision) for entry in log.entries()]
    return stands, [entry.decision for entry in log.redoable()], labels_in(study)


DECIDED = (
    [
        (CHANGED, Describe((0, 1), "news stand")),
        (CHANGED, Weigh(True)),
        (CHANGED, Judge("accepted")),
        ("s0_2018-06_2020-06", Judge("accepted")),
    ],
    [Judge("discarded")],
    {CHANGED: ["news stand"]},
)


def test_a_study_keeps_its_review_its_replies_and_its_exports(released, server, detector):
    study, panel = released / "study", released / "panel"
    vlm = server.settings(instrument=panel / "instrument.toml")
    newer = streetdiff.DetectorSettings(alarm_threshold=1)
    assert what_was_decided(study) == DECIDED
    assert streetdiff.export(study, format="dataset").summary["exported"] == 2
    (change,) = json.loads(streetdiff.export(study, format="geojson").path.read_text())["features"]
    assert change["properties"]["name"] == "news stand"
    result = streetdiff.study(
        panel / "frames.csv", out=study, vlm=vlm, ask_change=True, detector=newer
    )
    assert (result.complete, server.calls) == (True, [])
    assert what_was_decided(study) == DECIDED
    assert (study / "reviewed" / "report.html").is_file()


@pytest.mark.parametrize(
    ("where", "step"),
    [(Store, "put"), (ReviewLog, "take_over"), (OutputFolder, "keep"), (OutputFolder, "describe")],
)
@pytest.mark.parametrize("released", ["f5eb03b"], indirect=True)
def test_an_interrupted_migration_loses_nothing(released, where, step):
    study, done = released / "study", getattr(where, step)
    files = {path: path.read_bytes() for path in study.rglob("*") if path.is_file()}

    def half_way(self, *arguments, **options):
        if step != "describe":
            done(self, *arguments, **options)
        raise KeyboardInterrupt

    with mock.patch.object(where, step, half_way), pytest.raises(KeyboardInterrupt):
        PairResults(study)
    growing = ("files.jsonl", "results.sqlite")
    assert all(
        path.read_bytes() == then for path, then in files.items() if path.name not in growing
    )
    assert what_was_decided(study) == DECIDED


def test_decisions_come_through_from_a_damaged_file(released):
    path = released / "study" / "store" / "decisions.sqlite"
    path.write_bytes(bytes(100) + path.read_bytes()[100:])
    with pytest.raises(streetdiff.InputError, match=r"decisions\.damaged-1"):
        PairResults(released / "study")
    assert what_was_decided(released / "study") == DECIDED


def test_without_photographs_the_overlays_stay_but_being_sharp_are_not_linked(released, caplog):
    shutil.rmtree(released / "panel")
    overlay = released / "compare" / "corner" / "overlay.png"
    then = overlay.read_bytes()
    page = streetdiff.report(released / "compare").report.read_text()
    assert (overlay.read_bytes(), "corner/overlay.png" in page) == (then, False)
    assert "lacks pictures of corner" in caplog.text
    assert caplog.text.count("in case you edited them") == 1


@pytest.mark.parametrize(
    ("kind", "advice"), [("train", "still serves as --detector"), ("evaluate", "Run that command")]
)
def test_a_kind_that_kept_too_little_for_a_record_is_left_as_it_is(tmp_path, kind, advice):
    manifest = {"format_version": 1, "kind": kind, "streetdiff": "0.1.0"}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(streetdiff.InputError, match=f"earlier release.*{advice}"):
        streetdiff.report(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["manifest.json"]
