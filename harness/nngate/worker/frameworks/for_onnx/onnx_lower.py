"""Spells ONNX's and onnxruntime's integer operators as dequantise, a float operator, quantise.

That is how their specifications define them.
"""

from __future__ import annotations

from typing import Any, Callable

import numpy as np
from onnx import TensorProto, helper, numpy_helper

MICROSOFT = "com.microsoft"


class _Speller:
    """Collects the nodes that replace one node."""

    def __init__(self, node: Any) -> None:
        self.node = node
        self.nodes: list[Any] = []
        self.inputs = [*node.input, *[""] * 18]
        self._stem: str = next(filter(None, node.output))
        self.attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}

    def add(self, op: str, *inputs: str, domain: str = "", **attributes: Any) -> str:
        name = f"{self._stem}/{len(self.nodes)}"
        given = list(inputs)
        while given and not given[-1]:
            given.pop()
        self.nodes.append(helper.make_node(op, given, [name], name, domain=domain, **attributes))
        return name

    def constant(self, values: Any, dtype: str = "float32") -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(values, dtype)))

    # onnxruntime's own pair has an axis and every integer type, at any opset.
    def real(self, codes: str, scale: str, zero: str = "", axis: int = 0) -> str:
        return self.add("DequantizeLinear", codes, scale, zero, domain=MICROSOFT, axis=axis)

    def real_at(self, position: int, axis: int = 0) -> str:
        codes, scale, zero = self.inputs[position : position + 3]
        return self.real(codes, scale, zero, axis)

    def quantised(self, x: str, scale: str, zero: str, like: str) -> str:
        """Without a zero point, the type is that of the tensor `like`."""
        zero = zero or self.add("CastLike", self.constant(0), like)
        return self.add("QuantizeLinear", x, scale, zero, domain=MICROSOFT)

    def quantised_at(self, x: str, position: int) -> str:
        scale, zero = self.inputs[position : position + 2]
        return self.quantised(x, scale, zero, self.inputs[0])

    def whole(self, codes: str, zero: str, axis: int) -> str:
        """The codes less their zero point, as floats."""
        if not zero:
            return self.real(codes, self.constant(1))
        ones = self.add("ConstantOfShape", self.add("Shape", zero), value=_ONE)
        return self.real(codes, ones, zero, axis)

    def with_every_output(self) -> str:
        """Let the last node give all the outputs."""
        self.nodes[-1].output.extend(self.node.output[1:])
        return str(self.nodes[-1].output[0])

    def biased(self, y: str, bias: str) -> str:
        return self.add("Add", y, bias) if bias else y

    def channels_first(self, x: str, compute: Callable[[str], str]) -> str:
        if not self.attributes.pop("channels_last", 0):
            return compute(x)
        y = compute(self.add("Transpose", x, perm=[0, 3, 1, 2]))
        return self.add("Transpose", y, perm=[0, 2, 3, 1])


_ONE = numpy_helper.from_array(np.ones(1, np.float32))


def _conv(s: _Speller) -> str:
    w, bias = s.real_at(3), s.inputs[8]
    bias = bias and s.real(bias, s.add("Mul", s.inputs[1], s.inputs[4]))
    y = s.channels_first(s.real_at(0), lambda x: s.add("Conv", x, w, bias, **s.attributes))
    return s.quantised_at(y, 6)


def _matmul(s: _Speller) -> str:
    return s.quantised_at(s.add("MatMul", s.real_at(0, -2), s.real_at(3, -1)), 6)


def _gemm(s: _Speller) -> str:
    a, b = s.real_at(0), s.real_at(3, 0 if s.attributes.get("transB") else 1)
    alpha = s.attributes.pop("alpha", 1.0)  # The bias is in the accumulator, so alpha scales it.
    bias = s.inputs[6] and s.real(s.inputs[6], s.add("Mul", s.inputs[1], s.inputs[4]), axis=-1)
    y = s.add("Gemm", a, b, bias, alpha=alpha, beta=alpha, **s.attributes)
    return s.quantised_at(y, 7) if s.inputs[7] else y


def _integer(op: str, axes: tuple[int, int]) -> Callable[[_Speller], str]:
    def spell(s: _Speller) -> str:
        a, b = (s.whole(s.inputs[n], s.inputs[n + 2], axes[n]) for n in range(2))
        return s.add("Cast", s.add(op, a, b, **s.attributes), to=TensorProto.INT32)

    return spell


def _to_float(s: _Speller) -> str:
    a, b, a_scale, b_scale, a_zero, b_zero, bias = s.inputs[:7]
    return s.biased(
        s.add("MatMul", s.real(a, a_scale, a_zero, -2), s.real(b, b_scale, b_zero, -1)), bias
    )


def _dynamic_matmul(s: _Speller) -> str:
    names = [f"{s.node.output[0]}/{part}" for part in ("codes", "scale", "zero")]
    s.nodes.append(helper.make_node("DynamicQuantizeLinear", s.inputs[:1], names))
    return s.biased(
        s.add("MatMul", s.real(names[0], names[1], names[2]), s.real_at(1, -1)), s.inputs[4]
    )


