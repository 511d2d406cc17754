"""Reads from a .pte file how its inputs lie in memory. The runtime neither tells nor checks it."""

from __future__ import annotations

import mmap
import struct
from typing import Any

from flatbuffers.table import Table

# The numbers of fields in ExecuTorch's program.fbs, which only ever adds new ones.
_PLANS, _NAME, _VALUES, _INPUTS = 1, 0, 2, 3
_KIND, _VALUE, _DIM_ORDER = 0, 1, 3
_TENSOR = 5


def dim_orders(path: str, method: str) -> list[list[int]]:
    """Return the axes of each tensor input, from the outermost in memory to the innermost."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        program = Table(data, struct.unpack_from("<I", data)[0])
        plans = {p.String(_at(p, _NAME)): p for p in _tables(program, _PLANS)}
        plan = plans[method.encode()]
        values = _tables(plan, _VALUES)
        inputs = [values[number] for number in _numbers(plan, _INPUTS, "i")]
        return [
            _numbers(Table(data, each.Indirect(_at(each, _VALUE))), _DIM_ORDER, "B")
            for each in inputs
            if data[_at(each, _KIND)] == _TENSOR
        ]


def _offset(table: Any, field: int) -> int:
    """It is 0 if the field is absent."""
    return int(table.Offset(4 + 2 * field))


def _at(table: Any, field: int) -> int:
    return int(table.Pos) + _offset(table, field)


def _vector(table: Any, field: int) -> tuple[int, int]:
    """Return where it starts, and its length."""
    offset = _offset(table, field)
    return (table.Vector(offset), table.VectorLen(offset)) if offset else (0, 0)


def _numbers(table: Any, field: int, code: str) -> list[int]:
    start, count = _vector(table, field)
    return list(struct.unpack_from(f"<{count}{code}", table.Bytes, start))


def _tables(table: Any, field: int) -> list[Any]:
    start, count = _vector(table, field)
    return [Table(table.Bytes, table.Indirect(start + 4 * n)) for n in range(count)]
