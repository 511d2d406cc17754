"""Named values in an .npz that NumPy reads without pickle.

An ordinary tensor is a member under its own name. A sequence, an absent optional or a narrow type
is spread over numbered members, and a JSON member says how to put it together again.
"""

import io
import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np

from nngate.cases.built import Tensors
from nngate.errors import UsageError, one_line
from nngate.files import check_format, check_readable
from nngate.units import show_size
from nngate.worker.values import Narrow, Value, as_value, type_name

FORMAT = 1
LARGEST = 8 << 30  # Bytes in one file, or in a model's seeded inputs.
_MANIFEST = "__nngate__"


def pack(values: Tensors, about: Mapping[str, Any] | None = None) -> bytes:
    """The file's bytes, identical for identical values. `about` is stored with them."""
    buffer = io.BytesIO()
    write(buffer, values, about)
    return buffer.getvalue()


def write(file: Path | IO[bytes], values: Tensors, about: Mapping[str, Any] | None = None) -> None:
    """Write the bytes that `pack` returns, without holding them all in memory."""
    members: dict[str, Any] = {}

    def layout(value: Value, name: str) -> Any:
        if value is None:
            return None
        if isinstance(value, list):
            return [layout(item, f"{name}[{n}]") for n, item in enumerate(value)]
        while name in members or name == _MANIFEST:
            name += "_"
        members[name] = plain(value)
        return {"member": name, "type": type_name(value)}

    layouts = {name: layout(value, name) for name, value in values.items()}
    ordinary = list(members) == list(values) and all(
        isinstance(v, np.ndarray) for v in values.values()
    )
    if about is not None or not ordinary:
        manifest = {"format": FORMAT, **(about or {}), "values": layouts}
        members[_MANIFEST] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in members.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    members.clear()  # `layout` refers to itself, so the arrays would live until the next GC.


def plain(tensor: Any) -> Any:
    """A tensor as an array that an .npy file holds without pickle."""
    if isinstance(tensor, Narrow):
        return tensor.codes
    return tensor.astype(str) if type_name(tensor) == "string" else np.asarray(tensor, order="C")


def read(path: Path) -> tuple[dict[str, Value], dict[str, Any]]:
    """The values of an .npz or .npy (one value, named ""), and the `about` stored with them."""
    check_readable(path)
    try:
        members = _members(path)
        if _MANIFEST not in members:
            return {name: _as_value(array) for name, array in members.items()}, {}
        about = json.loads(members[_MANIFEST].tobytes())
        check_format(path, about.get("format"), FORMAT)
        return {name: _assemble(how, members) for name, how in about.pop("values").items()}, about
    except (UsageError, MemoryError):
        raise
    except Exception as error:  # zipfile, zlib and NumPy's header parser raise different types.
        if "allow_pickle" in str(error):
            raise UsageError(f"{path}: it holds pickled objects, which are never loaded") from error
        raise UsageError(f"{path}: damaged or cut short: {one_line(error)}") from error


def _as_value(array: Any) -> Value:
    """Like `as_value`, but with no copy if the array needs no change."""
    return array if array.dtype.kind in "biufc" and array.dtype.isnative else as_value(array)


def _members(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        start = file.read(6)
        file.seek(0)
        if start == np.lib.format.MAGIC_PREFIX:
            return {"": _array(path, file, path.stat().st_size)}
        if not start.startswith(b"PK"):
            kind = "a pickle, which is never loaded" if start[:1] == b"\x80" else "not .npz or .npy"
            raise UsageError(f"{path}: it is {kind}")
        with zipfile.ZipFile(file) as archive:
            check_size(path, sum(member.file_size for member in archive.infolist()))
            members = {}
            for member in archive.infolist():
                # macOS adds these to an archive that it makes.
                if not member.is_dir() and not member.filename.startswith("__MACOSX/"):
                    with archive.open(member) as stream:
                        array = _array(path, stream, member.file_size)
                    members[member.filename.removesuffix(".npy")] = array
            return members


def _array(path: Path, stream: IO[bytes], size: int) -> Any:
    """Read one array. The header is checked first, as NumPy allocates whatever it asks for."""
    old = np.lib.format.read_magic(stream) == (1, 0)
    header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
    shape, _, dtype = header(stream)
    needed = math.prod(shape) * dtype.itemsize
    check_size(path, max(needed, math.prod(shape)))
    if needed > size and not dtype.hasobject:
        raise ValueError(f"it has {size} bytes for a tensor of {needed}")
    stream.seek(0)
    return np.lib.format.read_array(stream, allow_pickle=False)


def check_size(source: object, size: int) -> None:
    if size > LARGEST:
        raise UsageError(
            f"{source}: that is {show_size(size)} of tensors, and the limit is {show_size(LARGEST)}"
        )


def _assemble(layout: Any, members: dict[str, Any]) -> Value:
    if layout is None:
        return None
    if isinstance(layout, list):
        return [_assemble(item, members) for item in layout]
    value = _as_value(members[layout["member"]])
    return value if type_name(value) == layout["type"] else Narrow(layout["type"], value)
