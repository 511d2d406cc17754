"""Judges the outputs of a user's model, whose expected outputs may themselves be at fault."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nngate.cases.built import Outputs, Tensors, Trial
from nngate.errors import Lost, one_line
from nngate.judge.bounds import Bounds
from nngate.limits import ties
from nngate.limits.runs import Runs
from nngate.oracles.consensus import Consensus
from nngate.results import Outcome, Stage, Status

_NUMERIC_ORDER = "the expected outputs are paired with the pictures in numeric order: 2 before 10"
_TIED = "rounding decided a near tie the other way, and the outputs are right for that choice"
Gate = Callable[[Trial, Outputs, Bounds], Outcome]


@dataclass
class FileJudge:
    trial: Trial  # Replaced if a mismatch shows that the expected outputs were wrong.
    gate: Gate  # By values, by accuracy or by task measures.
    consensus: Consensus | None  # Set if the expected outputs are computed.
    reordered: Sequence[Tensors]  # The given expected outputs, in their other possible order.
    emptiness: str  # Why a pass would prove nothing.
    note: str = ""
    runs: Runs | None = None  # For following near ties.

    def __call__(self, actual: Outputs, bounds: Bounds) -> Outcome:
        outcome = self.gate(self.trial, actual, bounds)
        if outcome.status is Status.MISMATCH and self.reordered:
            outcome = self._in_the_nearer_order(outcome, actual, bounds)
        if outcome.status is Status.MISMATCH and self.runs and ties.may_tie(self.trial):
            outcome = self._with_ties(self.runs, outcome, actual, bounds)
        if outcome.status is Status.MISMATCH and self.consensus:
            outcome = self._confirmed(self.consensus, outcome, actual, bounds)
        if outcome.status is Status.PASS and self.emptiness:
            return Outcome(Status.LOST, Stage.COMPARE, self.emptiness)
        return replace(outcome, notes=(*outcome.notes, self.note)) if self.note else outcome

    def _with_ties(self, runs: Runs, outcome: Outcome, actual: Outputs, bounds: Bounds) -> Outcome:
        """A pass if near ties explain it all. Otherwise the outcome stands as it is."""
        trial, found, tried = self.trial, outcome, set[int]()
        # A sample that is judged only after the first may show its own ties then.
        while numbers := sorted(set(trial.wrong_samples(found.signature.outputs)) - tried):
            tried.update(numbers)
            trial = ties.followed(runs, trial, actual, bounds, numbers) or trial
            found = self.gate(trial, actual, bounds)
        if found.status is not Status.PASS:
            return outcome
        return replace(found, notes=(*found.notes, _TIED))

    def _in_the_nearer_order(self, outcome: Outcome, actual: Outputs, bounds: Bounds) -> Outcome:
        trial = self.trial.expecting(self.reordered)
        other = self.gate(trial, actual, bounds)
        if _distance(other) >= _distance(outcome):
            return outcome
        self.trial, self.reordered, self.note = trial, (), _NUMERIC_ORDER
        return other

    def _confirmed(
        self, consensus: Consensus, outcome: Outcome, actual: Outputs, bounds: Bounds
    ) -> Outcome:
        def passes(outputs: Sequence[Tensors]) -> bool:
            return self.gate(self.trial.expecting(outputs), actual, bounds).status is Status.PASS

        sample = next(iter(self.trial.wrong_samples(outcome.signature.outputs)), 0)
        try:
            expected = consensus.confirm(sample, bounds, passes)
        except Lost as error:
            detail = f"{outcome.detail}, but {error}; give --inputs and --expected"
            return Outcome(Status.LOST, Stage.COMPARE, one_line(detail, 600), notes=outcome.notes)
        trial = self.trial.expecting(expected.outputs)
        self.trial, self.note = (
            replace(trial, reference=" and ".join(expected.names)),
            expected.note,
        )
        return self.gate(self.trial, actual, bounds) if expected.note else outcome


def _distance(outcome: Outcome) -> tuple[int, float]:
    return len(outcome.signature.outputs), outcome.metrics.get("max_abs_error", 0.0)
