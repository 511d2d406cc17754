"""An artifact that is already compiled. No framework reads it, so its data says what it takes."""

from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from nngate.cases import tensorfile
from nngate.cases.case import FileCase
from nngate.errors import UsageError
from nngate.files import check_readable
from nngate.worker.values import type_name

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


def facts_of(case: FileCase) -> dict[str, Any]:
    path = case.file.path
    if not case.inputs or not case.expected:
        raise UsageError(
            f"{path}: it is compiled, so it has no reference: give --inputs and --expected"
        )
    facts: dict[str, Any] = {"path": path.absolute(), "format": case.file.kind, "ops": []}
    if case.file.kind == "openvino":
        return facts | _openvino(path)
    with path.open("rb") as file:
        if file.read(4) != b"RKNN":
            raise UsageError(f"{path}: it is not an .rknn model")
    return facts | {
        "inputs": _ports(case.inputs),
        "outputs": _ports(case.expected),
        "types": ["float16"],
    }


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
    stored = {data.get("element_type") for data in root.iter("data")}
    return {
        "inputs": inputs,
        "outputs": outputs,
        "ops": sorted(set(kinds.values()) - {"Parameter", "Result", "Const"}),
        "types": [name for short, name in _TYPES.items() if short in stored],
        "quantised": "FakeQuantize" in kinds.values(),
        "sidecars": [weights.name] * weights.exists(),
    }
