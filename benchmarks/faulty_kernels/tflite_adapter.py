"""LiteRT's builtin kernels with one fault at a time, planted by editing the model."""

import copy
import math
import sys
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from nngate.worker.adapter import Unavailable
from nngate.worker.toolchains import litert

sys.path.insert(0, str(Path(__file__).parents[1]))
from faulty_kernels import switch

FACTS = {
    "package": "ai-edge-litert",
    "default_version": "2.4.1",
    "formats": ["tflite"],
    "precisions": ["fp32", "int8"],
    "preload": True,
    "options": {"kernels": "builtin", "threads": 1},
}

Op, Type = schema.BuiltinOperator, schema.TensorType
_BYTES = (Type.INT8, Type.UINT8)
_BIASES = {Type.INT32: np.int32, Type.INT64: np.int64}
PLANTS = {}


class Site:
    """An operator of the model, with the means to change what it reads.

    Other operators may share a tensor, so each change is made to a copy.
    """

    def __init__(self, model, graph, operator):
        self._model, self._graph, self._operator = model, graph, operator
        self.options, self.output = operator.builtinOptions, graph.tensors[operator.outputs[0]]
        operator.inputs = list(operator.inputs)

    def input(self, position):
        index = (*self._operator.inputs, -1, -1)[position]
        return self._graph.tensors[index] if index >= 0 else None

    def _add(self, tensor, data=None):
        buffer = schema.BufferT()
        buffer.data = None if data is None else np.frombuffer(data.tobytes(), np.uint8)
        self._model.buffers.append(buffer)
        tensor.buffer = len(self._model.buffers) - 1
        tensor.name = f"planted{len(self._graph.tensors)}"
        self._graph.tensors.append(tensor)
        return len(self._graph.tensors) - 1

    def _data(self, position):
        data = self._model.buffers[self.input(position).buffer].data
        return None if data is None or not len(data) else np.asarray(data, np.uint8)

    def misread(self, position, factor=1.0, shift=0):
        """Multiply an input's scales by `factor`, and add `shift` to its zero points."""
        tensor, data = copy.deepcopy(self.input(position)), self._data(position)
        grid = tensor.quantization
        grid.scale = (scales(tensor) * factor).astype(np.float32)
        grid.zeroPoint = np.add(grid.zeroPoint, shift)
        index = self._add(tensor, data)
        if data is None:
            self._copy(self._operator.inputs[position], index)
        self._operator.inputs[position] = index

    def _copy(self, source, target):
        """Insert a RESHAPE, which copies the codes and does not look at the scales."""
        sides = self._graph.tensors[source].shape
        sides = np.asarray([] if sides is None else sides, np.int32)
        shape, code, reshape = schema.TensorT(), schema.OperatorCodeT(), schema.OperatorT()
        shape.type, shape.shape = Type.INT32, [len(sides)]
        code.builtinCode = code.deprecatedBuiltinCode = Op.RESHAPE
        self._model.operatorCodes.append(code)
        reshape.opcodeIndex = len(self._model.operatorCodes) - 1
        reshape.inputs, reshape.outputs = [source, self._add(shape, sides)], [target]
        self._graph.operators.insert(self._graph.operators.index(self._operator), reshape)

    def add_to_bias(self, steps):
        """Add so many output steps to each channel of a convolution that has an integer bias."""
        bias = self.input(2)
        if bias is None or bias.type not in _BIASES or self._data(2) is None or not np.any(steps):
            return False
        more = np.trunc(steps * scales(self.output) / scales(self.input(0)) / scales(self.input(1)))
        values = self._data(2).view(_BIASES[bias.type])
        self._operator.inputs[2] = self._add(
            copy.deepcopy(bias), values + more.astype(values.dtype)
        )
        return True


def scales(tensor):
    grid = tensor.quantization
    return np.asarray([] if grid is None or grid.scale is None else grid.scale, np.float64)


def _cut(multiplier, bits):
    """The factor by which a multiplier changes when it keeps only so many bits."""
    fraction = np.frexp(multiplier)[0]
    return np.floor(fraction * 2**bits) / 2**bits / fraction


