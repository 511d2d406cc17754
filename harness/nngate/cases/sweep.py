"""Pairwise testing: few combinations, which cover every pair of values of any two factors."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, product
from types import SimpleNamespace
from typing import Any


def pairwise(**factors: Sequence[Any] | Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Each combination's name, and its values as attributes. A mapping names a factor's values.

    The order is part of the cases' ids, so it depends on nothing but the arguments.
    """
    named = [
        list(values.items())
        if isinstance(values, Mapping)
        else [(_label(factor, value), value) for value in values]
        for factor, values in factors.items()
    ]
    for row in _rows([len(values) for values in named]):
        labels, values = zip(*(named[n][choice] for n, choice in enumerate(row)), strict=True)
        yield (
            "+".join(filter(None, labels)),
            SimpleNamespace(**dict(zip(factors, values, strict=True))),
        )


def _label(factor: str, value: Any) -> str:
    if isinstance(value, str):
        return value.lower()
    if isinstance(value, bool) or value is None:
        return factor if value else ""
    return factor + ("x".join(map(str, value)) if isinstance(value, list | tuple) else str(value))


def _rows(sizes: Sequence[int]) -> Iterator[list[int]]:
    """Pick rows greedily: start from an uncovered pair, and add the values that cover most."""
    if len(sizes) < 3:
        yield from map(list, product(*map(range, sizes)))
        return
    widest_first = sorted(range(len(sizes)), key=lambda factor: -sizes[factor])
    unmet = {
        (a, i, b, j): None
        for a, b in combinations(widest_first, 2)
        for i, j in product(range(sizes[a]), range(sizes[b]))
    }
    turn = 0
    while unmet:
        a, i, b, j = next(iter(unmet))
        row = {a: i, b: j}
        for factor in widest_first:
            if factor not in row:
                turn += 1  # So that ties do not always fall to the first value.
                choices = [(turn + step) % sizes[factor] for step in range(sizes[factor])]
                gains = [
                    sum(
                        (f, v, factor, c) in unmet or (factor, c, f, v) in unmet
                        for f, v in row.items()
                    )
                    for c in choices
                ]
                row[factor] = choices[gains.index(max(gains))]
        for a, b in combinations(widest_first, 2):
            unmet.pop((a, row[a], b, row[b]), None)
        yield [row[factor] for factor in range(len(sizes))]
