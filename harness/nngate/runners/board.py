"""The runner that converts on the host, and loads and runs on a board."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from nngate.boards import runtime
from nngate.boards.board import Board, BoardDown
from nngate.boards.connection import unwritten
from nngate.boards.link import DiedInCase, Evicted, LabFault
from nngate.boards.store import bytes_of, files_under
from nngate.cases.built import Trial
from nngate.config.timing import TimingSetup
from nngate.config.tools import Tool, same_release
from nngate.errors import Lost
from nngate.processes.process import Limits
from nngate.processes.worker import Worker
from nngate.resources.workers import WorkerPool
from nngate.results import Outcome, Signature, Stage, Status
from nngate.runners.adapter import UNPACK, AdapterRunner, AttemptState, Calls, as_data
from nngate.runners.artifacts import side_files
from nngate.runners.attempt import Attempt
from nngate.runners.failures import ended
from nngate.worker.stages import UNWRITTEN

LAB_FAULT = Signature("lab")  # Marks an attempt that is lost because of the link or the disk.
DIED = Signature("died")  # Marks one during which the board fell silent for good.
_FULL = 1 << 20
_WITH_THE_REQUEST = 4 << 20  # A smaller artifact needs no trip of its own.
# The lease guard, a closing link and a board that shuts down send these.
_FROM_OUTSIDE = ("SIGKILL", "SIGTERM", "SIGHUP", "SIGPIPE")


def attempt_on_board(
    board: Board, work: Callable[[], object], so_far: Callable[[], Attempt]
) -> Attempt:
    """Run `work` on the board, and account for board, link or disk faults in its attempt."""
    seen: Attempt | None = None  # A failure that counts even if the link breaks after it.
    full = False

    def examined() -> Attempt:
        nonlocal seen, full
        if seen:
            return seen
        work()
        attempt = so_far()
        if (failure := attempt.failure) is None or failure.status is Status.UNSUPPORTED:
            return attempt
        seen = attempt if _is_the_runtimes_own(failure) else None
        try:
            board.connection.lease.confirm()
        except Evicted:
            # An eviction kills processes before it removes their files, so it causes no crash.
            seen = seen if failure.status is Status.CRASH else None
            raise
        if failure.status is Status.LOST:
            return attempt
        seen = attempt
        # This query also detects a board that is going down.
        kernel, free = board.aftermath()
        seen, full = replace(attempt, kernel=kernel), free is not None and free < _FULL
        return seen

    try:
        attempt = board.with_connection(examined)
    except BoardDown as down:
        failure = ended(down.stage, down.how, "")
        if seen and seen.failure and seen.failure.status is Status.CRASH:
            failure = failure if failure.status is Status.CRASH else seen.failure
        attempt = replace(so_far(), outputs=(), failure=failure, kernel=down.kernel)
        return replace(attempt, console=board.console_output, again=None)
    except Lost as error:
        died = DIED if isinstance(error, DiedInCase) else Signature()
        signature = LAB_FAULT if isinstance(error, LabFault) else died
        lost = Outcome(Status.LOST, Stage.LOAD, str(error), signature=signature)
        attempt = seen or replace(so_far(), outputs=(), failure=lost)
    attempt = replace(attempt, console=board.console_output)
    return replace(attempt, failure=_lost_if_disk_full(board, attempt, full), again=None)


def _is_the_runtimes_own(failure: Outcome) -> bool:
    """Whether the failure is surely the runtime's, and not caused by a failing link."""
    if failure.status is Status.CRASH:
        return failure.signal not in _FROM_OUTSIDE
    return failure.status not in (Status.TIMEOUT, Status.LOST)


def _lost_if_disk_full(board: Board, attempt: Attempt, full: bool) -> Outcome | None:
    """The attempt's failure, or `lost` if a full disk explains it. A full disk is cleared."""
    failure, said = attempt.failure, b"No space left on device" in attempt.log
    if not (failure and (full or said)) or failure.status in (Status.UNSUPPORTED, Status.LOST):
        return failure
    board.let_go()
    # A write to a mapped file raises SIGBUS on a full disk.
    explains_a_crash = full and (said or failure.signal == "SIGBUS")
    if failure.status in (Status.TIMEOUT, Status.OOM) or (
        failure.status is Status.CRASH and not explains_a_crash
    ):
        notes = [f"the disk of {board.name} was full afterwards"] * full
        return replace(failure, notes=(*failure.notes, *notes))
    detail = f"the disk of {board.name} is full, so this tells nothing: {failure.detail}"
    return Outcome(Status.LOST, failure.stage, detail, signature=LAB_FAULT)


