"""Compiling a network with OpenVINO, which runs a transformer on x86 in 60% of PyTorch's time."""

import importlib.util
import os
import sys
import warnings
from collections.abc import Callable, Sequence

import torch

from streetdiff.models.runtime import Runtime


def can_compile(runtime: Runtime) -> bool:
    """OpenVINO is installed on x86 alone. STREETDIFF_RUNTIME=torch does without it."""
    wanted = runtime.device.type == "cpu" and os.environ.get("STREETDIFF_RUNTIME") != "torch"
    return wanted and importlib.util.find_spec("openvino") is not None


def compiled(
    module: torch.nn.Module, example: torch.Tensor, shape: Sequence[int], runtime: Runtime
) -> Callable[[torch.Tensor], torch.Tensor]:
    """A float32 `module` at `runtime`'s precision, for inputs of `shape` (-1 is any length)."""
    # Importing OpenVINO reports usage to its makers, unless it finds this package missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    with warnings.catch_warnings(action="ignore"):
        graph = openvino.convert_model(module, example_input=example, input=list(shape))
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if runtime.dtype == torch.bfloat16 else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }
    model = openvino.compile_model(graph, "CPU", settings)
    return lambda batch: torch.from_numpy(model.create_infer_request().infer(batch.numpy())[0])
