"""The ways in which nngate itself stops, and the exit codes that tell them apart."""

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
    """Nothing can be learnt about a test, because the lab lacks something that it needs."""


class Invalid(Exception):
    """The model does not build or run in its own framework."""


def is_full_disk(message: str) -> bool:
    return bool(_FULL_DISK.search(message))


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """The complaint about a name that does not exist, with the nearest one that does."""
    choices = sorted(known)
    near = [choice for choice in choices if choice.lower() == name.lower()]
    near = near or difflib.get_close_matches(name, choices, n=1)
    if near:
        return f"unknown {kind} {name!r}: did you mean {near[0]!r}?"
    return f"unknown {kind} {name!r}: " + (
        f"choose from {', '.join(choices)}" if choices else "there are none"
    )


def readable(text: str, mark: str = "\\x") -> str:
    """With each byte of a file's name that is not UTF-8 written in hexadecimal."""
    return re.sub("[\udc80-\udcff]", lambda found: f"{mark}{ord(found[0]) - 0xDC00:02x}", text)


def escaped(text: str) -> str:
    """On one line, with an escape for each character that a terminal would act on or hide."""
    return "".join(
        each
        if each.isprintable() or unicodedata.category(each) == "Zs"
        else "".join(f"\\x{byte:02x}" for byte in each.encode(errors="surrogateescape"))
        for each in text
    )


def shell_word(text: str) -> str:
    """Quoted for bash, so that it survives being shown and pasted."""
    if escaped(text) == text:
        return shlex.quote(text)
    return "$'" + escaped(re.sub(r"['\\]", r"\\\g<0>", text)) + "'"


def printable(text: str) -> str:
    """Without colours, and with nothing else that a terminal would act on."""
    return _UNPRINTABLE.sub("?", _ESCAPES.sub("", text))


def one_line(text: object, limit: int = 400) -> str:
    """A vendor's words made fit for a terminal or XML. The middle goes, since causes come last."""
    line = " ".join(printable(readable(str(text))).split())
    return line if len(line) <= limit else f"{line[: limit // 3]} … {line[-limit * 2 // 3 :]}"
