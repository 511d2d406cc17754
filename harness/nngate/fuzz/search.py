"""Runs generated graphs through the matrix, until the time or the count is reached."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, replace

from nngate.cases.case import GeneratedCase
from nngate.cases.planned import Test
from nngate.config import tools
from nngate.config.matrix import Cell, Matrix, NothingFits, resolve
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import ExportFailed, Lost, UsageError
from nngate.formats.registry import DEFAULT_FRAMEWORK
from nngate.frameworks.pool import framework_class
from nngate.fuzz.feedback import Feedback
from nngate.fuzz.findings import Findings
from nngate.fuzz.parts import without_evidence
from nngate.fuzz.refusals import Refusals
from nngate.judge.verdict import unexpected
from nngate.kinds.generated import GeneratedKind
from nngate.kinds.generated.graphs import Dropped
from nngate.results import Result, Stage, Status, Verdict
from nngate.run.session import Session
from nngate.run.verifier import Verifier

_MOST_SKIPPED = 20_000  # In a row. By then, no graph fits what was asked for.
_MOST_LOST = 3  # In a row. Then it is the lab that fails, and not a graph.
_ONE_IN = 11  # Of the graphs that will probably be refused, these are still tried.
_PROGRESS_SECONDS = 5
_NOT_EXPORTED = "this is the exporter's failure, and no finding about the toolchain"
_REFUSED = "a generated graph may hold what a toolchain does not claim to have"


@dataclass(frozen=True)
class Budget:
    seed: int
    seconds: float | None
    count: int | None
    nodes: int | None


def matrix_for(project: Project, request: Request) -> Matrix:
    """The cells that take generated graphs. `--opset` selects graphs, and multiplies nothing."""
    found = resolve(project, replace(request, opset=()))
    if not (request.toolchain or request.framework):  # The others take ten times as long.
        with suppress(NothingFits):
            found = resolve(project, replace(request, framework=(DEFAULT_FRAMEWORK,), opset=()))
    generator = tools.reader(DEFAULT_FRAMEWORK, project.root)
    for cell in found.cells:
        if (
            cell.framework.label != generator.label
            and not framework_class(cell.framework.name).spelling
        ):
            raise UsageError(
                f"graphs are generated in {generator.label}, not {cell.framework.label}"
            )
        if cell.precision not in GeneratedCase.of(0, 0).precisions and cell.toolchain.facts.runs:
            raise UsageError(
                f"fuzz has no {cell.precision}: some of its graphs are quantised already"
            )
    return found


class Search:
    """Each verifier has workers of its own, and a thread that keeps them busy."""

    def __init__(
        self, verifiers: Sequence[Verifier], session: Session, matrix: Matrix, budget: Budget
    ) -> None:
        self._verifiers, self._session, self._budget = verifiers, session, budget
        self._cells, self._request = matrix.cells, verifiers[0].executor.request
        self._lock = threading.RLock()
        self.findings = Findings(verifiers[0], self._lock)
        self.graphs = self.dropped = 0
        self.operators: set[str] = set()
        self._refusals: dict[Cell, Refusals] = defaultdict(Refusals)
        self._lost: dict[Cell, int] = defaultdict(int)
        self._feedback = Feedback(budget.seed)
        self._last_run = self._running = 0
        self._began: float | None = None

    def run(self, tell: Callable[[str], None]) -> None:
        """Raises Lost if the lab cannot go on. Nothing is recorded once it has returned."""
        pool = ThreadPoolExecutor(len(self._verifiers))
        try:
            busy = {pool.submit(self._search, each) for each in self._verifiers}
            while busy:
                done, busy = wait(busy, _PROGRESS_SECONDS, FIRST_EXCEPTION)
                for each in done:
                    each.result()
                if busy and self._began:
                    tell(self.progress)
        finally:
            self.findings.close()
            pool.shutdown(wait=False)  # A thread ends with its workers.

    @property
    def progress(self) -> str:
        with self._lock:
            new = len(self.findings.new)
            return (
                f"{self.graphs} graphs ({self.dropped} more dropped), "
                f"{len(self.operators)} operators, "
                f"{new} findings, {len(self.findings.found) - new} known causes"
            )

    def _search(self, verifier: Verifier) -> None:
        kind = verifier.executor.kinds.of(GeneratedCase.of(0, 0))
        assert isinstance(kind, GeneratedKind)
        while case := self._next():
            cells = self._cells if self._is_wanted(kind, case) else ()
            ran = [self._tested(verifier, kind, case, cell) for cell in cells]
            with self._lock:
                self._running -= 1
                self._began = self._began or time.monotonic()  # The first waits for environments.
                if any(ran):
                    self.graphs, self._last_run = self.graphs + 1, self._feedback.asked

    def _next(self) -> GeneratedCase | None:
        budget = self._budget
        with self._lock:
            spent = time.monotonic() - self._began if self._began else 0
            if (
                self.findings.closed
                or spent > (budget.seconds or math.inf)
                or self.graphs + self._running >= (budget.count or math.inf)
                or self._feedback.asked - self._last_run > _MOST_SKIPPED
            ):
                return None
            self._running += 1
            return self._feedback.next_case()

    def _is_wanted(self, kind: GeneratedKind, case: GeneratedCase) -> bool:
        request = self._request
        try:
            made = kind.graph(case, request.op)
        except Dropped:
            self.dropped += not request.op
            return False
        held = {op.lower() for op in made.trial.model.ops}
        return (
            made.nodes <= (self._budget.nodes or made.nodes)
            and (not request.op or any(op.lower() in held for op in request.op))
            and (not request.opset or made.trial.model.opset in request.opset)
        )

    def _tested(
        self, verifier: Verifier, kind: GeneratedKind, case: GeneratedCase, cell: Cell
    ) -> bool:
        """Run the graph and record its result. False if it is not worth running there."""
        graph = kind.graph(case).trial.model
        with self._lock:
            refusals = self._refusals[cell]
        if case.number % _ONE_IN and refusals.expects_one(graph):
            return False
        try:
            model = kind.confirmed(case, cell).model
        except Dropped:
            self.dropped += 1
            return False
        except ExportFailed:  # Its result will say so.
            model = graph
        test = Test(case, cell, model.opset)
        result = _verified(verifier, test)
        if result.status is Status.LOST and result.stage is Stage.COMPARE:
            self.dropped += 1  # The limits of its precision could not be confirmed.
            return False
        if result.stage is Stage.EXPORT:
            result = replace(result, verdict=Verdict.KNOWN, notes=(*result.notes, _NOT_EXPORTED))
        elif refusals.note(replace(graph, ops=(*graph.ops, *model.ops)), result):
            notes = (*result.notes, _REFUSED)
            result = replace(without_evidence(result), verdict=Verdict.KNOWN, notes=notes)
        elif unexpected(result.verdict):
            result = self.findings.placed(verifier, test, result)
        with self._lock:
            self.operators.update(model.ops)
            if result.status is Status.PASS and result.optimised_ops:
                self._feedback.note(case, model.ops, result.optimised_ops)
            if not self.findings.closed:
                self._session.record(result)
            self._lost[cell] = self._lost[cell] + 1 if result.status is Status.LOST else 0
        if self._lost[cell] >= _MOST_LOST:
            raise Lost(result.detail)
        return True


def _verified(verifier: Verifier, test: Test) -> Result:
    result = verifier.verify(replace(test, asks_optimised=True))
    died = result.stage is Stage.LOAD and result.status not in (Status.ERROR, Status.UNSUPPORTED)
    if not (died and unexpected(result.verdict)):  # A third try must not hide a flaky crash.
        return result
    without_evidence(result)  # It may be the question that killed the toolchain, not the graph.
    return verifier.verify(test)
