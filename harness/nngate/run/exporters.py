"""Tells an exporter's wrong graph from a toolchain's fault."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nngate.cases.built import Outputs, Trial
from nngate.config.tools import Tool
from nngate.errors import ExportFailed, one_line
from nngate.frameworks.base import Framework
from nngate.judge.bounds import bounds_for
from nngate.judge.compare import compare_trial
from nngate.oracles.agreement import Answer, ask
from nngate.oracles.oracle import Gap
from nngate.results import Outcome, Signature, Stage, Status
from nngate.wording import gist

_LONGEST_CAUSE = 200


def refusal(framework: Tool, error: ExportFailed) -> Outcome:
    words = gist(str(error))[:_LONGEST_CAUSE]
    detail = one_line(f"{framework.label} cannot export it: {error}", 600)
    return Outcome(Status.INVALID, Stage.EXPORT, detail, signature=Signature.of(words=words))


def blamed(
    failure: Outcome,
    framework: Tool,
    reader: Framework,
    trial: Trial,
    judge: Callable[[Outputs], Outcome],
) -> Outcome:
    """`failure`, unless the exported graph is at fault. `reader` has the oracles for its format.

    One oracle that gets the right outputs from the graph clears the exporter. To blame it takes
    two that agree on wrong ones.
    """
    oracles = [*reader.oracles(), *reader.further_oracles(trial.model)]
    answers: list[tuple[Answer, Outcome]] = []
    refusals = []
    for answer in (ask(oracle, trial) for oracle in oracles):
        if answer.refusal:
            refusals.append(answer.refusal)
            continue
        found = judge(_values(trial, answer))
        if found.status is not Status.MISMATCH:
            return failure
        answers.append((answer, found))
        for earlier, first in answers[:-1]:
            if answer.oracle.can_confirm(earlier.oracle) and _agree(trial, earlier, answer):
                who = f"{earlier.oracle.name} and {answer.oracle.name}"
                detail = f"{framework.label} exported a wrong graph, by {who}: {first.detail}"
                return _exporters(replace(first, detail=detail), failure)
    if not answers and failure.status is Status.ERROR and not _is_any_a_gap(refusals):
        why = f"no reference runs what it wrote: {refusals[0]}"
        return _exporters(refusal(framework, ExportFailed(why)), failure)
    if answers and failure.status is Status.MISMATCH:
        detail = f"{failure.detail}, but no reference gets it right from the export either"
        return Outcome(Status.LOST, Stage.COMPARE, one_line(detail, 600))
    return failure


def _exporters(found: Outcome, failure: Outcome) -> Outcome:
    note = one_line(f"the toolchain gave {failure.status}: {failure.detail}", 300)
    return Outcome(
        Status.INVALID,
        Stage.EXPORT,
        one_line(found.detail, 600),
        None,
        found.signature,
        notes=(note,),
    )


def _is_any_a_gap(refusals: Sequence[Exception]) -> bool:
    return any(isinstance(each, Gap) for each in refusals)


def _values(trial: Trial, answer: Answer) -> Outputs:
    return list(map(trial.model.as_outputs, answer.outputs))


def _agree(trial: Trial, one: Answer, other: Answer) -> bool:
    outcome = compare_trial(
        trial.expecting(one.outputs), _values(trial, other), bounds_for("fp32", trial)
    )
    return outcome.status is Status.PASS
