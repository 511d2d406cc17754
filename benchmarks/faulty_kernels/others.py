"""The faults of ONNX kernels other than convolutions and matrix products."""

from dataclasses import replace

import ml_dtypes
import numpy as np

from faulty_kernels.layer import NO_LIMITS, Quantised, real_of
from faulty_kernels.products import (
    border,
    down,
    fault,
    padded_with,
    requantises,
    tail,
    to_a_byte,
    truncated,
)

_MOVES = (
    *("Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Slice", "Gather", "Expand"),
    *("Tile", "DepthToSpace", "SpaceToDepth", "MaxPool"),
)
_TABLES = ("Sigmoid", "Tanh", "LeakyRelu", "HardSwish", "HardSigmoid", "Elu", "Gelu", "Erf", "Exp")


def _per_tensor(layer):
    return requantises(layer) and layer.inputs[0].scale.size == layer.out.scale.size == 1


def _two_inputs(layer):
    return _per_tensor(layer) and isinstance(layer.inputs[1], Quantised)


def _one_byte(layer):
    return _per_tensor(layer) and layer.inputs[0].grid.bits == 8


def _with_codes(layer, codes, position=0):
    return layer.given(position, replace(layer.inputs[position], codes=codes)).result


def _with_each_input(layer, change):
    """Apply `change` to the quantised inputs. It returns None to leave one alone."""
    new = [change(x) if isinstance(x, Quantised) else None for x in layer.inputs]
    if all(x is None for x in new):
        return None
    inputs = tuple(old if x is None else x for x, old in zip(new, layer.inputs, strict=True))
    return replace(layer, inputs=inputs).result


def _has_relu(layer):
    return layer.requantises and layer.limits == (0, np.inf)


@fault(needs=_has_relu)
def relu_at_code_0(layer):
    codes = replace(layer, limits=NO_LIMITS).result
    return np.maximum(codes.astype(np.int64), 0).astype(codes.dtype)


@fault(needs=lambda layer: layer.requantises and layer.limits[1] < np.inf)
def clip_top_one_low(layer):
    return layer.finish(np.minimum(layer.steps, np.rint(layer.limits[1] / layer.scale) - 1))


@fault("Add", needs=_two_inputs)
def add_rounds_each_input(layer):
    a, b = layer.inputs
    if np.array_equal(a.grid.scale, b.grid.scale):
        return None
    return layer.finish(np.rint(real_of(a) / layer.scale) + np.rint(real_of(b) / layer.scale))


@fault("Add", needs=_two_inputs)
def add_tail_rounds_down(layer):
    steps = layer.steps
    last = tail(steps.size, 16).reshape(steps.shape)
    return layer.finish(np.where(last, down(steps), steps)) if last.any() else None


@fault("Add", needs=_two_inputs)
def add_broadcast_rescaled(layer):
    small, large = sorted(layer.inputs, key=lambda x: x.codes.size)
    if small.codes.size == large.codes.size:
        return None
    return layer.result_of(real_of(large) + np.rint(real_of(small) / large.scale) * large.scale)


@fault("Sub", needs=_two_inputs)
def sub_negation_saturates(layer):
    b = layer.inputs[1]
    low, high = b.grid.ends
    return _with_codes(layer, np.maximum(b.codes, -high), 1) if low else None


@fault("Mul", needs=_two_inputs)
def mul_no_zero_point(layer):
    return replace(layer, out=replace(layer.out, zero=None)).result


@fault("Mul", needs=lambda layer: _two_inputs(layer) and _one_byte(layer))
def mul_product_in_16_bits(layer):
    a, b = layer.inputs
    product = a.centred * b.centred
    excess = product - np.clip(product, -(2**15), 2**15 - 1)
    return layer.result_of(layer.real - excess * a.scale * b.scale)


@fault("AveragePool", needs=_per_tensor)
def average_pool_sign(layer):
    zero = layer.out.zeros(())
    codes = layer.steps + zero
    return layer.finish(np.where(codes < 0, truncated(codes + 0.5) - zero, layer.steps))


@fault("AveragePool", needs=requantises)
def average_pool_counts_padding(layer):
    given = layer.attributes
    if given.get("count_include_pad") or not border(layer, given["kernel_shape"]).any():
        return None
    return replace(layer, attributes={**given, "count_include_pad": 1}).result


