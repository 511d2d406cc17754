"""Reads users' files with clear errors, and writes files atomically."""

import codecs
import fcntl
import os
import re
import shutil
import tomllib
import unicodedata
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nngate.errors import UsageError

_LFS_POINTER = b"version https://git-lfs"
_LONGEST_TEXT = 1 << 30
# Hints, by the start of tomllib's message. The line is not shown, as it may hold a secret.
_TOML_HINTS = (
    (("Invalid value", "Expected newline"), 'text goes in straight quotes, as in "12 ms"'),
    (("Unescaped", "Invalid hex value"), "text with a backslash goes in single quotes"),
    (("Cannot overwrite", "Cannot declare"), "each key or table may be given only once"),
)


def check_readable(path: Path) -> None:
    """Raise UsageError if a model or data file is missing, empty or a Git LFS pointer."""
    check_link(path)
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    if not start:
        raise UsageError(f"{path}: the file is empty")
    if start == _LFS_POINTER:
        raise UsageError(f"{path}: this is a Git LFS pointer; fetch the file with `git lfs pull`")


def read_text(path: Path) -> str:
    """Read a file as UTF-8, or as UTF-16 if it has a byte order mark, and normalise newlines."""
    check_link(path)
    try:
        if path.stat().st_size > _LONGEST_TEXT:
            raise UsageError(f"{path}: a text file may have {_LONGEST_TEXT >> 30} GiB at most")
        data = path.read_bytes()
        if data.startswith(_LFS_POINTER):
            check_readable(path)
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return (
            data.decode("utf-16" if wide else "utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
        )
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}: line {line} is not UTF-8; save the file as UTF-8") from error


def read_toml(path: Path) -> dict[str, Any]:
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        hints = (hint for start, hint in _TOML_HINTS if str(error).startswith(start))
        hint = _stray_character(text, str(error)) or next(hints, "")
        raise UsageError(f"{path}: not valid TOML: {error}{': ' * bool(hint)}{hint}") from error


def _stray_character(text: str, complaint: str) -> str:
    """Name a non-ASCII lookalike at the error's position, as pasted from a web page or a chat."""
    place = re.search(r"line (\d+), column (\d+)", complaint)
    found = place and text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    if not found or found.isascii() or unicodedata.category(found).startswith(("L", "Pi", "Pf")):
        return ""
    name = unicodedata.name(found, "character").lower()
    return f"that is a {name} (U+{ord(found):04X}): type it again in plain ASCII"


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """Replace a file in one step, keeping its permissions and any symbolic link to it.

    `durable` waits for the disk. A file that a run can create again does not need that.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            with suppress(OSError):
                shutil.copymode(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Lock a folder, waiting until no other command is changing its files."""
    held = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder.
            fcntl.flock(held, fcntl.LOCK_EX)
        yield
    finally:
        os.close(held)


def check_link(path: Path) -> None:
    """Refuse a broken symbolic link, such as one into a share that is not mounted."""
    if path.is_symlink() and not path.exists():
        raise UsageError(f"{path}: it is a link to {os.readlink(path)}, which does not exist")


def entries(folder: Path) -> list[Path]:
    """Return a folder's entries, sorted, without hidden files."""
    try:
        found = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}") from error
    # Skip links to a parent folder, which would cause endless recursion.
    return [
        p
        for p in found
        if not (p.is_symlink() and folder.resolve().is_relative_to(os.path.realpath(p)))
    ]


def files_under(folder: Path, wanted: Callable[[Path], bool] = bool) -> Iterator[Path]:
    """Yield the files under a folder, following links. Skip files and folders not `wanted`."""
    for path in filter(wanted, entries(folder)):
        check_link(path)
        yield from files_under(path, wanted) if path.is_dir() else [path]


def check_format(path: Path, found: object, newest: int) -> None:
    """Refuse a stored file whose format number is absent, or is from a later release."""
    if type(found) is not int or found < 1:
        raise UsageError(f"{path}: it needs a format number, such as {newest}, without quotes")
    if found > newest:
        raise UsageError(f"{path}: format {found} needs a newer nngate; this one reads {newest}")
