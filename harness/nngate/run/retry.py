"""Repeats an unexpected failure in a fresh worker, to tell a real failure from a flaky one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nngate.errors import Invalid, Lost, one_line
from nngate.judge.baselines.baseline import Entry
from nngate.judge.verdict import settle
from nngate.results import Outcome, Status, Verdict
from nngate.runners.attempt import Attempt, Runner


@dataclass(frozen=True)
class Settled:
    """The attempt that counts, with its verdict."""

    outcome: Outcome
    attempt: Attempt
    verdict: Verdict
    statuses: tuple[Status, ...]  # Of every attempt.
    preceded_by: tuple[str, ...] = ()  # For a flaky test: the cases that its worker ran before.
    notes: tuple[str, ...] = ()


def repeated(
    first: Settled,
    runner: Runner,
    attempted: Callable[[], tuple[Outcome, Attempt]],
    entry: Entry | None,
) -> Settled:
    try:
        runner.renew()
        second, attempt = attempted()
    except (Lost, Invalid, OSError, MemoryError) as error:
        # The failure may have left the device unusable. It was seen, so it still counts.
        second, attempt = Outcome(Status.LOST, detail=one_line(error)), first.attempt
    notes = (f"it could not be tried again: {second.detail}",) * (second.status is Status.LOST)
    outcome, verdict = settle(first.outcome, second, entry)
    attempt = attempt if outcome is second else first.attempt
    preceded_by = tuple(attempt.preceded_by) if verdict is Verdict.FLAKY else ()
    if verdict is Verdict.FLAKY:
        outcome = replace(outcome, detail=_flaky_detail(outcome, second, preceded_by))
    return Settled(outcome, attempt, verdict, (*first.statuses, second.status), preceded_by, notes)


def _flaky_detail(first: Outcome, second: Outcome, preceded_by: Sequence[str]) -> str:
    detail = f"{first.detail}; in a fresh worker: {second.status}"
    if not preceded_by:
        return detail
    more = f" and {len(preceded_by) - 3} more" if len(preceded_by) > 3 else ""
    return f"{detail}; it ran after {', '.join(reversed(preceded_by[-3:]))}{more}"
