"""What a model file holds, and what in it is likely to give trouble."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nngate.cases.built import Declared
from nngate.config.tools import Tool
from nngate.errors import Invalid, UsageError, one_line
from nngate.formats.base import COMPILED
from nngate.formats.model_file import ModelFile
from nngate.resources.lab import Lab

_BRANCHES = {"Switch", "Merge", "RefSwitch", "RefMerge"}
_VARIABLES = {
    "Variable",
    "VariableV2",
    "VarHandleOp",
    "ReadVariableOp",
    "AssignVariableOp",
    "Assign",
}
_TRAINING = ("Apply", "ResourceApply", "SparseApply", "RandomUniform")
_HOST_ONLY = (
    *("Decode", "Encode", "Parse", "ReadFile", "WriteFile", "PyFunc", "EagerPyFunc", "Print"),
    *("FIFOQueue", "QueueDequeue", "Iterator", "ImageDecoder", "String", "Regex", "Flex"),
)


@dataclass
class Outline:
    kind: str
    inputs: list[Declared]
    outputs: list[Declared]
    ops: dict[str, int]
    opset: int | None
    producer: str
    types: list[str]
    warnings: list[str] = field(default_factory=list)


def outline(lab: Lab, file: ModelFile, reader: Tool, trusted: bool) -> Outline:
    """Also of a model that its framework rejects, as that is when it is wanted most."""
    facts = (
        file.format.outline(file.path)
        if reader.name == COMPILED
        else _facts(lab, file, reader, trusted)
    )
    found = Outline(
        file.format.kind,
        [Declared(**port) for port in facts.get("inputs", ())],
        [Declared(**port) for port in facts.get("outputs", ())],
        dict(sorted(facts["counts"].items(), key=lambda pair: (-pair[1], pair[0]))),
        facts.get("opset"),
        facts["producer"],
        list(facts.get("types", ())),
    )
    found.warnings = list(map(one_line, _warnings(found, facts.get("training", ()))))
    if complaint := facts.get("invalid") or facts.get("doubt"):
        found.warnings.insert(0, f"{reader.label} finds fault with it: {one_line(complaint)}")
    return found


def _facts(lab: Lab, file: ModelFile, reader: Tool, trusted: bool) -> dict[str, Any]:
    path, kind = str(file.openable(lab.new_folder).absolute()), file.format.kind
    how = {"folder": str(lab.new_folder()), "inputs": [], "outputs": [], "trusted": trusted}
    try:
        facts = dict(lab.ask(reader, "open", path=path, kind=kind, **how))
    except Invalid as error:
        if kind == "keras":
            raise
        facts = {"invalid": str(error).removeprefix(f"{reader.label}: ")}
    if kind == "checkpoint" and "unreadable" in facts:  # Its graph can be told without its weights.
        facts = {"invalid": facts["unreadable"]}
    if kind == "keras" and "path" in facts:
        path, kind = facts["path"], "graph"
    if "unreadable" not in facts:
        facts = lab.ask(reader, "outline", path=path, kind=kind) | facts
    if "unreadable" in facts:
        raise UsageError(f"{Path(file.path)}: {one_line(facts['unreadable'])}")
    return facts


def _warnings(model: Outline, training: Sequence[str]) -> Iterator[str]:
    ops = set(model.ops)
    if branches := sorted(ops & _BRANCHES):
        yield (
            f"{', '.join(branches)}: these are mostly the training branches of a batch "
            "normalisation or dropout, and NPU converters refuse them. Call "
            "keras.backend.set_learning_phase(0), or pass training=False, before the model is "
            "built, and freeze it again"
        )
    if model.kind == "graph" and (variables := sorted(ops & _VARIABLES)):
        yield (
            f"{', '.join(variables)}: its variables are not frozen, so the file lacks weights. "
            "Freeze it with convert_variables_to_constants, or give the checkpoint or SavedModel"
        )
    left = [op for op in sorted(ops) if op.startswith(_TRAINING) or op.endswith("Grad")]
    if left := [*training, *left * (model.kind != "onnx")]:
        yield (
            f"{', '.join(left)}: left over from training. Export it in inference mode, or name "
            "the results with --output-names"
        )
    if on_host := [op for op in sorted(ops) if op.startswith(_HOST_ONLY)]:
        yield (
            f"{', '.join(on_host)}: only the framework on a host runs that. Do it in the "
            "application, and cut the graph after it with --input-names"
        )
    for port in model.inputs:
        tensor = port.dtype not in ("sequence", "optional", "map")
        if tensor and (port.shape is None or not all(isinstance(n, int) for n in port.shape)):
            yield (
                f"the input {port.name} has unfixed dimensions, {port.show_shape()}, and most NPUs "
                f"need them fixed. Export it with a fixed shape, or give --shape {port.name}=..."
            )
