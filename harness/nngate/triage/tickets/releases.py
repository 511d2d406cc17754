"""Finds the first release with a cause, where the toolchain has releases to install."""

from collections.abc import Callable, Sequence
from functools import cache

from packaging.version import InvalidVersion, Version

from nngate.cases.case import FileCase
from nngate.config import tools
from nngate.envs import releases as index
from nngate.errors import Lost, one_line
from nngate.results import Result, Status, Verdict
from nngate.run.executor import Executor
from nngate.triage.bisect import Bisection, Unchanged
from nngate.triage.subject import in_words
from nngate.triage.tickets.state import Releases


class ReleaseSearch:
    def __init__(self) -> None:
        self._listed = cache(index.releases)

    def find(
        self,
        executor: Executor,
        subject: FileCase | str,
        members: Sequence[Result],
        begin: Callable[[Version], None],
        tell: Callable[[str], None],
    ) -> Releases:
        first = members[0]
        tool, bad = (
            tools.toolchain(executor.request.toolchain[0], executor.project),
            _version(first.toolchain),
        )
        if not (tool.version and bad):
            return Releases(words="not sought, as nngate can install no other release of it")
        if first.target != "sim":
            return Releases(words="not sought, as the board has a runtime of its own")
        if first.verdict is Verdict.FLAKY or first.status.is_success or first.status is Status.SLOW:
            return Releases(words="not sought, as one run of a release would not tell")
        begin(bad)
        search = Bisection(executor, subject, "toolchain", tool.name, lambda s: tell(f"  {s}"))
        passed_in = {_version(r.baseline or "") for r in members if r.listed == Status.PASS}
        try:
            if search.succeeds(bad):
                raise Lost(f"it does not fail again in {bad}")
            known = (each for each in passed_in if each and each < bad and search.succeeds(each))
            good = next(known, None) or search.earlier_success(bad, self._listed(tool))
            if good is None:
                return Releases(words=f"none found: {_tried(search)}")
            found = search.run(good, bad, lambda: self._listed(tool))
        except (Lost, Unchanged) as error:
            return Releases(words=f"none found: {one_line(error)}")
        words = f"it first fails in {tool.name} {found.first_bad}, and passes in {found.last_good}"
        if found.untested:
            words += f"; {', '.join(map(str, found.untested))} could not be tested"
        if found.differs_from_bad:
            words += f"; the failure there is another: {one_line(in_words(found.bad))}"
        return Releases(last_good=str(found.last_good), first_bad=str(found.first_bad), words=words)


def _version(label: str) -> Version | None:
    try:
        return Version(label.partition("==")[2])
    except InvalidVersion:
        return None


def _tried(search: Bisection) -> str:
    seen = (f"{version} ({outcome.status})" for version, outcome in sorted(search.tried.items()))
    return f"it passes in none of the releases tried, which are {', '.join(seen)}"
