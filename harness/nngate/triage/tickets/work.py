"""Reduces each group of failures, then seeks each cause's first bad release, in a time limit."""

import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from packaging.version import Version

from nngate.cases.case import FileCase
from nngate.cases.planned import Test
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Invalid, Lost, UsageError, one_line
from nngate.judge import builds
from nngate.report import causes
from nngate.resources import Resources
from nngate.results import Result, Status
from nngate.run.executor import Executor
from nngate.triage import bundle
from nngate.triage.cutter import check_cuttable
from nngate.triage.reduce import Passes, Reduction
from nngate.triage.subject import test_of
from nngate.triage.tickets.folders import Folders
from nngate.triage.tickets.releases import ReleaseSearch
from nngate.triage.tickets.state import Group, Reduced, State
from nngate.triage.time_limit import OutOfTime, within

_MEMBERS_TRIED = 3
_SHARES = 4  # A group may take this part of the time that is left, so that a hang leaves some.
_CONTROL_FLOW = {"If", "Loop"}


@dataclass(frozen=True)
class Options:
    seconds: float
    random_weights: bool
    bisect: bool
    overrides: Mapping[str, object]  # Fields of a Request that replace the run's.
    # The options, and the file or case, with which a result's test runs again.
    recall: Callable[[Result], tuple[Request, FileCase | str]]


