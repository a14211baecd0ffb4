"""Saved probabilities, several models, and sets labelled by pair."""

import json

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.stats import binomtest
from sklearn.metrics import (
    average_precision_score,
    f1_score,
    precision_recall_curve,
    roc_auc_score,
    roc_curve,
)
from support.labelled import write_image
from support.pages import words_of
from support.redrawing import assert_report_restores

import streetdiff
from streetdiff import InputError
from streetdiff.stats.accuracy import Curve

SHAPE = (10, 20)
RAMP = np.tile(np.linspace(1, 0, 20, dtype=np.float32), (10, 1))


def left(columns):
    return np.tile(np.arange(20) < columns, (10, 1))


@pytest.fixture
def dataset(tmp_path, monkeypatch):
    """A table with a pair for each mask. None is a blank cell."""
    monkeypatch.chdir(tmp_path)
    for side in ("old", "new"):
        write_image(tmp_path / f"{side}.png", np.full((*SHAPE, 3), 90))

    def write(masks, name="pairs", **columns):
        ids = [f"{name[0]}{number}" for number in range(len(masks))]
        paths = [
            None if mask is None else write_image(tmp_path / f"{one}.png", mask * 255)
            for one, mask in zip(ids, masks, strict=True)
        ]
        rows = pd.DataFrame({"id": ids, "before": "old.png", "after": "new.png", "mask": paths})
        rows.assign(**columns).to_csv(f"{name}.csv", index=False)
        return f"{name}.csv"

    return write


@pytest.fixture
def saved(tmp_path):
    def write(name, arrays, suffix="npy", prefix="p"):
        (tmp_path / name).mkdir(exist_ok=True, parents=True)
        for number, array in enumerate(arrays):
            path = tmp_path / name / f"{prefix}{number}.{suffix}"
            if array is not None:
                np.save(path, array) if suffix == "npy" else Image.fromarray(array).save(path)
        return name

    return write


def test_curves_with_ties_and_weights_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    truth = random.random(80) < 0.4
    scores, weights = (truth + 2 * random.random(80)).round(1), random.integers(0, 3, (3, 80))
    curve = Curve.of(scores, truth, weights.astype(float))
    for row, weight in enumerate(weights):
        given = {"y_true": truth, "y_score": scores, "sample_weight": weight}
        alarms, recall, _ = roc_curve(**given, drop_intermediate=False)
        assert curve.average_precision[row] == pytest.approx(average_precision_score(**given))
        assert curve.roc_auc[row] == pytest.approx(roc_auc_score(**given))
        assert curve.recall_at(0.2)[row] == pytest.approx(recall[alarms <= 0.2].max())


@pytest.mark.parametrize(
    ("suffix", "encode"),
    [
        ("npy", lambda probs: probs[None].astype(np.float16)),
        ("png", lambda probs: np.uint8(probs * 255)),
        ("png", lambda probs: np.dstack([np.uint8(probs * 255)] * 3)),
        ("png", lambda probs: np.uint16(probs * 65535)),
        ("tif", lambda probs: probs),
    ],
)
def test_probabilities_are_cut_at_the_threshold_however_saved(dataset, saved, suffix, encode):
    table, folder = dataset([left(10)]), saved("m", [encode(0.2 * RAMP)], suffix)
    assert streetdiff.evaluate(table, predictions=folder).f1 == 0
    lower = streetdiff.evaluate(table, predictions=folder, threshold=0.1)
    assert (lower.f1, "probabilities, cut at 0.1" in lower.headline) == (1, True)


def test_masks_are_not_cut_and_either_kind_may_have_any_size(dataset, saved, caplog):
    table = dataset([left(10)])
    small = left(10)[::5, ::5]
    masks = {
        "dim": saved("dim", [np.uint8(small * 51)], "png"),
        "colour": saved("colour", [np.uint8(left(10)[..., None] * (90, 0, 0))], "png"),
        "boolean": saved("boolean", [small]),
    }
    result = streetdiff.evaluate(table, predictions=masks, threshold=0.9)
    assert result.models[["f1", "reading"]].values.tolist() == [[1, "masks"]] * 3
    assert "--threshold changed nothing" in caplog.text
    soft = streetdiff.evaluate(table, predictions=saved("soft", [small * 0.8 + 0.1]))
    assert (soft.f1, "1 resized" in soft.headline) == (1, True)


