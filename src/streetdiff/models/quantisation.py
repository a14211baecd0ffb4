"""Post-training int8 for linear layers and convolutions, as marks that OpenVINO compiles.

Weights have a scale for each output channel and activations one for the tensor. A few channels of a
transformer's activations are far larger than the rest, so part of their range is first moved into
the weights (SmoothQuant, arXiv 2211.10438). Attention stays in floating point.

NNCF does the same, but takes 12 to 29 s for each of our networks, where this takes 2 to 7.
"""

from collections.abc import Callable, Iterable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

SMOOTHING = 0.6
"""The share of a channel's range that moves into the weights. The paper has 0.5 to 0.75."""
LARGEST_WEIGHT = 64
"""Without VNNI, x86 adds two products in 16 bits, and 2 × 255 × 64 is the most that fits. Every
processor keeps to it, so that all give the same results."""


def quantise(parts: Iterable[nn.Module], calibrate: Callable[[], object]) -> None:
    """Replace the layers within `parts`, given a function that runs them on typical inputs."""
    slots = [
        (parent, name, layer)
        for part in parts
        for parent in part.modules()
        for name, layer in parent.named_children()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.in_channels > 3)
    ]
    seen = {layer: _Activations() for _, _, layer in slots}
    with ExitStack() as hooks:
        for layer, activations in seen.items():
            hooks.enter_context(layer.register_forward_pre_hook(activations.observe))
        calibrate()
    for parent, name, layer in slots:
        if seen[layer].lows:
            setattr(parent, name, _Int8(layer, seen[layer]))


class _Activations:
    """For each calibration input, a layer's least, greatest and mean input in each channel."""

    def __init__(self) -> None:
        self.lows: list[Tensor] = []
        self.highs: list[Tensor] = []
        self.means: list[Tensor] = []

    def observe(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].movedim(1 if isinstance(layer, nn.Conv2d) else -1, -1).flatten(0, -2)
        self.lows.append(rows.amin(0))
        self.highs.append(rows.amax(0))
        self.means.append(rows.mean(0))


class _Int8(nn.Module):
    def __init__(self, layer: nn.Linear | nn.Conv2d, seen: _Activations) -> None:
        super().__init__()
        self.layer = layer
        low, high = torch.stack(seen.lows).amin(0), torch.stack(seen.highs).amax(0)
        weight = layer.weight.data
        self.smoothing: Tensor | None = None
        if isinstance(layer, nn.Linear):
            reach = torch.maximum(-low, high).clamp(min=1e-3)
            self.smoothing = weight.abs().amax(0).clamp(min=1e-5) ** (1 - SMOOTHING)
            self.smoothing /= reach**SMOOTHING
            low, high, weight = low * self.smoothing, high * self.smoothing, weight / self.smoothing

        least, most = min(float(low.min()), 0), max(float(high.max()), 1e-5)
        self.step = (most - least) / 255
        self.zero = round(-least / self.step)
        largest = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
        self.scales = largest / LARGEST_WEIGHT + 1e-12
        self.integers = (weight / self.scales).round().to(torch.int8)

        self.bias = None if layer.bias is None else layer.bias.data
        if self.smoothing is not None and self.bias is not None:
            # Rounding the weights shifts each output by a constant, on average.
            typical = torch.stack(seen.means).mean(0) * self.smoothing
            self.bias = self.bias + (weight - self.integers * self.scales) @ typical

    def forward(self, inputs: Tensor) -> Tensor:
        if self.smoothing is not None:
            inputs = inputs * self.smoothing
        inputs = torch.fake_quantize_per_tensor_affine(inputs, self.step, self.zero, 0, 255)
        weight = self.integers.float() * self.scales
        if isinstance(self.layer, nn.Conv2d):
            outputs: Tensor = self.layer._conv_forward(inputs, weight, self.bias)
            return outputs
        return nn.functional.linear(inputs, weight, self.bias)
