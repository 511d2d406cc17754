"""Parametrises the suites, and puts each test's result on its pytest report."""

import platform
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

import pytest

from nngate.cases.planned import Test
from nngate.plugin import hosts, other_suites
from nngate.plugin.context import Context, suite_of_file
from nngate.plugin.gate import Gate
from nngate.report.summary import account, headline
from nngate.results import Result, Status, Verdict
from nngate.run import sim_vs_board
from nngate.run.racks.ahead import Ahead

PAYLOAD = "nngate"  # An attribute of the report, which xdist carries to the controller.


class Collector:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._claims: dict[str, str] = {}  # Each suite, and the test function that runs it.

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed:  # A skipped suite is lost; the built-in file must not run it instead.
            self._claims.setdefault(suite_of_file(report.nodeid), report.nodeid)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        marker = metafunc.definition.get_closest_marker("cases")
        if marker is None:
            return
        context, name = self._context, metafunc.definition.nodeid
        own = metafunc.definition.path.resolve().is_relative_to(context.project.root / "suites")
        stand_in = context.whole_suites and not own
        if not {"case", "gate"} <= set(metafunc.fixturenames) or not (marker.args or stand_in):
            pytest.fail(
                f"{name}: mark it cases(SUITE), and give it the arguments case and gate", False
            )
        if metafunc.definition.get_closest_marker("parametrize"):
            pytest.fail(f"{name}: the matrix is its only parameter, so that ids stay unique", False)
        tests = []
        try:
            with context.in_view():
                for suite in marker.args or context.planner.all_suites:
                    context.planner.check_suite(suite)
                    if suite in self._claims and not stand_in:
                        pytest.fail(
                            f"{name}: the suite {suite} is run by {self._claims[suite]} already",
                            False,
                        )
                    if suite not in self._claims:
                        self._claims[suite] = name
                        tests += context.planner.tests(suite)
        except pytest.UsageError as error:
            raise pytest.fail.Exception(f"{name}: {error}", pytrace=False) from None
        values = [(test.case, Gate(context, test)) for test in tests]
        metafunc.parametrize(("case", "gate"), values, ids=[test.id for test in tests])

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        # For an empty selection pytest makes one skipped test, which would count as green.
        items[:] = [item for item in items if _gate(item) or not item.get_closest_marker("cases")]
        items.sort(key=is_timed)
        if done := self._context.done:
            items[:] = [i for i in items if not ((gate := _gate(i)) and gate._test.id in done)]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """An xdist worker does not know which tests it will get, so it cannot work ahead."""
        context = self._context
        on_boards = any(cell.board for cell in context.planner.matrix.cells)
        if on_boards and not (
            hasattr(session.config, "workerinput") or session.config.option.collectonly
        ):
            tests = map(_if_only_verified, session.items)
            context.ahead = Ahead(context.verifier.verify, context.resources.boards, tests)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        gate = _gate(item)
        result, bug = gate.hand_over() if gate else (None, "")
        if result is None:
            if gate and call.when == "call" and report.passed:
                report.outcome, report.longrepr = (
                    "failed",
                    "the test did not call gate.verify(case)",
                )
            return report
        own_failure = report.failed
        payload: dict[str, object] = {"result": result, "bug": bug, "own_failure": own_failure}
        if gate and hasattr(item.config, "workerinput"):
            payload |= self._for_the_wire(gate, result)
        setattr(report, PAYLOAD, payload)
        if own_failure:
            return report
        vars(report).pop("wasxfail", None)
        report.outcome, report.longrepr = "passed", None
        if result.fails_gate(self._context.request.strict) or result.verdict is Verdict.UNTESTED:
            report.outcome = "failed"
            report.longrepr = "\n".join(
                [f"{result.verdict.upper()} {result.case}", *account(result)]
            )
        elif result.status is Status.COMPILED:
            path, line = report.location[:2]
            report.outcome, report.longrepr = "skipped", (path, line or 0, headline(result))
        elif result.status is not Status.PASS or result.verdict is Verdict.FIXED:
            report.outcome = "passed" if result.status is Status.PASS else "skipped"
            report.wasxfail = headline(result)
        return report

    def _for_the_wire(self, gate: Gate, result: Result) -> dict[str, object]:
        if not self._context.remote:
            return {"result": result.to_json()}
        shared, evidence = (
            self._context.resources.scratch.shared,
            Path(result.evidence) if result.evidence else None,
        )
        files = hosts.packed(
            shared, [sim_vs_board.file_of(shared, gate._test), *filter(None, [evidence])]
        )
        moved = replace(result, evidence=evidence.name if evidence else None, host=platform.node())
        return {"result": moved.to_json(), "files": files}


def is_timed(item: pytest.Item) -> bool:
    gate = _gate(item)
    return gate is not None and gate._test.timed


def _if_only_verified(item: pytest.Item) -> Test | None:
    """The item's test, unless a user's code or marker could act before it, or skip it."""
    gate, code = _gate(item), getattr(getattr(item, "obj", None), "__code__", None)
    plain = other_suites.test_case.__code__
    is_plain = (
        code is not None
        and (code.co_code, code.co_names) == (plain.co_code, plain.co_names)
        and set(getattr(item, "fixturenames", ())) == {"case", "gate"}
        and all(marker.name == "cases" for marker in item.iter_markers())
    )
    return gate._test if gate and is_plain else None


def _gate(item: pytest.Item) -> Gate | None:
    callspec = getattr(item, "callspec", None)
    gate = callspec and callspec.params.get("gate")
    return gate if isinstance(gate, Gate) else None
