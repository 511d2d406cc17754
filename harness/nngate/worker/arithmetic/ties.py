"""Follows a toolchain's TopK, ArgMax and NMS wherever it chose between scores that are tied.

The scores are moved, each by no more than rounding may move it, until the graph's outputs are as
near as they get to the toolchain's. So nothing is forgiven that rounding could not cause.
"""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from nngate.worker.arithmetic.floats import scale
from nngate.worker.arithmetic.graph import Arithmetic, Graph, Node, computed, is_float, run
from nngate.worker.values import Array

NMS = "NonMaxSuppression"
CHOICES = ("ArgMax", "ArgMin", "TopK", "ARG_MAX", "ARG_MIN", "TOPK_V2", NMS)
_FP32 = 1e-4  # The error that fp32 is allowed, of a value and of its tensor's scale.
_MEDIANS = 6  # How many times the control's median error a score may move.
_RIVALS, _BOXES, _MOST_TRIES = 3, 300, 300
Changes = Mapping[int, Array]  # New values for some inputs of one node.


class _Watching(Arithmetic):
    """Changes the inputs of some nodes, and notes those of each choice."""

    def __init__(self, inner: Arithmetic, changes: Mapping[int, Changes]) -> None:
        self._inner, self._changes = inner, changes
        self.seen: dict[int, list[Any]] = {}
        self.written = inner.written  # type: ignore[method-assign]

    def read(self, node: Node, values: list[Any]) -> list[Any]:
        values = self._inner.read(node, values)
        self.seen[id(node)] = list(values) if node.op in CHOICES else []
        return [self._changes.get(id(node), {}).get(n, x) for n, x in enumerate(values)]


def followed(
    graph: Graph, inputs: Sequence[Any], claimed: Sequence[Any], control: Arithmetic | None
) -> list[Any] | None:
    """The outputs with the toolchain's choices, or None if no tie explains anything.

    `control` rounds as the toolchain's precision does, if that is below fp32.
    """
    choices = [
        n for n in graph.nodes if n.op in CHOICES and n.role == "" and n.outputs[0] in graph.varying
    ]
    noisy = _Watching(control or Arithmetic(), {})
    if control and choices:
        run(graph, inputs, noisy)
    changes: dict[int, Changes] = {}
    outputs = None
    for node in choices:
        search = _Search(graph, node, inputs, claimed, changes)
        if is_float(search.scores) and search.scores.size and np.isfinite(search.scores).any():
            search.improve(noisy.seen.get(id(node)))
        if search.changes:
            changes[id(node)], outputs = search.changes, search.outputs
    return outputs


class _Search:
    """Tries changes to one choice. Only the nodes after it are run again."""

    def __init__(
        self,
        graph: Graph,
        node: Node,
        inputs: Sequence[Any],
        claimed: Sequence[Any],
        earlier: Mapping[int, Changes],
    ) -> None:
        self._node, self._claimed, self._place = node, claimed, int(node.op == NMS)
        later, reached = [node], set(node.outputs)
        for each in graph.nodes:
            if not reached.isdisjoint(each.inputs):
                later.append(each)
                reached.update(each.outputs)
        needed = {name for each in later for name in each.inputs}.union(graph.outputs)
        given = sorted(needed - reached - {""})
        before = [each for each in graph.nodes if reached.isdisjoint(each.outputs)]
        head = Graph(graph.inputs, given, before, graph.constants)
        self._fed = run(head, inputs, _Watching(Arithmetic(), earlier))
        self._tail = Graph(given, graph.outputs, later, {})
        self._values = [dict(zip(given, self._fed)).get(name) for name in node.inputs]
        self.scores: Array = self._values[self._place]
        self.changes: Changes = {}
        self.outputs = run(self._tail, self._fed, Arithmetic())
        self._distance, self._tries = _distance(self.outputs, claimed), 0

    def improve(self, noisy: Sequence[Any] | None) -> None:
        slack = _slack(self.scores, noisy and noisy[self._place])
        ranking = _ranking(self._node, self._values)
        if ranking is None:
            return
        for claim in self._claimed if self._node.op != NMS else ():
            if getattr(claim, "size", 0) == ranking.count * len(ranking.rows(self.scores)):
                self._try({self._place: ranking.with_winners(self.scores, claim, slack)}, slack)
        improved = True
        while improved and self._distance and self._tries < _MOST_TRIES:
            now = self.changes.get(self._place, self.scores)
            swaps = ({self._place: each} for each in ranking.swaps(now, slack))
            every = itertools.chain(self._thresholds(slack), swaps)
            budget = itertools.islice(every, _MOST_TRIES - self._tries)
            improved = any(self._try(each, slack) for each in budget)

    def _thresholds(self, slack: Array) -> Iterator[Changes]:
        """For NMS: an overlap or a score may lie on either side of its threshold."""
        if self._node.op != NMS:
            return
        share = float(np.median(slack)) / scale(self.scores)
        for place, reach in ((3, min(8 * share, 0.05)), (4, float(np.median(slack)))):
            if place < len(self._values) and self._values[place] is not None:
                own: Any = self._values[place]
                for part in (1 / 16, -1 / 16, 1 / 4, -1 / 4, 1, -1):
                    yield {place: np.asarray(own + part * reach, own.dtype)}

    def _try(self, change: Changes, slack: Array) -> bool:
        """Keep the change if it is within the slack, and brings the outputs nearer."""
        self._tries += 1
        changes = {**self.changes, **change}
        with np.errstate(invalid="ignore"):
            if np.any(np.abs(changes.get(self._place, self.scores) - self.scores) > 2 * slack):
                return False
        outputs = run(self._tail, self._fed, _Watching(Arithmetic(), {id(self._node): changes}))
        distance = _distance(outputs, self._claimed)
        if distance >= self._distance - 10 * _FP32:
            return False
        self.changes, self.outputs, self._distance = changes, outputs, distance
        return True


