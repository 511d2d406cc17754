"""TensorFlow's SavedModel folders."""

from pathlib import Path

from nngate.files import check_readable
from nngate.formats.pb import TensorFlowFormat

_GRAPHS = ("saved_model.pb", "saved_model.pbtxt")


class SavedModel(TensorFlowFormat):
    exports = ("saved_model", "pb", "tflite")
    description = "a SavedModel's saved_model.pb: give its folder, with that name in it"

    def is_model(self, path: Path) -> bool:
        return path.is_dir() and any((path / name).exists() for name in _GRAPHS)

    def located(self, typed: Path) -> Path | None:
        folder = typed.parent if typed.stem == "saved_model" and typed.is_file() else typed
        for graph in (folder / name for name in _GRAPHS):
            if graph.exists():
                check_readable(graph)
                return folder
        return None

    def recognises(self, head: bytes) -> bool:
        """A SavedModel starts with schema version 1, followed by a graph."""
        return head.startswith(b"\x08\x01\x12")


FORMAT = SavedModel()
