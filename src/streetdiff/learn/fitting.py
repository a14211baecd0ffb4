"""The training loop, in one process or several: fit, validate, and keep the best weights."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor, nn

from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import notice, track
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError
from streetdiff.learn.examples import Example
from streetdiff.learn.recipes import Check, Recipe, best_of
from streetdiff.models.runtime import device_named

CHECKPOINT_INTERVAL_S = 30
CHECKS = 6
"""In a run of so many steps. A run of so many epochs is checked after each."""
PATIENCE = timedelta(days=7)
"""The first process may caption pairs for hours. If it dies, the launcher ends the others."""
MOST_CACHED_BYTES = 20e9
"""A run adds no more than this, nor more than half the free disk. The rest is encoded anew."""

_FORMAT = 1


@dataclass(frozen=True)
class Processes:
    """Those that torchrun or `accelerate launch` starts, one for each GPU.

    The first runs the command as it would alone: it holds the output folder, pays for captions, and
    validates. The others wait for it to hand them a job, and only compute gradients.
    """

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
        box = [value]
        self._joined().broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor with its sum over the processes, which all wait here."""
        if self.count == 1:
            return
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
        group = torch.distributed
        if not group.is_initialized():
            gpus = torch.cuda.is_available() and group.is_nccl_available()
            group.init_process_group("cpu:gloo,cuda:nccl" if gpus else "gloo", timeout=PATIENCE)
        return group


class TensorCache:
    """Lists of tensors in a folder, for as long as there is room."""

    def __init__(self, folder: Path, writers: int) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._room = min(MOST_CACHED_BYTES, shutil.disk_usage(folder).free / 2) / writers

    @property
    def full(self) -> bool:
        return self._room <= 0

    def kept(self, key: object, compute: Callable[[], list[Tensor]]) -> list[Tensor]:
        path = self._folder / f"{content_key(_FORMAT, key)}.safetensors"
        if path.exists():
            stored = load_file(path)
            return [stored[str(number)] for number in range(len(stored))]
        tensors = [tensor.contiguous() for tensor in compute()]
        if not self.full:
            write_bytes(path, save({str(number): one for number, one in enumerate(tensors)}))
            self._room -= path.stat().st_size
        return tensors


def drawn(number: int, examples: Sequence[Example], recipe: Recipe) -> Iterator[Example]:
    """The examples of that batch. Each epoch takes all of them, in an order of its own."""
    for position in range(number * recipe.batch, (number + 1) * recipe.batch):
        epoch, place = divmod(position, len(examples))
        order = np.random.default_rng([recipe.seed, epoch, 0]).permutation(len(examples))
        yield examples[order[place]]


@dataclass
class _Progress:
    step: int
    checks: list[Check]
    losses: list[float]
    """Since the last check."""


_PROGRESS = TypeAdapter(_Progress)


class Objective(Protocol):
    """A network, and what it is to learn."""

    network: nn.Module

    def peak_rates(self) -> list[tuple[nn.Module, float]]:
        """The parts that are fitted, each with its learning rate."""

    def prepare(self, example: Example) -> None:
        """Compute and keep what the frozen networks make of it."""

    def loss(self, number: int, examples: Sequence[Example]) -> Tensor:
        """Of that batch of the run, which depends on nothing but the number and the seed."""

    def validated(self, check: Check, examples: Sequence[Example]) -> Check:
        """With the network's merit on those examples, and the thresholds that give it."""

    def save(self, folder: Path, best: Check) -> None: ...


