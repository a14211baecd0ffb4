import cv2
import numpy as np
import pytest

from streetdiff.imagery.keypoints import find_keypoints, mutual_matches


@pytest.fixture(scope="module")
def blobs():
    noise = np.random.default_rng(0).integers(256, size=(24, 32, 3), dtype=np.uint8)
    return cv2.resize(noise, (480, 360), interpolation=cv2.INTER_CUBIC)


def test_matches_give_a_known_shift_in_the_pixels_of_images_searched_smaller(blobs):
    first = find_keypoints(blobs[:300, :400], longest_side=200)
    second = find_keypoints(blobs[20:320, 60:460], longest_side=200)
    ours, theirs = mutual_matches(first.descriptors, second.descriptors)
    shifts = first.positions[ours] - second.positions[theirs]
    assert len(shifts) > 50
    assert np.median(shifts, axis=0) == pytest.approx([60, 20], abs=0.1)


def test_a_small_mask_is_stretched_over_the_image(blobs):
    found = find_keypoints(blobs, within=np.array([[False, True]]))
    assert 239 < found.positions[:, 0].min() < 260


def test_a_blank_image_has_no_keypoints_and_no_matches(blobs):
    blank = find_keypoints(np.zeros((64, 64), np.uint8))
    ours, theirs = mutual_matches(blank.descriptors, find_keypoints(blobs).descriptors)
    assert (len(blank), len(ours), len(theirs)) == (0, 0, 0)
