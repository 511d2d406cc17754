"""The means to write a faulty ONNX kernel, and the faults of convolutions and matrix products.

A kernel takes a Layer. It returns the wrong result, or None if the layer does not meet its
condition. It has the name of its fault in kernel_fault_list.py.
"""

from dataclasses import replace

import numpy as np

from faulty_kernels.layer import CONVOLUTIONS, PRODUCTS, Quantised
from faulty_kernels.roundings import in_bits

KERNELS = {}
_WHOLE = 0.01  # Float32 arithmetic may leave a whole number of steps this far off.


def fault(*ops, needs=lambda layer: True, name=""):
    def register(plant):
        KERNELS[name or plant.__name__.replace("_", "-")] = lambda layer: (
            plant(layer) if (not ops or layer.op in ops) and needs(layer) else None
        )

    return register


def sums_integers(layer):
    return layer.operands is not None


def requantises_a_sum(layer):
    return layer.requantises and sums_integers(layer)


def requantises(layer):
    return layer.requantises and isinstance(layer.inputs[0], Quantised)


def to_a_byte(layer):
    """For a fault of precision, which a 16-bit result would make 256 times as easy to see."""
    return requantises(layer) and layer.out.bits == 8


def down(steps):
    return np.floor(steps + _WHOLE)


def truncated(steps):
    return np.sign(steps) * down(np.abs(steps))


def tail(count, width):
    """Mark the items after the last whole vector. There are none if no vector is whole."""
    return (np.arange(count) >= count - count % width) & (count > width)


def with_sums(layer, sums):
    return layer.result_of(sums * layer.unit + layer.bias)


def _with_scales_of(layer, channels):
    """Give each output channel the multiplier of another."""
    return layer.result_of(layer.real / layer.unit * layer.unit[channels])


def _is_8_bit(layer):
    return sums_integers(layer) and all(x.grid.bits == 8 for x in layer.inputs[:2])


