"""Shrinks a failing model to the smallest one that fails in the same way."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from nngate.cases import tensorfile
from nngate.cases.built import Outputs, Tensors, Trial
from nngate.cases.planned import Test
from nngate.errors import Lost
from nngate.formats.registry import FORMATS
from nngate.judge import signature
from nngate.judge.bounds import Bounds
from nngate.judge.compare import Judge, compare_trial
from nngate.judge.spread import Control, Exact
from nngate.results import Outcome, Stage, Status
from nngate.run import evidence
from nngate.run.executor import Executor
from nngate.runners.attempt import Attempt
from nngate.triage import sanity_models, search
from nngate.triage.cutter import ModelCutter, NoSuchPart, Part
from nngate.triage.graph import Node
from nngate.triage.subject import in_words

_SEEDS = 3
_LEAST_PATIENCE = 2.0


class Passes(Exception):
    """The model passes, so there is nothing to reduce."""


@dataclass(frozen=True)
class FailingPart:
    """A part that fails as the whole does."""

    part: Part
    format: str
    given: Trial  # The part in that format.
    outcome: Outcome
    log: bytes
    limits_failed: Mapping[str, Exact | Control] = field(default_factory=dict)
    device: str | None = None


class _CutterThread(threading.Thread):
    """Computes a model's inner values: in the background if `at_once`, or else on demand."""

    def __init__(self, executor: Executor, test: Test, number: int, at_once: bool) -> None:
        super().__init__(daemon=True)
        self._open = partial(ModelCutter, executor, test, number)
        self._found: ModelCutter | Exception | None = None
        self.seconds = 0.0
        if at_once:
            self.start()

    def run(self) -> None:
        began = time.monotonic()
        try:
            self._found = self._open()
            _ = self._found.inside
        except Exception as error:
            self._found = error
        self.seconds = time.monotonic() - began

    def cutter(self) -> ModelCutter:
        (self.join if self.ident else self.run)()
        if isinstance(self._found, Exception):
            raise self._found
        assert self._found
        return self._found


