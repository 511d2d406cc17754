"""The run folder. Only the controlling process writes it."""

import fcntl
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
from typing import Any

from nngate import __version__
from nngate.cache import digest, slug
from nngate.errors import UsageError
from nngate.files import write_atomically
from nngate.report import html, junit, markdown
from nngate.report.stored import EVIDENCE, FORMAT, PAIRS, RESULTS, RUN, read_about
from nngate.report.summary import Pair, Summary
from nngate.report.support import Support
from nngate.results import Result

# What is made from the results at the end.
_REPORTS = (
    *("junit.xml", "report.html", "summary.md", "operators.md", "operators.csv"),
    *(PAIRS, "baseline.patch"),
)
_MARK = "nngate-result.json"  # Tells an evidence folder from a user's own.


class RunFolder:
    def __init__(self, path: Path, keep: Sequence[Path] = ()) -> None:
        self._path = path.absolute()
        self._run: dict[str, Any] = {
            "format": FORMAT,
            "nngate": __version__,
            "finished": False,
            "command": [Path(sys.argv[0]).name, *sys.argv[1:]],
            "started": _now(),
            "hosts": [this_host()],
            "boards": [],
        }
        try:
            self._path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self._path, os.O_RDONLY)
            self._claim(path)
            for name in _REPORTS:
                (self._path / name).unlink(missing_ok=True)
            self.note()  # First, so that no moment shows the earlier run as this one's.
            self._clear([file.resolve() for file in keep])
            self._results = (self._path / RESULTS).open("wb", buffering=0)
        except OSError as error:
            raise UsageError(f"{path}: cannot be the run folder: {error.strerror}") from error

    def note(self, **facts: object) -> None:
        self._run.update(facts)
        write_atomically(
            self._path / RUN, f"{json.dumps(self._run, indent=2)}\n".encode(), durable=False
        )

    def add(self, result: Result) -> Result:
        """Write a result's line at once, and take its evidence in."""
        if result.evidence:
            staged = result.evidence
            name = f"{EVIDENCE}/{slug(result.case)}-{digest(result.id)[:8]}"
            result = replace(result, evidence=name)
            Path(staged, _MARK).write_text(f"{result.to_json()}\n", encoding="utf-8")
            (self._path / EVIDENCE).mkdir(exist_ok=True)
            shutil.rmtree(self._path / name, ignore_errors=True)
            shutil.move(staged, self._path / name)
        self._results.write(f"{result.to_json()}\n".encode())
        return result

    def add_copy(self, result: Result, evidence: Path | None) -> Result:
        """The same for a result of another run, which keeps its evidence."""
        if evidence is None:
            return self.add(replace(result, evidence=None))
        with tempfile.TemporaryDirectory(dir=self._path) as scratch:
            copy = Path(scratch, "copy")
            shutil.copytree(evidence, copy, ignore=_links)
            return self.add(replace(result, evidence=str(copy)))

    def close(self, summary: Summary, *, finished: bool) -> None:
        self._results.close()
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
        for name, content in zip(_REPORTS, reports, strict=True):
            if content:
                write_atomically(self._path / name, content, durable=False)
        self.note(
            finished=finished,
            ended=_now(),
            exit_code=int(summary.code),
            results=len(summary.results),
            statuses=Counter(result.status for result in summary.results),
            verdicts=Counter(result.verdict for result in summary.results),
            faults=summary.faults,
            remarks=summary.remarks,
        )
        os.close(self._lock)

    def _claim(self, typed: Path) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(
                f"{typed}: another run is writing there; choose another --out"
            ) from None
        except OSError:
            pass  # NFS cannot lock a folder.
        try:
            read_about(self._path / RUN)
        except UsageError:
            for name in (RUN, RESULTS, *_REPORTS):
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


def _now() -> str:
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
