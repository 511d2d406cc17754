"""The cases of `nngate fuzz`. Each is made from its id alone."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from nngate.cases.case import Case
from nngate.results import Result

SUITE = "fuzz"
CAUSE_IS_IN = "its cause is in"


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneratedCase(Case):
    kind = "generated"

    seed: int
    number: int

    @classmethod
    def of(cls, seed: int, number: int) -> "GeneratedCase":
        name = f"{SUITE}/{seed}/{number}"
        return cls(id=name, suite=SUITE, precisions=("fp32", "fp16"), seed=seed, number=number)


def cause_case(digest: str) -> str:
    """The id under which a baseline lists a cause, whichever graphs have it."""
    return f"{SUITE}/cause-{digest}"


def has_cause(result: Result) -> bool:
    """Whether `fuzz` has put the digest of a cause in the place of the graph's definition."""
    return any(note.startswith(CAUSE_IS_IN) for note in result.notes)


def named(ids: Iterable[str]) -> list[GeneratedCase]:
    """The generated cases among these ids."""
    matches = (re.fullmatch(rf"{SUITE}/(\d+)/(\d+)", each.lower()) for each in dict.fromkeys(ids))
    return [GeneratedCase.of(int(match[1]), int(match[2])) for match in matches if match]
