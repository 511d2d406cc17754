"""Reduces each failure of a generated graph, and keeps one folder for each cause."""

import json
import shutil
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nngate.cases.dropped import RECORD
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.errors import Invalid, Lost
from nngate.files import write_atomically
from nngate.fuzz import parts
from nngate.fuzz.causes import Cause, KnownCauses, has_message
from nngate.fuzz.parts import without_evidence
from nngate.judge.baselines.causes import CAUSE_IS_IN
from nngate.results import Outcome, Result, Verdict
from nngate.run.verifier import Verifier
from nngate.triage import bundle
from nngate.triage.reduce import Passes, Reduction

FOLDER = "findings"
_NO_SCRIPT = "`reduce` cannot cut it, so it was made again with fewer nodes, and has no script"


@dataclass
class Finding:
    cause: Cause
    toolchain: str
    first: str  # The id of the first graph with it.
    known_as: str
    folder: Path | None  # A known cause has none.
    hits: int = 0


class Findings:
    def __init__(self, verifier: Verifier, lock: AbstractContextManager[object]) -> None:
        """`lock` is held for each change, and not while a graph is reduced."""
        self._verifier, self._lock = verifier, lock
        self._folder = verifier.executor.request.out / FOLDER
        self._known: dict[Cell, KnownCauses] = {}
        self.found: dict[tuple[Cell, str], Finding] = {}
        self.closed = False
        for record in self._folder.glob(f"*/{RECORD}"):  # An earlier run's.
            shutil.rmtree(record.parent)

    @property
    def new(self) -> list[Finding]:
        return [each for each in self.found.values() if not each.known_as]

    def close(self) -> None:
        """Take no more. What fails from now on may only have lost its worker."""
        with self._lock:
            self.closed = True

    def placed(self, verifier: Verifier, test: Test, result: Result) -> Result:
        """The result, with its cause as its definition. Only a cause's first has evidence."""
        failure = result.outcome
        executor, cause, least = verifier.executor, Cause(failure), result
        reduction = Reduction(executor, test, lambda _: None)
        if not (has_message(failure) and (test.cell, cause.digest) in self.found):
            if executor.frameworks.get(test.cell.framework).can_cut:
                with suppress(Lost, Invalid, Passes):  # As for a fault that needs open shapes.
                    # It is small already, and other sizes may break a rule that no oracle checks.
                    reduction.run(random_weights=False, crop=False)
            if not reduction.found:
                least = parts.smallest(verifier, test, result)
            cause = _cause(failure, reduction, least)
        with self._lock:
            if self.closed:
                return result
            key = self._key(test.cell, cause)
            if key not in self.found:
                known = self._known_causes(test.cell, result).listed_as(cause)
                folder = None if known else self._free_folder(cause)
                if folder and reduction.found:
                    bundle.write(folder, reduction, executor, test, result.versions)
                elif folder:
                    _write_evidence(folder, least)
                self.found[key] = Finding(cause, result.toolchain, result.case, known, folder)
            finding = self.found[key]
            finding.hits += 1
            is_first = finding.hits == 1
        for each in reduction.found:
            each.part.discard()
        if least is not result:
            without_evidence(least)
        if finding.known_as:
            note = f"the baseline knows this cause as {finding.known_as}"
            result = replace(result, verdict=Verdict.KNOWN)
        else:
            note = f"{CAUSE_IS_IN} {FOLDER}/{finding.folder and finding.folder.name}"
        result = replace(result, definition=cause.digest, notes=(*result.notes, note))
        return result if is_first and not finding.known_as else without_evidence(result)

    def _key(self, cell: Cell, cause: Cause) -> tuple[Cell, str]:
        """Of the finding that the cause belongs to."""
        # A known cause takes in no others, as that could hide a new fault.
        alike = (k for k, f in self.found.items() if not f.known_as and f.cause.is_like(cause))
        own = (cell, cause.digest)
        return own if own in self.found else next((k for k in alike if k[0] == cell), own)

    def _known_causes(self, cell: Cell, result: Result) -> KnownCauses:
        if cell not in self._known:
            baseline, _ = self._verifier.baselines.choose(cell, result.toolchain)
            self._known[cell] = KnownCauses(self._verifier.executor.project, baseline)
        return self._known[cell]

    def _free_folder(self, cause: Cause) -> Path:
        """Another toolchain may have a cause of the same name."""
        folder, number = self._folder / cause.folder, 1
        while folder.exists():
            number += 1
            folder = self._folder / f"{cause.folder}-{number}"
        return folder


def _cause(failure: Outcome, reduction: Reduction, result: Result) -> Cause:
    if not reduction.found:
        return Cause.of(failure, result.ops, ())
    model = reduction.found[-1].part.model
    return Cause.of(failure, model.ops, (port.dtype for port in model.inputs))


def _write_evidence(folder: Path, result: Result) -> None:
    """A finding whose model could not be cut has that as it ran, and each of its samples."""
    record = {
        "format": bundle.FORMAT,
        "nodes": [{"name": "", "op": op} for op in result.ops],
        "status": result.status,
        "stage": result.stage,
        "signal": result.signal,
        "notes": [_NO_SCRIPT, f"repeat: {result.repro}"],
    }
    write_atomically(folder / RECORD, f"{json.dumps(record, indent=1)}\n".encode())
    for pattern in ("model*", "inputs*.npz", "expected*.npz") if result.evidence else ():
        for path in Path(result.evidence or "").glob(pattern):
            with suppress(OSError):
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, folder / path.name)
