"""Reads an ONNX model and its test data into plain values for the host."""

from __future__ import annotations

import collections
import os
import shutil
import unicodedata
from typing import Any, Iterator

import numpy as np
import onnx
from onnx import numpy_helper

from nngate.worker import onnx_types
from nngate.worker.frameworks.for_onnx import onnx_outputs
from nngate.worker.values import NARROW_BITS, Narrow, Value, as_value, code_type

_RANDOM = {
    *("Bernoulli", "Multinomial"),
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
}
_UNICODE_FORMS: tuple[Any, ...] = ("NFC", "NFD")
_SIGMAS = 8  # A true normal draw lies outside once in 10^15.


def inspect_file(path: str, scratch: str = "") -> dict[str, Any]:
    """Return a file's facts and any error from the checker, or the reason it is `unreadable`.

    A model whose external data is a link, which onnx refuses to read, is copied to `scratch`.
    """
    try:
        with open(path, "rb") as file:
            content = file.read()
        model = onnx.load_model_from_string(content)
    except Exception:
        return {"unreadable": "it is not an ONNX model, or it is cut short"}
    if not model.HasField("graph") or not model.ir_version:
        return {"unreadable": "it is not an ONNX model: it holds no graph"}
    folder = os.path.dirname(os.path.abspath(path))
    sidecars = _external_sizes(model)
    for location, size in sidecars.items():
        data = os.path.normpath(os.path.join(folder, location))
        if os.path.commonpath([folder, data]) != folder:
            return {"unreadable": f"its external data {location} lies outside the model's folder"}
        data = os.path.join(folder, _name_on_disk(folder, location))
        if not os.path.isfile(data):
            return {"unreadable": f"its external data {location} is missing"}
        if os.path.getsize(data) < size:
            return {"unreadable": f"its external data {location} is cut short of {size} bytes"}
    names = [os.path.basename(path), *sidecars]
    if scratch and sidecars and any(_needs_a_copy(folder, name) for name in names):
        for name in names:
            copy = os.path.join(scratch, "unlinked", os.path.normpath(name))
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            shutil.copyfile(os.path.join(folder, _name_on_disk(folder, name)), copy)
        path = os.path.join(scratch, "unlinked", names[0])
    facts = {**describe(model, {}), "path": path, "sidecars": sorted(sidecars)}
    facts["quantised"] = any(map(onnx_outputs.is_quantised, facts["ops"]))
    coarse = facts["quantised"] or not {"float16", "bfloat16"}.isdisjoint(facts["types"])
    unrounded = onnx_outputs.unrounded(model, coarse)
    for port in facts["outputs"] if coarse else ():
        port["unrounded"] = port["name"] in unrounded
        port["step"] = onnx_outputs.step_of(model.graph, port["name"])
    for port in facts["inputs"] if facts["quantised"] else ():
        port["span"] = onnx_outputs.span_of(model.graph, port["name"])
    # The full check also rejects stale shape annotations, which many working exports carry.
    complaint = {}
    for verdict, full_check in (("doubt", True), ("invalid", False)):
        try:
            onnx.checker.check_model(path if sidecars else content, full_check=full_check)
            break
        except Exception as error:
            complaint = {verdict: str(error)}
    return {**facts, **complaint}


def _name_on_disk(folder: str, name: str) -> str:
    """Return `name` in the Unicode form that it has on disk: macOS writes ü as two characters."""
    spellings = (name, *(unicodedata.normalize(form, name) for form in _UNICODE_FORMS))
    return next((each for each in spellings if os.path.exists(os.path.join(folder, each))), name)


def _needs_a_copy(folder: str, name: str) -> bool:
    if _name_on_disk(folder, name) != name:
        return True
    path = os.path.normpath(os.path.join(os.path.realpath(folder), name))
    return os.path.realpath(path) != path or os.stat(path).st_nlink > 1


