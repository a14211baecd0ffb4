"""Masks: of the changes that were found, and of the people, vehicles and foliage that differ."""

from collections.abc import Iterator, Sequence

import cv2
import numpy as np
from torch import Tensor

from streetdiff.detect.boxes import outline_in, tidied
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.things import MOVERS, coverage
from streetdiff.detect.detection import Direction, MaskClass, Surface
from streetdiff.detect.kinds import LABELS
from streetdiff.detect.masks import Region, area, distances_from, pieces, share_in
from streetdiff.imagery.pixels import Mask, size_of
from streetdiff.models.sam2 import Segment, Segmenter

MIN_REGION_FIT = 0.7
"""A region that no segment fits so well is a heap, and no one thing."""
MIN_SHARE = 0.002
"""Of the frame: about two patches."""
MIN_CONTRAST = 15
"""In grey levels, of a dark line against the sky."""
MIN_CHANGED = 0.35
"""The patch's probability that gives the best F1 on TSUNAMI's `train` pairs. Pixels use it too."""


def outlines(
    suspects: Sequence[Suspect], own: Prediction, segmenter: Segmenter, within: Mask | bool = True
) -> list[Mask]:
    """On the canvas: SAM2's segment where it fits, and otherwise the part that differs.

    None holds plain sky or reaches outside `within`, unless that would leave nothing of it.
    """
    size, allowed = size_of(own.own.canvas), ~_plain_sky(own) & within
    boxes = np.array([one.box for one in suspects]) * np.tile(size, 2)
    found = []
    for suspect, readings in zip(suspects, segmenter.in_boxes(boxes), strict=True):
        if suspect.source == "box":
            mask = outline_in(suspect.box, readings)
        else:
            cover = suspect.covers[own.side]
            mask = _thing_in(own.own.on_canvas(cover) > 0.4, readings, size[0] / cover.shape[1])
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


def _thing_in(region: Mask, readings: Sequence[Segment], patch_px: float) -> Mask:
    """The best segment that fits the region, or else the region itself.

    A thing alters the patches beside it too, so a rim of one patch is no misfit.
    """
    fitting = []
    for reading in readings:
        mask = tidied(reading)
        with_rim = distances_from(mask) <= patch_px
        if (fit := share_in(mask | region, with_rim & region)) > MIN_REGION_FIT:
            fitting.append((fit + reading.quality, mask))
    return max(fitting, key=lambda one: one[0])[1] if fitting else region


def _plain_sky(own: Prediction) -> Mask:
    """On the canvas. A crane's patches count as sky, but they have edges."""
    grey = cv2.cvtColor(own.own.canvas, cv2.COLOR_RGB2GRAY)
    lines = cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, np.ones((7, 7))) > MIN_CONTRAST
    near_lines = cv2.dilate(lines.astype(np.uint8), np.ones((7, 7))) > 0
    return (own.own.on_canvas(own.surface(Surface.SKY)) > 0.5) & ~near_lines
