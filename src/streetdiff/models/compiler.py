"""Quantising a PyTorch module, compiling it with OpenVINO, and keeping the result on this machine.

OpenVINO is installed on x86 alone. What is made here once, such as a compiled network, goes in the
user's cache folder.
"""

import importlib.util
import io
import os
import platform
import sys
import time
import warnings
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import torch
from filelock import FileLock
from platformdirs import user_cache_path
from torch import Tensor, nn

from streetdiff.engine.files import whole_file
from streetdiff.engine.progress import warn
from streetdiff.engine.stage import content_key
from streetdiff.models.precision import Precision, without_int8

KEPT_DAYS = 30
"""A file that has not been read for this long belongs to an earlier release or model."""

_CHECKSUM_BYTES = 4
_KEY_DIGITS = 20


def cache_folder() -> Path:
    chosen = os.environ.get("STREETDIFF_CACHE")
    return (Path(chosen).expanduser() if chosen else user_cache_path("streetdiff")) / "compiled"


def cached(title: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this `key`, which must hold all that it depends on.

    A damaged file is made again. Of two processes that lack one, the second waits for the first.
    """
    path = cache_folder() / f"{title}-{content_key(key)[:_KEY_DIGITS]}.bin"
    if (content := _read(path)) is not None:
        return content
    with ExitStack() as stack:
        with suppress(OSError):  # Writing will fail too, and say so.
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_name(f"{title}.lock")))
        if (content := _read(path)) is None:
            content = make()
            _write(path, content)
    return content


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_CHECKSUM_BYTES)


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.readall()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return content if _checksum(content) == checksum else None


def _write(path: Path, content: bytes) -> None:
    try:
        with whole_file(path) as scratch, scratch.open("wb") as file:
            file.writelines([_checksum(content), content])
    except OSError as error:
        warn(
            f"{path.parent} cannot be written to ({error.strerror}), so every run prepares its "
            "networks again. Set STREETDIFF_CACHE to another folder."
        )
        return
    for other in path.parent.glob(f"*-{'[0-9a-f]' * _KEY_DIGITS}.bin"):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > KEPT_DAYS * 86400:
                other.unlink()


SMOOTHING = 0.6
"""The share of a channel's range that moves into the weights. The paper has 0.5 to 0.75."""
LARGEST_WEIGHT = 64
"""Without VNNI, x86 adds two products in 16 bits, and 2 × 255 × 64 is the most that fits. Every
processor keeps to it, so that all give the same results."""


def quantise(parts: Iterable[nn.Module], calibrate: Callable[[], object]) -> None:
    """Mark the linear layers and convolutions in `parts` for OpenVINO to compile as int8.

    `calibrate` runs them on typical inputs. Weights have a scale for each output channel, and
    activations one for the tensor. A few channels of a transformer's activations are far larger
    than the rest, so part of their range is first moved into the weights (SmoothQuant, arXiv
    2211.10438). Attention stays in floating point.

    NNCF does the same, but takes 12 to 29 s for each of our networks, where this takes 2 to 7.
    """
    slots = [
        (parent, name, layer)
        for part in parts
        for parent in part.modules()
        for name, layer in parent.named_children()
        if isinstance(layer, nn.Linear) or (isinstance(layer, nn.Conv2d) and layer.in_channels > 3)
    ]
    seen = {layer: _Activations() for _, _, layer in slots}
    with ExitStack() as hooks:
        for layer, activations in seen.items():
            hooks.enter_context(layer.register_forward_pre_hook(activations.observe))
        calibrate()
    for parent, name, layer in slots:
        if seen[layer].lows:
            setattr(parent, name, _Int8(layer, seen[layer]))


class _Activations:
    """For each calibration input, a layer's least, greatest and mean input in each channel."""

    def __init__(self) -> None:
        self.lows: list[Tensor] = []
        self.highs: list[Tensor] = []
        self.means: list[Tensor] = []

    def observe(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        rows = inputs[0].movedim(1 if isinstance(layer, nn.Conv2d) else -1, -1).flatten(0, -2)
        self.lows.append(rows.amin(0))
        self.highs.append(rows.amax(0))
        self.means.append(rows.mean(0))


class _Int8(nn.Module):
    def __init__(self, layer: nn.Linear | nn.Conv2d, seen: _Activations) -> None:
        super().__init__()
        self.layer = layer
        low, high = torch.stack(seen.lows).amin(0), torch.stack(seen.highs).amax(0)
        weight = layer.weight.data
        self.smoothing: Tensor | None = None
        if isinstance(layer, nn.Linear):
            reach = torch.maximum(-low, high).clamp(min=1e-3)
            self.smoothing = weight.abs().amax(0).clamp(min=1e-5) ** (1 - SMOOTHING)
            self.smoothing /= reach**SMOOTHING
            low, high, weight = low * self.smoothing, high * self.smoothing, weight / self.smoothing

        least, most = min(float(low.min()), 0), max(float(high.max()), 1e-5)
        self.step = (most - least) / 255
        self.zero = round(-least / self.step)
        largest = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
        self.scales = largest / LARGEST_WEIGHT + 1e-12
        self.integers = (weight / self.scales).round().to(torch.int8)

        self.as_convolution = not has_vnni()
        self.bias = None if layer.bias is None else layer.bias.data
        if self.smoothing is not None and self.bias is not None:
            # Rounding the weights shifts each output by a constant, on average.
            typical = torch.stack(seen.means).mean(0) * self.smoothing
            self.bias = self.bias + (weight - self.integers * self.scales) @ typical

    def forward(self, inputs: Tensor) -> Tensor:
        if self.smoothing is not None:
            inputs = inputs * self.smoothing
        inputs = torch.fake_quantize_per_tensor_affine(inputs, self.step, self.zero, 0, 255)
        if isinstance(self.layer, nn.Linear) and self.as_convolution:
            return self._convolved(inputs)
        weight = self.integers.float() * self.scales
        if isinstance(self.layer, nn.Conv2d):
            outputs: Tensor = self.layer._conv_forward(inputs, weight, self.bias)
            return outputs
        return nn.functional.linear(inputs, weight, self.bias)

    def _convolved(self, inputs: Tensor) -> Tensor:
        """The same sums as a linear layer, with the tokens as a column of pixels. Without VNNI,
        OpenVINO's int8 linear layer is no faster than float32, and its convolution twice as fast.
        """
        width, depth = self.integers.shape
        # Pooling one pixel changes nothing, but it makes OpenVINO keep the channels last, so that
        # the two transpositions need not reorder memory.
        pixels = nn.functional.max_pool2d(inputs.reshape(-1, depth, 1, 1), 3, 1, 1)
        weight = self.integers[..., None, None].float() * self.scales[..., None, None]
        column = nn.functional.conv2d(pixels.permute(2, 1, 0, 3), weight, self.bias)
        return column.permute(2, 1, 0, 3).reshape(*inputs.shape[:-1], width)


@cache
def has_vnni() -> bool:
    """Whether this is an x86 processor that adds products of int8 in 32 bits."""
    x86 = platform.machine().lower() in ("x86_64", "amd64")
    if not (x86 and torch.backends.mkldnn.is_available()):
        return False
    weight = torch.full((32, 32), 127, dtype=torch.int8)
    rows = torch.full((32, 32), 128 + 127, dtype=torch.uint8)
    return bool((onednn_product(weight, torch.ones(32))(rows) == 32 * 127 * 127).all())


def onednn_product(weight: Tensor, scales: Tensor) -> Callable[[Tensor], Tensor]:
    """From rows of uint8, with zero at 128, to their products with the scaled int8 weights."""
    onednn: Any = torch.ops.onednn
    packed = onednn.qlinear_prepack(weight, None)
    zeros = torch.zeros(len(scales), dtype=torch.long)
    return lambda rows: onednn.qlinear_pointwise(
        rows, 1.0, 128, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


Forward: TypeAlias = Callable[..., tuple[Tensor, ...]]
"""A network, from tensors to tensors."""


def is_installed() -> bool:
    return importlib.util.find_spec("openvino") is not None


@cache
def _openvino() -> Any:
    # Importing OpenVINO reports usage to its makers, unless it finds this package missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    return openvino


@cache
def _core() -> Any:
    return _openvino().Core()


def processor() -> str:
    return str(_core().get_property("CPU", "FULL_DEVICE_NAME")).strip()


def abilities() -> list[str]:
    """Such as BF16. They say what can run here, and not what is fast."""
    return list(_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"))


def version() -> str:
    return str(_openvino().__version__)


def converted(
    module: torch.nn.Module, example: Sequence[Tensor], shapes: Sequence[Sequence[int]]
) -> Any:
    """A float32 `module` as OpenVINO's graph, for inputs of `shapes`, where -1 is any length."""
    openvino = _openvino()
    inputs = [
        (openvino.PartialShape(list(shape)), openvino.Type(tensor.numpy().dtype))
        for shape, tensor in zip(shapes, example, strict=True)
    ]
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        traced = torch.jit.trace(module, tuple(example), check_trace=False)
        return openvino.convert_model(traced, example_input=tuple(example), input=inputs)


def exported(graph: Any, precision: Precision) -> bytes:
    """The graph, compiled for this processor alone."""
    file = io.BytesIO()
    _core().compile_model(graph, "CPU", _settings(precision, 1)).export_model(file)
    return file.getvalue()


def imported(content: bytes, precision: Precision, threads: int) -> Forward:
    """What `exported` gave, ready to be called from any thread."""
    model = _core().import_model(io.BytesIO(content), "CPU", _settings(precision, threads))
    idle: list[Any] = []

    def forward(*inputs: Tensor) -> tuple[Tensor, ...]:
        try:
            request = idle.pop()
        except IndexError:
            request = model.create_infer_request()
        widened = (one.float() if one.is_floating_point() else one for one in inputs)
        outputs = request.infer([tensor.contiguous().numpy() for tensor in widened])
        idle.append(request)
        return tuple(map(torch.from_numpy, outputs.to_tuple()))

    return forward


def _settings(precision: Precision, threads: int) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if without_int8(precision) == "bfloat16" else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
