"""Finds a minimal subset of items for which a predicate holds. It need not be monotonic."""

from collections.abc import Callable, Sequence
from typing import TypeVar

_T = TypeVar("_T")


def minimise(
    items: Sequence[_T], holds: Callable[[Sequence[_T]], bool], ways: int = 2
) -> Sequence[_T]:
    """Shrink `items`, for which `holds` is true, until no single item can be removed.

    With more `ways`, it asks more often, and is told yes less often.
    """
    while True:
        for count in dict.fromkeys((ways, 2)):
            items = _divided(items, holds, count)
        items = _trimmed(items, holds)
        fewer = _thinned(items, holds)
        if len(fewer) == len(items):
            return items
        items = fewer


def _divided(items: Sequence[_T], holds: Callable[[Sequence[_T]], bool], ways: int) -> Sequence[_T]:
    """Keep one of `ways` slices while one holds. Overlapping slices catch a pair at a cut."""
    while len(items) > 1:
        size = -(-len(items) // ways)
        starts = [*range(0, len(items), size), *range(size // 2, len(items) - size + 1, size)]
        smaller = next(filter(holds, (items[start : start + size] for start in starts)), None)
        if smaller is None:
            break
        items = smaller
    return items


def _trimmed(items: Sequence[_T], holds: Callable[[Sequence[_T]], bool]) -> Sequence[_T]:
    """Drop items from the end, and then from the start, by binary search."""
    for from_end in (True, False):
        too_few, enough = len(items) // 2 * from_end, len(items)
        while enough - too_few > 1:
            count = (too_few + enough) // 2
            if holds(items[:count] if from_end else items[-count:]):
                enough = count
            else:
                too_few = count
        items = items[:enough] if from_end else items[-enough:]
    return items


def _thinned(items: Sequence[_T], holds: Callable[[Sequence[_T]], bool]) -> Sequence[_T]:
    """Drop ever shorter runs of items, such as a branch between two that matter."""
    size = len(items) // 2
    while size:
        start = 0
        while start < len(items):
            rest = [*items[:start], *items[start + size :]]
            if rest and holds(rest):
                items = rest
            else:
                start += size
        size //= 2
    return items
