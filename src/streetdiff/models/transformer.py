"""The blocks of a vision transformer, as plain tensors.

DINOv2, OWL-ViT and SigLIP are each a stack of these between an embedding and a head. In this form
they load in a moment, and `compiler.py` can translate them with no tracing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import gelu, layer_norm, linear, scaled_dot_product_attention, silu

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "quick_gelu", "swiglu"]
Forward: TypeAlias = Callable[[Tensor], Sequence[Tensor]]
"""From images × tokens × width to the same after each of some blocks."""

QUICK_GELU = 1.702
_ACTIVATIONS: Mapping[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": gelu,
    "gelu_tanh": partial(gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * (QUICK_GELU * x).sigmoid(),
    "swiglu": lambda x: silu(x.chunk(2, dim=-1)[0]) * x.chunk(2, dim=-1)[1],
}


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Tensor
    """Outputs × inputs."""
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)

    def scaled(self, factors: Tensor) -> "Linear":
        """With each output multiplied by its factor."""
        return Linear(self.weight * factors[:, None], self.bias * factors)

    @staticmethod
    def joined(layers: Sequence["Linear"]) -> "Linear":
        """One that gives all their outputs, side by side."""
        return Linear(*map(torch.cat, zip(*((x.weight, x.bias) for x in layers), strict=True)))


@dataclass(frozen=True, eq=False)
class Norm:
    weight: Tensor
    bias: Tensor
    eps: float

    def __call__(self, inputs: Tensor) -> Tensor:
        return layer_norm(inputs, self.weight.shape, self.weight, self.bias, self.eps)


@dataclass(frozen=True, eq=False)
class Block:
    """Attention and then a feed-forward network, each after a norm and added to its input."""

    norms: tuple[Norm, Norm]
    layers: tuple[Linear, ...]
    """To queries, keys and values; from the attention; and the feed-forward network's two."""
    heads: int
    activation: Activation

    def __call__(self, tokens: Tensor) -> Tensor:
        to_attention, from_attention, widen, narrow = self.layers
        parts = to_attention(self.norms[0](tokens)).unflatten(2, (3, self.heads, -1))
        attended = scaled_dot_product_attention(*parts.permute(2, 0, 3, 1, 4))
        tokens = tokens + from_attention(attended.transpose(1, 2).flatten(2))
        return tokens + narrow(_ACTIVATIONS[self.activation](widen(self.norms[1](tokens))))


@torch.no_grad()
def through(blocks: Sequence[Block], depths: Sequence[int], tokens: Tensor) -> list[Tensor]:
    """The tokens after that many blocks, for each of `depths`."""
    kept = []
    for depth, block in enumerate(blocks, start=1):
        tokens = block(tokens)
        if depth in depths:
            kept.append(tokens)
    return kept