@fault("GlobalAveragePool", needs=to_a_byte)
def global_pool_short_reciprocal(layer):
    count = layer.inputs[0].codes.size // layer.real.size
    return layer.finish(layer.steps * (count * (1024 // count) / 1024))


@fault("MaxPool", needs=_per_tensor)
def max_pool_pads_with_zero(layer):
    return padded_with(layer, layer.attributes["kernel_shape"], layer.inputs[0].zero.item())


@fault("ReduceMean", needs=_per_tensor)
def mean_rounds_before_rescaling(layer):
    scale = layer.inputs[0].scale.item()
    if scale == layer.scale.item():
        return None
    return layer.result_of(np.rint(layer.real / scale) * scale)


@fault("Concat", needs=_per_tensor)
def concat_rescale_truncates(layer):
    # An input with the output's scale is a whole number of steps, which truncation leaves alone.
    return layer.finish(truncated(layer.steps))


@fault("Pad", needs=_per_tensor)
def pad_with_code_0(layer):
    x, given = layer.inputs[0], layer.attributes
    value = given.get("value", 0) if layer.input(2) is None else real_of(layer.inputs[2])
    if given.get("mode", "constant") != "constant" or value:
        return None
    inside = layer.given(0, replace(x, codes=x.zero + np.ones_like(x.codes))).real != 0
    return layer.result_of(np.where(inside, layer.real, -x.zero * x.scale))


@fault("Resize", needs=requantises)
def resize_rounds_down(layer):
    return layer.finish(down(layer.steps)) if layer.attributes.get("mode") == "linear" else None


@fault("Sigmoid", "Tanh", needs=_one_byte)
def table_of_128(layer):
    return _with_codes(layer, layer.inputs[0].codes & ~1)


@fault(*_TABLES, needs=_one_byte)
def table_last_entry(layer):
    x = layer.inputs[0]
    return _with_codes(layer, np.minimum(x.codes, x.grid.ends[1] - 1))


@fault("LeakyRelu", needs=to_a_byte)
def leaky_relu_short_slope(layer):
    alpha = int(layer.attributes.get("alpha", 0.01) * 128) / 128
    return replace(layer, attributes={"alpha": alpha}).result


@fault("HardSwish", needs=to_a_byte)
def hard_swish_sixth(layer):
    x = real_of(layer.inputs[0])
    return layer.result_of(x * np.clip(x + 3, 0, 6) * 21 / 128)


@fault("Softmax", needs=to_a_byte)
def softmax_cuts_off_early(layer):
    shares = layer.real
    axis = layer.attributes.get("axis", -1 if layer.opset >= 13 else 1) % shares.ndim
    axes = axis if layer.opset >= 13 else tuple(range(axis, shares.ndim))
    kept = np.where(shares < shares.max(axes, keepdims=True) * np.exp(-5), 0, shares)
    if np.array_equal(kept, shares):
        return None
    return layer.result_of(kept / kept.sum(axes, keepdims=True))


def _quantises(layer):
    return layer.requantises and not isinstance(layer.inputs[0], Quantised)


@fault("Identity", needs=_quantises)
def quantise_to_minus_127(layer):
    return np.maximum(layer.result, -127) if layer.out.dtype == np.int8 else None


@fault("Identity", needs=lambda layer: _quantises(layer) and layer.out.bits == 8)
def quantise_wraps_far_out(layer):
    steps = np.clip(np.rint(np.nan_to_num(layer.steps)), -(2**31), 2**31 - 1)
    return layer.finish((steps + 2**15) % 2**16 - 2**15)


@fault()
def absent_zero_point_128(layer):
    def lacks_one(grid):
        return grid is not None and grid.zero is None and grid.dtype == np.uint8

    def guessed(x):
        return x.on(zero=np.uint8(128)) if lacks_one(x.grid) else None

    if not lacks_one(layer.out):
        return _with_each_input(layer, guessed)
    layer = replace(layer, out=replace(layer.out, zero=np.uint8(128)))
    result = _with_each_input(layer, guessed)
    return layer.result if result is None else result


@fault("DequantizeLinear", needs=lambda layer: layer.inputs[0].grid.bits == 8)
def dequantise_scale_in_bf16(layer):
    scale = layer.inputs[0].grid.scale
    short = scale.astype(ml_dtypes.bfloat16).astype(scale.dtype)
    return layer.given(0, layer.inputs[0].on(scale=short)).result


@fault("Identity", needs=requantises)
def requantise_adds_half(layer):
    if np.array_equal(layer.inputs[0].grid.scale, layer.out.scale):
        return None  # That needs no multiplier.
    return layer.finish(np.trunc(layer.steps + 0.5))


@fault("DynamicQuantizeLinear")
def dynamic_range_without_0(layer):
    return layer.quantised(holds_zero=False)


@fault("DynamicQuantizeLinear")
def dynamic_zero_point_truncated(layer):
    return layer.quantised(rounded=np.trunc)


@fault()
def int4_last_nibble(layer):
    def cut(x):
        if x.grid.bits != 4 or x.codes.size % 2 == 0:
            return None
        codes = x.codes.copy()
        codes.flat[-1] = 0
        return replace(x, codes=codes)

    return _with_each_input(layer, cut)


@fault()
def partial_block_scale(layer):
    def stale(x):
        grid = x.grid
        if not grid.block or not tail(x.shape[grid.axis], grid.block).any():
            return None
        count = grid.scale.shape[grid.axis]
        return x.on(scale=grid.scale.take(np.minimum(np.arange(count), count - 2), grid.axis))

    return _with_each_input(layer, stale)


@fault("MatMul", needs=lambda layer: layer.written_as == "MatMulNBits")
def nbits_odd_blocks(layer):
    w = layer.inputs[1]
    blocks, columns = w.grid.zero.shape
    if layer.attributes["bits"] != 4 or blocks % 2 == 0 or not layer.attributes["has_zero_points"]:
        return None
    stored = np.pad(w.grid.zero.T, [(0, 0), (0, 1)]).ravel()
    return layer.given(1, w.on(zero=stored[: blocks * columns].reshape(columns, blocks).T)).result


@fault(needs=lambda layer: requantises(layer) and layer.out.bits == 16, name="16-bit-through-fp16")
def through_fp16(layer):
    return layer.result_of(layer.real.astype(np.float16).astype(np.float64))


@fault(needs=lambda layer: layer.op != "DequantizeLinear")
def inner_pair_dropped(layer):
    def unrounded(x):
        before = x.source
        if before is None or not any(isinstance(each, Quantised) for each in before.inputs):
            return None
        if before.real.shape != x.shape or not np.array_equal(before.out.scale, x.grid.scale):
            return None
        return np.clip(before.real, *before.limits).astype(x.grid.scale.dtype)

    return _with_each_input(layer, unrounded)


@fault(*_MOVES, needs=_per_tensor)
def near_scales_merged(layer):
    x = layer.inputs[0]
    if 0 < abs(x.scale.item() / layer.scale.item() - 1) < 0.05:
        return layer.given(0, x.on(scale=layer.out.scale)).result
    return None


@fault(needs=_has_relu)
def relu_dropped(layer):
    return replace(layer, limits=NO_LIMITS).result
