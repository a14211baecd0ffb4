"""Measuring, once for each machine, how fast a transformer runs in each library and precision.

A processor's flags do not tell: some Xeons have bfloat16 and run it slower than float32.
"""

import copy
import json
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from streetdiff.engine.progress import notice
from streetdiff.models import compiler
from streetdiff.models.cache import cached
from streetdiff.models.precision import PRECISIONS, Library, Precision, is_int8, without_int8
from streetdiff.models.quantisation import quantise

Option: TypeAlias = tuple[Library, Precision]
Key = TypeVar("Key")

ROUNDS = 9
WORTHWHILE = 0.9
"""To be chosen over a more exact option, one must take at most this share of its time."""

_TOKENS, _WIDTH, _HEADS = 768, 384, 6
"""A block of DINOv2-small, on half a photograph."""


def machine(device: torch.device) -> dict[str, object]:
    """All that speed and compiled code depend on. Machines may share a home folder."""
    if device.type == "cuda":
        return {"name": torch.cuda.get_device_name(device), "torch": torch.__version__}
    described: dict[str, object] = {
        "name": f"{platform.processor() or platform.machine()} ({device.type})",
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "limit": os.environ.get("ONEDNN_MAX_CPU_ISA"),
        "torch": torch.__version__,
    }
    if device.type == "cpu" and compiler.is_installed():
        described |= {
            "name": compiler.processor(),
            "abilities": compiler.abilities(),
            "openvino": compiler.version(),
        }
    return described


def options(device: torch.device) -> list[Option]:
    """What can run on `device`, the most exact first."""
    found: list[Option] = [("torch", "float32")]
    if _torch_has_bfloat16(device):
        found.append(("torch", "bfloat16"))
    if device.type == "cpu" and compiler.is_installed():
        # OpenVINO lists BF16 even where the instruction set is capped, and then cannot run it.
        halves = "BF16" in compiler.abilities() and _torch_has_bfloat16(device)
        found += [("openvino", one) for one in PRECISIONS if halves or "bfloat16" not in one]
    # OpenVINO goes first, since it starts in a fraction of the time.
    return sorted(found, key=lambda option: (PRECISIONS.index(option[1]), option[0] == "torch"))


def _torch_has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    return bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


def fastest(seconds: Mapping[Key, float]) -> Key:
    """The first key that no other beats by a worthwhile margin."""
    best = min(seconds.values())
    return next(key for key, spent in seconds.items() if best > WORTHWHILE * spent or spent == best)


@cache
def timings(device: torch.device) -> dict[Option, float]:
    """The seconds that each of `options` takes."""
    possible = options(device)
    if len(possible) == 1:
        return {possible[0]: 1}

    def measure() -> bytes:
        notice("Measuring which precision is fastest on this machine. This happens once.")
        with _one_thread():
            return json.dumps(seconds_of(_trials(possible, device), device)).encode()

    seconds = json.loads(cached("timings", (machine(device), possible, _TOKENS), measure))
    return dict(zip(possible, seconds, strict=True))


def seconds_of(trials: list[Callable[[], object]], device: torch.device) -> list[float]:
    """Each trial's mean. They take turns, and a CPU's time leaves out that of other processes."""

    def now() -> float:
        if device.type == "cpu":
            return time.process_time()
        torch.accelerator.synchronize(device)
        return time.perf_counter()

    rounds = []
    with torch.no_grad():
        for _ in range(1 + ROUNDS):
            marks = [now()]
            for trial in trials:
                trial()
                marks.append(now())
            rounds.append(torch.tensor(marks, dtype=torch.float64).diff())
    # Without the first round, which warms up, and each trial's two slowest.
    return [float(mean) for mean in torch.stack(rounds[1:]).sort(0).values[:-2].mean(0)]


@contextmanager
def _one_thread() -> Iterator[None]:
    """On a busy machine, threads would spend their time waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _trials(possible: list[Option], device: torch.device) -> list[Callable[[], object]]:
    with torch.random.fork_rng(devices=[]):
        block = _Block().eval().requires_grad_(False)
        tokens = torch.randn(1 if device.type == "cpu" else 32, _TOKENS, _WIDTH)

    @cache
    def graph(int8: bool) -> object:
        module = copy.deepcopy(block)
        if int8:
            quantise([module], partial(module, tokens))
        return compiler.converted(module, [tokens], [(1, -1, _WIDTH)])

    def trial(library: Library, precision: Precision) -> Callable[[], object]:
        if library == "torch":
            dtype = getattr(torch, without_int8(precision))
            return partial(copy.deepcopy(block).to(device, dtype), tokens.to(device, dtype))
        content = compiler.exported(graph(is_int8(precision)), precision)
        return partial(compiler.imported(content, precision, threads=1), tokens)

    return [trial(*option) for option in possible]


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.projections = nn.ModuleList(nn.Linear(_WIDTH, _WIDTH) for _ in range(3))
        self.output = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(_WIDTH, 4 * _WIDTH), nn.GELU(), nn.Linear(4 * _WIDTH, _WIDTH)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        normed, heads = self.norm(tokens), (len(tokens), -1, _HEADS, _WIDTH // _HEADS)
        query, key, value = (each(normed).view(heads).transpose(1, 2) for each in self.projections)
        attended = scaled_dot_product_attention(query, key, value).transpose(1, 2)
        tokens = tokens + self.output(attended.reshape(len(tokens), -1, _WIDTH))
        return torch.add(tokens, self.mlp(self.norm(tokens)))
