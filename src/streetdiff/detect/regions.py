"""From beliefs about patches to regions that each hold one changed thing."""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np
import torch
from scipy.special import logit
from torch.nn.functional import avg_pool2d

from streetdiff.detect.beliefs import Belief
from streetdiff.detect.conviction import conviction
from streetdiff.detect.detection import UNSORTED, Direction, Labels, MaskClass, Side
from streetdiff.detect.head import CLASSES
from streetdiff.detect.painting import Region
from streetdiff.detect.surfaces import Surface
from streetdiff.detect.upheaval import upheaval, weighed
from streetdiff.imagery.pixels import Mask

EXTENT = 0.35
"""The probability of change down to which a region extends."""
ALARM = 0.55
"""The conviction that makes a region a lasting change."""
NOTED = 0.5
"""The peak probability at which plants, people and vehicles are marked. They raise no alarm."""
LENIENCE = 7
"""In log-odds: how far both bars drop in a street in full upheaval."""
MIN_SHARE = 0.001
"""Of the frame. Anything smaller is under two patches."""

SEASONAL_LIKENESS = 0.8
"""Plants in one season match better than this on the training pairs, and across seasons worse."""


def candidates(beliefs: Mapping[Side, Belief]) -> list[Region]:
    """The regions that the head believes changed, each on the photograph that shows the thing."""
    found = {side: [*_believed(belief, 0)] for side, belief in beliefs.items()}
    kinds = {region.mask_class for own in found.values() for region in own}
    if degree := upheaval(beliefs["after"], alarmed=MaskClass.OBJECT in kinds):
        found = {side: [*_believed(belief, degree)] for side, belief in beliefs.items()}
    replaced = np.zeros_like(beliefs["after"].sheet.in_view)
    for region in found["after"]:
        replaced |= region.mask & (region.direction == "altered")
    replaced = beliefs["before"].sheet.pull(replaced)
    gone = [old for old in found["before"] if replaced[old.mask].mean() < 0.7]
    return [*found["after"], *gone, *_seasonal(beliefs["after"])]


def sorted_out(marked: Labels, beliefs: Mapping[Side, Belief]) -> list[Region]:
    """Another model's mask on the after canvas, split by class and into things."""
    after = beliefs["after"]
    classes = np.where(marked == UNSORTED, _classes(after), marked)
    changed, holds, other_holds = map(
        after.look.on_canvas, (after.changed, after.holds, after.other_holds)
    )
    regions = []
    for mask_class in CLASSES[1:]:
        for mask in _pieces(classes == mask_class, min_share=0):
            direction = _direction(holds[mask].mean(), other_holds[mask].mean())
            confidence = float(changed[mask].max())
            regions.append(Region(mask, mask_class, direction, confidence, drawn_on="after"))
    return regions


def _believed(belief: Belief, degree: float) -> Iterator[Region]:
    """`degree` is that of the street's upheaval."""
    changed, extent, holds, other_holds = map(
        belief.look.on_canvas,
        (belief.changed, weighed(belief, degree), belief.holds, belief.other_holds),
    )
    own = (extent > EXTENT) & belief.sheet.in_view & ((holds > 0.5) | (holds >= other_holds))
    if not own.any():
        return
    classes = _classes(belief, degree)
    for mask_class in CLASSES[1:]:
        for mask in _pieces(own & (classes == mask_class), MIN_SHARE):
            lasting = mask_class == MaskClass.OBJECT
            confidence = conviction(mask, belief) if lasting else float(changed[mask].max())
            if logit(confidence) + degree * LENIENCE > logit(ALARM if lasting else NOTED):
                direction: Direction = "altered" if other_holds[mask].mean() > 0.5 else "appeared"
                direction = "removed" if belief.side == "before" else direction
                yield Region(mask, mask_class, direction, confidence, belief.side)


def _seasonal(after: Belief) -> Iterator[Region]:
    """Plants that still stand but look different. The head was trained to see past this."""
    plants = after.in_both(Surface.PLANT)
    local = avg_pool2d(torch.stack([plants * after.evidence.likeness, plants]), 5, 1, 2)
    likeness = after.look.on_canvas(local[0] / local[1].clamp(min=1e-6))
    unlike = (after.look.on_canvas(plants) > 0.5) & (likeness < SEASONAL_LIKENESS)
    for mask in _pieces(unlike & after.sheet.in_view, 10 * MIN_SHARE):
        confidence = np.interp(likeness[mask].mean(), (0.6, SEASONAL_LIKENESS), (1, 0.5))
        yield Region(mask, MaskClass.VEGETATION, "altered", float(confidence), "after")


def _classes(belief: Belief, degree: float = 0) -> Labels:
    """At each pixel, the class that a change there would have."""
    odds = belief.odds[1:] / belief.odds[1:].sum(dim=0)
    odds[0] *= 4**degree  # Weeds on a cleared lot are part of the demolition.
    likeliest = belief.look.on_canvas(odds.permute(1, 2, 0)).argmax(axis=2)
    return np.asarray(np.take(CLASSES[1:], likeliest), np.uint8)


def _direction(after_holds: float, before_holds: float) -> Direction:
    if min(after_holds, before_holds) > 0.5:
        return "altered"
    return "appeared" if after_holds >= before_holds else "removed"


def _pieces(mask: Mask, min_share: float) -> Iterator[Mask]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    for label in range(1, count):
        if stats[label, cv2.CC_STAT_AREA] > min_share * mask.size:
            yield labels == label
