"""ONNX. Its cases are built anew for each opset, and onnxruntime is its first oracle."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache as remembered
from functools import cached_property
from pathlib import Path
from typing import Any

from packaging.version import Version

from nngate import cache
from nngate.cases.built import Model, Tensors
from nngate.cases.case import Case, OpCase
from nngate.cases.expression import onnx_ops
from nngate.cases.forms import Form, NoForm, Schemas, form_at
from nngate.errors import Invalid, Lost
from nngate.formats.onnx import DEFAULT_OPSET
from nngate.frameworks.base import Coverage, Framework
from nngate.frameworks.building import Build, code_digest
from nngate.frameworks.onnx import coverage, opsets
from nngate.oracles.oracle import Oracle
from nngate.oracles.toolchain import pinned, toolchain_oracle

_FULLEST_OPSET = 21  # ONNX's evaluator lacks or mistakes many operators of older opsets.


class Onnx(Framework):
    builds_networks = has_node_cases = can_cut = cuts_by_name = steps_are_operators = True
    has_runtime = False
    relu_and_tanh = (onnx_ops.Relu, onnx_ops.Tanh)
    worker_files = ("frameworks/for_onnx/*.py", "frameworks/rounding.py")

    def oracles(self) -> list[Oracle]:
        return [self._runtime, self._own_oracle(self._evaluator, self._evaluator)]

    def further_oracles(self, model: Model) -> list[Oracle]:
        name = f"{self._evaluator} at opset {_FULLEST_OPSET}"
        converted = self._own_oracle(name, self._evaluator, opset=_FULLEST_OPSET)
        old = (model.opset or _FULLEST_OPSET) < _FULLEST_OPSET
        return [*[converted] * old, self._toolchain_oracle("openvino")]

    def size_hints(self, model: Model, shapes: Mapping[str, Sequence[Any]]) -> Mapping[str, Any]:
        with suppress(Invalid):  # Shape inference fails on some graphs that run.
            return dict(self.ask("size_hints", model=str(model.path), shapes=shapes))
        return {}

    def input_uses(
        self, model: Model, shapes: Mapping[str, Sequence[int]]
    ) -> tuple[bool, Mapping[str, Any]]:
        with suppress(Invalid):
            found = self.ask("input_uses", model=str(model.path), shapes=shapes)
            return found["fits"], found["uses"]
        return False, {}

    def opsets(self, case: OpCase, asked: int | None, tier: str) -> Sequence[int]:
        try:
            schemas = self.schemas
        except Lost:
            return [asked or DEFAULT_OPSET]  # The test will report the error.
        if asked and not opsets.why_not(case, schemas, asked):
            return [asked]
        if case.operator and tier == "full" and not asked:
            found = opsets.each_version(case, schemas, case.operator)
        else:
            found = opsets.usual(case, schemas)
        # A case that exists at no opset has a typing error, and must not vanish because of it.
        older = Version(self.tool.version or "0") < Version(self.tool.facts.default_version or "0")
        if not (found or older) or (asked or 0) > schemas.newest:
            return [asked or schemas.newest]
        return [] if asked else found

    def golden_opsets(self, case: OpCase) -> Sequence[int]:
        """One opset for each form of the case, the newest first."""
        schemas = self.schemas
        found = opsets.each_version(case, schemas, *(step.op for step in case.program.steps))
        if not found:
            raise Lost(f"it exists at no opset: {opsets.why_not(case, schemas, schemas.newest)}")
        return found[::-1]

    def check_program(self, case: OpCase, opset: int | None) -> None:
        self._form(case, opset or DEFAULT_OPSET)

    def build_program(
        self,
        case: OpCase,
        format: str,
        opset: int | None,
        values: Tensors,
        folder: Path,
        expected: Tensors | None = None,
    ) -> Build:
        """Build without a cache, as it takes a millisecond. `expected` gives the output ranks."""
        opset = opset or DEFAULT_OPSET
        form, outputs = self._form(case, opset), case.program.outputs
        info = self.ask(
            "write_program",
            path=str(folder / f"model-{opset}.onnx"),
            opset=opset,
            nodes=form.nodes,
            data=[*case.program.ports(values), *form.constants()],
            outputs=outputs,
            feeds={name: values[name] for name in case.program.inputs},
            ranks=[_rank((expected or {}).get(name)) for name in outputs],
        )
        return Build(self.tool, Model.from_info(info), None)

    def node_cases(self) -> Path:
        def generate(folder: Path) -> None:
            self.start()
            cache.progress(f"generating the node cases of {self.tool.label}, once")
            try:
                self.ask("node_cases", folder=str(folder))
            except Invalid as error:
                raise Lost(f"the node cases cannot be generated: {error}") from error

        code = code_digest("frameworks/for_onnx/onnx_spec.py", "frameworks/for_onnx/onnx_read.py")
        return cache.folder("spec", f"{self.tool.label}-{code}", generate)

    def coverage(self, recorded: Sequence[OpCase], declared: Sequence[Case]) -> Coverage:
        return coverage.count(self.tool.label, self.schemas, recorded, declared)

    @property
    def _evaluator(self) -> str:
        return f"the reference evaluator of {self.tool.label}"

    @cached_property
    def _runtime(self) -> Oracle:
        # It runs beside the toolchain, so it must not hold a core or extra memory.
        idle = {"session.intra_op.allow_spinning": "0"}
        tool = pinned(
            "onnxruntime", self.tool.root, optimization="none", arena=False, session_config=idle
        )
        name = f"{tool.label} without optimisations"
        return toolchain_oracle(self._workers, self._scratch, name, tool, self.tool, leads=True)

    @cached_property
    def schemas(self) -> Schemas:
        def describe(folder: Path) -> None:
            try:
                (folder / "schemas.json").write_text(json.dumps(self.ask("schemas")))
            except Invalid as error:
                raise Lost(f"its operator schemas cannot be read: {error}") from error

        name = f"{self.tool.label}-schemas-{code_digest('frameworks/for_onnx/onnx_program.py')}"
        return _read_schemas(cache.folder("spec", name, describe) / "schemas.json")

    def _form(self, case: OpCase, opset: int) -> Form:
        try:
            return form_at(case.program, self.schemas, opset)
        except NoForm as error:
            raise Invalid(f"{self.tool.label}: {error}") from error


@remembered
def _read_schemas(file: Path) -> Schemas:
    return Schemas(json.loads(file.read_bytes()))


def _rank(value: Any) -> int | None:
    return len(value.shape) if hasattr(value, "shape") else None


FRAMEWORK = Onnx
