"""The controlling pytest process: plans the tests, records results and sets the exit code."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import pytest

from nngate.cases.planned import Test
from nngate.config.request import Request
from nngate.errors import Exit, one_line
from nngate.plugin import benchmark, hosts, narrowing
from nngate.plugin.collect import PAYLOAD
from nngate.plugin.context import DONE, FAILED, REMOTE, SHARED, Context, suite_of_file
from nngate.report import terminal
from nngate.report.earlier_run import withdraw
from nngate.report.summary import Summary
from nngate.results import Result
from nngate.run.session import Session

_OWN_FAILURE = "a test failed in its own code"


class Controller:
    def __init__(self, context: Context) -> None:
        self._context, self._config = context, context.config
        self._session: Session | None = None
        self._summary: Summary | None = None
        self._planned = False
        self._unasked = ""
        self._tests: dict[str, Test] = {}  # By pytest's node id.
        self._skipped_suites: set[str] = set()
        self._with_result: set[str] = set()
        self._explained: set[str] = set()  # Failures that nngate's summary reports.
        self._override: tuple[Exit, str] | None = None
        self._hosts = hosts.Hosts(self._config, context.project, context.whole_suites)
        if any(map(hosts.is_remote, self._config.getoption("tx", None) or ())):
            self._config.pluginmanager.register(self._hosts, "nngate-hosts")

    @property
    def has_answered(self) -> bool:
        return self._summary is not None

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        # Do this first, so that a run killed during an install leaves no old passing result.
        if self._config.option.collectonly:
            return
        if self._context.whole_suites:
            self._open()
        elif self._context.request != Request():
            withdraw(self._context.request.out)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[SHARED] = str(self._context.resources.scratch.shared)
        node.workerinput[REMOTE] = not node.gateway.spec.popen
        node.workerinput[DONE] = list(self._context.done)
        node.workerinput[FAILED] = [result.to_json() for result in self._context.failed]

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._override_exit(Exit.USAGE, f"pytest cannot collect {report.nodeid or 'a suite'}")
        elif report.skipped and suite_of_file(report.nodeid) in self._context.planner.suites:
            self._skipped_suites.add(suite_of_file(report.nodeid))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._config.option.collectonly or session.testsfailed:
            return
        if not self._plan([item.nodeid for item in session.items]):
            session.items.clear()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        if not self._planned:
            self._plan(ids)
            self._context.resources.stop_workers()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        payload, test = vars(report).pop(PAYLOAD, None), self._tests.get(report.nodeid)
        if payload:
            self._with_result.add(report.nodeid)
            result = self._received(payload)
            if payload["bug"]:
                self._fault(Exit.BUG, payload["bug"])
            if payload["own_failure"]:
                self._fault(Exit.FAILED, _OWN_FAILURE)
            self._open().record(result)
            benchmark.add(self._config, report.nodeid, result)
            if not payload["own_failure"]:
                self._explained.add(report.nodeid)
                return
        if test and report.nodeid not in self._with_result and not report.passed:
            self._open().record_lost(test, _why_no_result(report))
        elif report.failed:
            self._explained.discard(report.nodeid)
            self._fault(Exit.FAILED, _OWN_FAILURE)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> Generator[None]:
        yield
        if self._session is None:
            if self._override and not self._config.option.collectonly:
                withdraw(self._context.request.out)
            return
        for words in benchmark.regressions(self._config):
            self._override_exit(Exit.FAILED, words)
        stopped = str(session.shouldfail or session.shouldstop or "")
        if exitstatus == pytest.ExitCode.INTERNAL_ERROR:
            stopped, self._override = "pytest broke", (Exit.BUG, "")
        elif exitstatus == pytest.ExitCode.USAGE_ERROR or (self._override and not self._planned):
            stopped = "it could not start"
            self._override_exit(Exit.USAGE, "")
        elif exitstatus == pytest.ExitCode.INTERRUPTED and not stopped:
            stopped, self._override = "it was interrupted", (Exit.INTERRUPTED, "")
        elif not self._planned:
            stopped = "pytest ended before it had collected the tests"
        self._summary = self._session.finish(
            stopped=stopped, override=self._override, hint=self._unasked
        )
        session.exitstatus = int(self._summary.code)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> Generator[None]:
        # pytest would print a section and a line for each failure; the summary groups them.
        failed = terminalreporter.stats.get("failed", [])
        everything = list(failed)
        if self._config.option.tbstyle == "auto":
            failed[:] = [report for report in failed if report.nodeid not in self._explained]
        yield
        failed[:] = everything
        if self._summary:
            terminalreporter.write_line("")
            for line in [*terminal.lines(self._summary), ""]:
                terminalreporter.write_line(line)

    def pytest_unconfigure(self) -> None:
        """Print the gate's answer after pytest's last line, whose pass count is not that answer."""
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if self._summary and reporter:
            passed = self._summary.code is Exit.PASSED
            reporter.write_line(
                terminal.ending(self._summary), bold=True, green=passed, red=not passed
            )

    def _received(self, payload: dict[str, Any]) -> Result:
        if isinstance(result := payload["result"], Result):
            return result
        result, shared = Result.from_json(result), self._context.resources.scratch.shared
        hosts.unpack(shared, payload.get("files", {}))
        return (
            replace(result, evidence=str(shared / result.evidence)) if result.evidence else result
        )

    def _open(self) -> Session:
        if self._session is None:
            context = self._context
            with context.in_view():
                resume, matrix = self._config.getoption("nn_resume"), context.planner.matrix
                self._session = Session(context.verifier, context.request, matrix, resume=resume)
            context.done = set(self._session.done)
            if context.whole_suites:
                self._session.allow_resuming()
            if context.part_remarks:
                self._session.note_part(context.part_remarks)
        return self._session

    def _fault(self, code: Exit, why: str) -> None:
        before = self._override
        self._override_exit(code, why)
        if self._session and self._override and self._override != before:
            self._session.note_override(self._override)

    def _override_exit(self, code: Exit, why: str) -> None:
        if self._override is None or code is Exit.BUG:
            self._override = (code, why)

    def _plan(self, node_ids: Sequence[str]) -> bool:
        """Decide which tests must have a result. Return False if a filter selects nothing."""
        self._planned = True
        context, planner = self._context, self._context.planner
        with context.in_view():
            self._tests = self._recognise(node_ids)
            suites = {*self._skipped_suites, *(test.suite for test in self._tests.values())}
            if context.whole_suites:
                suites = set(planner.suites)
            asked = context.request != Request()
            if not (suites or asked):
                return True  # An ordinary pytest run, in a project that loads the plugin.
            if idle := planner.idle_filters(suites):
                self._override_exit(Exit.NOTHING_SELECTED, idle[0])
                self._open()
                return False
            narrowed, unasked = (
                narrowing.typed(self._config),
                narrowing.from_environment(self._config),
            )
            self._unasked = unasked and f", as {unasked} leaves it out"
            whole = suites if context.whole_suites and not narrowed else self._skipped_suites
            tests = [
                *self._tests.values(),
                *(test for s in sorted(whole) for test in planner.tests(s)),
            ]
            if context.done:
                tests += (t for s in suites for t in planner.tests(s) if t.id in context.done)
            self._open().plan(tests, planner.left_out(tests), planner.exists)
            part = narrowed or unasked * (not context.whole_suites)
            self._open().note(planner.shard(part), self._hosts.found.values(), part)
        return True

    def _recognise(self, node_ids: Sequence[str]) -> dict[str, Test]:
        """Map node ids to tests. Under xdist the controller collects nothing, and has only ids."""
        planner = self._context.planner
        names = {node: node.partition("::")[2].partition("[")[2][:-1] for node in node_ids}
        starts = {name.partition("/")[0] for name in names.values() if "," in name}
        suites = [suite for suite in planner.suites if _escaped(suite) in starts]
        known = {_escaped(test.id): test for suite in suites for test in planner.tests(suite)}
        return {node: known[name] for node, name in names.items() if name in known}


def _escaped(text: str) -> str:
    return text.encode("unicode_escape").decode()


def _why_no_result(report: pytest.TestReport) -> str:
    if report.skipped:
        reason = (
            report.longrepr[2]
            if isinstance(report.longrepr, tuple)
            else getattr(report, "wasxfail", "")
        )
        return f"pytest skipped it: {one_line(reason).removeprefix('Skipped: ')}"
    crash = getattr(report.longrepr, "reprcrash", None)
    return f"it gave no result: {one_line(crash.message if crash else report.longrepr)}"
