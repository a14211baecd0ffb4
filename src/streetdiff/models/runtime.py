"""Where networks run, and at what precision."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import transformers
from torch.nn.utils.parametrize import register_parametrization

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb
from streetdiff.models.hub import checkpoint

Network = TypeVar("Network", bound=transformers.PreTrainedModel)

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto") -> "Runtime":
        """The named device, or the best one present, in bfloat16 where that is the faster.

        STREETDIFF_PRECISION=float32 keeps full precision everywhere.
        """
        chosen = _device(device)
        halved = _has_bfloat16(chosen) and os.environ.get("STREETDIFF_PRECISION") != "float32"
        return cls(chosen, torch.bfloat16 if halved else torch.float32)

    def load(self, kind: type[Network], name: str, **options: Any) -> Network:
        """A frozen pretrained network on this device."""
        network = _stored(kind, name, dtype=self.dtype, **options)
        module: torch.nn.Module = network
        module.to(self.device)
        return network

    def load_large(self, kind: type[Network], name: str) -> Network:
        """As `load`, in half the memory where a CPU computes at more precision than was stored.

        The linear layers' weights stay as they were stored, and are widened at each use.
        """
        if self != Runtime(torch.device("cpu"), torch.float32):
            return self.load(kind, name)
        network = _stored(kind, name, dtype="auto")
        for layer in list(network.modules()):
            for part, tensor in list(layer.named_parameters(recurse=False)):
                if isinstance(layer, torch.nn.Linear):
                    register_parametrization(layer, part, _Widen(), unsafe=True)
                else:
                    tensor.data = tensor.float()
        return network


class _Widen(torch.nn.Module):
    def forward(self, stored: torch.Tensor) -> torch.Tensor:
        return stored.float()


def _stored(kind: type[Network], name: str, **options: Any) -> Network:
    network = kind.from_pretrained(checkpoint(name).folder, use_safetensors=True, **options)
    module: torch.nn.Module = network
    module.eval().requires_grad_(False)
    return network


def _device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.is_available(), "mps": torch.mps.is_available(), "cpu": True}
    available = [kind for kind, found in present.items() if found]
    if name == "auto":
        return torch.device(available[0])
    kind, _, index = name.partition(":")
    if kind not in available or (index and not index.isdigit()):
        raise InputError(f"--device {name}: this machine has {', '.join(available)}.")
    return torch.device(name)


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    # Without these instructions a processor emulates bfloat16, several times slower than float32.
    return device.type == "cpu" and bool(torch.cpu._is_avx512_bf16_supported())


_MEAN = torch.tensor([0.485, 0.456, 0.406]) * 255
_SD = torch.tensor([0.229, 0.224, 0.225]) * 255


def imagenet_batch(image: Rgb, runtime: Runtime) -> torch.Tensor:
    """A batch of one, standardised as DINOv2, SAM2 and DETR were trained."""
    standardised = (torch.from_numpy(image.copy()) - _MEAN) / _SD
    return standardised.permute(2, 0, 1)[None].to(runtime.device, runtime.dtype)
