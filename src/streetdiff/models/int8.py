"""Linear layers in 8-bit integers.

A transformer has a few huge channels and a few huge tokens, which would leave no steps for the
rest. So inputs and weights are both turned by a Hadamard matrix first (QuaRot, arXiv 2404.00456),
and each token has a scale of its own. Nothing is calibrated, and no input affects another.

One calibrated scale for all tokens is a little faster, but has five times the error.
"""

import platform
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

MIXED = 32
"""Channels that are mixed together before rounding. At 64 the mixing costs twice the time."""
LARGEST = 127
LARGEST_WITHOUT_VNNI = 64
"""Of a weight. Without VNNI, x86 adds two products in 16 bits, and 2 × 255 × 64 just fits."""


@cache
def hadamard(device: torch.device) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < MIXED:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]) / 2**0.5, matrix)
    return matrix.to(device)


def rounded_weights(weight: Tensor, largest: int = LARGEST) -> tuple[Tensor, Tensor]:
    """Outputs × turned inputs, in int8; and outputs × 1, the scale of each row."""
    turned = _turned(weight)
    scales = _steps(turned, largest)
    return turned.div_(scales).round_().to(torch.int8), scales


class Int8Linear(nn.Module):
    """In PyTorch. `compiler.py` builds the same for OpenVINO."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        integers, scales = rounded_weights(layer.weight.data)
        self._product = _product(integers, scales[:, 0])
        self._bias = None if layer.bias is None else layer.bias.data.float()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = _turned(inputs)
        steps = _steps(rows, LARGEST)
        # Casting rounds down, so the half makes it round to the nearest.
        outputs = self._product(rows.div_(steps).add_(128.5).to(torch.uint8)).mul_(steps)
        if self._bias is not None:
            outputs += self._bias
        return outputs.view(*inputs.shape[:-1], -1)


def convert(network: nn.Module) -> None:
    """Replace each of its linear layers that can be in int8."""
    for parent in list(network.modules()):
        for part, layer in parent.named_children():
            if isinstance(layer, nn.Linear) and layer.in_features % MIXED == 0:
                setattr(parent, part, Int8Linear(layer))


def _turned(rows: Tensor) -> Tensor:
    return (rows.float().reshape(-1, MIXED) @ hadamard(rows.device)).view(-1, rows.shape[-1])


def _steps(rows: Tensor, largest: int) -> Tensor:
    reach = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    return reach.clamp(min=1e-12) / largest


def _product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """From rows of uint8, with zero at 128, to their products with the scaled weights."""
    if weight.device.type == "cpu" and has_vnni():
        return _onednn_product(weight, scales)
    # The same sums, no faster than float32, so that a study keeps its instrument anywhere.
    return lambda rows: linear(rows.float() - 128, weight.float()) * scales


@cache
def has_vnni() -> bool:
    """Whether this is an x86 processor that adds products of int8 in 32 bits."""
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not (x86 and torch.backends.mkldnn.is_available()):
        return False
    weight = torch.full((32, 32), 127, dtype=torch.int8)
    rows = torch.full((32, 32), 128 + 127, dtype=torch.uint8)
    return bool((_onednn_product(weight, torch.ones(32))(rows) == 32 * 127 * 127).all())


def _onednn_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    onednn: Any = torch.ops.onednn
    packed = onednn.qlinear_prepack(weight, None)
    zeros = torch.zeros(len(scales), dtype=torch.long)
    return lambda rows: onednn.qlinear_pointwise(
        rows, 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )
