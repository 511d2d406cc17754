"""Looks up a model's operators in a toolchain's baselines."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from nngate.cases.case import Case
from nngate.cases.load import load_cases
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.tools import Tool, split_label
from nngate.formats.registry import FORMATS, FRAMEWORKS
from nngate.judge.baselines.baseline import Baseline, Entry, Key, Subject
from nngate.judge.baselines.store import BaselineStore
from nngate.kinds.pool import Kinds
from nngate.results import Status
from nngate.triage.outline import Outline

_GLUE = {"Identity", "Const", "Constant", "Placeholder"}


@dataclass(frozen=True)
class Trouble:
    ops: tuple[str, ...]
    status: Status
    cases: list[str]
    of: int | None  # How many such cases the baseline has, where that is known.
    reason: str
    free_in: list[str]  # The releases in whose baselines all these cases pass.


@dataclass(frozen=True)
class Advice:
    toolchain: str
    baseline: str | None
    others: list[str]  # The other releases that have a baseline.
    troubles: list[Trouble]
    comparable: bool  # Whether the file has operators of the kind that baselines list.


def advice(kinds: Kinds, project: Project, cell: Cell, model: Outline) -> Advice:
    tool, store = cell.toolchain, BaselineStore(project)
    label = tool.table.baseline or tool.label
    subject = Subject(label, cell.precision, cell.target, tool.changed_options)
    every, own = store.releases(subject), store.nearest(subject)
    own = own or (every[-1] if every and subject.version is None else None)
    others = [each for each in every if each is not own]
    comparable = cell.framework.name in FRAMEWORKS
    if own and not any(_is_small(key) for key, _ in _nearest(own, cell, model.opset)):
        own = None  # With no small cases, it would wrongly suggest that nothing fails.
    troubles = (
        list(_troubles(kinds, project, cell, model, own, others)) if own and comparable else []
    )
    names = [each.subject.toolchain for each in others]
    return Advice(str(subject), own.subject.toolchain if own else None, names, troubles, comparable)


def _troubles(
    kinds: Kinds,
    project: Project,
    cell: Cell,
    model: Outline,
    own: Baseline,
    others: list[Baseline],
) -> Iterator[Trouble]:
    framework = kinds.frameworks.get(cell.framework)
    cases, held = _small_cases(kinds, project, cell.framework), set(model.ops) | _GLUE
    failing: dict[tuple[tuple[str, ...], Status], list[tuple[Key, Entry]]] = defaultdict(list)
    totals: Counter[tuple[str, ...]] = Counter()
    for key, entry in _nearest(own, cell, model.opset):
        case, failed = cases.get(key.case), entry.stage is not None
        refused = entry.signature.name
        if failed and entry.status is Status.UNSUPPORTED and refused in model.ops and not case:
            ops: tuple[str, ...] = (refused,)
        elif case and (failed or framework.steps_are_operators):
            tested = kinds.of(case).operators_tested(case, cell.framework, model.ops, model.types)
            ops = tuple(sorted(set(tested) - _GLUE))
        else:
            continue
        if ops and held.issuperset(ops):
            totals[ops] += 1
            if failed and entry.status:
                failing[ops, entry.status].append((key, entry))
    for (ops, status), found in sorted(failing.items(), key=lambda p: (len(p[0][0]), p[0])):
        reasons = (e.reason or e.signature.cause for _, e in found)
        cpus = {key.cpu or "" for key, _ in found}
        only_on = "" if "" in cpus else f"on {' and '.join(sorted(cpus))}"
        yield Trouble(
            ops,
            status,
            [key.case for key, _ in found],
            totals[ops] if framework.steps_are_operators else None,
            ": ".join(filter(None, [only_on, next(filter(None, reasons), "")])),
            [
                other.subject.toolchain
                for other in others
                if all(_passes(other, k) for k, _ in found)
            ],
        )


def _is_small(key: Key) -> bool:
    return not key.case.startswith(("models/", "pretrained/", "bringup/"))


def _passes(baseline: Baseline, key: Key) -> bool:
    """Whether the test passes on the key's kind of CPU or, for a plain key, on every kind."""
    lines = baseline.lines_of(key)
    if key.cpu:
        lines = {key: entry} if (entry := lines.get(key) or lines.get(key.on(None))) else {}
    worked = (e.status and e.status.is_success and not e.seen_in for e in lines.values())
    return bool(lines) and all(worked)


def _nearest(baseline: Baseline, cell: Cell, opset: int | None) -> list[tuple[Key, Entry]]:
    """One entry for each case, at the newest opset that is not above the model's.

    A failure on any kind of CPU counts, as the model may run on another machine.
    """

    def rank(key: Key) -> tuple[int, ...]:
        failed = baseline.entries[key].stage is not None
        over_plain = (1 if failed else -1) if key.cpu else 0
        return key.framework == cell.framework.label, key.opset or 0, over_plain

    family = FORMATS[cell.format].framework
    chosen = {}
    for key in sorted(baseline.entries, key=rank):
        early = (key.opset or 0) <= (opset or 0) or key.case.startswith("patterns/")
        if split_label(key.framework)[0] == family and early:
            chosen[key.case] = key, baseline.entries[key]
    return list(chosen.values())


def _small_cases(kinds: Kinds, project: Project, framework: Tool) -> dict[str, Case]:
    found: list[Case] = []
    for case in (case for case in load_cases(project).cases if case.kind):
        found += kinds.of(case).generated(case, framework) if case.generates else [case]
    return {case.id: case for case in found if kinds.of(case).is_small(case)}
