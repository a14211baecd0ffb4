"""C-3PO: appearance, disappearance and exchange, merged at each stage of a convolutional net."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, relu
from torchvision.models.segmentation.deeplabv3 import ASPP

ATROUS_RATES = (12, 24, 36)
"""DeepLabV3's."""


class C3po(nn.Module):
    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        self.merges = nn.ModuleList(MergeInTime(stage) for stage in channels)
        self.laterals = nn.ModuleList(nn.Conv2d(stage, width, 1) for stage in channels)
        self.smoothers = nn.ModuleList(_convolution(width, width) for _ in channels)
        self.head = nn.Sequential(
            ASPP(len(channels) * width, ATROUS_RATES, width // 2),
            _convolution(width // 2, width // 2),
            nn.Conv2d(width // 2, classes, 1),
        )

    def forward(self, before: Sequence[Tensor], after: Sequence[Tensor]) -> Tensor:
        pyramid, above = [], None
        for stage in reversed(range(len(self.merges))):
            level = self.laterals[stage](self.merges[stage](before[stage], after[stage]))
            above = level if above is None else level + _resized(above, level)
            pyramid.append(_resized(self.smoothers[stage](above), after[0]))
        logits: Tensor = self.head(torch.cat(pyramid, dim=1))
        return logits


class MergeInTime(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.both, self.one_way, self.either_way = (
            nn.Conv2d(channels, channels, 3, padding=1) for _ in range(3)
        )

    def forward(self, old: Tensor, new: Tensor) -> Tensor:
        appeared, gone = self.one_way(relu(new - old)), self.one_way(relu(old - new))
        return relu(self.both(old + new) + appeared + gone + self.either_way((new - old).abs()))


def _convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()
    )


def _resized(features: Tensor, like: Tensor) -> Tensor:
    resized: Tensor = interpolate(features, like.shape[2:], mode="bilinear")
    return resized
