from dataclasses import astuple

import numpy as np
import pytest

from streetdiff.imagery.pixels import image_statistics


def test_half_black_half_white_matches_a_hand_calculation():
    pixels = np.zeros((50, 100, 3), np.uint8)
    pixels[:, 50:] = 255
    # The patch carries black 7 columns into the white, and the edge is 2 columns wide.
    expected = (0.43, 0.5, 0, 0.5, 0.02, 0.5)
    assert astuple(image_statistics(pixels)) == pytest.approx(expected, abs=1e-5)


def test_pure_red_is_saturated_and_has_no_haze():
    red = image_statistics(np.full((20, 20, 3), (255, 0, 0), np.uint8))
    assert (red.saturation, red.dark_channel) == pytest.approx((1, 0), abs=1e-5)
    assert red.luminance == pytest.approx(0.299, abs=1e-3)
