"""ONNX models."""

from nngate.formats.base import Format

DEFAULT_OPSET = 17


class Onnx(Format):
    suffixes = (".onnx",)
    reader = "onnx"
    default_toolchain = "onnxruntime"
    description = "an ONNX model: name it .onnx"
    computed_as = "onnx"
    is_protobuf = True
    default_opset = DEFAULT_OPSET
    has_test_data = True
    reports_training = True

    def recognises(self, head: bytes) -> bool:
        """An ONNX file starts with its IR version. A SavedModel starts alike, but with a 1."""
        return head[:1] == b"\x08" and head[1:2] < b"\x20" and head[1:3] != b"\x01\x12"


FORMAT = Onnx()
