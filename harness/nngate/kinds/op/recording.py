"""Finds the outputs of an op case or a pattern that independent implementations agree on.

The oracles are the framework's, at every form of the case, and the case's own NumPy. Only NumPy can
settle a dispute.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nngate.cases.built import Model, Sample, Tensors
from nngate.cases.case import OpCase
from nngate.cases.dtypes import numpy_type
from nngate.errors import Invalid, Lost, one_line
from nngate.frameworks.base import Framework
from nngate.judge.bounds import step
from nngate.judge.compare import compare
from nngate.judge.goldens import Golden
from nngate.kinds.op import trials
from nngate.oracles.agreement import Answer, ask, within
from nngate.oracles.oracle import Oracle
from nngate.resources.scratch import Scratch
from nngate.results import Status
from nngate.worker.values import Value, as_value

NUMPY = "NumPy, from the specification"


@dataclass(frozen=True)
class _Vote:
    """An oracle's answer to one form of the case."""

    answer: Answer
    opset: int | None
    again: Callable[[Tensors], Tensors]  # Computes the outputs for other input values.

    @property
    def name(self) -> str:
        return self.answer.oracle.name

    @property
    def outputs(self) -> Tensors:
        return self.answer.outputs[0]


def agreed(
    framework: Framework, scratch: Scratch, case: OpCase, folder: Path
) -> tuple[Golden, Model]:
    """The agreed golden and a model. Raises Lost unless sound in every form and precision."""
    values, format = case.program.draw(case.id), framework.native_format
    refusals: list[str] = []
    models = {
        opset: framework.build_program(case, format, opset, values, folder).model
        for opset in framework.golden_opsets(case)
    }
    votes = [
        vote
        for opset, model in models.items()
        for vote in _of_oracles(framework, scratch, case, opset, model, refusals)
    ]
    model = next(iter(models.values()))
    settled = _of_numpy(case, model, values)
    if not (settled or votes):
        raise Lost(f"no implementation runs it: {refusals[0]}")
    truth = settled or votes[0]
    golden = _weighed(case, truth, votes, models, refusals)
    for opset, each in models.items():
        _check_shapes(each, golden.outputs)
        if opset and any(port.shape is None for port in each.outputs):
            framework.build_program(case, format, opset, values, folder, golden.outputs)
    for precision in case.precisions[1:]:
        _check_meaningful(case, model, truth, values, precision)
    return golden, model


def _of_oracles(
    framework: Framework,
    scratch: Scratch,
    case: OpCase,
    opset: int | None,
    model: Model,
    refusals: list[str],
) -> Iterator[_Vote]:
    def again(oracle: Oracle, values: Tensors) -> Tensors:
        with scratch.folder() as folder:
            other = framework.build_program(case, model.format, opset, values, folder).model
            return oracle.outputs(trials.bare_trial(case, other, values))[0]

    trial = trials.bare_trial(case, model, case.program.draw(case.id))
    for oracle in reversed(framework.oracles()):
        answer = ask(oracle, trial)
        if answer.refusal:
            refusals.append(f"at opset {opset}, {one_line(answer.refusal, 200)}")
        else:
            yield _Vote(answer, opset, partial(again, oracle))


def _of_numpy(case: OpCase, model: Model, values: Tensors) -> _Vote | None:
    types = {port.name: numpy_type(port.dtype) for port in model.outputs}

    def typed(result: Any, name: str) -> Value:
        if isinstance(result, list):
            return [typed(item, name) for item in result]
        array = np.asarray(result)
        # The facts of a sequence or an optional do not tell the type of what it holds.
        dtype = types[name] or (np.float32 if array.dtype.kind == "f" else array.dtype)
        with np.errstate(all="ignore"):
            return as_value(array.astype(dtype))

    def compute(values: Tensors) -> Tensors:
        try:
            results = case.program.in_numpy(values) or []
        except Exception as error:
            raise Lost(f"its NumPy fails: {type(error).__name__}: {one_line(error)}") from error
        return {n: typed(r, n) for n, r in zip(case.program.outputs, results, strict=False)}

    outputs = compute(values)
    oracle = Oracle(NUMPY, "numpy", lambda _: [outputs])
    return _Vote(Answer(oracle, [outputs]), None, compute) if outputs else None


