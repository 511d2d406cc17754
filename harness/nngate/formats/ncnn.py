"""ncnn's models: a .param file of text, with its weights in a .bin file beside it."""

from collections import Counter
from pathlib import Path

from nngate.errors import UsageError
from nngate.files import read_text
from nngate.formats.base import Format, ModelInfo

_MAGIC = "7767517"
_HALF_WEIGHTS = (0x01306B47).to_bytes(4, "little")  # Stands before each array of them.
_GLUE = ("Input", "Split", "MemoryData")


class Ncnn(Format):
    suffixes = (".param",)
    side_files = (".bin",)
    default_toolchain = "ncnn"
    description = "an ncnn model: name it .param"
    marks = ((0, _MAGIC.encode()),)
    keeps_file_name = True

    def is_model(self, path: Path) -> bool:
        """Require the .bin file, since other files also end in .param."""
        return super().is_model(path) and self.side_files_of(path)[0].exists()

    def describe(self, path: Path) -> ModelInfo:
        """The file seldom has shapes, so the inputs and outputs are taken from the data."""
        info, counts = super().describe(path), _layers(path)
        with self.side_files_of(path)[0].open("rb") as weights:
            halves = _HALF_WEIGHTS in weights.read(1 << 16)
        return info | {"ops": sorted(counts), "types": ["float16"] * halves}

    def outline(self, path: Path) -> ModelInfo:
        return {"counts": _layers(path), "producer": ""}


def _layers(path: Path) -> Counter[str]:
    lines = [words for line in read_text(path).splitlines() if (words := line.split())]
    if lines[:1] != [[_MAGIC]] or len(lines) < 2:
        raise UsageError(f"{path}: it is not an ncnn model, which starts with {_MAGIC}")
    if lines[1][0] != str(len(lines) - 2):
        raise UsageError(f"{path}: it should list {lines[1][0]} layers, and lists {len(lines) - 2}")
    return Counter(words[0] for words in lines[2:] if words[0] not in _GLUE)


FORMAT = Ncnn()
