"""Runs a quantised ONNX graph layer by layer, and lets a kernel give each layer's result.

The QDQ form and the integer operators become the same layers, so a fault reaches both.
"""

from dataclasses import replace
from itertools import zip_longest

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from faulty_kernels.layer import NO_LIMITS, Grid, Layer, Quantised, float_type

_ONE = np.ones((), np.float32)
# Operators whose inputs are triples of codes, scale and zero point, then the output's pair.
_PLAIN = (
    *("Add", "Mul", "Sigmoid", "LeakyRelu", "Softmax"),
    *("AveragePool", "GlobalAveragePool", "ReduceMean"),
)


def evaluate(model, feeds, kernel):
    """Return the graph's outputs by name. `kernel` takes a Layer, and returns its result."""
    run = _Run(model, feeds, kernel)
    for node in model.graph.node:
        run.take(node)
    return {output.name: run.array(output.name) for output in model.graph.output}


class _Run:
    def __init__(self, model, feeds, kernel):
        self._kernel = kernel
        self._opset = next((o.version for o in model.opset_import if o.domain == ""), 21)
        # A value stays a Layer until it is read, as an activation and a Q may yet be fused into it.
        self._values = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
        self._values |= {**feeds, "": None}
        self._sources = {}

    def array(self, name):
        value = self._operand(name)
        if isinstance(value, Quantised):
            return self._kernel(Layer("DequantizeLinear", (value,)))
        return value

    def _operand(self, name):
        value = self._values[name]
        return self._kernel(value) if isinstance(value, Layer) else value

    def _open_layer(self, name):
        value = self._values[name]
        return value if isinstance(value, Layer) else Layer("Identity", (value,))

    def take(self, node):
        attributes = {a.name: _attribute(a) for a in node.attribute}
        self._values |= zip(node.output, self._results(node, attributes), strict=False)
        self._values[""] = None

    def _results(self, node, attributes):
        op, first = node.op_type, (*node.input, "")[0]
        if op == "Constant" and "value" in attributes:
            return [numpy_helper.to_array(attributes["value"])]
        if op == "QuantizeLinear":
            named = attributes.get("output_dtype")
            dtype = helper.tensor_dtype_to_np_dtype(named) if named else np.dtype(np.uint8)
            layer = replace(self._open_layer(first), out=self._grid(node, attributes, dtype))
            self._sources[node.output[0]] = layer
            return [self._kernel(layer)]
        if op == "DequantizeLinear":
            codes = self.array(first)
            grid = self._grid(node, attributes, codes.dtype)
            value = Quantised(codes.astype(np.int64), grid, self._sources.get(first))
            if named := attributes.get("output_dtype"):
                value = value.on(scale=grid.scale.astype(helper.tensor_dtype_to_np_dtype(named)))
            return [value]
        if op in ("Relu", "Clip"):
            return [self._limited(node, attributes)]
        inputs = tuple(map(self._operand, node.input))
        layer = Layer(op, inputs, attributes, self._opset, node.domain)
        if op == "DynamicQuantizeLinear":
            return self._kernel(Dynamic(op, (self.array(first),)))
        if op in _INTEGER and not attributes.get("channels_last"):
            layer = _INTEGER[op](self, op, [*map(self.array, node.input)], dict(attributes))
            return [self._kernel(layer) if layer.out else layer]
        return layer.in_onnxruntime(inputs, len(node.output)) if node.output[1:] else [layer]

    def _grid(self, node, attributes, dtype):
        scale, zero = (self.array(name) for name in (*node.input, "")[1:3])
        dtype = dtype if zero is None else zero.dtype
        return Grid(dtype, scale, zero, attributes.get("axis", 1), attributes.get("block_size", 0))

    def _limited(self, node, attributes):
        limits = (0.0, np.inf)
        if node.op_type == "Clip":
            given = zip_longest(map(self.array, node.input[1:]), ("min", "max"))
            limits = tuple(
                attributes.get(name, far) if value is None else float(value.item())
                for (value, name), far in zip(given, NO_LIMITS, strict=True)
            )
        layer = self._open_layer(node.input[0])
        if layer.op == "Identity" and float_type(layer.inputs[0]).kind in "iu":
            inputs = tuple(map(self.array, node.input))
            return Layer(node.op_type, inputs, attributes, self._opset).result
        if layer.limits != NO_LIMITS:
            limits = tuple(float(np.clip(limit, *limits)) for limit in layer.limits)
        return replace(layer, limits=limits)

    def convolution(self, op, inputs, attributes):
        attributes.pop("channels_last", None)
        if op == "ConvInteger":
            return self._integer("Conv", op, inputs, attributes, axis=0)
        x, w = _quantised(*inputs[:3]), _quantised(*inputs[3:6], axis=0)
        bias = _bias(*inputs[8:], unit=x.scale.ravel() * w.scale.ravel())
        return Layer("Conv", (x, w, bias), attributes, out=_out(x, *inputs[6:8]), written_as=op)

    def product(self, op, inputs, attributes):
        if op == "MatMulInteger":
            return self._integer("MatMul", op, inputs, attributes, axis=-1)
        inputs += [None] * 4
        if op == "QLinearMatMul":
            a, b = _quantised(*inputs[:3], axis=-2), _quantised(*inputs[3:6], axis=-1)
            return Layer("MatMul", (a, b), out=_out(a, *inputs[6:8]), written_as=op)
        if op == "DynamicQuantizeMatMul":
            a = _quantised(*self._kernel(Dynamic("DynamicQuantizeLinear", (inputs[0],))))
            return Layer("MatMul", (a, _quantised(*inputs[1:4], axis=-1), inputs[4]), written_as=op)
        a, b = _quantised(*inputs[0:5:2], axis=-2), _quantised(*inputs[1:6:2], axis=-1)
        return Layer("MatMul", (a, b, inputs[6]), written_as=op)

    def _integer(self, plain, op, inputs, attributes, axis):
        x, w, x_zero, w_zero = (*inputs, None, None)[:4]
        factors = (_quantised(x, _ONE, x_zero, -2), _quantised(w, _ONE, w_zero, axis))
        return Layer(plain, factors, attributes, out=Grid(np.dtype(np.int32), _ONE), written_as=op)

    def gemm(self, op, inputs, attributes):
        inputs += [None] * 4
        a = _quantised(*inputs[:3])
        b = _quantised(*inputs[3:6], axis=1 - attributes.get("transB", 0))
        unit = a.scale.ravel() * b.scale.ravel() * attributes.get("alpha", 1.0)
        out = None if inputs[7] is None else _out(a, *inputs[7:9])
        return Layer("Gemm", (a, b, _bias(inputs[6], unit)), attributes, out=out, written_as=op)

    def packed_product(self, op, inputs, attributes):
        a, packed, scales, zeros, order, bias = (*inputs, None, None, None)[:6]
        k, n, block = attributes["K"], attributes["N"], attributes["block_size"]
        bits = attributes.get("bits", 4)
        if order is not None or (zeros is not None and zeros.dtype != np.uint8):
            return Layer(op, tuple(inputs), attributes, domain="com.microsoft")
        scales, told = scales.reshape(n, -1).T, {"bits": bits, "has_zero_points": zeros is not None}
        zeros = 2 ** (bits - 1) if zeros is None else _unpacked(zeros, n, bits)[: len(scales)]
        grid = Grid(np.dtype(np.uint8), scales, np.broadcast_to(zeros, scales.shape), 0, block)
        weights = Quantised(_unpacked(packed, n, bits)[:k], grid)
        return Layer("MatMul", (a, weights, bias), told, written_as=op)

    def plain(self, op, inputs, attributes):
        count = 2 if op in ("QLinearAdd", "QLinearMul") else 1
        operands = tuple(_quantised(*inputs[3 * n : 3 * n + 3]) for n in range(count))
        attributes.pop("channels_last", None)
        opset = attributes.pop("opset", 17)
        out = _out(operands[0], *inputs[3 * count :])
        return Layer(
            op.removeprefix("QLinear"), operands, attributes, opset, "", NO_LIMITS, out, op
        )

    def concat(self, op, inputs, attributes):
        operands = tuple(_quantised(*inputs[n : n + 3]) for n in range(2, len(inputs), 3))
        out = _out(operands[0], *inputs[:2])
        return Layer("Concat", operands, attributes, out=out, written_as=op)


