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
LIKELY = 0.35
ONE_THING = 0.08
"""One region of up to this share of the frame is a single new thing, and no sign of upheaval."""
BESIDES = (0.01, 0.03)
"""As the share that changed besides it rises through this range, the benefit comes in."""
WIDESPREAD = 0.06
"""A share that is change, however doubtful each of its regions is."""


def upheaval(after: Belief, *, alarmed: bool) -> float:
    """From 0 to 1. `alarmed` says whether some region is convincing by itself."""
    in_view = after.flow.margin > 0
    lasting, plants = (
        in_view * after.of(kind) for kind in (MaskClass.OBJECT, MaskClass.VEGETATION)
    )
    if not alarmed and (lasting > LIKELY).float().mean() < WIDESPREAD:
        return 0
    likely = (lasting + plants > LIKELY).numpy().astype(np.uint8)
    shares = cv2.connectedComponentsWithStats(likely)[2][1:, cv2.CC_STAT_AREA] / likely.size
    besides = shares.sum() - min(shares.max(initial=0), ONE_THING)
    return float(np.interp(besides, BESIDES, (0, 1)))


def weighed(belief: Belief, upheaval: float) -> torch.Tensor:
    """The probability that each patch changed, with the benefit that it is due."""
    open_space = 30 * belief.in_both(Surface.SKY) + 3 * belief.in_both(Surface.GROUND)
    familiar = 8 * (belief.likeness_anywhere - 0.65)
    benefit = BENEFIT - open_space.clamp(max=2 * BENEFIT) - familiar
    return (belief.changed.logit(1e-4) + upheaval * benefit).sigmoid()
