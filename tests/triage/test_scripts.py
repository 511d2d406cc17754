"""The script that `reduce` leaves, with each vendor's package. It has to tell right from wrong."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from kit import TOOLCHAINS, command_table
from nngate.cases.case import CHECK, FileCase
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.envs.environment import environment_for
from nngate.formats.model_file import identify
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


def write_bundle(root, request, case=None):
    """Of a sound case, as if it had failed. Returns its cell. Saves a `case`'s first output."""
    project = Project.find(root)
    with Resources() as resources:
        executor = Executor(project, request, resources)
        test = subject.test_of(case or CASES[request.framework[0]], project, request, resources)
        cutter, reduction = ModelCutter(executor, test), Reduction(executor, test, print)
        nodes, wrong = cutter.wiring.nodes, Outcome(Status.MISMATCH, Stage.COMPARE)
        part = cutter.part(nodes, cutter.wiring.ends(nodes))
        trial = cutter.trial(part, cutter.formats[0])
        reduction.found.append(FailingPart(part, cutter.formats[0], trial, wrong, b""))
        bundle.write(root / "bug", reduction, executor, test, executor.identify(test.cell)[1])
        if case:
            attempt = executor.runner(test.cell).attempt(trial, resources.scratch.new_folder())
            np.save(root / "answer.npy", attempt.outputs[0][0])
    return test.cell


def script_environment(project, cell):
    """The Python that runs the script, and its variables."""
    python = environment_for(cell.converter or cell.toolchain, cell.precision).python
    if not cell.converter:
        return python, {}
    (project.root / "both").mkdir()  # The script needs both packages in one place.
    runtime = package_of(cell.toolchain, cell.precision)
    (project.root / "both" / runtime.name).symlink_to(runtime)
    return python, {"PYTHONPATH": str(project.root / "both")}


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
    python, env = script_environment(project, cell)

    right = project.nngate("bug/repro.py", program=[python], env=env)
    file = project.root / "bug/expected.npz"
    np.savez(file, **{name: value[..., ::-1] for name, value in np.load(file).items()})
    wrong = project.nngate("bug/repro.py", program=[python], env=env)

    assert right.code == 0, right.text
    assert (wrong.code, "wrong values" in wrong.stdout) == (1, True), wrong.text


CONV, KERAS = "patterns/Conv-BatchNorm-Relu/3x3", CASES["tensorflow"]
QUANTISED = """(float[1,2,8,8] x) => (float[1,2,8,8] y) <float s = {0.125}, int8 z = {0}> {
    q = QuantizeLinear(x, s, z)
    d = DequantizeLinear(q, s, z)
    e = Mul(d, x)
    y = Add(e, x)
}"""
ANSWER = """
import numpy as np, repro
given = np.load("inputs.npz")
np.save("../scripts.npy", repro.run({name: given[name] for name in repro.INPUTS})[0][0])
"""


@pytest.mark.parametrize(
    ("toolchain", "case", "settings"),
    [
        ("onnxruntime", CONV, "per_channel = false, activation_type = 'QUInt16'"),
        (
            "onnxruntime",
            CONV,
            "calibrate_method = 'Percentile', extra_options.CalibPercentile = 90",
        ),
        ("onnxruntime", QUANTISED, "reduce_range = true"),
        (
            "openvino",
            CONV,
            "preset = 'mixed', ignored_scope.names = 'cut-away', advanced_parameters = {"
            "overflow_fix = 'disable', activations_range_estimator_params = 'MEAN_QUANTILE', "
            "weights_quantization_params.per_channel = false }",
        ),
        ("openvino", QUANTISED, "preset = 'mixed'"),
        ("rknn", QUANTISED, "quantized_method = 'layer'"),
        ("rknn", CONV, "quantized_method = 'layer', custom_quantize_layers = ['y', 'cut-away']"),
        ("litert", KERAS, "activations_type = 'int16', disable_per_channel = true"),
        ("litert", KERAS, "denylisted_nodes = 'Identity'"),
        ("litert", KERAS, "denylisted_ops = 'CONV_2D', disable_per_channel = true"),
    ],
    ids=lambda value: value[:24],
)
def test_it_quantises_as_nngate_did(project, monkeypatch, toolchain, case, settings):
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    project.settings(f"[toolchains.{toolchain}]\noptions.quantiser = {{ {settings} }}")
    framework = "tensorflow" if case == KERAS else "onnx"
    if case == QUANTISED:
        path = project.root / project.model("m", QUANTISED)
        case = FileCase(id="m.onnx", suite=CHECK, file=identify(path))
    request = Request(framework=(framework,), toolchain=(toolchain,), precision=("int8",))
    python, env = script_environment(project, write_bundle(project.root, request, case))
    subprocess.run(
        [python, "-c", ANSWER], cwd=project.root / "bug", env=project.env | env, check=True
    )

    ours, scripts = (np.load(project.root / name) for name in ("answer.npy", "scripts.npy"))
    np.testing.assert_array_equal(scripts, ours)


@pytest.mark.parametrize("toolchain", ["command", "own"])
def test_a_quantised_model_is_handed_over_in_the_most_exact_precision(project, toolchain):
    only_fp32 = ["sh", "-c", 'test $1 = fp32 -a -z "$(ls $2)"', "-", "{precision}", "{calibration}"]
    run = [*RAW[:3], "{model}", *RAW[4:]]
    project.settings(
        command_table("command", convert=only_fp32, run=run, precisions=["fp32", "int8"]),
        f"[toolchains.own]\nadapter = '{TOOLCHAINS / 'wrong.py'}'",
        "options.env.WRONG = 'convert: assert not job.calibration'",
    )
    path = project.root / project.model("m", QUANTISED)
    request = Request(toolchain=(toolchain,), precision=("int8",))
    write_bundle(project.root, request, FileCase(id="m.onnx", suite=CHECK, file=identify(path)))

    script = project.nngate("bug/repro.py", program=[sys.executable])
    assert script.code == 0, script.text
    assert '"fp32"' in (project.root / "bug/repro.py").read_text()
