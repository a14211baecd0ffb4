"""Which part of a region keeps the head's outline, given segments that are known."""

import numpy as np

from streetdiff.detect.default.outlines import outlined
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.masks import Region, bounding_box
from streetdiff.models.sam2 import Segment


def filled(left, top, right, bottom):
    mask = np.zeros((400, 600), bool)
    mask[top:bottom, left:right] = True
    return mask


HOUSE = filled(100, 100, 300, 300)


class FindsTheHouse:
    def in_boxes(self, prompts):
        return [[Segment(HOUSE, 0.9)] for _ in prompts]

    at_points = in_boxes


def boxes(mask, mask_class=MaskClass.OBJECT):
    region = Region(mask, mask_class, "appeared", 0.9, "after")
    things = outlined([region], FindsTheHouse(), mask.astype(np.float32))
    return [bounding_box(thing.mask) for thing in things]


def test_a_rim_around_a_segment_is_dropped():
    assert boxes(filled(88, 88, 312, 312)) == [(100, 100, 300, 300)]


def test_a_second_thing_that_no_segment_covers_is_kept():
    shed = filled(300, 240, 400, 300)
    assert boxes(HOUSE | shed) == [(100, 100, 300, 300), (308, 240, 400, 300)]


def test_foliage_keeps_its_rough_outline():
    assert boxes(filled(88, 88, 312, 312), MaskClass.VEGETATION) == [(88, 88, 312, 312)]
