"""The folder of a run that is being resumed. Nothing in it changes until `go_on`."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from nngate.files import read_text, write_atomically
from nngate.report.earlier_run import REPORTS, RUN
from nngate.report.folder import RunFolder, now
from nngate.report.stored import RESULTS, read_about
from nngate.report.summary import Summary
from nngate.results import Result, Status

_OF_THE_END = ("ended", "exit_code", "results", "statuses", "verdicts", "faults", "remarks")


class ResumedFolder(RunFolder):
    def _begin(self, keep: Sequence[Path]) -> None:
        self.about = read_about(self._path / RUN)
        stored = json.loads(read_text(self._path / RUN))
        self._run = {name: value for name, value in stored.items() if name not in _OF_THE_END}
        self._run["resumed"] = [*stored.get("resumed", ()), now()]
        self._results = (self._path / RESULTS).open("a+b", buffering=0)
        self._going = False
        self._results.seek(0)
        self._lines = dict(_whole_lines(self._results.read()))
        self.earlier = list(map(Result.from_json, self._lines.values()))

    def go_on(self) -> None:
        """Drop what the end of the last process left half done, and write from here on."""
        self._results.close()
        for name in REPORTS:
            (self._path / name).unlink(missing_ok=True)
        write_atomically(self._path / RESULTS, b"".join(self._lines.values()))
        self._results = (self._path / RESULTS).open("ab", buffering=0)
        self._clear([(self._path / r.evidence).resolve() for r in self.earlier if r.evidence])
        for draft in self._path.glob(".*.partial"):
            draft.unlink()
        self._going = True
        self.note()

    def _write(self, name: str, content: bytes, durable: bool = False) -> None:
        if self._going:
            super()._write(name, content, durable)

    def close(self, summary: Summary, *, finished: bool) -> Summary:
        return super().close(summary, finished=finished and self._going)


def _whole_lines(data: bytes) -> list[tuple[str, bytes]]:
    """Each result's id and line. After a power cut, a stretch of zeros may stand for some lines."""
    found = []
    for line in data.replace(b"\0", b"\n").splitlines():
        with suppress(ValidationError):
            result = Result.from_json(line)
            # Whatever stopped the run may first have cost the tests that never got an attempt.
            if result.attempts or result.status is not Status.LOST:
                found.append((result.id, line + b"\n"))
    return found
