"""The one rule of agreement among oracles.

An oracle confirms expected outputs if it shares no code with their source, and if its answer to
every sample passes the same judge that a toolchain would face. The caller decides how many oracles
must confirm, and what to do if one disagrees.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

from nngate.cases.built import Range, Sample, Tensors, Trial
from nngate.errors import Invalid, Lost
from nngate.judge.bounds import Bounds
from nngate.judge.compare import compare
from nngate.oracles.oracle import Oracle
from nngate.results import Outcome, Status

SampleJudge = Callable[[Sample, Tensors], Outcome]


@dataclass(frozen=True)
class Disagreement:
    sample: int
    outcome: Outcome

    @property
    def words(self) -> str:
        return "; ".join([self.outcome.detail, *self.outcome.notes[:1]])


@dataclass(frozen=True)
class Answer:
    """An oracle's outputs for each sample, or else the error that it gave."""

    oracle: Oracle
    outputs: Sequence[Tensors] = ()
    refusal: Lost | Invalid | None = None

    def disagreement(self, samples: Iterable[Sample], *judges: SampleJudge) -> Disagreement | None:
        """The first sample in which the answer fails all the `judges`. None if it agrees.

        Raises the refusal, if there is one: silence is not agreement.
        """
        if self.refusal:
            raise self.refusal
        for number, (sample, outputs) in enumerate(zip(samples, self.outputs, strict=True)):
            outcomes = (judge(sample, outputs) for judge in judges)
            failed = list(takewhile(lambda outcome: outcome.status is not Status.PASS, outcomes))
            if len(failed) == len(judges):
                return Disagreement(number, failed[0])
        return None


def ask(oracle: Oracle, trial: Trial) -> Answer:
    try:
        return Answer(oracle, oracle.outputs(trial))
    except (Lost, Invalid) as error:
        return Answer(oracle, refusal=error)


def within(bounds: Bounds, random: Mapping[str, Range | None] | None = None) -> SampleJudge:
    """A judge that compares each expected tensor with the output of the same name."""

    def judge(sample: Sample, outputs: Tensors) -> Outcome:
        return compare(sample.expected, list(map(outputs.get, sample.expected)), bounds, random)

    return judge
