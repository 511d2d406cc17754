"""Runs generated graphs through the matrix, until the time or the count is reached."""

import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from nngate.cases.generated import GeneratedCase
from nngate.cases.planned import Test
from nngate.config import tools
from nngate.config.matrix import Cell, Matrix, resolve
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Lost, UsageError
from nngate.formats.registry import DEFAULT_FRAMEWORK
from nngate.fuzz.findings import Findings, without_evidence
from nngate.judge.verdict import unexpected
from nngate.kinds.generated import Dropped, GeneratedKind
from nngate.results import Result, Stage, Status, Verdict
from nngate.run.session import Session
from nngate.run.verifier import Verifier

_MOST_SKIPPED = 20_000  # In a row. By then, no graph fits what was asked for.
_REFUSALS, _ONE_IN = 3, 10
_PROGRESS_SECONDS = 5
_REFUSED = "a generated graph may hold what a toolchain does not claim to have"


@dataclass(frozen=True)
class Budget:
    seed: int
    seconds: float | None
    count: int | None
    nodes: int | None


def matrix_for(project: Project, request: Request) -> Matrix:
    """The cells that take generated graphs. `--opset` selects graphs, and multiplies nothing."""
    for label in request.framework:
        if tools.framework(label, project) != tools.reader(DEFAULT_FRAMEWORK, project.root):
            raise UsageError(f"--framework {label}: graphs are generated in the default onnx only")
    found = resolve(project, replace(request, framework=(DEFAULT_FRAMEWORK,), opset=()))
    for cell in found.cells:
        if cell.precision not in GeneratedCase.of(0, 0).precisions:
            raise UsageError(
                f"fuzz has no {cell.precision}: some of its graphs are quantised already"
            )
    return found


class Search:
    def __init__(
        self, verifier: Verifier, session: Session, matrix: Matrix, budget: Budget
    ) -> None:
        self._verifier, self._session, self._budget = verifier, session, budget
        self._cells, self._request = matrix.cells, verifier.executor.request
        kind = verifier.executor.kinds.of(GeneratedCase.of(0, 0))
        assert isinstance(kind, GeneratedKind)
        self._kind, self.findings = kind, Findings(verifier)
        self.graphs = self.dropped = 0
        self.operators: set[str] = set()
        self._refused: dict[Cell, Counter[str]] = defaultdict(Counter)
        self._passed: dict[Cell, set[str]] = defaultdict(set)

    def run(self, tell: Callable[[str], None]) -> None:
        """Raises Lost if the lab cannot go on."""
        told = time.monotonic()
        for case in self._cases():
            results = [self._tested(case, cell) for cell in self._cells]
            self.graphs += any(results)
            for result in filter(None, results):
                if result.status is Status.LOST and result.stage is not Stage.COMPARE:
                    raise Lost(result.detail)
            if time.monotonic() - told > _PROGRESS_SECONDS:
                tell(self.progress)
                told = time.monotonic()

    @property
    def progress(self) -> str:
        new = len(self.findings.new)
        return (
            f"{self.graphs} graphs ({self.dropped} more dropped), {len(self.operators)} operators, "
            f"{new} findings, {len(self.findings.found) - new} known causes"
        )

    def _cases(self) -> Iterator[GeneratedCase]:
        budget, began, last = self._budget, None, (0, 0)
        for number in itertools.count(1):
            last = last if last[0] == self.graphs else (self.graphs, number)
            late = budget.seconds and began and time.monotonic() - began > budget.seconds
            if late or self.graphs == budget.count or number - last[1] > _MOST_SKIPPED:
                return
            case = GeneratedCase.of(budget.seed, number)
            if self._is_wanted(case):
                yield case
            began = began or time.monotonic()  # The first graph waits for what is made once.

    def _is_wanted(self, case: GeneratedCase) -> bool:
        request = self._request
        try:
            graph = self._kind.graph(case, request.op)
        except Dropped:
            self.dropped += not request.op
            return False
        held = {op.lower() for op in graph.trial.model.ops}
        return (
            graph.nodes <= (self._budget.nodes or graph.nodes)
            and (not request.op or any(op.lower() in held for op in request.op))
            and (not request.opset or graph.trial.model.opset in request.opset)
        )

    def _tested(self, case: GeneratedCase, cell: Cell) -> Result | None:
        """The recorded result. None if the graph is not worth running there."""
        model = self._kind.graph(case).trial.model
        features = {*model.ops, f"opset {model.opset}"}
        untried = features - self._passed[cell]
        if case.number % _ONE_IN and any(
            self._refused[cell][each] >= _REFUSALS for each in untried
        ):
            return None
        try:
            self._kind.confirmed(case, cell.precision)
        except Dropped:
            self.dropped += 1
            return None
        test = Test(case, cell, model.opset)
        result = self._verifier.verify(test)
        if result.status is Status.LOST and result.stage is Stage.COMPARE:
            self.dropped += 1  # The limits of its precision could not be confirmed.
            return None
        self.operators.update(model.ops)
        if result.status is Status.PASS:
            self._passed[cell] |= features
        elif result.status is Status.UNSUPPORTED:
            self._refused[cell].update(untried)
            notes = (*result.notes, _REFUSED)
            result = replace(without_evidence(result), verdict=Verdict.KNOWN, notes=notes)
        elif unexpected(result.verdict):
            result = self.findings.placed(test, result)
        self._session.record(result)
        return result
