"""TOSA's reference model as a toolchain. It takes one int8 convolution in ONNX's QDQ form."""

import numpy as np
import onnx
from tosa_tools import tosa_reference_model
from tosa_tools import tosa_serializer as tosa

from nngate.worker.adapter import Toolchain, Unsupported

FACTS = {
    "package": "tosa-tools",
    "default_version": "2026.11.0",
    "formats": ["onnx"],
    "pins": [{"install": ["onnx==1.19.1"]}],
    "options": {"rounding": "SINGLE_ROUND", "bits": 32},
}
INT8, INT32 = tosa.DType.INT8, tosa.DType.INT32


class Adapter(Toolchain):
    def describe(self):
        return {"version": FACTS["default_version"]}

    def load(self, artifact, job):
        graph = onnx.load(artifact).graph
        values = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        writers = {node.output[0]: node for node in graph.node}
        (conv,) = [node for node in graph.node if node.op_type == "Conv"]
        names = (*conv.input, graph.output[0].name)
        given = {a.name: onnx.helper.get_attribute_value(a) for a in conv.attribute}
        return given, [[values.get(name) for name in writers[n].input] for n in names]

    def run(self, loaded, inputs, job):
        given, ((_, x_scale, x_zero), (w, w_scale, _), (bias, *_), (_, scale, zero)) = loaded
        (x,), (batch, channels, height, width) = inputs.values(), job.outputs[0].shape
        if "auto_pad" in given:
            raise Unsupported("it takes only explicit padding", "auto_pad")
        x = np.clip(np.rint(x / x_scale) + x_zero, -128, 127).astype(np.int8)
        strides, dilations = (given.get(name, [1, 1]) for name in ("strides", "dilations"))
        top, left, _, _ = given.get("pads", [0] * 4)
        # TOSA wants no input left over after the last window.
        spans = (np.array([height, width]) - 1) * strides + (np.array(w.shape[2:]) - 1) * dilations
        x = x[:, :, : spans[0] + 1 - top, : spans[1] + 1 - left].transpose(0, 2, 3, 1).copy()
        bottom, right = spans + 1 - [top, left] - x.shape[1:3]

        graph, shape = tosa.TosaSerializer(), [batch, height, width, channels]

        def constants(*pairs):
            arrays = [(np.atleast_1d(value), dtype) for value, dtype in pairs]
            return [graph.addConst(list(a.shape), dtype, a).name for a, dtype in arrays]

        source = graph.currRegion.currBasicBlock.addTensor("x", list(x.shape), INT8)
        graph.addInputTensor(source)
        sums, how = graph.addIntermediate(shape, INT32), tosa.TosaSerializerAttribute()
        how.Conv2dAttribute([top, bottom, left, right], strides, dilations, False, INT32)
        kernel = w.transpose(0, 2, 3, 1).copy()
        rest = constants((kernel, INT8), (bias, INT32), (x_zero, INT8), (np.int8(0), INT8))
        graph.addOperator(tosa.Op.CONV2D, ["x", *rest], [sums.name], how)

        bits, how = self.options["bits"], tosa.TosaSerializerAttribute()
        ratio = np.broadcast_to(np.float64(x_scale) * w_scale / scale, channels)
        fraction, exponent = np.frexp(ratio)
        multiplier = np.floor(fraction * 2 ** (bits - 1)).astype(f"int{bits}")
        rounding = getattr(tosa.RoundingMode, self.options["rounding"])
        how.RescaleAttribute(bits == 32, rounding, True, False, False)
        rest = constants(
            (multiplier, getattr(tosa.DType, f"INT{bits}")),
            ((bits - 1 - exponent).astype(np.int8), INT8),
            (np.int32(0), INT32),
            (zero, INT8),
        )
        result = graph.addOutput(shape, INT8)
        graph.addOperator(tosa.Op.RESCALE, [sums.name, *rest], [result.name], how)

        (codes,), status = tosa_reference_model.run(graph.serialize(), [x])
        assert status == tosa_reference_model.GraphStatus.TOSA_VALID, status
        codes = codes.view(np.int8).reshape(shape).transpose(0, 3, 1, 2)
        return [(codes.astype(np.float32) - zero) * scale]
