"""A user's PyTorch module as a detector, with the weights of a checkpoint if one is named."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import interpolate

from streetdiff.detect.settings import MaskFunction
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb, resize, size_of
from streetdiff.models.runtime import device_named

_WEIGHTS_UNDER = ("state_dict", "model_state_dict", "model", "net")
"""Where training scripts put the weights, beside the optimiser's state."""


def built(named: Any, checkpoint: Path | None, device: str) -> nn.Module:
    """From a module, or from a class or function that makes one with no arguments."""
    module = named if isinstance(named, nn.Module) else named()
    if not isinstance(module, nn.Module):
        raise TypeError(f"it gives a {type(module).__name__}, and a checkpoint needs a module.")
    if checkpoint:
        module.load_state_dict(_without_wrapper(_weights_in(checkpoint), module))
    return module.to(device_named(device))


def as_function(module: nn.Module) -> MaskFunction:
    """The module gets two RGB tensors of 1 × 3 × H × W, from 0 to 1, at the after one's size."""
    module.eval()
    weight = next(module.parameters(), torch.zeros(()))

    def as_tensor(pixels: Rgb) -> Tensor:
        return (torch.tensor(pixels).permute(2, 0, 1)[None] / 255).to(weight)

    @torch.inference_mode()
    def predict(before: Rgb, after: Rgb) -> object:
        output = module(as_tensor(resize(before, size_of(after))), as_tensor(after))
        return _as_marks(output, after.shape[:2]) if _is_map(output) else output

    return predict


def _is_map(output: object) -> bool:
    return isinstance(output, Tensor) and output.is_floating_point() and 2 <= output.ndim <= 4


def _as_marks(output: Tensor, shape: tuple[int, ...]) -> Tensor:
    """From logits or probabilities: those of change for 1 or 2 channels, and else the classes."""
    planes = output.float().reshape(-1, *output.shape[-2:])
    is_probability = bool(((planes >= 0) & (planes <= 1)).all())
    if len(planes) == 1:
        return planes[0] if is_probability else planes[0].sigmoid()
    if len(planes) == 2:
        adds_up = is_probability and bool(((planes.sum(dim=0) - 1).abs() < 0.01).all())
        return planes[1] if adds_up else planes.softmax(dim=0)[1]
    return interpolate(planes[None], shape, mode="bilinear")[0].argmax(dim=0)


def _weights_in(checkpoint: Path) -> Mapping[str, Tensor]:
    """Only tensors are unpickled, so a checkpoint can run no code."""
    try:
        if checkpoint.suffix == ".safetensors":
            return load_file(checkpoint)
        saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, EOFError, RuntimeError, safetensors.SafetensorError):
        raise InputError(
            f"{checkpoint} is damaged, or holds more than tensors and plain values. Save the "
            "weights alone, with torch.save(module.state_dict(), FILE)."
        ) from None
    inner = (saved[key] for key in _WEIGHTS_UNDER if isinstance(saved.get(key), Mapping))
    weights: Mapping[str, Tensor] = next(inner, saved)
    return weights


def _without_wrapper(weights: Mapping[str, Tensor], module: nn.Module) -> Mapping[str, Tensor]:
    """DataParallel, torch.compile and Lightning each put a prefix on every name."""
    while weights.keys() != module.state_dict().keys():
        prefixes = {name.partition(".")[0] for name in weights}
        if len(prefixes) != 1 or not prefixes <= {"module", "_orig_mod", "model", "net"}:
            break
        weights = {name.partition(".")[2]: value for name, value in weights.items()}
    return weights