class Fitting:
    """One run, which takes up from `checkpoint` if that file is there."""

    def __init__(
        self, objective: Objective, recipe: Recipe, checkpoint: Path, processes: Processes
    ) -> None:
        self._objective, self._network, self._recipe = objective, objective.network, recipe
        self._checkpoint, self._processes = checkpoint, processes
        self._optimiser = torch.optim.AdamW(
            [{"params": part.parameters(), "peak_lr": lr} for part, lr in objective.peak_rates()],
            weight_decay=recipe.weight_decay,
        )
        self._best: dict[str, Tensor] = {}
        self._progress = _Progress(0, [], [])
        if checkpoint.exists():
            self._restore()
        if processes.broadcast(self._progress.step) != self._progress.step:
            raise InputError(f"The machines do not share {checkpoint.parent}. Give another --out.")

    def run(self, training: Sequence[Example], validation: Sequence[Example]) -> list[Check]:
        """Leave the first process's network with the weights of the best check."""
        recipe, progress = self._recipe, self._progress
        length = recipe.length(len(training))
        every = math.ceil(length / (recipe.epochs or CHECKS))
        saved_at = time.monotonic()
        for step in track(range(progress.step, length), "Training", length - progress.step):
            progress.losses.append(self._step(step, length, training))
            progress.step = step + 1
            if not self._processes.is_first:
                continue
            due = (length - progress.step) % every == 0
            if due:
                self._check(validation)
            if due or time.monotonic() - saved_at > CHECKPOINT_INTERVAL_S:
                self._save()
                saved_at = time.monotonic()
        if self._processes.is_first:
            self._network.load_state_dict(self._best)
        return progress.checks

    def _step(self, step: int, length: int, training: Sequence[Example]) -> float:
        """The result is the same however many processes share the step's batches."""
        recipe, processes = self._recipe, self._processes
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak_lr"] * schedule(step, length, recipe.warm_up_share)
        self._network.train()
        self._optimiser.zero_grad()
        numbers = range(step * recipe.accumulate, (step + 1) * recipe.accumulate)
        first, *others = numbers[processes.rank :: processes.count]
        error = self._backward(first, training)
        # Running statistics follow only the first batch, which the first process always has.
        statistics = [buffer.clone() for buffer in self._network.buffers()]
        for number in others:
            error += self._backward(number, training)
        for buffer, kept in zip(self._network.buffers(), statistics, strict=True):
            buffer.copy_(kept)
        processes.add_up(
            [error, *(p.grad for p in self._network.parameters() if p.grad is not None)]
        )
        if not error.isfinite():
            raise InputError(f"Training diverged at step {step + 1}. Lower --learning-rate.")
        self._optimiser.step()
        return error.item()

    def _backward(self, number: int, training: Sequence[Example]) -> Tensor:
        seed = np.random.SeedSequence([self._recipe.seed, number]).generate_state(1)[0]
        torch.manual_seed(int(seed))
        error = self._objective.loss(number, training) / self._recipe.accumulate
        error.backward()
        return error.detach()

    @torch.no_grad()
    def _check(self, validation: Sequence[Example]) -> None:
        self._network.eval()
        progress = self._progress
        check = Check(progress.step, float(np.mean(progress.losses)), None, 0.5)
        progress.checks.append(
            self._objective.validated(check, validation) if validation else check
        )
        progress.losses.clear()
        if best_of(progress.checks).step == progress.step:
            self._best = {name: value.clone() for name, value in self._network.state_dict().items()}

    def _save(self) -> None:
        groups = {"now": self._network.state_dict(), "best": self._best}
        groups |= {
            str(number): adam for number, adam in self._optimiser.state_dict()["state"].items()
        }
        tensors = {
            f"{group}/{name}": value.contiguous()
            for group, members in groups.items()
            for name, value in members.items()
        }
        notes = {"progress": _PROGRESS.dump_json(self._progress).decode()}
        write_bytes(self._checkpoint, save(tensors, notes))

    def _restore(self) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        with safe_open(self._checkpoint, "pt") as file:
            self._progress = _PROGRESS.validate_json(file.metadata()["progress"])
            for key in file.keys():  # noqa: SIM118 (it is not a dict)
                group, name = key.split("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        self._network.load_state_dict(groups.pop("now"))
        self._best = groups.pop("best", {})
        adam = {int(number): state for number, state in groups.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": adam})
        notice(f"Resuming after step {self._progress.step:,}.")


def schedule(step: int, length: int, warm_up_share: float) -> float:
    """The share of the learning rate: a straight rise to 1, then half a cosine down to 0."""
    rise = math.ceil(warm_up_share * length)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (length - rise))) / 2
