"""A transformer's blocks, compiled for this processor by OpenVINO, which is installed on x86."""

import importlib.util
import inspect
import io
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from streetdiff.engine.stage import file_digest
from streetdiff.models import int8
from streetdiff.models.precision import Precision, is_int8, without_int8
from streetdiff.models.transformer import (
    POOLED,
    QUICK_GELU,
    Activation,
    Block,
    Forward,
    Linear,
    Norm,
)

Node: TypeAlias = Any
"""Of OpenVINO's graph."""
Constant: TypeAlias = Callable[[Tensor], Node]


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


@cache
def code() -> list[str]:
    """Digests of the source that decides what is compiled."""
    return [file_digest(Path(inspect.getfile(part))) for part in (Block, int8, exported)]


def exported(blocks: Iterable[Block], depths: Sequence[int], precision: Precision) -> bytes:
    """`transformer.through`, for any number of images and tokens, and this processor alone."""
    states: list[Node] = []
    for block in blocks:
        states = states or [_ops().parameter([-1, -1, len(block.norms[0].weight)], np.float32)]
        states.append(_block(block, states[-1], _int8_linear if is_int8(precision) else _linear))
    graph = _openvino().Model([states[depth] for depth in depths], states[:1])
    file = io.BytesIO()
    _core().compile_model(graph, "CPU", _settings(precision, 1)).export_model(file)
    return file.getvalue()


def imported(content: bytes, precision: Precision, threads: int) -> Forward:
    """What `exported` gave, ready to be called from any thread."""
    model = _core().import_model(io.BytesIO(content), "CPU", _settings(precision, threads))
    idle: list[Any] = []

    def forward(tokens: Tensor) -> list[Tensor]:
        try:
            request = idle.pop()
        except IndexError:
            request = model.create_infer_request()
        outputs = request.infer([tokens.contiguous().numpy()])
        idle.append(request)
        return [*map(torch.from_numpy, outputs.to_tuple())]

    return forward


def _settings(precision: Precision, threads: int) -> dict[str, object]:
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if without_int8(precision) == "bfloat16" else "f32",
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        "ENABLE_CPU_PINNING": False,
    }


def _ops() -> Any:
    return _openvino().opset13


def _block(block: Block, tokens: Node, linear: Callable[..., list[Node]]) -> Node:
    ops = _ops()
    to_attention, from_attention, widen, narrow = block.layers
    normed, width = _norm(block.norms[0], tokens), len(from_attention.weight)
    parts = linear(to_attention, normed, parts=3)
    if block.window:
        parts = [ops.reshape(part, [-1, block.window, width], False) for part in parts]
    if block.shortcut:
        (widened,) = linear(block.shortcut, normed)
        tokens, parts[0] = _pooled(widened, width), _pooled(parts[0], width)
    heads = (ops.reshape(part, [0, 0, block.heads, -1], True) for part in parts)
    attended = ops.scaled_dot_product_attention(*(ops.transpose(x, [0, 2, 1, 3]) for x in heads))
    joined = ops.reshape(ops.transpose(attended, [0, 2, 1, 3]), [0, 0, -1], True)
    if block.window:
        joined = ops.reshape(joined, _shape_like(tokens, width), False)
    tokens = ops.add(tokens, *linear(from_attention, joined))
    (wide,) = linear(widen, _norm(block.norms[1], tokens))
    return ops.add(tokens, *linear(narrow, _activated(wide, block.activation)))


def _pooled(tokens: Node, width: int) -> Node:
    return _ops().reduce_max(_ops().reshape(tokens, [0, -1, POOLED, width], True), [2], False)


def _norm(norm: Norm, inputs: Node) -> Node:
    ops = _ops()
    centred = ops.mvn(inputs, [-1], True, norm.eps, "inside_sqrt")
    return ops.add(ops.multiply(centred, _constant(norm.weight)), _constant(norm.bias))