def describe(model: Any, feeds: dict[str, Value]) -> dict[str, Any]:
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    constants |= {tensor.values.name for tensor in graph.sparse_initializer}
    nodes = list(_nodes(model))
    inputs = [_port(info) for info in graph.input if info.name not in constants]
    outputs = [_port(info) for info in graph.output]
    numbers = [tensor.data_type for tensor in _tensors(model)]
    numbers += [_attributes(node).get("to") for node in nodes if node.op_type == "Cast"]
    types = {onnx_types.NAMES.get(number, "") for number in numbers}
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    return {
        "format": "onnx",
        "inputs": inputs,
        "outputs": outputs,
        "ops": sorted({node.op_type for node in nodes}),
        "opset": opsets[0] if opsets else None,
        "types": sorted(types | {port["dtype"] for port in inputs + outputs}),
        "random": _random_outputs(graph, feeds),
    }


def outline(path: str, kind: str) -> dict[str, Any]:
    """Return the extra details for `inspect`: operator counts, producer and training operators."""
    model = onnx.load(path, format="protobuf", load_external_data=False)
    nodes = [node for node in _nodes(model) if node.op_type != "Constant"]
    training = [
        node.op_type
        for node in nodes
        if "training" in node.domain
        or node.op_type == "Dropout"
        or any(a.name == "training_mode" and a.i for a in node.attribute)
    ]
    return {
        "counts": dict(collections.Counter(node.op_type for node in nodes)),
        "producer": f"{model.producer_name} {model.producer_version}".strip(),
        "training": sorted(set(training)),
    }


def read_test_data(files: list[str], kinds: list[str]) -> list[Value]:
    """Read a test_data_set's files. They do not record their message type, so `kinds` gives it."""
    messages = {"sequence": onnx.SequenceProto, "optional": onnx.OptionalProto}
    values = []
    for path, kind in zip(files, kinds):
        try:
            with open(path, "rb") as file:
                values.append(
                    to_value(messages.get(kind, onnx.TensorProto).FromString(file.read()))
                )
        except Exception as error:
            raise ValueError(f"{os.path.basename(path)} is not an ONNX value ({error})") from error
    return values


def to_value(thing: Any) -> Value:
    if isinstance(thing, onnx.SequenceProto):
        return to_value(numpy_helper.to_list(thing))
    if isinstance(thing, onnx.OptionalProto):
        return to_value(numpy_helper.to_optional(thing))
    if isinstance(thing, list):
        return [to_value(item) for item in thing]
    if not isinstance(thing, onnx.TensorProto):
        return as_value(thing)
    dtype = onnx_types.NAMES.get(thing.data_type, "")
    if dtype not in NARROW_BITS or NARROW_BITS[dtype] == 6:
        return as_value(numpy_helper.to_array(thing))
    # Before onnx 1.19, to_array widens these types.
    data = thing.raw_data or np.array(thing.int32_data).astype(code_type(dtype)).tobytes()
    return Narrow.unpacked(dtype, tuple(thing.dims), data)


def _port(info: Any) -> dict[str, Any]:
    kind = info.type.WhichOneof("value") or "unknown_type"
    if kind != "tensor_type":
        return {"name": info.name, "dtype": kind[: -len("_type")], "shape": None}
    tensor = info.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
        for dim in tensor.shape.dim
    ]
    return {
        "name": info.name,
        "dtype": onnx_types.NAMES.get(tensor.elem_type, "unknown"),
        "shape": shape if tensor.HasField("shape") else None,
    }


