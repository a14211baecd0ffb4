"""A pair compared pixel by pixel, which outlines a change more finely than patches can.

The other photograph is laid on this one, and what its edges and colours then fail to explain is the
residual. Parallax leaves one too, so it serves only where the frames nearly coincide.

The numbers here were chosen on TSUNAMI's `train` pairs, by cross-validation.
"""

import cv2
import numpy as np
import torch
from torch import Tensor

from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.masks import pixel_positions
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of

PATCH_SIDE_PX = 10
"""Of the copies that are compared. All lengths here are in their pixels."""
EDGE_SCALES_PX = 0.9, 2.5
FAINT_EDGE = 0.025
"""In log-lightness. Stronger edges all count alike, so that shade does not weaken them."""
LIGHT_REACH_PX = 10
"""A difference in colour that the unchanged surroundings share, this far out, is only the light."""
COLOUR_UNITS = np.array([5, 2.5, 2.5], np.float32)
"""Of L*, a* and b*."""
NOISE = 0.1
"""A residual well under this is as good as none."""


def pixel_evidence(own: Prediction, changed: Tensor) -> dict[str, Tensor]:
    """That a pixel is part of a change, given each patch's probability."""
    rows, columns = changed.shape
    size = columns * PATCH_SIDE_PX, rows * PATCH_SIDE_PX
    ours = resize(own.own.canvas, size)
    theirs = _aligned(resize(_sampled(own.other.canvas, own.warp.to_other), size), ours)
    log_odds, steady = (
        np.asarray(cv2.resize(layer.numpy(), size), np.float32)
        for layer in (changed.logit(eps=1e-4), (1 - changed) * own.compared)
    )
    residuals = {
        "edges": _blurred((_edges(ours) - _edges(theirs)) ** 2, 4),
        "colour": _blurred(np.log1p(_colour_gap(ours, theirs, steady)), 2),
    }
    evidence = {"patch": log_odds} | {name: np.log(x + NOISE) for name, x in residuals.items()}
    return {name: torch.from_numpy(layer) for name, layer in evidence.items()}


def _aligned(theirs: Rgb, ours: Rgb) -> Rgb:
    """The patches' flow is right to a few pixels, and optical flow takes up the rest."""
    finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    finder.setPatchSize(12)
    finder.setPatchStride(5)
    first, second = (np.clip(128 + 50 * _edges(x), 0, 255).astype(np.uint8) for x in (ours, theirs))
    steps = finder.calc(first, second, np.empty(0))
    return _sampled(theirs, pixel_positions(size_of(ours)) + np.asarray(steps, np.float32))


def _edges(image: Rgb) -> Floats:
    light = np.log(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) + np.float32(20))
    fine, coarse = (_blurred(light, scale) for scale in EDGE_SCALES_PX)
    return (fine - coarse) / (np.sqrt(_blurred((fine - coarse) ** 2, 3)) + FAINT_EDGE)


def _colour_gap(ours: Rgb, theirs: Rgb, steady: Floats) -> Floats:
    """In COLOUR_UNITS, once the `steady` pixels have shown how camera and light differ."""
    own, other = (cv2.cvtColor(x / np.float32(255), cv2.COLOR_RGB2Lab) for x in (ours, theirs))
    terms, weights = np.dstack([other / 50, np.ones_like(steady)]), steady[..., None]
    weighted = (terms * weights).reshape(-1, 4).T
    grading = np.linalg.solve(
        weighted @ terms.reshape(-1, 4) + np.eye(4, dtype=np.float32), weighted @ own.reshape(-1, 3)
    )
    gap = own - terms @ grading
    around = _blurred(steady, LIGHT_REACH_PX)[..., None] + 0.05
    gap -= _blurred(gap * weights, LIGHT_REACH_PX) / around
    return np.asarray(np.linalg.norm(gap / COLOUR_UNITS, axis=2), np.float32)


def _sampled(image: Rgb, places: Floats) -> Rgb:
    sampled = cv2.remap(image, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    return np.asarray(sampled, np.uint8)


def _blurred(layers: Floats, sigma_px: float) -> Floats:
    return np.asarray(cv2.GaussianBlur(layers, (0, 0), sigma_px), np.float32)
