"""Chooses the failures that need a ticket, and groups them by their signature."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from nngate.cache import digest
from nngate.config.project import Project
from nngate.errors import one_line
from nngate.judge import signature
from nngate.judge.baselines.accept import is_explained, subject_of
from nngate.judge.baselines.baseline import Key
from nngate.judge.baselines.store import BaselineStore
from nngate.report import causes
from nngate.report.stored import StoredRun
from nngate.report.summary import subject
from nngate.results import Result, Status, Verdict
from nngate.triage.tickets.state import Group

_UNEXPECTED = (Verdict.REGRESSION, Verdict.NEW, Verdict.FLAKY)
_NOT_THE_TOOLCHAINS = (Status.LOST, Status.INVALID)


def chosen(run: StoredRun, project: Project, known: bool) -> list[Result]:
    """What was unexpected, and the wrong answers and crashes for which a baseline has no reason.

    With `known`, every other failure that a baseline lists too.
    """
    store = BaselineStore(project)

    def lacks_a_reason(result: Result) -> bool:
        if result.status not in (Status.MISMATCH, Status.CRASH) or not result.baseline:
            return False
        baseline = store.exact(replace(subject_of(result), toolchain=result.baseline))
        entry = baseline.entry(Key.of(result), result.definition) if baseline else None
        return entry is not None and not is_explained(entry)

    return [
        result
        for result in run.results
        if result.status not in _NOT_THE_TOOLCHAINS
        if result.verdict in _UNEXPECTED
        or (result.verdict is Verdict.KNOWN and (known or lacks_a_reason(result)))
    ]


def left_out(run: StoredRun, taken: Sequence[Result]) -> list[str]:
    """Remarks on the failures that get no ticket."""
    ids = {result.id for result in taken}
    rest = [r for r in run.results if r.id not in ids and not r.status.is_success]
    untested = [group for group in causes.groups(rest) if group[0].verdict is Verdict.UNTESTED]
    known = Counter(result.verdict for result in rest)[Verdict.KNOWN]
    return [
        *(
            f"{len(group)} tests get no ticket, as nothing shows a fault of the toolchain: "
            f"{group[0].status} at {group[0].stage}: {one_line(group[0].detail)}"
            for group in untested
        ),
        *[f"{known} known failures get no ticket: --known takes them too"] * bool(known),
        *[f"{run.path}: {run.gap}"] * bool(run.gap),
    ]


def groups(run: StoredRun, results: Sequence[Result]) -> list[Group]:
    found: dict[Hashable, list[Result]] = defaultdict(list)
    for result in results:
        found[_kind(result), signature.grouping(result)].append(result)

    def size(result: Result) -> tuple[int, ...]:
        evidence = run.evidence_of(result)
        files = (
            [f for name in ("model*", "inputs*") for f in evidence.glob(name)] if evidence else []
        )
        weight = sum(file.stat().st_size for file in files) if files else 1 << 60
        return result.verdict is Verdict.FLAKY, len(result.ops), weight

    def rank(members: list[Result]) -> tuple[int, ...]:
        verdicts, first = {result.verdict for result in members}, members[0]
        expected = not verdicts & {*_UNEXPECTED}
        gravity = causes.gravity(first.status)
        return expected, gravity, Verdict.REGRESSION not in verdicts, len(first.ops), -len(members)

    ordered = sorted((sorted(members, key=size) for members in found.values()), key=rank)
    return [
        Group(number=number, members=[result.id for result in members], kind=_kind(members[0]))
        for number, members in enumerate(ordered, start=1)
    ]


def _kind(result: Result) -> str:
    return digest(subject(result), signature.wording(result.outcome))
