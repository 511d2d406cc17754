"""How a baseline lists what `nngate fuzz` found: by cause, and never by graph."""

from nngate.cases.case import GeneratedCase
from nngate.results import Result

CAUSE_IS_IN = "its cause is in"


def cause_case(digest: str) -> str:
    """The id under which a baseline lists a cause, whichever graphs have it."""
    return f"{GeneratedCase.SUITE}/cause-{digest}"


def has_cause(result: Result) -> bool:
    """Whether `fuzz` has put the digest of a cause in the place of the graph's definition."""
    return any(note.startswith(CAUSE_IS_IN) for note in result.notes)