def _unary(op: str) -> Callable[[_Speller], str]:
    def spell(s: _Speller) -> str:
        y = s.channels_first(s.real_at(0), lambda x: s.add(op, x, **s.attributes))
        return s.quantised_at(y, 3)

    return spell


def _binary(op: str) -> Callable[[_Speller], str]:
    return lambda s: s.quantised_at(s.add(op, s.real_at(0), s.real_at(3)), 6)


def _softmax(s: _Speller) -> str:
    x, axis = s.real_at(0), s.attributes.get("axis", -1)
    if s.attributes["opset"] >= 13:
        return s.quantised_at(s.add("Softmax", x, axis=axis), 3)
    rows = s.add("Softmax", s.add("Flatten", x, axis=axis), axis=1)
    return s.quantised_at(s.add("Reshape", rows, s.add("Shape", x)), 3)


def _concat(s: _Speller) -> str:
    parts = map(s.real_at, range(2, len(s.node.input), 3))
    return s.quantised(
        s.add("Concat", *parts, **s.attributes), s.inputs[0], s.inputs[1], s.inputs[2]
    )


def _where(s: _Speller) -> str:
    y = s.add("Where", s.inputs[0], s.real_at(1), s.real_at(4))
    return s.quantised(y, s.inputs[7], s.inputs[8], s.inputs[1])


def _max_pool(s: _Speller) -> str:
    s.attributes["channels_last"] = 1
    return s.channels_first(s.inputs[0], lambda x: s.add("MaxPool", x, **s.attributes))


def _attention(s: _Speller) -> str:
    x, w, bias, x_scale, w_scale, mask, x_zero, w_zero, past = s.inputs[:9]
    reals = s.real(x, x_scale, x_zero), s.real(w, w_scale, w_zero, -1)
    s.add("Attention", *reals, bias, mask, past, domain=MICROSOFT, **s.attributes)
    return s.with_every_output()


def _lstm(s: _Speller) -> str:
    def weights(codes: str, scale: str, zero: str) -> str:
        # It has one scale for each direction, or one for each direction and column.
        shape = s.add("Concat", s.add("Shape", codes, end=1), s.constant([-1, 1], "int64"), axis=0)
        scale, zero = (s.add("Reshape", part, shape) for part in (scale, zero))
        return s.real(s.add("Transpose", codes, perm=[0, 2, 1]), scale, zero)

    w, r = (weights(s.inputs[1 + n], *s.inputs[8 + 2 * n : 10 + 2 * n]) for n in range(2))
    s.add("LSTM", s.inputs[0], w, r, *s.inputs[3:8], **s.attributes)
    return s.with_every_output()


def _embeddings(s: _Speller) -> str:
    words, places, segments, gain, offset = (
        s.inputs[n] and s.real(s.inputs[n], s.inputs[n + 6], s.inputs[n + 11]) for n in range(2, 7)
    )
    ids, mask = s.inputs[0], s.inputs[7]
    y = s.add("Slice", places, s.constant([0], "int64"), s.add("Shape", ids, start=1))
    y = s.add("Add", s.add("Gather", words, ids), y)
    y = s.biased(y, segments and s.add("Gather", segments, s.inputs[1]))
    flags = mask or s.add("Sub", ids, ids)
    s.add("ReduceSum", flags, s.constant([1], "int64"), keepdims=0)
    s.nodes[-1].output[0] = s.node.output[1]
    return s.add("LayerNormalization", y, gain, offset, epsilon=s.attributes.get("epsilon", 1e-12))


_SPELLINGS = {
    "QLinearConv": _conv,
    "QLinearMatMul": _matmul,
    "QGemm": _gemm,
    "ConvInteger": _integer("Conv", (0, 0)),
    "MatMulInteger": _integer("MatMul", (-2, -1)),
    "MatMulInteger16": _integer("MatMul", (-2, -1)),
    "MatMulIntegerToFloat": _to_float,
    "DynamicQuantizeMatMul": _dynamic_matmul,
    **{
        f"QLinear{op}": _unary(op)
        for op in ("Sigmoid", "LeakyRelu", "AveragePool", "GlobalAveragePool")
    },
    **{f"QLinear{op}": _binary(op) for op in ("Add", "Mul")},
    "QLinearSoftmax": _softmax,
    "QLinearConcat": _concat,
    "QLinearWhere": _where,
    "NhwcMaxPool": _max_pool,
    "QAttention": _attention,
    "QEmbedLayerNormalization": _embeddings,
    "DynamicQuantizeLSTM": _lstm,
}


def lower(model: Any) -> None:
    """Replace each integer operator of the model's main graph."""
    nodes = []
    for node in model.graph.node:
        if node.op_type in _SPELLINGS and node.domain in ("", "ai.onnx", MICROSOFT):
            speller = _Speller(node)
            _SPELLINGS[node.op_type](speller)
            speller.nodes[-1].output[0] = node.output[0]
            nodes += speller.nodes
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    if all(entry.domain != MICROSOFT for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(MICROSOFT, 1))
