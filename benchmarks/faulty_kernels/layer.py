"""One layer of a quantised ONNX graph, computed in the steps that an integer kernel takes."""

from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import ml_dtypes
import numpy as np
import onnxruntime as ort
from onnx import helper

CONVOLUTIONS = ("Conv", "ConvTranspose")
PRODUCTS = ("MatMul", "Gemm")
NO_LIMITS = (-np.inf, np.inf)
_COPIES = ("Identity", "DequantizeLinear")


@dataclass(frozen=True)
class Grid:
    """The type, scales and zero points of a quantised tensor."""

    dtype: np.dtype
    scale: np.ndarray
    zero: np.ndarray | None = None
    axis: int = 1
    block: int = 0

    @property
    def ends(self):
        info = ml_dtypes.iinfo(self.dtype)
        return int(info.min), int(info.max)

    @property
    def bits(self):
        return ml_dtypes.iinfo(self.dtype).bits

    def scales(self, shape):
        return self._spread(np.asarray(self.scale, np.float64), shape)

    def zeros(self, shape):
        return self._spread(np.asarray(0 if self.zero is None else self.zero, np.int64), shape)

    def _spread(self, values, shape):
        """Give the scales or zero points a shape that broadcasts to the tensor's."""
        if values.size == 1:
            return values.reshape([1] * len(shape))
        if self.block:
            return values.take(np.arange(shape[self.axis]) // self.block, self.axis)
        if values.ndim > 1:
            return values
        return values.reshape([-1 if n == self.axis % len(shape) else 1 for n in range(len(shape))])


@dataclass(frozen=True)
class Quantised:
    codes: np.ndarray
    grid: Grid
    source: "Layer | None" = None  # The layer before the QuantizeLinear that wrote it.

    @property
    def shape(self):
        return self.codes.shape

    @property
    def scale(self):
        return self.grid.scales(self.shape)

    @property
    def zero(self):
        return self.grid.zeros(self.shape)

    @property
    def centred(self):
        return self.codes - self.zero

    def on(self, **changes):
        """The same codes on a changed grid."""
        return replace(self, grid=replace(self.grid, **changes))


def real_of(value):
    if isinstance(value, Quantised):
        return value.centred * value.scale
    return np.asarray(value, np.float64)


def float_type(value):
    return value.grid.scale.dtype if isinstance(value, Quantised) else value.dtype


@dataclass(frozen=True)
class Layer:
    """An operator with the DQs before it, and the activation and the Q after it."""

    op: str
    inputs: tuple  # Each is Quantised, an array or None.
    attributes: dict = field(default_factory=dict)
    opset: int = 21
    domain: str = ""
    limits: tuple = NO_LIMITS  # Of a fused Relu or Clip.
    out: Grid | None = None  # None if the result is not quantised.
    written_as: str = ""  # The operator in the file, if that is an integer one.

    def input(self, position):
        return self.inputs[position] if position < len(self.inputs) else None

    def given(self, position, value):
        return replace(self, inputs=(*self.inputs[:position], value, *self.inputs[position + 1 :]))

    @property
    def requantises(self):
        return self.out is not None and self.out.bits <= 16

    @cached_property
    def operands(self):
        """The centred codes and the scales of both factors, or None if the sum is not of integers.

        A Gemm's are transposed as it asks.
        """
        x, w = self.input(0), self.input(1)
        if self.op not in CONVOLUTIONS + PRODUCTS:
            return None
        if not (isinstance(x, Quantised) and isinstance(w, Quantised)):
            return None
        (a, b), (sa, sb) = self.turned(x.centred, w.centred), self.turned(x.scale, w.scale)
        if self.op in PRODUCTS:
            if min(a.ndim, b.ndim) < 2 or sa.shape[-1] > 1 or sb.shape[-2] > 1:
                return None
            return a, b, sa * sb * self.attributes.get("alpha", 1.0)
        transposed = self.op == "ConvTranspose"
        if sa.size > 1 or sb.size != sb.shape[transposed]:
            return None
        if transposed and sb.size > 1:
            sb = np.tile(sb.ravel(), self.attributes.get("group", 1))
        return a, b, sa.item() * self._per_channel(sb)

    @property
    def unit(self):
        """What 1 in the accumulator stands for."""
        return self.operands[2]

    @cached_property
    def sums(self):
        """The exact accumulator, without the bias."""
        a, b, _ = self.operands
        if self.op in PRODUCTS:
            return a.astype(np.float64) @ b.astype(np.float64)
        # Sums of products of hexadecimal digits stay below 2**24, so float32 holds them exactly.
        return sum(
            self.in_onnxruntime([x, w])[0].astype(np.float64) * (p * q)
            for p, x in _digits(a)
            for q, w in _digits(b)
        )

    @property
    def bias(self):
        if self.input(2) is None:
            return 0.0
        bias = real_of(self.inputs[2])
        if self.op in PRODUCTS:
            return bias * self.attributes.get("beta", 1.0)
        return self._per_channel(bias)

    @cached_property
    def real(self):
        """The result before the activation and any rounding."""
        if self.op in _COPIES and isinstance(self.inputs[0], Quantised):
            return real_of(self.inputs[0])
        if self.op == "Identity":
            return self.inputs[0]
        if self.operands:
            return self.sums * self.unit + self.bias
        if self.op in PRODUCTS and any(isinstance(x, Quantised) for x in self.inputs):
            a, b = self.turned(*map(real_of, self.inputs[:2]))
            return self.attributes.get("alpha", 1.0) * (a @ b) + self.bias
        return self.in_onnxruntime(self.inputs)[0]

    @property
    def scale(self):
        return self.out.scales(self.real.shape)

    @property
    def steps(self):
        return self.real / self.scale

    def finish(self, steps):
        """Round to even, apply the activation, add the zero point, and saturate."""
        ends = [np.rint(limit / self.scale) for limit in self.limits]
        steps = np.clip(np.rint(steps), np.minimum(*ends), np.maximum(*ends))
        codes = np.clip(steps + self.out.zeros(self.real.shape), *self.out.ends)
        return np.asarray(np.nan_to_num(codes)).astype(np.int64).astype(self.out.dtype)

    def result_of(self, real):
        if self.out:
            return self.finish(real / self.scale)
        if self.limits != NO_LIMITS:
            real = np.clip(real, *map(real.dtype.type, self.limits))
        ours = real.dtype == np.float64 and self.op in (*CONVOLUTIONS, *PRODUCTS, *_COPIES)
        return np.asarray(real, float_type(self.inputs[0]) if ours else None)

    @property
    def result(self):
        return self.result_of(self.real)

    def in_onnxruntime(self, inputs, outputs=1):
        """Run the bare operator, on the real values of any quantised inputs."""
        arrays = [
            np.asarray(real_of(x), float_type(x)) if isinstance(x, Quantised) else x for x in inputs
        ]
        # onnxruntime's Python interface does not carry 4-bit types.
        small = [x.dtype for x in arrays if x is not None and x.dtype.name in ("int4", "uint4")]
        feeds = {
            f"x{n}": np.asarray(x, np.int8 if x.dtype in small else None, order="C")
            for n, x in enumerate(arrays)
            if x is not None
        }
        names = [f"x{n}" * (x is not None) for n, x in enumerate(arrays)]
        results = [f"y{n}" for n in range(outputs)]
        node = helper.make_node(self.op, names, results, domain=self.domain, **self.attributes)
        ports = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
            for name, x in feeds.items()
        ]
        graph = helper.make_graph(
            [node], "layer", ports, list(map(helper.make_empty_tensor_value_info, results))
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        values = _session(model.SerializeToString()).run(None, feeds)
        moves = small and self.op != "Cast"
        return [y.astype(small[0]) if moves and y.dtype == np.int8 else y for y in values]

    def turned(self, a, b):
        return (
            a.T if self.attributes.get("transA") else a,
            b.T if self.attributes.get("transB") else b,
        )

    def _per_channel(self, values):
        return values.reshape(-1, *[1] * (len(self.inputs[0].shape) - 2))


def _digits(values):
    places = range(0, max(1, int(np.abs(values).max(initial=0)).bit_length()), 4)
    return [
        (2.0**n, (np.sign(values) * (np.abs(values) >> n & 15)).astype(np.float32)) for n in places
    ]


@lru_cache(maxsize=512)
def _session(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False
    options.log_severity_level = 3
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
