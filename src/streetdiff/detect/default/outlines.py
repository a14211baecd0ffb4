"""Masks: of the changes that were found, and of the people, vehicles and foliage that differ."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from torch import Tensor

from streetdiff.detect.boxes import outline_in, tidied
from streetdiff.detect.default.predictions import Prediction, common_view
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.things import MOVERS, coverage
from streetdiff.detect.detection import Direction, MaskClass, Surface
from streetdiff.detect.kinds import LABELS
from streetdiff.detect.masks import DenseWarp, Region, area, iou, pieces
from streetdiff.imagery.pixels import Mask, size_of
from streetdiff.models.sam2 import Segmenter

MIN_REGION_IOU = 0.7
"""A region that no segment fits so well is a heap, and no one thing."""
MIN_SHARE = 0.002
"""Of the frame: about two patches."""
MIN_CONTRAST = 15
"""In grey levels, of a dark line against the sky."""
COINCIDING, WIDESPREAD = 0.86, 0.22
"""The common view and the changed share that nine in ten of TSUNAMI's `train` pairs exceed. Few of
London's have such a view, and few of the unchanged sets' such a share."""
MAX_TRAVEL = 0.5
"""In camera heights. From further apart, much differs by parallax alone."""
MIN_CHANGED = 0.35
"""The probability that gives the best F1 on those pairs."""

_PASSING = {MaskClass.TRANSIENT: Surface.MOVER, MaskClass.VEGETATION: Surface.PLANT}


def outlines(
    suspects: Sequence[Suspect], own: Prediction, segmenter: Segmenter, widespread: bool = False
) -> list[Mask]:
    """On the canvas: SAM2's segment where it fits, and otherwise the part that differs.

    None holds plain sky. Where change is widespread, none holds what is the same in both.
    """
    size, allowed = size_of(own.own.canvas), ~_plain_sky(own)
    if widespread:
        allowed &= own.own.on_canvas(suspects[0].changed) > MIN_CHANGED
    boxes = np.array([one.box for one in suspects]) * np.tile(size, 2)
    found = []
    for suspect, readings in zip(suspects, segmenter.in_boxes(boxes), strict=True):
        if suspect.source == "box":
            mask = outline_in(suspect.box, readings)
        else:
            rough = own.own.on_canvas(suspect.covers[own.side]) > 0.4
            best = max(map(tidied, readings), key=lambda one: iou(one, rough))
            mask = best if iou(best, rough) > MIN_REGION_IOU else rough
        found.append(mask & allowed if (mask & allowed).any() else mask)
    return found


def passing_things(own: Prediction, changed: Tensor) -> Iterator[Region]:
    """People, vehicles and foliage that differ. They are marked, and make no pair `changed`."""
    features, things = own.own, own.own.things
    direction: Direction = "removed" if own.side == "before" else "appeared"
    differs = features.on_canvas(changed.maximum(1 - own.of(MaskClass.UNCHANGED)) * own.compared)
    moving = features.on_canvas(own.surface(Surface.MOVER) + own.of(MaskClass.TRANSIENT)) > 0.4
    for number in things.movers(0.4):
        mask = moving & (coverage(things.boxes[[number]], moving.shape)[0] > 0)
        if area(mask) > MIN_SHARE * mask.size and (confidence := differs[mask].mean()) > 0.4:
            kind = LABELS[MOVERS[things.logits[number, MOVERS].argmax()]]
            moving = moving & ~mask
            yield Region(
                mask, MaskClass.TRANSIENT, direction, float(confidence), own.side, kind, kind
            )
    foliage = features.on_canvas(own.of(MaskClass.VEGETATION) * own.compared * (own.holds > 0.5))
    for mask in pieces(foliage > 0.5):
        if area(mask) > MIN_SHARE * mask.size:
            confidence = float(foliage[mask].max())
            yield Region(
                mask, MaskClass.VEGETATION, direction, confidence, own.side, None, "vegetation"
            )


def is_widespread(before: Prediction, after: Prediction, changed: Tensor) -> bool:
    """Whether the frames coincide and much differs, as after a flood. `changed` is the after's."""
    standing = (after.surface(Surface.BUILT) + 0.3 * after.surface(Surface.PLANT)) * after.compared
    share = (changed * standing).sum() / (standing.sum() + 1e-6)
    coincide = common_view(before, after) > COINCIDING and after.registration.travel < MAX_TRAVEL
    return coincide and bool(share > WIDESPREAD)


def remainder(
    after: Prediction, changed: Tensor, found: Sequence[Region], before: DenseWarp
) -> Iterator[Region]:
    """What else differs, where change is widespread and so does not come in separate things.

    It is lasting only if something that was found is.
    """
    features = after.own
    chances = features.on_canvas(changed * after.compared)
    free = chances > MIN_CHANGED
    for one in found:
        free &= ~(one.mask if one.drawn_on == "after" else before.move(one.mask, after.warp))
    layers = {
        mask_class: features.on_canvas(after.surface(kind).maximum(after.other_surface(kind))) > 0.5
        for mask_class, kind in _PASSING.items()
    }
    if any(one.mask_class == MaskClass.OBJECT for one in found):
        layers[MaskClass.OBJECT] = np.ones_like(free)
    holds = features.on_canvas(after.holds)
    for mask_class, layer in layers.items():
        solid = cv2.morphologyEx((free & layer).astype(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7)))
        free &= ~layer
        for mask in pieces(solid > 0):
            if area(mask) > 2 * MIN_SHARE * mask.size:
                direction: Direction = "appeared" if holds[mask].mean() > 0.5 else "removed"
                yield Region(mask, mask_class, direction, float(chances[mask].mean()), "after")


def _plain_sky(own: Prediction) -> Mask:
    """On the canvas. A crane's patches count as sky, but they have edges."""
    grey = cv2.cvtColor(own.own.canvas, cv2.COLOR_RGB2GRAY)
    lines = cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, np.ones((7, 7))) > MIN_CONTRAST
    near_lines = cv2.dilate(lines.astype(np.uint8), np.ones((7, 7))) > 0
    return (own.own.on_canvas(own.surface(Surface.SKY)) > 0.5) & ~near_lines
