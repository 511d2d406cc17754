"""ONNX's operators as TensorFlow's functions. Windows have their channels last."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

from nngate.cases.expression import Data
from nngate.cases.expression import tf_ops as tf
from nngate.frameworks.spelling import Node, Spelling, Writer, applied, data, folded, need

_TO_LAST, _TO_FIRST = [0, 2, 3, 1], [0, 3, 1, 2]


@dataclass(frozen=True)
class _Last:
    """A map with its channels last. It is turned back only where an operator needs that."""

    tensor: Any


def _plain(operand: Any) -> Any:
    return tf.transpose(operand.tensor, _TO_FIRST) if isinstance(operand, _Last) else operand


def _turned(node: Node, place: int, order: list[int]) -> Any:
    operand, value = node.operands[place], node.values[place]
    if isinstance(operand, _Last) and order == _TO_LAST:
        return operand.tensor
    shape = [1] * (4 - value.ndim) + list(value.shape)
    if isinstance(operand, Data) and operand.constant:
        return data(value.reshape(shape).transpose(order).copy())
    return tf.transpose(_plain(operand) if value.ndim == 4 else tf.reshape(operand, shape), order)


def _last(node: Node, place: int = 0) -> Any:
    operand, value = node.operands[place], node.values[place]
    if isinstance(operand, Data) and operand.constant and place:
        if value.size == 1:
            return data(value.reshape(()))
        if value.shape[-3:] == (value.size, 1, 1):  # Converters look for a bias in this form.
            return data(value.ravel())
    return _turned(node, place, _TO_LAST)


def _elementwise(write: Writer) -> Writer:
    def written(node: Node) -> Any:
        if len(node.shape) != 4 or not any(isinstance(each, _Last) for each in node.operands):
            return _in_order(write)(node)
        operands = [each and _last(node, place) for place, each in enumerate(node.operands)]
        return _Last(write(replace(node, operands=operands)))

    return written


def _in_order(write: Writer) -> Writer:
    return lambda node: write(replace(node, operands=list(map(_plain, node.operands))))


def _reduction(function: Any) -> Writer:
    return lambda node: function(node.x, node.axes(), keepdims=bool(node.get("keepdims", 1)))


def _clip(node: Node) -> Any:
    low, high = node.get("min", place=1), node.get("max", place=2)
    if (low, high) == (0, 6):
        return tf.nn.relu6(node.x)
    raised = node.x if low is None else tf.maximum(node.x, low)
    return raised if high is None else tf.minimum(raised, high)


def _gemm(node: Node) -> Any:
    turned = {f"transpose_{x.lower()}": bool(node.get(f"trans{x}")) for x in "AB"}
    y, terms = tf.matmul(*node.operands[:2], **turned), filter(None, node.operands[2:])
    factors = zip((y, *terms), (node.get("alpha", 1), node.get("beta", 1)), strict=False)
    return reduce(tf.add, [x if factor == 1 else tf.multiply(x, factor) for x, factor in factors])


def _matmul(node: Node) -> Any:
    if min(x.ndim for x in node.values) > 1:
        return tf.matmul(*node.operands)
    return tf.tensordot(*node.operands, [[node.rank - 1], [max(node.values[1].ndim - 2, 0)]])


def _slice(node: Node) -> Any:
    taken = [each or range(0) for each in node.slices()]
    open_ends = sum(1 << axis for axis, each in enumerate(taken) if each.stop < 0)
    bounds = ([getattr(each, end) for each in taken] for end in ("start", "stop", "step"))
    return tf.strided_slice(node.x, *bounds, end_mask=open_ends)


def _gather(node: Node) -> Any:
    places, side = node.values[1], node.values[0].shape[node.axis()]
    indices = node.operands[1] if places.min(initial=0) >= 0 else data(places % side)
    return tf.gather(node.x, indices, axis=node.axis())


def _pad(node: Node) -> Any:
    widths, mode = node.pads(), node.get("mode", "constant").upper()
    need(mode in ("CONSTANT", "REFLECT"))
    value: Any = {"constant_values": node.get("value", None, 2) or None}
    if node.rank != 4:
        return tf.pad(_plain(node.x), widths, mode, **value)
    return _Last(tf.pad(_last(node), [widths[axis] for axis in _TO_LAST], mode, **value))


def _padded(node: Node, pads: list[list[int]], value: float | None = None) -> Any:
    widths = [[0, 0], *pads, [0, 0]]
    return (
        tf.pad(_last(node), widths, constant_values=value) if max(map(max, pads)) else _last(node)
    )


def _conv(node: Node) -> Any:
    _, strides, dilations, pads = node.window()
    x, weights, group = _padded(node, pads), _turned(node, 1, [2, 3, 1, 0]), node.get("group", 1)
    if group == 1:
        y = tf.nn.conv2d(x, weights, [1, *strides, 1], "VALID", dilations=[1, *dilations, 1])
    else:
        need(group == node.values[0].shape[1] and dilations == [1, 1])
        weights = tf.reshape(weights, [*node.values[1].shape[2:], group, -1])
        y = tf.nn.depthwise_conv2d(x, weights, [1, *strides, 1], "VALID")
    return _Last(reduce(tf.nn.bias_add, filter(None, node.operands[2:]), y))


def _pool(function: Any, padding: float | None) -> Writer:
    def written(node: Node) -> Any:
        kernel, strides, dilations, pads = node.window()
        need(dilations == [1, 1])
        same = pads == [[(side - 1) // 2, side // 2] for side in kernel] and strides == [1, 1]
        if same and not node.get("count_include_pad"):
            return _Last(function(_last(node), [1, *kernel, 1], [1] * 4, "SAME"))
        need(padding or node.get("count_include_pad") or not max(map(max, pads)))
        x = _padded(node, pads, padding)
        return _Last(function(x, [1, *kernel, 1], [1, *strides, 1], "VALID"))

    return written


def _batch_norm(node: Node) -> Any:
    need(node.rank == 4 and len(node.results) == 1)
    scale, offset, mean, variance = node.operands[1:]
    epsilon = node.get("epsilon", 1e-5)
    return _Last(tf.nn.batch_normalization(_last(node), mean, variance, offset, scale, epsilon))


_SAME_NAME = "Abs Ceil Cos Erf Exp Floor Log Reciprocal Round Sigmoid Sign Sin Sqrt Tanh Atan"
_FUNCTIONS = {
    **{op: getattr(tf.math, op.lower()) for op in _SAME_NAME.split()},
    **{op: getattr(tf.nn, op.lower()) for op in ("Relu", "Softplus", "Softsign")},
    **{
        op: getattr(tf, op.lower()) for op in ("Identity", "Add", "Pow", "Equal", "Less", "Greater")
    },
    **{op: getattr(tf.math, f"logical_{op.lower()}") for op in ("Not", "And", "Or", "Xor")},
    "Neg": tf.negative,
    "Sub": tf.subtract,
    "Mul": tf.multiply,
    "LessOrEqual": tf.less_equal,
    "GreaterOrEqual": tf.greater_equal,
    "Where": tf.where,
}
_ELEMENTWISE: dict[str, Writer] = {
    **{op: applied(function) for op, function in _FUNCTIONS.items()},
    "Max": folded(tf.maximum),
    "Min": folded(tf.minimum),
    "Sum": folded(tf.add),
    "Clip": _clip,
    "Div": lambda n: (tf.realdiv if n.values[0].dtype.kind == "f" else tf.truncatediv)(*n.operands),
    "Dropout": lambda n: tf.identity(n.x),
    "Cast": lambda n: tf.cast(n.x, n.results[0].dtype.name),
    "LeakyRelu": lambda n: tf.nn.leaky_relu(n.x, n.get("alpha", 0.01)),
    "HardSigmoid": lambda n: tf.clip_by_value(
        tf.add(tf.multiply(n.x, n.get("alpha", 0.2)), n.get("beta", 0.5)), 0.0, 1.0
    ),
    "HardSwish": lambda n: tf.multiply(tf.multiply(n.x, tf.nn.relu6(tf.add(n.x, 3.0))), 1 / 6),
}
_IN_ORDER: dict[str, Writer] = {
    **{
        f"Reduce{op}": _reduction(getattr(tf, f"reduce_{op.lower()}"))
        for op in ("Sum", "Mean", "Max", "Min", "Prod")
    },
    **dict.fromkeys(("Reshape", "Flatten", "Squeeze"), lambda n: tf.reshape(n.x, n.shape)),
    "Unsqueeze": lambda n: reduce(
        tf.expand_dims, sorted(axis % len(n.shape) for axis in n.get("axes", place=1)), n.x
    ),
    "ReduceL2": _reduction(tf.math.reduce_euclidean_norm),
    "ArgMax": lambda n: tf.reshape(tf.argmax(n.x, n.axis()), n.shape),
    "Shape": lambda n: data(n.results[0]),
    "Constant": lambda n: data(n.results[0]),
    "Transpose": lambda n: tf.transpose(n.x, n.get("perm")),
    "Concat": lambda n: tf.concat(list(n.operands), n.axis()),
    "Split": lambda n: tf.split(
        n.x, [x.shape[n.axis()] for x in n.results], n.axis(), outputs=len(n.results)
    ),
    "Expand": lambda n: tf.broadcast_to(n.x, n.shape),
    "Tile": lambda n: tf.tile(n.x, n.get("repeats", place=1)),
    "Softmax": lambda n: tf.nn.softmax(n.x, n.axis(-1)),
    "LogSoftmax": lambda n: tf.nn.log_softmax(n.x, n.axis(-1)),
    "CumSum": lambda n: tf.cumsum(
        n.x, n.get("axis", place=1), bool(n.get("exclusive")), bool(n.get("reverse"))
    ),
    "Einsum": lambda n: tf.einsum(n.get("equation"), *n.operands),
    "Slice": _slice,
    "Gather": _gather,
    "MatMul": _matmul,
    "Gemm": _gemm,
}
SPELLING = Spelling(
    {
        **{op: _elementwise(write) for op, write in _ELEMENTWISE.items()},
        **{op: _in_order(write) for op, write in _IN_ORDER.items()},
        "Pad": _pad,
        "Conv": _conv,
        "MaxPool": _pool(tf.nn.max_pool, -3e38),
        "AveragePool": _pool(tf.nn.avg_pool, None),
        "BatchNormalization": _batch_norm,
    },
    lambda operand: tf.identity(_plain(operand)),
)
