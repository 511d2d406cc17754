"""Fits a user's tensors and shapes to a model's inputs and outputs."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from nngate.cases.built import Declared, Tensors, show_shape
from nngate.cases.dtypes import numpy_type
from nngate.errors import UsageError, unknown
from nngate.worker.values import Value, as_value, type_name

_SHAPE = re.compile(r"(?:(?P<name>.+?)\s*[=:]\s*)?[\[(]?(?P<sides>\d+(?:\s*[x×,]\s*\d+)*),?[\])]?")


def fit(
    given: Tensors, ports: Sequence[Declared], source: Path, notes: list[str]
) -> dict[str, Value]:
    """The values of a file under the names of `ports`, in their order and of their types."""
    return {
        port.name: _fit_value(value, port, source, notes)
        for port, value in zip(ports, _in_order(given, ports, source), strict=True)
    }


def _in_order(given: Tensors, ports: Sequence[Declared], source: Path) -> list[Value]:
    names = [port.name for port in ports]
    unnamed = [[""], [f"arr_{n}" for n in range(len(given))], [str(n) for n in range(len(given))]]
    if set(given) != set(names):
        for keys in unnamed:
            if set(given) == set(keys):
                if len(given) != len(names):
                    raise UsageError(
                        f"{source}: it holds {len(given)} tensors without names, "
                        f"and the model has {len(names)}: {', '.join(names)}"
                    )
                return [given[key] for key in keys]
    by_name = {}
    for key, value in given.items():
        name = find_name(key, names)
        if name is None:
            raise UsageError(f"{source}: {unknown('tensor', key, names)}")
        if name in by_name:
            raise UsageError(f"{source}: it holds the tensor {name} twice")
        by_name[name] = value
    if missing := [name for name in names if name not in by_name]:
        raise UsageError(f"{source}: it has no tensor named {', '.join(missing)}")
    return [by_name[name] for name in names]


def find_name(typed: str, names: Sequence[str]) -> str | None:
    """The name that was meant, with or without TensorFlow's `:0`."""
    spellings = (typed, f"{typed}:0", typed.removesuffix(":0"))
    return next((name for name in spellings if name in names), None)


def _fit_value(value: Value, port: Declared, source: Path, notes: list[str]) -> Value:
    kind = type_name(value)
    if port.dtype == "optional" or (kind == "sequence" and port.dtype in ("sequence", "map")):
        return value
    if value is not None and not isinstance(value, list) and not port.admits(value.shape):
        raise UsageError(
            f"{source}: {port.name} has the shape {show_shape(value.shape)}, "
            f"and the model declares {port.show_shape()}{_mix_up(value.shape, port)}"
        )
    if kind == port.dtype:
        return value
    converted = _convert(value, port.dtype)
    if converted is None:
        raise UsageError(f"{source}: {port.name} is {kind}, and the model declares {port.dtype}")
    notes.append(f"{source}: {port.name} was converted from {kind} to {port.dtype}")
    return converted


def _mix_up(shape: tuple[int, ...], port: Declared) -> str:
    """A hint for a missing batch axis or a wrong layout. A guess could be wrong, so no fix."""
    if port.admits((1, *shape)):
        return ": it lacks the batch axis"
    whole = (1, *shape) if len(shape) == 3 else shape
    for given, wanted, order in (("NHWC", "NCHW", (0, 3, 1, 2)), ("NCHW", "NHWC", (0, 2, 3, 1))):
        if len(whole) == 4 and port.admits(tuple(whole[axis] for axis in order)):
            return f": it looks like {given[4 - len(shape) :]}, and the model takes {wanted}"
    return ""


def _convert(value: Value, dtype: str) -> Value:
    """Convert to `dtype`, or return None if a value would change. Floats may be rounded."""
    target = numpy_type(dtype)
    if target is None or not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf":
        return None
    with np.errstate(all="ignore"):
        converted = value.astype(target)
        back = converted.astype(value.dtype)
    if value.dtype.kind == "f" and "float" in dtype:
        kept = np.array_equal(np.isfinite(back), np.isfinite(value))
    else:
        kept = np.array_equal(back, value) and np.array_equal(
            converted.astype(float) < 0, value < 0
        )
    return as_value(converted) if kept else None


def narrowed(ports: Sequence[Declared], typed: Sequence[str]) -> list[Declared]:
    """The inputs with `--shape` applied. It fixes whole inputs or named dimensions."""
    by_name = {port.name: port for port in ports}
    symbols = {side for port in ports for side in port.shape or () if isinstance(side, str)}
    sizes: dict[int | str | None, int] = {}
    named: set[int | str | None] = set()
    given: dict[int | str | None, int]
    for text in typed:
        match = _SHAPE.fullmatch(text.strip())
        if not match or (match["name"] is None and len(ports) != 1):
            raise UsageError(f"--shape {text}: write INPUT=1x3x224x224, or DIMENSION=4")
        sides = tuple(map(int, re.findall(r"\d+", match["sides"])))
        if name := find_name(match["name"] or ports[0].name, list(by_name)):
            port = by_name[name]
            if not port.admits(sides):
                raise UsageError(f"--shape {text}: the model declares {name} {port.show_shape()}")
            given = {a: b for a, b in zip(port.shape or (), sides, strict=False) if a in symbols}
            by_name[name] = replace(port, shape=list(sides))
        elif match["name"] in symbols and len(sides) == 1:
            given = {match["name"]: sides[0]}
            named.add(match["name"])
        else:
            raise UsageError(
                f"--shape {text}: {unknown('input', match['name'], {*by_name, *symbols})}"
            )
        # Two inputs may differ in a dimension that the model gives one name.
        for symbol in (each for each in given if each in named):
            if sizes.get(symbol, given[symbol]) != given[symbol]:
                raise UsageError(f"--shape {text}: another --shape makes {symbol} {sizes[symbol]}")
        sizes |= given
    return [
        replace(port, shape=port.shape and [sizes.get(side, side) for side in port.shape])
        for port in by_name.values()
    ]


def shapes_by_name(typed: Sequence[str]) -> dict[str, list[int]]:
    """The sides in each option `--shape`. One without a name is under the empty name."""
    matches = filter(None, (_SHAPE.fullmatch(text.strip()) for text in typed))
    return {
        each["name"] or "": list(map(int, re.findall(r"\d+", each["sides"]))) for each in matches
    }


def shape_sets(typed: Sequence[str]) -> list[list[str]]:
    """The options `--shape` for each run of the model. One that repeats a name begins another."""
    by_name: dict[str, list[str]] = {}
    for text in dict.fromkeys(typed):
        match = _SHAPE.fullmatch(text.strip())
        by_name.setdefault((match["name"] or "").removesuffix(":0") if match else text, []).append(
            text
        )
    count = max(map(len, by_name.values()), default=1)
    for name, texts in by_name.items():
        if len(texts) not in (1, count):
            raise UsageError(f"--shape: {name} has {len(texts)} shapes: give it one, or {count}")
    return [[texts[n % len(texts)] for texts in by_name.values()] for n in range(count)]
