"""The default detector's only trained part: three small networks on frozen DINOv2-small features.

head.md says what it was trained on, and how to rebuild it.
"""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import cv2
import numpy as np
import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import normalize

from streetdiff.detect.default.features import CHANNELS, Evidence, Look, Patches
from streetdiff.detect.default.flow import Flow
from streetdiff.detect.detection import MaskClass, Side, Surface
from streetdiff.detect.masks import DenseWarp, pixel_positions
from streetdiff.imagery.pixels import size_of

DEPTHS = (4, 8, 12)
FEATURE_WIDTH = 384

CLASSES = (MaskClass.UNCHANGED, MaskClass.OBJECT, MaskClass.VEGETATION, MaskClass.TRANSIENT)
"""The change network's outputs. One more says whether the changed thing is in this photograph."""


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        stacked = len(DEPTHS) * FEATURE_WIDTH
        self.descriptor = nn.Linear(stacked, 128)
        self.surface = nn.Sequential(
            nn.Conv2d(stacked, 32, 1), nn.GELU(), nn.Conv2d(32, len(Surface), 3, padding=1)
        )
        self.change = nn.Sequential(
            nn.Conv2d(CHANNELS, 40, 1),
            *(_Residual(40, dilation) for dilation in (1, 2, 4, 1)),
            nn.GELU(),
            nn.Conv2d(40, len(CLASSES) + 1, 1),
        )

    @classmethod
    def load(cls, path: Path) -> Self:
        head = cls()
        head.load_state_dict(load_file(path))
        return head.eval().requires_grad_(False)

    def describe(self, features: torch.Tensor) -> torch.Tensor:
        """From rows × columns × DEPTHS × FEATURE_WIDTH, a unit descriptor for each patch."""
        return normalize(self.descriptor(features.flatten(2).flatten(0, 1)), dim=1)

    def surface_logits(self, features: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.surface(features.flatten(2).permute(2, 0, 1))
        return logits

    def patches(self, features: torch.Tensor) -> Patches:
        middle, last = (normalize(features[:, :, depth].flatten(0, 1), dim=1) for depth in (1, 2))
        surfaces = self.surface_logits(features).softmax(dim=0)
        return Patches((self.describe(features), middle, last), surfaces)


class _Residual(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.GELU(),
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation),
            nn.GELU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        summed: torch.Tensor = maps + self.branch(maps)
        return summed


@dataclass(frozen=True)
class Belief:
    """About one photograph. Maps are on its patch grid."""

    side: Side
    look: Look
    other: Look
    evidence: Evidence
    odds: torch.Tensor
    """CLASSES × rows × columns, as probabilities."""
    holds: torch.Tensor
    """The probability that the changed thing is in this photograph."""
    other_holds: torch.Tensor
    """That it is in the other. Both are high where one thing has replaced another."""
    likeness_anywhere: torch.Tensor
    """The lesser of the two photographs' best cosines, wherever in the other they are found."""

    @property
    def flow(self) -> Flow:
        return self.evidence.flow

    def of(self, mask_class: MaskClass) -> torch.Tensor:
        return self.odds[CLASSES.index(mask_class)]

    @property
    def changed(self) -> torch.Tensor:
        return 1 - self.of(MaskClass.UNCHANGED)

    def in_both(self, surface: Surface) -> torch.Tensor:
        """The probability that both photographs have this surface here."""
        theirs = self.flow.pull(self.other.patches.surfaces[[surface]])[0]
        return torch.minimum(self.look.patches.surfaces[surface], theirs)

    @cached_property
    def sheet(self) -> DenseWarp:
        # The affine part is carried on exactly; only the bend is held level past the outer patches.
        flow, look = self.flow, self.look
        pixels = pixel_positions(size_of(look.canvas))
        on_grid = cv2.transform(pixels, cv2.invertAffineTransform(look.grid_to_canvas))
        target = cv2.transform(on_grid, flow.affine.numpy().T) + look.on_canvas(flow.bend)
        to_other = np.asarray(cv2.transform(target, self.other.grid_to_canvas), np.float32)
        in_view = _inside(on_grid, look.patches.shape) & _inside(target, flow.target_shape)
        return DenseWarp(look.size, in_view, to_other)


def believe(
    head: Head, looks: tuple[Look, Look], evidence: tuple[Evidence, Evidence]
) -> dict[Side, Belief]:
    logits = [head.change(seen.channels) for seen in evidence]

    def about(side: Side, own: int) -> Belief:
        flow = evidence[own].flow
        theirs = flow.pull(logits[1 - own])
        odds = ((logits[own][:-1] + theirs[:-1]) / 2).softmax(dim=0)
        holds = logits[own][-1].sigmoid(), theirs[-1].sigmoid()
        anywhere = flow.pull(evidence[1 - own].likeness_anywhere[None])[0]
        anywhere = anywhere.minimum(evidence[own].likeness_anywhere)
        return Belief(side, looks[own], looks[1 - own], evidence[own], odds, *holds, anywhere)

    return {"before": about("before", 0), "after": about("after", 1)}


def _inside(positions: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    # Half a patch of slack, which is as well as the flow is known, keeps slivers off the edges.
    return np.asarray(cv2.inRange(positions, (-1, -1), shape[::-1]) > 0)
