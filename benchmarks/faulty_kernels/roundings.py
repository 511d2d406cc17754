"""The legal ways of rounding a layer's result, under their names in kernel_fault_list.py."""

import numpy as np

from faulty_kernels.layer import Quantised

_TIE = 1e-5  # A true tie may be this far off, after float32 arithmetic.


def half_up(steps):
    return np.floor(steps + 0.5)


def half_away(steps):
    return np.sign(steps) * half_up(np.abs(steps))


def in_bits(multiplier, bits):
    """Round to so many significant bits."""
    fraction, exponent = np.frexp(multiplier)
    return np.ldexp(half_up(fraction * 2.0**bits), exponent - bits)


def _accumulator(layer):
    """The integer sum with its bias. None if there is none, or the bias is not a whole number."""
    if not layer.operands:
        return None
    bias = layer.bias / layer.unit
    whole = np.allclose(bias, np.rint(bias), rtol=2e-7, atol=1e-3)
    return layer.sums + np.rint(bias) if whole else None


def _fixed(layer, bits):
    if (total := _accumulator(layer)) is not None:
        return half_up(total * in_bits(layer.unit / layer.scale, bits - 1))
    x = layer.inputs[0]
    unit = x.scale.item() if isinstance(x, Quantised) and x.scale.size == 1 else 1.0
    return half_up(layer.real / unit * in_bits(unit / layer.scale, bits - 1))


def _twice(layer):
    if (total := _accumulator(layer)) is None:
        return _fixed(layer, 32)
    multiplier = in_bits(layer.unit / layer.scale, 31)
    divisor = 2.0 ** np.maximum(-np.frexp(multiplier)[1], 0)
    return half_away(half_up(total * multiplier * divisor) / divisor)


def _reciprocal(layer):
    reciprocal = np.float32(1) / layer.scale.astype(np.float32)
    if (total := _accumulator(layer)) is None:
        return layer.real.astype(np.float32) * reciprocal
    return total.astype(np.float32) * (layer.unit.astype(np.float32) * reciprocal)


def _kernel(rounded):
    return lambda layer: layer.finish(rounded(layer)) if layer.requantises else None


ROUNDINGS = {
    "half-to-even": _kernel(
        lambda layer: np.where(
            np.abs(layer.steps % 1 - 0.5) < _TIE, np.floor(layer.steps) + 0.5, layer.steps
        )
    ),
    "half-away": _kernel(lambda layer: half_away(layer.steps + _TIE * np.sign(layer.steps))),
    "half-up": _kernel(lambda layer: half_up(layer.steps + _TIE)),
    "fp32-reciprocal": _kernel(_reciprocal),
    "fixed-32": _kernel(lambda layer: _fixed(layer, 32)),
    "double-rounding": _kernel(_twice),
    "fixed-16": _kernel(lambda layer: _fixed(layer, 16)),
}
