"""Loading a network that is too large to compile or calibrate on first use, such as a VLM."""

import platform
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear
from torch.nn.utils.parametrize import register_parametrization

from streetdiff.models.runtime import Network, Runtime, pretrained

_MIXED = 32
"""Channels that are mixed together before rounding. At 64 the mixing costs twice the time."""


def load_large(kind: type[Network], name: str, runtime: Runtime) -> Network:
    """As `Runtime.load`, but int8 is honoured, and float32 on a CPU takes half the memory."""
    if runtime.precision != "int8" and (runtime.device.type, runtime.dtype) != (
        "cpu",
        torch.float32,
    ):
        return runtime.load(kind, name)
    network = pretrained(kind, name, dtype="auto")
    module: nn.Module = network
    module.to(runtime.device)
    if runtime.precision == "int8":
        for parent in list(network.base_model.modules()):
            for part, layer in parent.named_children():
                if isinstance(layer, nn.Linear) and layer.in_features % _MIXED == 0:
                    setattr(parent, part, Int8Linear(layer))
    for layer in list(network.modules()):
        for part, tensor in list(layer.named_parameters(recurse=False)):
            if isinstance(layer, nn.Linear):
                register_parametrization(layer, part, _Widen(), unsafe=True)
            else:
                tensor.data = tensor.float()
    return network


class _Widen(nn.Module):
    """The weights stay as they were stored, and are widened at each use."""

    def forward(self, stored: Tensor) -> Tensor:
        return stored.float()


class Int8Linear(nn.Module):
    """Each token has its own scale, so nothing is calibrated and no input affects another.

    A language model has a few huge channels, which would leave no steps for the rest. Inputs and
    weights are therefore both turned by a Hadamard matrix first (QuaRot, arXiv 2404.00456).
    """

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._rotation = _hadamard(_MIXED).to(layer.weight.device)
        weight = self._rotated(layer.weight.data)
        scales = _steps(weight)
        self._product = _int8_product(weight.div_(scales).round_().to(torch.int8), scales[:, 0])
        self._bias = None if layer.bias is None else layer.bias.data.float()

    def forward(self, inputs: Tensor) -> Tensor:
        rows = self._rotated(inputs)
        steps = _steps(rows)
        # Casting rounds down, so the half makes it round to the nearest.
        outputs = self._product(rows.div_(steps).add_(128.5).to(torch.uint8)).mul_(steps)
        if self._bias is not None:
            outputs += self._bias
        return outputs.view(*inputs.shape[:-1], -1)

    def _rotated(self, rows: Tensor) -> Tensor:
        return (rows.float().reshape(-1, _MIXED) @ self._rotation).view(-1, rows.shape[-1])


def _steps(rows: Tensor) -> Tensor:
    reach = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    return reach.clamp(min=1e-12) / 127


def _hadamard(side: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < side:
        matrix = torch.kron(torch.tensor([[1.0, 1], [1, -1]]) / 2**0.5, matrix)
    return matrix


def _int8_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """From rows of uint8, with zero at 128, to their products with the scaled weights."""
    if weight.device.type == "cpu" and _onednn_is_exact():
        return _onednn_product(weight, scales)
    # The same sums, no faster than float32, so that a study keeps its instrument anywhere.
    return lambda rows: linear(rows.float() - 128, weight.float()) * scales


@cache
def _onednn_is_exact() -> bool:
    """Without VNNI, x86 adds pairs of products in 16 bits, and the largest do not fit."""
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not (x86 and torch.backends.mkldnn.is_available()):
        return False
    weight = torch.full((_MIXED, _MIXED), 127, dtype=torch.int8)
    rows = torch.full((_MIXED, _MIXED), 128 + 127, dtype=torch.uint8)
    sums = _onednn_product(weight, torch.ones(_MIXED))(rows)
    return bool((sums == _MIXED * 127 * 127).all())


def _onednn_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    onednn: Any = torch.ops.onednn
    packed = onednn.qlinear_prepack(weight, None)
    zeros = torch.zeros(len(scales), dtype=torch.long)
    return lambda rows: onednn.qlinear_pointwise(
        rows, 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )
