"""The settings of the quantiser in TensorFlow's converter."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Iterable, Iterator, Mapping, NamedTuple

import tensorflow as tf

from nngate.worker.adapter import Findings, Job, Unavailable
from nngate.worker.frameworks.for_tensorflow.tensorflow_lite import RELEASE, converter_for
from nngate.worker.names import unmatched
from nngate.worker.scheme import Scheme

_INT16 = "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
_SWITCHES = ("disable_per_channel", "disable_per_channel_quantization_for_dense_layers")
_DENYLISTS = ("denylisted_ops", "denylisted_nodes")
# The axis of their weights that has the output channels.
_CHANNELS = {"CONV_2D": 0, "DEPTHWISE_CONV_2D": 3, "FULLY_CONNECTED": 0, "TRANSPOSE_CONV": 0}


class _Op(NamedTuple):
    kind: str
    inputs: list[str]
    outputs: list[str]
    per_channel: bool | None  # None if it has no quantised weights with several channels.


def quantise(job: Job, options: Mapping[str, Any], path: str) -> Findings:
    """With the option `integer_ends`, the inputs and outputs are integers too."""
    converter, settings = converter_for(job, "int8"), options.get("quantiser", {})
    wide = settings.get("activations_type") == "int16"
    denylists = any(key in settings for key in _DENYLISTS)
    if wide and denylists:
        raise Unavailable("the converter has denylists only for int8 activations")
    if wide:
        _need(hasattr(tf.lite.OpsSet, _INT16), "int16 activations")
        converter.target_spec.supported_ops = {getattr(tf.lite.OpsSet, _INT16)}
    integer_ends = options.get("integer_ends", False)
    if integer_ends and not denylists:
        ends = tf.int16 if wide else tf.int8
        converter.inference_input_type = converter.inference_output_type = ends
    for key in filter(settings.get, _SWITCHES):
        _need(hasattr(converter, f"_experimental_{key}"), key)
        setattr(converter, f"_experimental_{key}", True)
    denied: list[_Op] = []
    unapplied: list[str] = []
    if denylists:  # This is how TensorFlow's quantisation debugger applies them.
        _need(RELEASE >= (2, 7), "denylists")
        from tensorflow.lite.python.convert import mlir_quantize

        converter._experimental_calibrate_only = True
        calibrated = converter.convert()
        denied, unapplied = _denied(calibrated, settings)
        calibrated, names = _renamed(calibrated, {name for op in denied for name in op.outputs})
        dense = {"disable_per_channel_for_dense_layers": True} if settings.get(_SWITCHES[1]) else {}
        model = mlir_quantize(
            calibrated,
            disable_per_channel=settings.get(_SWITCHES[0], False),
            fully_quantize=integer_ends,
            denylisted_ops=settings.get("denylisted_ops"),
            denylisted_nodes=names,
            **dense,
        )
    else:
        model = converter.convert()
    Path(path).write_bytes(model)

    # Older releases give one scale to a dense layer's weights, and the oldest have no parser.
    layers = {op.per_channel for op in _ops(model)} - {None} if RELEASE >= (2, 3) else {True, False}
    # An output's name gets a digit at its end, if the operator's weights have taken that name.
    in_float = [
        name[:-1] if name[:-1] in op.inputs else name for op in denied for name in op.outputs
    ]
    scheme = Scheme(
        activations="symmetric" if wide else "asymmetric",
        activation_bits=16 if wide else 8,
        per_channel=layers != {False} and not settings.get(_SWITCHES[0]),
        float_nodes=list(map(re.escape, _nodes(in_float))),
        approximate=len(layers) > 1,
    )
    return Findings(scheme=scheme, unapplied=unapplied)


def _need(present: bool, what: str) -> None:
    if not present:
        raise Unavailable(f"the converter of TensorFlow {tf.__version__} has no {what}")


def _denied(calibrated: bytes, settings: Mapping[str, Any]) -> tuple[list[_Op], list[str]]:
    """Return the operators that stay in float, and a sentence for each name that misses."""
    kinds, nodes = (settings.get(key, ()) for key in _DENYLISTS)
    ops = list(_ops(calibrated))
    known = {name for op in ops for name in (*op.outputs, *_nodes(op.outputs))}
    missed = unmatched("denylisted_ops", kinds, set(_builtins().values()), "TFLite builtin")
    missed += unmatched("denylisted_nodes", nodes, known, "node of the float .tflite")
    denied = [op for op in ops if op.kind in kinds or {*op.outputs, *_nodes(op.outputs)} & {*nodes}]
    return denied, missed


def _renamed(calibrated: bytes, outputs: set[str]) -> tuple[bytes, list[str]]:
    """Give these tensors plain names, and return the model and the names.

    TensorFlow 2.22 ignores the long name of a fused Conv, BatchNormalization and Relu.
    """
    from tensorflow.lite.tools import flatbuffer_utils

    model = flatbuffer_utils.convert_bytearray_to_object(calibrated)
    names: list[str] = []
    for graph in model.subgraphs:
        for number, tensor in enumerate(graph.tensors):
            if tensor.name.decode(errors="replace") in outputs:
                if number not in graph.outputs:
                    tensor.name = f"denylisted_{len(names)}".encode()
                names.append(tensor.name.decode())
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model)), names


def _nodes(outputs: Iterable[str]) -> list[str]:
    """A fused operator's output is named after all its TensorFlow nodes."""
    return [node for name in outputs for node in name.split(";")]


def _builtins() -> dict[int, str]:
    from tensorflow.lite.python.schema_py_generated import BuiltinOperator

    return {number: name for name, number in vars(BuiltinOperator).items() if name.isupper()}


def _ops(content: bytes) -> Iterator[_Op]:
    from tensorflow.lite.python.schema_py_generated import Model

    model, builtins = Model.GetRootAsModel(content, 0), _builtins()
    for graph in map(model.Subgraphs, range(model.SubgraphsLength())):
        for op in map(graph.Operators, range(graph.OperatorsLength())):
            code = model.OperatorCodes(op.OpcodeIndex())
            kind, per_channel = builtins.get(code.BuiltinCode(), ""), None
            if kind in _CHANNELS:
                weights = graph.Tensors(op.Inputs(1))
                scales = weights.Quantization().ScaleLength() if weights.Quantization() else 0
                stored = model.Buffers(weights.Buffer()).DataLength()
                if scales and stored and weights.Shape(_CHANNELS[kind]) > 1:
                    per_channel = scales > 1
            inputs = _names(graph, map(op.Inputs, range(op.InputsLength())))
            outputs = _names(graph, map(op.Outputs, range(op.OutputsLength())))
            yield _Op(kind, inputs, outputs, per_channel)


def _names(graph: Any, tensors: Iterable[int]) -> list[str]:
    return [(graph.Tensors(n).Name() or b"").decode(errors="replace") for n in tensors if n >= 0]
