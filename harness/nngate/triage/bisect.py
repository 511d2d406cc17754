"""Finds the release of a toolchain or a framework at which a result changes."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace

from packaging.version import Version

from nngate.cases.case import FileCase
from nngate.errors import ExportFailed, Invalid, Lost, UsageError
from nngate.judge import signature
from nngate.results import Outcome, Stage, Status
from nngate.run.executor import Executor
from nngate.triage.subject import in_words, test_of


class Unchanged(Exception):
    """Both ends give the same result."""


@dataclass(frozen=True)
class Boundary:
    last_good: Version
    first_bad: Version
    good: Outcome
    bad: Outcome
    untested: dict[Version, str]  # Skipped releases between the two, each with its reason.
    differs_from_bad: bool  # It is a third result, so there is another change further on.


@dataclass
class Bisection:
    executor: Executor
    subject: FileCase | str
    axis: str  # toolchain or framework
    name: str
    tell: Callable[[str], None]
    exporter: str = ""  # Such as "+dynamo", for a framework.
    tried: dict[Version, Outcome] = field(default_factory=dict)

    def run(self, good: Version, bad: Version, listed: Callable[[], Iterable[Version]]) -> Boundary:
        """Find the boundary; `good` may be newer. Raises Unchanged, or Lost if an end is lost."""
        for end in (good, bad):
            if self._result(end).status is Status.LOST:
                raise Lost(f"{self.name}=={end} tells nothing: {self.tried[end].detail}")
        usual, last = (self._cause(end) for end in (good, bad))
        if usual == last:
            raise Unchanged(f"both ends give the same result, {in_words(self.tried[good])}")
        low, high = sorted((good, bad))
        between = sorted({each for each in listed() if low < each < high}, reverse=good > bad)
        line = [good, *between, bad]
        while len(line) > 2:
            self.tell(f"releases left between the ends: {len(line) - 2}")
            middle = (len(line) - 1) // 2
            if self._result(line[middle]).status is Status.LOST:
                del line[middle]
            else:
                line = line[middle:] if self._cause(line[middle]) == usual else line[: middle + 1]
        untested = {v: o.detail for v, o in sorted(self.tried.items()) if min(line) < v < max(line)}
        ends = [self.tried[version] for version in line]
        return Boundary(line[0], line[1], ends[0], ends[1], untested, self._cause(line[1]) != last)

    def earlier_success(self, bad: Version, listed: Iterable[Version]) -> Version | None:
        """A release before `bad` that does its work, sought in doubling steps back to the first."""
        older = sorted((each for each in listed if each < bad), reverse=True)
        steps = {min(2**n, len(older)) - 1 for n in range(len(older).bit_length() + 1)} - {-1}
        return next(filter(self.succeeds, (older[n] for n in sorted(steps))), None)

    def succeeds(self, version: Version) -> bool:
        return self._result(version).status.is_success

    def _cause(self, version: Version) -> Hashable:
        return signature.cause(self.tried[version])

    def _result(self, version: Version) -> Outcome:
        if version in self.tried:
            return self.tried[version]
        try:
            outcome = self._outcome(version)
        except ExportFailed as error:
            outcome = Outcome(Status.INVALID, Stage.EXPORT, str(error))
        except Invalid as error:
            outcome = Outcome(Status.INVALID, Stage.BUILD, str(error))
        except (Lost, UsageError) as error:  # An old framework may lack the case, or the format.
            if isinstance(error, UsageError) and not self.tried:
                raise
            outcome = Outcome(Status.LOST, Stage.BUILD, str(error))
        if outcome.status is Status.INVALID and self.axis == "toolchain":
            raise Lost(f"the model is invalid, whichever the toolchain: {outcome.detail}")
        self.tried[version] = outcome
        self.tell(f"{self.name}=={version}: {in_words(outcome)}")
        return outcome

    def _outcome(self, version: Version) -> Outcome:
        executor, label = self.executor, (f"{self.name}=={version}{self.exporter}",)
        request = replace(executor.request, **{self.axis: label})  # type: ignore[arg-type]
        test = test_of(self.subject, executor.project, request, executor.resources)
        found = executor.identify(test.cell)[0]
        runner, outcomes = executor.runner(test.cell), []
        with executor.scratch.folder() as scratch:
            trial, judge = executor.trial(test, scratch)
            # One wrong turn would name the wrong release, so each result is seen twice.
            for _ in range(2):
                try:
                    runner.renew()
                    with executor.scratch.folder() as folder:
                        outcome = executor.attempt(test, trial, judge, runner, folder)[0]
                    outcomes.append(executor.within_budget(test, found, "", outcome))
                except Lost as error:
                    outcomes.append(Outcome(Status.LOST, Stage.LOAD, str(error)))
        if outcomes[0].status is Status.CRASH and outcomes[1].status is Status.LOST:
            return outcomes[0]  # The crash may have left the device unusable.
        if signature.wording(outcomes[0]) != signature.wording(outcomes[1]):
            raise Lost(f"it is flaky: {in_words(outcomes[0])}; and then {in_words(outcomes[1])}")
        return outcomes[0]