def test_a_nearly_black_image_among_probabilities_is_no_mask(dataset, saved):
    greys = [np.uint8(RAMP * 255), np.uint8(RAMP * 250), np.uint8(RAMP * 2)]
    table = dataset([left(10), left(10), None])
    summary = streetdiff.evaluate(table, predictions=saved("m", greys, "png")).summary
    assert (summary["reading"], summary["false_alarms"]["called_changed"]) == ("probabilities", 0)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (RAMP * 8 - 4, "values from -4 to 4.*Logits need a sigmoid"),
        (np.stack([RAMP, RAMP]), r"shape \(2, 10, 20\)"),
        (RAMP.T, "is 10×20 and its pair 20×10. Transpose"),
        (np.array([{"probs": 1}]), "not an array of numbers"),
    ],
)
def test_an_unusable_prediction_is_named_and_counts_as_missing(dataset, saved, array, cause):
    result = streetdiff.evaluate(dataset([left(10)] * 2), predictions=saved("m", [RAMP, array]))
    assert (result.f1, result.summary["missing"]) == (0.5, 1)
    assert pd.Series(result.failures[0].cause).str.contains(f"p1.npy.*{cause}").all()


def test_the_curve_of_pixels_agrees_with_scikit_learn(dataset, saved):
    masks = [left(3), left(12), left(0)]
    noise = np.random.default_rng(0).integers(0, 200, (3, *SHAPE))
    greys = np.uint8(noise + 55 * np.array(masks))
    result = streetdiff.evaluate(dataset(masks), predictions=saved("m", greys, "png"))
    truth, probs = np.ravel(masks), greys.ravel() / 255
    assert result.summary["pixel_ap"] == pytest.approx(average_precision_score(truth, probs))
    assert result.f1_pooled == pytest.approx(f1_score(truth, probs > 0.5))
    precision, recall, _ = precision_recall_curve(truth, probs)
    curve = result.curves.query("level == 'pixels'")[::-1]
    assert np.allclose(curve[["precision", "recall"]].T, [precision[:-1], recall[:-1]])


def test_a_difference_is_paired_and_matches_the_normal_interval(dataset, saved):
    random = np.random.default_rng(1)
    found, gain = random.integers(2, 17, 60), random.integers(0, 3, 60)
    folders = [saved("a", map(left, found)), saved("b", map(left, found + gain))]
    result = streetdiff.evaluate(
        dataset([left(19)] * 60),
        predictions=folders,
        labels=streetdiff.LabelSettings(mask_polarity="white"),
    )
    first, second = result.models.to_dict("records")
    margin = 1.96 * (gain / 19).std() / np.sqrt(60)
    assert second["recall_diff"] == pytest.approx(gain.mean() / 19)
    assert second["recall_diff_ci_high"] - second["recall_diff"] == pytest.approx(margin, rel=0.15)
    assert second["recall_diff"] - second["recall_diff_ci_low"] == pytest.approx(margin, rel=0.15)
    assert first["recall_ci_high"] > second["recall_ci_low"]
    assert result.summary["recall"] == first["recall"] == pytest.approx(found.mean() / 19)


def test_copies_of_a_place_do_not_narrow_an_interval(dataset, saved):
    def interval(copies):
        found = np.repeat(np.arange(10), copies)
        table = dataset([left(9)] * len(found), place=found)
        result = streetdiff.evaluate(table, predictions=saved("m", map(left, found)))
        row, whole = result.models.iloc[0], result.summary["rules"]["per_image"]["f1"]
        return row["f1_ci_low"], row["f1_ci_high"], whole["ci_low"], whole["ci_high"]

    assert interval(1) == pytest.approx(interval(3))


