"""From beliefs about patches to regions that each hold one changed thing.

The head judges patch by patch. These are the reasons for doubt that it was seen to miss on the
training pairs, each with a weight in log-odds chosen there.

The head was trained on streets that are mostly as they were, so it marks too little of one that
has been razed or rebuilt. The weights were chosen on the training pairs.
"""

from collections.abc import Iterator, Mapping

import cv2
import numpy as np
import torch
from scipy.special import expit, logit
from torch.nn.functional import avg_pool2d

from streetdiff.detect.default.head import CLASSES, Belief
from streetdiff.detect.detection import Direction, Labels, MaskClass, Side, Surface
from streetdiff.detect.masks import Region
from streetdiff.imagery.pixels import Mask, Rgb

CLIPPED = 235
RIM_PX = 12


def conviction(mask: Mask, belief: Belief) -> float:
    """From 0 to 1, for a region on `belief`'s canvas."""
    look, sheet = belief.look, belief.sheet
    lasting = look.on_canvas(belief.of(MaskClass.OBJECT))
    peak = lasting[mask].max()
    core = mask & (lasting >= 0.8 * peak)

    def at_core(patch_map: torch.Tensor) -> float:
        return float(look.on_canvas(patch_map)[core].mean())

    kernel = np.ones((2 * RIM_PX + 1,) * 2)
    inner = cv2.erode(sheet.in_view.astype(np.uint8), kernel, borderValue=(0,))
    doubts = (
        # Parallax moves a thing, so that the other photograph has its like somewhere else.
        10 * max(at_core(belief.evidence.likeness_anywhere) - 0.5, 0),
        # It also shows another side of one, which passes for one thing replacing another.
        1.5 * at_core(belief.other_holds),
        # And at the rim of the common view, a small error of the flow pushes a thing out of it.
        4 * (inner[core] == 0).mean(),
        # Leaves, sky and specks on the lens are not built.
        5 * max(0.6 - at_core(look.patches.surfaces[Surface.BUILT]), 0),
        # Glare looks like a thing where it is, and hides what the other photograph shows.
        3 * _clipped(look.canvas)[core].mean(),
        1.5 * sheet.pull(_clipped(belief.other.canvas))[core].mean(),
    )
    return float(expit(logit(peak.clip(1e-4, 1 - 1e-4)) - sum(doubts)))


def _clipped(canvas: Rgb) -> Mask:
    return np.asarray(cv2.inRange(canvas, (CLIPPED,) * 3, (255,) * 3) > 0)


BENEFIT = 4
"""The most that is added to the log-odds of change."""
SUSPECT = 0.1
FEW, THEIR_SHARE = 3, 0.06
"""This many regions, on up to this share of the frame, are a few new things and no upheaval."""
BESIDES = (0.005, 0.02)
"""As the share under suspicion besides them rises through this range, the benefit comes in."""
PARALLAX = (4, 7)
"""In patches. Through this range the benefit goes out, because parallax explains the suspicion."""
LIKELY, WIDESPREAD = 0.35, 0.025
"""With this probability over this share of the frame, no one region needs to be convincing."""


def upheaval(after: Belief, *, alarmed: bool) -> float:
    """From 0 to 1. `alarmed` says whether some region is convincing by itself."""
    lasting = (after.of(MaskClass.OBJECT) * (after.flow.margin > 0)).numpy()
    if not alarmed and (lasting > LIKELY).mean() < WIDESPREAD:
        return 0
    _, _, regions, _ = cv2.connectedComponentsWithStats((lasting > SUSPECT).astype(np.uint8))
    shares = regions[1:, cv2.CC_STAT_AREA] / lasting.size
    besides = shares.sum() - min(np.sort(shares)[-FEW:].sum(), THEIR_SHARE)
    steady = np.interp(after.flow.parallax, PARALLAX, (1, 0))
    return float(steady * np.interp(besides, BESIDES, (0, 1)))


def weighed(belief: Belief, upheaval: float) -> torch.Tensor:
    """The probability that each patch changed, with the benefit that it is due."""
    open_space = 30 * belief.in_both(Surface.SKY) + 3 * belief.in_both(Surface.GROUND)
    familiar = 8 * (belief.likeness_anywhere - 0.65)
    benefit = BENEFIT - open_space.clamp(max=2 * BENEFIT) - familiar
    return (belief.changed.logit(1e-4) + upheaval * benefit).sigmoid()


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


def _believed(belief: Belief, degree: float) -> Iterator[Region]:
    """`degree` is that of the street's upheaval."""
    changed, extent, holds, other_holds = map(
        belief.look.on_canvas,
        (belief.changed, weighed(belief, degree), belief.holds, belief.other_holds),
    )
    own = (extent > EXTENT) & belief.sheet.in_view & ((holds > 0.5) | (holds >= other_holds))
    if not own.any():
        return
    classes = likeliest_classes(belief, degree)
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


def likeliest_classes(belief: Belief, degree: float = 0) -> Labels:
    """At each pixel, the class that a change there would have."""
    odds = belief.odds[1:] / belief.odds[1:].sum(dim=0)
    odds[0] *= 4**degree  # Weeds on a cleared lot are part of the demolition.
    likeliest = belief.look.on_canvas(odds.permute(1, 2, 0)).argmax(axis=2)
    return np.asarray(np.take(CLASSES[1:], likeliest), np.uint8)


def _pieces(mask: Mask, min_share: float) -> Iterator[Mask]:
    count, labels, stats, _ = cv2.connectedComponentsWithStats(mask.astype(np.uint8))
    for label in range(1, count):
        if stats[label, cv2.CC_STAT_AREA] > min_share * mask.size:
            yield labels == label
