"""The paper's trainable backbones, RSCD and C-3PO, and the first revision of `correlation`."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout2d, interpolate, normalize, relu
from torchvision.models.segmentation.deeplabv3 import ASPP


class Rscd(nn.Module):
    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        (tokens,) = channels
        self.on_before, self.on_after = CrossAttention(tokens), CrossAttention(tokens)
        self.head = nn.Sequential(
            nn.Conv2d(2 * tokens, width, 3, padding=1), nn.ReLU(), nn.Conv2d(width, classes, 1)
        )

    def forward(self, before: Sequence[Tensor], after: Sequence[Tensor]) -> Tensor:
        (old,), (new,) = before, after
        logits: Tensor = self.head(
            torch.cat([self.on_before(old, new), self.on_after(new, old)], 1)
        )
        return logits


class CrossAttention(nn.Module):
    """Queries come from one photograph, and keys and values from the other."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = nn.MultiheadAttention(width, num_heads=1, batch_first=True)
        self.perceptron = nn.Sequential(
            nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        tokens, others = own.flatten(2).mT, other.flatten(2).mT
        tokens = self.norms[0](
            tokens + self.attention(tokens, others, others, need_weights=False)[0]
        )
        mixed: Tensor = self.norms[1](tokens + self.perceptron(tokens))
        return mixed.mT.reshape(own.shape)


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


DEPTHS = (3, 6, 9, 12)
PIXELS_PER_PATCH = 4
"""Along each side, in the small copy of the photograph that sharpens the outlines."""
REACHES = (0, 1, 4)
"""In patches: how far away the best match may be."""
SHARPNESS = 30.0
"""Turns cosines into the weights with which nearby patches stand in for the match."""
DILATIONS = (1, 2, 4)
FINE_CHANNELS = 16
DROPPED = 0.5
"""In training, this share of DINOv2's channels is hidden, and so is the order of this share of the
pairs. Without that, a few dozen pairs are learned by heart within a hundred steps."""


class FirstCorrelation(nn.Module):
    """What release 0.1 trained. It stays so that those models open, and can be fine-tuned."""

    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        colours, *depths = channels
        self.project = nn.Conv2d(sum(depths), width, 1)
        self.forget = nn.Dropout2d(0.1)
        self.likeness = nn.BatchNorm2d(2 * len(REACHES) * len(depths))
        self.merge = block(4 * width + self.likeness.num_features, width, size=1)
        self.context = nn.ModuleList(block(width, width, dilation=d) for d in DILATIONS)
        self.spread = nn.Sequential(nn.Conv2d(width, 4 * FINE_CHANNELS, 1), nn.PixelShuffle(2))
        self.edges = block(colours, FINE_CHANNELS // 2)
        self.outline = nn.Sequential(
            block(2 * FINE_CHANNELS, FINE_CHANNELS),
            block(FINE_CHANNELS, FINE_CHANNELS, dilation=2),
            nn.Conv2d(FINE_CHANNELS, classes, 1),
        )
        self.coarse = nn.Conv2d(width, classes, 1)

    def forward(self, before: Sequence[Tensor], after: Sequence[Tensor]) -> Tensor:
        (old_pixels, *old_depths), (new_pixels, *new_depths) = before, after
        likeness, to_old, to_new = _matches(old_depths, new_depths)
        both = torch.cat([torch.cat(old_depths, 1), torch.cat(new_depths, 1)])
        kept = dropout2d(both.new_ones(len(likeness), both.shape[1], 1, 1), DROPPED, self.training)
        old, new = self.project(both * kept.repeat(2, 1, 1, 1)).relu().chunk(2)
        ordered = dropout2d(torch.ones_like(kept[:, :1]), DROPPED, self.training) > 0
        unmatched = (new - _gathered(old, to_old)).abs() + (old - _gathered(new, to_new)).abs()
        compared = torch.cat(
            [old + new, (new - old).abs(), unmatched, (new - old) * ordered], dim=1
        )
        features = self.merge(torch.cat([self.forget(compared), self.likeness(likeness)], dim=1))
        for block in self.context:
            features = features + block(features)
        size = new_pixels.shape[2:]
        guide = interpolate(self.spread(features), size, mode="bilinear")
        edges = self.edges(torch.cat([old_pixels, new_pixels])).chunk(2)
        detail = self.outline(torch.cat([guide, *edges], dim=1))
        logits: Tensor = interpolate(self.coarse(features), size, mode="bilinear") + detail
        return logits


@torch.no_grad()
def _matches(old: Sequence[Tensor], new: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Maps of the best cosine within each reach, and the soft matches of new to old and back."""
    batch, _, rows, columns = new[0].shape
    window, distance = _window(rows, columns, new[0].device)
    window = window.expand(batch, -1, -1)
    nearby = []
    for first, second in zip(old, new, strict=True):
        cosines = normalize(second.flatten(2).mT, dim=2) @ normalize(first.flatten(2).mT, dim=2).mT
        nearby.append(torch.stack([cosines.gather(2, window), cosines.mT.gather(2, window)]))
    scores = torch.stack(nearby)
    best = torch.stack([scores[..., distance <= reach].amax(dim=-1) for reach in REACHES])
    weights = (SHARPNESS * scores.float().mean(dim=0)).softmax(dim=-1).to(scores.dtype)
    to_old, to_new = (torch.zeros_like(cosines).scatter_add_(2, window, way) for way in weights)
    return best.reshape(-1, batch, rows, columns).transpose(0, 1), to_old, to_new


def _window(rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each patch, the numbers of those within the longest reach; and how far each one is."""
    steps = torch.arange(-REACHES[-1], REACHES[-1] + 1, device=device)
    down, across = torch.cartesian_prod(steps, steps).T
    row = (torch.arange(rows, device=device)[:, None, None] + down).clamp(0, rows - 1)
    column = (torch.arange(columns, device=device)[:, None] + across).clamp(0, columns - 1)
    return (row * columns + column).flatten(0, 1), torch.maximum(down.abs(), across.abs())


def _gathered(features: Tensor, weights: Tensor) -> Tensor:
    return (weights @ features.flatten(2).mT).mT.reshape(features.shape)


def block(inputs: int, outputs: int, *, size: int = 3, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, 1, size // 2 * dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())