def subgraphs(node: Any) -> list[Any]:
    single = [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return single + [graph for attribute in node.attribute for graph in attribute.graphs]


def _within(nodes: Any) -> Iterator[Any]:
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from _within(graph.node)


def _nodes(model: Any) -> Iterator[Any]:
    for body in (model.graph, *model.functions):
        yield from _within(body.node)


def names_read(model: Any) -> set[str]:
    return {name for node in _nodes(model) for name in node.input}


def _tensors(model: Any) -> Iterator[Any]:
    yield from model.graph.initializer
    for node in _nodes(model):
        for graph in subgraphs(node):
            yield from graph.initializer
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def _external_sizes(model: Any) -> dict[str, int]:
    sizes: dict[str, int] = {}
    for tensor in _tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            where = {entry.key: entry.value for entry in tensor.external_data}
            end = int(where.get("offset", 0)) + int(where.get("length", 0))
            location = where.get("location", "")
            sizes[location] = max(end, sizes.get(location, 0))
    return sizes


def _attributes(node: Any) -> dict[str, Any]:
    return {
        attribute.name: onnx.helper.get_attribute_value(attribute)
        for attribute in node.attribute
        if not attribute.ref_attr_name
    }


def _random_outputs(graph: Any, feeds: dict[str, Value]) -> dict[str, Any]:
    """Map each output that depends on random numbers to its range, or to None if unknown."""
    ranges: dict[str, Any] = {}
    for node in graph.node:
        inner = list(_within([node]))
        drawn = [name for each in inner for name in each.input if name in ranges]
        if node.op_type == "Dropout" and not drawn:
            ranges.update(_dropout_ranges(node, feeds))
        elif node.op_type in _RANDOM and not drawn:
            ranges[node.output[0]] = _draw_range(node, graph)
        elif drawn and node.op_type in ("Greater", "Less"):
            ranges[node.output[0]] = value_range(0, 1, "ends")
        elif drawn and node.op_type in ("Cast", "Identity"):
            ranges[node.output[0]] = ranges[drawn[0]]
        elif drawn or any(each.op_type in _RANDOM for each in inner):
            ranges.update(dict.fromkeys(filter(None, node.output)))
    return {info.name: ranges[info.name] for info in graph.output if info.name in ranges}


def value_range(low: Any, high: Any, values: str = "any") -> dict[str, Any]:
    return {"low": np.array(low, np.float64), "high": np.array(high, np.float64), "values": values}


def _draw_range(node: Any, graph: Any) -> dict[str, Any] | None:
    given = _attributes(node)
    if node.op_type == "Bernoulli":
        return value_range(0, 1, "ends")
    if node.op_type.startswith("RandomUniform"):
        return value_range(given.get("low", 0.0), given.get("high", 1.0))
    if node.op_type.startswith("RandomNormal"):
        mean, reach = given.get("mean", 0.0), _SIGMAS * given.get("scale", 1.0)
        return value_range(mean - reach, mean + reach)
    for info in (*graph.input, *graph.value_info):  # Multinomial draws a class number.
        classes = (_port(info)["shape"] or [None])[-1]
        if info.name == node.input[0] and isinstance(classes, int):
            return value_range(0, classes - 1)
    return None


def _dropout_ranges(node: Any, feeds: dict[str, Any]) -> dict[str, Any]:
    data, ratio, training = [*map(feeds.get, node.input), None, None][:3]
    ratio = 0.5 if ratio is None else float(ratio)
    if data is None or not training or ratio == 0:
        return {}
    kept_or_dropped = value_range(0, data.astype(np.float64) / (1 - ratio), "ends")
    return dict(zip(node.output, (kept_or_dropped, value_range(0, 1, "ends"))))


def as_declared(value: Value, dtype: str) -> Value:
    """Convert bit patterns to Narrow. Before 1.19, onnx holds narrow types as NumPy integers."""
    if dtype in NARROW_BITS and isinstance(value, np.ndarray):
        if value.dtype.kind in "ui" and value.itemsize == np.dtype(code_type(dtype)).itemsize:
            return Narrow(dtype, value.view(code_type(dtype)) & (2 ** NARROW_BITS[dtype] - 1))
        raise ValueError(f"its {dtype} data is given as {value.dtype}")
    return value
