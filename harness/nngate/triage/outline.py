"""The outline of a model file, with warnings about what is likely to give trouble."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from nngate.cases.built import Declared
from nngate.errors import one_line
from nngate.formats.base import Format
from nngate.formats.model_file import ModelFile
from nngate.frameworks.base import Framework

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


def outline(reader: Framework, file: ModelFile, trusted: bool) -> Outline:
    """Outline a model, even one that its framework rejects: it is needed most then."""
    info = reader.outline(file, trusted)
    found = Outline(
        file.format.kind,
        [Declared(**port) for port in info.get("inputs", ())],
        [Declared(**port) for port in info.get("outputs", ())],
        dict(sorted(info["counts"].items(), key=lambda pair: (-pair[1], pair[0]))),
        info.get("opset"),
        info["producer"],
        list(info.get("types", ())),
    )
    found.warnings = list(map(one_line, _warnings(found, file.format, info.get("training", ()))))
    if complaint := info.get("invalid") or info.get("doubt"):
        found.warnings.insert(0, f"{reader.tool.label} finds fault with it: {one_line(complaint)}")
    if unread := info.get("unread"):
        found.warnings.insert(0, f"its inputs, outputs and operators are not known: {unread}")
    return found


def _warnings(model: Outline, format: Format, training: Sequence[str]) -> Iterator[str]:
    ops = set(model.ops)
    if branches := sorted(ops & _BRANCHES):
        yield (
            f"{', '.join(branches)}: these are mostly the training branches of a batch "
            "normalisation or dropout, and NPU converters refuse them. Call "
            "keras.backend.set_learning_phase(0), or pass training=False, before the model is "
            "built, and freeze it again"
        )
    if format.is_frozen and (variables := sorted(ops & _VARIABLES)):
        yield (
            f"{', '.join(variables)}: its variables are not frozen, so the file lacks weights. "
            "Freeze it with convert_variables_to_constants, or give the checkpoint or SavedModel"
        )
    left = [op for op in sorted(ops) if op.startswith(_TRAINING) or op.endswith("Grad")]
    if left := [*training, *left * (not format.reports_training)]:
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
