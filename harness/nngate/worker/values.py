"""The values of a model's inputs and outputs: tensors, sequences and absent optionals."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, List, Mapping, Union

import numpy as np

Array = Any  # NumPy 1.18, which TensorFlow 1 needs, has no numpy.typing.

# The types that NumPy lacks, under the names that ml_dtypes gives them.
NARROW_BITS = {
    "bfloat16": 16,
    "float8_e4m3fn": 8,
    "float8_e4m3fnuz": 8,
    "float8_e5m2": 8,
    "float8_e5m2fnuz": 8,
    "float8_e8m0fnu": 8,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
    "float4_e2m1fn": 4,
    "int4": 4,
    "uint4": 4,
    "int2": 2,
    "uint2": 2,
}


@dataclass(frozen=True, eq=False)
class Narrow:
    """A tensor of a type that NumPy lacks, as one unsigned bit pattern per element."""

    dtype: str
    codes: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.codes.shape)

    def packed(self) -> Array:
        """The bytes as runtimes hold them: no padding, the first element in the lowest bits."""
        octets = np.ascontiguousarray(self.codes).reshape(-1).view(np.uint8)
        width = NARROW_BITS[self.dtype]
        if width >= 8:
            return octets
        bits = np.unpackbits(octets[:, None], axis=1, count=width, bitorder="little")
        return np.packbits(bits, bitorder="little")

    @classmethod
    def unpacked(cls, dtype: str, shape: tuple[int, ...], data: bytes) -> Narrow:
        """The inverse of `packed`."""
        width = NARROW_BITS[dtype]
        codes = np.frombuffer(data, code_type(dtype))
        if width < 8:
            count = int(np.prod(shape))
            bits = np.unpackbits(codes, count=count * width, bitorder="little")
            codes = np.packbits(bits.reshape(count, width), axis=1, bitorder="little")
        return cls(dtype, codes.reshape(shape))


Value = Union["np.ndarray[Any, Any]", Narrow, List["Value"], None]


def code_type(dtype: str) -> str:
    return "uint16" if NARROW_BITS[dtype] > 8 else "uint8"


def type_name(value: Value) -> str:
    """The NumPy or ml_dtypes name of a tensor's type, or `string`, `sequence` or `none`."""
    if value is None:
        return "none"
    if isinstance(value, list):
        return "sequence"
    if isinstance(value, Narrow):
        return value.dtype
    return "string" if value.dtype.kind in "OUS" else _name_of(value.dtype)


@functools.lru_cache(maxsize=None)
def _name_of(dtype: Any) -> str:
    """Return a dtype's name. Cached, because NumPy computes it in Python each time."""
    return str(dtype.name)


def size_of(value: Any) -> int:
    """The bytes in a value, or in a list or a mapping of values."""
    if isinstance(value, (np.ndarray, Narrow)):
        return int((value.codes if isinstance(value, Narrow) else value).nbytes)
    return sum(map(size_of, value.values() if isinstance(value, Mapping) else value or ()))


def as_value(thing: Any) -> Value:
    """Copy a result of a vendor's package into a Value that shares no memory with it."""
    if thing is None:
        return None
    if isinstance(thing, Narrow):
        return Narrow(thing.dtype, np.array(thing.codes))
    if isinstance(thing, (list, tuple)):
        return [as_value(item) for item in thing]
    if isinstance(thing, dict):  # An ONNX map, as ZipMap makes: its keys, then its values.
        keys = sorted(thing)
        return [as_value(np.array(keys)), as_value(np.array([thing[key] for key in keys]))]
    array = np.array(thing)
    name = _name_of(array.dtype)
    if name in NARROW_BITS:
        return Narrow(name, array.view(code_type(name)) & (2 ** NARROW_BITS[name] - 1))
    if array.dtype.kind in "OUS":
        return strings([_text(item) for item in array.flat], array.shape)
    if array.dtype.kind not in "biufc":
        raise TypeError(f"{array.dtype} is not a tensor type")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def strings(items: list[str], shape: tuple[int, ...]) -> Value:
    return np.array(items, dtype=object).reshape(shape)


def _text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode("utf-8", "surrogateescape")
    if isinstance(item, str):
        return str(item)
    raise TypeError(f"a tensor cannot hold a {type(item).__name__}")
