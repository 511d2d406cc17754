"""The faults: from the operator schemas, and from the kinds of bug that runtimes have.

None knows of a case.
"""

from functools import partial

import onnx
from fault_rewrites import (
    Fault,
    absorbs_pad,
    after,
    as_a_bias,
    as_relu6,
    cancels_transposes,
    cast_rounds,
    clamps_indices,
    divide_floors,
    drop_last,
    ignore_attribute,
    ignore_input,
    in_fp16,
    misread,
    nudge,
    overflows,
    repeat_first_item,
    saturates,
    shift_border,
    sinks_transpose,
    skips,
    starts_at_zero,
    swap_border,
    through_floats,
)

# What the specification gives no effect on a value at inference, or lets a runtime infer.
IDLE = {
    *(
        "seed",
        "hidden_size",
        "stash_type",
        "chunk_size",
        "locale",
        "softmax_precision",
        "precision",
    ),
    *("Conv.kernel_shape", "ConvInteger.kernel_shape", "ConvTranspose.kernel_shape"),
    *("DeformConv.kernel_shape", "QLinearConv.kernel_shape", "TopK.sorted", "Dropout.ratio"),
    "consumed_inputs",
}
# No answer of onnxruntime's depends on these, or none may be judged.
OUT_OF_REACH = {
    **{f"{op}.layout": "it refuses the other value" for op in ("RNN", "GRU", "LSTM")},
    "CastLike.round_mode": "the unbroken runtime ignores it too",
    "Upsample.mode": "the specification leaves the other mode undefined",
}
NEWEST_OPSET = 28  # That onnxruntime takes.
MISREADINGS = [
    *(
        (op, "auto_pad", "SAME_LOWER", "SAME_UPPER")
        for op in (
            "Conv",
            "ConvTranspose",
            "MaxPool",
            "AveragePool",
            "LpPool",
            "ConvInteger",
            "QLinearConv",
        )
    ),
    *(
        ("Resize", "coordinate_transformation_mode", mode, "half_pixel")
        for mode in (
            "asymmetric",
            "align_corners",
            "pytorch_half_pixel",
            "half_pixel_symmetric",
            "tf_half_pixel_for_nn",
        )
    ),
    *(
        ("Resize", "nearest_mode", mode, "round_prefer_floor")
        for mode in ("round_prefer_ceil", "floor", "ceil")
    ),
    ("Resize", "nearest_mode", "round_prefer_floor", "round_prefer_ceil"),
    ("Resize", "mode", "cubic", "linear"),
    *(
        ("Pad", "mode", mode, other)
        for mode, other in (("reflect", "edge"), ("edge", "constant"), ("wrap", "reflect"))
    ),
    *(
        ("GridSample", "padding_mode", mode, other)
        for mode, other in (("border", "zeros"), ("reflection", "border"))
    ),
    *(
        (op, "reduction", mode, "none")
        for op in ("ScatterElements", "ScatterND")
        for mode in ("add", "mul", "max", "min")
    ),
    *((op, "direction", "reverse", "forward") for op in ("RNN", "GRU", "LSTM")),
    *((op, "select_last_index", value, 1 - value) for op in ("ArgMax", "ArgMin") for value in (0,)),
]
WINDOWS = ("Conv", "ConvTranspose", "MaxPool", "AveragePool", "LpPool")
BY_CHANNEL = (
    *WINDOWS[:4],
    *(
        "GlobalAveragePool",
        "GlobalMaxPool",
        "BatchNormalization",
        "InstanceNormalization",
        "Resize",
    ),
    *("Add", "Sub", "Mul", "Div", "Relu", "LeakyRelu", "PRelu", "Clip", "Sigmoid", "Tanh"),
    *(
        "HardSwish",
        "Softmax",
        "Concat",
        "Split",
        "Slice",
        "Pad",
        "Transpose",
        "ReduceMean",
        "Gather",
    ),
)
BY_FEATURE = ("MatMul", "Gemm", "LayerNormalization", "Softmax", "Gelu", "Erf")
ARITHMETIC = (*BY_CHANNEL[:20], *BY_FEATURE, "Exp", "Log", "Sqrt", "Pow", "ReduceMean", "ReduceSum")


def from_schemas():
    every = [
        s
        for s in onnx.defs.get_all_schemas_with_history()
        if not s.domain and not s.deprecated and s.since_version <= NEWEST_OPSET
    ]
    newest_old = {
        s.name: s.since_version
        for s in sorted(every, key=lambda s: s.since_version)
        if s.since_version <= 7
    }
    for schema in (s for s in every if s.since_version >= newest_old.get(s.name, 0)):
        op = schema.name
        for name, attribute in schema.attributes.items():
            if not attribute.required and not {*IDLE, *OUT_OF_REACH} & {name, f"{op}.{name}"}:
                yield Fault(
                    "an attribute ignored", op, f"ignores {name}", partial(ignore_attribute, name)
                )
        for slot in schema.inputs:
            if slot.option.name == "Optional" and f"{op}.{slot.name}" not in IDLE:
                yield Fault(
                    "an input ignored",
                    op,
                    f"ignores the input {slot.name}",
                    partial(ignore_input, slot.name),
                )


