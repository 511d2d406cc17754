"""The ONNX operators that exact runs and controls compute themselves.

They are the quantising ones, and those that ONNX's evaluator lacks or computes slowly.
"""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

import numpy as np
from onnx import helper

from nngate.worker.arithmetic import codes, functions, windows
from nngate.worker.arithmetic.graph import Gap
from nngate.worker.arithmetic.windows import Window
from nngate.worker.values import Array

Attributes = Mapping[str, Any]


def _window(given: Attributes, kernel: Sequence[int], sides: Sequence[int]) -> Window:
    rank = len(kernel)
    pads, ones = given.get("pads", [0] * 2 * rank), [1] * rank
    strides, dilations = given.get("strides", ones), given.get("dilations", ones)
    window = Window(kernel, strides, dilations, list(zip(pads[:rank], pads[rank:])))
    auto = given.get("auto_pad", b"")
    return window.same(sides, auto == b"SAME_UPPER") if auto.startswith(b"SAME") else window


def _conv(given: Attributes, x: Array, w: Array, bias: Array | None = None) -> Array:
    window = _window(given, w.shape[2:], x.shape[2:])
    return windows.convolve(x, w, bias, window, given.get("group", 1))


def _conv_transpose(given: Attributes, x: Array, w: Array, bias: Array | None = None) -> Array:
    window, auto = _window(given, w.shape[2:], x.shape[2:]), given.get("auto_pad", b"")
    extra = given.get("output_padding", [0] * (x.ndim - 2))
    whole = (np.array(x.shape[2:]) - 1) * window.strides + window.spans + extra
    sides = given.get("output_shape", [])[2 - x.ndim :]
    if not sides and auto.startswith(b"SAME"):
        sides = list(np.multiply(x.shape[2:], window.strides))
    if sides:
        window = window.padded_by(np.maximum(whole - sides, 0), auto == b"SAME_UPPER")
    sides = sides or list(whole - np.sum(window.pads, 1))
    return windows.convolve_transposed(x, w, bias, window, given.get("group", 1), sides)


def _max_pool(given: Attributes, x: Array) -> Array:
    window = _window(given, given["kernel_shape"], x.shape[2:])
    return windows.max_pool(x, window, bool(given.get("ceil_mode")))


def _average_pool(given: Attributes, x: Array) -> Array:
    window = _window(given, given["kernel_shape"], x.shape[2:])
    ceil, count_pads = (bool(given.get(name)) for name in ("ceil_mode", "count_include_pad"))
    return windows.average_pool(x, window, ceil, count_pads)


def _quantise(given: Attributes, x: Array, scale: Array, zero: Array | None = None) -> Any:
    number = given.get("output_dtype")
    dtype = helper.tensor_dtype_to_np_dtype(number) if number else np.dtype("uint8")
    dtype = dtype if zero is None else zero.dtype
    if "int" not in dtype.name:
        raise Gap(f"it quantises to {dtype.name}")
    return codes.quantise(x, scale, zero, dtype, given.get("axis", 1), given.get("block_size", 0))


def _dequantise(given: Attributes, x: Array, scale: Array, zero: Array | None = None) -> Array:
    return codes.dequantise(x, scale, zero, given.get("axis", 1), given.get("block_size", 0))


def dynamic_parameters(x: Array) -> tuple[Array, Array]:
    """The scale and the zero point that DynamicQuantizeLinear chooses, in float32."""
    low, high = np.float32(x.min(initial=0)), np.float32(x.max(initial=0))
    scale = (high - low) / np.float32(255) or np.float32(1)
    return np.array(scale, np.float32), np.array(np.clip(np.rint(-low / scale), 0, 255), np.uint8)


def _unpacked(packed: Array, bits: int, count: int) -> Array:
    """The first `count` codes along the last axis. The first of a byte is in its lowest bits."""
    fields = packed[..., None] >> np.arange(0, 8, bits, dtype=np.uint8) & (2**bits - 1)
    return fields.reshape(*packed.shape[:-1], -1)[..., :count]


def block_weights(
    given: Attributes, packed: Array, scales: Array, zeros: Any = None, groups: Any = None
) -> Array:
    """The K×N weights of a MatMulNBits."""
    bits, depth, columns = given.get("bits", 4), given["K"], given["N"]
    scales = scales.reshape(columns, -1).astype(np.float64)
    if zeros is None:
        zeros = np.full(scales.shape, 2 ** (bits - 1))
    zeros = zeros.reshape(columns, -1)
    if zeros.dtype == np.uint8:
        zeros = _unpacked(zeros, bits, scales.shape[1])
    blocks = np.arange(depth) // given["block_size"] if groups is None else groups[:depth]
    values = _unpacked(packed.reshape(columns, -1), bits, depth).astype(np.float64)
    return ((values - zeros[:, blocks]) * scales[:, blocks]).T


def block_table(given: Attributes, table: Array, scales: Array, zeros: Any = None) -> Array:
    """The table of a GatherBlockQuantized. In uint8, its last axis is packed."""
    bits = given.get("bits", 4)
    if table.dtype == np.uint8:
        table = _unpacked(table, bits, table.shape[-1] * 8 // bits)
        zeros = 2 ** (bits - 1) if zeros is None else _unpacked(zeros, bits, scales.shape[-1])
    axis, block = given.get("quantize_axis", 1), given.get("block_size", 128)
    return codes.dequantise(table, scales, zeros, axis, block)


def self_attention(
    given: Attributes, x: Array, w: Array, bias: Array, mask: Array | None = None, *rest: Any
) -> Array:
    """onnxruntime's own Attention. Its mask is the length of each row, or a flag for each place."""
    batch, length, _ = x.shape
    plain_mask = mask is None or mask.shape in ((batch,), (batch, length))
    if rest or not plain_mask or given.get("do_rotary") or "qkv_hidden_sizes" in given:
        raise Gap("it has an Attention with a past, a rotation or an unusual mask")
    heads = (x @ w + bias).reshape(batch, length, 3, given["num_heads"], -1)
    q, k, v = heads.transpose(2, 0, 3, 1, 4)
    scores = q @ k.swapaxes(-1, -2) * (given.get("scale") or q.shape[-1] ** -0.5)
    if mask is not None:
        seen = mask if mask.ndim == 2 else np.arange(length) < mask[:, None]
        scores = scores + (seen == 0)[:, None, None] * given.get("mask_filter_value", -10000.0)
    if given.get("unidirectional"):
        scores = np.where(np.tri(length, dtype=bool), scores, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return (shares / shares.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(batch, length, -1)


# Each takes the node's attributes, then its inputs, and has one output.
KERNELS: dict[str, Callable[..., Any]] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "MatMul": lambda _, a, b: np.matmul(a, b),
    "QuantizeLinear": _quantise,
    "DequantizeLinear": _dequantise,
    "Erf": lambda _, x: functions.erf(x),
    "Gelu": lambda given, x: functions.gelu(x, given.get("approximate") == b"tanh"),
    "BiasGelu": lambda _, x, bias: functions.gelu(x + bias, by_tanh=False),
    "FastGelu": lambda _, x, bias=0: functions.gelu(x + bias, by_tanh=True),
    "QuickGelu": lambda given, x: x * functions.sigmoid(given.get("alpha", 1.702) * x),
}
