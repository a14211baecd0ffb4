"""LangSCD's matching."""

import numpy as np
import pytest

from streetdiff import DetectorSettings, compare
from streetdiff.detect.detection import SIDES, MaskClass
from streetdiff.detect.langscd import matching
from streetdiff.detect.langscd.matching import Proposal, matched, redrawn, uncovered
from streetdiff.detect.masks import DenseWarp, Region, rasterise
from streetdiff.imagery.pictures import InMemory


def columns(start, stop):
    mask = np.zeros((50, 200), bool)
    mask[:, start:stop] = True
    return mask


@pytest.fixture
def initial():
    grid = np.dstack(np.indices((50, 200), dtype=np.float32)[::-1])
    sheets = dict.fromkeys(SIDES, DenseWarp((200, 50), columns(0, 200), grid))
    return rasterise(
        [Region(columns(0, 50), MaskClass.VEGETATION, "appeared", 0.9, "after")], sheets
    )


@pytest.mark.parametrize(("overlap", "kept"), [(0.10, True), (0.20, False)])
def test_overlap_is_a_share_of_the_proposal_and_the_initial_mask_is_not_kept(
    initial, overlap, kept
):
    proposal = Proposal("after", columns(35, 135))  # 15% of it, and 30% of the initial mask.
    final = redrawn(initial, matched(initial, [proposal], overlap))
    assert np.array_equal(final.mask() == MaskClass.VEGETATION, proposal.mask & kept)


def test_a_segment_lost_from_the_before_photograph_was_removed(initial):
    final = redrawn(initial, matched(initial, [Proposal("before", columns(10, 60), "hedge")], 0.2))
    assert [(found.direction, found.label) for found in final.objects] == [("removed", "hedge")]
    assert np.array_equal(final.mask() > 0, columns(10, 60))


def test_segments_leave_the_rest_of_a_large_change_but_not_their_rims():
    rest = uncovered(columns(10, 150), [columns(14, 60), columns(63, 100)])
    assert np.array_equal(rest, columns(100, 150))
    assert np.array_equal(uncovered(columns(10, 13), [columns(50, 60)]), columns(10, 13))


def test_what_no_prompt_reached_stays_as_it_was(initial, monkeypatch):
    monkeypatch.setattr(matching, "TRACKED_PROMPTS", 0)
    blank = InMemory(np.zeros((50, 200, 3), np.uint8))
    final = matching.matched_by_tracking(initial, blank, blank, DetectorSettings())
    assert final.objects == initial.objects
    assert np.array_equal(final.mask(), initial.mask())


def test_tracking_loses_a_removed_banner_and_follows_a_window(photo):
    marked = np.zeros((563, 751), np.uint8)
    banner, window = np.s_[170:305, 125:180], np.s_[185:255, 218:245]
    marked[banner] = marked[window] = MaskClass.OBJECT
    settings = DetectorSettings(lambda before, after: marked, geometric=True)
    pair = photo("lane").path, photo("lane_banner").path
    mask = compare(*pair, detector=settings, vlm="none").mask
    assert (mask[banner] == MaskClass.OBJECT).mean() > 0.8
    assert (mask[window] == MaskClass.OBJECT).mean() < 0.1
