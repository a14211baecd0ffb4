"""The default detector's only trained part: three small networks on frozen DINOv2-small features.

head.md says what it was trained on, and how to rebuild it.
"""

from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import normalize

from streetdiff.detect.detection import MaskClass
from streetdiff.detect.evidence import CHANNELS, Patches
from streetdiff.detect.surfaces import Surface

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
