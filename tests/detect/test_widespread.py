"""What else is marked where a street changed throughout."""

import numpy as np
import pytest
import torch

from streetdiff.detect.default.widespread import count_evidence, with_remainder
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.masks import Region


def test_the_fringe_of_a_thing_is_part_of_it_and_a_piece_apart_is_another(detector, photo):
    predictions = detector.predict(photo("offices"), photo("offices"))
    features = predictions["after"].own
    thing, fringe, apart = torch.zeros(3, *features.patches.shape)
    thing[10:16, 12:20], fringe[10:16, 20:23], apart[10:14, 28:32] = 1, 1, 1
    mask, fringe_mask = (features.on_canvas(one) > 0.35 for one in (thing, fringe))
    found = Region(mask, MaskClass.OBJECT, "removed", 0.9, "before", kind="scaffolding")

    regions = with_remainder(predictions, thing + fringe + apart, [found])
    whole, other = (one for one in regions if one.mask_class == MaskClass.OBJECT)
    assert (whole.kind, other.kind) == ("scaffolding", None)
    assert np.mean(whole.mask[fringe_mask]) > 0.8


def test_a_scrap_is_marked_only_where_it_touches_a_thing(detector, photo):
    predictions = detector.predict(photo("offices"), photo("offices"))
    features = predictions["after"].own
    thing, touching, apart = torch.zeros(3, *features.patches.shape)
    thing[10:16, 12:20], touching[12, 20], apart[12, 30] = 1, 1, 1
    mask, scrap = (features.on_canvas(one) > 0.35 for one in (thing, touching))
    found = Region(mask, MaskClass.OBJECT, "appeared", 0.9, "after")

    (whole,) = with_remainder(predictions, thing + touching + apart, [found])
    assert whole.mask[scrap].all()
    assert not whole.mask[features.on_canvas(apart) > 0].any()


def test_changes_are_counted_by_their_confidence_and_a_lone_one_is_no_evidence():
    counts = [count_evidence(torch.tensor(x))["changes"] for x in ([], [0.9], [0.9, 0.8, 0.3])]
    assert counts == pytest.approx([0, 0, np.log(2)])
