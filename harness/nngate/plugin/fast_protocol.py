"""Runs the built-in suites' tests without setup and teardown, when no user code needs them.

Such a test has no fixture. Its two empty phases would take as long as a small case, and under xdist
they would triple the number of reports that the controller reads.
"""

from typing import cast

import pytest

from nngate.plugin.gate import Gate

_LOCATIONS: dict[object, tuple[str, int | None, str]] = {}


def pytest_runtest_protocol(item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
    if not (isinstance(item, pytest.Function) and item.get_closest_marker("cases")):
        return None
    hooks, test, arguments = item.ihook, item.obj, item.callspec.params
    # Cache the location: pytest would look it up on disk for each of thousands of cases.
    file, line, _ = _LOCATIONS.get(test) or _LOCATIONS.setdefault(test, item.location)
    item.location = (file, line, item.name)
    if item.config.get_verbosity() >= 0:
        hooks.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    following = getattr(getattr(nextitem, "callspec", None), "params", {}).get("gate")
    # Under xdist, the cores are busy already, and another process may be timing a test.
    if following and not hasattr(item.config, "workerinput"):
        cast(Gate, arguments["gate"])._is_followed_by(following)
    call = pytest.CallInfo.from_call(lambda: test(**arguments), "call", KeyboardInterrupt)
    hooks.pytest_runtest_logreport(report=hooks.pytest_runtest_makereport(item=item, call=call))
    return True
