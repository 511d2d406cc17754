"""Stands in for a framework where the model is already compiled."""

from pathlib import Path
from typing import Any

from nngate.cases import tensorfile
from nngate.cases.case import FileCase
from nngate.errors import UsageError
from nngate.formats.base import ModelInfo
from nngate.formats.model_file import ModelFile
from nngate.frameworks.base import Framework
from nngate.worker.values import type_name


class Compiled(Framework):
    """A stand-in with no worker. The format describes the file, and the user gives the data."""

    def outline(self, file: ModelFile, trusted: bool) -> ModelInfo:
        return file.format.outline(file.path)

    def _open(self, case: FileCase) -> ModelInfo:
        format, path = case.file.format, case.file.openable(self._scratch.new_folder)
        if not case.inputs or not case.expected:
            raise UsageError(
                f"{path}: it is compiled, so it has no reference: give --inputs and --expected"
            )
        info = {"path": path.absolute(), "format": format.name, "ops": [], **format.describe(path)}
        if "inputs" in info:
            return info
        return info | {"inputs": _ports(case.inputs), "outputs": _ports(case.expected)}


def _ports(data: Path) -> list[dict[str, Any]]:
    values = tensorfile.read(data)[0]
    return [
        {"name": name, "dtype": type_name(value), "shape": None} for name, value in values.items()
    ]


FRAMEWORK = Compiled
