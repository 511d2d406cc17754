"""Judges the outputs of a user's model, whose expected outputs may themselves be at fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nngate.cases.built import Outputs, Tensors, Trial
from nngate.errors import Lost, one_line
from nngate.judge import accuracy
from nngate.judge.bounds import Bounds
from nngate.judge.compare import compare_trial
from nngate.oracles.consensus import Consensus
from nngate.results import Outcome, Stage, Status

_NUMERIC_ORDER = "the expected outputs are paired with the pictures in numeric order: 2 before 10"


@dataclass
class FileJudge:
    trial: Trial  # Replaced if a mismatch shows that the expected outputs were wrong.
    max_loss: float | None  # Of accuracy, where the samples have labels.
    consensus: Consensus | None  # Set if the expected outputs are computed.
    reordered: Sequence[Tensors]  # The given expected outputs, in their other possible order.
    emptiness: str  # Why a pass would prove nothing.
    note: str = ""

    def __call__(self, actual: Outputs, bounds: Bounds) -> Outcome:
        outcome = self._judged(self.trial, actual, bounds)
        if outcome.status is Status.MISMATCH and self.reordered:
            outcome = self._in_the_nearer_order(outcome, actual, bounds)
        if outcome.status is Status.MISMATCH and self.consensus:
            outcome = self._confirmed(self.consensus, outcome, actual, bounds)
        if outcome.status is Status.PASS and self.emptiness:
            return Outcome(Status.LOST, Stage.COMPARE, self.emptiness)
        return replace(outcome, notes=(*outcome.notes, self.note)) if self.note else outcome

    def _judged(self, trial: Trial, actual: Outputs, bounds: Bounds) -> Outcome:
        if self.max_loss is None:
            return compare_trial(trial, actual, bounds)
        return accuracy.judge(trial, self.max_loss, actual, bounds)

    def _in_the_nearer_order(self, outcome: Outcome, actual: Outputs, bounds: Bounds) -> Outcome:
        trial = self.trial.expecting(self.reordered)
        other = self._judged(trial, actual, bounds)
        if _distance(other) >= _distance(outcome):
            return outcome
        self.trial, self.reordered, self.note = trial, (), _NUMERIC_ORDER
        return other

    def _confirmed(
        self, consensus: Consensus, outcome: Outcome, actual: Outputs, bounds: Bounds
    ) -> Outcome:
        def passes(outputs: Sequence[Tensors]) -> bool:
            return self._judged(self.trial.expecting(outputs), actual, bounds).status is Status.PASS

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
        return self._judged(self.trial, actual, bounds) if expected.note else outcome


def _distance(outcome: Outcome) -> tuple[int, float]:
    return len(outcome.signature.outputs), outcome.metrics.get("max_abs_error", 0.0)
