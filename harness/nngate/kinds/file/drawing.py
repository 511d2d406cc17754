"""Draws the values of seeded inputs."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nngate.cases.built import Declared
from nngate.cases.dtypes import numpy_type
from nngate.cases.network import photos
from nngate.cases.userdata import find_name
from nngate.errors import UsageError, unknown
from nngate.worker.values import NARROW_BITS, Value, as_value

Shape = tuple[int, ...]
Ranges = Mapping[str, tuple[float, float]]
# The values of the inputs whose use is not known. The later ones are tried if the first fails.
PLAIN, POSITIVE, ZEROS = "", "floats from 0.1 to 1, and ones", "floats from 0.1 to 1, and zeros"
_DRAWN_AT_ONCE = 1 << 20  # Each takes 8 bytes as it is drawn.
_FIRST_INDICES = 10
_SMALLEST_PICTURE = 16
_MEAN, _SPREAD = 114.0, 58.0  # About those of the pixels that classifiers are trained on.
_NAMED = {"mask": "mask", "positions": "position|pos_id", "length": "length|_lens?$|^lens?$"}


@dataclass(frozen=True)
class Use:
    """What a graph does with an input."""

    role: str = ""  # index, mask, positions, length, switch or values.
    count: int | None = None  # Of an index: the entries of its table. Of a length: the longest.
    values: Sequence[float] = ()

    @classmethod
    def of(cls, port: Declared, found: Mapping[str, Any] | None) -> "Use":
        """The use that the graph shows. Where that leaves room, a whole number's name tells."""
        use = cls(**found or {})
        named = [role for role, words in _NAMED.items() if re.search(words, port.name.lower())]
        if not named or port.dtype not in ("int32", "int64"):
            return use
        fits = not use.role or (use.role, named[0]) == ("index", "positions")
        return cls(named[0], use.count) if fits else use


