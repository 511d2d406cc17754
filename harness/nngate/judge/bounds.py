"""The error bounds for floats. docs/tolerances.md gives the measurements behind them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nngate.cases.built import Trial
from nngate.config.tolerance import Tolerance
from nngate.worker.arithmetic.floats import scale as scale

_SNR_DB = 12


@dataclass(frozen=True)
class Bounds:
    """Allows `atol + rtol·|expected|`. Unless given, `atol` is `floor` × the output's scale.

    In int8 it allows some `steps` instead or, for a deep model, asks for `snr_db`.
    """

    rtol: float = 0.0
    floor: float = 0.0
    atol: float | None = None
    steps: float | None = None
    snr_db: float | None = None
    reason: str | None = None
    # Whether the model is quantised and the toolchain quantises nothing more, such as an output.
    as_given: bool = field(default=False, compare=False)
    stored_as: str = ""  # The coarser type in which the expected values were saved.
    unrounded: "Bounds | None" = None  # For the outputs that no coarse type of the model reaches.
    # Gives, for an output's name, what judges it in place of this row: see limits/.
    refine: Callable[[str], Any] | None = field(default=None, compare=False)

    @property
    def part_ratio(self) -> float:
        """The error that a part of an output may have, as a share of its signal."""
        return float(10 ** (-(self.snr_db or _SNR_DB) / 20))

    def stored_rounding(self, sizes: NDArray[Any]) -> NDArray[Any] | float:
        """The rounding error from saving expected values of these sizes as `stored_as`."""
        if not self.stored_as:
            return 0.0
        kind = np.finfo(self.stored_as)
        return np.asarray((sizes * float(kind.eps) + float(kind.smallest_subnormal)) / 2)

    def absolute(self, expected: NDArray[Any]) -> float:
        if self.atol is not None:
            return self.atol
        return self.floor * scale(expected) if self.steps is None else self.steps * step(expected)


# From the most exact to the least.
TABLE = {
    "fp32": Bounds(rtol=1e-4, floor=1e-4),
    "fp16": Bounds(rtol=1e-2, floor=2e-2),
    "bf16": Bounds(rtol=4e-2, floor=8e-2),
    "int8": Bounds(steps=24, snr_db=_SNR_DB),
}
_ROW_OF_TYPE = {"float16": "fp16", "bfloat16": "bf16"}


def bounds_for(precision: str, trial: Trial, overrides: Iterable[Tolerance] = ()) -> Bounds:
    """Bounds for the coarser of the run's precision and the model's types. Last override wins."""
    model, overrides = trial.model, list(overrides)
    rows = [
        precision,
        *filter(None, map(_ROW_OF_TYPE.get, model.types)),
        *["int8"] * model.quantised,
    ]
    coarsest = _overridden(max(rows, key=list(TABLE).index), trial, overrides)
    if model.quantised and precision != "int8":
        coarsest = replace(coarsest, as_given=True)
    unrounded = [port.unrounded for port in model.outputs]
    if not any(unrounded):
        return coarsest
    own = _overridden(precision, trial, overrides)
    return own if all(unrounded) else replace(coarsest, unrounded=own)


def _overridden(row: str, trial: Trial, overrides: Iterable[Tolerance]) -> Bounds:
    bounds = replace(TABLE[row], stored_as=trial.stored_as) if trial.stored_as else TABLE[row]
    quantised = bounds.steps is not None
    bounds = replace(bounds, snr_db=None) if quantised and not trial.deep else bounds
    for override in overrides:
        given = override.model_dump(
            include={"rtol", "atol", *["steps", "snr_db"] * quantised}, exclude_none=True
        )
        if given:  # A bound for each value replaces the signal-to-noise bound.
            given.setdefault("snr_db", None)
            bounds = replace(bounds, **given, reason=override.reason)
    return bounds


def step(expected: NDArray[Any]) -> float:
    """One of the 255 steps that int8 has for an output's range, which always takes in zero."""
    finite = expected[np.isfinite(expected)]
    return float(finite.max(initial=0) - finite.min(initial=0)) / 255
