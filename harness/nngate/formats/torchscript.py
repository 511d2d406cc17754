"""TorchScript modules."""

from pathlib import Path

from nngate.formats.pt2 import TorchFormat


class TorchScript(TorchFormat):
    suffixes = (".pt", ".pth", ".torchscript", ".jit", ".ts")
    exports = ("torchscript", "onnx")
    can_be_cut = False

    def is_model(self, path: Path) -> bool:
        """Only by its own suffix, since checkpoints and other files have the others too."""
        return super().is_model(path) and path.suffix.lower() == ".torchscript"


FORMAT = TorchScript()
