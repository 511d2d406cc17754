"""What a toolchain's baselines say of a model's operators."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from nngate.cases.case import Case, NodeCase, NodeCases, OpCase
from nngate.cases.load import load_cases
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.tools import split_label
from nngate.errors import Invalid
from nngate.formats.registry import FORMATS, FRAMEWORKS
from nngate.frameworks.base import Framework
from nngate.judge.baselines.baseline import Baseline, Entry, Key, Subject
from nngate.judge.baselines.store import BaselineStore
from nngate.kinds import node_cases
from nngate.results import Status
from nngate.triage.outline import Outline

_EVERYWHERE = {"int32", "int64", "bool"}  # Of shapes and masks, whatever a model computes in.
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
    others: list[str]  # The other releases that have one.
    troubles: list[Trouble]
    comparable: bool  # Whether the file has operators of the kind that baselines list.


def advice(framework: Framework, project: Project, cell: Cell, model: Outline) -> Advice:
    tool, store = cell.toolchain, BaselineStore(project)
    label = tool.table.baseline or tool.label
    subject = Subject(label, cell.precision, cell.target, tool.changed_options)
    every, own = store.releases(subject), store.nearest(subject)
    own = own or (every[-1] if every and subject.version is None else None)
    others = [each for each in every if each is not own]
    comparable = cell.framework.name in FRAMEWORKS
    if own and not any(_is_small(key) for key, _ in _nearest(own, cell, model.opset)):
        own = None  # It would know of no trouble, for want of having tried.
    troubles = (
        list(_troubles(framework, project, cell, model, own, others)) if own and comparable else []
    )
    names = [each.subject.toolchain for each in others]
    return Advice(str(subject), own.subject.toolchain if own else None, names, troubles, comparable)


def _troubles(
    framework: Framework,
    project: Project,
    cell: Cell,
    model: Outline,
    own: Baseline,
    others: list[Baseline],
) -> Iterator[Trouble]:
    cases, held = _cases(framework, project), set(model.ops) | _GLUE
    failing: dict[tuple[tuple[str, ...], Status], list[tuple[Key, Entry]]] = defaultdict(list)
    totals: Counter[tuple[str, ...]] = Counter()
    for key, entry in _nearest(own, cell, model.opset):
        case, failed = cases.get(key.case), entry.status not in (None, Status.PASS)
        refused = entry.signature.name
        if failed and entry.status is Status.UNSUPPORTED and refused in model.ops and not case:
            ops: tuple[str, ...] = (refused,)
        elif case and (failed or framework.steps_are_operators):
            ops = _operators(framework, case, model)
        else:
            continue
        if ops and held.issuperset(ops):
            totals[ops] += 1
            if failed and entry.status:
                failing[ops, entry.status].append((key, entry))
    for (ops, status), found in sorted(failing.items(), key=lambda p: (len(p[0][0]), p[0])):
        reasons = (e.reason or e.signature.cause for _, e in found)
        yield Trouble(
            ops,
            status,
            [key.case for key, _ in found],
            totals[ops] if framework.steps_are_operators else None,
            next(filter(None, reasons), ""),
            [
                other.subject.toolchain
                for other in others
                if all(_passes(other, k) for k, _ in found)
            ],
        )


def _is_small(key: Key) -> bool:
    return not key.case.startswith(("models/", "pretrained/", "bringup/"))


def _passes(baseline: Baseline, key: Key) -> bool:
    entry = baseline.entries.get(key)
    return entry is not None and entry.status is Status.PASS and not entry.seen_in


def _nearest(baseline: Baseline, cell: Cell, opset: int | None) -> list[tuple[Key, Entry]]:
    """One entry for a case: at the last opset up to the model's."""
    family = FORMATS[cell.format].framework
    chosen = {}
    for key in sorted(
        baseline.entries, key=lambda k: (k.framework == cell.framework.label, k.opset or 0)
    ):
        early = (key.opset or 0) <= (opset or 0) or key.case.startswith("patterns/")
        if split_label(key.framework)[0] == family and early:
            chosen[key.case] = key, baseline.entries[key]
    return list(chosen.values())


def _cases(framework: Framework, project: Project) -> dict[str, Case]:
    found: list[Case] = []
    for case in load_cases(project).cases:
        if isinstance(case, NodeCases) and framework.has_node_cases:
            found += (c for c in node_cases.listed(case, framework) if len(c.ops) == 1)
        elif isinstance(case, OpCase):
            found.append(case)
    return {case.id: case for case in found}


def _operators(framework: Framework, case: Case, model: Outline) -> tuple[str, ...]:
    """Nothing for a case in a type that the model does not have."""
    usual = {*model.types, *_EVERYWHERE}
    if isinstance(case, NodeCase):
        fits = case.ops[0] in model.ops and usual.issuperset(node_cases.types_of(case))
        return case.ops * fits
    assert isinstance(case, OpCase)
    if model.types and not usual.issuperset(data.dtype for data in case.program.data.values()):
        return ()
    ops = []
    with suppress(Invalid):
        ops = framework.program_operators(case)
    return tuple(sorted(set(ops) - _GLUE))
