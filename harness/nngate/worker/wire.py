"""Messages between processes: a fixed prefix, a JSON tree, then the raw bytes of its tensors."""

from __future__ import annotations

import json
import struct
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from nngate.worker.values import NARROW_BITS, Narrow, code_type, strings, type_name

_MAGIC = b"NNG1"
_PREFIX = struct.Struct("<4sQQ")
_LARGEST = 1 << 36
# Most nodes; they need no call of `tree`.
_SCALARS = frozenset((str, int, float, bool, type(None)))
# Data of at least this size is aligned in the frame, so that it can be used without a copy.
_BULK, _ALIGNMENT = 1 << 16, 64


class WireError(Exception):
    """The bytes are not a message."""


def encode(message: Any) -> bytes:
    """Encode a tree of dicts, lists, JSON scalars, bytes and tensors as one frame."""
    return b"".join(pieces(message))


def pieces(message: Any) -> list[Any]:
    """Encode a message as the parts of a frame, without copying large tensors."""
    chunks: list[Any] = []

    def keep(data: Any) -> int:
        chunks.append(data)
        return len(data)

    def raw(array: Any) -> int:
        little = array.astype(array.dtype.newbyteorder("<"), copy=False)
        return keep(little.tobytes() if little.nbytes < _BULK else little.ravel().view("u1").data)

    def tree(node: Any) -> Any:
        if isinstance(node, dict):
            return {"dict": {k: x if type(x) in _SCALARS else tree(x) for k, x in node.items()}}
        if isinstance(node, (list, tuple)):
            return [x if type(x) in _SCALARS else tree(x) for x in node]
        if isinstance(node, bytes):
            return {"bytes": keep(node)}
        if isinstance(node, Narrow):
            return {"tensor": [node.dtype, node.shape, raw(node.codes)]}
        if isinstance(node, np.ndarray):
            if type_name(node) == "string":
                return {"strings": [node.reshape(-1).tolist(), node.shape]}
            return {"tensor": [type_name(node), node.shape, raw(node)]}
        return tree(dict(node)) if isinstance(node, Mapping) else node

    header = json.dumps(tree(message)).encode()
    body, start = [], _PREFIX.size + len(header)
    end = start
    for chunk in chunks:
        gap = _gap(end, len(chunk))
        body += [bytes(gap), chunk] if gap else [chunk]
        end += gap + len(chunk)
    chunks.clear()  # `tree` is in a reference cycle, which would keep the tensors alive.
    return [_PREFIX.pack(_MAGIC, len(header), end - start), header, *body]


def read_frame(read: Callable[[int], bytes]) -> bytes:
    """The next frame from `read`, which returns exactly the count it is asked for, or raises."""
    prefix = read(_PREFIX.size)
    return prefix + read(sum(_sizes(prefix)))


def whole_frames(data: bytearray) -> Iterator[bytes]:
    """Remove and yield the complete frames at the start of `data`."""
    while len(data) >= _PREFIX.size:
        size = _PREFIX.size + sum(_sizes(bytes(data[: _PREFIX.size])))
        if len(data) < size:
            return
        yield bytes(data[:size])
        del data[:size]


def decode(frame: Any) -> Any:
    """Decode a frame. If it is a writable buffer, large tensors are views into it."""
    view = memoryview(frame)
    header_size, body_size = _sizes(bytes(view[: _PREFIX.size]))
    position = _PREFIX.size + header_size
    if len(frame) != position + body_size:
        raise WireError("the message is not as long as it says")

    def take(size: int) -> memoryview:
        nonlocal position
        position += _gap(position, size) + size
        return view[position - size : position]

    def tensor(dtype: str, shape: list[int], size: int) -> Any:
        stored = np.dtype(code_type(dtype) if dtype in NARROW_BITS else dtype)
        if stored.kind not in "biufc":
            raise WireError(f"{dtype} is not a tensor type")
        array = np.frombuffer(take(size), stored.newbyteorder("<")).reshape(shape)
        array = array.astype(stored, copy=size < _BULK or view.readonly)
        return Narrow(dtype, array) if dtype in NARROW_BITS else array

    def tree(node: Any) -> Any:
        if isinstance(node, list):
            return [x if type(x) in _SCALARS else tree(x) for x in node]
        if not isinstance(node, dict):
            return node
        if "dict" in node:
            return {k: x if type(x) in _SCALARS else tree(x) for k, x in node["dict"].items()}
        if "bytes" in node:
            return bytes(take(node["bytes"]))
        if "strings" in node:
            return strings(*node["strings"])
        return tensor(*node["tensor"])

    try:
        return tree(json.loads(bytes(view[_PREFIX.size : position])))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise WireError(f"the message is damaged: {error}") from error
    finally:
        view = memoryview(b"")  # `tree` refers to itself, and would keep the frame alive.


def _gap(position: int, size: int) -> int:
    return -position % _ALIGNMENT if size >= _BULK else 0


def _sizes(frame: bytes) -> tuple[int, int]:
    if len(frame) >= _PREFIX.size:
        magic, header_size, body_size = _PREFIX.unpack_from(frame)
        if magic == _MAGIC and header_size + body_size <= _LARGEST:
            return header_size, body_size
    raise WireError(f"expected a message, got {frame[: _PREFIX.size]!r}")
