"""From attempts to a test's verdict, and from results to the run's exit code."""

from collections import defaultdict
from collections.abc import Sequence

from nngate.errors import Exit
from nngate.judge.baselines.baseline import Entry
from nngate.results import Outcome, Result, Stage, Status, Verdict


def verdict_of(outcome: Outcome, entry: Entry | None) -> Verdict:
    if outcome.stage is Stage.EXPORT and entry and entry.status and entry.covers(outcome):
        return Verdict.KNOWN
    if outcome.status in (Status.LOST, Status.INVALID):
        return Verdict.UNTESTED
    if outcome.status is Status.PASS:
        if entry is None or entry.covers(outcome):
            return Verdict.OK
        return Verdict.REGRESSION if entry.status is Status.PASS else Verdict.FIXED  # More noise.
    if outcome.status is Status.COMPILED:
        return _verdict_of_compiled(outcome, entry) if entry else Verdict.OK
    if entry is None or (entry.status is None and outcome.status is Status.SLOW):
        return Verdict.NEW  # An unstable answer is no excuse for a slow one.
    return Verdict.KNOWN if entry.covers(outcome) else Verdict.REGRESSION


def _verdict_of_compiled(outcome: Outcome, entry: Entry) -> Verdict:
    """More on the CPU is a regression. So is a model that was run before, and now is not."""
    if entry.covers(outcome):
        fewer = len(outcome.signature.cpu_ops) < len(entry.signature.cpu_ops)
        return Verdict.FIXED if fewer else Verdict.OK
    return Verdict.FIXED if entry.stage in (Stage.EXPORT, Stage.CONVERT) else Verdict.REGRESSION


def unexpected(verdict: Verdict) -> bool:
    return verdict in (Verdict.NEW, Verdict.REGRESSION)


def settle(first: Outcome, second: Outcome, entry: Entry | None) -> tuple[Outcome, Verdict]:
    """Judge an unexpected failure, given the second attempt in a fresh worker."""
    again = verdict_of(second, entry)
    if again is Verdict.UNTESTED:
        return first, verdict_of(first, entry)
    if not unexpected(again):
        return first, Verdict.FLAKY
    if first.status is not second.status and first.status in (Status.CRASH, Status.MISMATCH):
        return first, Verdict.FLAKY
    # It failed twice. To call that flaky, because the failures differ, could let the gate pass.
    return second, again


def _worked(result: Result) -> bool:
    """Whether the toolchain did its work, if perhaps beyond a budget."""
    statuses = (result.status, *result.attempts)
    return bool(result.timing or result.budget) or any(each.is_success for each in statuses)


def never_passed(results: Sequence[Result]) -> list[str]:
    """Each toolchain and target that ran tests, and passed or compiled none."""
    tried: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        if result.timing or result.status not in (Status.LOST, Status.INVALID):
            tried[result.toolchain, result.target].append(result)
    return [
        " on ".join(group) for group, members in tried.items() if not any(map(_worked, members))
    ]


def exit_code(results: Sequence[Result], strict: bool, whole: bool = True) -> Exit:
    """The run's exit code. Unless `whole`, the passes may be in another shard."""
    if not results:
        return Exit.NOTHING_SELECTED
    if any(result.fails_gate(strict) for result in results) or (whole and never_passed(results)):
        return Exit.FAILED
    tried = not whole or any(result.status is not Status.INVALID for result in results)
    if not tried or any(result.verdict is Verdict.UNTESTED for result in results):
        return Exit.INCOMPLETE
    return Exit.PASSED
