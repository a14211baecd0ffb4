"""Which outline a change gets, given segments that are known."""

from types import SimpleNamespace

import numpy as np

from streetdiff.detect.default.features import ImageFeatures
from streetdiff.detect.default.outlines import outlines
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.things import coverage
from streetdiff.detect.masks import bounding_box
from streetdiff.models.sam2 import Segment

SUSPECTED = (90, 90, 310, 310)


def filled(left, top, right, bottom):
    mask = np.zeros((400, 600), bool)
    mask[top:bottom, left:right] = True
    return mask


def outline(segment, source="box"):
    box = np.divide(SUSPECTED, (600, 400, 600, 400))
    cover = coverage(box[None], (40, 60))[0]
    suspect = Suspect("after", box, box, {"after": cover}, cover, source, np.zeros(1))
    features = ImageFeatures((600, 400), np.zeros((400, 600, 3), np.uint8), None, None, None, None)
    segmenter = SimpleNamespace(in_boxes=lambda boxes: [[Segment(segment, 0.9)] for _ in boxes])
    (mask,) = outlines([suspect], SimpleNamespace(side="after", own=features), segmenter)
    return np.array(bounding_box(mask))


def test_a_segment_that_fills_its_box_is_the_outline_less_its_specks():
    house = filled(100, 100, 300, 300) | filled(304, 304, 308, 308)
    for source in ("box", "region"):
        assert outline(house, source).tolist() == [100, 100, 300, 300]


def test_one_pole_of_a_scaffold_is_not_its_outline():
    for source in ("box", "region"):
        assert np.abs(outline(filled(150, 90, 160, 310), source) - SUSPECTED).max() < 3


def test_a_segment_that_spills_down_the_street_is_cut_at_its_box():
    assert outline(filled(100, 100, 600, 300))[2] < 320
