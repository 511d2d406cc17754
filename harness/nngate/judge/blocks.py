"""Walks a large tensor block by block, so that comparing it takes little memory."""

from collections.abc import Iterator, Sequence
from math import prod

LARGEST = 1 << 22  # Values.

Index = tuple[slice, ...]


def blocks(shape: Sequence[int]) -> Iterator[Index]:
    """Slices of the leading axes, of about equal size. A small tensor is one block."""
    if prod(shape) <= LARGEST:
        yield ()
        return
    count = min(shape[0], -(-prod(shape) // LARGEST))
    for n in range(count):
        first = slice(n * shape[0] // count, (n + 1) * shape[0] // count)
        for rest in blocks(shape[1:]):
            yield (first, *rest)
