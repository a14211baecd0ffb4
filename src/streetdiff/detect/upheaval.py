"""Where much has surely changed, the rest of the street gets the benefit of the doubt.

The head was trained on streets that are mostly as they were, so it marks too little of one that
has been razed or rebuilt. The weights were chosen on the training pairs.
"""

import cv2
import numpy as np
import torch

from streetdiff.detect.beliefs import Belief
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.surfaces import Surface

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
