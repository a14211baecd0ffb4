"""Running a network, or a part of one, in whichever way its Runtime says.

An adapter subclasses Graph and calls `runnable`. With OpenVINO the graph is built, quantised and
compiled on first use; later processes read it from the cache and never import transformers.
"""

import gc
import inspect
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from streetdiff.engine.progress import notice, warn
from streetdiff.engine.stage import file_digest
from streetdiff.errors import StreetdiffError
from streetdiff.imagery.pictures import load_rgb
from streetdiff.imagery.pixels import Rgb
from streetdiff.models import compiler
from streetdiff.models.compiler import Forward, cached
from streetdiff.models.hub import checkpoint
from streetdiff.models.precision import Precision, is_int8
from streetdiff.models.runtime import Runtime, machine

_CALIBRATION = [
    Path(__file__).parents[1] / "workflows" / "demo_panel" / f"{name}.jpg"
    for name in ("bridge_signs", "lane_banner", "offices", "palace")
]
"""One of each of the demo's places. No benchmark holds them."""
_say_once = cache(notice)


class Graph(nn.Module):
    """A function from tensors to a tuple of tensors, with no branch that depends on their values.

    Its constructor takes a model's name and any options, and imports transformers itself.
    """

    shapes: ClassVar[Sequence[Sequence[int]]]
    """Of the inputs. -1 is any length."""
    compiled_as: ClassVar[Mapping[Precision, Precision]] = {}
    """For each precision that does not suit it in OpenVINO, the one to use instead."""

    def example(self, photograph: Rgb) -> tuple[Tensor, ...]:
        """Typical inputs, to trace and to calibrate with. Small ones do, and are quicker."""
        raise NotImplementedError

    def int8_parts(self) -> Sequence[nn.Module]:
        """The modules whose layers may be quantised."""
        return ()


def batch_of(*images: Rgb) -> Tensor:
    """Images of one size, as images × rows × columns × 3 in uint8."""
    return torch.from_numpy(np.stack(images))


@cache
def runnable(kind: type[Graph], name: str, runtime: Runtime, *options: Any) -> Forward:
    """`kind(name, *options)` as a function. It takes tensors from any device, and leaves its
    outputs on the runtime's, in float32 or bfloat16."""
    if runtime.library == "openvino":
        try:
            return _compiled(kind, name, runtime, options)
        except _NotConvertibleError as error:
            warn(f"OpenVINO cannot compile {name} ({error}), so PyTorch runs it, more slowly.")
    graph = kind(name, *options).eval().to(runtime.device, runtime.dtype)

    @torch.no_grad()
    def forward(*inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(graph(*(tensor.to(runtime.device) for tensor in inputs)))

    return forward


class _NotConvertibleError(StreetdiffError):
    pass


def _compiled(kind: type[Graph], name: str, runtime: Runtime, options: Sequence[Any]) -> Forward:
    precision = kind.compiled_as.get(runtime.precision, runtime.precision)

    def exported() -> bytes:
        with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.no_grad():
            graph = kind(name, *options).eval()
            examples = [graph.example(load_rgb(path)) for path in _CALIBRATION]
            if is_int8(precision) and graph.int8_parts():
                compiler.quantise(graph.int8_parts(), lambda: [graph(*x) for x in examples])
            try:
                converted = compiler.converted(graph, examples[0], kind.shapes)
                return compiler.exported(converted, precision)
            except Exception as error:  # Tracing and converting raise from several families.
                raise _NotConvertibleError(type(error).__name__) from error

    def make() -> bytes:
        _say_once(f"Compiling {name} for this processor. This happens once.")
        content = exported()
        gc.collect()  # A traced module is full of cycles, which hold on to its weights.
        return content

    sources = (inspect.getfile(part) for part in (kind, compiler))
    code = [file_digest(Path(source)) for source in sources]
    key = code, checkpoint(name).revision, options, precision, machine(runtime.device)
    content = cached(kind.__name__.strip("_"), key, make)
    return compiler.imported(content, precision, torch.get_num_threads())
