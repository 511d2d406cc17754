"""The base class of frameworks. It adds the building of cases to what a Reader does."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nngate import cache
from nngate.cases import tensorfile
from nngate.cases.built import Model, Sample, Tensors
from nngate.cases.case import Case, ModelCase, OpCase, RecordedCase
from nngate.cases.expression import Operator
from nngate.cases.quant import QuantCase
from nngate.errors import ExportFailed
from nngate.formats.base import ModelInfo
from nngate.formats.model_file import ModelFile
from nngate.frameworks.building import Build, code_digest
from nngate.frameworks.model_info import checked
from nngate.frameworks.reader import Reader
from nngate.frameworks.spelling import Spelling
from nngate.worker import wire

_HEAVY = 64 << 20  # Bytes of model files.


@dataclass(frozen=True)
class Coverage:
    """A framework's coverage, for `nngate list --coverage`. Its fields go into the JSON."""

    framework: str

    def lines(self) -> Iterator[str]:
        yield f"{self.framework}: its coverage is not counted"


class Framework(Reader):
    builds_networks = False  # Whether its worker has `build`, for models of the graph builder.
    has_node_cases = False  # Whether its package ships test cases of its own.
    has_runtime = True  # Whether each build is run in the framework, to show that it is valid.
    steps_are_operators = False  # Whether each step of an op case is one operator of the graph.
    relu_and_tanh: tuple[Operator, ...] = ()  # `reduce` checks a toolchain's set-up with them.
    spelling: Spelling | None = None  # How it writes a generated graph, if that is not its own.
    # Globs of the files in worker/, besides the adapter, that affect a build.
    worker_files: tuple[str, ...] = ()

    @property
    def native_format(self) -> str:
        return self.tool.facts.formats[0]

    @property
    def cut_format(self) -> str:
        """The format in which its models are taken apart."""
        return self.native_format

    def opsets(self, case: OpCase, asked: int | None, tier: str) -> Sequence[int | None]:
        """The opsets to test the case at: [None] without opsets, and [] if it does not exist."""
        return [None] * case.is_for(self.tool.version or "0")

    def golden_opsets(self, case: OpCase) -> Sequence[int | None]:
        """The opsets at which the oracles must agree on the case's golden."""
        return [None]

    def check_program(self, case: OpCase, opset: int | None) -> None:
        """Raise Invalid if it is known, without a build, that the case cannot be built."""

    def build_program(
        self,
        case: OpCase,
        format: str,
        opset: int | None,
        values: Tensors,
        folder: Path,
        expected: Tensors | None = None,
    ) -> Build:
        """The model of an op case. `folder` is for a framework that does not cache its builds."""

        def write(folder: Path, format: str) -> ModelInfo:
            program = _as_data(case) | {"opset": opset}
            arguments = {"program": program, "folder": str(folder), "format": format}
            return dict(self.ask("write_program", **arguments))

        def inputs(model: Model) -> Tensors:
            return Sample(case.program.draw(case.id)).in_order_of(model).inputs

        return self._cached_build(case, format, opset, write, inputs, case.passing and folder)

    def program_operators(self, case: OpCase) -> list[str]:
        """The operators in the graph of an op case."""
        if self.steps_are_operators:
            return [step.op for step in case.program.steps]
        return list(self.ask("program_operators", program=_as_data(case)))

    def build_network(
        self,
        case: ModelCase,
        network: Callable[[], Path],
        format: str,
        opset: int | None,
        batch: int,
        inputs: Callable[[Model], Tensors],
    ) -> Build:
        """A model of the graph builder. `network` gives the file with its layers and weights."""
        variant = {"opset": opset, "batch": batch}

        def write(folder: Path, format: str) -> ModelInfo:
            files = {"network": str(network()), "folder": str(folder)}
            return dict(self.ask("build", format=format, **files, **variant))

        return self._cached_build(case, format, variant, write, inputs)

    def build_quantised(self, case: QuantCase) -> tuple[Model, Tensors]:
        """The model of a case of the `quant` suite, and its inputs."""

        def fill(folder: Path) -> None:
            program, values = case.program, case.program.draw(case.id)
            data = [
                {"name": name, "value": values[name], "constant": each.constant}
                for name, each in program.data.items()
            ]
            steps = [step.as_data() for step in program.steps]
            described = {"data": data, "steps": steps, "outputs": program.outputs}
            made = self.ask(
                "write_quantised", folder=str(folder), program=described, opset=case.opset
            )
            info = checked(
                self._open_file(ModelFile(case.format, Path(made["path"])), False), self.tool
            )
            (folder / "case.bin").write_bytes(wire.encode([info, made["inputs"]]))

        code = code_digest(f"frameworks/{self.tool.name}.py", "arithmetic/*.py", *self.worker_files)
        key = cache.digest(case.definition, self.tool.label, code)
        folder = cache.folder("models", f"{key}-{case.id}", fill)
        info, inputs = wire.decode((folder / "case.bin").read_bytes())
        # Also a graph of plain integers is handed over as it is, and has an exact result.
        own = {"path": folder / Path(info["path"]).name, "quantised": True}
        return Model.from_info(info | own), inputs

    def network_operators(self, layers: list[dict[str, Any]], opset: int | None) -> list[str]:
        """The operators in the graph of a model of the graph builder."""
        return list(self.ask("operators", layers=layers, opset=opset))

    def node_cases(self) -> Path:
        """The cached folder with the package's own cases: index.json and cases.bin."""
        raise NotImplementedError

    def coverage(self, recorded: Sequence[OpCase], declared: Sequence[Case]) -> Coverage:
        """Count coverage. `recorded` has the op cases with a golden; `declared` has all cases."""
        return Coverage(self.tool.label)

    def _written_as(self, format: str) -> str:
        """The format that the worker writes first, from which `format` is exported."""
        return format

    def _run_to_confirm(self, source: ModelInfo, exported: ModelInfo) -> ModelInfo:
        """The form of a built model that must give the golden, or else the case is invalid."""
        return exported

    def _cached_build(
        self,
        case: RecordedCase,
        format: str,
        variant: object,
        write: Callable[[Path, str], ModelInfo],
        inputs: Callable[[Model], Tensors],
        uncached: Path | Literal[False] = False,
    ) -> Build:
        def fill(folder: Path) -> None:
            self.start()
            source = checked(write(folder, self._written_as(format)), self.tool)
            self._free_memory(folder)
            try:
                info = self.export(source, format, folder)
            except ExportFailed as error:
                error.definition = case.definition
                raise
            if self.has_runtime:
                model = Model.from_info(self._run_to_confirm(source, info))
                self._free_memory(folder)
                (folder / "own.npz").write_bytes(
                    tensorfile.pack(self.evaluate(model, inputs(model)))
                )
                self._free_memory(folder)
            (folder / "facts.json").write_text(json.dumps(info | {"path": Path(info["path"]).name}))

        if uncached:
            fill(folder := uncached)
        else:
            code = code_digest(f"frameworks/{self.tool.name}.py", *self.worker_files)
            key = cache.digest(case.definition, self.tool.label, format, variant, code)
            folder = cache.folder("models", f"{key}-{case.id}", fill)
        info = json.loads((folder / "facts.json").read_bytes())
        own = tensorfile.read(folder / "own.npz")[0] if self.has_runtime else None
        return Build(self.tool, Model.from_info(info | {"path": folder / info["path"]}), own)

    def _free_memory(self, folder: Path) -> None:
        """Replace the worker after a step with a large model, as it may keep a copy of each."""
        if sum(file.stat().st_size for file in folder.rglob("*")) > _HEAVY:
            self._workers.get(self.tool).renew()


def _as_data(case: OpCase) -> dict[str, Any]:
    program = case.program
    return {
        "data": program.ports(program.draw(case.id)),
        "steps": [step.as_data() for step in program.steps],
        "outputs": program.outputs,
        # Other values than the test's, so that an export fails if it keeps what it was traced on.
        "examples": program.draw(f"{case.id}, traced"),
    }
