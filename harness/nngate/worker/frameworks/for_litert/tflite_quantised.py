"""Writes a case of the `quant` suite as a .tflite."""

from __future__ import annotations

import os
from typing import Any, Mapping, Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nngate.worker.arithmetic.fitting import QUANTISED, Fit, fit
from nngate.worker.arithmetic.graph import Arithmetic, run
from nngate.worker.frameworks.for_litert import tflite_file as file
from nngate.worker.frameworks.for_litert import tflite_graph
from nngate.worker.values import Array

# The operators whose table of options is not named after them.
_TABLES = {
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), "Pool2D"),
    **dict.fromkeys(("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD"), "Reducer"),
    **dict.fromkeys(("MAXIMUM", "MINIMUM"), "MaximumMinimum"),
    "CONCATENATION": "Concatenation",
    "L2_NORMALIZATION": "L2Norm",
    "UNIDIRECTIONAL_SEQUENCE_RNN": "SequenceRNN",
}


def write(folder: str, program: Mapping[str, Any], opset: int) -> dict[str, Any]:
    """Write the model, and return its path and its inputs."""
    writer = _Writer()
    for data in program["data"]:
        writer.add_data(data["name"], data["value"], data["constant"])
    for step in program["steps"]:
        writer.add(**step)
    path = os.path.join(folder, "model.tflite")
    return {"path": path, "inputs": writer.save(program["outputs"], path)}


class _Writer:
    """An operator's output starts as a float tensor, which the step after it quantises."""

    def __init__(self) -> None:
        self._model, self._graph = schema.ModelT(), schema.SubGraphT()
        self._model.version, self._model.description = 3, "nngate"
        self._model.subgraphs, self._model.operatorCodes = [self._graph], []
        self._model.buffers = [schema.BufferT()]
        self._graph.tensors, self._graph.operators, self._graph.inputs = [], [], []
        self._numbers: dict[str, int] = {}
        self._values: dict[int, Array] = {}  # Real numbers, for a quantised tensor too.
        self._inputs: dict[int, Array] = {}
        self._fits: dict[str, Fit] = {}

    def add_data(self, name: str, value: Array, constant: bool) -> int:
        number = file.add_tensor(
            self._model, name, value.dtype.name, value.shape, value if constant else None
        )
        self._numbers[name], self._values[number] = number, value
        if not constant:
            self._inputs[number] = value
        return number

    def add(self, op: str, operands: list[Any], keywords: Any, outputs: list[str]) -> None:
        inputs = list(map(self._number, operands))
        if op == QUANTISED:
            self._quantise(inputs[0], keywords, outputs[0])
            return
        options = dict(keywords)
        dtype = options.pop("to", "float32")
        made = [file.add_tensor(self._model, name, dtype, ()) for name in outputs]
        operator = file.new_operator(self._model, op, inputs, made, options.pop("version", 1))
        for position in options.pop("states", ()):
            self._inputs.pop(inputs[position])
            self._graph.tensors[inputs[position]].isVariable = True
        operator.intermediates = list(map(self._number, options.pop("intermediates", ()))) or None
        for number in operator.intermediates or ():
            self._inputs.pop(number, None)
        _set_options(operator, op, options)
        self._graph.operators.append(operator)
        self._graph.inputs, self._graph.outputs = list(self._inputs), made
        values = run(tflite_graph.load(self._model), list(self._inputs.values()), Arithmetic())
        for name, number, value in zip(outputs, made, values):
            self._numbers[name], self._values[number] = number, value
            tensor = self._graph.tensors[number]
            tensor.shape = list(value.shape)
            file.set_values(
                self._model, tensor, value.dtype.name.replace("float64", "float32"), None
            )

    def save(self, outputs: Sequence[str], path: str) -> dict[str, Array]:
        self._graph.inputs = list(self._inputs)
        self._graph.outputs = [self._numbers[name] for name in outputs]
        for name, number in zip(outputs, self._graph.outputs):
            self._graph.tensors[number].name = name.encode()
        file.save(self._model, path)
        return {self._graph.tensors[n].name.decode(): x for n, x in self._inputs.items()}

    def _quantise(self, number: int, asked: Mapping[str, Any], output: str) -> None:
        tensor, x = self._graph.tensors[number], self._values[number].astype(np.float64)
        how = self._fits[output] = fit(x, asked, self._fits)
        file.set_values(self._model, tensor, how.dtype, how.codes_of(x) if tensor.buffer else None)
        tensor.quantization = schema.QuantizationParametersT()
        tensor.quantization.scale = how.scale.ravel().tolist()
        tensor.quantization.zeroPoint = how.zero.ravel().tolist()
        tensor.quantization.quantizedDimension = how.axis % max(x.ndim, 1)
        if number in self._inputs:
            self._inputs[number] = how.codes_of(x).astype(how.dtype)
        self._numbers[output], self._values[number] = number, how.rounded(x)

    def _number(self, operand: Any) -> int:
        """The number of an operand. Plain numbers become a constant."""
        if operand is None or isinstance(operand, dict):
            return self._numbers[operand["tensor"]] if operand else -1
        value = np.asarray(operand)
        narrow = value.astype(np.float32 if value.dtype.kind == "f" else np.int32)
        return self.add_data(f"k{len(self._graph.tensors)}", narrow, True)


def _set_options(operator: Any, op: str, options: Mapping[str, Any]) -> None:
    wanted = f"{_TABLES.get(op, op.replace('_', ''))}Options".lower()
    for slot, union in (("Options", schema.BuiltinOptions), ("Options2", schema.BuiltinOptions2)):
        for name in (name for name in vars(union) if name.lower() == wanted):
            table = getattr(schema, f"{name}T")()
            fields = {file.snake_case(field): field for field in vars(table)}
            for key, value in options.items():
                numbers = {word: number for number, word in file.ENUMS.get(key, {}).items()}
                setattr(table, fields[key], numbers[value] if numbers else value)
            setattr(operator, f"builtin{slot}", table)
            setattr(operator, f"builtin{slot}Type", getattr(union, name))
            return
    if options:
        raise ValueError(f"{op} has no options")