@dataclass(frozen=True)
class _Ranking:
    """How a node ranks its scores: the `count` largest of `sign` times each row along `axis`."""

    axis: int
    sign: int
    count: int

    def rows(self, x: Array) -> Array:
        return np.moveaxis(x, self.axis, -1).reshape(-1, x.shape[self.axis])

    def like(self, scores: Array, rows: Array) -> Array:
        shape = np.moveaxis(scores, self.axis, -1).shape
        return np.moveaxis(rows.reshape(shape), -1, self.axis)

    def winners(self, scores: Array, indices: Array) -> Array:
        shape = [self.count if n == self.axis else side for n, side in enumerate(scores.shape)]
        whole = np.nan_to_num(indices.reshape(shape)).astype(np.int64)
        return self.rows(np.clip(whole, 0, scores.shape[self.axis] - 1))

    def with_winners(self, scores: Array, claim: Array, slack: Array) -> Array:
        """Scores for which these indices win, in each row where that takes a small change."""
        rows, places = self.sign * self.rows(scores), self.winners(scores, claim)
        best = -np.sort(-rows)[:, : self.count]
        for rank in range(1, self.count):
            best[:, rank] = np.minimum(best[:, rank], _below(best[:, rank - 1]))
        moved = np.minimum(rows, _below(best[:, -1:]))
        np.put_along_axis(moved, places, best, 1)
        small = ((moved == rows) | (np.abs(moved - rows) <= 2 * self.rows(slack))).all(1)
        return self.like(scores, self.sign * np.where(small[:, None], moved, rows))

    def swaps(self, scores: Array, slack: Array) -> Iterator[Array]:
        """The scores with each near pair in the other order, the best pairs first."""
        rows, room = self.sign * self.rows(scores), 2 * self.rows(slack)
        order = np.argsort(-rows, kind="stable")[:, : self.count + _RIVALS]
        ranked, room = (np.take_along_axis(each, order, 1) for each in (rows, room))
        pairs = [
            (rank, row, rank + ahead)
            for ahead in range(1, min(_RIVALS + 1, order.shape[1]))
            for row, rank in np.argwhere(ranked[:, :-ahead] - ranked[:, ahead:] <= room[:, ahead:])
            if rank < self.count
        ]
        for rank, row, other in sorted(pairs):
            moved, high, low = rows.copy(), ranked[row, rank], ranked[row, other]
            moved[row, order[row, [rank, other]]] = min(low, _below(high)), high
            yield self.like(scores, self.sign * moved)


def _ranking(node: Node, values: Sequence[Any]) -> _Ranking | None:
    """Found from what the node does, since formats keep the axis in different places."""
    if node.op == NMS:
        return _Ranking(2, 1, _BOXES)
    scores, indices = values[0], computed(node, values)[-1]
    for axis, sign in itertools.product(reversed(range(scores.ndim)), (1, -1)):
        count, rest = divmod(indices.size * scores.shape[axis], scores.size)
        if not rest and 0 < count <= scores.shape[axis]:
            ranking = _Ranking(axis, sign, count)
            rows = sign * ranking.rows(scores)
            picked = np.take_along_axis(rows, ranking.winners(scores, indices), 1)
            if np.array_equal(picked, -np.sort(-rows)[:, :count]):
                return ranking
    return None


def _below(x: Array) -> Array:
    return np.nextafter(x, np.array(-np.inf, x.dtype))


def _slack(scores: Array, noisy: Any) -> Array:
    """How far rounding may move each score. Medians, as an earlier tie may reorder a few."""
    sizes = np.nan_to_num(np.abs(scores), posinf=0)
    slack = _FP32 * (sizes + scale(scores))
    if np.shape(noisy) == scores.shape and sizes.any():
        errors = np.nan_to_num(np.abs(noisy - scores), posinf=0)[sizes > 0]
        slack += _MEDIANS * np.maximum(
            np.median(errors), np.median(errors / sizes[sizes > 0]) * sizes
        )
    return slack


def _distance(outputs: Sequence[Any], claimed: Sequence[Any]) -> float:
    """Each value adds its error, up to one. A missing or extra value adds one."""
    total = 0.0
    for own, claim in zip(outputs, claimed):
        if all(isinstance(x, np.ndarray) and x.dtype.kind in "biuf" for x in (own, claim)):
            common = tuple(slice(min(pair)) for pair in zip(own.shape, claim.shape))
            if own.ndim == claim.ndim:
                want, got = (np.asarray(x[common], np.float64) for x in (own, claim))
                unit = scale(want.ravel()) if own.dtype.kind == "f" else 1
                errors = np.where(want == got, 0, np.nan_to_num(np.abs(want - got) / unit, nan=1))
                total += np.minimum(errors, 1).sum() + own.size + claim.size - 2 * want.size
    return total
