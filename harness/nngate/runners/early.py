"""An attempt whose request is made ready, and may be sent, before its test's turn."""

from contextlib import suppress
from pathlib import Path

from nngate.cases.built import Trial
from nngate.errors import Lost
from nngate.processes.process import Ended
from nngate.runners.adapter import AdapterRunner
from nngate.runners.attempt import Attempt
from nngate.worker import wire

_FITS_A_PIPE = 32 << 10  # Bytes that can be written without waiting for the reader.


class EarlyAttempt:
    def __init__(self, runner: AdapterRunner, trial: Trial, folder: Path, case: str) -> None:
        self._runner = runner
        self._state, self._calls, self._handover = runner.planned(trial, folder, case)
        self._request = wire.encode(self._calls)
        self._attempt: Attempt | None = None
        self._is_sent = False

    def send(self) -> None:
        """Let the worker begin. Whoever uses it next first collects the answers for this."""
        if not (self._is_sent or self._attempt) and len(self._request) <= _FITS_A_PIPE:
            with suppress(Ended, Lost):  # `result` meets the same fault, and reports it.
                self._runner.worker().send_early(self._request, self.result)
                self._is_sent = True

    def result(self) -> Attempt:
        if self._attempt is None:
            self._attempt = self._runner.completed(
                self._state, self._calls, self._handover, self._is_sent
            )
        return self._attempt
