"""Groups failures by cause, the most serious first, and names each cause in plain words."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from nngate.errors import one_line
from nngate.judge import signature
from nngate.report.summary import subject
from nngate.report.support import operators_of
from nngate.results import Result, Stage, Status, Verdict, WrongOutput

NOTEWORTHY = (Verdict.REGRESSION, Verdict.FLAKY, Verdict.NEW, Verdict.UNTESTED, Verdict.FIXED)
_GRAVEST_FIRST = (Status.CRASH, Status.MISMATCH, Status.TIMEOUT, Status.OOM, Status.ERROR)
_NO_WORK = {"Constant", "Identity", "Const", "Placeholder", "NoOp"}
_OPS_SHOWN = 4
_ALL_ON_THE_CPU = "all"  # Adapters name it in the place of a refused operator.
_WHEN: dict[Stage | None, str] = {
    Stage.CONVERT: " while converting",
    Stage.LOAD: " while loading",
    Stage.RUN: " while running",
}
_SYMPTOMS = {
    Status.TIMEOUT: "hang",
    Status.OOM: "out of memory",
    Status.ERROR: "error",
    Status.UNSUPPORTED: "refused",
    Status.SLOW: "over its budget",
    Status.PASS: "noisier than before",
    Status.COMPILED: "less of it on the accelerator than before",
    Status.INVALID: "not tested, as the model is invalid",
    Status.LOST: "not tested, for want of a result",
}


def groups(results: Sequence[Result]) -> list[list[Result]]:
    found: dict[object, list[Result]] = defaultdict(list)
    for result in results:
        if result.verdict in NOTEWORTHY:
            found[result.verdict, subject(result), signature.grouping(result)].append(result)

    def rank(group: list[Result]) -> tuple[int, int, int]:
        return NOTEWORTHY.index(group[0].verdict), gravity(group[0].status), -len(group)

    return sorted(found.values(), key=rank)


def gravity(status: Status) -> int:
    """The lower, the graver."""
    return _GRAVEST_FIRST.index(status) if status in _GRAVEST_FIRST else len(_GRAVEST_FIRST)


def title(group: Sequence[Result]) -> str:
    """The operator and the symptom, such as "Conv: wrong values"."""
    return f"{suspects(group)}: {symptom(group[0])}"


def suspects(group: Sequence[Result]) -> str:
    """The operator that the results are charged to, or else what they have in common."""
    first = group[0]
    if first.status is Status.UNSUPPORTED and first.signature.name not in ("", _ALL_ON_THE_CPU):
        return one_line(first.signature.name, 60)
    charged = [operators_of(r) if not r.status.is_success else () for r in group]
    if all(charged):
        return listed(op for ops in charged for op in ops)
    shared = set.intersection(*(set(working(result.ops)) for result in group))
    if 0 < len(shared) <= _OPS_SHOWN:
        return listed(sorted(shared))
    cases = dict.fromkeys(result.case for result in group)
    return one_line(first.case, 80) + f" and {len(cases) - 1} more" * (len(cases) > 1)


def working(ops: Iterable[str]) -> tuple[str, ...]:
    """The distinct operators without constants and the like, unless there are no others."""
    every = set(ops)
    return tuple(sorted(every - _NO_WORK or every))


def listed(ops: Iterable[str]) -> str:
    names = [one_line(op, 60) for op in dict.fromkeys(ops)]
    more = len(names) - _OPS_SHOWN
    return ", ".join(names[:_OPS_SHOWN]) + f" and {more} more" * (more > 0)


def symptom(result: Result) -> str:
    when = _WHEN.get(result.stage, "")
    match result.status:
        case Status.MISMATCH:
            return _wrong(result.signature.outputs)
        case Status.CRASH:
            return f"crash{when}" + f" ({result.signal})" * bool(result.signal)
        case Status.PASS | Status.COMPILED if result.verdict is Verdict.FIXED:
            return "better than its baseline"
        case Status.INVALID if result.stage is Stage.EXPORT:
            return "the framework's exporter fails"
        case Status.UNSUPPORTED if result.signature.name == _ALL_ON_THE_CPU:
            return "left wholly to the CPU"
        case Status.TIMEOUT | Status.OOM | Status.ERROR | Status.UNSUPPORTED:
            return _SYMPTOMS[result.status] + when
    return _SYMPTOMS[result.status]


def _wrong(faults: Sequence[WrongOutput]) -> str:
    if faults and all(fault.got for fault in faults):
        if faults[0].output == "*":
            return "wrong number of outputs"
        return "wrong shape" if faults[0].got.startswith("shape") else "wrong type of output"
    return "wrong values" + ", with NaN or infinity" * any(fault.nonfinite for fault in faults)