def by_kind():
    def each(kind, ops, what, plant):
        return [Fault(kind, op, what, plant) for op in dict.fromkeys(ops)]

    for op, name, value, other in MISREADINGS:
        yield Fault(
            "a mode misread",
            op,
            f"takes {name}={value} for {other}",
            partial(misread, name, value, other),
        )
    for axis, side in enumerate(("rows", "columns")):
        yield from each(
            "a border off", WINDOWS, f"pads its {side} one off", partial(shift_border, axis)
        )
    yield from each("a border off", WINDOWS, "swaps the two sides' pads", swap_border)
    for block in (8, 16, 32):
        what = f"drops the last channel past a multiple of {block}"
        yield from each("a last channel dropped", BY_CHANNEL, what, partial(drop_last, 1, block))
        yield from each(
            "a last channel dropped",
            BY_FEATURE,
            what.replace("channel", "feature"),
            partial(drop_last, -1, block),
        )
    yield from each(
        "a batch item lost",
        (*BY_CHANNEL, "MatMul", "LayerNormalization", "DepthToSpace"),
        "repeats the first item",
        repeat_first_item,
    )
    yield from each("fp16 inside fp32", ARITHMETIC, "computes in fp16", in_fp16)
    yield from each(
        "a wrong rounding",
        ("Round", "QuantizeLinear", "DynamicQuantizeLinear"),
        "rounds halves away from zero",
        partial(nudge, 1e-4),
    )
    yield from each("a wrong rounding", ["Cast"], "rounds where it should truncate", cast_rounds)
    yield from each("a wrong rounding", ["Div"], "floors where it should truncate", divide_floors)
    yield from each(
        "a range lost",
        (
            "Add",
            "Sub",
            "Mul",
            "Div",
            "Mod",
            "Max",
            "Min",
            "Equal",
            "Less",
            "Greater",
            "ReduceSum",
            "ReduceMax",
            "MatMul",
            "Abs",
            "Neg",
        ),
        "holds integers in float32",
        through_floats,
    )
    yield from each("a range lost", ("Add", "Sub", "Mul"), "saturates uint8", saturates)
    yield from each(
        "a range lost",
        ("MaxPool", "GlobalMaxPool", "ReduceMax"),
        "starts from zero",
        starts_at_zero,
    )
    yield from each(
        "a range lost",
        ("Softmax", "LogSoftmax", "ReduceLogSumExp", "Softplus", "Mish"),
        "lets exp overflow",
        overflows,
    )
    yield from each(
        "a range lost",
        ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND"),
        "takes negative indices for 0",
        clamps_indices,
    )
    fusion = "a wrong fusion"
    yield from each(fusion, ("MaxPool", "AveragePool", "Conv"), "absorbs any Pad", absorbs_pad)
    yield from each(fusion, ["Cast"], "skips an earlier Cast", partial(skips, "Cast"))
    yield from each(fusion, ["Clip"], "skips an earlier Relu", partial(skips, "Relu"))
    yield from each(fusion, ["QuantizeLinear"], "skips an earlier Relu", partial(skips, "Relu"))
    yield from each(fusion, ["Reshape"], "skips an earlier Transpose", partial(skips, "Transpose"))
    yield from each(fusion, ["Transpose"], "cancels any earlier Transpose", cancels_transposes)
    yield from each(
        fusion,
        ("Softmax", "CumSum", "Tile"),
        "keeps its axis as a Transpose sinks",
        sinks_transpose,
    )
    yield from each(
        fusion,
        ("Add", "Mul", "PRelu"),
        "takes any vector after Conv as per channel",
        partial(after, "Conv", as_a_bias),
    )
    yield from each(fusion, ["Clip"], "becomes Relu6 after Conv", partial(after, "Conv", as_relu6))
    for op, name in (
        ("BatchNormalization", "epsilon"),
        ("LeakyRelu", "alpha"),
        ("HardSigmoid", "beta"),
    ):
        for earlier in ("Conv", "Gemm"):
            yield from each(
                fusion,
                [op],
                f"loses {name} after {earlier}",
                partial(after, earlier, partial(ignore_attribute, name)),
            )


FAULTS = {fault.name: fault for fault in (*from_schemas(), *by_kind())}
