"""Reduces an error message to the words that tell one failure from another."""

import re
from collections import Counter
from collections.abc import Iterable

_VARIABLE_PARTS = re.compile(
    r"""
    [!-~]*[/\\]\S*                        # a path
    | (?<![A-Za-z0-9])(['"`])[^\s'"`]*\1  # a quoted name; a quoted sentence stays
    | [\w.-]+\.[A-Za-z]\w{0,5}\b          # a file's name
    | \btmp\w+                            # a temporary name
    """,
    re.VERBOSE | re.ASCII,
)
# A run of ASCII, or a run of other letters: Chinese has no spaces around numbers.
_WORD = re.compile(r"[A-Za-z0-9_]+|[^\W\d_A-Za-z]+")
_HEXADECIMAL = re.compile(r"(?=.*\d)[0-9a-f]+|[0-9a-f]{8,}", re.IGNORECASE)
_UNITS = {"b", "bytes", "kb", "kib", "mb", "mib", "gb", "gib", "s", "ms", "us"}


def gist(message: str) -> str:
    """Return the message without its names, paths and numbers, which differ from run to run."""
    words = _WORD.findall(_VARIABLE_PARTS.sub(" ", message))
    return " ".join(filter(None, map(_without_numbers, words)))


def _without_numbers(word: str) -> str:
    """Drop a word's numbers: Conv_12 gives Conv, and Conv2D stays.

    A number, an address or a random name gives "".
    """
    stem = word.rstrip("0123456789_")
    figures = re.search(r"\d", re.sub(r"(?<=[a-z])[123][dD]", "", stem))
    return "" if figures or _HEXADECIMAL.fullmatch(word) or word.lower() in _UNITS else stem


def counted(names: Iterable[str]) -> str:
    """Such as `ADD*2,TANH`."""
    return ",".join(name + f"*{n}" * (n > 1) for name, n in sorted(Counter(names).items()))


def uncounted(text: str) -> tuple[str, ...]:
    """The inverse of `counted`."""
    parts = re.findall(r"\s*([^,\s][^,]*?)(?:\*(\d{1,6}))?\s*(?:,|$)", text)
    return tuple(sorted(name for name, count in parts for _ in range(int(count or 1))))
