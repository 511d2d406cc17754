"""Shrinks a generated graph that `reduce` cannot cut, by making it again with fewer nodes."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from nngate.cases.case import GeneratedCase
from nngate.cases.planned import Test
from nngate.errors import Invalid, Lost
from nngate.judge import signature
from nngate.kinds.generated import GeneratedKind
from nngate.results import Result
from nngate.run.verifier import Verifier
from nngate.triage import search


def without_evidence(result: Result) -> Result:
    if result.evidence:
        shutil.rmtree(result.evidence, ignore_errors=True)
    return replace(result, evidence=None)


def smallest(verifier: Verifier, test: Test, whole: Result) -> Result:
    """The result of the fewest nodes that fail twice in the same way. It may be `whole`."""
    executor, wording = verifier.executor, signature.wording(whole.outcome)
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
        return signature.wording(outcome) == wording

    least = verifier.verify(with_only(search.minimise(range(kind.graph(case).nodes), fails)))
    if least.verdict is whole.verdict and signature.wording(least.outcome) == wording:
        return least
    without_evidence(least)
    return whole
