"""Fine-tuning the default detector."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from support.labelled import scene, write_image

import streetdiff
from streetdiff import DetectorSettings
from streetdiff.detect.corrections import Classify, Judge, Reset, Weigh
from streetdiff.detect.default.correlation import CHANNELS, SURFACES
from streetdiff.detect.default.detector import default_detector
from streetdiff.detect.default.head import MOVER_ODDS, Head
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.detect.settings import HEAD_WEIGHTS
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.learn.options import TrainSettings
from streetdiff.learn.reviews import reviewed_labels
from streetdiff.runs.decisions import Decisions
from streetdiff.runs.index import compared_pairs

STUDY = Path(__file__).parents[1] / "study" / "format_1"
SETTINGS = TrainSettings(start_from="default", steps=12, learning_rate=2e-3)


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


def test_only_the_change_networks_move(tuned):
    old, new = load_file(HEAD_WEIGHTS), load_file(tuned.model / HEAD_WEIGHTS.name)
    assert {name.split(".")[0] for name in old if not old[name].equal(new[name])} == {"change"}


def test_a_tuned_folder_is_the_default_detector_under_another_key(tuned, tmp_path):
    own, copy = DetectorSettings(str(tuned.model)), shutil.copytree(tuned.model, tmp_path / "copy")
    assert own.source == "default"
    assert DetectorSettings(str(copy)).fingerprint() == own.fingerprint()
    assert own.fingerprint() != DetectorSettings().fingerprint()


def test_a_damaged_head_is_refused(city, tmp_path, cli):
    (tmp_path / HEAD_WEIGHTS.name).write_bytes(HEAD_WEIGHTS.read_bytes()[:999])
    options = ["--detector", tmp_path, "--vlm", "none", "--out", tmp_path / "out"]
    ran = cli("compare", city["before"][0], city["after"][0], *options)
    assert (ran.status, "is damaged" in ran.err) == (2, True)


def test_a_mask_teaches_where_the_change_is(city, settings, tmp_path):
    ball, true = city.iloc[[1]].copy(), scene(0, side=224)[2]["blue ball"]
    wide = cv2.dilate(true.astype(np.uint8), np.ones((61, 61))) > 0
    ball["mask"] = str(write_image(tmp_path / "wide.png", wide))
    model = streetdiff.train(ball, out=tmp_path / "model", training=settings).model
    pair = [PhotoFile(Path(ball[side].iloc[0])) for side in ("before", "after")]
    old, new = (
        default_detector(DetectorSettings(name)).context(*pair).changed
        for name in ("default", str(model))
    )
    assert new[wide & ~true].mean() > old[wide & ~true].mean() + 0.15
    assert new[~wide].mean() < 0.2


@pytest.mark.parametrize(("changed", "cause"), [(1, "none is unchanged"), (0, "none has changed")])
def test_labels_of_one_kind_are_refused(city, tmp_path, changed, cause):
    rows = city.assign(changed=changed)
    with pytest.raises(InputError, match=cause):
        streetdiff.train(rows, out=tmp_path, training=SETTINGS)


def test_a_review_labels_the_pairs_that_it_settled(tmp_path):
    run = shutil.copytree(STUDY, tmp_path / "copy") / "study"
    pairs, log = list(compared_pairs(run)), Decisions(run)
    for pair in pairs:
        log.record(pair.id, pair.comparison, Reset())
    with pytest.raises(InputError, match="has been accepted"):
        reviewed_labels(run)
    marked = next(pair for pair in pairs if pair.verdict == "changed")
    quiet, missed, spoilt = [pair for pair in pairs if pair.verdict == "unchanged"][:3]
    said = [(marked, Judge("accepted")), (quiet, Judge("accepted")), (missed, Weigh(True))]
    for pair, decision in [*said, (spoilt, Weigh(True)), (spoilt, Judge("discarded"))]:
        log.record(pair.id, pair.comparison, decision)
    labels = {one.id: one.changed for one in reviewed_labels(run)}
    assert labels == {marked.id: True, quiet.id: False, missed.id: True}
    for found in marked.comparison.detections[0].objects:
        log.record(marked.id, marked.comparison, Classify((0, found.id), MaskClass.UNCHANGED))
    log.record(marked.id, marked.comparison, Judge("accepted"))
    assert {one.id for one in reviewed_labels(run) if one.changed} == {missed.id}
    with pytest.raises(InputError, match="--start-from default"):
        streetdiff.train(run, out=tmp_path / "model")


def test_noise_on_a_sure_vehicle_does_not_blow_up_the_logits():
    sure, noisy = torch.zeros(2, 1, CHANNELS, 8, 8)
    sure[:, SURFACES.start + Surface.MOVER] = 1
    noisy[:, SURFACES.start + Surface.MOVER] = 1 / (1 - MOVER_ODDS) - 1e-4
    head = Head.load(HEAD_WEIGHTS)
    assert (head.change_logits(noisy).alarm - head.change_logits(sure).alarm).abs().max() < 2
