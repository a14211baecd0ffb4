"""Where networks run, in which library, and at what precision.

Each choice is timed once for each machine. A processor's flags do not tell which is fastest: some
Xeons have bfloat16 and run it slower than float32.
"""

import json
import os
import platform
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from streetdiff.engine.progress import notice, warn
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb
from streetdiff.models import compiler
from streetdiff.models.hub import checkpoint
from streetdiff.models.machine_cache import cached
from streetdiff.models.precision import (
    PRECISIONS,
    Library,
    Precision,
    forced_library,
    forced_precision,
    split_device,
    without_int8,
)
from streetdiff.models.transformer import Block, Linear, Norm

if TYPE_CHECKING:  # It takes seconds to import, and a `Vit` does without it.
    from transformers import PreTrainedModel

Network = TypeVar("Network", bound="PreTrainedModel")
Adapter = TypeVar("Adapter")

Option: TypeAlias = tuple[Library, Precision]
Key = TypeVar("Key")
Colours: TypeAlias = tuple[Sequence[float], Sequence[float]]
"""The means and standard deviations of red, green and blue, in levels of 255."""

IMAGENET: Colours = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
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
    """What runs the blocks of a `Vit`. Other networks always run in PyTorch."""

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


def standardised(
    images: Sequence[Rgb], device: torch.device, colours: Colours = IMAGENET
) -> torch.Tensor:
    """Images of one size as a network was trained on them: images × 3 × rows × columns."""
    pixels = torch.from_numpy(np.stack(images)).to(device).float()
    # Repeated along a row, since broadcasting over three channels is several times slower.
    mean, sd = torch.tensor(colours, device=device)[:, None].repeat(1, pixels.shape[2], 1)
    return pixels.sub_(mean).div_(sd).permute(0, 3, 1, 2)


def imagenet_batch(image: Rgb, runtime: Runtime) -> torch.Tensor:
    """One image, `standardised`."""
    return standardised([image], runtime.device).to(runtime.dtype)


def beside_networks() -> AbstractContextManager[object]:
    """For work in which NumPy and networks take turns.

    It keeps NumPy's products to one thread. The others would spin for a while after each, on the
    cores that the next network needs.
    """
    limits: AbstractContextManager[object] = threadpool_limits(1, "blas")
    return limits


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

    key = machine(device), possible, _TOKENS, compiler.code()
    seconds = json.loads(cached("timings", key, measure))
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
    def random(*shape: int) -> torch.Tensor:
        return torch.randn(shape, generator=torch.Generator().manual_seed(0))

    def block(*to: Any) -> Block:
        norm = Norm(torch.ones(_WIDTH).to(*to), torch.zeros(_WIDTH).to(*to), 1e-6)
        shapes = (3 * _WIDTH, _WIDTH), (_WIDTH, _WIDTH), (4 * _WIDTH, _WIDTH), (_WIDTH, 4 * _WIDTH)
        layers = (Linear(random(*x).to(*to) / 50, random(x[0]).to(*to)) for x in shapes)
        return Block((norm, norm), tuple(layers), _HEADS, "gelu")

    def trial(library: Library, precision: Precision) -> Callable[[], object]:
        tokens = random(1 if device.type == "cpu" else 32, _TOKENS, _WIDTH)
        if library == "torch":
            dtype = getattr(torch, without_int8(precision))
            return partial(block(device, dtype), tokens.to(device, dtype))
        content = compiler.exported([block(device)], [1], precision)
        return partial(compiler.imported(content, precision, threads=1), tokens)

    return [trial(*option) for option in possible]
