"""The state that the parts of the plugin share in one pytest process."""

import fcntl
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path

import pytest

from nngate import cache
from nngate.boardcheck import verify_rung
from nngate.config.project import Project
from nngate.errors import UsageError
from nngate.plugin.options import request_of
from nngate.resources import Resources
from nngate.results import Result
from nngate.run import warmup
from nngate.run.again import failed
from nngate.run.baseline_chooser import BaselineChooser
from nngate.run.executor import Executor
from nngate.run.plan import Planner
from nngate.run.racks.ahead import Ahead
from nngate.run.verifier import Verifier

# What the controller tells its xdist workers, which may not see the run folders.
SHARED, REMOTE, DONE, FAILED = "nngate_shared", "nngate_remote", "nngate_done", "nngate_failed"


def suite_of_file(node_id: str) -> str:
    return Path(node_id.partition("::")[0]).stem.removeprefix("test_")


class Context:
    def __init__(self, config: pytest.Config) -> None:
        self.config = config
        self.request = request_of(config)
        root: Path | None = config.getoption("nn_project")
        self.whole_suites = root is not None
        self.project = Project.find(root) if root else _project_of(config)
        told = getattr(config, "workerinput", {})
        # The controller's folder, as an xdist worker may exit before its evidence is collected.
        shared = Path(told[SHARED]) if SHARED in told else None
        self.ahead: Ahead | None = None
        self.remote = bool(told.get(REMOTE))
        if shared and not shared.is_dir():
            shared = _shared_on_this_host(config, told["testrunuid"])
        self.resources = Resources(shared)
        config.add_cleanup(self.resources.close)
        files = [] if self.whole_suites else [a for a in config.args if ".py" in a]
        self.done = set(told.get(DONE, ()))  # The ids that a resumed run has results for.
        self.part_remarks: list[str] = []
        self.failed = [Result.from_json(line) for line in told.get(FAILED, ())]
        if not told and (source := config.getoption("nn_failed")):
            run = failed.read_source(source, self.request.out)
            self.failed, self.part_remarks = failed.failures_in(run), failed.remarks_on(run)
        self.planner = self._planner(map(suite_of_file, files))
        if not config.option.collectonly:
            if self.whole_suites:
                warmup.for_toolchain(self.resources.workers, self.planner.matrix.cells[0])
            _ = self.verifier  # A fault in a baseline shows before the run folder is touched.

    def _planner(self, named: Iterable[str]) -> Planner | failed.FailedPlanner:
        if not self.failed:
            return Planner(self.project, self.request, self.resources, named)
        earlier = list(map(failed.request_of, self.failed))
        planner = failed.FailedPlanner(self.project, self.request, self.resources, earlier)
        self.request = failed.with_earlier_options(self.request, earlier, planner.matrix.cells)
        return planner

    @cached_property
    def verifier(self) -> Verifier:
        cells = self.planner.matrix.cells
        baselines = BaselineChooser(self.project, self.request, cells, only_named=False)
        return Verifier(
            Executor(self.project, self.request, self.resources), baselines, cells, verify_rung
        )

    @contextmanager
    def in_view(self) -> Iterator[None]:
        """Show an install's progress on the terminal, and pass usage errors to pytest."""
        capture = self.config.pluginmanager.get_plugin("capturemanager")
        try:
            with capture.global_and_fixture_disabled() if capture else nullcontext():
                yield
        except UsageError as error:
            raise pytest.UsageError(str(error)) from error


def _shared_on_this_host(config: pytest.Config, run: str) -> Path:
    """A folder shared by a run's workers on a remote host. The last to exit removes it."""
    folder = cache.root() / "runs" / cache.slug(run)
    folder.mkdir(parents=True, exist_ok=True)
    held = os.open(folder, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_SH)

    def leave() -> None:
        with suppress(OSError):
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)

    config.add_cleanup(leave)
    return folder


def _project_of(config: pytest.Config) -> Project:
    """The project that holds the first path given to pytest, or else the working directory's."""
    here = config.invocation_params.dir
    for argument in config.args[:1]:
        project = Project.find(here / argument.partition("::")[0])
        if project.settings_file.exists():
            return project
    return Project.find(here)
