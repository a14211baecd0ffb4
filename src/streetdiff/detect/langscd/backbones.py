"""The trainable networks of LangSCD's paper: RSCD, C-3PO and a ChangeCLIP-style baseline.

Each turns the feature maps of two photographs into logits of change.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    cosine_similarity,
    interpolate,
    normalize,
    relu,
)
from torchvision.models.segmentation.deeplabv3 import ASPP
from torchvision.ops import Conv2dNormActivation, SqueezeExcitation

from streetdiff.detect.langscd.config import Language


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


SIGLIP_DEPTHS = 3
"""Of SigLIP's blocks that are read. The map in the space of phrases makes a fourth stage."""
PROMPTS = 2
"""The background and the caption."""
HEADS = 4


class ChangeClip(nn.Module):
    """On frozen SigLIP, in place of fine-tuned CLIP.

    As in LangSCD's comparison, the caption of the change stands in for ChangeCLIP's list of
    classes. Without `language` it is the visual half alone, which `ablate` compares it with.
    """

    def __init__(
        self, channels: Sequence[int], width: int, classes: int, language: Language | None
    ) -> None:
        super().__init__()
        *earlier, aligned = channels
        self.reader = Reader(aligned, language, width) if language else None
        stages = [*earlier, aligned + (PROMPTS if language else 0)]
        self.stages = nn.ModuleList(Compensation(stage, width) for stage in stages)
        self.fuse = Conv2dNormActivation(3 * width * len(stages), width, 1)
        self.attend = nn.TransformerEncoderLayer(width, HEADS, 2 * width, 0.0, batch_first=True)
        self.head = nn.Sequential(
            Conv2dNormActivation(width, width),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            Conv2dNormActivation(width, width // 2),
            nn.Conv2d(width // 2, classes, 1),
        )

    def forward(
        self, before: Sequence[Tensor], after: Sequence[Tensor], prompts: Sequence[Tensor]
    ) -> Tensor:
        old, new = list(before), list(after)
        gains: Tensor | float = 1.0
        if self.reader:
            text = torch.stack(list(prompts))
            old[-1], old_gains = self.reader(old[-1], text)
            new[-1], new_gains = self.reader(new[-1], text)
            gains = old_gains + new_gains
        merged = [stage(*maps) for stage, *maps in zip(self.stages, old, new, strict=True)]
        fused = self.fuse(torch.cat(merged, dim=1))
        attended = self.attend(fused.flatten(2).mT).mT.reshape(fused.shape)
        logits: Tensor = self.head(attended * gains)
        return logits


class Reader(nn.Module):
    """Adapts the prompts to one photograph, and scores each of its patches against them."""

    def __init__(self, channels: int, language: Language, decoder_width: int) -> None:
        super().__init__()
        width = language.width
        self.text_in, self.image_in = (
            nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, width)) for _ in range(2)
        )
        layer = nn.TransformerDecoderLayer(width, HEADS, 4 * width, 0.0, batch_first=True)
        self.context = nn.TransformerDecoder(layer, language.layers)
        self.text_out = nn.Linear(width, channels)
        # At first the prompts are SigLIP's own.
        self.gate = nn.Parameter(torch.full((channels,), 1e-4))
        self.standardise = nn.BatchNorm2d(PROMPTS)
        self.gains = nn.Sequential(nn.Linear(PROMPTS * width, decoder_width), nn.Sigmoid())

    def forward(self, aligned: Tensor, prompts: Tensor) -> tuple[Tensor, Tensor]:
        """The map with its scores as further channels, and a gain for each of the decoder's."""
        context = self.context(self.text_in(prompts), self.image_in(aligned.flatten(2).mT))
        adapted = normalize(prompts + self.gate * self.text_out(context), dim=2)
        scores = self.standardise(torch.einsum("bcyx,bpc->bpyx", aligned, adapted))
        return torch.cat([aligned, scores], dim=1), self.gains(context.flatten(1))[..., None, None]


class Compensation(nn.Module):
    """Differential feature compensation: both photographs, the same weighted by how far they
    differ, and their difference, under channel attention."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.both = Conv2dNormActivation(2 * channels, width, 1)
        self.difference = Conv2dNormActivation(channels, width, 1)
        self.attention = SqueezeExcitation(3 * width, width // 2)

    def forward(self, old: Tensor, new: Tensor) -> Tensor:
        both = self.both(torch.cat([old, new], dim=1))
        distance = (1 - cosine_similarity(old, new)).sigmoid()[:, None]
        parts = [both, both * distance, self.difference((new - old).abs())]
        weighted: Tensor = self.attention(torch.cat(parts, dim=1))
        return weighted
