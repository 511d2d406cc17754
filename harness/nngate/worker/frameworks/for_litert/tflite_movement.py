"""TFLite's operators that only copy or pick values. Each takes its options, then its inputs."""

from __future__ import annotations

from typing import Any, Callable

import numpy as np

from nngate.worker.frameworks.for_litert.tflite_arithmetic import Options, without_options
from nngate.worker.values import Array


def _strided_slice(given: Options, x: Array, begin: Array, end: Array, strides: Array) -> Array:
    index: list[Any] = []
    for n, (first, last, stride) in enumerate(zip(begin, end, strides)):
        marked = {name for name in given if name.endswith("_mask") and given[name] >> n & 1}
        if "ellipsis_mask" in marked or "new_axis_mask" in marked:
            index.append(... if "ellipsis_mask" in marked else None)
        elif "shrink_axis_mask" in marked:
            index.append(0 if "begin_mask" in marked else first)
        else:
            last = None if "end_mask" in marked else last + first * bool(given.get("offset"))
            index.append(slice(None if "begin_mask" in marked else first, last, stride))
    return x[tuple(index)]


def _slice(x: Array, begin: Array, size: Array) -> Array:
    return x[tuple(slice(n, None if count < 0 else n + count) for n, count in zip(begin, size))]


def _gather(given: Options, x: Array, indices: Array) -> Array:
    axis, batched = given["axis"] % x.ndim, given["batch_dims"] % (indices.ndim + 1)
    if not batched:
        return np.take(x, indices, axis)
    inner = {"axis": axis - 1, "batch_dims": batched - 1}
    return np.stack([_gather(inner, *pair) for pair in zip(x, indices)])


def _split(_: Options, x: Array, sizes: Array, axis: Array) -> list[Array]:
    sizes = np.where(sizes < 0, x.shape[axis.item()] - sizes[sizes >= 0].sum(), sizes)
    return list(np.split(x, np.cumsum(sizes)[:-1], axis.item()))


