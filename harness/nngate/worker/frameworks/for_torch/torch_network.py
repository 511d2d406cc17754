"""Writes the graph builder's layers as a PyTorch module."""

from __future__ import annotations

from typing import Any, Callable, Mapping, Sequence

import numpy as np
import torch
from torch.nn import functional as f

from nngate.worker.frameworks.for_torch import torch_sequences
from nngate.worker.frameworks.for_torch.torch_model import TorchModel, to_torch, zeros

Layer = Mapping[str, Any]

_PLAIN: dict[str, Callable[..., Any]] = {
    "relu": f.relu,
    "sigmoid": torch.sigmoid,
    "exp": torch.exp,
    "tanh": torch.tanh,
    "silu": f.silu,
    "add": torch.add,
    "subtract": torch.sub,
    "multiply": torch.mul,
    "matmul": torch.matmul,
    "global_average_pool": lambda x: f.adaptive_avg_pool2d(x, 1).flatten(1),
    "reduce_max": lambda x: x.amax(-1),
    "reduce_sum": lambda x: x.sum(-1),
    "argmax": lambda x: x.argmax(1),
}


def model_of(layers: Sequence[Layer], batch: int) -> TorchModel:
    """Weights that are given only as shapes are zero."""
    inputs = [
        {
            "name": each["name"],
            "dtype": "int64" if each["settings"].get("integers") else "float32",
            "shape": [batch, *each["shape"]],
        }
        for each in layers
        if each["port"] == "input"
    ]
    examples = [zeros(port["dtype"], port["shape"]) for port in inputs]
    outputs = [each["name"] for each in layers if each["port"] == "output"]
    return TorchModel(_Network(layers).eval(), inputs, examples, outputs)


class _Network(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, layers: Sequence[Layer]) -> None:
        super().__init__()
        # Without its arrays, a layer is a plain constant for the exporters.
        self._layers: list[Layer] = [
            {**each, "weights": None, "constants": None} for each in layers
        ]
        self._numbers = {each["name"]: number for number, each in enumerate(layers)}
        self.held = torch.nn.ModuleList(map(_weights_of, layers))

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        names = [each["name"] for each in self._layers if each["port"] == "input"]
        known = dict(zip(names, inputs))
        for layer in self._layers:
            if layer["port"] != "input":
                held = self.held[self._numbers[layer["settings"].get("shares", layer["name"])]]
                weights = {role: getattr(held, role) for role in held.roles}
                operands = [known[name] for name in layer["inputs"]]
                known[layer["name"]] = _computed(layer, operands, weights)
        return tuple(known[each["name"]] for each in self._layers if each["port"] == "output")


def _weights_of(layer: Layer) -> Any:
    held = torch.nn.Module()
    arrays = {**layer["weights"], **layer["constants"]}
    held.roles = list(arrays)
    for role, values in arrays.items():
        tensor = to_torch(values) if isinstance(values, np.ndarray) else torch.zeros(values)
        if role in ("mean", "variance") or role in layer["constants"]:
            held.register_buffer(role, tensor)
        else:
            held.register_parameter(role, torch.nn.Parameter(tensor, requires_grad=False))
    return held


def _computed(layer: Layer, operands: list[Any], w: Mapping[str, Any]) -> Any:
    kind, given, shape, x = layer["kind"], layer["settings"], layer["shape"], operands[0]
    axis = given.get("axis", 0) + 1
    if kind in _PLAIN:
        return _PLAIN[kind](*operands)
    if kind in torch_sequences.FUNCTIONS:
        return torch_sequences.FUNCTIONS[kind](given, w, *operands)
    if kind in ("conv", "depthwise"):
        window = (given["stride"], given["pad"], given.get("dilation", 1))
        groups = shape[0] if kind == "depthwise" else 1
        return f.conv2d(x, w["kernel"], w.get("bias"), *window, groups)
    if kind == "deconv":
        return f.conv_transpose2d(x, w["kernel"], w["bias"], stride=2)
    if kind == "dense":
        return f.linear(x, w["kernel"], w["bias"])
    if kind == "batch_norm":
        statistics = (w["mean"], w["variance"], w["scale"], w["offset"])
        return f.batch_norm(x, *statistics, eps=given["epsilon"])
    if kind == "max_pool":
        return f.max_pool2d(x, given["kernel"], given["stride"], given["pad"])
    if kind == "average_pool":
        window = (given["kernel"], given["stride"], given["pad"])
        return f.avg_pool2d(x, *window, count_include_pad=False)
    if kind == "clip":
        return f.hardtanh(x, given["low"], given["high"])
    if kind == "softmax":
        return x.softmax(axis)
    if kind == "l2_normalise":
        return f.normalize(x, dim=axis)
    if kind == "affine":
        x = x * w["times"] if "times" in w else x
        return x + w["plus"] if "plus" in w else x
    if kind == "top_k":
        return x.topk(shape[-1]).indices
    if kind == "resize":
        how = {"mode": "bilinear", "align_corners": True} if given["linear"] else {}
        return f.interpolate(x, list(shape[1:]), **how)
    if kind == "pixel_shuffle":  # PyTorch keeps the pixels of one channel together.
        by_channel = x.reshape(len(x), -1, shape[0], *x.shape[2:]).transpose(1, 2)
        return f.pixel_shuffle(by_channel.flatten(1, 2), given["factor"])
    if kind == "concat":
        return torch.cat(operands, axis)
    if kind == "slice":
        return x[(slice(None),) * axis + (slice(given["start"], given["start"] + shape[axis - 1]),)]
    if kind == "reshape":
        return x.reshape(-1, *shape)
    if kind == "transpose":
        return x.permute(0, *(n + 1 for n in given["order"]))
    raise ValueError(f"a {kind} layer is written for ONNX only")
