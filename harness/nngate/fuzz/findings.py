"""Reduces each failure of a generated graph, and keeps one folder for each cause."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path

from nngate.cases.generated import CAUSE_IS_IN
from nngate.cases.planned import Test
from nngate.config.matrix import Cell
from nngate.errors import Invalid, Lost, one_line
from nngate.files import write_atomically
from nngate.fuzz.causes import Cause, KnownCauses, has_message
from nngate.results import Outcome, Result, Verdict
from nngate.run.verifier import Verifier
from nngate.triage import bundle
from nngate.triage.reduce import Passes, Reduction

FOLDER = "findings"


@dataclass
class Finding:
    cause: Cause
    toolchain: str
    first: str  # The id of the first graph with it.
    known_as: str
    folder: Path | None  # A known cause has none.
    hits: int = 0


class Findings:
    def __init__(self, verifier: Verifier) -> None:
        self._verifier, self._executor = verifier, verifier.executor
        self._folder = self._executor.request.out / FOLDER
        self._known: dict[Cell, KnownCauses] = {}
        self.found: dict[tuple[Cell, str], Finding] = {}
        for record in self._folder.glob(f"*/{bundle.RECORD}"):  # An earlier run's.
            shutil.rmtree(record.parent)

    @property
    def new(self) -> list[Finding]:
        return [each for each in self.found.values() if not each.known_as]

    def placed(self, test: Test, result: Result) -> Result:
        """The result, with its cause as its definition. Only a cause's first has evidence."""
        failure = Outcome(**{each.name: getattr(result, each.name) for each in fields(Outcome)})
        finding = (
            self.found.get((test.cell, Cause(failure).digest)) if has_message(failure) else None
        )
        finding, digest = (
            (finding, finding.cause.digest) if finding else self._examined(test, result, failure)
        )
        finding.hits += 1
        if finding.known_as:
            note = f"the baseline knows this cause as {finding.known_as}"
            result = replace(result, verdict=Verdict.KNOWN)
        else:
            note = f"{CAUSE_IS_IN} {FOLDER}/{finding.folder and finding.folder.name}"
        result = replace(result, definition=digest, notes=(*result.notes, note))
        return without_evidence(result) if finding.known_as or finding.hits > 1 else result

    def _examined(self, test: Test, result: Result, failure: Outcome) -> tuple[Finding, str]:
        """The finding that the failure belongs to, and the digest of its own cause."""
        reduction, why = Reduction(self._executor, test, lambda _: None), ""
        try:
            reduction.run(random_weights=False)
        except (Lost, Invalid, Passes) as error:
            why = one_line(error) or "it passed when it was run again"
        if reduction.found:
            part = reduction.found[-1].part
            types = (port.dtype for port in part.model.inputs)
            cause = Cause.of(failure, part.model.ops, types)
        else:
            cause = Cause.of(failure, result.ops, ())
        # A known cause takes in no others, as that could hide a new fault.
        alike = (k for k, f in self.found.items() if not f.known_as and f.cause.is_like(cause))
        own = (test.cell, cause.digest)
        key = own if own in self.found else next((k for k in alike if k[0] == test.cell), own)
        if key not in self.found:
            known = self._known_causes(test.cell, result).listed_as(cause)
            folder = None if known else self._free_folder(cause)
            if folder and reduction.found:
                bundle.write(folder, reduction, self._executor, test, result.versions)
            elif folder:
                _write_whole(folder, result, why)
            self.found[key] = Finding(cause, result.toolchain, result.case, known, folder)
        for each in reduction.found:
            each.part.discard()
        return self.found[key], cause.digest

    def _known_causes(self, cell: Cell, result: Result) -> KnownCauses:
        if cell not in self._known:
            baseline, _ = self._verifier.baselines.choose(cell, result.toolchain)
            self._known[cell] = KnownCauses(self._executor.project, baseline)
        return self._known[cell]

    def _free_folder(self, cause: Cause) -> Path:
        """Another toolchain may have a cause of the same name."""
        folder, number = self._folder / cause.folder, 1
        while folder.exists():
            number += 1
            folder = self._folder / f"{cause.folder}-{number}"
        return folder


def without_evidence(result: Result) -> Result:
    if result.evidence:
        shutil.rmtree(result.evidence, ignore_errors=True)
    return replace(result, evidence=None)


def _write_whole(folder: Path, result: Result, why: str) -> None:
    """A finding that could not be reduced has the whole graph, and each of its samples."""
    record = {
        "format": bundle.FORMAT,
        "nodes": [{"name": "", "op": op} for op in result.ops],
        "status": result.status,
        "stage": result.stage,
        "signal": result.signal,
        "notes": [f"this is the whole graph, as {why}", f"repeat: {result.repro}"],
    }
    write_atomically(folder / bundle.RECORD, f"{json.dumps(record, indent=1)}\n".encode())
    for pattern in ("model.*", "inputs*.npz", "expected*.npz") if result.evidence else ():
        for file in Path(result.evidence or "").glob(pattern):
            with suppress(OSError):
                shutil.copy(file, folder)
