"""MNN's converted models."""

from pathlib import Path

from nngate.errors import UsageError
from nngate.formats.base import Format, ModelInfo


class Mnn(Format):
    suffixes = (".mnn",)
    default_toolchain = "mnn"
    keeps_file_name = True

    def check(self, path: Path) -> None:
        """It is a FlatBuffer with no magic number, which starts with an offset into itself."""
        with path.open("rb") as file:
            if not 4 <= int.from_bytes(file.read(4), "little") < path.stat().st_size:
                raise UsageError(f"{path}: it is not an MNN model")

    def describe(self, path: Path) -> ModelInfo:
        weights = path.with_name(f"{path.name}.weight")  # The converter's --saveExternalData.
        return {"types": [], "sidecars": [weights.name] * weights.exists()}


FORMAT = Mnn()
