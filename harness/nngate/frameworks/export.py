"""Hands a model to a toolchain in the format that it takes, under the same tensor names."""

from pathlib import Path
from typing import Any

from nngate.cases.built import Model, Tensors
from nngate.config import tools
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost, one_line
from nngate.resources.lab import Lab
from nngate.worker.adapter import Unavailable, place

ModelInfo = dict[str, Any]


def sound(facts: ModelInfo, framework: Tool) -> ModelInfo:
    """The facts of a model that a framework wrote, unless it finds fault with its own work."""
    if complaint := facts.get("unreadable") or facts.get("invalid") or facts.get("doubt"):
        raise Invalid(f"{framework.label}: {one_line(complaint)}")
    return facts


def exported(lab: Lab, framework: Tool, facts: ModelInfo, format: str, folder: Path) -> ModelInfo:
    if facts["format"] == format:
        return facts
    made = lab.ask(framework, "export", facts=facts, folder=str(folder), format=format)
    if format == "tflite":
        made = sound(lab.ask(_reader(framework, format), "open", path=made["path"]), framework)
    return {**made, **{side: _renamed(made[side], facts[side]) for side in ("inputs", "outputs")}}


def evaluate(lab: Lab, framework: Tool, model: Model, inputs: Tensors, **how: int) -> Tensors:
    """What the model's own framework computes. Where it cannot, the model is invalid."""
    names = [port.name for port in model.outputs]
    reader = _reader(framework, model.format)
    values = lab.ask(reader, "evaluate", model=str(model.path), inputs=inputs, outputs=names, **how)
    if len(values) != len(names):
        raise Invalid(f"{reader.label} gives {len(values)} of its {len(names)} outputs")
    return dict(zip(names, values, strict=True))


def _reader(framework: Tool, format: str) -> Tool:
    return tools.reader("litert", framework.root) if format == "tflite" else framework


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
