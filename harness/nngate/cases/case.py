"""The classes of case. They only declare: kinds/ has the code that builds and judges them."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from packaging.requirements import Requirement
from packaging.version import Version

from nngate.cache import digest
from nngate.cases.images import Preprocessing
from nngate.cases.labels import Labelled
from nngate.cases.measure import Measure
from nngate.cases.network.graph import Graph
from nngate.cases.network.layer import Layer
from nngate.cases.network.photos import photos_digest
from nngate.cases.network.pretrained import Pretrained
from nngate.cases.network.weights import RECIPE
from nngate.cases.program import Program
from nngate.config.facts import PRECISIONS
from nngate.config.tolerance import Tolerance
from nngate.config.tools import Tool
from nngate.errors import UsageError, one_line
from nngate.formats.base import Format
from nngate.formats.model_file import ModelFile
from nngate.formats.registry import FORMATS, FRAMEWORKS

CHECK = "check"  # The suite of a file that is named on the command line.
SWEPT = "+swept"  # In an id, it stands between an op case and a variation of that.


@dataclass(frozen=True, kw_only=True, eq=False)
class Case:
    kind: ClassVar[str] = ""  # Its module in kinds/. Empty for a case that is never run.
    generates: ClassVar[bool] = False  # Whether it stands for cases that its kind lists.
    checks_a_board: ClassVar[bool] = False  # Such a case takes minutes, and runs only if named.

    id: str
    suite: str
    tier: str = "smoke"
    precisions: tuple[str, ...] = PRECISIONS  # The precisions in which the case is meaningful.
    tolerances: tuple[Tolerance, ...] = ()
    invalid_in: tuple[Requirement, ...] = ()
    unlisted: str = ""  # Why the cases that it generates could not be listed. Its test is lost.

    @property
    def file_format(self) -> Format | None:
        """The format of its model file, if it has one. That format decides its matrix."""
        return None

    @property
    def has_opsets(self) -> bool:
        """Whether the case may exist at some opsets and not at others."""
        return False

    @property
    def downloads(self) -> bool:
        return False

    @property
    def stem(self) -> str:
        """How the ids of the cases that it generates begin."""
        return f"{self.suite}/"

    def declared_invalid(self, framework: Tool) -> bool:
        return any(
            each.name.lower() == framework.name
            and each.specifier.contains(framework.version or "0", True)
            for each in self.invalid_in
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class NodeCases(Case):
    """All of ONNX's node cases. They can be listed once the onnx version is known."""

    kind = "node"
    generates = True

    beyond_fp16: tuple[str, ...] = ()
    int8_ops: frozenset[str] = frozenset()


@dataclass(frozen=True, kw_only=True, eq=False)
class NodeCase(Case):
    """One node case. Its data is a frame in the file that an onnx version's worker wrote."""

    kind = "node"

    ops: tuple[str, ...]
    opset: int | None
    pack: Path
    offset: int
    size: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Omission(Case):
    """A case that is not run, and is listed with the coverage."""

    reason: str


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordedCase(Case):
    """A case that is judged by a recorded golden."""

    frameworks: tuple[str, ...] = FRAMEWORKS

    @cached_property
    def definition(self) -> str:
        """A digest of what the case computes. It is the same on every CPU."""
        raise NotImplementedError

    @property
    def outputs(self) -> list[str]:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True, eq=False)
class OpCase(RecordedCase):
    """A few operators on chosen values: an op case, or a pattern."""

    kind = "op"

    program: Program
    operator: str = ""  # The operator under test. Empty for a pattern.
    since: str = ""  # The first and the last opset, or TensorFlow release, that it is for.
    until: str = ""
    passing: bool = False  # Whether it is made for one test, and not worth a place in the cache.

    @property
    def framework(self) -> str:
        return self.program.framework

    @property
    def has_opsets(self) -> bool:
        return any(f.default_opset for f in FORMATS.values() if f.reader == self.framework)

    @property
    def outputs(self) -> list[str]:
        return self.program.outputs

    @cached_property
    def definition(self) -> str:
        # The id is the seed. An opset may change an operator's meaning; a TensorFlow does not.
        opsets = [self.since, self.until] * self.has_opsets
        return digest(self.id, list(self.program.description()), opsets)

    def is_for(self, version: str) -> bool:
        if not (self.since or self.until):
            return True
        release, last = Version(version).release, Version(self.until or version).release
        return Version(self.since or "0").release <= release and release[: len(last)] <= last


@dataclass(frozen=True, kw_only=True, eq=False)
class SweptCase(Case):
    """The variations of an op case, such as with an empty input. They are derived when listed."""

    kind = "swept"
    generates = True

    source: OpCase

    @property
    def stem(self) -> str:
        return f"{self.id}+"


@dataclass(frozen=True, kw_only=True, eq=False)
class Variation(Case):
    """One of those. Its model is a file in the cache, with its data beside it."""

    kind = "swept"

    source: OpCase
    model: Path
    opset: int


