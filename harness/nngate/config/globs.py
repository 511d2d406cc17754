"""Matches case ids against the globs that users type."""

from fnmatch import fnmatchcase
from unicodedata import normalize


def matches(case: str, glob: str) -> bool:
    """Match in any letter case. An exact match counts too, as a path may contain `*?[`."""
    case, glob = (normalize("NFC", text.lower()) for text in (case, glob))
    return case == glob or fnmatchcase(case, glob)