def fault(*ops):
    """Register a function that edits a Site, and returns whether the site met its condition."""

    def register(plant):
        PLANTS[f"lite-{plant.__name__.replace('_', '-')}"] = ops, plant

    return register


@fault(Op.CONV_2D)
def conv_rounds_down(site):
    return site.add_to_bias(-0.5)


@fault(Op.DEPTHWISE_CONV_2D)
def depthwise_tail(site):
    count = site.input(1).shape[-1]
    return count > 8 and site.add_to_bias(0.5 * (np.arange(count) >= count - count % 8))


@fault(Op.FULLY_CONNECTED)
def dense_short_multipliers(site):
    x, w = scales(site.input(0)), scales(site.input(1))
    if len(w) < 2 or site.output.type not in _BYTES:
        return False
    site.misread(1, _cut(x * w / scales(site.output), 6))
    return True


@fault(Op.TRANSPOSE_CONV)
def transpose_conv_activation(site):
    fused, site.options.fusedActivationFunction = site.options.fusedActivationFunction, 0
    return bool(fused)


@fault(Op.ADD, Op.SUB)
def add_short_multiplier(site):
    a, b = scales(site.input(0)), scales(site.input(1))
    factor = _cut(np.minimum(a, b) / np.maximum(a, b), 5)
    if factor == 1 or site.output.type not in _BYTES:
        return False
    site.misread(int(b[0] < a[0]), factor)
    return True


@fault(Op.MEAN)
def mean_count(site):
    kept = site.output.shape
    count = math.prod(site.input(0).shape) // math.prod([] if kept is None else kept)
    if count < 32 or site.output.type not in _BYTES:
        return False
    site.misread(0, count / (count + 1))
    return True


@fault(Op.SOFTMAX)
def softmax_beta(site):
    beta, site.options.beta = site.options.beta, 1.0
    return beta != 1


@fault(Op.LOGISTIC, Op.TANH)
def table_shifted(site):
    return site.input(0).type in _BYTES and _one_off(site)


@fault(Op.RESIZE_BILINEAR)
def resize_half_pixel(site):
    if not (site.options and site.options.halfPixelCenters):
        return False
    site.options.halfPixelCenters = False
    return True


@fault(Op.QUANTIZE)
def sign_change_127(site):
    return {site.input(0).type, site.output.type} == set(_BYTES) and _one_off(site)


def _one_off(site):
    """Move the input's zero point by one. The kernels refuse one outside the type's range."""
    x = site.input(0)
    highest = 127 if x.type == Type.INT8 else 255
    site.misread(0, shift=-1 if x.quantization.zeroPoint[0] == highest else 1)
    return True


@fault(Op.MUL)
def int16_mul_multiplier(site):
    if site.input(0).type != Type.INT16:
        return False
    site.misread(0, _cut(scales(site.input(0)) * scales(site.input(1)) / scales(site.output), 12))
    return True


def planted(content, name):
    """The model with the fault, or None if no operator meets its condition."""
    ops, plant = PLANTS[name]
    model = schema.ModelT.InitFromPackedBuf(content)
    found = False
    for graph in model.subgraphs:
        for operator in list(graph.operators or ()):
            code = model.operatorCodes[operator.opcodeIndex]
            if max(code.builtinCode, code.deprecatedBuiltinCode) in ops:
                site = Site(model, graph, operator)
                found |= bool(len(scales(site.output)) and plant(site))
    if not found:
        return None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


class Adapter(litert.Adapter):
    def convert(self, job):
        content, name = Path(job.model).read_bytes(), switch.chosen()
        if not name:
            _survey(content)
            return job.model
        try:
            Path(job.artifact(".tflite")).write_bytes(planted(content, name))
        except Exception as error:  # It must not count as a catch.
            raise Unavailable(f"the fault cannot be planted: {error!r}") from error
        return job.artifact(".tflite")


def _survey(content):
    for name in PLANTS:
        try:
            if planted(content, name):
                switch.note(name)
        except Exception as error:
            switch.note(name, repr(error))
