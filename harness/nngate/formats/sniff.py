"""Refuses a model file whose content is not what its name says."""

from pathlib import Path

from nngate.errors import UsageError
from nngate.formats.base import Format
from nngate.formats.registry import FORMATS
from nngate.units import show_size

_LARGEST_PROTOBUF = 2**31
# Files that are often mistaken for a model: their first bytes, and what to tell the user.
_OTHERS = {
    "zip": ((b"PK\x03\x04",), "a zip archive, as Keras 3 and PyTorch save"),
    "gzip": ((b"\x1f\x8b",), "compressed with gzip: unpack it"),
    "numpy": ((b"\x93NUMPY",), "a NumPy array"),
    "pickle": ((b"\x80\x02", b"\x80\x04"), "a pickle, which is never loaded"),
    "picture": ((b"\x89PNG", b"\xff\xd8\xff"), "a picture"),
    "gguf": ((b"GGUF",), "a GGUF file"),
}


def check_content(path: Path, format: Format) -> None:
    """Raise UsageError for a file that is of another kind, or too large for its format."""
    size = path.stat().st_size
    if size >= _LARGEST_PROTOBUF and format.is_protobuf:
        raise UsageError(
            f"{path}: it has {show_size(size)}, and its format holds less than 2 GiB: "
            "larger weights go in ONNX's external data, or in a SavedModel"
        )
    with path.open("rb") as file:
        head = file.read(512)
    if path.suffix.lower() == ".pbtxt" or _has_mark(head, format):
        return
    name, description = _content_of(head)
    expected = name in (format.name, *format.may_look_like) or (format.is_opaque and name != "html")
    if name and not expected:
        raise UsageError(f"{path}: despite its name, it is {description}")


def _has_mark(head: bytes, format: Format) -> bool:
    return any(head.startswith(mark, offset) for offset, mark in format.marks)


def _content_of(head: bytes) -> tuple[str, str]:
    """The name and description of what a file holds. Magic numbers count before guesses."""
    for format in FORMATS.values():
        if _has_mark(head, format):
            return format.name, format.description
    for name, (marks, description) in _OTHERS.items():
        if head.startswith(marks):
            return name, description
    if head.startswith(b'\0\0\0\0{"', 4):
        return "safetensors", "weights without a graph, as safetensors"
    if (
        head.removeprefix(b"\xef\xbb\xbf")
        .lstrip()
        .lower()
        .startswith((b"<!doctype html", b"<html"))
    ):
        return "html", "a web page: its download went wrong"
    guesses = (format for format in FORMATS.values() if format.recognises(head))
    return next(((format.name, format.description) for format in guesses), ("", ""))