_INTEGER = {
    **dict.fromkeys(("QLinearConv", "ConvInteger"), _Run.convolution),
    **dict.fromkeys(("QLinearMatMul", "MatMulInteger"), _Run.product),
    **dict.fromkeys(("MatMulIntegerToFloat", "DynamicQuantizeMatMul"), _Run.product),
    **{f"QLinear{op}": _Run.plain for op in _PLAIN},
    "QGemm": _Run.gemm,
    "MatMulNBits": _Run.packed_product,
    "QLinearConcat": _Run.concat,
}


class Dynamic(Layer):
    """DynamicQuantizeLinear. Its result is the codes, the scale and the zero point."""

    def quantised(self, holds_zero=True, rounded=np.rint):
        x = self.inputs[0]
        low, high = x.min(), x.max()
        if holds_zero:
            low, high = min(low, np.float32(0)), max(high, np.float32(0))
        scale = np.asarray((high - low) / np.float32(255) if high > low else 1, np.float32)
        zero = np.asarray(rounded(np.clip(-low / scale, 0, 255)), np.uint8)
        return [Layer("Identity", (x,), out=Grid(zero.dtype, scale, zero)).result, scale, zero]

    @property
    def result(self):
        return self.quantised()


def _attribute(attribute):
    value = helper.get_attribute_value(attribute)
    return value.decode() if attribute.type == AttributeProto.STRING else value


def _quantised(codes, scale, zero=None, axis=1):
    return Quantised(codes.astype(np.int64), Grid(codes.dtype, scale, zero, axis))


def _out(first, scale, zero=None):
    return Grid(first.grid.dtype if zero is None else zero.dtype, scale, zero)


def _bias(codes=None, unit=None):
    if codes is None:
        return None
    shape = np.broadcast_shapes(codes.shape, unit.shape)
    return _quantised(np.broadcast_to(codes, shape), unit, axis=-1)


def _unpacked(packed, columns, bits):
    """Unpack MatMulNBits' bytes, which lie column after column, with the lowest bits first."""
    values = packed.reshape(columns, -1, 1).astype(np.int64) >> np.arange(0, 8, bits)
    return (values & (2**bits - 1)).reshape(columns, -1).T
