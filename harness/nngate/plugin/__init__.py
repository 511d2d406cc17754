"""The pytest plugin. A project loads it from conftest.py: `pytest_plugins = ["nngate.plugin"]`.

PYTEST_DONT_REWRITE: `nngate run` imports this package before pytest starts.
"""

import pytest

from nngate.config.request import Request
from nngate.errors import UsageError
from nngate.plugin import options
from nngate.plugin.collect import Collector
from nngate.plugin.context import Context
from nngate.plugin.control import Controller
from nngate.plugin.timing_lock import TimingLock
from nngate.report.earlier_run import withdraw


def pytest_addoption(parser: pytest.Parser) -> None:
    options.add_to(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "cases(*suites): run once for each case of these suites in each cell of the matrix",
    )
    if config.option.help or config.option.markers:
        return
    try:
        context = Context(config)
    except UsageError as error:
        if not (config.option.collectonly or hasattr(config, "workerinput")):
            withdraw(config.getoption("nn_out") or Request.out)
        raise pytest.UsageError(str(error)) from error
    config.pluginmanager.register(Collector(context), "nngate-collector")
    if hasattr(config, "workerinput"):
        config.pluginmanager.register(TimingLock(context.resources), "nngate-timing-lock")
    else:
        config.pluginmanager.register(Controller(context), "nngate-controller")
