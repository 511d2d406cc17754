"""The recorded outputs of cases, each bound to the definition that it was recorded for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nngate.cases import tensorfile
from nngate.cases.built import Tensors
from nngate.cases.case import ModelCase
from nngate.config.project import Project
from nngate.errors import Lost, UsageError
from nngate.files import write_atomically


@dataclass(frozen=True)
class Golden:
    outputs: Tensors
    agreed_by: tuple[str, ...]


def _path(root: Path, case: ModelCase, batch: int) -> Path:
    return root / "golden" / f"{case.id}{'' if batch == 1 else f'@batch{batch}'}.npz"


def load(project: Project, case: ModelCase, batch: int) -> Golden:
    advice = f"nngate golden record --case {case.id}{'' if batch == 1 else f' --batch {batch}'}"
    path = next((p for root in project.roots if (p := _path(root, case, batch)).exists()), None)
    if path is None:
        raise Lost(f"there is no golden: record one with `{advice}`")
    try:
        outputs, about = tensorfile.read(path)
    except UsageError as error:
        raise Lost(f"the golden cannot be read: {error}") from error
    names = [layer.name for layer in case.layers if layer.port == "output"]
    if "definition" not in about:
        raise Lost(f"{path} is not a golden that nngate recorded: replace it with `{advice}`")
    if (about["definition"], about.get("batch"), list(outputs)) != (case.definition, batch, names):
        raise Lost(f"the golden is stale, as the case has changed: record it again with `{advice}`")
    return Golden(outputs, tuple(about.get("agreed_by", ())))


def save(
    project: Project, case: ModelCase, batch: int, outputs: Tensors, agreed_by: Sequence[str]
) -> Path:
    path = _path(project.root, case, batch)
    about = {"definition": case.definition, "batch": batch, "agreed_by": list(agreed_by)}
    write_atomically(path, tensorfile.pack(outputs, about))
    return path