def test_pairs_without_masks_are_scored_by_verdict_and_by_ranking(dataset, saved):
    peaks = {"c": [0.9, 0.7, 0.4, 0.2], "s": [0.8, 0.3, 0.1, 0.1]}
    for prefix, values in peaks.items():
        saved("m", [RAMP * peak for peak in values], prefix=prefix)
    tables = [dataset([None] * 4, "changed", changed=1, split="test"), dataset([None] * 4, "still")]
    result = streetdiff.evaluate(tables, predictions="m", recall_at=0.25)
    row, truth, scores = result.models.iloc[0], [1] * 4 + [0] * 4, peaks["c"] + peaks["s"]
    assert row[["pair_recall", "false_alarm_rate", "recall_at_rate"]].tolist() == [0.5, 0.25, 0.75]
    assert row["pair_ap"] == pytest.approx(average_precision_score(truth, scores))
    assert row["pair_auc"] == pytest.approx(roc_auc_score(truth, scores))
    assert row["false_alarm_rate_ci_high"] == pytest.approx(
        binomtest(1, 4).proportion_ci(method="wilson").high
    )
    assert np.isnan(result.f1_pooled)
    assert result.headline.startswith("2 of 4 changed test pairs are called changed, and so are 1")


def test_a_result_file_alone_answers_for_a_pair_without_a_mask(dataset, tmp_path):
    for name, confidence in {"p0": 0.4, "p1": 0.2}.items():
        (folder := tmp_path / "m" / name).mkdir(parents=True)
        result = {"verdict": "unchanged", "confidence": confidence}
        (folder / "result.json").write_text(json.dumps(result))
    summary = streetdiff.evaluate(dataset([None] * 2, changed=[1, 0]), predictions="m").summary
    assert (summary["missing"], summary["pair_auc"]) == (0, 1)


def test_the_command_writes_a_row_for_each_model(cli, dataset, saved, tmp_path):
    table = dataset([left(10), left(5), None])
    saved("lr=0.1/masks", [RAMP, RAMP, RAMP / 4])
    saved("b/masks", [left(10), None, left(1)])
    options = ["--predictions", "lr=0.1/masks", "--predictions", "R&D_2=b/masks", "--out", "out"]
    ran = cli("evaluate", table, *options)
    assert ran.status == 1
    assert "R&D_2 has 1 prediction missing" in ran.out.split("\n")[0]
    rows = pd.read_csv("out/tables/models.csv", index_col="model")
    assert rows["f1"].to_dict() == pytest.approx({"masks": (1 + 2 / 3) / 2, "R&D_2": 0.5})
    assert rows["false_alarm_rate"].tolist() == [0, 1]
    written = {
        path.name: path.read_text()
        for path in (tmp_path / "out").glob("**/*.*")
        if not {"store", "changes"} & set(path.parts)
    }
    assert r"R\&D\_2 & 0.500 & 0.500 & 0.500" in written["models.tex"]
    assert r"| R\&D\_2 | 0.500 | 0.500 | 0.500" in written["models.md"]
    assert "R&amp;D_2" in written["curves.svg"]
    assert json.loads(written["summary.json"])["f1"] == pytest.approx(rows["f1"].iloc[0])


@pytest.fixture
def rivals(dataset, saved):
    """Both fail on p0. Mine loses on p1 and more on p2, and the other loses on p3."""
    folders = {
        "Mine": saved("mine", map(left, [1, 8, 5, 10, 10]), "npy"),
        "Other": saved("other", map(left, [1, 10, 10, 0, 10]), "npy"),
    }
    return {"dataset": dataset([left(10)] * 5), "predictions": folders, "out": "out"}


