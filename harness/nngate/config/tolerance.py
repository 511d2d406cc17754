"""An override of the default tolerances."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from nngate.config.globs import matches
from nngate.config.schema import OneOrMore, Table

_Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Tolerance(Table):
    """Allow `atol + rtol·|expected|` or, in int8, so many `steps` or so low an `snr_db`.

    A bound that is left out keeps the table's value.
    It applies to every case, toolchain and precision, unless those fields narrow it.
    """

    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    rtol: Annotated[float, Field(ge=0, lt=1)] | None = None
    atol: _Bound | None = None
    steps: _Bound | None = None
    snr_db: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    case: OneOrMore[str] = ()
    toolchain: OneOrMore[str] = ()
    precision: OneOrMore[str] = ()

    @model_validator(mode="after")
    def _has_a_bound(self) -> Self:
        if (self.rtol, self.atol, self.steps, self.snr_db) == (None,) * 4:
            raise ValueError("a tolerance needs rtol, atol, steps or snr_db")
        return self

    def applies(self, case: str, toolchain: str, precision: str) -> bool:
        return (
            any(matches(case, glob) for glob in self.case or ("*",))
            and toolchain in (map(str.lower, self.toolchain) if self.toolchain else (toolchain,))
            and precision in (map(str.lower, self.precision) if self.precision else (precision,))
        )
