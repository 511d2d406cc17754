"""TFLite models, which LiteRT runs."""

from nngate.formats.base import Format


class TfLite(Format):
    suffixes = (".tflite",)
    reader = "litert"
    made_by = "tensorflow"
    default_toolchain = "litert"
    description = "a TFLite model: name it .tflite"
    marks = ((4, b"TFL3"),)
    computed_as = "tflite"
    channels_last = True
    stateful_ops = frozenset({"LSTM", "RNN"})


FORMAT = TfLite()
