"""Writes a case of the `quant` suite as an ONNX model."""

from __future__ import annotations

import os
from typing import Any, Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nngate.worker import onnx_types
from nngate.worker.arithmetic.fitting import QUANTISED, Fit, fit
from nngate.worker.arithmetic.graph import Arithmetic, run
from nngate.worker.frameworks.for_onnx import onnx_graph
from nngate.worker.frameworks.for_onnx.onnx_emit import stamped
from nngate.worker.frameworks.for_onnx.onnx_lower import MICROSOFT
from nngate.worker.values import Array

_PARTS = "parts"  # The step that gives a quantised tensor's codes, scale and zero point.


def write(folder: str, program: Mapping[str, Any], opset: int) -> dict[str, Any]:
    """Write the model, and return its path and its inputs."""
    writer = _Writer(opset)
    for data in program["data"]:
        (writer.constants if data["constant"] else writer.inputs)[data["name"]] = data["value"]
    for step in program["steps"]:
        writer.add(**step)
    outputs = [writer.names.get(name, name) for name in program["outputs"]]
    model = writer.model(outputs)
    halves = onnx_graph.half_tensors(model)
    for info, value in zip(model.graph.output, writer.values(outputs)):
        dtype = halves.get(info.name) or value.dtype.name.replace("float64", "float32")
        info.CopyFrom(_info(info.name, dtype, value.shape))
    path = os.path.join(folder, "model.onnx")
    onnx.save(model, path)
    return {"path": path, "inputs": {i.name: writer.inputs[i.name] for i in model.graph.input}}


class _Writer:
    def __init__(self, opset: int) -> None:
        self.inputs: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        self.names: dict[str, str] = {}  # The program's names that stand for other tensors.
        self._opset = opset
        self._nodes: list[Any] = []
        self._fits: dict[str, Fit] = {}
        self._parts: dict[str, list[str]] = {}

    def add(self, op: str, operands: list[Any], keywords: Any, outputs: list[str]) -> None:
        if op == QUANTISED:
            self._quantise(self._name(operands[0]), keywords, outputs[0])
        elif op == _PARTS:
            self.names.update(zip(outputs, self._parts[operands[0]["tensor"]]))
        else:
            family, _, op = op.rpartition(".")
            if "to" in keywords:
                keywords = {**keywords, "to": onnx_types.NUMBERS[keywords["to"]]}
            inputs = list(map(self._name, operands))
            self._node(op, inputs, outputs, domain=MICROSOFT * bool(family), **keywords)

    def model(self, outputs: Sequence[str]) -> Any:
        """The model of the nodes that these outputs need."""
        needed, nodes = set(outputs), []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        graph = helper.make_graph(
            nodes[::-1],
            "nngate",
            [_info(n, x.dtype.name, x.shape) for n, x in self.inputs.items() if n in needed],
            list(map(helper.make_empty_tensor_value_info, outputs)),
            [numpy_helper.from_array(x, n) for n, x in self.constants.items() if n in needed],
        )
        model = stamped(graph, self._opset)
        if any(node.domain for node in nodes):
            model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
        return model

    def values(self, names: Sequence[str]) -> list[Array]:
        graph = onnx_graph.load(self.model(names))
        return run(graph, [self.inputs[name] for name in graph.inputs], Arithmetic())

    def _quantise(self, source: str, asked: Mapping[str, Any], output: str) -> None:
        given = self.inputs.get(source, self.constants.get(source))
        x = (self.values([source])[0] if given is None else given).astype(np.float64)
        how = self._fits[output] = fit(x, asked, self._fits)
        dtype = helper.tensor_dtype_to_np_dtype(onnx_types.NUMBERS[how.dtype])
        if "like" in asked:
            parameters = self._parts[asked["like"]["tensor"]][1:]
        else:
            absent = asked.get("zero") == "absent"
            scale = self._name(how.scale.astype(np.float32 if given is None else given.dtype))
            parameters = [scale, "" if absent else self._name(how.zero.astype(dtype))]
        layout = {"axis": how.axis} if how.scale.ndim else {}
        layout.update({"block_size": how.block} if how.block else {})
        whole = f"{output}_codes"
        if given is not None and asked["stored"] == "codes":
            store = self.inputs if source in self.inputs else self.constants
            store[whole] = how.codes_of(x).astype(dtype)
        else:
            if source in self.inputs and asked["stored"] == "rounded":
                self.inputs[source] = how.rounded(x).astype(np.float32)
            typed = not parameters[1] and how.dtype != "uint8"
            more = {"output_dtype": onnx_types.NUMBERS[how.dtype]} if typed else {}
            self._node("QuantizeLinear", [source, *parameters], [whole], **layout, **more)
        self._node("DequantizeLinear", [whole, *parameters], [output], **layout)
        self._parts[output] = [whole, *parameters]

    def _node(self, op: str, inputs: list[str], outputs: list[str], **attributes: Any) -> None:
        while not inputs[-1]:
            inputs = inputs[:-1]
        self._nodes.append(
            helper.make_node(op, inputs, outputs, f"{op}_{outputs[0]}", **attributes)
        )

    def _name(self, operand: Any) -> str:
        """The name of an operand. Plain numbers become a constant."""
        if operand is None or isinstance(operand, dict):
            name: str = operand["tensor"] if operand else ""
            return self.names.get(name, name)
        value, name = np.asarray(operand), f"k{len(self.constants)}"
        self.constants[name] = value.astype(np.float32) if value.dtype == np.float64 else value
        return name


def _info(name: str, dtype: str, shape: Sequence[int]) -> Any:
    return helper.make_tensor_value_info(name, onnx_types.NUMBERS[dtype], shape)
