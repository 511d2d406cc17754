"""Computes the expected outputs of a user's model, and has a second implementation confirm them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from nngate.cases.built import Sample, Tensors, Trial
from nngate.config.tools import Tool
from nngate.errors import Lost, one_line
from nngate.judge.bounds import Bounds, bounds_for
from nngate.judge.compare import compare_trial
from nngate.oracles.agreement import Answer, ask
from nngate.oracles.oracle import Gap, Oracle
from nngate.results import Outcome

_LABELLED_CONFIRMED = 2  # A picture takes seconds, and the labels check the rest.


@dataclass(frozen=True)
class Expected:
    outputs: Sequence[Tensors]  # For each sample.
    names: tuple[str, ...]  # Of the oracles that agree on them.
    note: str = ""


class Consensus:
    def __init__(self, oracles: Sequence[Oracle], trial: Trial, toolchain: Tool) -> None:
        """Compute the outputs. Raises Lost, or Invalid if the framework cannot run the model."""
        self._trial, self._toolchain = trial, toolchain
        self._answers: dict[tuple[str, tuple[int, ...]], Answer] = {}
        self._oracles, self._every = list(oracles), tuple(range(len(trial.samples)))
        self.expected = self._first()
        self._confirmed = not self._oracles[0].independent_of(toolchain)
        if self._confirmed:  # The oracle is the toolchain's own code, and would share its faults.
            some = self._every[: _LABELLED_CONFIRMED if trial.labels else None]
            self.expected = self._agreed(some, [bounds_for("fp32", trial)], lambda _: False)

    def confirm(
        self, sample: int, bounds: Bounds, passes: Callable[[Sequence[Tensors]], bool]
    ) -> Expected:
        """The confirmed outputs, for a toolchain that differs from `expected` in this sample.

        `passes` tells whether the toolchain matches other outputs. Raises Lost if unsettled.
        """
        if self._confirmed:
            return self.expected
        return self._agreed((sample,), [bounds_for("fp32", self._trial), bounds], passes)

    def _first(self) -> Expected:
        """The outputs of the first oracle or, if that lacks an operator, of the next able one."""
        refusal = self._answer(self._oracles[0], self._every).refusal
        if refusal:
            able = (o for o in self._oracles[1:] if o.leads and self._outputs(o, self._every))
            if not isinstance(refusal, Gap) or (other := next(able, None)) is None:
                raise refusal
            self._oracles = self._oracles[self._oracles.index(other) :]
        return Expected(self._outputs(self._oracles[0], self._every), (self._oracles[0].name,))

    def _agreed(
        self,
        numbers: tuple[int, ...],
        limits: Sequence[Bounds],
        passes: Callable[[Sequence[Tensors]], bool],
    ) -> Expected:
        first, answered, faults = self._oracles[0], self._oracles[:1], []
        ally: Oracle | None = None  # An independent oracle with the same outputs as the toolchain.
        for oracle in self._oracles[1:]:
            if refusal := self._answer(oracle, numbers).refusal:
                faults.append(f"{oracle.name} has no answer: {one_line(refusal, 200)}")
                continue
            for earlier in (each for each in answered if oracle.can_confirm(each)):
                if difference := self._difference(earlier, oracle, numbers, limits):
                    faults.append(f"{earlier.name} and {oracle.name} disagree: {difference}")
                elif ally and ally.can_confirm(earlier) and ally.can_confirm(oracle):
                    raise Lost(f"the references are split, and {ally.name} gives the same")
                elif outputs := self._outputs(earlier, self._every):
                    overruled = f"{first.name} differs, and is overruled" * (earlier is not first)
                    return Expected(outputs, (earlier.name, oracle.name), overruled)
            answered.append(oracle)
            independent = oracle.independent_of(self._toolchain) and oracle.can_confirm(first)
            if independent and oracle.overrules and not ally and self._sides_with(oracle, passes):
                ally = oracle
        if ally:
            note = f"{first.name} differs from both the toolchain and {ally.name}"
            return Expected(self._outputs(ally, self._every), (ally.name,), note)
        why = faults[0] if faults else "there is no other"
        raise Lost(f"no second implementation confirms {first.name}: {why}")

    def _sides_with(self, oracle: Oracle, passes: Callable[[Sequence[Tensors]], bool]) -> bool:
        outputs = (
            [] if self._confirmed or self._trial.labels else self._outputs(oracle, self._every)
        )
        return bool(outputs) and passes(outputs)

    def _answer(self, oracle: Oracle, numbers: tuple[int, ...]) -> Answer:
        """The oracle's answer to these samples. Each is computed only once, if possible."""
        if (whole := self._answers.get((oracle.name, self._every))) and not whole.refusal:
            return Answer(oracle, [whole.outputs[number] for number in numbers])
        if (oracle.name, numbers) not in self._answers:
            self._answers[oracle.name, numbers] = ask(oracle, self._only(numbers))
        return self._answers[oracle.name, numbers]

    def _outputs(self, oracle: Oracle, numbers: tuple[int, ...]) -> Sequence[Tensors]:
        return self._answer(oracle, numbers).outputs

    def _only(self, numbers: tuple[int, ...]) -> Trial:
        return replace(self._trial, samples=tuple(self._trial.samples[n] for n in numbers))

    def _difference(
        self, one: Oracle, other: Oracle, numbers: tuple[int, ...], limits: Sequence[Bounds]
    ) -> str:
        """How two oracles differ. Empty if they agree within one of the limits."""

        def judge(bounds: Bounds, sample: Sample, outputs: Tensors) -> Outcome:
            trial = replace(self._trial, samples=(sample,))
            return compare_trial(trial, [trial.model.as_outputs(outputs)], bounds)

        samples = self._only(numbers).expecting(self._outputs(one, numbers)).samples
        judges = (partial(judge, bounds) for bounds in limits)
        found = self._answer(other, numbers).disagreement(samples, *judges)
        return found.outcome.detail if found else ""
