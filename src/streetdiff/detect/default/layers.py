"""Layers that the default detector's own networks share."""

import torch
from torch import Tensor, nn

from streetdiff.detect.default.flow import Shape
from streetdiff.detect.networks import DEPTHS, FEATURE_WIDTH

STACKED = len(DEPTHS) * FEATURE_WIDTH
"""The width of a patch's features, at all depths."""


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=dilation, dilation=dilation),
            nn.ReLU(),
            nn.Conv2d(width, width, 1),
        )

    def forward(self, maps: Tensor) -> Tensor:
        summed: Tensor = maps + self.branch(maps)
        return summed


class MapNetwork(nn.Module):
    """Dilated convolutions, told early on what the whole map holds."""

    def __init__(self, inputs: int, outputs: int, width: int = 64) -> None:
        super().__init__()
        self.local = nn.Sequential(
            nn.Conv2d(inputs, 2 * width, 1),
            nn.ReLU(),
            nn.Conv2d(2 * width, width, 1),
            *(Residual(width, dilation) for dilation in (1, 2)),
        )
        self.overall = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width))
        self.wide = nn.Sequential(
            *(Residual(width, dilation) for dilation in (4, 8, 2, 1)),
            nn.ReLU(),
            nn.Conv2d(width, outputs, 1),
        )

    def forward(self, maps: tuple[Tensor, ...], shape: Shape) -> Tensor:
        local = self.local(as_images(torch.cat(maps, dim=-1), shape))
        overall = self.overall(local.relu().mean(dim=(2, 3)))
        outputs: Tensor = self.wide(local + overall[..., None, None])
        return outputs.flatten(2).mT.float()


def as_images(maps: Tensor, shape: Shape) -> Tensor:
    """From photographs × patches × channels."""
    return torch.unflatten(maps, 1, shape).permute(0, 3, 1, 2)
