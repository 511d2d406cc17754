"""The kinds of model file that users bring, told apart by name."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nngate.cases.sniff import check_content
from nngate.config.matrix import Source
from nngate.config.tools import COMPILED
from nngate.errors import UsageError, readable
from nngate.files import check_readable

_FROZEN = Source("tensorflow", ("pb", "saved_model", "tflite"), "litert")
_SOURCES = {
    "onnx": Source("onnx", ("onnx",), "onnxruntime"),
    "graph": _FROZEN,
    "checkpoint": _FROZEN,
    "keras": _FROZEN,
    "saved_model": Source("tensorflow", ("saved_model", "pb", "tflite"), "litert"),
    "tflite": Source("litert", ("tflite",), "litert", rows="tensorflow"),
    "openvino": Source(COMPILED, ("openvino",), "openvino"),
    "rknn": Source(COMPILED, ("rknn",), "rknn"),
}
_SAVED_MODELS = ("saved_model.pb", "saved_model.pbtxt")
_KINDS = {
    ".onnx": "onnx",
    ".pb": "graph",
    ".pbtxt": "graph",
    ".meta": "checkpoint",
    ".h5": "keras",
    ".hdf5": "keras",
    ".keras": "keras",
    ".tflite": "tflite",
    ".xml": "openvino",
    ".rknn": "rknn",
}


@dataclass(frozen=True)
class ModelFile:
    kind: str
    path: Path  # What its reader opens: for a SavedModel the folder, for a checkpoint the .meta.

    @property
    def source(self) -> Source:
        return _SOURCES[self.kind]

    def openable(self, new_folder: Callable[[], Path]) -> Path:
        """Its path or, where its reader would fail on that, a link to it with a plain one."""
        path = self.path.absolute()

        def plain(name: str) -> str:
            """In UTF-8, and for TensorFlow, which takes a path for a pattern, without brackets."""
            text = readable(name, "%")
            return re.sub(r"[][*?]", "_", text) if self.source.reader == "tensorflow" else text

        if plain(str(path)) == str(path):
            return self.path
        folder = new_folder()
        for entry in path.parent.iterdir():  # Its weights may lie beside it.
            if entry == path or plain(entry.name) != plain(path.name):
                with suppress(FileExistsError):
                    (folder / plain(entry.name)).symlink_to(entry)
        return folder / plain(path.name)


def is_model(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).exists() for name in _SAVED_MODELS)
    suffix = path.suffix.lower()  # Annotations end in .xml too, and label maps in .pbtxt.
    return (
        path.with_suffix(".bin").exists()
        if suffix == ".xml"
        else suffix in _KINDS.keys() - {".pbtxt"}
    )


def identify(typed: Path) -> ModelFile:
    folder = typed.parent if typed.stem == "saved_model" and typed.is_file() else typed
    for name in _SAVED_MODELS:
        if (folder / name).exists():
            check_readable(folder / name)
            return ModelFile("saved_model", folder)
    path = _meta_of(typed) or typed
    check_readable(path)
    if path.suffix.lower() not in _KINDS:
        raise UsageError(
            f"{typed}: a model is a SavedModel folder, or a file that ends in {', '.join(_KINDS)}"
        )
    check_content(path, _KINDS[path.suffix.lower()])
    return ModelFile(_KINDS[path.suffix.lower()], path)


def _meta_of(typed: Path) -> Path | None:
    """A checkpoint is also known by its folder, its prefix and its .index."""
    if not typed.is_dir():
        meta = Path(f"{str(typed).removesuffix('.index')}.meta")
        return meta if typed.suffix.lower() not in _KINDS and meta.exists() else None
    metas = sorted(typed.glob("*.meta"))
    if len(metas) != 1:
        raise UsageError(
            f"{typed}: it holds no saved_model.pb, and {len(metas)} checkpoints: name one file"
        )
    return metas[0]
