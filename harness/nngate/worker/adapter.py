"""The interface of a toolchain adapter: the base class and the arguments of its methods."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Mapping, Sequence

from nngate.worker.names import without_zero
from nngate.worker.scheme import Scheme
from nngate.worker.values import Value


class Unsupported(Exception):
    """The toolchain cannot take this model. `what` is the operator or type that it refuses."""

    def __init__(self, message: str, what: str = "") -> None:
        super().__init__(message)
        self.what = what


class Unavailable(Exception):
    """A device or a library is missing, so the toolchain cannot be tested."""


@dataclass(frozen=True)
class Port:
    """An input or an output of a model. An unknown shape or a dynamic dimension is None."""

    name: str
    dtype: str
    shape: Sequence[int | None] | None
    tensor: str  # Its name in the file's graph, which a SavedModel's signature may rename.


@dataclass(frozen=True)
class Normalise:
    """Asks the converter to build `(x - mean) / scale`, along `axis`, into the artifact."""

    mean: Sequence[float]
    scale: Sequence[float]
    axis: int


@dataclass(frozen=True)
class Job:
    """One model to convert, load and run."""

    model: str
    format: str
    inputs: Sequence[Port]  # With the samples' shapes. A dimension that varies is None.
    outputs: Sequence[Port]
    dynamic: bool  # Whether the file has dynamic dimensions where `inputs` gives sizes.
    ordered: bool  # Whether the ports have an order that a runtime keeps. TensorFlow's have none.
    calibration: Sequence[Mapping[str, Value]]  # For int8. Each is read from disk as it is used.
    normalise: Mapping[str, Normalise]  # Keyed by input name.
    folder: str  # For the adapter's own files, and deleted afterwards.
    as_given: bool = False  # Whether it is already quantised, and must not be quantised again.
    asks_optimised: bool = False  # Whether `examine_loaded` is to find `optimised_ops`.
    compiled: bool = False  # Whether it is in one of FACTS' `own_formats`, and needs no `convert`.
    examples: Sequence[Mapping[str, Value]] = ()  # Inputs of each shape, if FACTS has `traces`.
    side_files: Sequence[str] = ()  # Its weights in other files, as paths from the model's folder.

    @property
    def input_sizes(self) -> str:
        """The inputs' names and shapes, for a message."""
        return ", ".join(f"{port.name} {list(port.shape or ())}" for port in self.inputs)

    def artifact(self, suffix: str) -> str:
        """Return the path for the converted model. A failure's evidence includes this file."""
        return os.path.join(self.folder, f"artifact{suffix}")

    def place(self, ports: Sequence[Port], slots: Sequence[Iterable[str]]) -> list[int | None]:
        """Return each port's index in the runtime's `slots`, or None if the port was dropped.

        Each slot is given as the names that the runtime has for it.
        """
        return place([(port.name, port.tensor) for port in ports], slots, self.ordered)


def place(
    wanted: Sequence[Sequence[str]], slots: Sequence[Iterable[str]], ordered: bool
) -> list[int | None]:
    """Match tensors to slots by name, ignoring a converter's affixes, or else by position."""
    exact = [set(names) for names in slots]
    bare = [set(map(_bare, names)) for names in exact]

    def find(names: Sequence[str]) -> int | None:
        matches = [n for name in names for n, known in enumerate(exact) if name in known]
        matches += [n for name in names for n, known in enumerate(bare) if _bare(name) in known]
        return matches[0] if matches else None

    found = list(map(find, wanted))
    named = {n for n in found if n is not None}
    if len(wanted) != len(slots) or len(named) == len(slots):
        return found
    if ordered or len(slots) == 1:
        return list(range(len(slots)))
    names = sorted(name for known in exact for name in known)
    raise Unavailable(f"cannot tell which of the tensors {names} are {[w[0] for w in wanted]}")


def _bare(name: str) -> str:
    name = without_zero(name)
    return name[len("serving_default_") :] if name.startswith("serving_default_") else name


@dataclass(frozen=True)
class Findings:
    """Facts that an adapter reports about its artifact. None means unknown."""

    precisions: Sequence[str] | None = None  # Which of fp16 and int8 the artifact really holds.
    cpu_ops: Sequence[str] | None = None  # The operators that fell back to the CPU, node by node.
    scheme: Scheme | None = None  # How the toolchain quantised the model.
    # A sentence for each setting that could not be applied, such as a name that no node has.
    unapplied: Sequence[str] | None = None
    notes: Sequence[str] | None = None  # What the adapter chose, that the user should know.
    optimised_ops: Sequence[str] | None = None  # Those of the graph that it really runs.
    device: str | None = None  # The one that did the work.
    loaded: Mapping[str, str] | None = None  # The versions of its `library` and its `driver`.
    # The resources that the model takes. A name ends in `_bytes` or `_ms`, or is that of a count.
    metrics: Mapping[str, float] | None = None
    estimates: Mapping[str, float] | None = None  # The same, as a compiler predicts them.


class Toolchain:
    """The base of the class named `Adapter` in an adapter's file."""

    converts_only = False  # True on the host of a board, which need not have the board's device.
    is_timed = False  # True in a worker whose inferences are timed.
    # How parallel requests run: on one "shared" loaded model, or each on its "own" copy.
    parallel: str | None = None

    def __init__(self, options: Mapping[str, Any], precision: str) -> None:
        self.options = options
        self.precision = precision

    def describe(self) -> Mapping[str, str]:
        """Return the versions in use: the toolchain's under `version`, and any others."""
        raise NotImplementedError

    def convert(self, job: Job) -> Any:
        """Return an artifact for `load`: a path, or any object, since it stays in this process."""
        return job.model

    def load(self, artifact: Any, job: Job) -> Any:
        """Load the artifact, and return the object that `run` gets as `loaded`."""
        return artifact

    def save(self, artifact: Any, job: Job) -> str:
        """Return the artifact as the path of a file or a folder, which `load` gets on a board."""
        if not isinstance(artifact, (str, os.PathLike)):
            raise Unavailable("its artifact is no file, so for a board its adapter needs `save`")
        return str(artifact)

    def examine_artifact(self, artifact: Any, job: Job) -> Findings:
        return Findings()

    def examine_loaded(self, loaded: Any, job: Job) -> Findings:
        return Findings()

    def run(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Sequence[Any]:
        """Run one inference, and return the outputs in the order of `job.outputs`."""
        raise NotImplementedError

    def prepare(self, loaded: Any, inputs: Mapping[str, Value], job: Job) -> Callable[[], object]:
        """Return a function that runs one inference, for timing. Do all the setup here."""
        return lambda: self.run(loaded, inputs, job)