class Triage:
    def __init__(
        self, project: Project, folders: Folders, options: Options, tell: Callable[[str], None]
    ) -> None:
        self._project, self._folders, self._options, self._tell = project, folders, options, tell
        self._state: State = folders.state
        self._results = folders.results
        self._end = time.monotonic() + options.seconds
        self._stack = ExitStack()
        self._executors: dict[Request, Executor] = {}
        self._resources: Resources | None = None
        self._search = ReleaseSearch()

    def run(self) -> None:
        """Do what is left, until the time is up. The folders are whole if it is interrupted."""
        with self._stack:
            # What ran out of its share gets what the others have left over.
            for _ in range(2):
                self._in_turn(
                    [group for group in self._state.groups if not group.done], self._reduce
                )
            if self._options.bisect:
                self._in_turn([c for c in self._state.causes if not c.releases], self._bisect)

    def _in_turn(self, groups: list[Group], work: Callable[[Group, float], str]) -> None:
        for place, group in enumerate(groups):
            if (left := self._end - time.monotonic()) <= 0:
                return
            try:
                found = work(group, left / min(_SHARES, len(groups) - place))
            finally:
                self._folders.update(group)
            if found:
                self._tell(f"  {found}")

    @contextmanager
    def _limited(self, seconds: float) -> Iterator[None]:
        try:
            with within(seconds):
                yield
        except OutOfTime:
            self._resources = None  # Its workers are in the middle of a call.
            raise

    def _executor(self, request: Request) -> Executor:
        if self._resources is None:
            self._stack.close()
            self._executors.clear()
            self._resources = self._stack.enter_context(Resources())
        # The executor reads only these, and keeps its workers warm from one cause to the next.
        key = Request(timeout=request.timeout, memory=request.memory, backtrace=False)
        if key not in self._executors:
            self._executors[key] = Executor(self._project, key, self._resources)
        return self._executors[key]

    def _recalled(self, result: Result) -> tuple[Request, FileCase | str]:
        request, subject = self._options.recall(result)
        changes = {"baseline": (), "strict": False, "backtrace": False, **self._options.overrides}
        return replace(request, **changes), subject  # type: ignore[arg-type]

    def _announce(self, doing: str, group: Group, members: list[str]) -> None:
        results = [self._results[name] for name in members]
        place, left = f"{group.number}/{len(self._state.groups)}", self._end - time.monotonic()
        what = f"{causes.title(results)}, in {len(results)} tests"
        self._tell(f"[{place}] {doing} {what} ({left:.0f} s left)")

    def _reduce(self, group: Group, seconds: float) -> str:
        self._announce("reducing", group, group.members)
        end, reasons = time.monotonic() + seconds, []
        by_case: dict[str, Result] = {}
        for name in group.members:
            by_case.setdefault(self._results[name].case, self._results[name])
        for result in list(by_case.values())[:_MEMBERS_TRIED]:
            try:
                self._reduce_one(group, result, max(end - time.monotonic(), 1e-3))
            except OutOfTime:
                group.why_not = "its share of the time limit ran out"
                return group.why_not
            except Passes:
                reasons.append("it passes when it is run alone")
            except (Lost, Invalid, UsageError) as error:
                reasons.append(one_line(error, 600))
            except OSError:
                raise
            except Exception as error:  # One odd model must not cost the other causes' tickets.
                traceback.print_exc()
                reasons.append(f"a bug in nngate stopped it: {one_line(repr(error), 300)}")
            else:
                break
        else:
            group.why_not, group.done = reasons[0], True
            return f"not reduced: {group.why_not}"
        assert group.reduced
        group.why_not, group.done = "", True
        also = f", as {group.same_as} does" * bool(group.same_as)
        return f"it reduces to {causes.listed(group.reduced.ops)}{also}"

    def _reduce_one(self, group: Group, result: Result, seconds: float) -> None:
        if result.status.is_success or result.status is Status.SLOW:
            raise Lost("it is judged against a budget or a baseline, which holds for no part of it")
        request, subject = self._recalled(result)
        executor, reduction = self._executor(request), None
        try:
            with self._limited(seconds):
                test = test_of(subject, self._project, request, executor.resources)
                check_cuttable(test.case, test.cell.framework.name)
                versions = self._same_build(executor, test, result)
                reduction = Reduction(executor, test, lambda _: None)
                reduction.run(self._options.random_weights)
        except (OutOfTime, KeyboardInterrupt):
            if reduction and reduction.found:
                reduction.notes.append("this is only the smallest so far")
                self._keep(
                    group, result, reduction, bundle.make(reduction, executor, test, versions)
                )
            raise
        ops = _ops(reduction)
        group.same_as = next((c.number for c in self._state.causes if _same(c, group, ops)), None)
        self._keep(group, result, reduction, bundle.make(reduction, executor, test, versions))
        for each in reduction.found:
            each.part.discard()

    @staticmethod
    def _same_build(executor: Executor, test: Test, result: Result) -> dict[str, str]:
        versions = executor.identify(test.cell)[1]
        now, then = builds.in_words(versions), builds.versions_of(result)
        if now != then:
            raise Lost(f"the run had {then}, and the toolchain here has {now}")
        return {**result.versions, **versions}

    def _keep(
        self, group: Group, result: Result, reduction: Reduction, made: bundle.Bundle
    ) -> None:
        best, files = reduction.found[-1], dict(made.files)
        seen = replace(result, signature=best.outcome.signature)
        group.reduced = Reduced(
            of=result.id,
            ops=list(_ops(reduction)),
            nodes=len(best.part.nodes),
            model=made.model,
            outputs=made.outputs,
            failure=made.failure,
            symptom=causes.symptom(seen),
            report=files.pop(bundle.REPORT).decode().partition("\n")[2].strip(),
            random_weights=best.part.seed is not None,
        )
        self._folders.update(group, files)

    def _bisect(self, cause: Group, seconds: float) -> str:
        result = self._results[cause.reduced.of if cause.reduced else cause.members[0]]
        try:
            request, subject = self._recalled(result)
            if cause.reduced:
                model = self._folders.path(cause) / cause.reduced.model
                subject = bundle.case_of(model, cause.reduced.outputs)
                request = replace(request, framework=(), opset=(), batch=())
            executor = Executor(self._project, request, self._executor(request).resources)
            members = [self._results[name] for name in self._state.members(cause)]

            def begin(version: Version) -> None:
                self._announce(f"seeking a release before {version} without", cause, [result.id])

            with self._limited(seconds):
                cause.releases = self._search.find(executor, subject, members, begin, self._tell)
        except OutOfTime:
            return "its share of the time limit ran out"
        except UsageError as error:
            return one_line(error)
        return cause.releases.words * bool(cause.releases.first_bad)


def _ops(reduction: Reduction) -> tuple[str, ...]:
    part = reduction.found[-1].part
    return causes.working(part.model.ops or (node.op for node in part.nodes))


def _same(cause: Group, group: Group, ops: tuple[str, ...]) -> bool:
    """Whether a cause has this failure and these operators, in a branch or a loop or outside."""
    if not (cause.done and cause.reduced and cause.kind == group.kind):
        return False
    return set(cause.reduced.ops) - _CONTROL_FLOW == set(ops) - _CONTROL_FLOW
