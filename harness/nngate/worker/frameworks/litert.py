"""The framework adapter for .tflite files, which uses LiteRT's reference kernels."""

from __future__ import annotations

import collections
import importlib
import os
import re
from typing import Any, Iterator

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from nngate.worker import tflite
from nngate.worker.adapter import Unsupported
from nngate.worker.arithmetic.codes import limits
from nngate.worker.arithmetic.graph import Graph
from nngate.worker.arithmetic.requests import Runs
from nngate.worker.frameworks import rounding
from nngate.worker.frameworks.for_litert import (
    cuts_tflite,
    tflite_file,
    tflite_graph,
    tflite_inputs,
    tflite_lower,
    tflite_quantised,
)
from nngate.worker.values import Value, as_value, type_name

FACTS = {
    "package": "ai-edge-litert",
    "default_version": "2.4.1",
    "formats": ["tflite"],
    "preload": True,
}
_LACKS_AN_OPERATOR = re.compile(r"unresolved custom op|Select TensorFlow op")
_NESTING = ("WHILE", "IF", "CALL", "STABLEHLO_COMPOSITE")


class Adapter(Runs):
    write_quantised = staticmethod(tflite_quantised.write)
    nodes = staticmethod(cuts_tflite.nodes)
    input_uses = staticmethod(tflite_inputs.uses)

    def describe(self) -> dict[str, str]:
        return {"version": importlib.import_module("importlib.metadata").version("ai-edge-litert")}

    def open(self, path: str, **_: object) -> dict[str, Any]:
        try:
            interpreter = _open(path)
        except ValueError as error:
            if "opcode" in str(error).lower() or "registration" in str(error).lower():
                return {"invalid": str(error)}
            return {"unreadable": f"it is not a .tflite model, or it is cut short ({error})"}
        ports = {
            side: list(map(_port, tflite.slots(interpreter, side), details))
            for side, details in (
                ("input", interpreter.get_input_details()),
                ("output", interpreter.get_output_details()),
            )
        }
        for port, span in zip(ports["input"], _spans(interpreter)):
            port["span"] = span
        for port, how in zip(ports["output"], _exactness(interpreter)):
            port.update(how)
        return {
            "path": path,
            "format": "tflite",
            "inputs": ports["input"],
            "outputs": ports["output"],
            "ops": sorted({op["op_name"] for op in interpreter._get_ops_details()}),
            "quantised": any(map(_is_quantised, interpreter.get_tensor_details())),
            "types": ["float16"] * ("fp16" in tflite.precisions(interpreter)),
        }

    def outline(self, path: str, kind: str) -> dict[str, Any]:
        """Summarise the file by parsing it, since the interpreter refuses custom operators."""
        model = tflite_file.read(path)
        operators = [each for graph in model.subgraphs for each in graph.operators or ()]
        words = (model.description or b"").decode(errors="replace").rstrip(".")
        return {
            "counts": dict(collections.Counter(tflite_file.name_of(model, o) for o in operators)),
            "producer": f"{words}, schema {model.version}".lstrip(", "),
        }

    def cut(self, **part: Any) -> dict[str, Any]:
        return self.open(cuts_tflite.write(**part))

    def load_graph(self, path: str) -> Graph:
        return tflite_graph.load(tflite_file.read(path))

    def spell_out(self, model: str, folder: str) -> str:
        """Write the model with float operators in place of its integer ones."""
        loaded, path = tflite_file.read(model), os.path.join(folder, "model.tflite")
        tflite_lower.lower(loaded)
        tflite_file.save(loaded, path)
        return path

    def evaluate(self, model: str, inputs: dict[str, Value], outputs: list[str]) -> list[Value]:
        try:
            results = tflite.infer(_open(model), dict(enumerate(inputs.values())))
        except (RuntimeError, ValueError) as error:
            if _LACKS_AN_OPERATOR.search(str(error)):  # The file may be meant for another runtime.
                raise Unsupported(str(error)) from error
            raise
        return list(map(as_value, results))


def _open(path: str) -> Any:
    return Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)


def _is_quantised(detail: dict[str, Any]) -> bool:
    whole = np.dtype(detail["dtype"]).kind in "iu"
    return whole and bool(np.any(detail["quantization_parameters"]["scales"]))


def _spans(interpreter: Any) -> Iterator[list[float] | None]:
    """Yield, for each input, the range of the QUANTIZE that reads it."""
    tensors = {detail["index"]: detail for detail in interpreter.get_tensor_details()}
    quantising = (op for op in interpreter._get_ops_details() if op["op_name"] == "QUANTIZE")
    results = {op["inputs"][0]: tensors[op["outputs"][0]] for op in quantising}
    for detail in interpreter.get_input_details():
        result = results.get(detail["index"])
        if result is None or detail["dtype"] != np.float32:
            yield None
        else:
            (scale, zero), ends = result["quantization"], limits(np.dtype(result["dtype"]).name)
            yield [float((end - zero) * scale) for end in ends]


def _exactness(interpreter: Any) -> Iterator[dict[str, Any]]:
    """Yield, for each output, whether it is computed in fp32, and its dequantisation scale."""
    tensors = {detail["index"]: detail for detail in interpreter.get_tensor_details()}
    coarse = {
        index
        for index, detail in tensors.items()
        if tflite.precision_of(detail) or _is_quantised(detail)
    }
    ops = interpreter._get_ops_details()
    nested = any(op["op_name"] in _NESTING for op in ops)

    def node(op: dict[str, Any]) -> rounding.Node:
        effect = "widens" if op["op_name"] in ("DEQUANTIZE", "CAST") else ""
        effect = "rounds" if not coarse.isdisjoint(op["outputs"]) else effect
        return rounding.Node(op["inputs"], op["outputs"], effect)

    rounded = rounding.rounded(map(node, ops), coarse)
    sources = {op["outputs"][0]: op["inputs"][0] for op in ops if op["op_name"] == "DEQUANTIZE"}
    for index in (detail["index"] for detail in interpreter.get_output_details()):
        yield {
            "unrounded": bool(coarse) and not nested and index not in rounded,
            "step": float(tensors[sources[index]]["quantization"][0]) if index in sources else 0.0,
        }


def _port(names: list[str], detail: dict[str, Any]) -> dict[str, Any]:
    scale, zero_point = detail["quantization"]
    return {
        "name": names[0],
        "tensor": names[1],
        "dtype": type_name(np.zeros(0, detail["dtype"])),
        "shape": [int(side) if side >= 0 else None for side in detail["shape_signature"]],
        "quantisation": [float(scale), int(zero_point)] if scale else None,
    }