@dataclass(frozen=True)
class Drawing:
    """The first sample is narrow. The others fill their tables and ranges, and have padding."""

    ports: Sequence[Declared]
    uses: Mapping[str, Use] = field(default_factory=dict)
    ranges: Ranges = field(default_factory=dict)
    style: str = PLAIN
    channels_last: bool = False

    def use(self, name: str) -> Use:
        return self.uses.get(name, Use())

    def sample(
        self, shapes: Mapping[str, Shape], number: int, past: int = 0, padded: bool = False
    ) -> dict[str, Value]:
        """The inputs that `shapes` names. `past` is the count of the positions before these."""
        longest = max((s[1] for n, s in shapes.items() if s[1:] and self.use(n).role), default=0)
        longest = longest or max(
            (max(shape[1:], default=1) for shape in shapes.values()), default=1
        )
        found = {}
        for port in (port for port in self.ports if port.name in shapes):
            shape, use = shapes[port.name], self.use(port.name)
            values = self._settled(use, shape, past, padded, longest)
            if values is None and self._channel_axis(port, shape) and 0 < number <= photos.COUNT:
                values = self._photo(port, shape, number - 1)
            if values is None or port.name in self.ranges:
                values = self._random(port, shape, number)
            values = np.ascontiguousarray(values, numpy_type(port.dtype)).reshape(shape)
            found[port.name] = as_value(values) if port.dtype in NARROW_BITS else values
        return found

    def has_more_to_show(self, shapes: Mapping[str, Shape]) -> bool:
        """Whether a second sample would be of another kind than the first."""
        return any(
            port.span
            or self._channel_axis(port, shapes[port.name])
            or self.use(port.name).role == "mask"
            or (self.use(port.name).count or 0) > _FIRST_INDICES
            for port in self.ports
            if port.name not in self.ranges
        )

    def name_of(self, shapes: Mapping[str, Shape], number: int) -> str:
        ports = (port for port in self.ports if port.name not in self.ranges)
        photo = any(self._channel_axis(port, shapes[port.name]) for port in ports)
        return f"photo {number}" if photo and 0 < number <= photos.COUNT else f"seed {number + 1}"

    def _settled(self, use: Use, shape: Shape, past: int, padded: bool, longest: int) -> Any:
        """The values that an input's use decides, or None."""
        if use.role in ("", "index"):
            return None
        places = np.arange(shape[-1]) if shape else np.array(0)
        values: dict[str, Any] = {
            "values": use.values,
            "mask": places < (len(places.ravel()) * 3 + 3) // 4 if padded else 1,
            "positions": np.minimum(places + past, (use.count or 2**31) - 1),
            "length": use.count or longest,
            "switch": past > 0,
        }
        return np.resize(values[use.role], shape)

    def _random(self, port: Declared, shape: Shape, number: int) -> Any:
        random = np.random.RandomState(zlib.crc32(port.name.encode(), number))
        values = np.empty(math.prod(shape), numpy_type(port.dtype))
        for start in range(0, values.size, _DRAWN_AT_ONCE):
            piece = values[start : start + _DRAWN_AT_ONCE]
            piece[:] = self._piece(port, random, piece.size, number).astype(values.dtype)
        return values

    def _piece(self, port: Declared, random: Any, size: int, number: int) -> Any:
        given, count = self.ranges.get(port.name), self.use(port.name).count
        if "float" in port.dtype:
            own = (0.1, 1.0) if self.style else port.span if number else None
            ends = given or own
            return random.uniform(*ends, size) if ends else random.standard_normal(size)
        if given:
            return random.randint(int(given[0]), int(given[1]) + 1, size, np.int64)
        if count:
            wide = number or count < _FIRST_INDICES
            return random.randint(*((0, count) if wide else (1, _FIRST_INDICES)), size)
        if port.dtype != "bool" and np.dtype(numpy_type(port.dtype)).itemsize == 1:
            return random.randint(0, 256, size)  # It wraps round to fill the type's range.
        if self.style:
            return np.full(size, self.style == POSITIVE)
        # Wide integers are mostly indices or divisors.
        return random.randint(*((0, 2) if port.dtype == "bool" else (1, _FIRST_INDICES)), size)

    def _channel_axis(self, port: Declared, shape: Shape) -> int | None:
        """None if the input is not shaped like a picture."""
        if len(shape) != 4 or not ("float" in port.dtype or port.dtype in ("uint8", "int8")):
            return None
        for axis in (3, 1) if self.channels_last else (1, 3):
            if shape[axis] in (1, 3) and min(np.delete(shape, [0, axis])) >= _SMALLEST_PICTURE:
                return axis if shape[0] else None
        return None

    def _photo(self, port: Declared, shape: Shape, number: int) -> Any:
        axis = self._channel_axis(port, shape) or 1
        height, width = np.delete(shape, [0, axis]).tolist()
        views = [photos.whole(width, height, number + item) for item in range(shape[0])]
        pixels: Any = np.stack(views)[..., : shape[axis]].astype(np.float32)
        if port.span:
            pixels = np.interp(pixels, (0, 255), port.span)
        elif "float" in port.dtype:
            pixels = pixels / 255 if self.style else (pixels - _MEAN) / _SPREAD
        return np.moveaxis(pixels - 128 * (port.dtype == "int8"), 3, axis)


def ranges_of(typed: Sequence[str], ports: Sequence[Declared]) -> Ranges:
    """Read the options `--range NAME=LOW:HIGH`."""
    by_name, found = {port.name: port for port in ports}, {}
    for text in typed:
        wanted, _, ends = text.rpartition("=")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            low = high = math.nan
        if not (-math.inf < low <= high < math.inf and (wanted or len(ports) == 1)):
            raise UsageError(f"--range {text}: write INPUT=LOW:HIGH, as in x=0:255")
        name = find_name(wanted.strip() or ports[0].name, list(by_name))
        if name is None:
            raise UsageError(f"--range {text}: {unknown('input', wanted, by_name)}")
        if name in found:
            raise UsageError(f"--range {text}: another --range is for {name} too")
        with np.errstate(all="ignore"):
            held = np.array([low, high]).astype(numpy_type(by_name[name].dtype)).astype(float)
        if not np.allclose(held, [low, high], 0.1 * ("float" in by_name[name].dtype), 1e-6):
            raise UsageError(f"--range {text}: {name} is {by_name[name].dtype}, which lacks these")
        found[name] = (low, high)
    return found
