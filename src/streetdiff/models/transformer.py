"""The blocks of a vision transformer, as plain tensors.

DINOv2, OWL-ViT, SigLIP and Hiera are each a stack of these between an embedding and a head. In this
form they load in a moment, and `compiler.py` can translate them with no tracing.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import conv2d, gelu, layer_norm, linear, scaled_dot_product_attention, silu

Activation: TypeAlias = Literal["gelu", "gelu_tanh", "quick_gelu", "swiglu"]
Forward: TypeAlias = Callable[[Tensor], Sequence[Tensor]]
"""From images × tokens × width to the same after each of some blocks."""

QUICK_GELU = 1.702
POOLED = 4
"""Consecutive tokens that a pooling block makes one."""
_ACTIVATIONS: Mapping[Activation, Callable[[Tensor], Tensor]] = {
    "gelu": gelu,
    "gelu_tanh": partial(gelu, approximate="tanh"),
    "quick_gelu": lambda x: x * (QUICK_GELU * x).sigmoid(),
    "swiglu": lambda x: silu(x.chunk(2, dim=-1)[0]) * x.chunk(2, dim=-1)[1],
}


def dot_products(rows: Tensor, others: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ others.T + bias`, for large matrices.

    PyTorch multiplies float32 matrices with MKL, which takes twice as long on an AMD processor as
    oneDNN does. It gives oneDNN its convolutions.
    """
    if (rows.device.type, rows.dtype) != ("cpu", torch.float32):
        return linear(rows, others, bias)
    pixels = rows.reshape(1, -1, 1, rows.shape[-1]).permute(0, 3, 1, 2)
    sums = conv2d(pixels, others[..., None, None], bias)
    return sums.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], -1).contiguous()


@dataclass(frozen=True, eq=False)
class Linear:
    weight: Tensor
    """Outputs × inputs."""
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return dot_products(inputs, self.weight, self.bias)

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
    window: int | None = None
    """How many consecutive tokens attend to each other, if not all."""
    shortcut: Linear | None = None
    """With this the block pools, and the attention is added to this layer's output."""

    def __call__(self, tokens: Tensor) -> Tensor:
        to_attention, from_attention, widen, narrow = self.layers
        normed = self.norms[0](tokens)
        windows = normed.reshape(-1, self.window or tokens.shape[1], tokens.shape[2])
        queries, keys, values = to_attention(windows).chunk(3, dim=2)
        if self.shortcut:
            tokens, queries = _pooled(self.shortcut(normed)), _pooled(queries)
        parts = (x.unflatten(2, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values))
        attended = scaled_dot_product_attention(*parts).transpose(1, 2)
        tokens = tokens + from_attention(attended.reshape(tokens.shape))
        return tokens + narrow(_ACTIVATIONS[self.activation](widen(self.norms[1](tokens))))


def _pooled(tokens: Tensor) -> Tensor:
    return torch.amax(tokens.unflatten(1, (-1, POOLED)), dim=2)


@torch.no_grad()
def through(blocks: Sequence[Block], depths: Sequence[int], tokens: Tensor) -> list[Tensor]:
    """The tokens after that many blocks, for each of `depths`."""
    kept = []
    for depth, block in enumerate(blocks, start=1):
        tokens = block(tokens)
        if depth in depths:
            kept.append(tokens)
    return kept
