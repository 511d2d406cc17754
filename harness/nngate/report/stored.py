"""Reads a run folder back."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from nngate import results
from nngate.config.schema import complaint
from nngate.errors import Exit, UsageError
from nngate.files import check_format, read_text
from nngate.report.earlier_run import EARLIER, RUN, is_being_written
from nngate.report.summary import Pair
from nngate.results import Result

FORMAT = 1
RESULTS, PAIRS, EVIDENCE = "results.jsonl", "pairs.jsonl", "evidence"
_WITHDRAWN = (
    "the last run there did not finish, or was refused, so its results are from an "
    f"earlier one; to use that, rename {EARLIER} to {RUN}"
)


class _Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Shard(_Record):
    part: int
    parts: int = Field(le=100_000)
    selection: str  # A digest of the ids in all the parts.
    tests: int
    planned: int


class About(_Record):
    """The fields of run.json that are read back."""

    finished: bool = False
    withdrawn: bool = False
    strict: bool = False
    exit_code: int | None = None
    results: int | None = None
    shard: Shard | None = None
    faults: list[str] = []
    remarks: list[str] = []
    hosts: list[dict[str, Any]] = []
    boards: list[dict[str, Any]] = []
    toolchains: list[dict[str, Any]] = []
    frameworks: list[str] = []
    converters: list[str] = []
    command: list[str] = []
    started: AwareDatetime | None = None
    resumable: bool = False
    digests: dict[str, str] = {}
    override: tuple[Exit, str] | None = None  # A fault outside the results, seen before the end.


class _Side(_Record):
    id: str


class _PairLine(_Record):
    sim: _Side
    board: _Side
    difference: float | None
    close: bool | None


@dataclass(frozen=True, eq=False)
class StoredRun:
    path: Path
    about: About
    results: list[Result]

    @property
    def gap(self) -> str:
        """Why the run's results are incomplete. Empty if they are complete."""
        if self.about.withdrawn:
            return _WITHDRAWN
        if not self.about.finished:
            return "this run did not finish, so its results are not the whole truth"
        if len(self.results) != self.about.results:
            return f"{RESULTS} has {len(self.results)} of the run's {self.about.results} results"
        return ""

    def evidence_of(self, result: Result) -> Path | None:
        """The result's evidence folder. None unless it is inside this run's folder."""
        place = (self.path / (result.evidence or "")).resolve()
        return place if place.parent == self.path.resolve() / EVIDENCE and place.is_dir() else None

    def pairs(self) -> list[Pair]:
        file, by_id = self.path / PAIRS, {result.id: result for result in self.results}
        try:
            lines = [_PairLine.model_validate_json(line) for _, line in numbered_lines(file)]
        except ValidationError as error:
            raise UsageError(f"{file}: {complaint(error)}") from error
        return [
            Pair(by_id[line.sim.id], by_id[line.board.id], line.difference, line.close)
            for line in lines
            if line.sim.id in by_id and line.board.id in by_id
        ]


def read_run(path: Path) -> StoredRun:
    if not path.is_dir():
        raise UsageError(f"{path}: there is no such run folder")
    about, lines, found = read_about(path / RUN), numbered_lines(path / RESULTS), []
    for number, line in lines:
        try:
            found.append(Result.from_json(line))
        except ValidationError as error:
            if not about.finished and number == lines[-1][0]:
                break  # The run was killed while writing this line.
            raise UsageError(f"{path / RESULTS}: line {number}: {complaint(error)}") from error
        check_format(path / RESULTS, found[-1].format, results.FORMAT)
    return StoredRun(path, about, found)


def about_idle(path: Path) -> About:
    """The run.json of a run that has ended, in any way, and whose results are its own."""
    if not path.is_dir():
        raise UsageError(f"{path}: there is no such run folder")
    if not (path / RUN).exists():
        raise UsageError(f"{path}: it is no run folder, as it has no {RUN}")
    about = read_about(path / RUN)
    if is_being_written(path):
        raise UsageError(f"{path}: another process is still writing this run")
    if about.withdrawn:
        raise UsageError(f"{path}: {_WITHDRAWN}")
    return about


def read_idle(path: Path) -> StoredRun:
    about_idle(path)
    return read_run(path)


def read_finished(path: Path) -> list[Result]:
    """The results of a run that reached its end, and has every line that it wrote."""
    run = read_run(path)
    if run.gap:
        raise UsageError(f"{path}: {run.gap}")
    return run.results


def read_about(path: Path) -> About:
    try:
        about = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not valid JSON: {error}") from error
    if not isinstance(about, dict) or "nngate" not in about:
        raise UsageError(f"{path}: nngate did not write it")
    check_format(path, about.get("format"), FORMAT)
    try:
        return About.model_validate(about)
    except ValidationError as error:
        raise UsageError(f"{path}: {complaint(error)}") from error


def numbered_lines(path: Path) -> list[tuple[int, str]]:
    text = read_text(path) if path.exists() else ""
    return [(n, line) for n, line in enumerate(text.split("\n"), start=1) if line.strip()]
