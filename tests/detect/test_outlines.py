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


def outline(segment, source="box", sky_rows=0, mast=np.s_[:0], suspected=SUSPECTED):
    box = np.divide(suspected, (600, 400, 600, 400))
    cover = coverage(box[None], (40, 60))[0]
    suspect = Suspect("after", box, box, {"after": cover}, cover, source, np.zeros(1))
    canvas, sky = np.full((400, 600, 3), 200, np.uint8), np.zeros((40, 60))
    canvas[mast], sky[:sky_rows] = 50, 1
    features = ImageFeatures((600, 400), canvas, None, None, None)
    own = SimpleNamespace(side="after", own=features, surface=lambda surface: sky)
    segmenter = SimpleNamespace(in_boxes=lambda boxes: [[Segment(segment, 0.9)] for _ in boxes])
    (mask,) = outlines([suspect], own, segmenter)
    return np.array(bounding_box(mask))


def test_a_segment_that_fills_its_box_is_the_outline_less_its_specks():
    house = filled(100, 100, 300, 300) | filled(304, 304, 308, 308)
    for source in ("box", "region"):
        assert outline(house, source).tolist() == [100, 100, 300, 300]


def test_a_small_thing_is_outlined_without_the_patches_around_it():
    sign = 100, 100, 130, 130
    assert tuple(outline(filled(*sign), "region", suspected=(90, 90, 140, 140))) == sign


def test_one_pole_of_a_scaffold_is_not_its_outline():
    for source in ("box", "region"):
        assert np.abs(outline(filled(150, 90, 160, 310), source) - SUSPECTED).max() < 3


def test_a_segment_that_spills_down_the_street_is_cut_at_its_box():
    assert outline(filled(100, 100, 600, 300))[2] < 320


def test_plain_sky_is_in_no_outline_but_a_mast_against_it_is():
    whole = filled(100, 100, 300, 300)
    for source in ("box", "temporary"):
        assert outline(whole, source, sky_rows=20).tolist() == [100, 200, 300, 300]
        assert abs(outline(whole, source, sky_rows=20, mast=np.s_[130:, 200:203])[1] - 130) < 5
