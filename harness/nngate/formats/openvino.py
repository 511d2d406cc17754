"""OpenVINO's IR: an .xml file, with its weights in a .bin file beside it."""

from collections import Counter
from pathlib import Path
from typing import Any

from nngate.errors import UsageError
from nngate.files import check_readable
from nngate.formats.base import Format, ModelInfo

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


class OpenVino(Format):
    suffixes = (".xml",)
    default_toolchain = "openvino"
    description = "XML, as OpenVINO saves: name it .xml"
    channels_last = True
    keeps_file_name = True

    def is_model(self, path: Path) -> bool:
        """Require the .bin file, since annotation files also end in .xml."""
        return super().is_model(path) and path.with_suffix(".bin").exists()

    def recognises(self, head: bytes) -> bool:
        return head.removeprefix(b"\xef\xbb\xbf").lstrip().lower().startswith((b"<?xml", b"<net "))

    def describe(self, path: Path) -> ModelInfo:
        return _read(path)

    outline = describe


def _read(path: Path) -> ModelInfo:
    from xml.etree import ElementTree  # Every command imports this module, and few need this.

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


FORMAT = OpenVino()
