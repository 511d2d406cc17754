"""The kind of CPU that runs a model, and --emulator, which shows another kind."""

import platform
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from kit import cases, command_table
from nngate.config import matrix
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import UsageError
from nngate.worker import cpu

HASWELL = "qemu-x86_64 -cpu Haswell"
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="not an x86 host")
with_qemu = pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="no qemu-user")
CONVOLUTION = """(float[1,16,6,6] x) => (float[1,8,4,4] y)
    <float step = {1}, float coarse = {32768},
     uint8 low = {0}, uint8 middle = {128}, int8 zero = {0}>
{
    xq = QuantizeLinear(x, step, low)
    xd = DequantizeLinear(xq, step, low)
    wd = DequantizeLinear(w, step, zero)
    sums = Conv(xd, wd)
    yq = QuantizeLinear(sums, coarse, middle)
    y = DequantizeLinear(yq, coarse, middle)
}"""


def kind_by_the_kernel():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return cpu.VNNI if flags & {"avx512_vnni", "avx_vnni", "amx_int8"} else cpu.NO_VNNI


@on_x86
def test_cpuid_agrees_with_the_kernel():
    assert cpu.kind() == kind_by_the_kernel()
    assert cpu._numpy_features()["SSE2"]
    assert cpu._by_numpy() in (cpu.kind(), "")


@pytest.mark.parametrize(
    ("present", "kind"),
    [("AVX2 AVX512F AVX512VNNI", cpu.VNNI), ("AVX2 AVX512F", cpu.NO_VNNI), ("AVX2", "")],
)
def test_numpy_alone_does_not_guess_about_avx_vnni(monkeypatch, present, kind):
    features = {name: name in present.split() for name in ("AVX2", "AVX512F", "AVX512VNNI")}
    monkeypatch.setattr(cpu, "_numpy_features", lambda: features)
    assert cpu._by_numpy() == kind


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"emulator": " "}, "needs a command"),
        ({"emulator": "env 'a"}, "No closing quotation"),
        ({"emulator": "no-such-qemu -cpu Haswell"}, "no-such-qemu does not exist"),
        ({"emulator": "env", "target": ("emulated",)}, "emulated is a board"),
        ({"emulator": "env", "toolchain": ("vendor",)}, "vendor is a command"),
    ],
)
def test_an_emulator_that_cannot_be_used_is_refused(project, asked, cause):
    project.settings(command_table("vendor", accepts=["onnx"], run=["true", "{outputs}"]))
    with pytest.raises(UsageError, match=cause):
        matrix.resolve(Project.find(project.root), Request(**asked))


@pytest.mark.slow
def test_only_the_toolchain_is_emulated_though_a_reference_is_the_same_release(project):
    script = project.write("emulate", '#!/bin/sh\necho "$@" >> "$0.log"\nexec "$@"\n')
    script.chmod(0o755)
    run = project.nngate("check", project.model("neg"), "--emulator=./emulate")

    assert (run.code, run.only["versions"]["emulator"]) == (0, str(script)), run.text
    (started,) = (project.root / "emulate.log").read_text().splitlines()
    assert "toolchains/onnxruntime.py" in started
    assert f"ran in an emulator: {script}" in run.stdout
    timed = project.nngate("check", "neg.onnx", "--emulator=./emulate", "--latency")
    assert "times under --emulator mean nothing" in timed.refusal()


@pytest.mark.slow
def test_a_local_command_has_the_cpu_of_the_host(project):
    project.settings(command_table("vendor", accepts=["onnx"], run=["true", "{outputs}"]))
    run = project.nngate("run", *cases("abs"), "--toolchain=vendor")
    assert (run.only["cpu"], run.only["versions"]) == (cpu.kind(), {})


@pytest.mark.slow
@on_x86
@with_qemu
def test_a_crash_in_qemu_is_the_same_failure_as_without_it(project):
    words, faults = cases("abs", "add", "neg"), {"abs": "abort", "add": "segv"}
    project.faulty(*words, faults=faults)
    project.nngate("accept", "nngate-results")
    run = project.faulty(*words, "--emulator", HASWELL, faults=faults)
    assert run.column("verdict") == ["known", "known", "ok"], run.text


@pytest.mark.slow
@on_x86
@with_qemu
def test_a_quantised_convolution_saturates_without_vnni_and_one_baseline_gates_both(project):
    random = np.random.default_rng(0)
    # Every pair of products is past 16 bits, and each channel's errors have one sign.
    x, w = random.integers(200, 256, (1, 16, 6, 6)), random.integers(100, 128, (8, 16, 3, 3))
    w[::2] *= -1
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), axis=(2, 3))
    exact = np.rint(np.einsum("nchwij,ocij->nohw", windows, w) / 32768) * 32768
    model = onnx.load(project.root / project.model("conv", CONVOLUTION))
    model.graph.initializer.append(onnx.numpy_helper.from_array(w.astype(np.int8), "w"))
    onnx.save(model, project.root / "conv.onnx")
    data = project.data({"x": x.astype(np.float32)}, {"y": exact.astype(np.float32)})
    check, gate = ["check", "conv.onnx", *data], ["--baseline=onnxruntime", "--strict"]
    has_vnni = kind_by_the_kernel() == cpu.VNNI

    native = project.nngate(*check).only
    assert (native["cpu"], native["status"] == "pass") == (kind_by_the_kernel(), has_vnni)
    assert project.nngate("accept", "nngate-results", "--this-cpu").code == 0

    emulated = project.nngate(*check, "--emulator", HASWELL).only
    assert (emulated["cpu"], emulated["status"]) == (cpu.NO_VNNI, "mismatch")
    assert emulated["metrics"]["max_abs_error"] > 30 * 32768
    assert emulated["versions"] == {**native["versions"], "emulator": HASWELL}
    assert emulated["id"] == native["id"]
    assert any("x64quantprecision" in note for note in emulated["notes"])
    assert project.nngate("accept", "nngate-results", "--reason=saturates").code == 0

    again = project.nngate(*shlex.split(emulated["repro"])[1:], *gate).only
    assert (again["cpu"], again["verdict"]) == (cpu.NO_VNNI, "known")
    assert project.nngate(*check, *gate).only["verdict"] == ("ok" if has_vnni else "known")
    (baseline,) = (project.root / "golden/baselines").iterdir()
    lines = [line for line in baseline.read_text().splitlines() if line.startswith("conv.onnx")]
    (failure,) = [line for line in lines if "mismatch" in line]
    assert f"cpu={cpu.NO_VNNI}" in failure

    remedy = "options.session_config = { 'session.x64quantprecision' = 1 }"
    project.settings(f"[toolchains.onnxruntime]\n{remedy}")
    assert project.nngate(*check, "--emulator", HASWELL).only["status"] == "pass"
