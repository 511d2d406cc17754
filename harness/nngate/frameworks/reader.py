"""Opens, exports and evaluates model files, through a framework's worker."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nngate.cases.built import Model, Tensors, Trial
from nngate.cases.case import FileCase
from nngate.config import tools
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost, UsageError, is_full_disk, one_line
from nngate.formats.base import ModelInfo
from nngate.formats.model_file import ModelFile, identify
from nngate.formats.registry import FORMATS
from nngate.frameworks.model_info import checked, with_names_of
from nngate.oracles.oracle import Gap, Oracle
from nngate.oracles.toolchain import pinned, toolchain_oracle
from nngate.processes.process import Ended
from nngate.processes.worker import Refused
from nngate.resources.scratch import Scratch
from nngate.resources.workers import REFERENCE_LIMITS, WorkerPool
from nngate.results import Status
from nngate.worker.spool import Spool
from nngate.worker.values import Value


class Reader:
    """Calls the adapter of the same name in worker/frameworks/."""

    confirms_expected = False  # Whether it runs a model whose expected outputs are given, too.
    can_cut = False  # Whether its worker has `nodes` and `cut`, which `reduce` needs.
    cuts_by_name = False  # Whether a user may name other inputs and outputs than the model's own.
    reads_inner_values = False  # Whether its worker has `values`, for tensors inside a model.

    def __init__(self, tool: Tool, workers: WorkerPool, scratch: Scratch) -> None:
        self.tool, self._workers, self._scratch = tool, workers, scratch

    def start(self) -> None:
        """Start its worker, and make its environment if there is none. Raises Lost."""
        self._workers.get(self.tool)

    def ask(self, method: str, **arguments: Any) -> Any:
        """Call its worker. A failure raises Invalid or Lost: no toolchain is to blame."""
        try:
            return self._workers.get(self.tool).call(method, REFERENCE_LIMITS, **arguments)
        except (Refused, Ended) as error:
            ours = error.status in (Status.OOM, Status.TIMEOUT) or is_full_disk(error.detail)
            blame = Lost if ours else Gap if error.status is Status.UNSUPPORTED else Invalid
            raise blame(f"{self.tool.label}: {one_line(error.detail)}") from error

    def beside(self, tool: Tool) -> "Reader":
        """A Reader that calls another tool's worker."""
        return Reader(tool, self._workers, self._scratch)

    def open(self, case: FileCase) -> ModelInfo:
        """Open a user's model. Raises UsageError if it is unreadable, and Invalid if faulty."""
        if (case.input_names or case.output_names) and not self.cuts_by_name:
            raise UsageError(f"{case.id}: only ONNX and TensorFlow graphs can be cut by name")
        info = self._open(case)
        if "unreadable" in info:
            raise UsageError(f"{Path(case.id)}: {one_line(info['unreadable'])}")
        if "invalid" in info:
            raise Invalid(f"{self.tool.label}: {one_line(info['invalid'])}")
        return info

    def outline(self, file: ModelFile, trusted: bool) -> ModelInfo:
        """The model's outline for `inspect`. An invalid model has one too."""
        info, graph = self._open_for_outline(file, trusted)
        if "unreadable" not in info:
            info = self.ask("outline", path=self._path(graph), kind=graph.format.kind) | info
        if "unreadable" in info:
            raise UsageError(f"{file.path}: {one_line(info['unreadable'])}")
        return info

    def export(self, info: ModelInfo, format: str, folder: Path) -> ModelInfo:
        """The same model in another format, with the same names for its inputs and outputs."""
        if info["format"] == format:
            return info
        made = self.ask("export", facts=info, folder=str(folder), format=format)
        if (reader := self._reader_of(format)) is not self:
            made = checked(reader.open_written(made["path"]), self.tool)
        return with_names_of(info, made)

    def open_written(self, path: str) -> ModelInfo:
        """Open a file that a framework has just exported."""
        return self._open_file(identify(Path(path)), trusted=False)

    def in_format(self, trial: Trial, format: str) -> Trial:
        """The trial, with its model exported for the shapes of its samples."""
        model = trial.model
        if format == model.format:
            return trial
        info = vars(model) | {"path": str(model.path), "random": {}}
        info["inputs"] = [{**vars(p), "shape": trial.shape_fed(p.name)} for p in model.inputs]
        info["outputs"] = list(map(vars, model.outputs))
        made = Model.from_info(self.export(info, format, self._scratch.new_folder()))
        samples = tuple(sample.in_order_of(made) for sample in trial.samples)
        return replace(trial, model=made, samples=samples)

    def evaluate(self, model: Model, inputs: Tensors, **options: int) -> Tensors:
        """The outputs that the framework itself computes. Raises Invalid if it cannot."""
        names, reader = [port.name for port in model.outputs], self._reader_of(model.format)
        values = reader.ask(
            "evaluate", model=str(model.path), inputs=inputs, outputs=names, **options
        )
        if len(values) != len(names):
            raise Invalid(f"{reader.tool.label} gives {len(values)} of its {len(names)} outputs")
        return dict(zip(names, values, strict=True))

    def size_hints(self, model: Model, shapes: Mapping[str, Sequence[Any]]) -> Mapping[str, Any]:
        """What the graph says about the open dimensions, which have names in `shapes`."""
        return {}

    def input_uses(
        self, model: Model, shapes: Mapping[str, Sequence[int]]
    ) -> tuple[bool, Mapping[str, Any]]:
        """Whether the graph may take these shapes, and what it uses each input for."""
        return True, {}

    def read_test_data(self, files: list[Path], types: list[str]) -> list[Value]:
        """The value in each file of a test_data_set folder."""
        paths = [str(file.absolute()) for file in files]
        return list(self.ask("read_test_data", files=paths, kinds=types))

    def cut_arguments(self, model: Model) -> Mapping[str, Any]:
        """What tells its worker's `nodes`, `values` and `cut` which model is meant."""
        return {"model": str(model.path)}

    def tensor_name(self, name: str) -> str:
        """The name of a model's input or output, as its nodes spell it."""
        return name

    def oracles(self) -> list[Oracle]:
        """The oracles that can run any model of this framework, the most trusted first."""
        return [self._own_oracle(self.tool.label, self.tool.name)]

    def further_oracles(self, model: Model) -> list[Oracle]:
        """More oracles for a user's model, used when the first ones do not settle the outputs."""
        return []

    def second_opinions(self, model: Model) -> list[Oracle]:
        """The oracles that may confirm the exact result of a quantised model.

        The first one is also asked with the integer operators spelt in floats, as its own integer
        kernels may have the toolchain's fault.
        """
        first = self.oracles()[0]

        def in_floats(trial: Trial) -> list[Tensors]:
            with self._scratch.folder() as folder:
                path = self.ask("spell_out", model=str(trial.model.path), folder=str(folder))
                return first.outputs(replace(trial, model=replace(trial.model, path=Path(path))))

        spelt = replace(first, name=f"{first.name}, in floats", outputs=in_floats)
        return [first, spelt, *(each for each in self.further_oracles(model) if each.toolchain)]

    def warm_oracles(self) -> None:
        """Start the worker of the first oracle in the background, if that is a toolchain."""
        if toolchain := self.oracles()[0].toolchain:
            self._workers.warm(toolchain, "fp32")

    def cannot_judge(self, toolchain: Tool) -> str:
        """Why the framework's oracles cannot judge this toolchain. Empty if they can."""
        return ""

    def _own_oracle(self, name: str, code: str, **options: int) -> Oracle:
        return Oracle(name, code, partial(self._evaluate_samples, options))

    def _evaluate_samples(self, options: dict[str, int], trial: Trial) -> list[Tensors]:
        spool = Spool(str(self._scratch.new_folder()))
        return [spool.named(self.evaluate(trial.model, s.inputs, **options)) for s in trial.samples]

    def _toolchain_oracle(self, kind: str, prefix: str = "", **options: Any) -> Oracle:
        tool = pinned(kind, self.tool.root, **options)
        return toolchain_oracle(self._workers, self._scratch, prefix + tool.label, tool, self.tool)

    def _reader_of(self, format: str) -> "Reader":
        name = FORMATS[format].reader
        if name == self.tool.name:
            return self
        return self.beside(tools.reader(name, self.tool.root))

    def _path(self, file: ModelFile) -> str:
        return str(file.openable(self._scratch.new_folder).absolute())

    def _open(self, case: FileCase) -> ModelInfo:
        return self._open_file(case.file, case.trusted, case.input_names, case.output_names)

    def _open_file(
        self,
        file: ModelFile,
        trusted: bool,
        inputs: tuple[str, ...] = (),
        outputs: tuple[str, ...] = (),
    ) -> ModelInfo:
        return dict(
            self.ask(
                "open",
                path=self._path(file),
                kind=file.format.kind,
                folder=str(self._scratch.new_folder()),
                inputs=inputs,
                outputs=outputs,
                trusted=trusted,
            )
        )

    def _open_for_outline(self, file: ModelFile, trusted: bool) -> tuple[ModelInfo, ModelFile]:
        """The model's description, and the file that holds its graph."""
        try:
            return self._open_file(file, trusted), file
        except Invalid as error:
            return {"invalid": str(error).removeprefix(f"{self.tool.label}: ")}, file
