import json
import os

import pytest
from hypothesis import HealthCheck, settings

# Before anything imports a vendor's package.
os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1", CI="true")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest.register_assert_rewrite("kit")

import onnx  # noqa: E402

from kit import CHECKOUT, FAULTY, TOOLCHAINS, Workspace  # noqa: E402
from nngate.config.project import Project  # noqa: E402
from nngate.envs.environment import environment_for  # noqa: E402

collect_ignore = ["released/project"]
NEGATE = "(float[2,3] x) => (float[2,3] y) { y = Neg(x) }"


@pytest.fixture(scope="session")
def new_workspace(request, tmp_path_factory):
    """All share one cache, so that each environment is made once."""
    kept = getattr(request.config, "cache", None)
    own = kept.mkdir("nngate") if kept else tmp_path_factory.mktemp("cache")
    cache = os.environ.get("NNGATE_CACHE_DIR") or own

    def make():
        workspace = Workspace(tmp_path_factory.mktemp("project"), cache)
        workspace.settings(FAULTY)
        return workspace

    return make


@pytest.fixture
def project(new_workspace):
    workspace = new_workspace()
    yield workspace
    for process in workspace.survivors():
        process.kill()


@pytest.fixture
def wrong(project):
    """Saves a model, with the code that the toolchain `wrong` runs for it."""
    table = f"[toolchains.wrong]\nadapter = {json.dumps(str(TOOLCHAINS / 'wrong.py'))}"
    project.settings(FAULTY, table)

    def save(name, code="", text=NEGATE, opset=17, **weights):
        (project.root / name).parent.mkdir(parents=True, exist_ok=True)
        path = project.root / project.model(name, text, opset)
        model = onnx.load(path)
        model.doc_string = code
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(x, n) for n, x in weights.items()
        )
        onnx.save(model, path)
        return f"{name}.onnx"

    return save


@pytest.fixture
def python_of(project, monkeypatch):
    """An environment of nngate's own stands in for what is installed on a board."""
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    return lambda kind, name: str(environment_for(kind(name, Project.find(CHECKOUT)), None).python)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail a test that lacks a tool.")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("no_skips"):
        report.outcome, report.longrepr = "failed", f"it would be skipped: {report.longrepr[2]}"
    return report
