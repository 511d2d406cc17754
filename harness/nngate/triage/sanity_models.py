"""Tells a model that fails from a set-up in which every model would."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nngate.cases.built import Trial
from nngate.cases.case import OpCase
from nngate.cases.expression import Operator, onnx_ops, tf_ops
from nngate.cases.planned import Test
from nngate.cases.program import Program
from nngate.data import normal
from nngate.formats.onnx import DEFAULT_OPSET
from nngate.kinds.op import op_cases
from nngate.resources.lab import Lab

_OPERATORS: tuple[tuple[Operator, Operator, Callable[..., Any]], ...] = (
    (onnx_ops.Relu, tf_ops.nn.relu, lambda x: np.maximum(x, 0)),
    (onnx_ops.Tanh, tf_ops.tanh, np.tanh),
)


def trials(lab: Lab, test: Test, opset: int | None) -> Iterator[Trial]:
    """Two, since either operator may be the very one at fault."""
    framework = test.cell.framework
    for number, (of_onnx, of_tensorflow, meaning) in enumerate(_OPERATORS):
        operator = of_onnx if framework.name == "onnx" else of_tensorflow
        program = Program.of([operator(normal(1, 8, 8, 8))])
        case = OpCase(id=f"control/{number}", suite="control", program=program)
        values = program.draw(case.id)
        if framework.name == "onnx":
            at = opset if opset and opset >= 7 else DEFAULT_OPSET
            model = op_cases.in_onnx(lab, case, framework, at, values, lab.new_folder())
        else:
            model = op_cases.in_tensorflow(lab, case, framework, test.cell.format).model
        expected = {program.outputs[0]: meaning(*values.values())}
        yield replace(op_cases.bare_trial(case, model, values, expected), deep=True)
