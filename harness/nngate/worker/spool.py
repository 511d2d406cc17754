"""A list of values that moves to a file as it grows, so that memory does not grow with it."""

from __future__ import annotations

import os
import weakref
from typing import Any, Iterable, Iterator, Mapping, Sequence

import numpy as np

from nngate.worker import wire
from nngate.worker.values import Value, size_of

_IN_MEMORY = 4 << 20
_MAPPED = 64 << 20  # Each memory map holds a file descriptor, so map only huge items.


class Spool(Sequence[Any]):
    """A list that spills to disk. A spilled item is read again at each access, and not cached."""

    def __init__(self, folder: str) -> None:
        self._folder, self._path, self._descriptor = folder, "", -1
        self._held: list[Any] = []
        self._places: list[tuple[int, int]] = []
        self._size = 0

    def as_data(self) -> list[Any] | dict[str, Any]:
        """Return the items or, once spilled, the arguments of `reopened` for a local process."""
        if not self._places:
            return self._held
        return {"path": self._path, "held": self._held, "places": self._places}

    @classmethod
    def reopened(cls, path: str, held: list[Any], places: list[Any]) -> Spool:
        spool = cls("")
        spool._held, spool._places = held, places
        spool._own(os.open(path, os.O_RDONLY), path)
        return spool

    def _own(self, descriptor: int, path: str) -> None:
        """Keep the file open while the spool lives, even after its folder is deleted."""
        self._descriptor, self._path = descriptor, path
        weakref.finalize(self, os.close, descriptor)

    def append(self, item: Any) -> None:
        self._size += size_of(item)
        if self._size <= _IN_MEMORY:
            self._held.append(item)
            return
        if not self._path:
            path = os.path.join(self._folder, f"spool-{os.urandom(6).hex()}")
            self._own(os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600), path)
        with open(self._descriptor, "ab", closefd=False) as stream:
            stream.write(bytes(-stream.tell() % 64))  # Keeps its tensors aligned.
            start = stream.tell()
            stream.writelines(wire.pieces(item))
            self._places.append((start, stream.tell() - start))

    def extend(self, items: Iterable[Any]) -> Spool:
        for item in items:
            self.append(item)
        return self

    def named(self, tensors: Mapping[str, Value]) -> NamedValues:
        """Append the tensors, and return them under their names."""
        start = len(self)
        return NamedValues.consecutive(tensors, self.extend(tensors.values()), start)

    def __len__(self) -> int:
        return len(self._held) + len(self._places)

    def __getitem__(self, index: Any) -> Any:
        number = range(len(self))[index]
        if isinstance(number, range):
            return [self[n] for n in number]
        if number < len(self._held):
            return self._held[number]
        start, size = self._places[number - len(self._held)]
        if size < _MAPPED:
            return wire.decode(os.pread(self._descriptor, size, start))
        with open(self._descriptor, "rb", closefd=False) as stream:
            return wire.decode(np.asarray(np.memmap(stream, np.uint8, "c", start, size)))


class NamedValues(Mapping[str, Value]):
    """A mapping from names to the items of a list, which reads an item only when it is used."""

    def __init__(self, numbers: Mapping[str, int], items: Sequence[Value]) -> None:
        self._numbers, self._items = numbers, items

    @classmethod
    def consecutive(cls, names: Iterable[str], items: Sequence[Value], start: int) -> NamedValues:
        return cls({name: start + n for n, name in enumerate(names)}, items)

    def only(self, names: Iterable[str]) -> NamedValues:
        return NamedValues({name: self._numbers[name] for name in names}, self._items)

    def __contains__(self, name: object) -> bool:
        return name in self._numbers

    def __getitem__(self, name: str) -> Value:
        return self._items[self._numbers[name]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)