def test_worst_cases_show_every_model_and_begin_where_the_first_loses_most(rivals, tab):
    tab.goto(streetdiff.evaluate(**rivals).report.absolute().as_uri())
    cards = tab.locator(".card")
    assert cards.evaluate_all("all => all.map(one => one.dataset.change)") == [
        "p2",
        "p1",
        "p0",
        "p3",
    ]
    labels = ["before", "after", "Mine: changed, F1 0.67", "Other: changed, F1 1.00"]
    assert cards.first.locator("figcaption").all_inner_texts() == labels
    cards.first.locator("text=Enlarge").click()
    tab.wait_for_selector("#viewer[aria-busy=false]")
    assert tab.locator("#key span").all_inner_texts() == ["rightly marked", "missed"]
    tab.click("#views >> text=Other")
    assert tab.locator("#key span").all_inner_texts() == ["rightly marked"]


def test_saved_masks_score_as_their_models_did_and_report_restores_them(rivals, tmp_path):
    first = streetdiff.evaluate(**rivals, save_masks=True)
    again = {name: f"out/masks/{name}" for name in rivals["predictions"]}
    assert streetdiff.evaluate(rivals["dataset"], predictions=again).models.equals(first.models)
    assert "share of the 5 labelled that are at least half marked" in words_of(tmp_path / "out")
    for photograph in ("old.png", "new.png"):
        (tmp_path / photograph).unlink()
    assert_report_restores(tmp_path / "out")


BOX_COLUMNS = "id,side,left,top,right,bottom,sure\n"


def test_boxes_are_scored_on_their_own_photographs_against_the_boxes_of_marks(dataset, tmp_path):
    (tmp_path / "boxes.csv").write_text(
        f"{BOX_COLUMNS}p0,after,0,0,4,4,1\np0,before,6,0,10,4,1\np0,after,12,0,16,4,0\n"
        "p2,after,0,0,4,4,0\n"
    )
    after = np.zeros(SHAPE, np.uint8)
    after[:4, :4] = np.eye(4)  # Its box is the first.
    after[:4, 6:10] = after[:4, 12:16] = 1  # The other photograph's box, and the unsure one.
    after[8:, :4], after[8:, 10:] = 1, 4  # A false alarm of 8 pixels, and a vehicle.
    before = np.zeros(SHAPE, np.uint8)
    before[:4, 6:8] = 1
    for name, mask in {"p0/mask": after, "p0/mask_before": before, "p1": before * 0}.items():
        write_image(tmp_path / "m" / f"{name}.png", mask)
    table = pd.read_csv(dataset([None] * 3)).drop(columns="mask")
    labels = streetdiff.LabelSettings(boxes="boxes.csv")
    summary = streetdiff.evaluate(table, predictions="m", labels=labels, out="out").summary
    assert (summary["precision"], summary["recall"]) == (24 / 32, 24 / 32)
    assert (summary["objects"]["labelled"], summary["false_alarms"]["pairs"]) == (2, 1)


@pytest.mark.parametrize(
    ("box", "cause"),
    [
        ("p0,after,8,2,4,4,1", "row 2, column right.*not a width"),
        ("p0,after,0.1,0.1,0.5,0.5,1", "shares of the frame"),
        ("p0,after,0,0,400,40,1", "is 20×10, and a box on it reaches to 400, 40"),
        ("p0,left,0,0,4,4,1", "not one of before, after"),
        ("other,after,0,0,4,4,1", "no box on any pair"),
    ],
)
def test_unusable_boxes_are_named(dataset, saved, tmp_path, box, cause):
    (tmp_path / "boxes.csv").write_text(BOX_COLUMNS + box)
    labels = streetdiff.LabelSettings(boxes="boxes.csv")
    with pytest.raises(InputError, match=cause):
        streetdiff.evaluate(dataset([None]), predictions=saved("m", [RAMP]), labels=labels)


def test_a_mistake_in_a_later_model_is_raised_before_any_runs(dataset, saved):
    table = dataset([left(10)])
    with pytest.raises(InputError, match=r"no file absent\.py"):
        streetdiff.evaluate(table, detector=[pytest.fail, "absent.py:predict"])
    with pytest.raises(InputError, match="--recall-at"):
        streetdiff.evaluate(
            table,
            predictions=saved("m", [RAMP]),
            detector=streetdiff.DetectorSettings(false_alarm_rate=0.1),
        )
