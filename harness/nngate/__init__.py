"""A conformance and regression gate for neural-network deployment toolchains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Gate",
    "Graph",
    "Layer",
    "Pretrained",
    "Result",
    "Tolerance",
    "aten_ops",
    "bringup",
    "data",
    "keras_layers",
    "leave_out",
    "model",
    "model_file",
    "node_cases",
    "onnx_ops",
    "op",
    "pairwise",
    "parts_of",
    "pattern",
    "quant_case",
    "quantised",
    "tf_ops",
    "tflite_ops",
]

if TYPE_CHECKING:
    from nngate import data
    from nngate.cases.declare import bringup, leave_out, model, model_file, node_cases, op, pattern
    from nngate.cases.expression import aten_ops, keras_layers, onnx_ops, tf_ops, tflite_ops
    from nngate.cases.network.graph import Graph
    from nngate.cases.network.layer import Layer
    from nngate.cases.network.pretrained import Pretrained
    from nngate.cases.quant import parts_of, quant_case, quantised
    from nngate.cases.sweep import pairwise
    from nngate.config.tolerance import Tolerance
    from nngate.plugin.gate import Gate
    from nngate.results import Result

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    **dict.fromkeys(
        ("bringup", "leave_out", "model", "model_file", "node_cases", "op", "pattern"),
        "cases.declare",
    ),
    **dict.fromkeys(
        ("aten_ops", "keras_layers", "onnx_ops", "tf_ops", "tflite_ops"), "cases.expression"
    ),
    **dict.fromkeys(("parts_of", "quant_case", "quantised"), "cases.quant"),
    "Graph": "cases.network.graph",
    "Layer": "cases.network.layer",
    "Pretrained": "cases.network.pretrained",
    "Gate": "plugin.gate",
    "Result": "results",
    "Tolerance": "config.tolerance",
    "pairwise": "cases.sweep",
}


def __getattr__(name: str) -> Any:
    if name == "data":
        return import_module("nngate.data")
    if name not in _HOMES:
        raise AttributeError(f"module 'nngate' has no attribute {name!r}")
    return getattr(import_module(f"nngate.{_HOMES[name]}"), name)
