"""Training in the several processes that torchrun or `accelerate launch` starts, one for each GPU.

The first process runs the command as it would alone: it holds the output folder, pays for captions,
and validates. The others wait for it to hand them a job, and only compute gradients.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from streetdiff.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

PATIENCE = timedelta(days=7)
"""The first process may caption pairs for hours. If it dies, the launcher ends the others."""


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1
    local_rank: int = 0

    @classmethod
    def launched(cls) -> "Processes":
        """From the launcher's environment variables."""
        if not {"RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR"} <= os.environ.keys():
            return cls()
        return cls(*(int(os.environ[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK")))

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def device(self, name: str) -> str:
        """What --device means to this process: on a machine with GPUs, one of its own."""
        if self.count == 1 or name == "cpu":
            return name
        if name not in ("auto", "cuda"):
            raise InputError(f"--device {name}: with several processes, give auto, cuda or cpu.")
        import torch

        from streetdiff.models.runtime import device_named

        if name == "auto" and not torch.cuda.is_available():
            return "cpu"
        torch.cuda.set_device(own := device_named(f"cuda:{self.local_rank}"))
        return str(own)

    def batches(self, accumulate: int | None) -> int | None:
        """Those of one step, which the processes must be able to share evenly."""
        if accumulate and accumulate % self.count:
            raise InputError(f"--accumulate must be a multiple of the {self.count} processes.")
        return accumulate or (self.count if self.count > 1 else None)

    def broadcast(self, value: Any = None) -> Any:
        """The first process's value, in each of them."""
        if self.count == 1:
            return value
        import torch

        box = [value]
        self._joined().broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def add_up(self, tensors: Sequence["Tensor"]) -> None:
        """Replace each tensor with its sum over the processes, which all wait here."""
        if self.count == 1:
            return
        import torch

        flat = torch.cat([tensor.flatten() for tensor in tensors])
        self._joined().all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view(tensor.shape))

    def leave(self) -> None:
        if self.count > 1:
            self._joined().destroy_process_group()

    @staticmethod
    def _joined() -> Any:
        """Joining is put off, so that bad input ends the first process before it has partners."""
        import torch.distributed as group

        if not group.is_initialized():
            import torch

            gpus = torch.cuda.is_available() and group.is_nccl_available()
            group.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=PATIENCE)
        return group