def _weighed(
    case: OpCase,
    truth: _Vote,
    votes: Sequence[_Vote],
    models: Mapping[int | None, Model],
    refusals: Sequence[str],
) -> Golden:
    agreeing, disputes = [truth], []
    for vote in votes:
        model = models[vote.opset]
        judge = within(trials.bounds(case, model), model.random)
        if found := vote.answer.disagreement([Sample({}, truth.outputs)], judge):
            where = f" at opset {vote.opset}" if vote.opset else ""
            disputes.append((vote, f"{vote.name}{where} differs from {truth.name}: {found.words}"))
        else:
            agreeing.append(vote)
    confirmed = {vote.opset for vote in agreeing if vote.name != NUMPY}
    for vote, words in disputes:
        if truth.name != NUMPY:
            raise Lost(f"{words}. Settle it in NumPy, or leave it out")
        if vote.opset not in confirmed:
            raise Lost(f"{words}, and nothing else confirms that form")
    names = tuple(dict.fromkeys(vote.name for vote in agreeing))
    if not any(vote.answer.oracle.can_confirm(truth.answer.oracle) for vote in agreeing):
        raise Lost(f"only {names[0]} answers: {refusals[0] if refusals else 'give it a meaning'}")
    if truth.name != NUMPY and (unrun := [n for n in models if n not in confirmed]):
        why = next(words for words in refusals if words.startswith(f"at opset {unrun[0]},"))
        raise Lost(f"nothing runs it {why}")
    random = next(iter(models.values())).random
    # Of a random output, only the shape and the type are kept.
    outputs = {n: np.zeros_like(x) if n in random else x for n, x in truth.outputs.items()}
    return Golden(outputs, names, tuple(dict.fromkeys(vote.name for vote, _ in disputes)))


def _check_shapes(model: Model, outputs: Tensors) -> None:
    for port in model.outputs:
        shape = getattr(outputs[port.name], "shape", None)
        if shape is not None and not port.admits(shape):
            raise Lost(
                f"at opset {model.opset}, {port.name} is inferred to be {port.show_shape()}, "
                f"and computed as {list(shape)}"
            )


def _check_meaningful(
    case: OpCase, model: Model, truth: _Vote, values: Tensors, precision: str
) -> None:
    """Raise Lost if rounding the data alone fails the case: any toolchain would fail it."""

    def rounded(name: str, value: Any) -> Value:
        if case.program.data[name].dtype != "float32":
            return value  # type: ignore[no-any-return]
        if precision == "fp16":
            return np.asarray(value.astype(np.float16), np.float32)
        size = step(value) or 1
        constant = name not in case.program.inputs
        return np.asarray(value if constant else np.round(value / size) * size, np.float32)

    found = None
    with suppress(Lost, Invalid), np.errstate(over="ignore"):
        found = truth.again({name: rounded(name, value) for name, value in values.items()})
    if found is None:
        raise Lost(f"it means nothing in {precision}, where its data is refused: set down_to")
    with np.errstate(over="ignore"):
        narrowed = [
            np.asarray(x.astype(np.float16), np.float32)
            if precision == "fp16" and isinstance(x, np.ndarray) and x.dtype == np.float32
            else x
            for x in (found[name] for name in truth.outputs)
        ]
    outcome = compare(truth.outputs, narrowed, trials.bounds(case, model, precision), model.random)
    if outcome.status is not Status.PASS:
        raise Lost(f"it means nothing in {precision}, so set down_to: rounded, {outcome.detail}")
