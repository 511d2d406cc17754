"""Turns an attempt into an outcome. A fault of the lab is never blamed on the toolchain."""

import shutil
from dataclasses import replace

from nngate.cases.built import Trial
from nngate.errors import is_full_disk, one_line
from nngate.judge.bounds import TABLE, Bounds
from nngate.judge.compare import Judge, compare_trial
from nngate.judge.signature import no_worse
from nngate.processes.log import decoded
from nngate.results import FALLBACKS, UNSHOWN, Outcome, Signature, Stage, Status
from nngate.runners.attempt import RUN_AGAIN, Attempt
from nngate.units import show_size
from nngate.wording import counted
from nngate.worker.values import size_of

LATER_RUN = "later-run"  # The cause of a mismatch whose first answer was right.
_UNNAMED, _MOST_UNNAMED = "unnamed", 100_000  # For fallbacks that a toolchain only counts.
_FULL = 1 << 20  # Free bytes.


def of_answers(attempt: Attempt, judge: Judge, bounds: Bounds) -> Outcome:
    """Judge every run's outputs. The worst counts, and becomes the attempt's `outputs`."""
    first = attempt.outputs
    outcome = judge(first, bounds)
    for number, values in attempt.later:
        outputs = [*first[:-1], values]
        later = judge(outputs, bounds)
        so_far = replace(outcome, signature=replace(outcome.signature, cause=""))
        if later.status is Status.PASS or no_worse(later, so_far):
            continue
        if later.status is Status.MISMATCH or outcome.status is Status.PASS:
            cause = LATER_RUN if outcome.status is Status.PASS else outcome.signature.cause
            detail = f"in run {number} of the same inputs on the loaded model, {later.detail}"
            signature = replace(later.signature, cause=cause)
            outcome, attempt.outputs = replace(later, detail=detail, signature=signature), outputs
    return outcome


def of_compiled(attempt: Attempt, precision: str, trial: Trial) -> Outcome:
    """The outcome for a model that a compile-only toolchain took."""
    if attempt.unconverted and precision == "int8" and not trial.model.quantised:
        detail = "nothing is in int8: the artifact is the float model"
        return Outcome(Status.UNSUPPORTED, Stage.CONVERT, detail, signature=Signature(precision))
    # An optimiser may find nothing to change in a small graph.
    notes = ("its artifact is the model as it was given",) * attempt.unconverted
    figures = {**attempt.estimates, **attempt.metrics}
    unnamed = [_UNNAMED] * min(int(figures.get(FALLBACKS, 0)), _MOST_UNNAMED)
    named = [one_line(op).replace(",", " ") for op in attempt.cpu_ops or ()]
    ops = tuple(sorted([*named, *unnamed[len(named) :]]))
    detail = f"on the CPU: {counted(ops)}" if ops else ""
    return Outcome(Status.COMPILED, detail=detail, signature=Signature(cpu_ops=ops), notes=notes)


def with_settings(outcome: Outcome, attempt: Attempt) -> Outcome:
    """Tell of the settings that were not used. A run that is not the one asked for is no pass.

    A failure stays, since a reduced model has lost most of the nodes that the settings name.
    """
    unapplied = [one_line(f"a setting was not applied: {each}") for each in attempt.unapplied]
    if unapplied and outcome.status.is_success:
        return Outcome(Status.LOST, Stage.CONVERT, unapplied[0], notes=tuple(unapplied[1:]))
    return replace(outcome, notes=(*outcome.notes, *attempt.notes, *unapplied))


def is_of_a_later_run(outcome: Outcome) -> bool:
    return outcome.signature.cause == LATER_RUN or RUN_AGAIN in outcome.notes


def of_failure(
    trial: Trial, attempt: Attempt, judge: Judge, bounds: Bounds, memory: int | None, board: bool
) -> Outcome:
    """The outcome of a failed attempt. `memory` is the worker's limit. Boards check their disk."""
    assert attempt.failure
    failure = attempt.failure
    if why := _fault_of_the_lab(
        trial, attempt, failure, memory, not board or failure.stage is Stage.CONVERT
    ):
        failure = Outcome(Status.LOST, failure.stage, one_line(f"{why}: {failure.detail}"))
    answered = trial.samples[: len(attempt.outputs)]
    if failure.stage is not Stage.RUN or not answered:
        return failure
    if len(answered) == len(trial.samples):
        before = judge(attempt.outputs, bounds)
    else:
        before = compare_trial(replace(trial, samples=answered), attempt.outputs, bounds)
    if before.status is not Status.MISMATCH:
        return failure
    if failure.status is Status.LOST and len(answered) == len(trial.samples):
        return replace(before, notes=(*before.notes, f"after that: {failure.detail}"))
    return replace(failure, notes=(*failure.notes, f"before that: {before.detail}"))


def _fault_of_the_lab(
    trial: Trial, attempt: Attempt, failure: Outcome, memory: int | None, on_host: bool
) -> str:
    if failure.status in (Status.LOST, Status.UNSUPPORTED):
        return ""
    if on_host and _disk_explains(attempt, failure):
        return "a disk of this machine is full (see TMPDIR), so this tells nothing"
    if failure.status is Status.OOM and memory:
        sample = trial.samples[min(len(attempt.seconds), len(trial.samples) - 1)]
        # The worker holds the inputs, the outputs, and a copy of these for the host.
        if (ours := size_of(sample.inputs) + 2 * size_of(sample.expected)) > memory / 2:
            return f"nngate's own tensors take {show_size(ours)} of --memory, so raise that"
    return ""


def _disk_explains(attempt: Attempt, failure: Outcome) -> bool:
    # A converter that fails often removes its files, so the disk need not be full by now.
    told = is_full_disk(failure.detail) or is_full_disk(decoded(attempt.log))
    full = attempt.folder is not None and shutil.disk_usage(attempt.folder).free < _FULL
    if failure.signal in (None, "SIGABRT"):
        return told or full
    return full and (told or failure.signal == "SIGBUS")  # A write to a mapped file raises that.


def in_precision(passed: Outcome, precision: str, trial: Trial, attempt: Attempt) -> Outcome:
    """Note a pass whose precision is unproven. A float model run as int8 is unsupported."""
    model = trial.model
    own = model.quantised if precision == "int8" else "float16" in model.types
    if precision == "fp32" or attempt.precision_shown or own:
        return passed
    floats = any(port.dtype.startswith("float") for port in model.outputs)
    exact = floats and compare_trial(trial, attempt.outputs, TABLE["fp32"]).status is Status.PASS
    if exact and attempt.unconverted and precision == "int8":
        detail = "nothing is in int8: the artifact is the float model, and its outputs are exact"
        return Outcome(Status.UNSUPPORTED, Stage.CONVERT, detail, signature=Signature(precision))
    why = "its outputs are as exact as in fp32" if exact else "its artifact cannot be examined"
    return replace(passed, notes=(*passed.notes, f"{UNSHOWN} {precision}: {why}"))
