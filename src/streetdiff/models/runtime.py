"""Where networks run, and at what precision."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import transformers

from streetdiff.errors import InputError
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
        network = kind.from_pretrained(
            checkpoint(name).folder, dtype=self.dtype, use_safetensors=True, **options
        )
        module: torch.nn.Module = network
        module.to(self.device).eval().requires_grad_(False)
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
