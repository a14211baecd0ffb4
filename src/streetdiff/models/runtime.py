"""Where networks run, in which library, and at what precision."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar, cast

import torch

from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb
from streetdiff.models import timing
from streetdiff.models.hub import checkpoint
from streetdiff.models.precision import (
    Library,
    Precision,
    forced_library,
    forced_precision,
    kept_precision,
    without_int8,
)

if TYPE_CHECKING:  # It takes seconds to import, and a compiled network does without it.
    from transformers import PreTrainedModel

Network = TypeVar("Network", bound="PreTrainedModel")
Adapter = TypeVar("Adapter")

_warn_once = cache(warn)


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: Precision = "float32"
    library: Library = "torch"
    """What runs a `Graph`. Other networks always run in PyTorch."""

    @classmethod
    def choose(cls, device: str = "auto") -> "Runtime":
        """The named device, or the best one present, in the way that was measured to be fastest.

        The precision of the output folder in use comes before that, and STREETDIFF_PRECISION and
        STREETDIFF_RUNTIME before both.
        """
        chosen, kept = device_named(device), kept_precision()
        library = forced_library() if chosen.type == "cpu" else None
        seconds = timing.timings(chosen)
        seconds = {option: s for option, s in seconds.items() if library in (None, option[0])}
        if not seconds:
            raise InputError(f"STREETDIFF_RUNTIME={library}: OpenVINO is not installed.")
        if wanted := forced_precision() or (kept and kept.value):
            nearest = _nearest(wanted, {precision for _, precision in seconds})
            seconds = {option: s for option, s in seconds.items() if option[1] == nearest}
        library, precision = timing.fastest(seconds)
        if kept:
            kept.settle(precision)
        return cls(chosen, precision, library)

    @property
    def dtype(self) -> torch.dtype:
        """Of all that is not in int8."""
        return torch.bfloat16 if without_int8(self.precision) == "bfloat16" else torch.float32

    def shared(self, kind: Callable[..., Adapter], name: str, *options: Any) -> Adapter:
        """`kind(name, self, *options)`, made once in a process."""
        return cast(Adapter, _shared(kind, name, self, *options))

    def load(self, kind: type[Network], name: str, **options: Any) -> Network:
        """A frozen pretrained network in PyTorch, on this device, and never in int8."""
        network = pretrained(kind, name, dtype=self.dtype, **options)
        module: torch.nn.Module = network
        module.to(self.device)
        return network


@cache
def _shared(kind: Callable[..., object], *arguments: Any) -> object:
    return kind(*arguments)


def _nearest(wanted: Precision, possible: set[Precision]) -> Precision:
    fallbacks: tuple[Precision, ...] = (wanted, without_int8(wanted), "float32")
    if wanted == "int8-bfloat16":
        fallbacks = (wanted, "int8", "bfloat16", "float32")
    nearest = next(one for one in fallbacks if one in possible)
    if nearest != wanted:
        _warn_once(
            f"Warning: this work is to run in {wanted}, which this device and runtime cannot do. "
            f"It runs in {nearest}, so a borderline verdict may differ."
        )
    return nearest


def pretrained(kind: type[Network], name: str, **options: Any) -> Network:
    """A frozen network from transformers, on the CPU. It is in float32 unless given a `dtype`."""
    from transformers import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    options.setdefault("dtype", torch.float32)
    network = kind.from_pretrained(checkpoint(name).folder, use_safetensors=True, **options)
    module: torch.nn.Module = network
    module.eval().requires_grad_(False)
    return network


def device_named(name: str) -> torch.device:
    """What --device means on this machine."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    counts = {"cuda": gpus, "mps": int(torch.mps.is_available()), "cpu": 1}
    present = {kind: count for kind, count in counts.items() if count}
    if name == "auto":
        return torch.device(next(iter(present)))
    kind, colon, index = name.partition(":")
    if kind not in present or (colon and index not in map(str, range(present[kind]))):
        names = [f"cuda:{number}" for number in range(gpus)] + sorted(present.keys() - {"cuda"})
        raise InputError(f"--device {name}: this machine has {', '.join(names)}.")
    return torch.device(kind if kind == "cpu" else name)


def standardised(pixels: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A batch of uint8 RGB images as DINOv2 and SAM2 were trained on them, channels first."""
    mean = torch.tensor([0.485, 0.456, 0.406], device=pixels.device)[:, None, None] * 255
    sd = torch.tensor([0.229, 0.224, 0.225], device=pixels.device)[:, None, None] * 255
    return ((pixels.float().permute(0, 3, 1, 2) - mean) / sd).to(dtype)


def imagenet_batch(image: Rgb, runtime: Runtime) -> torch.Tensor:
    """One image, `standardised`."""
    return standardised(torch.from_numpy(image.copy())[None].to(runtime.device), runtime.dtype)
