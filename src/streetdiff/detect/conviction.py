"""How sure to be that a region is a lasting change, and not a trick of viewpoint or light.

The head judges patch by patch. These are the reasons for doubt that it was seen to miss on the
training pairs, each with a weight in log-odds chosen there.
"""

import cv2
import numpy as np
import torch
from scipy.special import expit, logit

from streetdiff.detect.beliefs import Belief
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.surfaces import Surface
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
