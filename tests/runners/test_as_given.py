"""A file that is already quantised is never quantised again."""

import subprocess
import sys

import numpy as np
import pytest

from kit import TOOLCHAINS, command_table
from nngate.config import tools
from nngate.config.project import Project
from nngate.envs.environment import environment_for
from sshd import SSHD, serving

slow = pytest.mark.slow
X = np.arange(-32, 32, dtype=np.float32).reshape(1, 1, 8, 8) / 4
# A quantiser that sees only NARROW would clip nearly all of the Add, which is in float.
NARROW = X / 100
# The zero point is not 0, where RKNN changes the scale.
QDQ = """(float[1,1,8,8] x) => (float[1,1,8,8] y)
<float s = {0.125}, float t = {0.25}, int8 z = {1}, float u = {0.5}, int8[1,1,1,1] w = {5}> {
    q = QuantizeLinear(x, s, z)
    d = DequantizeLinear(q, s, z)
    k = DequantizeLinear(w, u, z)
    c = Conv(d, k)
    r = QuantizeLinear(c, t, z)
    e = DequantizeLinear(r, t, z)
    y = Add(e, x)
}"""
# Written for the first release. It is right only if it is asked for fp32.
RELEASED = """
    import onnxruntime

    from nngate.worker.adapter import Findings, Toolchain

    FACTS = {"formats": ["onnx"], "precisions": ["int8", "fp16", "fp32"]}

    class Adapter(Toolchain):
        def describe(self):
            return {"version": "1"}

        def convert(self, job):
            assert (self.precision, len(job.calibration)) == ("fp32", 0)
            return job.model

        def examine_artifact(self, artifact, job):
            return Findings([])

        def load(self, artifact, job):
            assert self.precision == "fp32"
            return onnxruntime.InferenceSession(artifact)

        def run(self, loaded, inputs, job):
            return loaded.run(None, dict(inputs))
"""
OLD = "[toolchains.old]\nadapter = 'old.py'"
VENDOR = [sys.executable, str(TOOLCHAINS / "vendor.py"), "run"]
UNUSED = "the model is already quantised, so the calibration data is not used"
TO_TFLITE = """
import numpy as np, tensorflow as tf
net = tf.function(lambda x: tf.nn.conv2d(x, tf.ones([1, 1, 1, 1]) * 2, 1, "SAME"))
graph = net.get_concrete_function(tf.TensorSpec([1, 8, 8, 1]))
converter = tf.lite.TFLiteConverter.from_concrete_functions([graph], net)
converter.optimizations = [tf.lite.Optimize.DEFAULT]
converter.representative_dataset = lambda: [[np.load("x.npy")]]
open("m.tflite", "wb").write(converter.convert())
"""


def command(precisions):
    script = 'echo $1 $(ls "$2") >> told; cp "$3" "$4"'
    convert = ["sh", "-c", script, "sh", "{precision}", "{calibration}", "{model}", "{artifact}"]
    run = [*VENDOR, "{artifact}", "{inputs}", "{outputs}"]
    return command_table("command", convert=convert, run=run, precisions=precisions)


@pytest.fixture
def model(project):
    """The arguments that name the file and its data."""
    project.write("old.py", RELEASED)
    np.save(project.root / "narrow.npy", NARROW)
    data = project.data({"x": X}, {"y": 3 * X})
    return [project.model("m", QDQ), *data, "--calibration=narrow.npy", "--precision=int8"]


@pytest.mark.parametrize(
    ("toolchain", "setting"),
    [
        ("onnxruntime", "reduce_range = true"),
        pytest.param("openvino", "preset = 'mixed'", marks=slow),
        pytest.param("rknn", "custom_quantize_layers = 'c'", marks=slow),
    ],
)
def test_a_built_in_toolchain_takes_it_as_it_is(project, model, toolchain, setting):
    project.settings(f"[toolchains.{toolchain}]\noptions.quantiser.{setting}")
    result = project.nngate("check", *model, f"--toolchain={toolchain}").only

    assert (result["status"], result["precision"]) == ("pass", "int8"), result["detail"]
    assert UNUSED in result["notes"]
    assert any("quantiser's settings are not used" in note for note in result["notes"])


@pytest.mark.slow
def test_a_tflite_file_is_taken_as_it_is(project, monkeypatch):
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    np.save(project.root / "x.npy", X.reshape(1, 8, 8, 1))
    np.save(project.root / "narrow.npy", NARROW.reshape(1, 8, 8, 1))
    python = environment_for(tools.framework("tensorflow", Project.find(project.root)), None).python
    subprocess.run([python, "-c", TO_TFLITE], cwd=project.root, check=True)
    toolchains = [f"--toolchain={name}" for name in ("litert", "openvino", "rknn")]
    data = ["--inputs=x.npy", "--calibration=narrow.npy"]
    run = project.nngate("check", "m.tflite", *data, "--precision=int8", *toolchains)

    assert run.column("status") == ["pass"] * 3, run.text
    assert all(UNUSED in notes for notes in run.column("notes"))


@pytest.mark.slow
def test_an_older_adapter_and_a_command_get_their_most_exact_precision(project, model):
    project.settings(OLD, command(["int8", "fp16"]))
    run = project.nngate("check", *model, "--toolchain=old", "--toolchain=command")

    assert (run.column("status"), run.column("precision")) == (["pass"] * 2, ["int8"] * 2), run.text
    assert (project.root / "told").read_text() == "fp16\n"


@pytest.mark.slow
def test_a_command_with_only_int8_gets_no_calibration_data(project, model):
    project.settings(command(["int8"]))
    result = project.nngate("check", *model, "--toolchain=command").only

    assert (project.root / "told").read_text() == "int8\n"
    assert any("which has only int8" in note for note in result["notes"])


@pytest.mark.slow
@pytest.mark.skipif(not SSHD, reason="no sshd")
@pytest.mark.parametrize("target", ["sim", "board"])
def test_it_is_timed_as_it_is_here_and_on_a_board(project, model, tmp_path, target):
    with serving(tmp_path) as server:
        project.settings(OLD, server.table(project), "[latency]\nseconds = 0.1\nwarmup = 0")
        toolchains = ["--toolchain=old", "--toolchain=onnxruntime", f"--target={target}"]
        run = project.nngate("check", *model, *toolchains, "--latency", "--measure-only")

    assert run.column("status") == ["pass"] * 2, run.text
    assert all(run.column("timing"))
