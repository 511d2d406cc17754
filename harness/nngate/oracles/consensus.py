"""Computes the expected outputs of a user's model, and has a second implementation confirm them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from nngate.cases.built import Tensors, Trial
from nngate.config.tools import Tool
from nngate.errors import Invalid, Lost, one_line
from nngate.judge.bounds import Bounds, bounds_for
from nngate.judge.compare import compare_trial
from nngate.oracles.oracle import Gap, Oracle

_LABELLED_CONFIRMED = 2  # A picture takes seconds, and the labels vouch for the rest.


@dataclass(frozen=True)
class Expected:
    outputs: Sequence[Tensors]  # For each sample.
    names: tuple[str, ...]  # Who vouches for them.
    note: str = ""


class Consensus:
    def __init__(self, oracles: Sequence[Oracle], trial: Trial, toolchain: Tool) -> None:
        """Raises Lost, or Invalid if the model's own framework cannot run it."""
        self._trial, self._toolchain = trial, toolchain
        self._answers: dict[tuple[str, tuple[int, ...]], list[Tensors] | str] = {}
        self._oracles, self._every = list(oracles), tuple(range(len(trial.samples)))
        self.expected = self._first()
        self._confirmed = not self._oracles[0].independent_of(toolchain)
        if self._confirmed:  # It is the toolchain's own code, and would share its faults.
            some = self._every[: _LABELLED_CONFIRMED if trial.labels else None]
            self.expected = self._agreed(some, [bounds_for("fp32", trial)], lambda _: False)

    def confirm(
        self, sample: int, bounds: Bounds, passes: Callable[[Sequence[Tensors]], bool]
    ) -> Expected:
        """What to hold a toolchain to that differs from `expected` in this sample.

        `passes` tells whether it gives other outputs. Raises Lost if nobody can be blamed.
        """
        if self._confirmed:
            return self.expected
        return self._agreed((sample,), [bounds_for("fp32", self._trial), bounds], passes)

    def _first(self) -> Expected:
        first = self._oracles[0]
        try:
            self._answers[first.name, self._every] = first.outputs(self._trial)
        except Gap:
            able = (o for o in self._oracles[1:] if o.leads and self._answer(o, self._every))
            if (other := next(able, None)) is None:
                raise
            self._oracles = self._oracles[self._oracles.index(other) :]
        return Expected(self._answer(self._oracles[0], self._every), (self._oracles[0].name,))

    def _agreed(
        self,
        numbers: tuple[int, ...],
        limits: Sequence[Bounds],
        passes: Callable[[Sequence[Tensors]], bool],
    ) -> Expected:
        first, answered, faults = self._oracles[0], self._oracles[:1], []
        ally: Oracle | None = None  # An independent one that gives what the toolchain does.
        for oracle in self._oracles[1:]:
            if not self._answer(oracle, numbers):
                faults.append(f"{oracle.name} has no answer: {self._answers[oracle.name, numbers]}")
                continue
            for earlier in (each for each in answered if each.code != oracle.code):
                if difference := self._difference(earlier, oracle, numbers, limits):
                    faults.append(f"{earlier.name} and {oracle.name} disagree: {difference}")
                elif ally and ally.code not in (earlier.code, oracle.code):
                    raise Lost(f"the references are split, and {ally.name} gives the same")
                elif outputs := self._answer(earlier, self._every):
                    overruled = f"{first.name} differs, and is overruled" * (earlier is not first)
                    return Expected(outputs, (earlier.name, oracle.name), overruled)
            answered.append(oracle)
            independent = oracle.independent_of(self._toolchain) and oracle.code != first.code
            if independent and not ally and self._sides_with(oracle, passes):
                ally = oracle
        if ally:
            note = f"{first.name} differs from both the toolchain and {ally.name}"
            return Expected(self._answer(ally, self._every), (ally.name,), note)
        raise Lost(f"no second implementation confirms {first.name}: {faults[0]}")

    def _sides_with(self, oracle: Oracle, passes: Callable[[Sequence[Tensors]], bool]) -> bool:
        outputs = [] if self._confirmed or self._trial.labels else self._answer(oracle, self._every)
        return bool(outputs) and passes(outputs)

    def _answer(self, oracle: Oracle, numbers: tuple[int, ...]) -> list[Tensors]:
        """Its outputs for these samples. Empty if it has none."""
        if isinstance(every := self._answers.get((oracle.name, self._every)), list):
            return [every[number] for number in numbers]
        if (oracle.name, numbers) not in self._answers:
            try:
                self._answers[oracle.name, numbers] = oracle.outputs(self._only(numbers))
            except (Lost, Invalid) as error:
                self._answers[oracle.name, numbers] = one_line(error, 200)
        found = self._answers[oracle.name, numbers]
        return found if isinstance(found, list) else []

    def _only(self, numbers: tuple[int, ...]) -> Trial:
        return replace(self._trial, samples=tuple(self._trial.samples[n] for n in numbers))

    def _difference(
        self, one: Oracle, other: Oracle, numbers: tuple[int, ...], limits: Sequence[Bounds]
    ) -> str:
        """Empty if they agree within one of the limits."""
        for number, want, got in zip(
            numbers, self._answer(one, numbers), self._answer(other, numbers), strict=True
        ):
            trial = self._only((number,)).expecting([want])
            outcomes = (compare_trial(trial, [list(got.values())], bounds) for bounds in limits)
            details = list(takewhile(bool, (outcome.detail for outcome in outcomes)))
            if len(details) == len(limits):
                return details[0]
        return ""
