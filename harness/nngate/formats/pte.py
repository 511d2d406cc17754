"""ExecuTorch's compiled programs."""

from pathlib import Path

from nngate.errors import UsageError
from nngate.formats.base import Format


class Pte(Format):
    suffixes = (".pte",)
    default_toolchain = "executorch"
    description = "an ExecuTorch program: name it .pte"
    marks = ((4, b"ET1"),)

    def check(self, path: Path) -> None:
        with path.open("rb") as file:
            if not file.read(8).startswith(b"ET", 4):
                raise UsageError(f"{path}: it is not an ExecuTorch program")


FORMAT = Pte()
