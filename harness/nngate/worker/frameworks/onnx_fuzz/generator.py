"""Makes the graph that a seed and a number stand for. Nothing else decides what it is."""

from __future__ import annotations

import contextlib
import os
import zlib
from functools import partial
from typing import Any, Callable, Sequence

import numpy as np

from nngate.worker.frameworks.onnx_fuzz import (
    chains,
    forests,
    near_misses,
    rewrites,
    wrapping,
)
from nngate.worker.frameworks.onnx_fuzz.corpus import Corpus, add_seed, after, before, corpus
from nngate.worker.frameworks.onnx_fuzz.defined import Unfit
from nngate.worker.frameworks.onnx_fuzz.draft import Draft, OutOfTime, quietly
from nngate.worker.frameworks.onnx_fuzz.written import written

Change = Callable[[Draft], None]

_CHANGES = {**near_misses.CHANGES, **rewrites.CHANGES, **wrapping.CHANGES, **chains.CHANGES}
_TRIES, _MOST_NODES = 6, 60
# Each operator and family of patterns gets the first row, then each gets the second, and so on.
_SWEEPS: dict[str, tuple[tuple[Change, ...], ...]] = {
    "ops": (
        (near_misses.edge_values, near_misses.other_attribute, near_misses.other_setting),
        (near_misses.empty_side, chains.tail),
        (wrapping.quantised,),
        (near_misses.other_rank, near_misses.constant_or_input),
        (near_misses.other_attribute, near_misses.other_attribute, rewrites.computed_setting),
        (near_misses.empty_side,),
        (near_misses.other_type, near_misses.other_side),
    ),
    "patterns": (
        (near_misses.equal_sides, near_misses.other_attribute),
        (near_misses.other_rank,),
        (near_misses.second_reader,),
        (near_misses.other_attribute, near_misses.other_setting),
        (near_misses.constant_or_input, near_misses.other_side),
        (rewrites.detour, rewrites.detour, near_misses.special_constant),
    ),
}
_WAYS = ("ops", "chain", "patterns", "mixed", "ops", "chain", "patterns", "mixed", "ops", "chain")


def generate(
    cases: str,
    seed: int,
    number: int,
    steps: Sequence[int],
    kept: Sequence[int],
    folder: str,
    wanted: Sequence[str],
) -> Any:
    """Write the graph, and return its facts and its samples, or else why it is `dropped`.

    Each of the `steps` changes the graph of `number` further, and `kept` cuts it down.
    With `wanted` operators, a graph whose first nodes have none of them is dropped at once.
    """
    draft = Draft(0, _random(seed, number))
    try:
        with quietly():
            begin, changes = _recipe(draft, corpus(cases), seed, number)
            begun = _changed(draft, begin, 3)
            if begun is draft:
                raise Unfit("its start is not well defined, or ONNX's evaluator does not run it")
            ops = {node.op_type.lower() for node in begun.nodes}
            if wanted and ops.isdisjoint(name.lower() for name in wanted):
                raise Unfit("it starts from other operators")
            for change in changes:
                begun = _changed(begun, change, _TRIES)
            for count in range(len(steps)):
                begun.random = _random(seed, number, *steps[: count + 1])
                step = begun.pick((_change, _change, partial(_splice, corpus(cases))))
                parent, begun = begun, _changed(begun, step, _TRIES)
                if begun is parent:
                    raise Unfit("it is the graph that it comes from")
            path = os.path.join(folder, "model.onnx")
            return written(begun, path, begun.chance(0.5), begun.chance(0.25), kept)
    except Unfit as error:
        return {"dropped": str(error)}
    except OutOfTime:
        return {"dropped": "ONNX's evaluator takes too long for it"}


def _random(*numbers: int) -> Any:
    return np.random.RandomState(zlib.crc32("/".join(map(str, numbers)).encode()))


def _splice(cases: Corpus, draft: Draft) -> None:
    other = cases.pick(draft, draft.pick(("ops", "ops", "patterns")))
    draft.pick((after, after, before))(draft, other)


def _change(draft: Draft) -> None:
    draft.pick([each for each, weight in _CHANGES.items() for _ in range(weight)])(draft)


def _recipe(draft: Draft, cases: Corpus, seed: int, number: int) -> tuple[Change, list[Change]]:
    """What adds the first nodes, and the changes that follow."""

    def begin(draft: Draft) -> None:
        start = draft.pick(family)
        draft.opset = int(draft.pick(start["opsets"]))
        draft.outputs = add_seed(draft, start, {})

    cycles, place = divmod(number, len(_WAYS))
    way = _WAYS[place]
    changes: list[Change] = [_change] * draft.pick((0, 0, 1))
    if way == "chain":
        draft.opset = draft.pick((13, 17, 19, 21))
        return forests.forest if draft.chance(0.1) else chains.chain, changes
    if way == "mixed":
        family = [cases.pick(draft, draft.pick(("ops", "patterns")))]
        changes += [partial(_splice, cases)] * draft.pick((0, 1, 1, 2, 3))
        changes += [_change] * draft.pick((1, 2, 3))
        changes = [changes[each] for each in draft.random.permutation(len(changes))]
    else:
        turn = cycles * _WAYS.count(way) + _WAYS[:place].count(way)
        family, rounds = cases.in_turn(way, seed, turn)
        changes = [*_SWEEPS[way][rounds % len(_SWEEPS[way])], *changes * (rounds > 0)]
    return begin, changes


def _changed(draft: Draft, change: Change, tries: int) -> Draft:
    """The graph after the first try of `change` that leaves it valid. Otherwise, as it was."""
    for _ in range(tries):
        other = draft.copy()
        # The evaluator, the checker and NumPy each have errors of their own for a wrong graph.
        with contextlib.suppress(Exception):
            change(other)
            other.settle()
            if other.inputs and len(other.nodes) <= _MOST_NODES:
                return other
    return draft
