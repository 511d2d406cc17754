"""Describes the installed operator schemas, and writes a model from the host's nodes."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import onnx
import onnx.parser
from onnx import AttributeProto, helper, numpy_helper

from nngate.worker import onnx_types
from nngate.worker.frameworks.for_onnx.onnx_emit import ML, ml_opset, stamped
from nngate.worker.frameworks.for_onnx.onnx_read import describe
from nngate.worker.values import Narrow, Value

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")


def schemas() -> dict[str, Any]:
    every = [each for each in onnx.defs.get_all_schemas_with_history() if each.domain in ("", ML)]
    return {"opset": onnx.defs.onnx_opset_version(), "schemas": list(map(_schema, every))}


def _schema(schema: Any) -> dict[str, Any]:
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    inputs = [[each.name, each.option.name, each.type_str] for each in schema.inputs]
    since = schema.since_version
    if schema.domain:
        since = min(row[2] for row in helper.VERSION_TABLE if row[3] >= since)
    return {
        "op": schema.name,
        "since": since,
        "deprecated": schema.deprecated,
        "inputs": inputs,
        "max_outputs": schema.max_output,
        "attributes": {name: [_default(a), a.required] for name, a in schema.attributes.items()},
        "types": {name: _dtypes(allowed.get(name, [name])) for _, _, name in inputs},
        "tensors": [name for name, a in schema.attributes.items() if "TENSOR" in a.type.name],
    }


def _default(attribute: Any) -> Any:
    given = attribute.default_value
    if given.type == AttributeProto.FLOAT:
        return float(f"{given.f:.7g}")
    if given.type == AttributeProto.STRING:
        return given.s.decode()
    return given.i if given.type == AttributeProto.INT else None


def _dtypes(types: list[str]) -> list[str]:
    names = [m[1].upper() for m in (re.fullmatch(r"tensor\((\w+)\)", t) for t in types) if m]
    return [onnx_types.NAMES.get(getattr(onnx.TensorProto, name), name) for name in names]


def write(
    path: str,
    opset: int,
    nodes: list[dict[str, Any]],
    data: list[dict[str, Any]],
    outputs: list[str],
    ranks: list[int | None],
    feeds: dict[str, Value],
) -> dict[str, Any]:
    """Write the model, and return its facts.

    An output whose shape cannot be inferred gets dynamic dimensions, with its rank from `ranks`.
    """
    constants = {d["name"]: _tensor(d["name"], d["value"]) for d in data if d["value"] is not None}
    inputs = [
        helper.make_tensor_value_info(
            d["name"],
            onnx_types.NUMBERS[d["dtype"]],
            [f"open{n}" if side is None else side for n, side in enumerate(d["shape"])],
        )
        for d in data
        if d["value"] is None
    ]
    read = {name for node in nodes for name in node["inputs"]}
    graph = helper.make_graph(
        [node_of(node, opset, constants) for node in nodes],
        "nngate",
        inputs,
        list(map(helper.make_empty_tensor_value_info, outputs)),
        [tensor for name, tensor in constants.items() if name in read],
    )
    model = onnx.shape_inference.infer_shapes(stamped(graph, opset), True, True)
    del model.graph.value_info[:]
    unranked = False
    for info, rank in zip(model.graph.output, ranks):
        tensor = info.type.tensor_type
        if info.type.HasField("tensor_type") and not tensor.HasField("shape"):
            unranked = unranked or rank is None
            if rank is not None:
                tensor.shape.SetInParent()
                tensor.shape.dim.extend([onnx.TensorShapeProto.Dimension()] * rank)
    if not unranked:  # The checker needs a rank, which is unknown until a case has a golden.
        onnx.checker.check_model(model)
    with open(path, "wb") as file:
        file.write(model.SerializeToString())
    return {**describe(model, feeds), "path": path}


def _tensor(name: str, value: Value) -> Any:
    if isinstance(value, Narrow):
        number = onnx_types.NUMBERS[value.dtype]
        return onnx.TensorProto(
            name=name, data_type=number, dims=value.shape, raw_data=value.packed().tobytes()
        )
    return numpy_helper.from_array(value, name)


def schema_of(op: str, opset: int) -> Any:
    """No operator of ai.onnx.ml has the name of one in the default domain."""
    if onnx.defs.has(op, ML):
        return onnx.defs.get_schema(op, ml_opset(opset), ML)
    return onnx.defs.get_schema(op, opset)


def node_of(node: dict[str, Any], opset: int, constants: dict[str, Any]) -> Any:
    schema = schema_of(node["op"], opset)
    declared = schema.attributes
    attributes = {}
    for name, value in node["attributes"].items():
        kind = int(declared[name].type)
        if kind == AttributeProto.FLOAT:
            value = float(value)
        elif kind == AttributeProto.FLOATS:
            value = list(map(float, value))
        elif kind == AttributeProto.TENSOR:
            value = constants[value["tensor"]]
        elif kind == AttributeProto.SPARSE_TENSOR:
            dense = numpy_helper.to_array(constants[value["tensor"]])
            parts = map(numpy_helper.from_array, (dense[dense != 0], np.flatnonzero(dense)))
            value = helper.make_sparse_tensor(*parts, dense.shape)
        elif kind == AttributeProto.TYPE_PROTO:
            value = helper.make_tensor_type_proto(onnx_types.NUMBERS[value], [])
        elif kind == AttributeProto.GRAPH:
            value = onnx.parser.parse_graph(f"{name} {value}")
        elif kind == AttributeProto.INT and name in _TYPE_ATTRIBUTES:
            value = onnx_types.NUMBERS[value]
        elif kind == AttributeProto.INT:  # TopK's k is a number, and later a list of one.
            (value,) = map(int, value if isinstance(value, list) else [value])
        attributes[name] = value
    name = f"{node['op']}_{node['outputs'][0]}"
    ports = node["inputs"], node["outputs"]
    return helper.make_node(node["op"], *ports, name, domain=schema.domain or None, **attributes)
