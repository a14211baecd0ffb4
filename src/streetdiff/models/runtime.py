"""Where networks run, in which library, and at what precision.

Each choice is timed once for each machine. A processor's flags do not tell which is fastest: some
Xeons have bfloat16 and run it slower than float32.
"""

import copy
import json
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from streetdiff.engine.progress import notice, warn
from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb
from streetdiff.models import compiler
from streetdiff.models.hub import checkpoint
from streetdiff.models.precision import (
    PRECISIONS,
    Library,
    Precision,
    forced_library,
    forced_precision,
    is_int8,
    split_device,
    without_int8,
)

if TYPE_CHECKING:  # It takes seconds to import, and a compiled network does without it.
    from transformers import PreTrainedModel

Network = TypeVar("Network", bound="PreTrainedModel")
Adapter = TypeVar("Adapter")

Option: TypeAlias = tuple[Library, Precision]
Key = TypeVar("Key")

ROUNDS = 5
WORTHWHILE = 0.9
"""To be chosen over a more exact option, one must take at most this share of its time."""

_TOKENS, _WIDTH, _HEADS = 432, 768, 12
"""A block of a ViT-B, on a photograph as OWL-ViT sees it. It and SigLIP, another ViT-B, are three
quarters of the work. A narrower block gains so little from int8 that noise can decide the trial."""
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

        A precision in the device's name comes before that, and STREETDIFF_PRECISION and
        STREETDIFF_RUNTIME before both.
        """
        chosen, (_, named) = device_named(device), split_device(device)
        library = forced_library() if chosen.type == "cpu" else None
        seconds = timings(chosen)
        seconds = {option: s for option, s in seconds.items() if library in (None, option[0])}
        if not seconds:
            raise InputError(f"STREETDIFF_RUNTIME={library}: OpenVINO is not installed.")
        if wanted := forced_precision() or named:
            nearest = _nearest(wanted, {precision for _, precision in seconds})
            seconds = {option: s for option, s in seconds.items() if option[1] == nearest}
        library, precision = fastest(seconds)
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


def pretrained(kind: type[Network], name: str, *, text: bool = True, **options: Any) -> Network:
    """A frozen network from transformers, on the CPU. It is in float32 unless given a `dtype`.

    Without `text`, its text tower is not downloaded and must not be run.
    """
    from transformers import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    options.setdefault("dtype", torch.float32)
    folder = checkpoint(name).folder if text else checkpoint(name).image_folder
    network = kind.from_pretrained(folder, use_safetensors=True, **options)
    module: torch.nn.Module = network
    module.eval().requires_grad_(False)
    return network


def device_named(device: str) -> torch.device:
    """What --device means on this machine."""
    name, _ = split_device(device)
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

    key = machine(device), possible, _TOKENS, file_digest(Path(compiler.__file__))
    seconds = json.loads(compiler.cached("timings", key, measure))
    return dict(zip(possible, seconds, strict=True))


def seconds_of(trials: list[Callable[[], object]], device: torch.device) -> list[float]:
    """Each trial's median. They take turns, and a CPU's time leaves out other processes'."""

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
    # The first round warms up.
    return [float(median) for median in torch.stack(rounds[1:]).median(0).values]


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
            compiler.quantise([module], partial(module, tokens))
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
