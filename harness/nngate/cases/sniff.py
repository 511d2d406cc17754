"""Tells what a file really is, where its name says something else."""

from pathlib import Path

from nngate.errors import UsageError
from nngate.units import show_size

LARGEST_MESSAGE = 2**31  # Protocol buffers and flatbuffers hold no more.
_MARKS = (
    (4, b"TFL3", "tflite"),
    (0, b"\x89HDF\r\n", "keras"),
    (0, b"RKNN", "rknn"),
    (0, b"PK\x03\x04", "zip"),
    (0, b"\x1f\x8b", "gzip"),
    (0, b"\x93NUMPY", "numpy"),
    (0, b"\x80\x02", "pickle"),
    (0, b"\x80\x04", "pickle"),
    (0, b"\x89PNG", "picture"),
    (0, b"\xff\xd8\xff", "picture"),
    (0, b"GGUF", "gguf"),
    (8, b'{"', "safetensors"),
)
_WORDS = {
    "onnx": "an ONNX model: name it .onnx",
    "graph": "a TensorFlow graph: name it .pb",
    "saved": "a SavedModel's saved_model.pb: give its folder, with that name in it",
    "tflite": "a TFLite model: name it .tflite",
    "keras": "an HDF5 file, as Keras saves: name it .h5",
    "rknn": "an RKNN model: name it .rknn",
    "openvino": "XML, as OpenVINO saves: name it .xml",
    "zip": "a zip archive, as Keras 3 and PyTorch save",
    "gzip": "compressed with gzip: unpack it",
    "numpy": "a NumPy array",
    "pickle": "a pickle, which is never loaded",
    "picture": "a picture",
    "gguf": "a GGUF file",
    "safetensors": "weights without a graph, as safetensors",
    "html": "a web page: its download went wrong",
}
# A checkpoint's .meta begins as a graph does.
_ALSO = {"keras": ("zip",), "checkpoint": ("graph",)}


def check_content(path: Path, kind: str) -> None:
    """Refuse at once a file that is of another kind, too large, or plainly cut short."""
    size = path.stat().st_size
    if size >= LARGEST_MESSAGE and kind in ("onnx", "graph", "checkpoint"):
        raise UsageError(
            f"{path}: it has {show_size(size)}, and its format holds less than 2 GiB: "
            "larger weights go in ONNX's external data, or in a SavedModel"
        )
    with path.open("rb") as file:
        start = file.read(512)
    found = None if path.suffix.lower() == ".pbtxt" else _kind_of(start)
    if found and found not in (kind, *_ALSO.get(kind, ())):
        raise UsageError(f"{path}: despite its name, it is {_WORDS[found]}")
    if found == "onnx" and (needed := _declared_size(path)) > size:
        raise UsageError(f"{path}: it is cut short, at {size} of at least {needed} bytes")


def _kind_of(start: bytes) -> str | None:
    for place, mark, kind in _MARKS:
        if start.startswith(mark, place) and (kind != "safetensors" or start[4:8] == bytes(4)):
            return kind
    text = start.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if text.startswith((b"<!doctype html", b"<html")):
        return "html"
    if text.startswith((b"<?xml", b"<net ")):
        return "openvino"
    if start[:1] == b"\x08" and start[1:2] < b"\x20":  # The IR version, or a schema's version 1.
        return "saved" if start[1:3] == b"\x01\x12" else "onnx"
    # A node, and within it a name.
    return (
        "graph"
        if start[:1] == b"\n" and start.startswith(b"\n", _varint(start, 1)[1]) and b"\x12" in start
        else None
    )


def _declared_size(path: Path) -> int:
    """Where the message's fields end, by their own lengths."""
    end = 0
    with path.open("rb") as file:
        for _ in range(10_000):
            file.seek(min(end, LARGEST_MESSAGE))
            if not (head := file.read(20)):
                break
            tag, after = _varint(head, 0)
            number, after = _varint(head, after)
            if tag & 7 not in (0, 2):
                return 0
            end += after + number * (tag & 7 == 2)
    return end


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Its value, and the place after it."""
    value = 0
    for count, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, start + count + 1
    return value, len(data) + 1
