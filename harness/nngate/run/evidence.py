"""Gathers the files needed to investigate a failure, or to report it to the vendor."""

import shutil
from pathlib import Path

from nngate.cases import tensorfile
from nngate.cases.built import Tensors, Trial
from nngate.results import Outcome
from nngate.runners.attempt import Attempt
from nngate.worker.spool import NamedValues

_SAMPLES_KEPT = 8


def gather(folder: Path, trial: Trial, attempt: Attempt, outcome: Outcome) -> None:
    trial.model.copy_to(folder)
    (folder / "worker.log").write_bytes(attempt.log)
    if attempt.kernel:
        (folder / "kernel.log").write_bytes(attempt.kernel.encode())
    if attempt.console:
        (folder / "console.log").write_bytes(attempt.console.encode())
    last = len(trial.samples) - 1
    # Any failure but a mismatch happened at the first sample that has no outputs.
    failed = trial.wrong_samples(outcome.signature.outputs) or [min(len(attempt.outputs), last)]
    for number in list(dict.fromkeys([*failed, *range(last + 1)]))[:_SAMPLES_KEPT]:
        sample, suffix = trial.samples[number], f"-{number + 1}.npz" if number else ".npz"
        tensorfile.write(folder / f"inputs{suffix}", sample.inputs)
        tensorfile.write(folder / f"expected{suffix}", sample.expected)
        if number < len(attempt.outputs) and len(attempt.outputs[number]):
            tensorfile.write(folder / f"actual{suffix}", actual(trial, attempt, number))
    for artifact in attempt.folder.glob("artifact*") if attempt.folder else ():
        (shutil.copytree if artifact.is_dir() else shutil.copyfile)(
            artifact, folder / artifact.name
        )


def actual(trial: Trial, attempt: Attempt, number: int) -> Tensors:
    """What the toolchain gave for a sample, under the names of the expected outputs."""
    count = len(attempt.outputs[number])
    names = [*trial.samples[number].expected, *(f"extra_{n}" for n in range(count))][:count]
    return NamedValues.consecutive(names, attempt.outputs[number], 0)
