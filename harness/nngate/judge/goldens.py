"""The recorded outputs of cases, each bound to the definition that it was recorded for."""

from dataclasses import dataclass
from pathlib import Path

from nngate.cases import tensorfile
from nngate.cases.built import Tensors
from nngate.cases.case import RecordedCase
from nngate.config.project import Project
from nngate.errors import Lost, UsageError
from nngate.files import write_atomically


@dataclass(frozen=True)
class Golden:
    outputs: Tensors
    agreed_by: tuple[str, ...]
    overruled: tuple[str, ...] = ()  # Oracles that disagree, and are wrong by the specification.

    @property
    def reference(self) -> str:
        return f"golden, agreed by {' and '.join(self.agreed_by)}"


def path_of(root: Path, case: RecordedCase) -> Path:
    return root / "golden" / f"{case.id}.npz"


def load(project: Project, case: RecordedCase) -> Golden:
    advice = f"nngate golden record --case {case.id}"
    path = next((p for root in project.roots if (p := path_of(root, case)).exists()), None)
    if path is None:
        raise Lost(f"there is no golden: record one with `{advice}`")
    try:
        outputs, about = tensorfile.read(path)
    except UsageError as error:
        raise Lost(f"the golden cannot be read: {error}") from error
    if "definition" not in about:
        raise Lost(f"{path} is not a golden that nngate recorded: replace it with `{advice}`")
    names = list(
        dict.fromkeys(name.removesuffix(":samples").removesuffix(":sums") for name in outputs)
    )
    if (about["definition"], names) != (case.definition, case.outputs):
        raise Lost(f"the golden is stale, as the case has changed: record it again with `{advice}`")
    return Golden(outputs, tuple(about.get("agreed_by", ())), tuple(about.get("overruled", ())))


def save(project: Project, case: RecordedCase, golden: Golden) -> Path:
    path = path_of(project.root, case)
    about: dict[str, object] = {"definition": case.definition, "agreed_by": list(golden.agreed_by)}
    about |= {"overruled": list(golden.overruled)} if golden.overruled else {}
    write_atomically(path, tensorfile.pack(golden.outputs, about))
    return path
