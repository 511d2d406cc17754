"""Rockchip's compiled models."""

import json
import struct
from collections import Counter
from pathlib import Path
from typing import Any

from nngate.errors import UsageError
from nngate.formats.base import Format, ModelInfo

_RKNN_HEAD = struct.Struct("<8xQQ")


class Rknn(Format):
    suffixes = (".rknn",)
    default_toolchain = "rknn"
    description = "an RKNN model: name it .rknn"
    marks = ((0, b"RKNN"),)
    channels_last = True

    def describe(self, path: Path) -> ModelInfo:
        """The file may be encrypted, so its inputs and outputs are taken from the data."""
        _metadata(path)
        return {"types": ["float16"]}

    def outline(self, path: Path) -> ModelInfo:
        about = _metadata(path)
        try:
            tensors = {tensor["tensor_id"]: tensor for tensor in about["norm_tensor"]}
            ports: dict[str, list[dict[str, Any]]] = {"input": [], "output": []}
            for link in about["graph"]:
                tensor = tensors[link["right_tensor_id"]]
                kind = (
                    tensor["dtype"].get("qnt_type")
                    or tensor["dtype"].get("vx_type")
                    or "unquantised"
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
            return {
                "counts": {},
                "producer": "",
                "doubt": "it is encrypted, or of an unknown layout",
            }


def _metadata(path: Path) -> dict[str, Any]:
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


FORMAT = Rknn()
