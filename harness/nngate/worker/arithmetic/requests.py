"""The requests for exact runs and control runs that a framework's worker answers."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping, Sequence

import numpy as np

from nngate.worker.arithmetic import control, ties
from nngate.worker.arithmetic.exact import Exact, Sound
from nngate.worker.arithmetic.graph import Arithmetic, Graph, run
from nngate.worker.scheme import Scheme
from nngate.worker.spool import Spool
from nngate.worker.values import Narrow, Value, as_value

_WORST_NODES = 3


class Runs:
    """A base of framework adapters. Inputs and outputs are lists, in the model's order."""

    _loaded: tuple[object, Graph] | None = None

    def load_graph(self, path: str) -> Graph:
        raise NotImplementedError

    def exact_runs(
        self, model: str, inputs: Sequence[Value], count: int, half: str
    ) -> dict[str, Any]:
        """The exact outputs, then those of `count` sound ways to round; and each output's step."""
        graph = self._graph(model)
        exact = Exact(graph)
        runs = [_run(graph, inputs, exact)]
        runs += [_run(graph, inputs, Sound(graph, number, half)) for number in range(count)]
        return {"runs": runs, "steps": [np.array(exact.steps.get(n, 0.0)) for n in graph.outputs]}

    def calibrate(self, model: str, samples: Any, scheme: dict[str, Any]) -> Mapping[str, Any]:
        graph, how, found = self._graph(model), Scheme(**scheme), []
        for inputs in Spool.reopened(**samples) if isinstance(samples, dict) else samples:
            calibration = control.Calibration(graph, how)
            _run(graph, inputs, calibration)
            found.append(calibration.ranges)
        return control.joined(found, how)

    def control_runs(
        self, model: str, inputs: Sequence[Value], count: int, how: dict[str, Any]
    ) -> dict[str, Any]:
        """The outputs with no rounding, then those of `count` controls."""
        graph = self._graph(model)
        every = [Arithmetic(), *map(_controls(graph, **how), range(count))]
        return {"runs": [_run(graph, inputs, each) for each in every]}

    def weakest_nodes(
        self, model: str, inputs: Sequence[Value], how: dict[str, Any]
    ) -> dict[str, Any]:
        """The nodes that lose most in the control, the worst first."""
        graph = self._graph(model)
        alone = control.EachAlone(_controls(graph, **how)(0))
        _run(graph, inputs, alone)
        ranked = sorted(alone.noise, key=lambda each: -each[0])[:_WORST_NODES]
        return {"nodes": [name for share, name in ranked if share >= ranked[0][0] / 4]}

    def with_ties(
        self, model: str, inputs: Sequence[Value], claimed: Sequence[Value], how: Any = None
    ) -> dict[str, Any]:
        """The plain outputs, then those with the ties as `claimed` has them. No runs if no tie."""
        graph, fed = self._graph(model), list(map(native, inputs))
        rounding = _controls(graph, **how)(0) if how else None
        found = ties.followed(graph, fed, list(map(native, claimed)), rounding)
        return {"runs": [_run(graph, inputs, Arithmetic()), as_value(found)] if found else []}

    def _graph(self, path: str) -> Graph:
        """The last graph is kept, as each sample is a request of its own."""
        key = (path, os.stat(path).st_mtime_ns)
        if self._loaded is None or self._loaded[0] != key:
            self._loaded = None
            self._loaded = (key, self.load_graph(path))
        return self._loaded[1]


def _controls(
    graph: Graph,
    half: str = "",
    scheme: dict[str, Any] | None = None,
    ranges: control.Ranges | None = None,
) -> Callable[[int], Any]:
    if scheme is None:
        return lambda number: control.Halved(graph, number, half)
    return lambda number: control.Quantised(graph, number, Scheme(**scheme), ranges or {})


def _run(graph: Graph, inputs: Sequence[Value], arithmetic: Arithmetic) -> list[Value]:
    return list(map(as_value, run(graph, list(map(native, inputs)), arithmetic)))


def native(value: Value) -> Any:
    """A value as NumPy holds it, with the types of ml_dtypes."""
    if isinstance(value, Narrow):
        import ml_dtypes

        return value.codes.view(getattr(ml_dtypes, value.dtype))
    return list(map(native, value)) if isinstance(value, list) else value
