"""Finds the format of a user's model file."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nngate.errors import UsageError, readable
from nngate.files import check_readable
from nngate.formats.base import Format
from nngate.formats.registry import DEFAULT_FRAMEWORK, FORMATS, with_suffix
from nngate.formats.sniff import check_content


@dataclass(frozen=True)
class ModelFile:
    format: Format
    path: Path  # The path that its reader opens: a SavedModel's folder, a checkpoint's .meta.

    def openable(self, new_folder: Callable[[], Path]) -> Path:
        """The model's path or, if its reader would fail on that, a link with a simple name."""
        path = self.path.absolute()

        def plain(name: str) -> str:
            """The name as valid UTF-8, without wildcards if the reader would expand them."""
            text = readable(name, "%")
            return re.sub(r"[][*?]", "_", text) if self.format.path_is_a_glob else text

        if plain(str(path)) == str(path):
            return self.path
        folder = new_folder()
        for entry in path.parent.iterdir():  # Its weights may lie beside it.
            if entry == path or plain(entry.name) != plain(path.name):
                with suppress(FileExistsError):
                    (folder / plain(entry.name)).symlink_to(entry)
        return folder / plain(path.name)


def is_model(path: Path) -> bool:
    return any(format.is_model(path) for format in FORMATS.values())


def runs_code(path: Path) -> bool:
    return any(format.runs_code and format.is_model(path) for format in FORMATS.values())


def identify(typed: Path) -> ModelFile:
    """Find a model's format. Raises UsageError if it is no model, or has the wrong suffix."""
    named = None if typed.is_dir() else with_suffix(typed.suffix)
    # A format without a suffix is a folder. It comes first, as it may hold files of the others.
    for format in sorted(FORMATS.values(), key=lambda format: bool(format.suffixes)):
        if not (named and format.suffixes) and (path := format.located(typed)):
            return _checked(format, path) if format.suffixes else ModelFile(format, path)
    if named:
        return _checked(named, typed)
    if typed.is_dir():
        raise UsageError(f"{typed}: it holds no saved_model.pb, and 0 checkpoints: name one file")
    check_readable(typed)
    commonest_first = sorted(FORMATS.values(), key=lambda each: each.reader != DEFAULT_FRAMEWORK)
    suffixes = ", ".join(suffix for format in commonest_first for suffix in format.suffixes)
    raise UsageError(f"{typed}: a model is a SavedModel folder, or a file that ends in {suffixes}")


def _checked(format: Format, path: Path) -> ModelFile:
    check_readable(path)
    check_content(path, format)
    format.check(path)
    return ModelFile(format, path)
