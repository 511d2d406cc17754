"""TensorFlow's frozen graphs."""

import re
from pathlib import Path

from nngate.formats.base import Format

_FIRST_NODE = re.compile(rb"\n[\x80-\xff]{0,9}[\x00-\x7f]\n")  # Its tag and length, then a name.


class TensorFlowFormat(Format):
    """The base class of TensorFlow's formats."""

    reader = "tensorflow"
    computed_as = "tflite"
    default_toolchain = "litert"
    exports = ("pb", "saved_model", "tflite")
    channels_last = True
    ordered = False
    path_is_a_glob = True


class FrozenGraph(TensorFlowFormat):
    kind = "graph"
    suffixes = (".pb", ".pbtxt")
    description = "a TensorFlow graph: name it .pb"
    is_protobuf = True
    is_frozen = True

    def is_model(self, path: Path) -> bool:
        """Skip .pbtxt files, since label maps have that suffix too."""
        return super().is_model(path) and path.suffix.lower() != ".pbtxt"

    def recognises(self, head: bytes) -> bool:
        return bool(_FIRST_NODE.match(head)) and b"\x12" in head


FORMAT = FrozenGraph()
