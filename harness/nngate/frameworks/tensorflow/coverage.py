"""Counts the TensorFlow functions and TFLite operators that the op cases reach."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from nngate import cache
from nngate.cases.built import Model
from nngate.cases.case import OpCase
from nngate.config.tools import Tool
from nngate.errors import Invalid, one_line
from nngate.frameworks.base import Coverage


@dataclass(frozen=True)
class TensorFlowCoverage(Coverage):
    cases: int
    functions: list[str]
    keras_layers: list[str]
    tflite_builtins: list[str]
    not_converted: dict[str, str]

    def lines(self) -> Iterator[str]:
        yield f"{self.framework}: {self.cases} op cases and patterns"
        yield f"  functions: {len(self.functions)}; Keras layers: {len(self.keras_layers)}"
        yield f"  TFLite builtin operators in the converted files: {len(self.tflite_builtins)}"
        yield from textwrap.wrap(
            " ".join(self.tflite_builtins), 100, initial_indent="    ", subsequent_indent="    "
        )
        yield from (
            f"  not converted: {name}: {one_line(why, 120)}"
            for name, why in self.not_converted.items()
        )


def count(
    framework: Tool, cases: Sequence[OpCase], as_tflite: Callable[[OpCase], Model]
) -> TensorFlowCoverage:
    own = [case for case in cases if case.is_for(framework.version or "0")]
    builtins: set[str] = set()
    refused = {}
    if own:
        cache.progress(f"converting {len(own)} cases with {framework.label}, unless cached")
    for case in own:
        try:
            ops = as_tflite(case).ops
        except Invalid as error:
            refused[case.id] = str(error)
        else:
            builtins |= {op for op in ops if op.isupper()}  # Custom and Flex ops are in mixed case.
    operators = sorted({case.operator for case in own})
    return TensorFlowCoverage(
        framework.label,
        len(own),
        [name for name in operators if name.startswith("tf.")],
        [name for name in operators if name.startswith("keras.")],
        sorted(builtins),
        refused,
    )
