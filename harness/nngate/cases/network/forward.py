"""Runs a network in NumPy float64, to calibrate its weights and as one oracle of its golden."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from nngate.cases.network import regions, sequence_forward
from nngate.cases.network.layer import Array, Layer

Weights = Mapping[str, Array]
_LARGEST_WINDOWS = 1 << 25  # Values that one piece of a convolution may copy.


def walk(
    layers: Sequence[Layer], inputs: Weights, step: Callable[[Layer, list[Array]], Array]
) -> dict[str, Array]:
    """Run the layers in order and return the outputs. `step` computes one layer."""
    live = {name: x.astype(np.float64) for name, x in inputs.items()}
    last_reader = {name: layer.name for layer in layers for name in layer.inputs}
    outputs = {}
    for layer in layers:
        if layer.kind != "input":
            live[layer.name] = step(layer, [live[name] for name in layer.inputs])
            if layer.port:
                outputs[layer.name] = live[layer.name]
            live = {name: x for name, x in live.items() if last_reader.get(name) != layer.name}
    return outputs


def forward(layer: Layer, operands: list[Array], weights: Weights) -> Array:
    x, given = operands[0], layer.settings
    axis = given.get("axis", 0) + 1

    def per_channel(role: str) -> Any:
        if role not in weights:
            return 0
        return weights[role].astype(np.float64).reshape(-1, *[1] * (len(layer.shape) - 1))

    y: Array
    match layer.kind:
        case "conv":
            pieces = np.array_split(x, min(len(x), 1 + x.size * 9 // _LARGEST_WINDOWS))
            sums = [
                np.tensordot(weights["kernel"], _windows(layer, p, 0), ((1, 2, 3), (1, 4, 5)))
                for p in pieces
            ]
            y = np.concatenate(sums, 1).swapaxes(0, 1) + per_channel("bias")
        case "depthwise":
            taps = weights["kernel"].reshape(layer.channels, -1, 1, 1).swapaxes(0, 1)
            y = np.zeros((len(x), *layer.shape))
            for tap, seen in zip(taps, _taps(layer, x, 0), strict=True):
                y += tap * seen
        case "deconv":
            y = np.tensordot(x, weights["kernel"], (1, 0)).transpose(0, 3, 1, 4, 2, 5)
            y = y.reshape(len(x), *layer.shape) + per_channel("bias")
        case "dense":
            y = x @ weights["kernel"].T + per_channel("bias")
        case "batch_norm":
            spread = np.sqrt(per_channel("variance") + given["epsilon"])
            y = (x - per_channel("mean")) * (per_channel("scale") / spread) + per_channel("offset")
        case "relu":
            y = np.maximum(x, 0)
        case "clip":
            y = np.clip(x, given["low"], given["high"])
        case "sigmoid":
            y = (1 + np.tanh(x / 2)) / 2
        case "exp":
            y = np.exp(x)
        case "softmax":
            y = np.exp(x - x.max(axis, keepdims=True))
            y /= y.sum(axis, keepdims=True)
        case "l2_normalise":
            y = x / np.linalg.norm(x, axis=axis, keepdims=True)
        case "add" | "subtract" | "multiply" | "matmul":
            y = getattr(np, layer.kind)(*operands)
        case "affine":
            y = x * layer.constants.get("times", 1) + layer.constants.get("plus", 0)
        case "max_pool":
            y = np.full((len(x), *layer.shape), -np.inf)
            for seen in _taps(layer, x, -np.inf):
                np.maximum(y, seen, out=y)
        case "average_pool":
            inside = _windows(layer, np.ones_like(x[:1, :1]), 0).sum((4, 5))
            y = sum(_taps(layer, x, 0)) / inside
        case "global_average_pool":
            y = x.mean((2, 3))
        case "reduce_max":
            y = x.max(-1)
        case "reduce_sum":
            y = x.sum(-1)
        case "top_k":
            y = np.argsort(-x, kind="stable")[..., : layer.shape[-1]]
        case "argmax":
            y = x.argmax(1)
        case "resize":
            rows, columns = (_blend(side, layer.shape[1], given["linear"]) for side in x.shape[2:])
            y = rows @ x @ columns.T
        case "pixel_shuffle":
            y = x.reshape(len(x), given["factor"], given["factor"], layer.channels, *x.shape[2:])
            y = y.transpose(0, 3, 4, 1, 5, 2).reshape(len(x), *layer.shape)
        case "concat":
            y = np.concatenate(operands, axis)
        case "slice":
            y = x.take(range(given["start"], given["start"] + layer.shape[axis - 1]), axis)
        case "reshape":
            y = x.reshape(x.size // prod(layer.shape), *layer.shape)
        case "transpose":
            y = x.transpose(0, *(n + 1 for n in given["order"]))
        case "select_boxes":
            y = np.concatenate(
                [b[regions.select(layer, b, s)] for b, s in zip(*operands, strict=True)]
            )
        case "roi_align":
            y = regions.align(layer, x, operands[1:])
        case _:
            y = sequence_forward.forward(layer, operands, weights)
    return y


def _windows(layer: Layer, x: Array, fill: float) -> Array:
    given = layer.settings
    kernel, pad = (np.broadcast_to(given[key], 2) for key in ("kernel", "pad"))
    stride, gap = given["stride"], given.get("dilation", 1)
    if pad.any():
        x = np.pad(x, [(0, 0), (0, 0), *((p, p) for p in pad)], constant_values=fill)
    every = sliding_window_view(x, tuple((kernel - 1) * gap + 1), (2, 3))
    return every[:, :, ::stride, ::stride, ::gap, ::gap]


def _taps(layer: Layer, x: Array, fill: float) -> Iterator[Array]:
    windows = _windows(layer, x, fill)
    return (windows[..., row, column] for row, column in np.ndindex(windows.shape[4:]))


def _blend(before: int, after: int, linear: bool) -> Array:
    at = np.linspace(0, before - 1, after) if linear else np.arange(after) * before // after
    return np.asarray(np.maximum(1.0 - np.abs(at[:, None] - np.arange(before)), 0))
