"""Fine-tuning the default detector."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.labelled import scene, write_image
from support.redrawing import assert_report_restores

import streetdiff
from streetdiff import DetectorSettings
from streetdiff.detect.corrections import Classify, Judge, Reset, Weigh
from streetdiff.detect.default.detector import default_detector
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.pipeline import detector_fingerprint
from streetdiff.detect.settings import HEAD_WEIGHTS, SCORE_WEIGHTS
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.learn.recipes import TrainSettings
from streetdiff.learn.reviews import reviewed_labels
from streetdiff.runs.pairs import Decisions, PairResults

STUDY = Path(__file__).parents[1] / "study" / "format_1"
SETTINGS = TrainSettings(start_from="default")


@pytest.fixture(scope="module")
def city(tmp_path_factory):
    """Where a blue ball is a change and a red box is none."""
    folder, rows = tmp_path_factory.mktemp("city"), []
    for number, split in enumerate(["train", "test"]):
        before, both, masks = scene(number, side=224)
        for thing, mask in masks.items():
            after = before.copy()
            after[mask] = both[mask]
            name = f"{thing} {number}"
            files = {"before": before, "after": after}
            row = {key: str(write_image(folder / key / f"{name}.png", files[key])) for key in files}
            rows.append(row | {"id": name, "split": split, "changed": int("ball" in thing)})
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    return TrainSettings(**vars(SETTINGS) | {"cache": tmp_path_factory.mktemp("features")})


@pytest.fixture(scope="module")
def tuned(city, settings, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    return streetdiff.train(city, out=out, training=settings)


def test_pair_labels_alone_teach_what_counts_as_change(tuned):
    before, after = tuned.summary["models"]
    assert (before["pair_recall"], before["false_alarm_rate"]) == (1, 1)
    assert (after["pair_recall"], after["false_alarm_rate"]) == (1, 0)
    assert "for untuned" in tuned.headline
    assert ("did not beat" in tuned.headline) == (after["pair_ap"] <= before["pair_ap"])
    assert_report_restores(tuned.model)


def test_only_the_weights_that_judge_a_suspect_move(tuned):
    old, new = (json.loads(f.read_text()) for f in (SCORE_WEIGHTS, tuned.model / "score.json"))
    moved = {part for part in old["parts"] if old["parts"][part] != new["parts"][part]}
    assert "replaced" in moved
    assert not moved & {"patch", "place", "pair"}
    assert old | {"parts": None} == new | {"parts": None}
    assert (tuned.model / HEAD_WEIGHTS.name).read_bytes() == HEAD_WEIGHTS.read_bytes()


def test_a_folder_tuned_by_commit_8941abb_has_its_own_head_and_the_shipped_score(city, tmp_path):
    """It has no score, and its head also holds networks that read signs."""
    weights = load_file(HEAD_WEIGHTS) | {"sign_finder.weight": torch.zeros(3)}
    for number in (0, 1):
        weights[f"change.{number}.wide.4.bias"][-1] += 2
    save_file(weights, tmp_path / HEAD_WEIGHTS.name)
    pair = [PhotoFile(Path(city[side][0])) for side in ("before", "after")]
    shipped, own = (default_detector(DetectorSettings(name)) for name in ("default", str(tmp_path)))
    alarms = [one.predict(*pair)["after"].logits.alarm for one in (shipped, own)]
    assert (alarms[1] - alarms[0]).numpy() == pytest.approx(2, abs=1e-3)
    assert own.score.as_file() == shipped.score.as_file()
    assert streetdiff.compare(
        *(city[s][0] for s in ("before", "after")), detector=tmp_path, vlm="none"
    ).complete


def test_a_tuned_folder_is_the_default_detector_under_another_key(tuned, tmp_path):
    own, copy = DetectorSettings(str(tuned.model)), shutil.copytree(tuned.model, tmp_path / "copy")
    assert own.source == "default"
    assert detector_fingerprint(DetectorSettings(str(copy))) == detector_fingerprint(own)
    assert detector_fingerprint(own) != detector_fingerprint(DetectorSettings())


@pytest.mark.parametrize("file", [HEAD_WEIGHTS, SCORE_WEIGHTS], ids=["head", "score"])
def test_a_damaged_file_is_refused(city, tmp_path, cli, file):
    shutil.copy(HEAD_WEIGHTS, tmp_path)
    (tmp_path / file.name).write_bytes(file.read_bytes()[:999])
    options = ["--detector", tmp_path, "--vlm", "none", "--out", tmp_path / "out"]
    ran = cli("compare", city["before"][0], city["after"][0], *options)
    assert (ran.status, f"{file.name} is damaged" in ran.err) == (2, True)


def test_a_mask_teaches_which_of_two_things_is_the_change(settings, tmp_path):
    before, after, masks = scene(0, side=224)
    files = {"before": before, "after": after, "mask": masks["blue ball"]}
    row = {key: str(write_image(tmp_path / f"{key}.png", files[key])) for key in files}
    table = pd.DataFrame([row | {"id": "both", "split": "train"}])
    model = streetdiff.train(table, out=tmp_path / "model", training=settings).model

    def marked(detector):
        mask = streetdiff.compare(row["before"], row["after"], detector=detector, vlm="none").mask
        return {thing for thing, true in masks.items() if (mask[true] == 1).mean() > 0.5}

    assert (marked("default"), marked(model)) == (set(masks), {"blue ball"})


@pytest.mark.parametrize(("changed", "cause"), [(1, "none is unchanged"), (0, "none has changed")])
def test_labels_of_one_kind_are_refused(city, tmp_path, changed, cause):
    rows = city.assign(changed=changed)
    with pytest.raises(InputError, match=cause):
        streetdiff.train(rows, out=tmp_path, training=SETTINGS)


def test_a_review_labels_the_pairs_that_it_settled(tmp_path):
    run = shutil.copytree(STUDY, tmp_path / "copy") / "study"
    pairs, log = list(PairResults(run).compared()), Decisions(run)
    for pair in pairs:
        log.add(pair, Reset())
    with pytest.raises(InputError, match="has been accepted"):
        reviewed_labels(run)
    marked = next(pair for pair in pairs if pair.verdict == "changed")
    quiet, missed, spoilt = [pair for pair in pairs if pair.verdict == "unchanged"][:3]
    said = [(marked, Judge("accepted")), (quiet, Judge("accepted")), (missed, Weigh(True))]
    for pair, decision in [*said, (spoilt, Weigh(True)), (spoilt, Judge("discarded"))]:
        log.add(pair, decision)
    labels = {one.id: one.changed for one in reviewed_labels(run)}
    assert labels == {marked.id: True, quiet.id: False, missed.id: True}
    for found in marked.comparison.detections[0].objects:
        log.add(marked, Classify((0, found.id), MaskClass.UNCHANGED))
    log.add(marked, Judge("accepted"))
    assert {one.id for one in reviewed_labels(run) if one.changed} == {missed.id}
    with pytest.raises(InputError, match="--start-from default"):
        streetdiff.train(run, out=tmp_path / "model")
