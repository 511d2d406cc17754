"""Chooses the next graph. Those that an optimiser treats in a new way are changed further."""

from collections import deque
from collections.abc import Collection, Hashable
from itertools import product

from nngate.cases.case import GeneratedCase

_AT_FIRST = 300  # Graphs. Before that all is new, and a short run is the same on any toolchain.
_ONE_IN, _CHILDREN, _GENERATIONS, _MOST_WAITING = 4, 6, 4, 2000


class Feedback:
    def __init__(self, seed: int) -> None:
        self._seed, self._number, self.asked = seed, 0, 0
        self._seen: set[Hashable] = set()
        self._waiting: deque[GeneratedCase] = deque(maxlen=_MOST_WAITING)

    def next_case(self) -> GeneratedCase:
        self.asked += 1
        if self._waiting and self.asked > _AT_FIRST and not self.asked % _ONE_IN:
            return self._waiting.pop()  # What is new this late is the rarest.
        self._number += 1
        return GeneratedCase.of(self._seed, self._number)

    def note(self, case: GeneratedCase, given: Collection[str], made: Collection[str]) -> None:
        """New is an operator that the optimiser made, alone or beside any other that is there."""
        added = set(made) - set(given)
        features = {*product(added, made), *product(set(given) - set(made), [not added])}
        if not features <= self._seen and len(case.lineage[1]) < _GENERATIONS:
            self._waiting.extend(case.child(digit + 1) for digit in range(_CHILDREN))
        self._seen |= features
