"""The base class of the kinds of case."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Generic, TypeVar

from nngate.cases.built import Trial
from nngate.cases.case import Case
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.frameworks.pool import Frameworks
from nngate.judge.bounds import Bounds
from nngate.judge.compare import Judge
from nngate.judge.goldens import Golden
from nngate.resources.scratch import Scratch

C = TypeVar("C", bound=Case)
Options = list[tuple[str, object]]  # Flags without their dashes. A false value leaves one out.


class CaseKind(Generic[C]):
    """Plans the cases of one class, and makes their trials. Only `trial` has no default."""

    is_ready_made = (
        False  # Whether a trial has one sample, and takes no worker and no time to make.
    )

    def __init__(self, project: Project, frameworks: Frameworks, scratch: Scratch) -> None:
        self.project, self.frameworks, self.scratch = project, frameworks, scratch

    def generated(self, declared: Case, framework: Tool) -> Sequence[C]:
        """The cases that a declaration with `generates` stands for. Raises Lost."""
        return []

    def fits(self, case: C, cell: Cell) -> bool:
        """Whether the case runs in this cell. If not, it is left out without a remark."""
        return True

    def tests(self, case: C, cell: Cell, tier: str) -> list[Test]:
        """The case's tests in one cell. With none, the run remarks that it does not exist there."""
        return [Test(case, cell)]

    def operators(self, case: C, cell: Cell) -> Iterable[str]:
        """The operators that --op selects the case by."""
        return ()

    def check(self, case: C, framework: Tool) -> None:
        """Raise UsageError for a fault in what the user gave, before any test runs."""

    def trial(self, case: C, test: Test, folder: Path) -> tuple[Trial, Judge]:
        """The model with its data, and the judge of its outputs. Raises Lost or Invalid."""
        raise NotImplementedError

    def definition(self, case: C, test: Test, trial: Trial) -> str:
        """The digest that ties a baseline's entry to what the case computes."""
        return trial.definition

    def as_judged(self, trial: Trial, judge: Judge) -> Trial:
        """The trial after its judge has run, which may have found other outputs to expect."""
        return trial

    def golden(self, case: C, framework: Tool, whole: bool) -> tuple[Golden, Bounds]:
        """For a RecordedCase: the outputs that oracles agree on, and the bounds that they met."""
        raise NotImplementedError

    def is_small(self, case: C) -> bool:
        """Whether a failure of the case points to particular operators."""
        return False

    def operators_tested(
        self, case: C, framework: Tool, ops: Collection[str], types: Collection[str]
    ) -> Sequence[str]:
        """A small case's operators. Empty if it says nothing about a model of `ops` in `types`."""
        return ()

    @classmethod
    def command(cls, case: C, test: Test, ids: Sequence[str]) -> tuple[list[str], Options]:
        """The start of the command that runs the cases `ids` again."""
        return ["run", *[test.suite] * test.timed], [("case", name) for name in ids]

    @classmethod
    def variant(cls, test: Test) -> Options:
        """The flags that choose this test among the case's tests in a cell."""
        return [
            ("opset", test.opset != test.cell.default_opset and test.opset),
            ("batch", test.batch != 1 and test.batch),
        ]


def types_fit(own: Iterable[str], types: Collection[str]) -> bool:
    """Whether `types` covers a case's `own` types. Shape and mask types always fit."""
    return {*types, "int32", "int64", "bool"}.issuperset(own)
