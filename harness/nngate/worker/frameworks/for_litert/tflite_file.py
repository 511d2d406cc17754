"""The parts of a .tflite file, as plain values."""

from __future__ import annotations

import re
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nngate.worker.arithmetic.graph import Gap
from nngate.worker.values import Array, Narrow


def _names(enum: Any) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if not name.startswith("_")}


OPERATORS = _names(schema.BuiltinOperator)
TYPES = {number: name.lower() for number, name in _names(schema.TensorType).items()}
# The options whose values have names.
ENUMS = {
    "padding": _names(schema.Padding),
    "fused_activation_function": _names(schema.ActivationFunctionType),
    "mode": _names(schema.MirrorPadMode),
    "reduce_function": _names(schema.ReduceWindowFunction),
    **dict.fromkeys(("output_type", "out_type", "idx_out_type", "quantized_bias_type"), TYPES),
}


def read(path: str) -> Any:
    """The model, with each buffer's bytes in its `data`."""
    with open(path, "rb") as file:
        content = file.read()
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        if buffer.offset > 1:  # A large model keeps its weights after the flatbuffer.
            buffer.data = np.frombuffer(content, np.uint8, buffer.size, buffer.offset)
            buffer.offset = buffer.size = 0
    return model


def save(model: Any, path: str) -> None:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    with open(path, "wb") as file:
        file.write(builder.Output())


def name_of(model: Any, operator: Any) -> str:
    code = model.operatorCodes[operator.opcodeIndex]
    custom = (code.customCode or b"").decode(errors="replace")
    return custom or OPERATORS.get(max(code.builtinCode, code.deprecatedBuiltinCode), "unknown")


def options_of(operator: Any) -> dict[str, Any]:
    """An operator's options, under the schema's own names such as `stride_w`."""
    table = operator.builtinOptions or operator.builtinOptions2
    found = {snake_case(name): value for name, value in (vars(table) if table else {}).items()}
    return {name: ENUMS[name][value] if name in ENUMS else value for name, value in found.items()}


def snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def shape_of(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(map(int, tensor.shape))


def constant(model: Any, tensor: Any) -> Array | None:
    """A tensor's stored values. None if it has none."""
    data, dtype = model.buffers[tensor.buffer].data, TYPES[tensor.type]
    if data is None or not len(data):
        return None
    if tensor.sparsity or dtype in ("string", "int2", "uint4"):
        raise Gap(f"it has a {'sparse' if tensor.sparsity else dtype} constant")
    if dtype == "int4":
        nibbles = Narrow.unpacked(dtype, shape_of(tensor), data.tobytes()).codes.astype(np.int8)
        return (nibbles ^ 8) - 8
    return np.frombuffer(data, dtype).reshape(shape_of(tensor))


def parameters(tensor: Any) -> tuple[Array, Array, int] | None:
    """The scale, zero point and axis of a quantised tensor. None for any other."""
    how = tensor.quantization
    if how and how.details:
        raise Gap("it has block-wise scales")
    if not how or how.scale is None or not np.any(how.scale) or "int" not in TYPES[tensor.type]:
        return None
    zero = np.array([0] if how.zeroPoint is None else how.zeroPoint)
    # Some converters give a bias the axis of its weights.
    axis = how.quantizedDimension if len(shape_of(tensor)) > 1 else 0
    return np.array(how.scale, np.float32), zero, axis


def add_tensor(model: Any, name: str, dtype: str, shape: Any, value: Array | None = None) -> int:
    tensor, tensors = schema.TensorT(), model.subgraphs[0].tensors
    tensor.name, tensor.shape, tensor.hasRank = name.encode(), list(shape), True
    tensors.append(tensor)
    set_values(model, tensor, dtype, value)
    return len(tensors) - 1


def set_values(model: Any, tensor: Any, dtype: str, value: Array | None) -> None:
    tensor.type = getattr(schema.TensorType, dtype.upper())
    if value is not None:
        buffer, tensor.buffer = schema.BufferT(), len(model.buffers)
        if dtype == "int4":
            buffer.data = Narrow(dtype, (value & 15).astype(np.uint8)).packed()
        else:
            buffer.data = np.frombuffer(value.astype(dtype).tobytes(), np.uint8)
        model.buffers.append(buffer)


def new_operator(model: Any, name: str, inputs: list[int], outputs: list[int], version: int) -> Any:
    code, operator = schema.OperatorCodeT(), schema.OperatorT()
    code.builtinCode, code.version = getattr(schema.BuiltinOperator, name), version
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    operator.opcodeIndex, operator.inputs, operator.outputs = (
        len(model.operatorCodes),
        inputs,
        outputs,
    )
    model.operatorCodes.append(code)
    return operator
