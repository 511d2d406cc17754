"""Seeded weights under which a fault in any layer reaches the outputs.

With plain random weights, a deep network's outputs hardly depend on its inner layers. So kernels
are He-scaled, and the network is run on the photos as its weights are drawn: each batch
normalisation gets the statistics that it really sees, and each dense layer is centred. That run
is in float64, which keeps the float32 weights the same on every CPU to within their last bit.
"""

import zlib
from collections.abc import Sequence
from dataclasses import asdict
from math import prod, sqrt
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from nngate.cases import photos
from nngate.cases.graph import Layer

# Part of every model's definition. Raise it with any change to the weights or to the inputs.
RECIPE = 1

Floats = NDArray[Any]


def inputs_for(layers: Sequence[Layer], batch: int, shift: int = 0) -> dict[str, Floats]:
    ports = [layer for layer in layers if layer.port == "input"]
    return {
        port.name: photos.views(port.shape[-1], n + shift, batch) for n, port in enumerate(ports)
    }


def materialise(layers: Sequence[Layer]) -> list[dict[str, Any]]:
    """The layers as a framework's worker takes them, with arrays in place of weight shapes."""
    live = {name: x.astype(np.float64) for name, x in inputs_for(layers, photos.COUNT).items()}
    last_reader = {name: layer.name for layer in layers for name in layer.inputs}
    network = []
    for layer in layers:
        weights: dict[str, Floats] = {}
        if layer.kind != "input":
            operands = [live[name] for name in layer.inputs]
            weights = {k: w.astype(np.float32) for k, w in _draw(layer, operands[0]).items()}
            live[layer.name] = _forward(layer, operands, weights)
            live = {n: x for n, x in live.items() if last_reader.get(n) != layer.name}
        network.append({**asdict(layer), "weights": weights})
    return network


def _draw(layer: Layer, x: Floats) -> dict[str, Floats]:
    # Only RandomState promises the same numbers in every NumPy release.
    random = np.random.RandomState(zlib.crc32(layer.name.encode()))
    if layer.kind == "batch_norm":
        axes = (0, *range(2, x.ndim))
        gamma = float(layer.settings["gamma"])
        return {
            "scale": gamma * random.uniform(0.75, 1.25, layer.channels),
            "offset": gamma * random.normal(0, 0.1, layer.channels),
            "mean": x.mean(axes),
            "variance": x.var(axes),
        }
    if "kernel" not in layer.weights:
        return {}
    shape = layer.weights["kernel"]
    drawn = {"kernel": random.normal(0, sqrt(2 / prod(shape[1:])), shape)}
    if layer.kind == "dense":
        drawn["bias"] = -drawn["kernel"] @ x.mean(0)
    elif "bias" in layer.weights:
        drawn["bias"] = random.normal(0, 0.1, layer.channels)
    return drawn


def _forward(layer: Layer, operands: list[Floats], weights: dict[str, Floats]) -> Floats:
    x = operands[0]

    def per_channel(role: str) -> Floats:
        values = weights.get(role, np.zeros(layer.channels)).astype(np.float64)
        return values.reshape(-1, *[1] * (len(layer.shape) - 1))

    y: Floats
    match layer.kind:
        case "conv":
            y = np.tensordot(weights["kernel"], _windows(layer, x, 0), ((1, 2, 3), (1, 4, 5)))
            y = y.swapaxes(0, 1) + per_channel("bias")
        case "batch_norm":
            spread = np.sqrt(per_channel("variance") + float(layer.settings["epsilon"]))
            y = (x - per_channel("mean")) * (per_channel("scale") / spread) + per_channel("offset")
        case "relu":
            y = np.maximum(x, 0)
        case "add":
            y = x + operands[1]
        case "max_pool":
            y = _windows(layer, x, -np.inf).max((4, 5))
        case "global_average_pool":
            y = x.mean((2, 3))
        case "dense":
            y = x @ weights["kernel"].T + per_channel("bias")
        case _:
            raise NotImplementedError(layer.kind)
    return y


def _windows(layer: Layer, x: Floats, fill: float) -> Floats:
    kernel, stride, pad = (int(layer.settings[key]) for key in ("kernel", "stride", "pad"))
    padded = np.pad(x, ((0, 0), (0, 0), (pad, pad), (pad, pad)), constant_values=fill)
    return sliding_window_view(padded, (kernel, kernel), (2, 3))[:, :, ::stride, ::stride]
