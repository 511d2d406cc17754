"""nngate's exceptions and exit codes, and the formatting of error messages."""

import difflib
import re
import shlex
import unicodedata
from collections.abc import Iterable
from enum import IntEnum

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_FULL_DISK = re.compile(
    r"No space left on device|Disk quota exceeded|File too large|\bENOSPC\b", re.I
)


class Exit(IntEnum):
    PASSED = 0
    FAILED = 1
    INTERRUPTED = 2
    BUG = 3
    USAGE = 4
    NOTHING_SELECTED = 5
    INCOMPLETE = 6


class UsageError(Exception):
    """Bad usage, settings or input file. The message is one line that names the cause."""


class Lost(Exception):
    """A test cannot give a result, because the lab lacks something that it needs."""


class Invalid(Exception):
    """The model does not build or run in its own framework."""


class ExportFailed(Invalid):
    """The model runs in its framework, and that framework's exporter cannot write it."""

    definition = ""  # Of the case, if a baseline can list the failure.


def is_full_disk(message: str) -> bool:
    return bool(_FULL_DISK.search(message))


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """Return the error message for an unknown name, with the closest known name or the choices."""
    choices = sorted(known)
    near = [choice for choice in choices if choice.lower() == name.lower()]
    near = near or difflib.get_close_matches(name, choices, n=1)
    if near:
        return f"unknown {kind} {name!r}: did you mean {near[0]!r}?"
    return f"unknown {kind} {name!r}: " + (
        f"choose from {', '.join(choices)}" if choices else "there are none"
    )


def readable(text: str, mark: str = "\\x") -> str:
    """Write the bytes of a file name that are not UTF-8 in hexadecimal."""
    return re.sub("[\udc80-\udcff]", lambda found: f"{mark}{ord(found[0]) - 0xDC00:02x}", text)


def escaped(text: str) -> str:
    """Escape each character that a terminal would act on or hide, including newlines."""
    return "".join(
        each
        if each.isprintable() or unicodedata.category(each) == "Zs"
        else "".join(f"\\x{byte:02x}" for byte in each.encode(errors="surrogateescape"))
        for each in text
    )


def shell_word(text: str) -> str:
    """Quote text for bash, so that it can be displayed and pasted unchanged."""
    if escaped(text) == text:
        return shlex.quote(text)
    return "$'" + escaped(re.sub(r"['\\]", r"\\\g<0>", text)) + "'"


def printable(text: str) -> str:
    """Remove colour codes, and replace other control characters with `?`."""
    return _UNPRINTABLE.sub("?", _ESCAPES.sub("", text))


def one_line(text: object, limit: int = 400) -> str:
    """Return text as one line that is safe for a terminal or XML.

    A long text loses its middle, because the cause of an error usually comes last.
    """
    line = " ".join(printable(readable(str(text))).split())
    return line if len(line) <= limit else f"{line[: limit // 3]} … {line[-limit * 2 // 3 :]}"
