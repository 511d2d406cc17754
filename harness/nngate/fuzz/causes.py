"""Tells the causes of generated graphs' failures apart, and finds those that a baseline knows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from nngate import cache
from nngate.cases.case import OpCase
from nngate.cases.load import load_cases
from nngate.config.project import Project
from nngate.judge import signature
from nngate.judge.baselines.baseline import Baseline, Entry
from nngate.judge.baselines.causes import cause_case
from nngate.report.causes import working
from nngate.results import Outcome, Status


@dataclass(frozen=True)
class Cause:
    """A message names its cause. Wrong values and crashes go by the smallest graph with them."""

    failure: Outcome
    ops: tuple[str, ...] = ()
    types: tuple[str, ...] = ()  # Of that graph's inputs, other than floats.

    @classmethod
    def of(cls, failure: Outcome, ops: Iterable[str], types: Iterable[str]) -> "Cause":
        whole = {name for name in types if "float" not in name}
        return cls(failure, working(ops), tuple(sorted(whole)))

    def is_like(self, other: "Cause") -> bool:
        """Whether they differ only in types, or in a branch or a loop around the operators."""
        inner = [set(each.ops) - {"If", "Loop"} for each in (self, other)]
        same = signature.wording(self.failure) == signature.wording(other.failure)
        return same and inner[0] == inner[1]

    @cached_property
    def digest(self) -> str:
        where = () if has_message(self.failure) else (self.ops, self.types)
        return cache.digest(signature.wording(self.failure), where)

    @property
    def folder(self) -> str:
        return cache.slug(f"{self.failure.status}-{'-'.join(self.ops)[:50]}-{self.digest[:6]}")


def has_message(failure: Outcome) -> bool:
    """That outputs are missing says as much as a message, whatever the operators."""
    missing = any(each.output == "*" for each in failure.signature.outputs)
    return failure.status is Status.ERROR or missing


class KnownCauses:
    """What one baseline lists: accepted causes, and written cases that fail in the same way."""

    def __init__(self, project: Project, baseline: Baseline | None) -> None:
        self._project = project
        entries = baseline.entries.items() if baseline else ()
        self._failing = [(key.case, e) for key, e in entries if e.stage]

    def listed_as(self, cause: Cause) -> str:
        """The id under which the baseline lists the cause. Empty if it does not."""
        accepted = cause_case(cause.digest)
        same = (c for c, entry in self._failing if c == accepted or self._same(c, entry, cause))
        return next(same, "")

    def _same(self, name: str, entry: Entry, cause: Cause) -> bool:
        if signature.cause(entry) != signature.cause(cause.failure) or name not in self._cases:
            return False
        words, case = entry.signature.words, self._cases[name]
        if words is not None and words != cause.failure.signature.words:
            return False
        inputs = (case.program.data[each].dtype for each in case.program.inputs)
        own = Cause.of(cause.failure, (step.op for step in case.program.steps), inputs)
        forms = {bool(each.got) for each in entry.signature.outputs}
        alike = forms == {bool(each.got) for each in cause.failure.signature.outputs}
        return entry.definition == case.definition and alike and own == cause

    @cached_property
    def _cases(self) -> dict[str, OpCase]:
        return {c.id: c for c in load_cases(self._project).cases if isinstance(c, OpCase)}
