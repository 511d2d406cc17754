"""A graph as the worker made it. ONNX's evaluator gave its outputs, and a runtime has to agree."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nngate import cache
from nngate.cases.built import Model, Sample, Trial
from nngate.errors import Lost, one_line
from nngate.frameworks.base import Framework
from nngate.judge import emptiness
from nngate.judge.bounds import Bounds, bounds_for
from nngate.judge.compare import compare_trial
from nngate.oracles.agreement import ask
from nngate.oracles.oracle import Gap, Rejected, Unready
from nngate.results import Status

_PATIENCE = 20.0  # Seconds for a reference. Such a graph takes milliseconds.


class Dropped(Lost):
    """The graph has no result that a toolchain could be held to."""

    def __init__(self, why: object) -> None:
        super().__init__(f"the graph is dropped: {one_line(why)}")


@dataclass(frozen=True)
class Generated:
    trial: Trial  # With the evaluator's outputs.
    nodes: int
    precisions: Sequence[str]
    doubtful: bool  # Whether its shapes may break a rule that the checker does not know.
    plain: Mapping[str, Any] | None  # Its nodes and all its values, for another framework.

    @classmethod
    def of(cls, made: Mapping[str, Any]) -> "Generated":
        """From the worker's answer. Raises Dropped."""
        if why := made.get("dropped") or made["facts"].get("doubt") or made["facts"].get("invalid"):
            raise Dropped(why)
        several = len(made["samples"]) > 1
        samples = tuple(
            Sample(inputs, outputs, f"run {number}" * several)
            for number, (inputs, outputs) in enumerate(made["samples"], start=1)
        )
        model = Model.from_info(made["facts"])
        open_shapes = {
            port.name: [side if isinstance(side, int) else None for side in port.shape]
            for port in model.inputs
            if port.shape and not all(isinstance(side, int) for side in port.shape)
        }
        definition = cache.content_digest(model.path)
        trial = Trial(model, samples, None, definition, open_shapes=open_shapes, passing=True)
        return cls(trial, made["nodes"], made["precisions"], made["doubtful"], made.get("graph"))

    def check_telling(self) -> None:
        """Raises Dropped if any toolchain, or none, would give its outputs."""
        blank = dict(emptiness.blank_outputs(self.trial))
        if self.trial.model.random or set(blank.values()) == {emptiness.NOT_FINITE}:
            raise Dropped("its outputs are random, or all NaN")

    def agreed_by(self, onnx: Framework) -> str:
        """The names of two references with its outputs. Raises Dropped, or Lost."""
        self.check_telling()
        trial, (first, evaluator) = self.trial, onnx.oracles()
        for oracle in (first, onnx.further_oracles(trial.model)[-1]):
            answer = ask(oracle, replace(trial, patience=_PATIENCE))
            outputs = [list(each.values()) for each in answer.outputs]
            if outputs and compare_trial(trial, outputs, strict(trial)).status is Status.PASS:
                return f"{evaluator.name} and {oracle.name}"
            if isinstance(answer.refusal, Unready):
                raise answer.refusal
            # The first is the strictest. The others run much that the specification forbids.
            if self.doubtful and isinstance(answer.refusal, Gap | Rejected):
                break
        raise Dropped(f"no runtime gives the outputs of {evaluator.name}")


def strict(trial: Trial) -> Bounds:
    """For references, even on a quantised graph, since they round each pair as it stands."""
    return bounds_for("fp32", replace(trial, model=replace(trial.model, quantised=False)))
