"""Reading what users saved, and writing so that no reader sees half a file."""

import codecs
import os
import tomllib
import uuid
from pathlib import Path
from typing import Any

from nngate.errors import UsageError

_LFS_POINTER = b"version https://git-lfs"
_LONGEST_TEXT = 1 << 30
# By how tomllib's complaint starts. The line itself is not shown, as it may hold a secret.
_TOML_CURES = (
    (("Invalid value", "Expected newline"), 'text goes in straight quotes, as in "12 ms"'),
    (("Unescaped", "Invalid hex value"), "text with a backslash goes in single quotes"),
    (("Cannot overwrite", "Cannot declare"), "each key or table may be given only once"),
)


def check_readable(path: Path) -> None:
    """Refuse, by name, a model or data file that is missing, empty or a stand-in."""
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
    """The text of a file in UTF-8 or, as Windows tools mark it, UTF-16, with plain newlines."""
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
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        cure = next((f": {c}" for start, c in _TOML_CURES if str(error).startswith(start)), "")
        raise UsageError(f"{path}: not valid TOML: {error}{cure}") from error


def write_atomically(path: Path, data: bytes, durable: bool = True) -> None:
    """What a run can make again need not be `durable`, which waits for the disk."""
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"{path}: cannot be written: {error.strerror}") from error


def check_format(path: Path, found: object, newest: int) -> None:
    """Refuse a stored file whose format number is absent, or is from a later release."""
    if type(found) is not int or found < 1:
        raise UsageError(f"{path}: it needs a format number, such as {newest}, without quotes")
    if found > newest:
        raise UsageError(f"{path}: format {found} needs a newer nngate; this one reads {newest}")
