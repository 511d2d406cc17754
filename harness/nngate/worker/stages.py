"""Runs a Toolchain stage by stage, and keeps each stage's result for the next."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import hashlib
import os
import shutil
import time
from typing import Any, Callable

from nngate.worker import timing, wire
from nngate.worker.adapter import Findings, Job, Normalise, Port, Toolchain, Unavailable
from nngate.worker.spool import Spool
from nngate.worker.timing import Sampling
from nngate.worker.values import Value, as_value, size_of

UNWRITTEN = "the artifact cannot be written there: "
_CHEAP_SECONDS, _CHEAP_BYTES = 0.5, 16 << 20
_M_PERTURB, _FILL = -6, 0x100  # glibc then fills new memory with 0xFF, which is NaN as a float.
_LIBC = ctypes.CDLL(None)


class Stages:
    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._held: list[Any] = []
        self._last: tuple[bytes, bytes] | None = None  # The inputs and outputs, for `repeat`.
        self.describe = toolchain.describe

    def convert(self, job: dict[str, Any]) -> dict[str, Any]:
        """Convert, and return the findings, the time and, for a board, the artifact's path."""
        self._held, self._job, toolchain = [], _job(job), self._toolchain
        _show_unwritten_memory(self._job)
        artifact, spent = self._job.model, 0.0
        if not self._job.compiled:
            artifact, spent = _clocked(toolchain.convert, self._job)
        answer = {
            "found": _as_data(toolchain.examine_artifact(artifact, self._job)),
            "spent": spent,
        }
        if toolchain.converts_only:
            return {**answer, "path": toolchain.save(artifact, self._job)}
        self._held = [artifact]
        return answer

    def unpack(self, folder: str, files: dict[str, bytes], sums: dict[str, str]) -> dict[str, Any]:
        """Write a small artifact on a board, in place of the one before it."""
        self._held = []
        _take_over_the_last(folder)
        for name, content in files.items():
            if hashlib.sha256(content).hexdigest() != sums[name]:
                raise Unavailable(f"{UNWRITTEN}{name} arrived damaged")
            path = os.path.join(folder, name)
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with open(path, "wb") as file:
                    file.write(content)
            except OSError as error:
                raise Unavailable(f"{UNWRITTEN}{error.strerror}") from error
        return {}

    def load(self, job: dict[str, Any] | None = None, weigh: bool = False) -> dict[str, Any]:
        """Load the artifact. On a board, `job` is given, and its model is the artifact."""
        if job:
            self._job = _job(job)
            self._held = [self._job.model]
            _show_unwritten_memory(self._job)
        if weigh:
            timing.forget_peak_memory()
        artifact = self._held.pop()
        loaded, spent = _clocked(self._toolchain.load, artifact, self._job)
        self._held = [artifact, loaded]
        return {
            "found": _as_data(self._toolchain.examine_loaded(loaded, self._job)),
            "spent": spent,
        }

    def run(
        self,
        inputs: dict[str, Value],
        more: bool = False,
        keep: bool = False,
        sampling: dict[str, Any] | None = None,
    ) -> dict[str, Any]:
        """Run one sample. With `sampling`, time it first.

        With `more`, the model stays loaded. With `keep`, the artifact can be loaded again.
        """
        # The vendor's objects are freed on return, so a destructor's crash counts for this case.
        (artifact, loaded), self._held = self._held, self._held[: 2 if more else int(keep)]
        sampled = sampling and self._time(artifact, loaded, inputs, Sampling(**sampling))
        # A copy, since a runtime may write over its inputs.
        request = wire.encode(inputs) if more and size_of(inputs) < _CHEAP_BYTES else b""
        values, seconds = self._infer(loaded, inputs)
        cheap = request and seconds < _CHEAP_SECONDS and size_of(values) < _CHEAP_BYTES
        self._last = (request, wire.encode(values)) if cheap else None
        return {"outputs": values, "seconds": seconds, "sampled": sampled}

    def repeat(self, times: int) -> dict[str, Any]:
        """Repeat the last sample, if that is cheap, and return each result not seen before."""
        (_artifact, loaded), self._held = self._held, []
        last, self._last, later = self._last, None, []
        if last:
            seen = {last[1]}
            for number in range(times):
                values = self._infer(loaded, wire.decode(last[0]))[0]
                if wire.encode(values) not in seen:
                    seen.add(wire.encode(values))
                    later.append([number + 2, values])
        return {"later": later}

    def _infer(self, loaded: Any, inputs: dict[str, Value]) -> tuple[list[Value], float]:
        outputs, seconds = _clocked(self._toolchain.run, loaded, inputs, self._job)
        if not isinstance(outputs, (list, tuple)):
            raise TypeError(f"run returned {type(outputs).__name__}, not a list of outputs")
        if size_of(inputs) >= _CHEAP_BYTES:
            inputs.clear()  # Makes room for the copies.
        outputs, values = list(reversed(outputs)), []
        while outputs:  # Free each output after copying it, so the next copy can reuse its memory.
            values.append(as_value(outputs.pop()))
        return values, seconds

    def _time(
        self, artifact: Any, loaded: Any, inputs: dict[str, Value], how: Sampling
    ) -> dict[str, Any]:
        toolchain, job = self._toolchain, self._job
        requests = [toolchain.prepare(loaded, inputs, job)]
        milliseconds = [1000 * each for each in timing.durations(requests[0], how)]
        memory, rates = timing.peak_memory(), []
        for count in (n for n in how.requests if n > 1 and toolchain.parallel):
            while len(requests) < count:
                own = loaded if toolchain.parallel == "shared" else toolchain.load(artifact, job)
                requests.append(toolchain.prepare(own, inputs, job))
            rates.append([count, timing.runs_per_second(requests, how)])
        return {"milliseconds": milliseconds, "memory": memory, "rates": rates}


def _take_over_the_last(folder: str) -> None:
    """Give the last artifact's folder this name, and empty it. That is quicker than a new one."""
    parent = os.path.dirname(folder)
    try:
        (last,) = os.listdir(parent)
        os.rename(os.path.join(parent, last), folder)
        for name in os.listdir(folder):
            os.unlink(os.path.join(folder, name))
    except (OSError, ValueError):
        shutil.rmtree(parent, ignore_errors=True)


def _show_unwritten_memory(job: Job) -> None:
    """A kernel may return early on an empty input. Fresh memory would hide that, as it is zero."""
    empty = any(0 in (port.shape or ()) for port in job.inputs)
    with contextlib.suppress(AttributeError):  # Not every C library has it.
        _LIBC.mallopt(_M_PERTURB, _FILL * empty)


def _clocked(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def _as_data(found: Findings) -> dict[str, Any]:
    return {k: vars(v) if dataclasses.is_dataclass(v) else v for k, v in vars(found).items()}


def _job(job: dict[str, Any]) -> Job:
    parts: dict[str, Any] = {s: [Port(**p) for p in job[s]] for s in ("inputs", "outputs")}
    parts["normalise"] = {name: Normalise(**how) for name, how in job["normalise"].items()}
    for name in ("calibration", "examples"):
        if isinstance(job[name], dict):
            parts[name] = Spool.reopened(**job[name])
    return Job(**{**job, **parts})
