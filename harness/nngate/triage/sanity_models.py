"""Tiny models that tell a faulty model from a set-up in which every model fails."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from nngate.cases.built import Trial
from nngate.cases.case import OpCase
from nngate.cases.forms import OLDEST_OPSET
from nngate.cases.program import Program
from nngate.data import normal
from nngate.frameworks.base import Framework
from nngate.kinds.op.trials import bare_trial
from nngate.resources.scratch import Scratch

_MEANINGS: tuple[Callable[..., Any], ...] = (lambda x: np.maximum(x, 0), np.tanh)


def trials(
    framework: Framework, scratch: Scratch, format: str, opset: int | None
) -> Iterator[Trial]:
    """A lone Relu and a lone Tanh. There are two, since either may be the operator at fault."""
    opset = opset if opset and opset >= OLDEST_OPSET else None
    for number, operator in enumerate(framework.relu_and_tanh):
        program = Program.of([operator(normal(1, 8, 8, 8))])
        case = OpCase(id=f"control/{number}", suite="control", program=program)
        values = program.draw(case.id)
        model = framework.build_program(case, format, opset, values, scratch.new_folder()).model
        expected = {program.outputs[0]: _MEANINGS[number](*values.values())}
        yield replace(bare_trial(case, model, values, expected), deep=True)
