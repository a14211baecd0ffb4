import os
import subprocess
import sys

import cv2
import numpy as np
import pytest

from streetdiff.detect.default.lettering import reworded, rewording
from streetdiff.models.ocr import Line, read_lines


def board(words, light=1.0):
    pixels = np.full((70, 190, 3), (25, 70, 150), np.uint8)
    (width, height), _ = cv2.getTextSize(words, cv2.FONT_HERSHEY_DUPLEX, 1, 2)
    corner = (190 - width) // 2, (70 + height) // 2
    cv2.putText(pixels, words, corner, cv2.FONT_HERSHEY_DUPLEX, 1, (235,) * 3, 2, cv2.LINE_AA)
    return np.uint8(pixels * light)


def lines(*texts, confidence=1.0, left=0.1):
    """One under the other."""
    return [
        Line(text, confidence, np.array([left, 0.1 + 0.3 * row, 0.9, 0.3 + 0.3 * row]))
        for row, text in enumerate(texts)
    ]


@pytest.mark.parametrize(("old", "new"), [("30", "50"), ("BAKERY", "DENTIST"), ("OPEN", "TO LET")])
def test_other_words_are_a_rewording_and_other_light_is_not(old, new):
    assert reworded(board(old), board(new, light=0.6)) > 0.5
    assert reworded(board(old), board(old, light=0.6)) == 0


def test_a_sign_behind_a_pole_is_not_reworded():
    for left in range(40, 140, 20):
        hidden = board("BAKERY")
        hidden[:, left : left + 25] = 90
        assert reworded(board("BAKERY"), hidden) < 0.1


def test_the_two_halves_of_one_word_are_not_a_rewording():
    sign = board("PHARMACY")
    halves = sign[:, :95], sign[:, 95:]
    assert all(map(read_lines, halves))
    assert reworded(*halves) == 0


@pytest.mark.parametrize("shape", [(16, 16), (16, 400), (400, 16), (1, 1)])
def test_a_crop_without_lettering_is_not_reworded(shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    assert reworded(board("BAKERY"), noise) == reworded(noise, board("BAKERY")) == 0


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (["ZONE 30"], ["ZONE 50"], 1),
        (["ZONE", "30"], ["ZONE", "50"], 1),
        (["Smith's", "BAKERY"], ["Smith's", "DENTIST"], 1),
        (["Salem-Spital"], ["OPTIK"], 1),
        (["POSTICHE"], ["FISTICHE"], 0),
        (["POSTICHE"], ["TICHE"], 0),
        (["CAFÉ"], ["cafe"], 0),
        (["120"], ["20"], 0),
        (["50"], ["SO"], 0),
        (["Zürich", "Basel"], ["Basel"], 0),
        (["A"], ["P"], 0),
    ],
)
def test_only_what_a_misreading_cannot_explain_counts(old, new, expected):
    assert rewording(lines(*old), lines(*new)) == rewording(lines(*new), lines(*old)) == expected


def test_an_unsure_or_cut_off_reading_does_not_count():
    assert rewording(lines("BAKERY"), lines("DENTIST", confidence=0.8)) == 0
    assert rewording(lines("30"), lines("50", confidence=0.95)) == 0
    assert rewording(lines("BAKERY"), lines("DENTIST", left=0)) == 0


def test_usage_reports_are_turned_off_before_onnx_runtime_loads():
    program = """
import os, sys, numpy
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
sys.meta_path.insert(0, Watch())
from streetdiff.models.ocr import read_lines
read_lines(numpy.zeros((16, 16, 3), numpy.uint8))
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("ORT_")}
    assert subprocess.check_output([sys.executable, "-c", program], env=env, text=True) == "1\n"
