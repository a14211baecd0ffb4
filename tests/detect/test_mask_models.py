"""How another model's marks become objects, on a pair whose camera is known to have turned."""

from dataclasses import replace

import numpy as np
import pytest

from streetdiff.detect import mask_models
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.mask_models import Marks, MaskModel, PairContext
from streetdiff.detect.masks import DenseWarp, pixel_positions
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import InMemory

SIZE, TURN_PX = (100, 60), 20
"""What is at x on the before photograph is at x + 20 on the after one."""


def box(left, value=True):
    marked = np.zeros(SIZE[::-1], np.asarray(value).dtype)
    marked[10:30, left : left + 10] = value
    return marked


def context(before, after, placed):
    def warp(shift):
        return DenseWarp(
            SIZE, np.ones(SIZE[::-1], bool), pixel_positions(SIZE) + np.float32([shift, 0])
        )

    faint = np.full(SIZE[::-1], 0.01, np.float32)
    warps = {"before": warp(TURN_PX), "after": warp(-TURN_PX)}
    return PairContext(
        None, warps, (1, 0, TURN_PX, 0, 1, 0), np.ones(SIZE[::-1], np.uint8), faint, faint, faint
    )


@pytest.fixture
def detect(monkeypatch):
    monkeypatch.setattr(mask_models, "with_kinds", lambda detection, *_: detection)

    def run(threshold=None, **marked):
        marker = type("Marker", (), {"marks": lambda *_: marked})()
        picture = InMemory(np.zeros((*SIZE[::-1], 3), np.uint8))
        settings = DetectorSettings(alarm_threshold=threshold)
        return MaskModel(marker, context, settings).detect(picture, picture)

    return run


def test_a_mask_on_the_before_photograph_stays_there_and_is_carried_to_the_after_one(detect):
    found = detect(before=Marks(box(10)))
    assert (found.mask("before") == box(10)).all()
    assert (found.mask("after") == box(30)).all()


def test_a_thing_marked_on_both_photographs_is_one_object(detect):
    found = detect(before=Marks(box(10) | box(50)), after=Marks(box(31)))
    boxes = sorted((one.bbox_before[0], one.bbox[0]) for one in found.objects)
    assert boxes == [(10, 31), (50, 70)]
    assert (found.mask("after") == box(31) | box(70)).all()


def test_known_positions_reach_the_default_detectors_gate():
    def gated(before, after, placed):
        return replace(context(before, after, placed), obstacle=None if placed else "Elsewhere.")

    marker = type("Marker", (), {"marks": lambda *_: {"after": Marks(box(10, False))}})()
    model, picture = (
        MaskModel(marker, gated, DetectorSettings()),
        InMemory(np.zeros((60, 100, 3), np.uint8)),
    )
    assert model.detect(picture, picture).verdict == "cannot_tell"
    assert model.detect(picture, picture, placed=True).verdict == "unchanged"


def test_a_models_probabilities_are_the_confidences(detect):
    probs = box(10, np.float32(1)) + box(40, np.float32(0.625)) + box(70, np.float32(0.25))
    found = detect(after=Marks(probs > 0.5, probs))
    assert ([one.confidence for one in found.objects], found.confidence) == ([1, 0.625], 1)
    assert len(detect(0.7, after=Marks(probs > 0.5, probs)).objects) == 1
    quiet = detect(after=Marks(probs > 1, probs / 4))
    assert (quiet.verdict, quiet.confidence) == ("unchanged", 0.25)


@pytest.mark.parametrize(("right", "verdict"), [(43, "unchanged"), (50, "changed")])
def test_the_rim_of_a_vehicle_is_no_change_but_a_thing_beside_it_is(monkeypatch, right, verdict):
    monkeypatch.setattr(mask_models, "with_kinds", lambda detection, *_: detection)
    classes, marked = np.ones(SIZE[::-1], np.uint8), np.zeros(SIZE[::-1], bool)
    classes[10:30, 10:40], marked[8:32, 8:right] = MaskClass.TRANSIENT, True
    marker = type("Marker", (), {"marks": lambda *_: {"after": Marks(marked)}})()
    model = MaskModel(marker, lambda *a: replace(context(*a), classes=classes), DetectorSettings())
    picture = InMemory(np.zeros((*SIZE[::-1], 3), np.uint8))
    found = model.detect(picture, picture)
    assert found.verdict == verdict
    assert ((found.mask() > 0) == marked).all()
