"""What else is marked where a street changed throughout."""

import numpy as np
import pytest
import torch

from streetdiff.detect.default.widespread import count_evidence, with_remainder
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.masks import Region, iou


def test_the_fringe_of_a_thing_is_part_of_it_and_a_piece_apart_is_another(detector, photo):
    predictions = detector.predict(photo("offices"), photo("offices"))
    features = predictions["after"].own
    thing, fringe, apart = torch.zeros(3, *features.patches.shape)
    thing[10:16, 12:20], fringe[10:16, 20:23], apart[10:14, 28:32] = 1, 1, 1
    mask, fringe_mask = (features.on_canvas(one) > 0.35 for one in (thing, fringe))
    found = Region(mask, MaskClass.OBJECT, "removed", 0.9, "before", kind="scaffolding")

    regions = with_remainder(predictions, features.on_canvas(thing + fringe + apart), [found])
    whole, other = (one for one in regions if one.mask_class == MaskClass.OBJECT)
    assert (whole.kind, other.kind) == ("scaffolding", None)
    assert np.mean(whole.mask[fringe_mask]) > 0.8


def test_a_scrap_is_marked_only_where_it_touches_a_thing(detector, photo):
    predictions = detector.predict(photo("offices"), photo("offices"))
    features = predictions["after"].own
    thing, touching, apart = torch.zeros(3, *features.patches.shape)
    thing[10:16, 12:20], touching[12, 20:22], apart[12, 30:32] = 1, 1, 1
    mask, scrap = (features.on_canvas(one) > 0.35 for one in (thing, touching))
    found = Region(mask, MaskClass.OBJECT, "appeared", 0.9, "after")

    (whole,) = with_remainder(predictions, features.on_canvas(thing + touching + apart), [found])
    assert whole.mask[scrap].all()
    assert not whole.mask[features.on_canvas(apart) > 0].any()


def test_a_thing_keeps_its_outline_though_the_patches_around_it_differ(detector, photo):
    predictions = detector.predict(photo("offices"), photo("offices"))
    features = predictions["after"].own
    thing = torch.zeros(features.patches.shape)
    thing[10:16, 12:20] = 1
    found = Region(features.on_canvas(thing) > 0.9, MaskClass.OBJECT, "appeared", 0.9, "after")

    (whole,) = with_remainder(predictions, features.on_canvas(thing) ** 0.2, [found])
    assert (whole.mask == found.mask).all()


def test_a_removed_thing_is_marked_on_the_after_photograph_where_that_differs(detector, photo):
    predictions = detector.predict(photo("offices"), photo("offices"))
    features = predictions["after"].own
    stood, differs = torch.zeros(2, *features.patches.shape)
    stood[10:16, 12:20], differs[10:16, 14:22] = 1, 1
    found = Region(features.on_canvas(stood) > 0.35, MaskClass.OBJECT, "removed", 0.9, "before")

    (whole,) = with_remainder(predictions, chances := features.on_canvas(differs), [found])
    warps = {side: one.warp for side, one in predictions.items()}
    assert iou(whole.mask_on("after", warps), chances > 0.35) > 0.9
    assert whole.mask_on("before", warps)[found.mask].all()


def test_changes_are_counted_by_their_confidence_and_a_lone_one_is_no_evidence():
    counts = [count_evidence(torch.tensor(x))["changes"] for x in ([], [0.9], [0.9, 0.8, 0.3])]
    assert counts == pytest.approx([0, 0, np.log(2)])
