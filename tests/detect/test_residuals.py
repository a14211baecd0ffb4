"""What the other photograph's pixels leave unexplained, in scenes whose truth is known."""

import cv2
import numpy as np
import pytest
import torch

from streetdiff.detect.default.marks import Marks
from streetdiff.detect.default.residuals import NOISE, pixel_evidence
from streetdiff.detect.masks import iou
from streetdiff.imagery.pictures import InMemory

SPOT = np.s_[200:270, 200:290]


def residuals_on_spot(detector, before, after):
    """With no help from the patches."""
    own = detector.predict(InMemory(before), InMemory(after))["after"]
    evidence = pixel_evidence(own, torch.full(own.own.patches.shape, 0.1))
    return {
        name: cv2.resize(evidence[name].exp().numpy() - NOISE, after.shape[1::-1])[SPOT].mean()
        for name in ("edges", "colour")
    }


def test_shade_a_colour_cast_and_a_shift_leave_far_less_than_a_new_thing(detector, photo):
    lane = photo("lane").load()
    light = np.linspace(0.45, 1, lane.shape[1])[:, None] * (1, 0.9, 0.7)
    evening, patched = np.uint8(lane * light)[6:, 9:].copy(), lane.copy()
    patched[SPOT] = photo("offices").load()[SPOT]

    same, other = (residuals_on_spot(detector, evening, one) for one in (lane, patched))
    assert same["edges"] < other["edges"] / 4
    assert same["colour"] < other["colour"] / 2


def test_pixels_outline_a_thing_more_closely_than_patches(detector, photo):
    lane, truth = photo("lane").load(), np.zeros((563, 751), np.uint8)
    cv2.circle(truth, (250, 240), 45, 1, cv2.FILLED)
    speckled = np.random.default_rng(0).integers(0, 255, (70, 94, 3), np.uint8)
    after = np.where(truth[..., None], cv2.resize(speckled, (751, 563)), lane)
    predictions = detector.predict(photo("lane"), InMemory(after))
    marks = Marks(predictions, detector.changed_patches(predictions), detector.score, sam=None)

    coarse, fine = (
        iou(cv2.resize(chances, (751, 563)) > 0.35, truth > 0)
        for chances in (marks.changed["after"].numpy(), marks.changed_pixels("after"))
    )
    assert fine > max(coarse, 0.7)


def test_a_blank_pair_leaves_nothing(detector):
    grey = np.full((300, 400, 3), 90, np.uint8)
    left = residuals_on_spot(detector, grey, grey + 20)
    assert left == pytest.approx({"edges": 0, "colour": 0}, abs=0.01)
