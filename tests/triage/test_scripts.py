"""The script that `reduce` leaves, with each vendor's package. It has to tell right from wrong."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kit import TOOLCHAINS, command_table
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.envs.environment import environment_for
from nngate.resources import Resources
from nngate.results import Outcome, Stage, Status
from nngate.run.executor import Executor
from nngate.triage import bundle, subject
from nngate.triage.cutter import ModelCutter
from nngate.triage.reduce import FailingPart, Reduction

pytestmark = pytest.mark.slow
CASES = {"onnx": "ops/Conv/3x3", "tensorflow": "ops/keras.Conv2D/relu"}
RAW = [sys.executable, str(TOOLCHAINS / "vendor.py"), "run", "{artifact}", "{inputs}", "{outputs}"]
# Without VNNI, its int8 convolution otherwise saturates a 16-bit sum.
UNSATURATED = "[toolchains.onnxruntime]\noptions.session_config = {'session.x64quantprecision' = 1}"


def write_bundle(root, request):
    """Of a sound case, as if it had failed. Returns its cell."""
    project = Project.find(root)
    with Resources() as resources:
        executor = Executor(project, request, resources)
        test = subject.test_of(CASES[request.framework[0]], project, request, resources)
        cutter, reduction = ModelCutter(executor, test), Reduction(executor, test, print)
        nodes, wrong = cutter.wiring.nodes, Outcome(Status.MISMATCH, Stage.COMPARE)
        part = cutter.part(nodes, cutter.wiring.ends(nodes))
        reduction.found.append(FailingPart(part, cutter.formats[0], wrong, b""))
        bundle.write(root / "bug", reduction, executor, test, executor.identify(test.cell)[1])
    return test.cell


def package_of(tool, precision):
    """The folder of a toolchain's Python package, in the environment that nngate gives it."""
    name = {"litert": "ai_edge_litert"}.get(tool.name, tool.name)
    find = f"import importlib.util as u; print(u.find_spec({name!r}).origin)"
    python = environment_for(tool, precision).python
    return Path(subprocess.check_output([python, "-c", find], text=True).strip()).parent


@pytest.mark.parametrize(
    ("framework", "toolchain", "precision"),
    [
        ("onnx", "onnxruntime", "int8"),
        ("onnx", "openvino", "int8"),
        ("onnx", "rknn", "int8"),
        ("onnx", "raw", "fp32"),
        ("tensorflow", "onnxruntime", "fp32"),
        ("tensorflow", "openvino", "fp16"),
        ("tensorflow", "litert", "fp32"),
        ("tensorflow", "litert", "fp16"),
        ("tensorflow", "litert", "int8"),
    ],
)
def test_it_passes_right_outputs_and_no_others(
    project, monkeypatch, framework, toolchain, precision
):
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    project.settings(command_table("raw", run=[*RAW, "--raw"], tensors="raw"), UNSATURATED)
    request = Request(framework=(framework,), toolchain=(toolchain,), precision=(precision,))
    cell = write_bundle(project.root, request)
    python, env = environment_for(cell.converter or cell.toolchain, precision).python, {}
    if cell.converter:  # The script needs both packages in one place.
        (project.root / "both").mkdir()
        runtime = package_of(cell.toolchain, precision)
        (project.root / "both" / runtime.name).symlink_to(runtime)
        env = {"PYTHONPATH": str(project.root / "both")}

    right = project.nngate("bug/repro.py", program=[python], env=env)
    file = project.root / "bug/expected.npz"
    np.savez(file, **{name: value[..., ::-1] for name, value in np.load(file).items()})
    wrong = project.nngate("bug/repro.py", program=[python], env=env)

    assert right.code == 0, right.text
    assert (wrong.code, "wrong values" in wrong.stdout) == (1, True), wrong.text
