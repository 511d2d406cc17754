"""Serves a Toolchain stage by stage, holding what one stage hands to the next."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from nngate.worker.adapter import Job, Normalise, Port, Toolchain
from nngate.worker.values import Value, as_value


class Stages:
    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._held: list[Any] = []
        self.describe = toolchain.describe

    def convert(self, job: dict[str, Any]) -> str | None:
        """The artifact's path, where it is one: all that is asked of a separate converter."""
        self._held = []
        parts: dict[str, Any] = {s: [Port(**p) for p in job[s]] for s in ("inputs", "outputs")}
        parts["normalise"] = {name: Normalise(**how) for name, how in job["normalise"].items()}
        self._job = Job(**{**job, **parts})
        self._held = [self._toolchain.convert(self._job)]
        return self._held[0] if isinstance(self._held[0], str) else None

    def load(self) -> dict[str, Any]:
        artifact = self._held.pop()
        self._held = [artifact, self._toolchain.load(artifact, self._job)]
        return asdict(self._toolchain.examine(artifact, self._held[-1], self._job))

    def run(self, samples: list[dict[str, Value]]) -> list[Value]:
        # The vendor's objects die on return, so a crash in a destructor is charged to this case.
        held, self._held = self._held, []
        values: list[Value] = []
        for inputs in samples:
            outputs = self._toolchain.run(held[-1], inputs, self._job)
            if not isinstance(outputs, (list, tuple)):
                raise TypeError(f"run returned {type(outputs).__name__}, not a list of outputs")
            values += map(as_value, outputs)
        return values
