"""Chooses sizes for the dimensions that a model leaves open."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from nngate.cases.built import Declared

Shapes = Mapping[str, tuple[int, ...]]

_NO_NAMES = ("", "?", "-1", "None", "unk")
_PICTURES = (224, 256, 320, 384, 512, 640, 64, 32)
_SEQUENCES = (16, 16000, 256)  # The second is a second of sound.
_STRIDES = (1, 2, 4, 8, 14, 16, 32)
_PAST = 3


def named(ports: Sequence[Declared]) -> dict[str, list[int | str]]:
    """Each input's shape, in which every open dimension has a name."""
    return {
        port.name: [
            f"{port.name}[{axis}]" if side is None or side in _NO_NAMES else side
            for axis, side in enumerate(port.shape or ())
        ]
        for port in ports
    }


@dataclass(frozen=True)
class OpenSizes:
    ports: Sequence[Declared]
    hints: Mapping[str, Any]  # As a framework's `size_hints` gives them.
    starts_empty: Collection[str] = ()  # The inputs to which an output is fed back.

    @cached_property
    def shapes(self) -> dict[str, list[int | str]]:
        return named(self.ports)

    def choices(self, masks: Collection[str] = ()) -> Iterator[dict[str, int]]:
        """Sizes by the dimensions' names, the likeliest first."""
        seen = []
        for past in (_PAST, 0):
            for free in self._free_sizes():
                sizes = self._sizes(free, past, masks)
                if sizes not in seen:
                    seen.append(sizes)
                    yield sizes

    def with_sizes(self, sizes: Mapping[str, int]) -> Shapes:
        return {
            name: tuple(sizes[side] if isinstance(side, str) else side for side in shape)
            for name, shape in self.shapes.items()
        }

    def past_in(self, sizes: Mapping[str, int]) -> int:
        """How many positions the caches hold."""
        return max((sizes[name] for name in self._caches), default=0)

    def _sizes(self, free: int, past: int, masks: Collection[str]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        inner = {side for shape in self.shapes.values() for side in shape[1:]}
        tokens = [
            p.name for p in self.ports if p.dtype in ("int32", "int64") and p.name not in masks
        ]
        # Beside pictures or sound, a text keeps its usual length.
        has_floats = any(
            isinstance(side, str) and side not in self._caches
            for port in self.ports
            if "float" in port.dtype
            for side in self.shapes[port.name][1:]
        )
        for name, shape in sorted(self.shapes.items(), key=lambda item: item[0] not in tokens):
            for axis, side in enumerate(shape):
                if not isinstance(side, str) or side in sizes:
                    continue
                if side in self._caches:
                    size = 0 if name in self.starts_empty else past
                elif side not in inner:  # A batch.
                    size = 1
                elif name in tokens and has_floats:
                    size = min(free, _SEQUENCES[0])
                else:
                    colours = len(shape) == 4 and axis == 1 and not isinstance(shape[3], int)
                    size = 3 if colours else free
                sizes[side] = self.hints.get("fixed", {}).get(side, size)
        if self._caches:
            shapes = self.with_sizes(sizes)
            length = next((shapes[name][1] for name in tokens if shapes[name][1:]), free)
            whole = (str(self.shapes[mask][-1]) for mask in masks if self._spans_the_past(mask))
            sizes |= dict.fromkeys(whole, self.past_in(sizes) + length)
        return sizes

    def _spans_the_past(self, mask: str) -> bool:
        """Whether a mask covers the cache too: no other input shares its last dimension."""
        last = (self.shapes[mask] or [0])[-1]
        others = (shape for name, shape in self.shapes.items() if name != mask)
        return isinstance(last, str) and not any(last in shape for shape in others)

    def _free_sizes(self) -> list[int]:
        """For the dimensions that nothing decides. A constant may hold one row for each patch."""
        sides = self.hints.get("sides", ())
        heights = (shape[2] for shape in self.shapes.values() if len(shape) > 3)
        if any(isinstance(side, str) and side not in self._caches for side in heights):
            return [*_PICTURES, *(math.isqrt(side) * n for side in sides for n in _STRIDES)]
        # 1 comes last: it fits many graphs only as it is broadcast.
        return [*_SEQUENCES, *(side * stride for side in sides for stride in _STRIDES[:4]), 1]

    @property
    def _caches(self) -> Sequence[str]:
        return list(self.hints.get("caches", ()))
