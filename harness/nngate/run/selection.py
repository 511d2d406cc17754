"""Selects cases by a request's suites, tier and filters."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from nngate.cases.case import SWEPT, Case
from nngate.config import timing
from nngate.config.globs import matches
from nngate.config.request import Request
from nngate.errors import UsageError
from nngate.worker.names import suggestion

_WILD = set("*?[")


class Selection:
    def __init__(self, request: Request, named: Iterable[str]) -> None:
        """`named` has the suites that are selected outside the request, as by pytest paths."""
        self.named = {*request.suite, *named, *(glob.partition("/")[0] for glob in request.case)}
        if request.timing_options and timing.SUITE not in self.named:
            if request.suite:
                option = request.timing_options[0][0]
                raise UsageError(f"--{option} is for the suite {timing.SUITE}: name that too")
            request = replace(request, suite=(timing.SUITE,))
            self.named.add(timing.SUITE)
        self.request = request
        starts = [g.removeprefix(f"{timing.SUITE}/").partition("/")[0] for g in request.case]
        # The suites that the latency suite takes cases from. It needs budgets, so must be named.
        lenders = dict.fromkeys(["models", timing.SUITE, *starts])
        self.timed_suites = list(lenders) * (timing.SUITE in self.named)
        self._met: set[tuple[str, str]] = set()

    @property
    def is_bare(self) -> bool:
        return not (self.named or self.request.op) and self.request.tier == "smoke"

    def may_take(self, case: str) -> bool:
        """Whether the case may be selected, by its id alone, so its file need not be loaded."""
        suite, request = case.partition("/")[0], self.request
        if request.suite and suite not in request.suite and suite not in self.timed_suites:
            return False
        # Generated cases have no ids yet.
        return (
            not request.case
            or case == f"{suite}/all"
            or (case.endswith(SWEPT) and self._may_reach(f"{case}+"))
            or bool(self._globs(case, suite in self.timed_suites))
        )

    def may_list(self, declared: Case, ops_of: Callable[[], Iterable[str] | None]) -> bool:
        """Whether one of the cases that it generates may be selected. Listing them takes time."""
        request, stem = self.request, declared.stem.lower()
        named = any(glob.lower().startswith(stem) for glob in request.case)
        held = {op.lower() for op in (request.op and ops_of()) or ()}
        return (
            (declared.tier in ("smoke", request.tier) or named)
            and self._may_reach(stem)
            and not (held and held.isdisjoint(map(str.lower, request.op)))
        )

    def _may_reach(self, stem: str) -> bool:
        """Whether a --case glob may match an id that begins so."""
        globs = [glob.lower().removeprefix(f"{timing.SUITE}/") for glob in self.request.case]
        starts, stem = [(re.split(r"[*?[]", glob)[0], glob) for glob in globs], stem.lower()
        return not globs or any(
            start.startswith(stem) or (start != glob and stem.startswith(start))
            for start, glob in starts
        )

    def takes(self, case: Case, timed: bool, ops_of: Callable[[], Iterable[str] | None]) -> bool:
        """Whether the case is selected. If `ops_of` gives None, it is kept, to be reported."""
        request = self.request
        globs = list(request.case) if case.unlisted else self._globs(case.id, timed)
        # A case that downloads is left out of a bare smoke run, but runs if its suite is named.
        fetched = case.downloads and case.suite in request.suite
        exactly = any(not _WILD & set(glob) for glob in globs)
        if case.tier not in ("smoke", request.tier) and not (fetched or exactly):
            return False
        if request.case and not globs:
            return False
        held = ops_of() if request.op else ()
        ops = [op for op in request.op if held is None or op.lower() in map(str.lower, held)]
        if request.op and not ops:
            return False
        self._met |= {*(("case", glob) for glob in globs), *(("op", op) for op in ops)}
        return True

    def idle_filters(self, ids: Collection[str]) -> list[str]:
        """A message for each filter that selected nothing, so that typing errors are noticed."""
        known = {"case": ids, "op": {n.split("/")[1] for n in ids if n.startswith("ops/")}}
        return [
            f"--{kind} {name} selects nothing"
            + suggestion(name, known[kind]) * (name.lower() not in map(str.lower, known[kind]))
            for kind in known
            for name in getattr(self.request, kind)
            if (kind, name) not in self._met
        ]

    def _globs(self, case: str, timed: bool) -> list[str]:
        """The --case globs that match. A timed model also matches as `latency/...`."""
        ids = [case, *(f"{timing.SUITE}/{n}" for n in (case, case.partition("/")[2]) if timed)]
        return [glob for glob in self.request.case if any(matches(n, glob) for n in ids)]
