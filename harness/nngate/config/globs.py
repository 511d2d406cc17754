"""Case ids as people type them."""

from fnmatch import fnmatchcase


def matches(case: str, glob: str) -> bool:
    """In any letter case, as an id holds operators' names. A path may hold a glob's own marks."""
    case, glob = case.lower(), glob.lower()
    return case == glob or fnmatchcase(case, glob)
