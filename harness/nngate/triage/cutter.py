"""Computes a model's intermediate values, and cuts any part of it out as a trial."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nngate.cases.built import Model, Sample, Tensors, Trial
from nngate.cases.case import Case
from nngate.cases.planned import Test
from nngate.config.matrix import formats_taken
from nngate.errors import Invalid, Lost, UsageError
from nngate.formats.base import ModelInfo
from nngate.frameworks.pool import framework_class
from nngate.judge import emptiness
from nngate.judge.bounds import bounds_for
from nngate.oracles.agreement import Answer, ask, within
from nngate.oracles.oracle import Oracle
from nngate.run.executor import Executor
from nngate.triage.graph import Ends, Node, Wiring
from nngate.worker.values import Value, type_name


class NoSuchPart(Exception):
    """These nodes do not form a valid model, so their result blames no toolchain."""


@dataclass(frozen=True)
class Part:
    nodes: Sequence[Node]
    ends: Ends
    feeds: Tensors  # By their names in the whole model.
    info: ModelInfo
    sample: Sample  # By the part's own names.
    seed: int | None = None

    @property
    def model(self) -> Model:
        return Model.from_info(self.info)

    def discard(self) -> None:
        shutil.rmtree(Path(self.info["path"]).parent, ignore_errors=True)


@dataclass(frozen=True)
class InnerValues:
    """The tensors inside a model, as one oracle computes them."""

    oracle: Oracle
    values: Tensors
    agrees: bool  # Whether the model's outputs among them are the expected ones.


def check_cuttable(case: Case, framework: str) -> None:
    format = case.file_format
    if not framework_class(framework).can_cut or (format and not format.can_be_cut):
        raise UsageError(
            f"{case.id}: only ONNX, TensorFlow, TFLite and .pt2 graphs can be taken apart"
        )


class ModelCutter:
    def __init__(self, executor: Executor, test: Test, number: int = 0) -> None:
        """The model is fed sample `number` of the test."""
        cell = test.cell
        self._scratch, self._framework = executor.scratch, executor.frameworks.get(cell.framework)
        own = replace(cell, format=self._framework.cut_format)
        self.whole = executor.trial(replace(test, cell=own), self._scratch.new_folder())[0]
        # The formats to try for parts. The framework's own is first, if the toolchain takes it.
        self.formats = list(
            dict.fromkeys([*{own.format} & {*formats_taken(cell.toolchain)}, cell.format])
        )
        model, sample = self.whole.model, self.whole.samples[number]
        self._inputs = self._by_tensor(sample.inputs)
        self._expected = {  # A model may list one output twice.
            self._framework.tensor_name(port.tensor or port.name): sample.expected[port.name]
            for port in model.outputs
        }
        nodes = [Node(**node) for node in self._ask("nodes")]
        self.wiring = Wiring(nodes, list(self._inputs), list(self._expected))

    @cached_property
    def inside(self) -> InnerValues:
        """The inner values, from the first oracle with the expected outputs, or else with any."""
        judge = within(bounds_for("fp32", self.whole), self.whole.model.random)
        found, refusals = [], []
        for oracle in self._framework.oracles():
            try:
                values = self._inner_values(oracle, self._inputs, self.wiring.tensors)
            except (Lost, Invalid) as error:
                refusals.append(str(error))
                continue
            differs = Answer(oracle, [values]).disagreement([Sample({}, self._expected)], judge)
            found.append(InnerValues(oracle, values, agrees=not differs))
            if not differs:
                return found[-1]
        if not found:
            raise Lost(f"no reference computes the values inside the model: {refusals[0]}")
        return found[0]

    def values_for(self, inputs: Tensors, names: Sequence[str]) -> Tensors:
        """The inner values for another sample of the whole model."""
        return self._inner_values(self.inside.oracle, self._by_tensor(inputs), names)

    def part(self, nodes: Sequence[Node], ends: Ends) -> Part:
        """Cut out a part, with the inputs and outputs that it has in the whole model."""
        values = self.inside.values
        if not ends.outputs or not {*ends.inputs, *ends.constants, *ends.outputs} <= set(values):
            raise NoSuchPart
        feeds, expected = ({n: values[n] for n in names} for names in (ends.inputs, ends.outputs))
        return self._written(nodes, ends, feeds, expected, None)

    def varied(self, part: Part, feeds: Tensors, seed: int | None) -> Part:
        """The part with other inputs or weights, and outputs that the oracle computes again."""
        draft = self._written(part.nodes, part.ends, feeds, dict.fromkeys(part.ends.outputs), seed)
        try:
            expected = _outputs(self.inside.oracle, draft.model, draft.sample.inputs)
        except (Lost, Invalid) as error:
            raise NoSuchPart from error
        finally:
            draft.discard()
        # On an output that has become empty, another fault may look like the same one.
        before = dict(emptiness.blank_outputs(Trial(part.model, (part.sample,))))
        after = emptiness.blank_outputs(Trial(draft.model, (Sample(feeds, expected),)))
        if any(kind not in (emptiness.CONSTANT, before.get(name)) for name, kind in after):
            raise NoSuchPart
        return self._written(part.nodes, part.ends, feeds, expected, seed)

    def dissent(self, part: Part) -> str:
        """Why another oracle does not confirm the part's expected outputs. Empty if all do."""
        trial = Trial(part.model, (part.sample,))
        for oracle in filter(self.inside.oracle.can_confirm, self._framework.oracles()):
            answer, name = ask(oracle, trial), oracle.name
            if answer.refusal:
                return f"{name} cannot run it, so one reference alone vouches for the outputs"
            if found := answer.disagreement(trial.samples, within(bounds_for("fp32", trial))):
                return f"{name} disagrees with the expected outputs: {found.outcome.detail}"
        return ""

    def trial(self, part: Part, format: str, calibration: Sequence[Tensors] = ()) -> Trial:
        """The part as a trial in `format`. `calibration` uses the whole model's names."""
        folder = Path(part.info["path"]).parent / format
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        try:
            info = self._framework.export(part.info, format, folder)
        except Invalid as error:
            raise NoSuchPart from error
        model = Model.from_info(info)
        samples = [
            Sample(_renamed({name: each[name] for name in part.feeds}, part.info))
            for each in calibration
        ]
        return replace(
            self.whole,
            model=model,
            open_shapes={},
            stored_as="",
            chosen=frozenset(),
            passing=True,
            reference=self.inside.oracle.name,
            part_of_quantised=self.whole.model.quantised,
            samples=(part.sample.in_order_of(model),),
            calibration=tuple(sample.in_order_of(model).inputs for sample in samples),
        )

    def _written(
        self, nodes: Sequence[Node], ends: Ends, feeds: Tensors, expected: Tensors, seed: int | None
    ) -> Part:
        constants = {name: self.inside.values[name] for name in ends.constants}
        try:
            info = self._cut(nodes, feeds, constants, expected, seed)
        except Invalid as error:
            raise NoSuchPart from error
        sample = Sample(_renamed(feeds, info), expected)
        part = Part(nodes, ends, feeds, info, sample, seed)
        if "invalid" in info or ("doubt" in info and not self.whole.model.doubt):
            part.discard()
            raise NoSuchPart
        return replace(part, sample=sample.in_order_of(part.model))

    def _cut(
        self,
        nodes: Sequence[Node],
        inputs: Tensors,
        constants: Tensors,
        outputs: Tensors,
        seed: int | None = None,
    ) -> ModelInfo:
        tensors = {
            "inputs": _forms(inputs),
            "constants": dict(constants),
            "outputs": _forms(outputs),
        }
        keys, folder = [node.key for node in nodes], str(self._scratch.new_folder())
        return dict(self._ask("cut", folder=folder, keys=keys, seed=seed, **tensors))

    def _inner_values(self, oracle: Oracle, inputs: Tensors, names: Sequence[str]) -> Tensors:
        inner = [name for name in names if name not in inputs]
        if not inner:
            return inputs
        if self._framework.reads_inner_values:
            return {**inputs, **self._ask("values", inputs=dict(inputs), names=inner)}
        opened = Model.from_info(self._cut(self.wiring.nodes, inputs, {}, dict.fromkeys(inner)))
        try:
            return {**inputs, **_outputs(oracle, opened, inputs)}
        finally:
            opened.path.unlink()

    def _by_tensor(self, inputs: Tensors) -> Tensors:
        ports = self.whole.model.inputs
        return {
            self._framework.tensor_name(port.tensor or port.name): inputs[port.name]
            for port in ports
        }

    def _ask(self, method: str, **arguments: Any) -> Any:
        return self._framework.ask(
            method, **self._framework.cut_arguments(self.whole.model), **arguments
        )


def _outputs(oracle: Oracle, model: Model, inputs: Tensors) -> Tensors:
    return oracle.outputs(Trial(model, (Sample(inputs),)))[0]


def _forms(values: Tensors) -> dict[str, Any]:
    """A tensor's type and shape; of a sequence, those of its first item."""

    def form(value: Value) -> Any:
        if value is None or isinstance(value, list):
            return value and [form(value[0])]
        return {"dtype": type_name(value), "shape": value.shape}

    return {name: form(value) for name, value in values.items()}


def _renamed(feeds: Tensors, info: Mapping[str, Any]) -> Tensors:
    return {info.get("renamed", {}).get(name, name): value for name, value in feeds.items()}