class BoardRunner(AdapterRunner):
    def __init__(
        self,
        workers: WorkerPool,
        tool: Tool,
        precision: str,
        limits: Limits,
        converter: Tool | None,
        setup: TimingSetup | None,
        board: Board,
    ) -> None:
        super().__init__(workers, tool, precision, limits, converter, setup)
        self._board = board

    def versions(self) -> dict[str, str]:
        board, tool = self._board, self._tool
        there = board.remembered((tool, self._precision), lambda: dict(self._there().start()))
        here = super().versions()
        found = {**here, **there, "runtime": there["version"], "board_python": there["python"]}
        if tool.facts.runtime:
            return {**found, "version": here["version"], "python": here["python"]}
        # The runtime is the toolchain, so the result is that release's, whichever converts.
        if tool.pinned and not same_release(there["version"], tool.version):
            raise Lost(f"{tool.label} was asked for, and {board.name} has {there['version']}")
        converter = {} if there["version"] == here["version"] else {"host": here["version"]}
        return {**found, **converter, "python": here["python"]}

    def renew(self) -> None:
        super().renew()
        self._board.with_connection(lambda: self._there().renew() if self._there().served else None)

    def worker(self) -> Worker:
        return self._workers.get(self._tool, self._precision, converts_only=True)

    def _there(self) -> Worker:
        return runtime.worker(self._board, self._tool, self._precision, self._setup)

    def _convert_and_run(self, state: AttemptState, trial: Trial) -> None:
        state.make_calls(self.worker(), self._tool, state.converting(), self._limits)
        if not state.attempt.failure:
            self._run_again(state, trial, self._running(trial), self._limits)
        if state.attempt.ended_cleanly:
            self._board.line.step_aside()

    def _run_again(self, state: AttemptState, trial: Trial, calls: Calls, limits: Limits) -> None:
        board, artifact, converted = self._board, Path(state.job.model), state.attempt
        files = files_under(artifact.parent, artifact, *side_files(artifact, trial.model))
        size = bytes_of(files)
        small = _packed(files) if size <= _WITH_THE_REQUEST else None

        def send_and_run() -> str:
            """Returns why the artifact could not be written, if it could not."""
            worker, state.attempt = self._there(), replace(converted, spent=dict(converted.spent))
            board.store.check_fits(size)
            folder, first = _unpacking(board, small) if small else (board.store.place(files), [])
            job = replace(
                state.job,
                model=str(folder / artifact.name),
                folder=str(board.connection.work),
                calibration=[],
                examples=[],
            )
            (stage, loading), *rest = calls
            there = [*first, (stage, {**loading, "job": as_data(job)}), *rest]
            state.make_calls(worker, self._tool, there, limits)
            detail = state.attempt.failure.detail if state.attempt.failure else ""
            return detail.removeprefix(UNWRITTEN) if detail.startswith(UNWRITTEN) else ""

        def work() -> None:
            if send_and_run():
                board.store.clear()
                if why := send_and_run():
                    raise unwritten(PurePosixPath(artifact.name), why)

        if not small:
            board.send_ahead(files)
        state.attempt = attempt_on_board(board, work, lambda: state.attempt)


def _packed(files: Mapping[str, Path]) -> dict[str, dict[str, Any]]:
    contents = {name: file.read_bytes() for name, file in files.items()}
    sums = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    return {"files": contents, "sums": sums}


def _unpacking(board: Board, packed: dict[str, dict[str, Any]]) -> tuple[PurePosixPath, Calls]:
    """The folder for a small artifact, and the call that writes it there."""
    folder = board.connection.work / "small" / min(packed["sums"].values(), default="")[:16]
    return folder, [(UNPACK, {"folder": str(folder), **packed})]
