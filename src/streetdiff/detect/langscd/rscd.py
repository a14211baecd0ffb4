"""RSCD: each photograph's DINOv2 tokens attend to all of the other's."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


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