def _space_to_depth(given: Options, x: Array) -> Array:
    (batch, height, width, _), n = x.shape, given["block_size"]
    blocks = x.reshape(batch, height // n, n, width // n, n, -1).swapaxes(2, 3)
    return blocks.reshape(batch, height // n, width // n, -1)


def _depth_to_space(given: Options, x: Array) -> Array:
    (batch, height, width, _), n = x.shape, given["block_size"]
    blocks = x.reshape(batch, height, width, n, n, -1).swapaxes(2, 3)
    return blocks.reshape(batch, height * n, width * n, -1)


def _space_to_batch(x: Array, block: Array, pads: Array) -> Array:
    x = np.pad(x, [(0, 0), *pads, *[(0, 0)] * (x.ndim - 1 - len(block))])
    places = (map(slice, start, [None] * len(block), block) for start in np.ndindex(*block))
    return np.concatenate([x[(slice(None), *place)] for place in places])


def _batch_to_space(x: Array, block: Array, crops: Array) -> Array:
    parts, sides = np.split(x, block.prod()), x.shape[1 : 1 + len(block)] * block
    y = np.zeros((len(parts[0]), *sides, *x.shape[1 + len(block) :]), x.dtype)
    for start, part in zip(np.ndindex(*block), parts):
        y[(slice(None), *map(slice, start, sides, block))] = part
    return y[(slice(None), *map(slice, crops[:, 0], sides - crops[:, 1]))]


def _nearest(given: Options, x: Array, size: Array) -> Array:
    for axis, count in enumerate(size.tolist(), start=1):
        side, corners = x.shape[axis], given["align_corners"]
        ratio = np.float32((side - 1) / (count - 1) if corners and count > 1 else side / count)
        at = (np.arange(count, dtype=np.float32) + given["half_pixel_centers"] / 2) * ratio
        x = np.take(x, np.minimum(np.floor(at + corners / 2).astype(int), side - 1), axis)
    return x


def _select(condition: Array, a: Array, b: Array) -> Array:
    return np.where(condition.reshape(condition.shape + (1,) * (a.ndim - condition.ndim)), a, b)


def _scatter(indices: Array, updates: Array, shape: Array) -> Array:
    y = np.zeros(shape, updates.dtype)
    np.add.at(y, tuple(np.moveaxis(indices, -1, 0)), updates)
    return y


def _sparse_to_dense(indices: Array, shape: Array, values: Array, default: Array) -> Array:
    y = np.full(shape, default, values.dtype)
    y[tuple(indices.reshape(-1, len(shape)).T)] = values
    return y


def _top(x: Array, count: Array) -> list[Array]:
    order = np.argsort(-x.astype(np.float64), -1, kind="stable")[..., : count.item()]
    return [np.take_along_axis(x, order, -1), order.astype(np.int32)]


def _unique(given: Options, x: Array) -> list[Array]:
    _, firsts, places = np.unique(x, return_index=True, return_inverse=True)
    ranks = np.argsort(np.argsort(firsts))
    return [x[np.sort(firsts)], ranks[places].astype(given["idx_out_type"])]


def _one_hot(given: Options, indices: Array, depth: Array, on: Array, off: Array) -> Array:
    hot = np.moveaxis(indices[..., None] == np.arange(depth.item()), -1, given["axis"])
    return np.where(hot, on, off)


def _set_diagonal(x: Array, diagonal: Array) -> Array:
    y, places = x.copy(), np.arange(diagonal.shape[-1])
    y[..., places, places] = diagonal
    return y


def _update(x: Array, update: Array, start: Array) -> Array:
    y, start = x.copy(), np.clip(start, 0, np.subtract(x.shape, update.shape))
    y[tuple(map(slice, start, start + update.shape))] = update
    return y


def _reverse_rows(given: Options, x: Array, lengths: Array) -> Array:
    y = x.copy()
    for row, length in zip(np.moveaxis(y, (given["batch_dim"], given["seq_dim"]), (0, 1)), lengths):
        row[:length] = row[:length][::-1].copy()
    return y


def _dilate(x: Array, gaps: Array, filler: Array) -> Array:
    y = np.full((np.array(x.shape) - 1) * gaps + 1, filler, x.dtype)
    y[tuple(slice(None, None, gap) for gap in gaps)] = x
    return y


def _reduce_window(given: Options, x: Array, start: Array, *window: Array) -> Array:
    join = getattr(
        np, {"MUL": "multiply"}.get(given["reduce_function"], given["reduce_function"].lower())
    )
    sides, strides, gaps = window
    y = start.reshape(())
    counts = (x.shape - (sides - 1) * gaps - 1) // strides + 1
    for tap in np.ndindex(*sides):
        first = tap * gaps
        y = join(y, x[tuple(map(slice, first, first + (counts - 1) * strides + 1, strides))])
    return y


def _mirror_pad(given: Options, x: Array, pads: Array) -> Array:
    return np.pad(x, pads, given["mode"].lower())


def _squeeze(given: Options, x: Array) -> Array:
    axes = given["squeeze_dims"]
    return np.squeeze(x, None if axes is None or not len(axes) else tuple(axes))


_PLAIN: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), lambda x: x),
    "TRANSPOSE": np.transpose,
    "PAD": np.pad,
    "PADV2": lambda x, pads, value: np.pad(x, pads, constant_values=value.item()),
    "SLICE": _slice,
    "TILE": np.tile,
    "EXPAND_DIMS": lambda x, axis: np.expand_dims(x, axis.item()),
    "BROADCAST_TO": np.broadcast_to,
    "REVERSE_V2": lambda x, axes: np.flip(x, tuple(axes)),
    "GATHER_ND": lambda x, indices: x[tuple(np.moveaxis(indices, -1, 0))],
    "EMBEDDING_LOOKUP": lambda indices, table: table[indices],
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "SELECT": _select,
    "SELECT_V2": np.where,
    "SCATTER_ND": _scatter,
    "SPARSE_TO_DENSE": _sparse_to_dense,
    "FILL": np.full,
    "TOPK_V2": _top,
    "MATRIX_DIAG": lambda x: x[..., None] * np.eye(x.shape[-1], dtype=x.dtype),
    "MATRIX_SET_DIAG": _set_diagonal,
    "DYNAMIC_UPDATE_SLICE": _update,
    "DILATE": _dilate,
}
MOVES: dict[str, Callable[..., Any]] = {
    **{name: without_options(function) for name, function in _PLAIN.items()},
    "RESHAPE": lambda given, x, *shape: x.reshape(shape[0] if shape else given["new_shape"]),
    "SQUEEZE": _squeeze,
    "CONCATENATION": lambda given, *xs: np.concatenate(xs, given["axis"]),
    "PACK": lambda given, *xs: np.stack(xs, given["axis"]),
    "UNPACK": lambda given, x: list(np.moveaxis(x, given["axis"], 0)),
    "SPLIT": lambda given, axis, x: np.split(x, given["num_splits"], axis.item()),
    "SPLIT_V": _split,
    "STRIDED_SLICE": _strided_slice,
    "GATHER": _gather,
    "MIRROR_PAD": _mirror_pad,
    "SPACE_TO_DEPTH": _space_to_depth,
    "DEPTH_TO_SPACE": _depth_to_space,
    "RESIZE_NEAREST_NEIGHBOR": _nearest,
    "REVERSE_SEQUENCE": _reverse_rows,
    "UNIQUE": _unique,
    "ONE_HOT": _one_hot,
}
SHAPES: dict[str, Callable[..., Any]] = {
    "SHAPE": lambda given, x: np.array(x.shape, given["out_type"]),
    "RANK": lambda _, x: np.array(x.ndim, np.int32),
    "ZEROS_LIKE": without_options(np.zeros_like),
}
# The option `to`, which the file does not hold, is the type of the output.
KERNELS: dict[str, Callable[..., Any]] = {
    **MOVES,
    **SHAPES,
    "CAST": lambda given, x: x.astype(given["to"]),
    "BITCAST": lambda given, x: x.view(given["to"]),
    "WHERE": without_options(np.argwhere),
    "RANGE": lambda _, first, *rest: np.arange(first, *rest, dtype=first.dtype),
    "BROADCAST_ARGS": lambda _, a, b: np.array(np.broadcast_shapes(a, b), a.dtype),
    "REDUCE_WINDOW": _reduce_window,
}
