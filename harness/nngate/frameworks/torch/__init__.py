"""PyTorch. Eager execution is its oracle, and an exporter takes each model to the toolchain."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nngate.cases import tensorfile, userdata
from nngate.cases.built import Model, Tensors, Trial
from nngate.cases.case import Case, FileCase, OpCase
from nngate.cases.expression import aten_ops
from nngate.config import tools
from nngate.errors import ExportFailed, Invalid, UsageError
from nngate.formats.base import ModelInfo
from nngate.formats.model_file import ModelFile
from nngate.frameworks.base import Coverage, Framework
from nngate.frameworks.model_info import checked, with_names_of
from nngate.frameworks.torch import coverage
from nngate.frameworks.torch.spelling import SPELLING
from nngate.oracles.oracle import Oracle

_MODULE = "module"  # A case's module is kept as a file that says how to build it.
_OWN_FORMATS = (_MODULE, "pt2", "torchscript")


class Torch(Framework):
    builds_networks = confirms_expected = can_cut = reads_inner_values = True
    relu_and_tanh = (aten_ops.relu, aten_ops.tanh)
    spelling = SPELLING
    worker_files = ("frameworks/for_torch/*.py",)

    @property
    def native_format(self) -> str:
        return _MODULE

    @property
    def cut_format(self) -> str:
        return "pt2"

    def cut_arguments(self, model: Model) -> Mapping[str, Any]:
        ends = [[port.name for port in side] for side in (model.inputs, model.outputs)]
        return {"model": str(model.path), "ends": ends}

    def opsets(self, case: OpCase, asked: int | None, tier: str) -> Sequence[int | None]:
        usual = self.tool.default_opset
        return [usual and (asked or usual)] * case.is_for(self.tool.version or "0")

    def outline(self, file: ModelFile, trusted: bool) -> ModelInfo:
        info = self._open_file(file, trusted)
        if "unreadable" in info:
            raise UsageError(f"{file.path}: {info['unreadable']}")
        return info | {"producer": ""}

    def export(self, info: ModelInfo, format: str, folder: Path) -> ModelInfo:
        """Raises ExportFailed if the exporter fails, or writes what is not a valid model."""
        if info["format"] == format:
            return info
        tool = self.tool
        if format not in tool.formats:  # For a control, or for a second opinion.
            tool = tools.exporting(tool, [format], info["format"])
        opset = tool.default_opset and (info.get("opset") or tool.default_opset)
        self.start()
        try:
            facts = info | {"exporter": tool.exporter, "opset": opset}
            path = self.ask("export", facts=facts, folder=str(folder), format=format)["path"]
            made = info | {"path": path, "format": format}
            if format not in _OWN_FORMATS:
                made = checked(self._reader_of(format).open_written(path), self.tool)
                made = with_names_of(_as_written(info, format), made)
                made = _with_narrowing(info, made) if format == "tflite" else made
        except Invalid as error:
            raise ExportFailed(str(error).removeprefix(f"{self.tool.label}: ")) from error
        if opset and made["opset"] != opset:
            raise ExportFailed(f"it was asked for opset {opset}, and wrote {made['opset']}")
        return made | {"exporter": tool.exporter}

    def evaluate(self, model: Model, inputs: Tensors, **options: int) -> Tensors:
        if model.format not in _OWN_FORMATS:
            return super().evaluate(model, inputs, **options)
        given = {"model": str(model.path), "format": model.format, "inputs": inputs}
        values = self.ask("evaluate", **given, **options)
        return dict(zip((port.name for port in model.outputs), values, strict=True))

    def size_hints(self, model: Model, shapes: Mapping[str, Sequence[Any]]) -> Mapping[str, Any]:
        return self.ask("size_hints", model=str(model.path)) if model.format == "pt2" else {}

    def input_uses(
        self, model: Model, shapes: Mapping[str, Sequence[int]]
    ) -> tuple[bool, Mapping[str, Any]]:
        ports = [{**vars(port), "shape": shapes[port.name]} for port in model.inputs]
        with suppress(Invalid):
            uses = self.ask("input_uses", model=str(model.path), format=model.format, inputs=ports)
            return True, {port.name: use for port, use in zip(model.inputs, uses, strict=True)}
        return False, {}

    def oracles(self) -> list[Oracle]:
        return [self._own_oracle(f"torch=={self.tool.version}, eagerly", "torch")]

    def further_oracles(self, model: Model) -> list[Oracle]:
        runtime = self._toolchain_oracle("onnxruntime", optimization="none")

        def exported(trial: Trial) -> list[Tensors]:
            return runtime.outputs(self.in_format(trial, "onnx"))

        # Where the export is wrong, that runtime has the same wrong outputs as the toolchain.
        by_export = replace(runtime, name=f"its export, on {runtime.name}", outputs=exported)
        doubled = self._own_oracle(f"torch=={self.tool.version} in float64", "float64", doubled=1)
        return [replace(by_export, overrules=False), doubled]

    def coverage(self, recorded: Sequence[OpCase], declared: Sequence[Case]) -> Coverage:
        core = self.ask("core_operators")
        return coverage.count(self.tool, core, recorded, declared, self.program_operators)

    def _written_as(self, format: str) -> str:
        return _MODULE

    def _run_to_confirm(self, source: ModelInfo, exported: ModelInfo) -> ModelInfo:
        return source

    def _open(self, case: FileCase) -> ModelInfo:
        given: dict[str, Any] = userdata.shapes_by_name(userdata.shape_sets(case.shapes)[0])
        if case.inputs and case.inputs.suffix.lower() in (".npy", ".npz"):
            given = dict(tensorfile.read(case.inputs)[0])
        return self._opened(case.file, case.trusted, given)

    def _open_file(self, file: ModelFile, trusted: bool, *names: Any, **more: Any) -> ModelInfo:
        return self._opened(file, trusted, {})

    def _opened(self, file: ModelFile, trusted: bool, given: Mapping[str, Any]) -> ModelInfo:
        if not trusted:
            return {"unreadable": "loading it can run code: if you trust it, give --trust"}
        return dict(self.ask("open", path=self._path(file), kind=file.format.kind, given=given))


def _as_written(info: ModelInfo, format: str) -> ModelInfo:
    """The model, with the names that its exporter gives. litert-torch numbers them."""
    stems = {"inputs": "args", "outputs": "output"} if format == "tflite" else {}
    return info | {
        side: [{**port, "tensor": f"{stem}_{n}"} for n, port in enumerate(info[side])]
        for side, stem in stems.items()
    }


def _with_narrowing(source: ModelInfo, made: ModelInfo) -> ModelInfo:
    """Mark the inputs and outputs of 64 bits, which litert-torch is documented to give 32."""
    for side in ("inputs", "outputs"):
        types = {port["name"]: port["dtype"] for port in source[side]}
        for port in made[side]:
            port["narrowed"] = (
                types[port["name"]] == port["dtype"].replace("32", "64") != port["dtype"]
            )
    return made


FRAMEWORK = Torch
