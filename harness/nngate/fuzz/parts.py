"""Shrinks a generated graph in a framework whose models cannot be cut, by building fewer nodes."""

from collections.abc import Sequence
from dataclasses import replace

from nngate.cases.case import GeneratedCase
from nngate.cases.planned import Test
from nngate.errors import Invalid, Lost
from nngate.judge import signature
from nngate.kinds.generated import GeneratedKind
from nngate.results import Outcome
from nngate.run.executor import Executor
from nngate.triage import search


def smallest(executor: Executor, test: Test, failure: Outcome) -> Test:
    """The test, with the fewest of its graph's nodes that fail in the same way."""
    case, kind = test.case, executor.kinds.of(test.case)
    assert isinstance(case, GeneratedCase)
    assert isinstance(kind, GeneratedKind)

    def with_only(kept: Sequence[int]) -> Test:
        return replace(test, case=replace(case, kept=tuple(kept)))

    def fails(kept: Sequence[int]) -> bool:
        part, runner = with_only(kept), executor.runner(test.cell)
        with executor.scratch.folder() as model, executor.scratch.folder() as folder:
            try:
                outcome, _ = executor.attempt(part, *executor.trial(part, model), runner, folder)
            except (Lost, Invalid):
                return False
        return signature.wording(outcome) == signature.wording(failure)

    return with_only(search.minimise(range(kind.graph(case).nodes), fails))
