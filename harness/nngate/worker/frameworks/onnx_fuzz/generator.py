"""Makes the graph that a seed and a number stand for. Nothing else decides what it is."""

from __future__ import annotations

import contextlib
import os
import signal
import warnings
import zlib
from typing import Any, Callable, Iterator, Sequence

import numpy as np

from nngate.worker.frameworks.for_onnx import onnx_read
from nngate.worker.frameworks.onnx_fuzz import (
    classical,
    conditioning,
    near_misses,
    rewrites,
    wrapping,
)
from nngate.worker.frameworks.onnx_fuzz.corpus import Corpus, add_seed, after, before, corpus
from nngate.worker.frameworks.onnx_fuzz.defined import ANY_SHAPE, Unfit
from nngate.worker.frameworks.onnx_fuzz.draft import Draft
from nngate.worker.values import as_value

_CHANGES = {**near_misses.CHANGES, **rewrites.CHANGES, **wrapping.CHANGES, **classical.CHANGES}
_TRIES, _MOST_NODES, _SECONDS = 6, 60, 20


class _OutOfTime(BaseException):
    """No Exception, so that no attempt at a change takes it for its own failure."""


def generate(cases: str, seed: int, number: int, folder: str, wanted: Sequence[str]) -> Any:
    """Write the graph, and return its facts and its samples, or else why it is `dropped`.

    With `wanted` operators, a graph that does not start from one of them is dropped at once.
    """
    draft = Draft(0, np.random.RandomState(zlib.crc32(f"{seed}/{number}".encode())))
    start = corpus(cases).pick(draft, draft.pick(("ops", "patterns")))
    draft.opset = int(draft.pick(start["opsets"]))
    ops = {node["op"].lower() for node in start["forms"][str(draft.opset)]["nodes"]}
    if wanted and ops.isdisjoint(name.lower() for name in wanted):
        return {"dropped": "it starts from other operators"}
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"), _time_limit():
            warnings.simplefilter("ignore")
            return _written(_grown(draft, start, corpus(cases)), os.path.join(folder, "model.onnx"))
    except Unfit as error:
        return {"dropped": str(error)}
    except _OutOfTime:
        return {"dropped": "ONNX's evaluator takes too long for it"}


def _grown(draft: Draft, start: Any, cases: Corpus) -> Draft:
    def begin(draft: Draft) -> None:
        draft.outputs = add_seed(draft, start, {})

    def splice(draft: Draft) -> None:
        other = cases.pick(draft, draft.pick(("ops", "ops", "patterns")))
        draft.pick((after, after, before))(draft, other)

    def change(draft: Draft) -> None:
        draft.pick([each for each, weight in _CHANGES.items() for _ in range(weight)])(draft)

    begun = _changed(draft, begin, 1)
    if begun is draft:
        raise Unfit(f"{start['id']} is not well defined, or ONNX's evaluator does not run it")
    draft = begun
    steps = [splice] * draft.pick((0, 0, 0, 1, 1, 2, 3)) + [change] * draft.pick((1, 1, 2, 2, 3, 4))
    for place in draft.random.permutation(len(steps)):
        draft = _changed(draft, steps[place], _TRIES)
    return draft


def _changed(draft: Draft, change: Callable[[Draft], None], tries: int) -> Draft:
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
    if draft.chance(0.25):
        with contextlib.suppress(Exception):
            model, runs = _with_a_second_run(draft)
    precisions = min((conditioning.precisions(draft, values) for values in runs), key=len)
    if not precisions:
        raise Unfit("rounding alone would change its outputs")
    with open(path, "wb") as file:
        file.write(model.SerializeToString())
    samples = [
        [{name: as_value(values[name]) for name in side} for side in (draft.inputs, draft.outputs)]
        for values in runs
    ]
    about = {"samples": samples, "precisions": precisions, "nodes": len(draft.nodes)}
    reshaped = draft.reshaped or bool(runs[1:])
    about["doubtful"] = reshaped and any(node.op_type not in ANY_SHAPE for node in draft.nodes)
    return {"facts": onnx_read.inspect_file(path), **about}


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
