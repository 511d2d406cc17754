"""Spells a .tflite's integer operators as DEQUANTIZE, the float operator, QUANTIZE."""

from __future__ import annotations

from typing import Any

from ai_edge_litert import schema_py_generated as schema

from nngate.worker.arithmetic import codes
from nngate.worker.frameworks.for_litert import tflite_file as file


def lower(model: Any) -> None:
    graph, operators = model.subgraphs[0], []

    def real(number: int) -> int:
        """A new float tensor for a quantised one, and the same number for any other."""
        tensor = graph.tensors[number]
        how = number >= 0 and file.parameters(tensor)
        if not how:
            return number
        stored = file.constant(model, tensor)
        values = None if stored is None else codes.dequantise(stored, *how)
        made = file.add_tensor(
            model, f"real{len(graph.tensors)}", "float32", file.shape_of(tensor), values
        )
        graph.tensors[made].isVariable = tensor.isVariable
        return made

    def convert(op: str, source: int, result: int) -> None:
        operators.append(file.new_operator(model, op, [source], [result], 2))

    for operator in graph.operators:
        op, inputs, outputs = file.name_of(model, operator), operator.inputs, operator.outputs
        if op == "DEQUANTIZE" or (
            op == "QUANTIZE" and not file.parameters(graph.tensors[inputs[0]])
        ):
            operators.append(operator)
            continue
        operator.inputs = list(map(real, inputs))
        for old, new in zip(inputs, operator.inputs):
            if old != new and not (graph.tensors[new].buffer or graph.tensors[new].isVariable):
                convert("DEQUANTIZE", old, new)
        if op == "QUANTIZE":
            convert(op, operator.inputs[0], outputs[0])
            continue
        operator.outputs, operator.intermediates = list(map(real, outputs)), None
        if hasattr(operator.builtinOptions, "quantizedBiasType"):
            operator.builtinOptions.quantizedBiasType = schema.TensorType.FLOAT32
        operators.append(operator)
        for old, new in zip(outputs, operator.outputs):
            if old != new:
                convert("QUANTIZE", new, old)
    graph.operators = operators
