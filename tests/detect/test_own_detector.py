"""A user's own model, as a file, a module or a function."""

import sys

import numpy as np
import pytest
from support.labelled import scene, write_dataset, write_image

import streetdiff
from streetdiff import DetectorSettings, InputError, ItemError

MODEL = """
import numpy as np

def predict(before, after):
    return np.abs(after.astype(float) - before).max(axis=2) / 255 > {cut}
"""
BEFORE, AFTER, MASKS = scene(0)


def mask_by(function, after=AFTER, **options):
    settings = DetectorSettings(function, **{"gate": False} | options)
    return streetdiff.compare(BEFORE, after, detector=settings, vlm="none").mask


def marked(mask):
    return np.isin(mask, (1, 2, 4))


def test_no_marked_pixel_is_dropped_however_many_pieces_there_are():
    large = np.repeat(np.repeat(AFTER, 8, axis=0), 8, axis=1)
    dots = np.zeros(large.shape[:2], bool)
    dots[::30, ::30] = True
    assert dots.sum() == 900
    assert (marked(mask_by(lambda before, after: dots, large)) == dots).all()


def test_probabilities_of_any_size_are_cut_at_one_half_and_classes_are_kept():
    probs = np.repeat([[0.45, 0.55]], 7, axis=1).repeat(14, axis=0)
    found = marked(mask_by(lambda before, after: probs[None]))
    assert (found[:, :56].any(), found[:, 56:].all()) == (False, True)
    classes = np.arange(112).repeat(112).reshape(112, 112) // 23
    assert (mask_by(lambda before, after: classes) == classes).all()


def test_the_gate_can_be_switched_off():
    def everything(before, after):
        return np.ones((4, 4), bool)

    blank = np.zeros_like(AFTER)
    assert not marked(mask_by(everything, blank, gate=True)).any()
    assert marked(mask_by(everything, blank)).all()


def test_what_is_to_be_ignored_is_not_in_view(tmp_path):
    bonnet = np.zeros((4, 4))
    bonnet[3] = 255
    ignore = write_image(tmp_path / "bonnet.png", bonnet)
    mask = mask_by(lambda before, after: np.ones((4, 4), int), ignore=ignore)
    assert (set(mask[:84].flat), set(mask[84:].flat)) == ({1}, {3})
    with pytest.raises(InputError, match="leave out 75%"):
        mask_by("default", ignore=write_image(tmp_path / "street.png", 255 - bonnet))


@pytest.mark.parametrize(
    ("answer", "fault"),
    [
        (lambda: None, "returned None"),
        (lambda: np.zeros((2, 8, 8)), r"returned an array of shape \(2, 8, 8\)"),
        (lambda: np.eye(8) * 7 - 3, "returned float64 values from -3 to 4"),
        (lambda: np.eye(8, dtype=int) * 9, "returned int64 values from 0 to 9"),
        (lambda: 1 / 0, "raised ZeroDivisionError"),
    ],
)
def test_a_wrong_answer_names_the_function_and_the_pair(tmp_path, answer, fault):
    def mine(before, after):
        return answer()

    paths = write_image(tmp_path / "old.png", BEFORE), write_image(tmp_path / "new.png", AFTER)
    with pytest.raises(ItemError, match=rf"old\.png and .*new\.png, the detector .*mine {fault}"):
        streetdiff.compare(*paths, detector=mine, vlm="none")


@pytest.mark.parametrize("name", ["my_model.py:predict", "my_model:predict"])
def test_editing_the_file_makes_its_results_stale(cli, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_model", raising=False)
    table = write_dataset(tmp_path / "set", train=0, test=1)

    def f1(cut):
        (tmp_path / "my_model.py").write_text(MODEL.format(cut=cut))
        return cli("evaluate", table, "--detector", name, "--no-gate", "--out", "o", "--json").json[
            "f1"
        ]

    assert (f1(0.1), f1(9.9)) == (1, 0)


def test_a_function_is_cut_at_the_threshold_and_run_once_a_pair(tmp_path):
    table, calls = write_dataset(tmp_path, train=0, test=1), []

    def faint(before, after):
        calls.append(1)
        return (after != before).any(axis=2) * 0.3

    result = streetdiff.evaluate(table, detector=DetectorSettings(faint, gate=False), threshold=0.2)
    assert (result.f1, result.summary["pixel_ap"], len(calls)) == (1, 1, 1)
    assert result.curves["threshold"].tolist() == [0.3, 0]


def test_a_function_with_state_is_never_served_stale_results(tmp_path):
    state = {"class": 1}
    settings = DetectorSettings(lambda before, after: np.full((2, 2), state["class"]), gate=False)
    verdicts = []
    for state["class"] in (1, 0):
        verdicts.append(
            streetdiff.compare(BEFORE, AFTER, out=tmp_path, detector=settings, vlm="none").verdict
        )
    assert verdicts == ["changed", "unchanged"]


def test_a_name_that_leads_nowhere_is_refused_and_a_folder_wins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.py").write_text("")
    (tmp_path / "json:loads").mkdir()
    for name, message in {
        "absent.py:predict": "there is no file absent.py",
        "empty.py:predict": "has no function predict",
        "json:loads": "is not a trained model",
    }.items():
        with pytest.raises(InputError, match=message):
            mask_by(name)


def test_a_functions_probabilities_are_the_confidences():
    probs = np.where(MASKS["red box"], 0.875, 0.125)
    settings = DetectorSettings(lambda before, after: probs, gate=False)
    result = streetdiff.compare(BEFORE, AFTER, detector=settings, vlm="none")
    assert [found.confidence for found in result.objects] == [0.875]
