"""ONNX's operators as ATen's."""

from functools import reduce
from typing import Any

from nngate.cases.expression import aten_ops as aten
from nngate.frameworks.spelling import Node, Spelling, Writer, applied, data, folded, need


def _reduction(function: Any, *before: int) -> Writer:
    return lambda node: function(node.x, *before, node.axes(), bool(node.get("keepdims", 1)))


def _gemm(node: Node) -> Any:
    a, b = (
        aten.t(x) if node.get(f"trans{n}") else x for n, x in zip("AB", node.operands, strict=False)
    )
    alpha = node.get("alpha", 1)
    if any(node.operands[2:]):
        return aten.addmm(node.operands[2], a, b, alpha=alpha, beta=node.get("beta", 1))
    return aten.mm(a, b) if alpha == 1 else aten.mul(aten.mm(a, b), alpha)


def _slice(node: Node) -> Any:
    x = node.x
    for axis, (taken, side) in enumerate(zip(node.slices(), node.values[0].shape, strict=True)):
        if taken != range(side):
            forwards = (taken if taken.step > 0 else taken[::-1]) or range(0)
            x = aten.slice(x, axis, forwards.start, forwards.stop, forwards.step)
            x = x if taken.step > 0 else aten.flip(x, [axis])
    return x


def _gather(node: Node) -> Any:
    places, axis = node.values[1], node.axis()
    if not places.ndim:
        return aten.select(node.x, axis, int(places))
    side = node.values[0].shape[axis]
    indices = node.operands[1] if places.min(initial=0) >= 0 else data(places % side)
    return aten.reshape(aten.index_select(node.x, axis, aten.reshape(indices, [-1])), node.shape)


def _pad(node: Node) -> Any:
    need(node.get("mode", "constant") == "constant")
    widths = [width for pair in node.pads()[::-1] for width in pair]
    return aten.constant_pad_nd(node.x, widths, node.get("value", 0, 2))


def _conv(node: Node) -> Any:
    _, strides, dilations, (rows, columns) = node.window()
    alike = rows[0] == rows[1] and columns[0] == columns[1]
    x = node.x if alike else aten.constant_pad_nd(node.x, [*columns, *rows])
    weights, bias = (*node.operands[1:], None)[:2]
    pads = [rows[0] * alike, columns[0] * alike]
    return aten.conv2d(x, weights, bias, strides, pads, dilations, node.get("group", 1))


def _pool(node: Node, average: bool) -> Any:
    kernel, strides, dilations, pads = node.window()
    need(all(before == after for before, after in pads) and (dilations == [1, 1] or not average))
    window = (node.x, kernel, strides, [before for before, _ in pads])
    if average:
        return aten.avg_pool2d(*window, False, bool(node.get("count_include_pad")))
    return aten.max_pool2d(*window, dilations)


def _batch_norm(node: Node) -> Any:
    return aten.batch_norm(*node.operands, False, 0.1, node.get("epsilon", 1e-5), False)


def _layer_norm(node: Node) -> Any:
    sides = list(node.values[0].shape[node.axis(-1) :])
    return aten.layer_norm(node.x, sides, *node.operands[1:], eps=node.get("epsilon", 1e-5))


_SAME_NAME = """Abs Acos Asin Atan Ceil Cos Cosh Erf Exp Floor Log Neg Reciprocal Round Sigmoid Sign
    Sin Sinh Sqrt Tan Tanh Relu Softplus Mish HardSwish Add Sub Mul Pow Where MatMul"""
_FUNCTIONS = {
    **{op: getattr(aten, op.lower()) for op in _SAME_NAME.split()},
    **{op: getattr(aten, f"logical_{op.lower()}") for op in ("Not", "And", "Or", "Xor")},
    "Equal": aten.eq,
    "Less": aten.lt,
    "Greater": aten.gt,
    "LessOrEqual": aten.le,
    "GreaterOrEqual": aten.ge,
}
_WRITERS: dict[str, Writer] = {
    **{op: applied(function) for op, function in _FUNCTIONS.items()},
    **dict.fromkeys(("Identity", "Dropout"), lambda n: aten.clone(n.x)),
    **dict.fromkeys(("Shape", "Constant"), lambda n: data(n.results[0])),
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze"), lambda n: aten.reshape(n.x, n.shape)),
    "Unsqueeze": lambda n: reduce(
        aten.unsqueeze, sorted(axis % len(n.shape) for axis in n.get("axes", place=1)), n.x
    ),
    "Max": folded(aten.maximum),
    "Min": folded(aten.minimum),
    "Sum": folded(aten.add),
    "Div": lambda n: aten.div(
        *n.operands, rounding_mode=None if n.values[0].dtype.kind == "f" else "trunc"
    ),
    "Clip": lambda n: aten.clamp(n.x, n.get("min", place=1), n.get("max", place=2)),
    "Cast": lambda n: aten.to(n.x, dtype=n.results[0].dtype.name),
    "LeakyRelu": lambda n: aten.leaky_relu(n.x, n.get("alpha", 0.01)),
    "Elu": lambda n: aten.elu(n.x, n.get("alpha", 1.0)),
    "Gelu": lambda n: aten.gelu(n.x, approximate=n.get("approximate")),
    "HardSigmoid": lambda n: aten.clamp(
        aten.add(aten.mul(n.x, n.get("alpha", 0.2)), n.get("beta", 0.5)), 0.0, 1.0
    ),
    "ReduceSum": _reduction(aten.sum),
    "ReduceMean": _reduction(aten.mean),
    "ReduceMax": _reduction(aten.amax),
    "ReduceMin": _reduction(aten.amin),
    "ReduceL2": _reduction(aten.linalg_vector_norm, 2),
    "ArgMax": lambda n: aten.argmax(n.x, n.axis(), bool(n.get("keepdims", 1))),
    "Transpose": lambda n: aten.permute(n.x, n.get("perm", [*range(n.rank)][::-1])),
    "Concat": lambda n: aten.cat(list(n.operands), n.axis()),
    "Split": lambda n: aten.split_with_sizes(
        n.x, [x.shape[n.axis()] for x in n.results], n.axis(), outputs=len(n.results)
    ),
    "Expand": lambda n: aten.expand(n.x, n.shape),
    "Tile": lambda n: aten.repeat(n.x, n.get("repeats", place=1)),
    "Softmax": lambda n: aten.softmax(n.x, n.axis(-1)),
    "LogSoftmax": lambda n: aten.log_softmax(n.x, n.axis(-1)),
    "Einsum": lambda n: aten.einsum(n.get("equation"), list(n.operands)),
    "Slice": _slice,
    "Gather": _gather,
    "Pad": _pad,
    "Gemm": _gemm,
    "Conv": _conv,
    "MaxPool": lambda n: _pool(n, average=False),
    "AveragePool": lambda n: _pool(n, average=True),
    "BatchNormalization": _batch_norm,
    "LayerNormalization": _layer_norm,
}
SPELLING = Spelling(_WRITERS, aten.clone)
