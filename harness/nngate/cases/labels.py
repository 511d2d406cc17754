"""A folder of pictures with a subfolder for each class."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nngate.cases import class_lists
from nngate.cases.pictures import only_pictures
from nngate.errors import UsageError, unknown
from nngate.files import check_link, entries, files_under

DEFAULT_LOSS = 1.0


@dataclass(frozen=True)
class Labelled:
    folder: Path
    names: Path | None = None  # A list of the classes, in the model's order.
    max_loss: float = DEFAULT_LOSS  # In points of top-1 accuracy.

    def pictures(self, count: int | None = None, notes: list[str] | None = None) -> dict[Path, int]:
        """Each picture's class. `count` is the model's number of classes, if known."""
        notes = [] if notes is None else notes
        check_link(self.folder)
        if not self.folder.is_dir():
            raise UsageError(f"{self.folder}: there is no such folder")
        files = [file for file in files_under(self.folder) if not self._is_the_list(file)]
        found = only_pictures(files, self.folder, notes)
        homes = {path: path.relative_to(self.folder).parts[0] for path in found}
        if loose := [path for path in found if path.parent == self.folder]:
            raise UsageError(f"{loose[0]}: it has no class; put it in the folder of one")
        classes = class_lists.read(self.names, count, notes) if self.names else None
        folders = [path.name for path in entries(self.folder) if path.is_dir()]
        # A folder such as _unsorted is no class, unless the list has it.
        aside = [n for n in folders if n[0] == "_" and not (classes and _matching(n, classes))]
        for name in (name for name in aside if name in homes.values()):
            notes.append(f"{self.folder / name} is left out, as its name begins with _")
        folders = [name for name in folders if name not in aside]
        numbers = dict(zip(folders, self._numbers(folders, classes), strict=True))
        labels = {path: numbers[home] for path, home in homes.items() if home in numbers}
        if not labels:
            raise UsageError(f"{self.folder}: it holds no pictures, in a folder for each class")
        return labels

    def _is_the_list(self, file: Path) -> bool:
        return self.names is not None and file.name == self.names.name

    def _numbers(self, folders: list[str], classes: dict[int, str] | None) -> list[int]:
        if classes is None:
            numbered = all(name.isdecimal() for name in folders)
            ordered = sorted(folders, key=lambda name: unicodedata.normalize("NFC", name))
            return list(map(int if numbered else ordered.index, folders))
        numbers = []
        for name in folders:
            found = _matching(name, classes)
            if len(found) > 1:
                raise UsageError(f"{self.names}: {name} could be class {found[0]} or {found[1]}")
            if not found:
                raise UsageError(f"{self.names}: {unknown('class', name, classes.values())}"[:300])
            numbers += found
        return numbers


def _matching(name: str, classes: dict[int, str]) -> list[int]:
    """The classes that match a folder name, by whole line or else by a part, such as `tench`."""
    plain = _plain(name)
    found = [number for number, line in classes.items() if plain == _plain(line)]
    return found or [number for number, line in classes.items() if plain in _parts(line)]


@cache
def _parts(line: str) -> set[str]:
    words = line.split(None, 1)
    return set(
        map(_plain, [*words, *re.split(r"[,:;=\t]", line), *words[-1].split(",")] if words else [])
    )


@cache
def _plain(name: str) -> str:
    """Normalise a class name. macOS stores ü as two characters, and text editors as one."""
    composed = unicodedata.normalize("NFKC", name)
    return " ".join(composed.replace("_", " ").strip("\"' ").casefold().split())
