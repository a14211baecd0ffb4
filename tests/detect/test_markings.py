"""Road markings, painted on a real photograph."""

import cv2
import numpy as np
import pytest

from streetdiff.detect.detection import MaskClass
from streetdiff.imagery.pictures import InMemory
from streetdiff.imagery.pixels import size_of


def with_crossing(pixels):
    """White bars across the ground ahead, and the mask of all that they span."""
    plan = np.zeros((100, 100), np.float32)
    plan[:, np.arange(100) % 22 < 12] = 0.85
    corners = np.float32([[0.36, 0.8], [0.64, 0.8], [0.76, 0.94], [0.24, 0.94]]) * size_of(pixels)
    square = np.float32([[0, 0], [100, 0], [100, 100], [0, 100]])
    warp = cv2.getPerspectiveTransform(square, np.float32(corners))
    alpha, span = (cv2.warpPerspective(x, warp, size_of(pixels)) for x in (plan, plan * 0 + 1))
    return np.uint8(pixels + alpha[..., None] * (235.0 - pixels)), span > 0.5


@pytest.mark.parametrize(("street", "left"), [("lane", 40), ("bridge", 0)])
def test_a_new_crossing_is_marked_and_named_as_paint(detector, photo, street, left):
    plain = photo(street).load()
    painted, span = with_crossing(plain)
    detection = detector.detect(InMemory(plain[:, left:].copy()), InMemory(painted))
    (found,) = detection.lasting
    assert (found.direction, found.kind) == ("appeared", "crossing")
    marked = detection.mask() == MaskClass.OBJECT
    assert (marked & span).sum() / (marked | span).sum() > 0.4


def test_a_new_crossing_is_a_lasting_change(detector, photo):
    pixels, stripes = photo("bridge").load().copy(), np.zeros((563, 751), np.uint8)
    for left in range(200, 460, 52):
        far = 330 + (left - 330) * 0.7
        cv2.fillConvexPoly(
            stripes, np.int32([(far, 470), (far + 20, 470), (left + 28, 530), (left, 530)]), 1
        )
    pixels[stripes > 0] = 215
    detection = detector.detect(photo("bridge"), InMemory(pixels))
    assert (detection.mask()[stripes > 0] == MaskClass.OBJECT).mean() > 0.7
    assert detection.lasting[0].kind == "crossing"


@pytest.mark.parametrize("left", [0, 40])
def test_a_crossing_that_stays_is_no_change(detector, photo, left):
    painted, _ = with_crossing(photo("lane").load())
    dimmed = np.uint8(painted[:, left:] * 0.7)
    assert detector.detect(InMemory(dimmed), InMemory(painted)).verdict == "unchanged"
