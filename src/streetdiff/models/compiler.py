"""OpenVINO, which is installed on x86 alone: compiling a PyTorch module, and running the result."""

import importlib.util
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

import torch
from torch import Tensor

from streetdiff.models.precision import Precision, without_int8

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