def _activated(inputs: Node, activation: Activation) -> Node:
    ops = _ops()
    match activation:
        case "gelu":
            return ops.gelu(inputs, "erf")
        case "gelu_tanh":  # The same function by a sigmoid, which OpenVINO computes much faster.
            slope = np.float32(np.sqrt(8 / np.pi))
            gain = ops.add(ops.multiply(ops.multiply(inputs, inputs), 0.044715 * slope), slope)
            return ops.multiply(inputs, ops.sigmoid(ops.multiply(inputs, gain)))
        case "quick_gelu":
            return ops.swish(inputs, np.float32(QUICK_GELU))
        case "swiglu":
            gate, value = ops.split(inputs, -1, 2).outputs()
            return ops.multiply(ops.swish(gate), value)


def _linear(layer: Linear, inputs: Node, parts: int = 1) -> list[Node]:
    """Its outputs, in equal parts. A product for each part is quicker than splitting one."""
    products = _products(inputs, layer.weight.chunk(parts), _constant)
    return [*map(_ops().add, products, map(_constant, layer.bias.chunk(parts)))]


def _int8_linear(layer: Linear, inputs: Node, parts: int = 1) -> list[Node]:
    """Every processor keeps to the weights that one without VNNI can add, so that all agree."""
    if layer.weight.shape[1] % int8.MIXED:
        return _linear(layer, inputs, parts)
    ops = _ops()
    groups = ops.reshape(inputs, [-1, int8.MIXED], False)
    turned = ops.matmul(groups, _constant(int8.hadamard(layer.weight.device)), False, False)
    turned = ops.reshape(turned, _shape_like(inputs, layer.weight.shape[1]), False)
    reach = ops.maximum(
        ops.reduce_max(turned, [-1], True), ops.negative(ops.reduce_min(turned, [-1], True))
    )
    steps = ops.divide(ops.add(reach, np.float32(1e-12)), np.float32(int8.LARGEST))
    span = np.array([0, 255], np.float32) - int8.LARGEST
    scaled = ops.multiply(turned, ops.divide(np.float32(1), steps))
    rounded = ops.fake_quantize(scaled, *span, *span, 256)
    multiply = _products if int8.has_vnni() else _convolutions
    products = multiply(rounded, layer.weight.chunk(parts), _int8_constant)
    outputs = (ops.multiply(product, steps) for product in products)
    return [*map(ops.add, outputs, map(_constant, layer.bias.chunk(parts)))]


def _constant(values: Tensor) -> Node:
    return _openvino().op.Constant(values.contiguous().numpy())


def _int8_constant(weight: Tensor) -> Node:
    """OpenVINO takes this pattern for int8 weights, and never widens them."""
    integers, scales = (
        _constant(part.view(*part.shape, *weight.shape[2:]))
        for part in int8.rounded_weights(weight.flatten(1), int8.LARGEST_WITHOUT_VNNI)
    )
    return _ops().multiply(_ops().convert(integers, np.float32), scales)


def _products(inputs: Node, weights: Sequence[Tensor], constant: Constant) -> list[Node]:
    return [_ops().matmul(inputs, constant(weight), False, True) for weight in weights]


def _convolutions(inputs: Node, weights: Sequence[Tensor], constant: Constant) -> list[Node]:
    """The same sums, with the tokens as a column of pixels. Without VNNI, OpenVINO's int8 product
    is no faster than float32, and its convolution twice as fast."""
    ops, ones, zeros, (width, depth) = _ops(), [1, 1], [0, 0], weights[0].shape
    # Pooling one pixel changes nothing, but it makes OpenVINO keep the channels last, so that the
    # two transpositions need not reorder memory.
    pixels = ops.reshape(inputs, [-1, depth, 1, 1], False)
    pixels = ops.max_pool(pixels, ones, ones, ones, ones, [3, 3]).output(0)
    column, shape = ops.transpose(pixels, [2, 1, 0, 3]), _shape_like(inputs, width)
    sums = (
        ops.convolution(column, constant(weight[..., None, None]), ones, zeros, zeros, ones)
        for weight in weights
    )
    return [ops.reshape(ops.transpose(one, [2, 1, 0, 3]), shape, False) for one in sums]


def _shape_like(tokens: Node, width: int) -> Node:
    ops = _ops()
    return ops.concat([ops.gather(ops.shape_of(tokens), [0, 1], 0), np.array([width])], 0)
