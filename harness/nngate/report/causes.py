"""Groups failures by cause, the most serious first."""

from collections import defaultdict
from collections.abc import Sequence

from nngate.judge import signature
from nngate.report.summary import subject
from nngate.results import Result, Status, Verdict

NOTEWORTHY = (Verdict.REGRESSION, Verdict.FLAKY, Verdict.NEW, Verdict.UNTESTED, Verdict.FIXED)
_GRAVEST_FIRST = (Status.CRASH, Status.MISMATCH, Status.TIMEOUT, Status.OOM, Status.ERROR)


def groups(results: Sequence[Result]) -> list[list[Result]]:
    found: dict[object, list[Result]] = defaultdict(list)
    for result in results:
        if result.verdict in NOTEWORTHY:
            found[result.verdict, subject(result), signature.grouping(result)].append(result)

    def rank(group: list[Result]) -> tuple[int, int, int]:
        status = group[0].status
        gravity = _GRAVEST_FIRST.index(status) if status in _GRAVEST_FIRST else len(_GRAVEST_FIRST)
        return NOTEWORTHY.index(group[0].verdict), gravity, -len(group)

    return sorted(found.values(), key=rank)
