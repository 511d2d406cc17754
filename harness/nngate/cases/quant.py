"""Declares the cases of the `quant` suite: graphs that are already quantised."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from nngate.cache import digest
from nngate.cases.case import Case
from nngate.cases.declare import add_case
from nngate.cases.expression import Operator
from nngate.cases.program import Program
from nngate.config.tolerance import Tolerance
from nngate.errors import unknown
from nngate.formats.base import Format
from nngate.formats.registry import FORMATS

SUITE = "quant"
_TYPES = ("int4", "uint4", "int8", "uint8", "int16", "uint16", "int32", "int64")
_STORED = ("codes", "rounded", "floats")


@dataclass(frozen=True, kw_only=True, eq=False)
class QuantCase(Case):
    kind = "quant"

    format: Format
    program: Program
    opset: int | None

    @property
    def file_format(self) -> Format:
        return self.format

    @cached_property
    def definition(self) -> str:
        constants = [data.constant for data in self.program.data.values()]
        described = [*self.program.description(), constants, self.program.outputs]
        return digest(self.id, described, self.opset)


def quant_case(
    name: str,
    *results: Any,
    format: str,
    opset: int | None = None,
    suite: str = SUITE,
    tier: str = "smoke",
    tolerances: Sequence[Tolerance] = (),
) -> None:
    """Declare the case `suite/format/name`, whose outputs are `results`."""
    formats = [each.name for each in FORMATS.values() if each.computed_as == each.name]
    if format not in formats:
        raise ValueError(unknown("format", format, formats))
    add_case(
        QuantCase(
            id=f"{suite}/{format}/{name}",
            suite=suite,
            tier=tier,
            tolerances=(*tolerances,),
            format=FORMATS[format],
            program=Program.of(results, FORMATS[format].reader),
            opset=opset or FORMATS[format].default_opset,
        )
    )


def quantised(
    x: Any,
    dtype: str = "int8",
    *,
    zero: int | Literal["absent"] | None = None,
    scale: float | None = None,
    axis: int | None = None,
    block: int | None = None,
    bits: int | None = None,
    stretch: float = 1.0,
    like: Any = None,
    bias_of: Sequence[Any] | None = None,
    stored: Literal["codes", "rounded", "floats"] | None = None,
) -> Any:
    """`x` on a grid that fits its values. docs/cases.md describes the arguments."""
    stored = stored or ("codes" if getattr(x, "constant", False) else "rounded")
    for what, value, known in (("type", dtype, _TYPES), ("way to store", stored, _STORED)):
        if value not in known:
            raise ValueError(unknown(what, value, known))
    layout = {"axis": axis, "block": block, "bits": bits, "stretch": stretch, "stored": stored}
    grid = {"dtype": dtype, "zero": zero, "scale": scale, "like": like, "bias_of": bias_of}
    asked: dict[str, Any] = {**grid, **layout}
    return Operator("", "quantised")(x, **asked)


def parts_of(x: Any) -> Any:
    """The codes, scale and zero point of a quantised tensor, for ONNX's integer operators."""
    return Operator("", "parts")(x, outputs=3)
