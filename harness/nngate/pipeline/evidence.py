"""Gathers what someone needs to look into a failure, or to send it to the vendor."""

from pathlib import Path

from nngate.cases import tensorfile
from nngate.cases.built import Trial
from nngate.pipeline.attempt import Attempt


def gather(folder: Path, trial: Trial, attempt: Attempt, backtrace: str | None) -> None:
    trial.model.copy_to(folder)
    files = {
        "inputs.npz": tensorfile.pack(trial.inputs),
        "expected.npz": tensorfile.pack(trial.expected),
        "worker.log": attempt.log,
    }
    if attempt.outputs:
        names = [*trial.expected, *(f"extra_{n}" for n in range(len(attempt.outputs)))]
        files["actual.npz"] = tensorfile.pack(dict(zip(names, attempt.outputs, strict=False)))
    if backtrace is not None:
        files["backtrace.txt"] = backtrace.encode()
    for name, content in files.items():
        (folder / name).write_bytes(content)
