"""Makes the graph that a seed and a number stand for. Nothing else decides what it is."""

from __future__ import annotations

import contextlib
import os
import signal
import warnings
import zlib
from typing import Any, Callable, Iterator, Sequence

import numpy as np
from onnx import helper

from nngate.worker.frameworks.for_onnx import onnx_read
from nngate.worker.frameworks.onnx_fuzz import (
    chains,
    forests,
    conditioning,
    near_misses,
    rewrites,
    wrapping,
)
from nngate.worker.frameworks.onnx_fuzz.corpus import Corpus, add_seed, after, before, corpus
from nngate.worker.frameworks.onnx_fuzz.defined import ANY_SHAPE, Unfit
from nngate.worker.frameworks.onnx_fuzz.draft import Draft, type_number
from nngate.worker.values import as_value

Change = Callable[[Draft], None]

_CHANGES = {**near_misses.CHANGES, **rewrites.CHANGES, **wrapping.CHANGES, **chains.CHANGES}
_TRIES, _MOST_NODES, _SECONDS = 6, 60, 20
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


class _OutOfTime(BaseException):
    """No Exception, so that no attempt at a change takes it for its own failure."""


def generate(cases: str, seed: int, number: int, folder: str, wanted: Sequence[str]) -> Any:
    """Write the graph, and return its facts and its samples, or else why it is `dropped`.

    With `wanted` operators, a graph whose first nodes have none of them is dropped at once.
    """
    draft = Draft(0, np.random.RandomState(zlib.crc32(f"{seed}/{number}".encode())))
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"), _time_limit():
            warnings.simplefilter("ignore")
            begin, changes = _recipe(draft, corpus(cases), seed, number)
            begun = _changed(draft, begin, 3)
            if begun is draft:
                raise Unfit("its start is not well defined, or ONNX's evaluator does not run it")
            ops = {node.op_type.lower() for node in begun.nodes}
            if wanted and ops.isdisjoint(name.lower() for name in wanted):
                raise Unfit("it starts from other operators")
            for change in changes:
                begun = _changed(begun, change, _TRIES)
            return _written(begun, os.path.join(folder, "model.onnx"))
    except Unfit as error:
        return {"dropped": str(error)}
    except _OutOfTime:
        return {"dropped": "ONNX's evaluator takes too long for it"}


def _recipe(draft: Draft, cases: Corpus, seed: int, number: int) -> tuple[Change, list[Change]]:
    """What adds the first nodes, and the changes that follow."""

    def begin(draft: Draft) -> None:
        start = draft.pick(family)
        draft.opset = int(draft.pick(start["opsets"]))
        draft.outputs = add_seed(draft, start, {})

    def splice(draft: Draft) -> None:
        other = cases.pick(draft, draft.pick(("ops", "ops", "patterns")))
        draft.pick((after, after, before))(draft, other)

    def change(draft: Draft) -> None:
        draft.pick([each for each, weight in _CHANGES.items() for _ in range(weight)])(draft)

    cycles, place = divmod(number, len(_WAYS))
    way = _WAYS[place]
    changes: list[Change] = [change] * draft.pick((0, 0, 1))
    if way == "chain":
        draft.opset = draft.pick((13, 17, 19, 21))
        return forests.forest if draft.chance(0.1) else chains.chain, changes
    if way == "mixed":
        family = [cases.pick(draft, draft.pick(("ops", "patterns")))]
        changes += [splice] * draft.pick((0, 1, 1, 2, 3)) + [change] * draft.pick((1, 2, 3))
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


def _written(draft: Draft, path: str) -> dict[str, Any]:
    model, runs = draft.model(), [draft.values]
    if draft.chance(0.5):
        _declare_shapes(model.graph, draft.values)
    if draft.chance(0.25):
        with contextlib.suppress(Exception):
            model, runs = _with_a_second_run(draft)
    reshaped = draft.reshaped or bool(runs[1:])
    precisions = min((conditioning.precisions(draft, values) for values in runs), key=len)
    if not precisions:
        raise Unfit("rounding alone would change its outputs")
    if any(not x.size for x in draft.inputs.values()):
        runs *= 3 - len(runs) // 2  # What is left unwritten shows once memory is used again.
    with open(path, "wb") as file:
        file.write(model.SerializeToString())
    samples = [
        [{name: as_value(values[name]) for name in side} for side in (draft.inputs, draft.outputs)]
        for values in runs
    ]
    about = {"samples": samples, "precisions": precisions, "nodes": len(draft.nodes)}
    about["doubtful"] = reshaped and any(node.op_type not in ANY_SHAPE for node in draft.nodes)
    return {"facts": onnx_read.inspect_file(path), **about}


def _declare_shapes(graph: Any, values: dict[str, Any]) -> None:
    """Exporters write down the shapes that they saw, and some rewrites wait for those."""
    outputs = {info.name: info for info in graph.output}
    for name in (name for node in graph.node for name in node.output):
        if isinstance(values.get(name), np.ndarray):
            info = outputs[name] if name in outputs else graph.value_info.add()
            x = values[name]
            info.CopyFrom(helper.make_tensor_value_info(name, type_number(x), x.shape))


def _with_a_second_run(draft: Draft) -> tuple[Any, list[dict[str, Any]]]:
    """Other values on the same loaded model, and mostly another shape too."""
    floats = {name: x for name, x in draft.inputs.items() if x.dtype.kind == "f"}
    old = draft.pick(sorted({side for x in floats.values() for side in x.shape}))
    new = draft.pick((old, 0, 1, old + 1, 2 * old + 3))
    others = {
        n: near_misses.resized(np.flip(x), old, new).reshape(
            [new if s == old else s for s in x.shape]
        )
        for n, x in floats.items()
    }
    inputs = {**draft.inputs, **others}
    if any(old in x.shape for name, x in draft.inputs.items() if name not in floats):
        raise Unfit("that side is not only the floats'")
    second = draft.copy()
    second.inputs, second.values = inputs, draft.evaluated(inputs)
    second.model()
    return draft.model(old if new != old else None), [draft.values, second.values]


@contextlib.contextmanager
def _time_limit() -> Iterator[None]:
    def stop(*_: object) -> None:
        raise _OutOfTime

    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
