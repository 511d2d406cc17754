"""The run folder. Only the controlling process writes it."""

import errno
import json
import os
import platform
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

from nngate import __version__
from nngate.cache import digest, slug
from nngate.errors import Exit, UsageError, readable
from nngate.files import write_atomically
from nngate.report import html, junit, markdown
from nngate.report.earlier_run import EARLIER, REPORTS, RUN, try_lock
from nngate.report.stored import EVIDENCE, FORMAT, RESULTS, read_about
from nngate.report.summary import Pair, Summary
from nngate.report.support import Support
from nngate.results import Result

_MARK = "nngate-result.json"  # Marks an evidence folder as nngate's, not the user's.
_RESERVE = 4 << 20  # Bytes that evidence leaves free, for the results and the reports.


class RunFolder:
    def __init__(self, path: Path, keep: Sequence[Path] = ()) -> None:
        self._path = path.absolute()
        self.outputs = self._path / ".outputs"  # For the pairs. They stay until the run finishes.
        self._run: dict[str, Any] = {
            "format": FORMAT,
            "nngate": __version__,
            "finished": False,
            "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
            "started": now(),
            "hosts": [this_host()],
            "boards": [],
        }
        self._unwritten = ""
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._path, os.O_RDONLY)
            self._claim(path)
            self._begin(keep)
        except OSError as error:
            raise UsageError(f"{path}: cannot be the run folder: {error.strerror}") from error

    def _begin(self, keep: Sequence[Path]) -> None:
        for name in (*REPORTS, EARLIER):
            (self._path / name).unlink(missing_ok=True)
        (self._path / RESULTS).unlink(missing_ok=True)  # They must never look like this run's.
        self._clear([file.resolve() for file in keep])  # It makes room on a full disk.
        shutil.rmtree(self.outputs, ignore_errors=True)
        self._results: IO[bytes] = (self._path / RESULTS).open("wb", buffering=0)
        write_atomically(self._path / RUN, self._text(), durable=False)

    def note(self, **facts: object) -> None:
        self._run.update(facts)
        # A run that can be resumed needs its run.json after a power cut.
        self._write(RUN, self._text(), durable="digests" in self._run)

    def add(self, result: Result) -> Result:
        """Write a result's line at once, and move its evidence here if there is room."""
        if result.evidence:
            result = self._with_evidence(result, Path(result.evidence))
        line, start = f"{result.to_json()}\n".encode(), self._results.tell()
        try:
            if self._results.write(line) < len(line):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError as error:
            self._unwritten = f"{self._path / RESULTS}: cannot be written: {error.strerror}"
            with suppress(OSError):
                self._results.truncate(self._results.seek(start))
        return result

    def written(self) -> list[Result]:
        with (self._path / RESULTS).open("rb") as lines:
            return list(map(Result.from_json, lines))

    def _with_evidence(self, result: Result, staged: Path) -> Result:
        name = f"{EVIDENCE}/{slug(result.case)}-{digest(result.id)[:8]}"
        kept, place = replace(result, evidence=name), self._path / name
        try:
            (staged / _MARK).write_text(f"{kept.to_json()}\n", encoding="utf-8")
            place.parent.mkdir(exist_ok=True)
            shutil.rmtree(place, ignore_errors=True)
            shutil.move(staged, place)
            if shutil.disk_usage(place).free >= _RESERVE:
                return kept
        except OSError:
            pass
        for folder in (staged, place):
            shutil.rmtree(folder, ignore_errors=True)
        note = f"its evidence could not be kept in {readable(str(self._path))}: is the disk full?"
        return replace(result, evidence=None, notes=(*result.notes, note))

    def _text(self) -> bytes:
        return f"{json.dumps(self._run, indent=2)}\n".encode()

    def _write(self, name: str, content: bytes, durable: bool = False) -> None:
        """Write a file. On failure, such as a full disk, the run goes on and `close` reports it."""
        try:
            write_atomically(self._path / name, content, durable)
        except UsageError as error:
            self._unwritten = str(error)

    def add_copy(self, result: Result, evidence: Path | None) -> Result:
        """Add a result of another run, with a copy of its evidence."""
        if evidence is None:
            return self.add(replace(result, evidence=None))
        with tempfile.TemporaryDirectory(dir=self._path) as scratch:
            copy = Path(scratch, "copy")
            try:
                shutil.copytree(evidence, copy, ignore=_links)
            except OSError:
                shutil.rmtree(copy, ignore_errors=True)  # `add` then notes that it is missing.
            return self.add(replace(result, evidence=str(copy)))

    def close(self, summary: Summary, *, finished: bool) -> Summary:
        """Write the reports and return the summary, which cannot pass if writing failed."""
        self._results.close()
        summary = self._with_faults(summary)
        pairs = sorted(summary.pairs, key=lambda pair: (not pair.split, pair.close is not False))
        support = Support.of(summary.results)
        reports = (
            junit.render(summary),
            html.render(summary, support, self._path, self._run),
            markdown.render(summary).encode(),
            support.markdown().encode(),
            support.csv().encode(),
            "".join(map(_line, pairs)).encode(),
            summary.patch,
        )
        for name, content in zip(REPORTS, reports, strict=True):
            if content:
                self._write(name, content)
        summary = self._with_faults(summary)
        self.note(
            finished=finished,
            ended=now(),
            exit_code=int(summary.code),
            results=len(summary.results),
            statuses=Counter(result.status for result in summary.results),
            verdicts=Counter(result.verdict for result in summary.results),
            faults=summary.faults,
            remarks=summary.remarks,
        )
        if finished:
            shutil.rmtree(self.outputs, ignore_errors=True)
        os.close(self._lock)
        return self._with_faults(summary)

    def _with_faults(self, summary: Summary) -> Summary:
        if not self._unwritten or self._unwritten in summary.faults:
            return summary
        code = summary.code or Exit.INCOMPLETE
        return replace(summary, code=code, faults=(*summary.faults, self._unwritten))

    def _claim(self, typed: Path) -> None:
        if not try_lock(self._lock):
            raise UsageError(f"{typed}: another run is writing there; choose another --out")
        try:
            read_about(self._path / RUN)
        except UsageError:
            for name in (RUN, RESULTS, *REPORTS):
                if (self._path / name).exists():
                    raise UsageError(
                        f"{typed / name} is not from a run that this nngate can read; "
                        "move it, or choose another --out"
                    ) from None

    def _clear(self, keep: list[Path]) -> None:
        for mark in (self._path / EVIDENCE).glob(f"*/{_MARK}"):
            if not any(file.is_relative_to(mark.parent.resolve()) for file in keep):
                shutil.rmtree(mark.parent)
        with suppress(OSError):
            (self._path / EVIDENCE).rmdir()


def _links(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if Path(folder, name).is_symlink()]


def _line(pair: Pair) -> str:
    sides = {
        side: {"id": r.id, "status": r.status}
        for side, r in (("sim", pair.sim), ("board", pair.board))
    }
    return (
        json.dumps({"format": FORMAT, **sides, "difference": pair.difference, "close": pair.close})
        + "\n"
    )


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def this_host() -> dict[str, object]:
    cpu = ""
    with suppress(OSError, StopIteration), open("/proc/cpuinfo") as lines:
        cpu = next(line for line in lines if line.startswith("model name")).partition(":")[2]
    return {
        "name": platform.node(),
        "system": f"{platform.system()} {platform.release()}",
        "machine": platform.machine(),
        "cpu": cpu.strip(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