@dataclass(frozen=True, kw_only=True, eq=False)
class ModelCase(RecordedCase):
    """A model written with the graph builder."""

    kind = "model"

    write: Callable[[Graph], None]
    pretrained: Pretrained | None = None

    @property
    def downloads(self) -> bool:
        return self.pretrained is not None

    @property
    def layers(self) -> list[Layer]:
        return self.graph.layers

    @property
    def outputs(self) -> list[str]:
        return [layer.name for layer in self.layers if layer.port == "output"]

    @cached_property
    def graph(self) -> Graph:
        graph = Graph()
        try:
            self.write(graph)
        except Exception as error:
            raise UsageError(f"{self.id}: {type(error).__name__}: {one_line(error)}") from error
        if not any(layer.port == "output" for layer in graph.layers):
            raise UsageError(f"{self.id}: the model has no output")
        return graph

    @cached_property
    def definition(self) -> str:
        source = self.pretrained
        weights = [source.sha256, list(source.modules)] if source else RECIPE
        return digest([layer.description() for layer in self.layers], weights, photos_digest())


RUNGS = (
    "reachable",
    "system",
    "runtime",
    "transfer",
    "one-op",
    "op-families",
    "models",
    "repeatable",
    "soak",
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Rung(Case):
    """One step in the bring-up of a board."""

    kind = "rung"
    checks_a_board = True

    step: str
    cases: Mapping[str, tuple[str, ...]]  # The ids of the cases that each step runs.

    def at_step(self, step: str) -> "Rung":
        return replace(self, id=f"{self.suite}/{RUNGS.index(step) + 1}-{step}", step=step)


@dataclass(frozen=True, kw_only=True, eq=False)
class FileCase(Case):
    """A user's own model."""

    kind = "file"

    file: ModelFile
    inputs: Path | None = None
    expected: Path | None = None
    more_data: tuple[tuple[Path, Path | None], ...] = ()  # Further inputs, each with its outputs.
    calibration: tuple[Path, ...] = ()
    shapes: tuple[str, ...] = ()
    samples: int = 0  # How many seeded ones. With 0, nngate decides.
    ranges: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    steps: int = 0
    measures: tuple[Measure, ...] = ()
    measure_outputs: tuple[str, ...] = ()  # Those that the measures may read. By default, all.
    letterbox: bool | None = None  # With None, only a detector's pictures are letterboxed.
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    trusted: bool = False
    labelled: Labelled | None = None
    typed: str = ""  # Its path on the command line, which the id shows in readable form.

    @property
    def file_format(self) -> Format:
        return self.file.format

    @property
    def letterboxed(self) -> bool:
        detects = any(each.name == "detection" and not each.file for each in self.measures)
        return detects if self.letterbox is None else self.letterbox

    @property
    def data_sets(self) -> list[tuple[Path | None, Path | None]]:
        return [(self.inputs, self.expected), *self.more_data]

    @property
    def defining_paths(self) -> list[Path]:
        """The paths in the definition. Extra data sets are not, so adding one voids no entry."""
        labels = [self.labelled.folder, self.labelled.names] if self.labelled else []
        return [
            self.file.path,
            *filter(None, [self.inputs, self.expected, *self.calibration, *labels]),
            *(measure.file for measure in self.measures if measure.file),
        ]

    @property
    def paths(self) -> list[Path]:
        """All the files and folders that the case reads."""
        return [*self.defining_paths, *(path for pair in self.more_data for path in pair if path)]


@dataclass(frozen=True, kw_only=True, eq=False)
class GeneratedCase(Case):
    """A graph of `nngate fuzz`, which is made from its id alone."""

    kind = "generated"
    SUITE: ClassVar[str] = "fuzz"
    _STEPS: ClassVar[int] = 10**9  # Each digit of its number from here on is a further change.

    seed: int
    number: int
    kept: tuple[int, ...] = ()  # The places of some of its nodes, if it is cut down to them.

    @property
    def lineage(self) -> tuple[int, list[int]]:
        """The number of the graph that it comes from, and the steps from there."""
        steps, first = divmod(self.number, self._STEPS)
        return first, [int(digit) for digit in str(steps or "")]

    def child(self, digit: int) -> "GeneratedCase":
        """The graph with one more change, which a digit from 1 to 9 decides."""
        steps, first = divmod(self.number, self._STEPS)
        return self.of(self.seed, (10 * steps + digit) * self._STEPS + first)

    @classmethod
    def of(cls, seed: int, number: int) -> "GeneratedCase":
        name = f"{cls.SUITE}/{seed}/{number}"
        return cls(id=name, suite=cls.SUITE, precisions=("fp32", "fp16"), seed=seed, number=number)

    @classmethod
    def among(cls, ids: Iterable[str]) -> list["GeneratedCase"]:
        found = (re.fullmatch(rf"{cls.SUITE}/(\d+)/(\d+)", i.lower()) for i in dict.fromkeys(ids))
        return [cls.of(int(match[1]), int(match[2])) for match in found if match]
