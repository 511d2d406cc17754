"""Stands in for a framework where the model is already compiled."""

from pathlib import Path
from typing import Any

from nngate.cases import tensorfile
from nngate.cases.case import FileCase
from nngate.errors import UsageError
from nngate.worker.values import type_name


def facts_of(case: FileCase, path: Path) -> dict[str, Any]:
    if not case.inputs or not case.expected:
        raise UsageError(
            f"{path}: it is compiled, so it has no reference: give --inputs and --expected"
        )
    format = case.file.format
    info = {"path": path.absolute(), "format": format.name, "ops": [], **format.describe(path)}
    if "inputs" in info:
        return info
    return info | {"inputs": _ports(case.inputs), "outputs": _ports(case.expected)}


def _ports(data: Path) -> list[dict[str, Any]]:
    values = tensorfile.read(data)[0]
    return [
        {"name": name, "dtype": type_name(value), "shape": None} for name, value in values.items()
    ]
