import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from support.chat_server import ChatServer
from support.labelled import SIDE_PX, scene, write_dataset, write_image
from support.redrawing import assert_report_restores

import streetdiff
from streetdiff.detect.detection import SIDES
from streetdiff.detect.langscd.config import read_config
from streetdiff.detect.langscd.network import trained_in
from streetdiff.detect.masks import bounding_box
from streetdiff.imagery.pictures import InMemory
from streetdiff.learn import fitting, segmentation
from streetdiff.learn.datasets import read_datasets
from streetdiff.learn.examples import Example, lacks_unchanged, retaken
from streetdiff.learn.labels import LabelSettings
from streetdiff.learn.recipes import PRESETS, TrainSettings, design_for, recipe_for


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Settings for a run of seconds. The runs of this module share their features."""
    return TrainSettings(side_px=SIDE_PX, steps=30, cache=tmp_path_factory.mktemp("features"))


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_dataset(
        tmp_path_factory.mktemp("set") / "boxes", train=12, test=2, labels="classes"
    )


@pytest.fixture(scope="module")
def trained(table, small, tmp_path_factory):
    return streetdiff.train(table, out=tmp_path_factory.mktemp("model"), training=small)


def weights(model):
    return (model / "model.safetensors").read_bytes()


def rows_of(table):
    rows = pd.read_csv(table)
    return rows.assign(
        **{c: rows[c].map(table.parent.joinpath).map(str) for c in ("before", "after", "mask")}
    )


def test_a_model_learns_and_its_folder_holds_no_pickle(trained):
    assert trained.summary["f1"] > 0.8
    assert (trained.summary["training_pairs"], trained.summary["validation_pairs"]) == (10, 2)
    suffixes = {path.suffix for path in trained.model.rglob("*.*") if path.name != ".lock"}
    assert suffixes == {
        ".json",
        ".safetensors",
        ".md",
        ".html",
        ".svg",
        ".jsonl",
        ".sqlite",
        ".zip",
        ".js",
        ".jpg",
    }
    assert "10 of boxes" in (trained.model / "README.md").read_text()


def test_report_restores_a_models_folder_and_its_weights(trained, tmp_path):
    assert_report_restores(shutil.copytree(trained.model, tmp_path / "moved"))


def test_compare_with_the_model_scores_as_evaluate_does(trained, table, tmp_path):
    test = rows_of(table).query("split == 'test'")
    streetdiff.compare(pairs=test, out=tmp_path, detector=trained.model, vlm="none")
    saved, direct = (
        streetdiff.evaluate(table, predictions=tmp_path),
        streetdiff.evaluate(table, detector=trained.model),
    )
    assert saved.f1 == direct.f1 == pytest.approx(trained.summary["f1"], abs=0.03)
    assert direct.summary["seconds"]["marking"] > 0
    ungated = streetdiff.DetectorSettings(str(trained.model), gate=False)
    assert streetdiff.evaluate(table, detector=ungated).f1 == trained.summary["f1"]


def test_the_test_pairs_have_no_say_in_the_model(trained, table, small, tmp_path):
    rows = rows_of(table).query("split == 'train'")
    assert weights(streetdiff.train(rows, out=tmp_path, training=small).model) == weights(
        trained.model
    )


def test_an_interrupted_run_resumes_to_the_same_weights(
    trained, table, small, tmp_path, monkeypatch
):
    steps, batch_at = [], segmentation.batch_at

    def interrupted_once(step, *rest):
        steps.append(step)
        if len(steps) == 23:
            raise KeyboardInterrupt
        return batch_at(step, *rest)

    monkeypatch.setattr(segmentation, "batch_at", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        streetdiff.train(table, out=tmp_path, training=small)
    streetdiff.train(table, out=tmp_path, training=small)
    assert 15 < steps[23] <= 22
    assert weights(tmp_path) == weights(trained.model)
    steps.clear()
    streetdiff.train(table, out=tmp_path, training=small)
    assert not steps


def test_two_processes_train_the_model_that_one_would(table, small, tmp_path):
    rows_of(table).head(4).to_csv(pairs := tmp_path / "pairs.csv")
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--nnodes=1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    options = ["--side-px", SIDE_PX, "--steps", 4, "--cache", small.cache, "--device", "cpu"]
    command = ["-m", "streetdiff", "train", pairs, "--out", tmp_path / "two", *options, "--json"]
    ran = subprocess.run([*launch, *meeting, *map(str, command)], capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    assert json.loads(ran.stdout)["steps"] == 4

    def gap_with(batches):
        settings, out = replace(small, steps=4, accumulate=batches), tmp_path / str(batches)
        streetdiff.train(pairs, out=out, training=settings, device="cpu")
        one, two = (load_file(model / "model.safetensors") for model in (out, tmp_path / "two"))
        return torch.cat([(one[name] - two[name]).flatten() for name in one]).norm()

    # They are equal but for the rounding that another number of threads brings.
    assert gap_with(2) < 0.2 * gap_with(1)


def test_a_model_gives_way_only_when_asked_and_a_users_files_never(trained, table, small, tmp_path):
    model, other = shutil.copytree(trained.model, tmp_path / "model"), replace(small, steps=1)
    (model / "notes.txt").write_text("mine")
    with pytest.raises(streetdiff.InputError, match=r"holds a model.*--overwrite"):
        streetdiff.train(table, out=model, training=other)
    (model / "README.md").write_text("mine")
    with pytest.raises(streetdiff.InputError, match=r"README\.md.*--overwrite"):
        streetdiff.train(table, out=model, training=small)
    assert weights(model) == weights(trained.model)
    result = streetdiff.train(table, out=model, training=other, overwrite=True)
    assert result.summary["f1"] < trained.summary["f1"]
    assert (model / "notes.txt").read_text() == "mine"


def test_a_models_folder_names_no_other_folder(trained, table):
    texts = (path for path in trained.model.iterdir() if path.suffix in (".json", ".md", ".html"))
    assert not [path.name for path in texts if str(table.parents[2]) in path.read_text()]


def test_masks_on_the_before_photograph_are_learned_and_scored_there(small, tmp_path):
    rows = []
    for number in range(10):
        bare, with_things, masks = scene(number)
        images = {"before": with_things, "after": np.roll(bare, 28, axis=1)}
        images["mask"] = sum(masks.values()) * 255
        paths = {c: write_image(tmp_path / c / f"{number}.png", images[c]) for c in images}
        rows.append({"id": number, "split": "train" if number < 8 else "test", **paths})
    pairs = pd.DataFrame(rows).assign(mask_side="before")
    result = streetdiff.train(pairs, out=tmp_path / "model", training=small)
    assert (result.summary["f1"] > 0.8, read_config(result.model).sides) == (True, ("before",))
    ungated = streetdiff.DetectorSettings(str(result.model), gate=False)
    assert streetdiff.evaluate(pairs, detector=ungated).f1 == result.summary["f1"]


def test_boxes_on_either_photograph_are_learned_there(small, tmp_path):
    pairs, boxes = [], []
    for number in range(10):
        bare, with_things, masks = scene(number)
        side = SIDES[number % 2]
        images = dict.fromkeys(SIDES, bare) | {side: with_things}
        paths = {c: write_image(tmp_path / c / f"{number}.png", images[c]) for c in images}
        pairs.append({"id": number, "split": "train" if number < 8 else "test", **paths})
        boxes += [(number, side, *bounding_box(mask)) for mask in masks.values()]
    columns = ["id", "side", "left", "top", "right", "bottom"]
    pd.DataFrame(boxes, columns=columns).to_csv(path := tmp_path / "boxes.csv", index=False)
    labels = LabelSettings(boxes=path)
    result = streetdiff.train(
        pd.DataFrame(pairs), out=tmp_path / "m", training=small, labels=labels
    )
    assert (result.summary["f1"] > 0.7, read_config(result.model).sides) == (True, SIDES)


def test_nothing_is_learned_from_an_unsure_box(tmp_path):
    photograph = write_image(tmp_path / "street.png", np.zeros((8, 8, 3), np.uint8))
    (tmp_path / "boxes.csv").write_text("id,left,top,right,bottom,sure\na,0,0,4,4,1\na,4,0,8,4,0")
    pairs = pd.DataFrame([{"id": "a", "before": photograph, "after": photograph}])
    (pair,) = read_datasets([pairs], LabelSettings(boxes=tmp_path / "boxes.csv"))
    labels = torch.from_numpy(Example.of(pair).labels((8, 8))).long()[None]
    logits = torch.zeros(1, 2, 8, 8, requires_grad=True)
    segmentation.loss(logits, labels, PRESETS["quick"].recipe).backward()
    towards_change = -logits.grad[0, 1].sign()
    assert towards_change[::4, ::4].tolist() == [[1, 0], [-1, -1]]
    assert segmentation.merit(labels[0].numpy(), np.indices((8, 8))[0] < 4) == 1


def test_a_model_that_saw_only_change_is_quiet_where_its_things_are_in_both_photographs(trained):
    marker = trained_in(trained.model, "auto")
    for seed in range(100, 104):
        _, with_things, _ = scene(seed)
        again = np.roll(with_things, 8, axis=1) // 10 * 8
        assert marker.marks(InMemory(again), InMemory(with_things))["after"].labels.mean() < 0.01


def test_unchanged_pairs_are_made_only_where_real_ones_are_too_few(table):
    changed = [Example.of(pair) for pair in read_datasets([table], LabelSettings())[:4]]
    still = [replace(one, classes=frozenset({0})) for one in changed]
    assert (lacks_unchanged(changed + still[:2]), lacks_unchanged(changed + still[:1])) == (
        False,
        True,
    )
    made = list(retaken(changed + still[:1], seed=0))
    assert len(made) == len(changed)
    for one in made:
        assert not one.labels(one.size).any()
        assert (one.before.load() != one.after.load()).mean() > 0.5


def test_fine_tuning_starts_from_the_given_model(trained, table, small, tmp_path):
    settings = replace(small, side_px=None, steps=1, learning_rate=1e-6, start_from=trained.model)
    assert streetdiff.train(table, out=tmp_path, training=settings).summary["f1"] > 0.8


def test_a_four_class_head_learns_the_classes(table, small, tmp_path):
    result = streetdiff.train(table, out=tmp_path, training=replace(small, classes=4, steps=60))
    f1 = {row["class"]: row["f1"] for row in result.summary["classes"]}
    assert min(f1["object"], f1["vegetation"]) > 0.7


@pytest.mark.parametrize("backbone", ["rscd", "c3po", "changeclip"])
def test_the_papers_backbones_learn_with_captions(backbone, table, small, tmp_path):
    rows = rows_of(table).tail(6).assign(caption="a box and a ball")
    settings = replace(small, backbone=backbone, steps=30)
    result = streetdiff.train(rows, out=tmp_path, training=settings)
    assert result.summary["language"]
    assert result.summary["f1"] > 0.6  # Marking everything scores 0.3.


def test_sets_train_jointly_and_a_bad_pair_is_listed(table, small, tmp_path, cli):
    rows = rows_of(table)
    rows.loc[0, "after"] = str(table)
    rows.to_csv(tmp_path / "boxes.csv")
    still = [write_image(tmp_path / f"{n}.png", scene(n)[0]) for n in range(3)]
    unchanged = {
        "id": [*"abc"],
        "before": still,
        "after": still,
        "split": ["train", "train", "test"],
    }
    pd.DataFrame(unchanged).to_csv(tmp_path / "still.csv")
    options = ["--side-px", SIDE_PX, "--steps", 2, "--cache", small.cache, "--json"]
    ran = cli(
        "train",
        tmp_path / "boxes.csv",
        "--unchanged",
        tmp_path / "still.csv",
        "--out",
        tmp_path / "m",
        *options,
    )
    assert (ran.status, ran.json["failed"]) == (1, 1)
    assert "not an image" in ran.err
    assert ran.json["sets"]["still"]["false_alarms"]["pairs"] == 1
    assert ran.json["sets"]["boxes"]["changed_pairs"] == 2


def test_captions_come_from_a_served_vlm_and_are_paid_for_once(table, small, tmp_path):
    rows, settings = rows_of(table).head(3), replace(small, steps=1)
    with ChatServer(lambda call: {"before": [], "after": ["red box"]}) as server:
        plan = streetdiff.train(
            rows, out=tmp_path, training=settings, vlm=replace(server.settings(), dry_run=True)
        )
        first, second = (
            streetdiff.train(rows, out=tmp_path, training=settings, vlm=server.settings())
            for _ in range(2)
        )
    assert plan.model is None
    assert read_config(tmp_path).design.language
    assert (first.summary["vlm_calls"], second.summary["vlm_calls"]) == (2 + 2 * 3, 0)


def test_the_enhancer_learns_which_object_the_caption_means(small, tmp_path):
    table = write_dataset(tmp_path / "set", train=32, test=12, labels="captioned")
    rows, settings = rows_of(table), replace(small, steps=150, learning_rate=1e-3)
    told = streetdiff.train(rows, out=tmp_path / "told", training=settings)
    test = rows["split"] == "test"
    rows.loc[test, "caption"] = np.random.default_rng(0).permutation(list(rows["caption"][test]))
    shuffled = streetdiff.train(rows, out=tmp_path / "told", training=settings)  # It only scores.
    # Marking both objects, which is the best that can be done unaided, scores 2/3.
    assert told.summary["f1"] > 0.75
    assert shuffled.summary["f1"] < 0.7


@pytest.mark.parametrize(
    ("unchanged", "changed", "alarm"),
    [
        ([0.1, 0.6], [0.92, 0.93, 0.99, 0.99], 0.8),
        ([0.1, 0.6], [0.99], 0),
        ([0.1, 0.6], [0.4, 0.45, 0.45, 0.99], 0),
        ([], [0.92, 0.93, 0.99, 0.99], 0),
    ],
)
def test_the_alarm_lies_between_unchanged_pairs_and_several_changed_ones(unchanged, changed, alarm):
    peaks = np.array([*unchanged, *changed])
    is_changed = np.arange(len(peaks)) >= len(unchanged)
    assert segmentation.best_alarm((0.5, 0.7, 0.8, 0.9, 0.95), peaks, is_changed) == alarm


def test_the_paper_preset_is_the_papers_recipe():
    settings = TrainSettings(preset="paper")
    recipe, design = recipe_for(settings, "rscd"), design_for(settings, captions_at_hand=False)
    assert (recipe.learning_rate, recipe.batch, recipe.class_weights) == (1e-4, 4, (0.025, 0.975))
    assert recipe.length(5195) == 100 * 1299
    assert design.working_size((1024, 768), 14) == (504, 504)
    assert (design.backbone, design.language.width, design.language.layers) == ("rscd", 256, 6)
    rates = [fitting.schedule(step, 100, recipe.warm_up_share) for step in (0, 4, 52, 99)]
    assert rates == pytest.approx([0.2, 1, 0.5, 0], abs=0.01)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--preset", "fast"], "choose quick or paper"),
        (["--backbone", "gescf"], "nothing to train"),
        (["--epochs", "0"], "--epochs must be above 0"),
        (["--classes", "4"], "the masks are binary"),
        (["--language", "--vlm", "none"], "needs captions"),
        (["--backbone", "changeclip", "--text-model", "any"], "leave out --text-model"),
        (["--start-from", "default", "--preset", "paper"], "leave out --preset"),
    ],
)
def test_unusable_options_are_named(cli, tmp_path, options, cause):
    ran = cli("train", write_dataset(tmp_path, train=1, test=0), "--out", tmp_path / "m", *options)
    assert ran.status == 2
    assert cause in ran.err