class Reduction:
    def __init__(self, executor: Executor, test: Test, tell: Callable[[str], None]) -> None:
        self.found: list[FailingPart] = []  # Each smaller than the one before.
        self.notes: list[str] = []
        self.actual = b""  # The outputs of the smallest, as an .npz file, once it is confirmed.
        self.runs = self.nodes = 0
        self.reference, self.deep = "", False
        self.quantised = False  # Whether the whole model is.
        self._executor, self._test, self._tell = executor, test, tell
        self._patience: float | None = None  # The timeout for a part that hangs. Below --timeout.

    def run(self, random_weights: bool, crop: bool = True) -> None:
        """Reduce the model. Raises Passes, Lost or Invalid. `found` is valid if interrupted."""
        executor, test, self._may_crop = self._executor, self._test, crop
        trial, judge = executor.trial(test, executor.scratch.new_folder())
        framework = executor.frameworks.get(test.cell.framework)
        sanity_trials = list(
            sanity_models.trials(framework, executor.scratch, test.cell.format, trial.model.opset)
        )
        # The oracles run while the toolchain does, unless it is one of them.
        apart = all(oracle.toolchain != test.cell.toolchain for oracle in framework.oracles())
        thread = _CutterThread(executor, test, 0, at_once=apart and len(trial.samples) == 1)

        def in_turn(outputs: Outputs, bounds: Bounds) -> Outcome:
            """Judge once the background work is done, as a mismatch also uses the oracles."""
            if thread.ident:
                thread.join()
            return judge(outputs, bounds)

        try:
            if number := self._confirm(trial, in_turn):
                thread = _CutterThread(executor, test, number, at_once=False)
            began = time.monotonic()
            self._check_setup(sanity_trials)
        except (Passes, Lost):
            if thread.ident:  # The caller may go on to use the oracles.
                thread.join()
            raise
        for_one_node = time.monotonic() - began
        cutter = self._cutter = thread.cutter()
        self.reference = cutter.inside.oracle.name
        self.quantised = cutter.whole.model.quantised
        # Sound integer kernels differ by steps, and each part is held to its own exact result.
        if self._original.status is Status.MISMATCH and not (
            cutter.inside.agrees or self.quantised
        ):
            raise Lost(
                f"{self.reference} does not give the expected outputs either, so it, they or "
                "the model are at fault, and no node of the toolchain's can be blamed"
            )
        self.nodes, self.deep = len(cutter.wiring.nodes), cutter.whole.deep
        if self._original.status is Status.TIMEOUT:
            self._patience = max(_LEAST_PATIENCE, thread.seconds, 3 * for_one_node)
        self._shrink()
        if random_weights:
            self._randomise_weights()
        if dissent := cutter.dissent(self.found[-1].part):
            self.notes.append(dissent)

    def _confirm(self, trial: Trial, judge: Judge) -> int:
        """Fail the model twice, in fresh workers. Returns the number of a failing sample."""
        first = self._attempt(trial, judge, fresh=True)[0]
        if first.status.is_success:
            raise Passes
        if first.status is Status.INVALID:
            raise Lost(f"the model is invalid, and no toolchain is to blame: {first.detail}")
        self._original = first
        self._tell(f"the original: {in_words(first)}")
        if len(trial.samples) > 1:  # The judge may have paired them anew.
            trial = self._executor.trial(self._test, self._executor.scratch.new_folder())[0]
        numbers = trial.wrong_samples(first.signature.outputs) or range(len(trial.samples))
        for number, sample in ((n, trial.samples[n]) for n in numbers):
            inputs = trial.calibration or tuple(each.inputs for each in trial.samples)
            one = replace(trial, samples=(sample,), calibration=inputs)
            alone = judge if len(trial.samples) == 1 else None
            again = self._attempt(one, alone, fresh=True)[0]
            if self._is_same(again):
                return number
        raise Lost(
            f"the failure does not repeat, so no node can be blamed: next, {in_words(again)}"
        )

    def _is_same(self, outcome: Outcome) -> bool:
        return signature.wording(outcome) == signature.wording(self._original)

    def _check_setup(self, sanity_trials: Sequence[Trial]) -> None:
        if not sanity_trials:
            return
        for trial in sanity_trials:
            outcome = self._attempt(trial)[0]
            if not self._is_same(outcome):
                return
        at = f" at opset {trial.model.opset}" * bool(trial.model.opset)
        raise Lost(
            f"a lone Relu and a lone Tanh{at} fail in the same way, so the fault lies with the "
            f"toolchain's set-up, and with no node: {in_words(outcome)}"
        )

    def _shrink(self) -> None:
        nodes = self._cutter.wiring.nodes
        for format in self._cutter.formats:
            self._format = format
            tried: dict[frozenset[Node], bool] = {}

            def fails(part: Sequence[Node], tried: dict[frozenset[Node], bool] = tried) -> bool:
                if frozenset(part) not in tried:
                    tried[frozenset(part)] = self._nodes_fail(part)
                return tried[frozenset(part)]

            # The whole is known to fail. A part that hangs costs far more than one that passes.
            fewest = search.minimise(nodes, fails, 12 if self._patience else 4)
            if self.found or fails(nodes):
                break
        else:
            raise Lost("the failure goes away once the graph is written anew, with fixed shapes")
        wiring = self._cutter.wiring
        if (ends := wiring.ends(fewest, only_leaves=True)) != self.found[-1].part.ends:
            self._fails(partial(self._cutter.part, fewest, ends))
        if self._may_crop:
            self._crop()
        self._settle()

    def _nodes_fail(self, nodes: Sequence[Node]) -> bool:
        ends = self._cutter.wiring.ends(nodes)
        return self._fails(partial(self._cutter.part, nodes, ends))

    def _crop(self) -> None:
        """Crop the batch and spatial axes: to 1 at once or, if the values matter, by halves."""

        def fails(axes: Sequence[int], keep: Callable[[int], range]) -> bool:
            part = self.found[-1].part
            feeds = _cropped(part.feeds, rank, axes, keep)
            return bool(feeds) and self._fails(partial(self._cutter.varied, part, feeds, None))

        first = self.found[-1].part
        rank = max((x.ndim for x in first.feeds.values() if isinstance(x, np.ndarray)), default=0)
        spatial = (
            range(1, rank - 1) if FORMATS[first.model.format].channels_last else range(2, rank)
        )
        axes = [0, *spatial] * (rank > 1)
        if fails(axes, lambda _: range(1)):
            return
        halves = (lambda n: range((n + 1) // 2), lambda n: range(n // 2, n))
        while axes:
            axes = [axis for axis in axes if any(fails([axis], half) for half in halves)]

    def _randomise_weights(self) -> None:
        part = self.found[-1].part
        for seed in range(_SEEDS):
            if self._fails(partial(self._cutter.varied, part, part.feeds, seed), fresh=True):
                return

    def _settle(self) -> None:
        """Confirm the smallest part in a fresh worker with the full timeout, or fall back."""
        hasty, self._patience = self._patience, None
        while self.found:
            best = self.found[-1]
            trial = self._cutter.trial(best.part, best.format)
            if self._is_same(self._attempt(trial, fresh=True, keep=True)[0]):
                return None
            self.actual = b""
            self.found.pop()
            if hasty:  # It was only slow.
                self.found.clear()
                self._patience = 8 * hasty if 8 * hasty < self._executor.request.timeout else None
                return self._shrink()
        raise Lost("no part of it fails again in a fresh worker, so no node can be blamed")

    def _fails(self, make: Callable[[], Part], fresh: bool = False) -> bool:
        with suppress(NoSuchPart):
            part = make()
            trial, actual = self._cutter.trial(part, self._format), self.actual
            outcome, attempt = self._attempt(trial, fresh=fresh, keep=fresh)
            same = self._is_same(outcome)
            if same:
                seen = (outcome, attempt.log, attempt.limits_failed, attempt.device)
                self.found.append(FailingPart(part, self._format, trial, *seen))
            else:
                self.actual = actual
                part.discard()
            words = "the same failure" if same else outcome.status
            self._tell(f"run {self.runs}: {describe(part)}: {words}")
            return same
        return False

    def _attempt(
        self, trial: Trial, judge: Judge | None = None, fresh: bool = False, keep: bool = False
    ) -> tuple[Outcome, Attempt]:
        cell = self._test.cell
        if self.nodes:  # A part may come in another format than the whole.
            cell = replace(cell, format=trial.model.format)
        runner = self._executor.runner(cell, seconds=self._patience)
        if fresh:
            runner.renew()
        self.runs += 1
        with self._executor.scratch.folder() as folder:
            judge = judge or partial(compare_trial, trial)
            outcome, attempt = self._executor.attempt(self._test, trial, judge, runner, folder)
            if keep:
                got = evidence.actual(trial, attempt, 0) if attempt.outputs else {}
                self.actual = tensorfile.pack(got) if got else b""
        # A part that cannot be judged, as it does not survive the precision, is of no interest.
        if outcome.status is Status.LOST and not (self.nodes and outcome.stage is Stage.COMPARE):
            raise Lost(outcome.detail)
        return outcome, attempt


def _cropped(
    feeds: Tensors, rank: int, axes: Sequence[int], keep: Callable[[int], range]
) -> Tensors:
    """The inputs, cropped along `axes`. Empty if none can be made smaller."""
    cropped = {}
    for name, x in feeds.items():
        for axis in axes:
            if isinstance(x, np.ndarray) and x.ndim == rank and x.shape[axis] > 1:
                x = cropped[name] = np.take(x, keep(x.shape[axis]), axis)
    return {**feeds, **cropped} if cropped else {}


def describe(part: Part) -> str:
    count, inputs = len(part.nodes), part.model.inputs
    ops = f" ({', '.join(node.op for node in part.nodes)})" * (count <= 6)
    shapes = " ".join(port.show_shape() for port in inputs[:3]) + " …" * (len(inputs) > 3)
    weights = ", random weights" * (part.seed is not None)
    return f"{count} node{'s' * (count != 1)}{ops} on {shapes or 'constants'}{weights}"
