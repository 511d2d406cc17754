"""PyTorch's exported programs."""

import zipfile
from pathlib import Path

from nngate.errors import UsageError
from nngate.formats.base import Format


class TorchFormat(Format):
    """The base class of PyTorch's formats, which are all zip archives."""

    reader = "torch"
    default_toolchain = "onnxruntime"
    computed_as = "onnx"
    may_look_like = ("zip",)
    runs_code = True

    def check(self, path: Path) -> None:
        try:
            with zipfile.ZipFile(path) as archive:
                names = {Path(name).name for name in archive.namelist()}
        except zipfile.BadZipFile as error:
            raise UsageError(f"{path}: it is not a PyTorch archive, or it is cut short") from error
        if "constants.pkl" in names and "data.pkl" in names:
            found, words = "torchscript", "TorchScript: name it .pt"
        elif not names.isdisjoint({"archive_format", "serialized_exported_program.json"}):
            found, words = "pt2", "an exported program: name it .pt2"
        else:
            found, words = "", "no graph, and perhaps weights: write one with torch.export.save"
        if found != self.name:
            raise UsageError(f"{path}: it holds {words}")


class ExportedProgram(TorchFormat):
    suffixes = (".pt2",)
    exports = ("pt2", "onnx", "tflite")


FORMAT = ExportedProgram()
