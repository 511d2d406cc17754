"""Compares a board's outputs with the simulator's for the same test."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from nngate.cache import digest
from nngate.cases import tensorfile
from nngate.cases.built import Outputs
from nngate.cases.planned import Test
from nngate.errors import UsageError
from nngate.judge.bounds import TABLE
from nngate.judge.compare import compare
from nngate.report.summary import Pair
from nngate.results import Result, Status

_COMPARED = 256  # Outputs, so that memory does not grow with a set of pictures.


def file_of(shared: Path, test: Test) -> Path:
    return shared / "sim_vs_board" / f"{digest(test.id)}.npz"


def keep(shared: Path, test: Test, outputs: Outputs) -> None:
    """Save a test's outputs for the controller: the other side may run in another process."""
    file_of(shared, test).parent.mkdir(exist_ok=True)
    draft = file_of(shared, test).with_suffix(".partial")
    tensorfile.write(draft, {str(n): x for n, x in enumerate(islice(chain(*outputs), _COMPARED))})
    draft.rename(file_of(shared, test))


def move(shared: Path, lasting: Path, test: Test) -> None:
    """Put a test's outputs, if there are any, where a resumed run finds them."""
    with suppress(OSError):
        if file_of(shared, test).exists():
            file_of(lasting, test).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(file_of(shared, test), file_of(lasting, test))


def pairs(shared: Path, tests: Mapping[str, Test], results: Mapping[str, Result]) -> list[Pair]:
    found = []
    for test in tests.values():
        on_sim = replace(test, cell=replace(test.cell, board=None))
        if test.cell.board and test.id in results and on_sim.id in results:
            pair = Pair(results[on_sim.id], results[test.id])
            with suppress(UsageError):  # One side has no outputs.
                here, there = (tensorfile.read(file_of(shared, each))[0] for each in (on_sim, test))
                outcome = compare(
                    here, list(there.values()), replace(TABLE[test.cell.precision], snr_db=None)
                )
                error = outcome.metrics.get("max_abs_error")
                pair = replace(pair, difference=error, close=outcome.status is Status.PASS)
            found.append(pair)
    return found