def border(layer, kernel):
    """The padding before and after each spatial axis."""
    sides, given = np.array(layer.inputs[0].shape[2:]), layer.attributes
    mode = given.get("auto_pad", "NOTSET")
    if not mode.startswith("SAME"):
        return np.reshape(given.get("pads", [0] * 2 * len(sides)), (2, -1)).T
    strides = np.array(given.get("strides", 1))
    reach = (np.array(kernel) - 1) * given.get("dilations", 1) + 1
    total = np.maximum((-(-sides // strides) - 1) * strides + reach - sides, 0)
    before = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return np.stack([before, total - before], 1)


def padded_with(layer, kernel, code):
    x, pads = layer.inputs[0], border(layer, kernel)
    if not pads.any() or x.grid.scale.size > 1:
        return None
    codes = np.pad(x.codes, [(0, 0), (0, 0), *pads], constant_values=code)
    kept = {k: v for k, v in layer.attributes.items() if k not in ("pads", "auto_pad")}
    changed = replace(layer.given(0, replace(x, codes=codes)), attributes=kept)
    # With ceil_mode, a window may start in explicit padding but not in implicit padding.
    return layer.result_of(changed.real[tuple(map(slice, layer.real.shape))])


@fault("Conv", needs=requantises_a_sum)
def conv_truncates(layer):
    return layer.finish(truncated(layer.steps))


@fault("Conv", needs=requantises_a_sum)
def conv_tail_rounds_down(layer):
    steps, last = layer.steps, tail(layer.real.shape[1], 8)
    steps[:, last] = down(steps[:, last])
    return layer.finish(steps) if last.any() else None


@fault("Conv", needs=requantises_a_sum)
def conv_tail_scale(layer):
    count = len(layer.unit)
    if tail(count, 16).any():
        return _with_scales_of(layer, np.minimum(np.arange(count), count - count % 16 - 1))
    return None


@fault("Conv", needs=lambda layer: requantises_a_sum(layer) and to_a_byte(layer))
def conv_short_multiplier(layer):
    return layer.finish(layer.real / layer.unit * in_bits(layer.unit / layer.scale, 7))


@fault("Conv", needs=sums_integers)
def conv_pads_with_code_0(layer):
    x, w = layer.inputs[:2]
    return padded_with(layer, w.shape[2:], 0) if x.zero.any() else None


def _has_bias(layer):
    return requantises_a_sum(layer) and isinstance(layer.input(2), Quantised)


@fault("Conv", needs=_has_bias)
def conv_bias_in_16_bits(layer):
    bias = layer.inputs[2]
    return layer.given(2, replace(bias, codes=np.clip(bias.codes, -(2**15), 2**15 - 1))).result


@fault("Conv", needs=_has_bias)
def conv_bias_rounded_apart(layer):
    return layer.finish(layer.sums * layer.unit / layer.scale + np.rint(layer.bias / layer.scale))


@fault("Conv", needs=_is_8_bit)
def conv_weight_minus_128(layer):
    w = layer.inputs[1]
    return layer.given(1, replace(w, codes=np.maximum(w.codes, -127))).result


@fault("Conv", needs=requantises_a_sum)
def grouped_conv_scales(layer):
    count, groups = len(layer.unit), layer.attributes.get("group", 1)
    if count > 1 and groups > 1 and layer.inputs[1].shape[1] > 1:  # Depthwise has its own kernel.
        return _with_scales_of(layer, np.arange(count) % (count // groups))
    return None


@fault("Conv", needs=_has_bias)
def depthwise_bias_index(layer):
    _, w, bias = layer.inputs
    count, groups = w.shape[0], layer.attributes.get("group", 1)
    if w.shape[1] > 1 or not 1 < groups < count:
        return None
    codes = bias.codes[np.arange(count) // (count // groups)]
    return layer.given(2, replace(bias, codes=codes)).result


@fault("ConvTranspose", needs=requantises_a_sum)
def conv_transpose_rounds_rows(layer):
    w = layer.inputs[1]
    rows = np.indices(w.shape)[2]
    steps = layer.bias / layer.scale
    for row in range(w.shape[2]):
        part = layer.given(1, replace(w, codes=np.where(rows == row, w.codes, w.zero)))
        more = part.sums * layer.unit / layer.scale
        steps = np.rint(steps + more)
    return layer.finish(steps)


@fault(*PRODUCTS, needs=requantises_a_sum)
def matmul_rounds_down(layer):
    return layer.finish(down(layer.steps))


@fault(*PRODUCTS, needs=_is_8_bit)
def matmul_pairs_saturate(layer):
    x, w = layer.inputs[:2]
    if (x.grid.dtype, w.grid.dtype) != (np.uint8, np.int8):
        return None
    a, b = layer.turned(x.codes, w.codes)
    sums = layer.sums
    for k in range(0, a.shape[-1] - 1, 2):
        pair = a[..., k : k + 2] @ b[..., k : k + 2, :]
        sums = sums + np.clip(pair, -(2**15), 2**15 - 1) - pair
    return with_sums(layer, sums)


@fault(*PRODUCTS, needs=requantises_a_sum)
def matmul_long_sum_in_parts(layer):
    a, b, unit = layer.operands
    if a.shape[-1] <= 256:
        return None
    steps = layer.bias / layer.scale
    for k in range(0, a.shape[-1], 256):
        steps = np.rint(steps + a[..., k : k + 256] @ b[..., k : k + 256, :] * unit / layer.scale)
    return layer.finish(steps)


@fault(*PRODUCTS, needs=sums_integers)
def matmul_tail_term_lost(layer):
    a, b, _ = layer.operands
    if a.shape[-1] > 64 and a.shape[-1] % 2:
        return with_sums(layer, layer.sums - a[..., -1:] @ b[..., -1:, :])
    return None


@fault(*PRODUCTS, needs=sums_integers)
def matmul_first_zero_point(layer):
    w = layer.inputs[1]
    return layer.given(1, w.on(zero=w.zero.ravel()[0])).result if w.zero.size > 1 else None


@fault("MatMul", needs=lambda layer: sums_integers(layer) and layer.written_as == "MatMulInteger")
def matmul_integer_correction(layer):
    x, w = layer.inputs
    return with_sums(layer, layer.sums - x.zero * w.zero)


@fault(*CONVOLUTIONS, *PRODUCTS, needs=_is_8_bit)
def sum_in_24_bits(layer):
    return with_sums(layer, np.clip(layer.sums, -(2**23), 2**23 - 1))


@fault("Gemm", needs=sums_integers)
def gemm_alpha_scales_bias(layer):
    alpha = layer.attributes.get("alpha", 1.0)
    # QGemm is defined to do so.
    if alpha == 1 or layer.input(2) is None or layer.written_as:
        return None
    return layer.result_of(layer.sums * layer.unit + alpha * layer.bias)
