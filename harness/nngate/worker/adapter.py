"""What a toolchain adapter implements, and what it is given."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Mapping, Sequence

from nngate.worker.values import Value, as_value


class Unsupported(Exception):
    """The toolchain cannot take this model. `what` is the operator or type that it refuses."""

    def __init__(self, message: str, what: str = "") -> None:
        super().__init__(message)
        self.what = what


class Unavailable(Exception):
    """The set-up lacks a device or a library, so nothing can be learnt about the toolchain."""


@dataclass(frozen=True)
class Port:
    """An input or an output of a model. A shape, or a part of one, is None where it is open."""

    name: str
    dtype: str
    shape: Sequence[int | None] | None


@dataclass(frozen=True)
class Job:
    """One model to convert, load and run."""

    model: str
    format: str
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    folder: str  # Empty, for the adapter's own files, and deleted afterwards.


class Toolchain:
    """The base of the class named `Adapter` in an adapter's file."""

    def __init__(self, options: Mapping[str, Any], precision: str) -> None:
        self.options = options
        self.precision = precision

    def describe(self) -> Mapping[str, str]:
        """The versions in use: `version` is the toolchain's own, and other keys are free."""
        raise NotImplementedError

    def convert(self, job: Job) -> Any:
        """An artifact for `load`: a path, or any object, since it stays in this process."""
        return job.model

    def load(self, artifact: Any, job: Job) -> Any:
        """Whatever `run` needs."""
        return artifact

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        """The outputs, in the order of `job.outputs`."""
        raise NotImplementedError


class Stages:
    """Serves a Toolchain stage by stage, holding what one stage hands to the next."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._held: list[Any] = []
        self.describe = toolchain.describe

    def convert(self, job: dict[str, Any]) -> None:
        ports = {side: [Port(**port) for port in job[side]] for side in ("inputs", "outputs")}
        self._job = Job(**{**job, **ports})
        self._held = [self._toolchain.convert(self._job)]

    def load(self) -> None:
        held, self._held = self._held, []
        self._held = [*held, self._toolchain.load(held[-1], self._job)]

    def run(self, inputs: dict[str, Value]) -> list[Value]:
        # The vendor's objects die on return, so a crash in a destructor is charged to this case.
        held, self._held = self._held, []
        outputs = self._toolchain.run(held[-1], inputs, self._job)
        if not isinstance(outputs, (list, tuple)):
            raise TypeError(f"run returned {type(outputs).__name__}, not a list of outputs")
        return [as_value(output) for output in outputs]
