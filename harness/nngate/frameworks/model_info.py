"""Checks the description that a framework's worker gives of a model that it wrote."""

from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost, one_line
from nngate.formats.base import ModelInfo
from nngate.worker.adapter import Unavailable, place


def checked(info: ModelInfo, framework: Tool) -> ModelInfo:
    """Return `info`, or raise Invalid if the framework rejects its own model."""
    if complaint := info.get("unreadable") or info.get("invalid") or info.get("doubt"):
        raise Invalid(f"{framework.label}: {one_line(complaint)}")
    return info


def with_names_of(source: ModelInfo, exported: ModelInfo) -> ModelInfo:
    """An exported model, with its inputs and outputs named as in its source."""
    return exported | {
        side: _renamed(exported[side], source[side]) for side in ("inputs", "outputs")
    }


def _renamed(ports: list[ModelInfo], sources: list[ModelInfo]) -> list[ModelInfo]:
    def names(port: ModelInfo) -> list[str]:
        return [port["name"], port.get("tensor") or port["name"]]

    try:
        found = place(list(map(names, ports)), list(map(names, sources)), ordered=False)
    except Unavailable as error:
        raise Lost(f"after the export, nngate {error}") from error
    if None in found:
        raise Invalid(f"its export has other tensors: {[port['name'] for port in ports]}")
    return [
        {**port, "name": sources[n or 0]["name"], "tensor": names(port)[1]}
        for port, n in zip(ports, found, strict=True)
    ]
