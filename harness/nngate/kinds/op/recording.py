"""Finds the outputs of an op case or a pattern that independent implementations agree on.

The witnesses are ONNX's reference evaluator and onnxruntime with optimisations off, at every form
of the case, or else TensorFlow; and the case's own NumPy, which alone can settle a dispute.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nngate.cases.built import Model, Tensors
from nngate.cases.case import OpCase
from nngate.cases.dtypes import numpy_type
from nngate.errors import Invalid, Lost, one_line
from nngate.frameworks.base import Framework
from nngate.judge.bounds import step
from nngate.judge.compare import compare
from nngate.judge.goldens import Golden
from nngate.kinds.op import trials
from nngate.oracles.oracle import Oracle
from nngate.resources.scratch import Scratch
from nngate.results import Status
from nngate.worker.values import Value, as_value

NUMPY = "NumPy, from the specification"


@dataclass(frozen=True)
class _Answer:
    witness: str
    opset: int | None
    outputs: Tensors
    again: Callable[[Tensors], Tensors] | None = None  # What it says to other values.


def agreed(
    framework: Framework, scratch: Scratch, case: OpCase, folder: Path
) -> tuple[Golden, Model]:
    """Raises Lost, with the reason, unless the case can be trusted in every form and precision."""
    values, format = case.program.draw(case.id), framework.native_format
    refusals: list[str] = []
    models = {
        opset: framework.build_program(case, format, opset, values, folder).model
        for opset in framework.golden_opsets(case)
    }
    answers = [
        answer
        for opset, model in models.items()
        for answer in _of_oracles(framework, scratch, case, opset, model, refusals)
    ]
    model = next(iter(models.values()))
    settled = _of_numpy(case, model, values)
    if not (settled or answers):
        raise Lost(f"no implementation runs it: {refusals[0]}")
    truth = settled or answers[0]
    golden = _weighed(case, truth, answers, models, refusals)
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
) -> Iterator[_Answer]:
    def again(oracle: Oracle, values: Tensors) -> Tensors:
        with scratch.folder() as folder:
            other = framework.build_program(case, model.format, opset, values, folder).model
            return oracle.outputs(trials.bare_trial(case, other, values))[0]

    trial = trials.bare_trial(case, model, case.program.draw(case.id))
    for oracle in reversed(framework.oracles()):
        try:
            yield _Answer(oracle.name, opset, oracle.outputs(trial)[0], partial(again, oracle))
        except (Lost, Invalid) as error:
            refusals.append(f"at opset {opset}, {one_line(error, 200)}")


def _of_numpy(case: OpCase, model: Model, values: Tensors) -> _Answer | None:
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
    return _Answer(NUMPY, None, outputs, compute) if outputs else None


def _weighed(
    case: OpCase,
    truth: _Answer,
    answers: Sequence[_Answer],
    models: Mapping[int | None, Model],
    refusals: Sequence[str],
) -> Golden:
    agreeing, disputes = [truth], []
    for answer in answers:
        model = models[answer.opset]
        found = [answer.outputs[name] for name in truth.outputs]
        outcome = compare(truth.outputs, found, trials.bounds(case, model), model.random)
        if outcome.status is Status.PASS:
            agreeing.append(answer)
            continue
        where = f" at opset {answer.opset}" if answer.opset else ""
        words = "; ".join([outcome.detail, *outcome.notes[:1]])
        disputes.append((answer, f"{answer.witness}{where} differs from {truth.witness}: {words}"))
    confirmed = {answer.opset for answer in agreeing if answer.witness != NUMPY}
    for answer, words in disputes:
        if truth.witness != NUMPY:
            raise Lost(f"{words}. Settle it in NumPy, or leave it out")
        if answer.opset not in confirmed:
            raise Lost(f"{words}, and nothing else confirms that form")
    names = tuple(dict.fromkeys(answer.witness for answer in agreeing))
    if len(names) < 2:
        raise Lost(f"only {names[0]} answers: {refusals[0] if refusals else 'give it a meaning'}")
    if truth.witness != NUMPY and (unrun := [n for n in models if n not in confirmed]):
        why = next(words for words in refusals if words.startswith(f"at opset {unrun[0]},"))
        raise Lost(f"nothing runs it {why}")
    random = next(iter(models.values())).random
    # Of a random output, only the shape and the type are kept.
    outputs = {n: np.zeros_like(x) if n in random else x for n, x in truth.outputs.items()}
    return Golden(outputs, names, tuple(dict.fromkeys(answer.witness for answer, _ in disputes)))


def _check_shapes(model: Model, outputs: Tensors) -> None:
    for port in model.outputs:
        shape = getattr(outputs[port.name], "shape", None)
        if shape is not None and not port.admits(shape):
            raise Lost(
                f"at opset {model.opset}, {port.name} is inferred to be {port.show_shape()}, "
                f"and computed as {list(shape)}"
            )


def _check_meaningful(
    case: OpCase, model: Model, truth: _Answer, values: Tensors, precision: str
) -> None:
    """Where rounding the data alone fails the case, a toolchain would be blamed for the case."""

    def rounded(name: str, value: Any) -> Value:
        if case.program.data[name].dtype != "float32":
            return value  # type: ignore[no-any-return]
        if precision == "fp16":
            return np.asarray(value.astype(np.float16), np.float32)
        size = step(value) or 1
        constant = name not in case.program.inputs
        return np.asarray(value if constant else np.round(value / size) * size, np.float32)

    assert truth.again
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
