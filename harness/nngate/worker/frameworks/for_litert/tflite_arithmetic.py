"""TFLite's operators that compute new values, on real numbers.

Each takes the operator's options, then its inputs. A fused activation is applied afterwards.
"""

from __future__ import annotations

import functools
from typing import Any, Callable, Mapping, Sequence

import numpy as np

from nngate.worker.arithmetic import functions, windows
from nngate.worker.arithmetic.windows import Window
from nngate.worker.values import Array

Options = Mapping[str, Any]


def _first(x: Array) -> Array:
    return np.moveaxis(x, -1, 1)


def _last(x: Array) -> Array:
    return np.moveaxis(x, 1, -1)


def _window(given: Options, kernel: Sequence[int], sides: Sequence[int]) -> Window:
    axes = "dhw"[-len(kernel) :]
    strides = [given[f"stride_{axis}"] for axis in axes]
    dilations = [given.get(f"dilation_{axis}_factor", 1) for axis in axes]
    window = Window(kernel, strides, dilations, [(0, 0)] * len(kernel))
    return window.same(sides) if given["padding"] == "SAME" else window


def _conv(given: Options, x: Array, w: Array, bias: Array | None = None) -> Array:
    window = _window(given, w.shape[1:-1], x.shape[1:-1])
    return _last(windows.convolve(_first(x), _first(w), bias, window, x.shape[-1] // w.shape[-1]))


def _conv_transposed(given: Options, x: Array, w: Array, bias: Array | None, shape: Array) -> Array:
    sides, kernels = list(shape[1:3]), np.moveaxis(w, -1, 0)
    window = _window(given, w.shape[1:3], sides)
    return _last(windows.convolve_transposed(_first(x), kernels, bias, window, 1, sides))


def _fully_connected(given: Options, x: Array, w: Array, bias: Array | None = None) -> Array:
    rows = x if given.get("keep_num_dims") else x.reshape(-1, w.shape[1])
    return rows @ w.T + (0 if bias is None else bias)


def _batch_matmul(given: Options, a: Array, b: Array) -> Array:
    a, b = (x.swapaxes(-1, -2) if given.get(f"adj_{n}") else x for n, x in (("x", a), ("y", b)))
    return a @ b


def _pool(pool: Callable[[Array, Window], Array]) -> Callable[..., Array]:
    def compute(given: Options, x: Array) -> Array:
        kernel = (given["filter_height"], given["filter_width"])
        return _last(pool(_first(x), _window(given, kernel, x.shape[1:3])))

    return compute


def _reduce(function: Callable[..., Array]) -> Callable[..., Array]:
    def compute(given: Options, x: Array, axes: Array) -> Array:
        each = tuple({axis % x.ndim for axis in axes.ravel().tolist()}) if x.ndim else ()
        return np.asarray(function(x, each, keepdims=bool(given.get("keep_dims"))), x.dtype)

    return compute


def _bilinear(given: Options, x: Array, size: Array) -> Array:
    for axis, count in enumerate(size.tolist(), start=1):
        side, half = x.shape[axis], 0.5 * given["half_pixel_centers"]
        ratio = (side - 1) / (count - 1) if given["align_corners"] and count > 1 else side / count
        at = np.clip((np.arange(count) + half) * ratio - half, 0, side - 1)
        share = (at % 1).reshape(-1, *[1] * (3 - axis)).astype(x.dtype)
        before, after = (np.take(x, end(at).astype(int), axis) for end in (np.floor, np.ceil))
        x = before + (after - before) * share
    return x


def _log_softmax(x: Array) -> Array:
    x = x - x.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def _local_norm(given: Options, x: Array) -> Array:
    places = np.arange(x.shape[-1])
    near = (np.abs(places[:, None] - places) <= given["radius"]).astype(x.dtype)
    return x / (given["bias"] + given["alpha"] * (x**2 @ near)) ** given["beta"]


def _cumsum(given: Options, x: Array, axis: Array) -> Array:
    def turned(values: Array) -> Array:
        return np.flip(values, axis.item()) if given["reverse"] else values

    return turned(np.cumsum(turned(x), axis.item(), x.dtype)) - x * given["exclusive"]


def _divide(a: Array, b: Array) -> Array:
    return a / b if a.dtype.kind == "f" else np.trunc(a / b).astype(a.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "NONE": lambda x: x,
    "RELU": lambda x: np.maximum(x, 0),
    "RELU6": lambda x: np.clip(x, 0, 6),
    "RELU_N1_TO_1": lambda x: np.clip(x, -1, 1),
    "RELU_0_TO_1": lambda x: np.clip(x, 0, 1),
    "TANH": np.tanh,
}
_PLAIN: dict[str, Callable[..., Array]] = {
    **ACTIVATIONS,
    **{name.upper(): getattr(np, name) for name in ("abs", "exp", "log", "sqrt", "sin", "cos")},
    **{name.upper(): getattr(np, name) for name in ("floor", "ceil", "round", "square", "sign")},
    **{name.upper(): getattr(np, name) for name in ("maximum", "minimum", "equal", "not_equal")},
    **{name.upper(): getattr(np, name) for name in ("less", "less_equal", "greater")},
    **{name.upper(): getattr(np, name) for name in ("greater_equal", "bitwise_xor", "right_shift")},
    **{name.upper(): getattr(np, name) for name in ("logical_and", "logical_or", "logical_not")},
    "ADD": np.add,
    "ADD_N": lambda *xs: functools.reduce(np.add, xs),
    "SUB": np.subtract,
    "MUL": np.multiply,
    "DIV": _divide,
    "POW": np.power,
    "NEG": np.negative,
    "ATAN2": np.arctan2,
    "FLOOR_DIV": np.floor_divide,
    "FLOOR_MOD": np.mod,
    "SQUARED_DIFFERENCE": lambda a, b: (a - b) ** 2,
    "RSQRT": lambda x: 1 / np.sqrt(x),
    "LOGISTIC": functions.sigmoid,
    "HARD_SWISH": lambda x: x * np.clip(x + 3, 0, 6) / 6,
    "ELU": lambda x: np.where(x > 0, x, np.expm1(x)),
    "PRELU": lambda x, slope: np.where(x > 0, x, x * slope),
    "LOG_SOFTMAX": _log_softmax,
    "L2_NORMALIZATION": lambda x: x / np.maximum(np.sqrt((x**2).sum(-1, keepdims=True)), 1e-6),
}


def without_options(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda _, *inputs: function(*inputs)


PRODUCTS: dict[str, Callable[..., Array]] = {
    "CONV_2D": _conv,
    "CONV_3D": lambda given, x, w, *bias: _conv(given, x, np.moveaxis(w, -1, 0), *bias),
    "DEPTHWISE_CONV_2D": lambda given, x, w, *bias: _conv(given, x, w.swapaxes(0, 3), *bias),
    "TRANSPOSE_CONV": _conv_transposed,
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _batch_matmul,
}
MEANS: dict[str, Callable[..., Array]] = {
    "AVERAGE_POOL_2D": _pool(windows.average_pool),
    "MEAN": _reduce(np.mean),
    "SUM": _reduce(np.sum),
}
PICKS: dict[str, Callable[..., Array]] = {
    "MAX_POOL_2D": _pool(windows.max_pool),
    "REDUCE_MAX": _reduce(np.max),
    "REDUCE_MIN": _reduce(np.min),
}
KERNELS: dict[str, Callable[..., Any]] = {
    **{name: without_options(function) for name, function in _PLAIN.items()},
    **PRODUCTS,
    **MEANS,
    **PICKS,
    "L2_POOL_2D": _pool(lambda x, window: np.sqrt(windows.average_pool(x**2, window))),
    "REDUCE_PROD": _reduce(np.prod),
    "REDUCE_ANY": _reduce(np.any),
    "REDUCE_ALL": _reduce(np.all),
    "RESIZE_BILINEAR": _bilinear,
    "SOFTMAX": lambda given, x: np.exp(_log_softmax(x * given["beta"])),
    "LEAKY_RELU": lambda given, x: np.where(x > 0, x, x * given["alpha"]),
    "GELU": lambda given, x: functions.gelu(x, bool(given.get("approximate"))),
    "LOCAL_RESPONSE_NORMALIZATION": _local_norm,
    "CUMSUM": _cumsum,
    "ARG_MAX": lambda given, x, axis: np.argmax(x, axis.item()).astype(given["output_type"]),
    "ARG_MIN": lambda given, x, axis: np.argmin(x, axis.item()).astype(given["output_type"]),
}
