"""A pretrained vision transformer, whose blocks run in whichever way its Runtime says.

With OpenVINO they are compiled on first use, and later read from the machine's cache.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from streetdiff.engine.progress import notice
from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb
from streetdiff.models import compiler
from streetdiff.models.hub import checkpoint
from streetdiff.models.machine_cache import cached
from streetdiff.models.runtime import Runtime, machine
from streetdiff.models.transformer import Activation, Block, Forward, Linear, Norm, through

BASE_DEPTH, BASE_HEADS = 12, 12
"""Of a ViT-B."""


@dataclass(frozen=True)
class Weights:
    """A checkpoint's tensors, each read when it is asked for."""

    name: str
    device: torch.device
    dtype: torch.dtype
    eps: float
    """Of its norms."""
    prefix: str = ""
    kept: dict[str, Tensor] | None = None
    """What has been read, if it is to be read only once."""

    def __getitem__(self, key: str) -> Tensor:
        key, kept = self.prefix + key, {} if self.kept is None else self.kept
        if key not in kept:
            kept[key] = _stored(self.name, key).to(self.device, self.dtype, copy=True)
        return kept[key]

    def under(self, prefix: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{prefix}.")

    def linear(self, key: str) -> Linear:
        return Linear(self[f"{key}.weight"], self[f"{key}.bias"])

    def norm(self, key: str) -> Norm:
        return Norm(self[f"{key}.weight"], self[f"{key}.bias"], self.eps)


def _stored(name: str, key: str) -> Tensor:
    """A checkpoint with a head of its own, such as a classifier, has a prefix on the rest."""
    for path in sorted(checkpoint(name).image_folder.glob("*.safetensors")):
        try:
            with safe_open(path, "pt") as file:
                for found in file.keys():  # noqa: SIM118 (it is no dict)
                    if key in (found, found.partition(".")[2]):
                        tensor: Tensor = file.get_tensor(found)
                        return tensor
        except SafetensorError:
            raise InputError(f"{path} is damaged. Delete it, and fetch the model again.") from None
    raise InputError(f"The model {name} has no weights named {key} in a safetensors file.")


class Vit(ABC):
    """Its embedding and its heads run in PyTorch, in float32, and read `_weights`."""

    def __init__(self, name: str, runtime: Runtime, depths: Sequence[int], eps: float) -> None:
        self._runtime, self._depths = runtime, tuple(depths)
        self._weights = Weights(name, runtime.device, torch.float32, eps, kept={})

    @abstractmethod
    def _tokens(self, images: Sequence[Rgb]) -> Tensor:
        """Images × tokens × width, for images of one size."""

    @abstractmethod
    def _block(self, weights: Weights, number: int) -> Block: ...

    def _encoded(self, images: Sequence[Rgb]) -> list[Tensor]:
        """The tokens at each of its depths."""
        return [state.float() for state in self._forward(self._tokens(images))]

    def _blocks(self, dtype: torch.dtype) -> Iterable[Block]:
        weights = replace(self._weights, dtype=dtype, kept=None)
        return (self._block(weights, number) for number in range(max(self._depths)))

    @cached_property
    def _forward(self) -> Forward:
        if self._runtime.library == "openvino":
            return self._compiled()
        blocks = list(self._blocks(dtype := self._runtime.dtype))
        return lambda tokens: through(blocks, self._depths, tokens.to(dtype))

    def _compiled(self) -> Forward:
        name, precision = self._weights.name, self._runtime.precision

        def exported() -> bytes:
            notice(f"Compiling {name} for this processor. This happens once.")
            return compiler.exported(self._blocks(torch.float32), self._depths, precision)

        adapter = Path(inspect.getfile(type(self)._block))
        code = compiler.code(), file_digest(adapter), file_digest(Path(__file__))
        key = code, checkpoint(name).revision, self._depths, precision
        content = cached(adapter.stem, (key, machine(self._runtime.device)), exported)
        return compiler.imported(content, precision, torch.get_num_threads())


def clip_block(own: Weights, activation: Activation) -> Block:
    """Of a ViT-B whose weights are named as CLIP's are."""
    parts = Linear.joined([own.linear(f"self_attn.{part}_proj") for part in "qkv"])
    layers = parts, *map(own.linear, ("self_attn.out_proj", "mlp.fc1", "mlp.fc2"))
    return Block((own.norm("layer_norm1"), own.norm("layer_norm2")), layers, BASE_HEADS, activation)
