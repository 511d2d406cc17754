"""An artifact that is already compiled. No framework reads it, so its data says what it takes."""

import json
import struct
from collections import Counter
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from nngate.cases import tensorfile
from nngate.cases.case import FileCase
from nngate.cases.formats import ModelFile
from nngate.errors import UsageError
from nngate.files import check_readable
from nngate.worker.values import type_name

_RKNN_HEAD = struct.Struct("<8xQQ")
_TYPES = {"f16": "float16", "bf16": "bfloat16"}
_PRECISIONS = {
    "FP32": "float32",
    "FP16": "float16",
    "I32": "int32",
    "I64": "int64",
    "U8": "uint8",
    "I8": "int8",
    "BOOL": "bool",
}


def facts_of(case: FileCase, path: Path) -> dict[str, Any]:
    if not case.inputs or not case.expected:
        raise UsageError(
            f"{path}: it is compiled, so it has no reference: give --inputs and --expected"
        )
    facts: dict[str, Any] = {"path": path.absolute(), "format": case.file.kind, "ops": []}
    if case.file.kind == "openvino":
        return facts | _openvino(path)
    _rknn(path)
    return facts | {
        "inputs": _ports(case.inputs),
        "outputs": _ports(case.expected),
        "types": ["float16"],
    }


def outline(file: ModelFile) -> dict[str, Any]:
    """What `inspect` can tell of it."""
    if file.kind == "openvino":
        return _openvino(file.path)
    about = _rknn(file.path)
    try:
        tensors = {tensor["tensor_id"]: tensor for tensor in about["norm_tensor"]}
        ports: dict[str, list[dict[str, Any]]] = {"input": [], "output": []}
        for link in about["graph"]:
            tensor = tensors[link["right_tensor_id"]]
            kind = (
                tensor["dtype"].get("qnt_type") or tensor["dtype"].get("vx_type") or "unquantised"
            )
            port = {"name": tensor["url"], "dtype": kind.lower(), "shape": tensor["size"]}
            ports[link["left"]].append(port)
        platforms = ", ".join(about.get("target_platform", ()))
        return {
            "inputs": ports["input"],
            "outputs": ports["output"],
            "counts": Counter(node["op"] for node in about["nodes"]),
            "producer": f"rknn-toolkit2 {about.get('version', '')} for {platforms}",
        }
    except (AttributeError, KeyError, TypeError):
        return {"counts": {}, "producer": "", "doubt": "it is encrypted, or of an unknown layout"}


def _rknn(path: Path) -> dict[str, Any]:
    """The JSON that follows the compiled data, where it has any."""
    with path.open("rb") as file:
        head = file.read(_RKNN_HEAD.size)
        if not head.startswith(b"RKNN"):
            raise UsageError(f"{path}: it is not an .rknn model")
        try:
            version, size = _RKNN_HEAD.unpack(head)
            file.seek((64 if version > 1 else 24) + size + 8)
            return dict(json.JSONDecoder().raw_decode(file.read().decode(errors="replace"))[0])
        except (struct.error, OSError, OverflowError, TypeError, ValueError):
            return {}


def _ports(data: Path) -> list[dict[str, Any]]:
    values = tensorfile.read(data)[0]
    return [
        {"name": name, "dtype": type_name(value), "shape": None} for name, value in values.items()
    ]


def _openvino(path: Path) -> dict[str, Any]:
    try:
        root = ElementTree.parse(path).getroot()
        layers = {layer.attrib["id"]: layer for layer in root.findall("layers/layer")}
        feeders = {edge.attrib["to-layer"]: edge.attrib for edge in root.findall("edges/edge")}

        def port(layer: str, number: str | None = None) -> dict[str, Any]:
            (found,) = [
                p for p in layers[layer].findall("output/port") if number in (None, p.get("id"))
            ]
            sides = [int(dim.text or "") for dim in found.findall("dim")]
            names = (found.get("names") or layers[layer].attrib["name"]).split(",")
            return {
                "name": min(names, key=len),
                "dtype": _PRECISIONS[found.attrib["precision"]],
                "shape": [side if side >= 0 else None for side in sides],
            }

        kinds = {number: layer.attrib["type"] for number, layer in layers.items()}
        inputs = [port(number) for number, kind in kinds.items() if kind == "Parameter"]
        results = [feeders[number] for number, kind in kinds.items() if kind == "Result"]
        outputs = [port(edge["from-layer"], edge["from-port"]) for edge in results]
    except (ElementTree.ParseError, KeyError, ValueError) as error:
        raise UsageError(
            f"{path}: it is not an OpenVINO model that nngate can read: {error!r}"
        ) from error
    if not outputs:
        raise UsageError(f"{path}: it is not an OpenVINO model")
    weights = path.with_suffix(".bin")
    if "Const" in kinds.values():
        check_readable(weights)
    counts = Counter(k for k in kinds.values() if k not in ("Parameter", "Result", "Const"))
    stored = {data.get("element_type") for data in root.iter("data")}
    return {
        "inputs": inputs,
        "outputs": outputs,
        "ops": sorted(counts),
        "counts": counts,
        "producer": f"IR version {root.get('version')}"
        + "".join(
            f", OpenVINO {each.get('value')}" for each in root.findall("rt_info/Runtime_version")
        ),
        "types": [name for short, name in _TYPES.items() if short in stored],
        "quantised": "FakeQuantize" in kinds.values(),
        "sidecars": [weights.name] * weights.exists(),
    }
