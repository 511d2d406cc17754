"""Case ids as people type them."""

from fnmatch import fnmatchcase
from unicodedata import normalize


def matches(case: str, glob: str) -> bool:
    """In any letter case, as an id holds operators' names. A path may hold a glob's own marks."""
    case, glob = (normalize("NFC", text.lower()) for text in (case, glob))
    return case == glob or fnmatchcase(case, glob)
