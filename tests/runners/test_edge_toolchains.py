"""ExecuTorch, ncnn, MNN, TFLite Micro and Vela, as their makers publish them."""

import json
import shutil
import sys

import numpy as np
import onnx
import pytest

from kit import NNGATE, command_table

pytestmark = pytest.mark.slow
# For each: a case that works, and one that its baseline lists as a real fault.
CASES = {
    "executorch": ("ops/aten.convolution/3x3", "ops/aten.remainder/integers-of-both-signs"),
    "ncnn": ("ops/Conv/3x3", "patterns/spelt-Softmax/usual"),
    "mnn": ("ops/Conv/3x3", "ops/Resize/nearest-twice"),
    "tflite-micro": ("quant/tflite/inverted-residual/s8", "quant/tflite/RELU6/s8"),
    "vela": ("quant/tflite/inverted-residual/s8", "quant/tflite/4-bit-weights/CONV_2D+s8"),
}
BLOCK = "--case=quant/tflite/inverted-residual/s8"
PRODUCT = "(float[1,8] x) => (float[1,40] y) { y = MatMul(x, w) }"
ALONE = ["unshare", "--map-root-user", "--net"]
# In a new namespace even loopback is down, so the kernel counts each attempt as one with no route.
COUNTING = """
    import re, subprocess, sys

    code = subprocess.call(sys.argv[1:])
    names, counts = [line.split() for line in open("/proc/net/snmp") if line.startswith("Ip:")]
    six = re.search(r"Ip6OutNoRoutes\\s+(\\d+)", open("/proc/net/snmp6").read())
    print("attempts:", int(counts[names.index("OutNoRoutes")]) + int(six[1]))
    sys.exit(code)
"""
CONNECTS = """
import socket
with socket.create_server(("0.0.0.0", 0)) as own, socket.socket() as client:
    client.connect_ex(("127.0.0.1", own.getsockname()[1]))
"""


def without_a_network(project, *arguments):
    counting = project.write("counting.py", COUNTING)
    return project.nngate(*arguments, program=[*ALONE, sys.executable, counting, *NNGATE])


def python_of(project, prefix):
    return max(
        (project.cache / "envs").glob(f"{prefix}-*/bin/python"), key=lambda p: p.lstat().st_mtime
    )


def options(name, **keys):
    lines = (f"options.{key} = {json.dumps(value)}" for key, value in keys.items())
    return "\n".join([f"[toolchains.{name}]", *lines])


def test_an_attempt_to_connect_would_be_counted(project):
    project.settings(command_table("caller", run=[sys.executable, "-c", CONNECTS, "{outputs}"]))
    run = without_a_network(project, "check", project.model("net"), "--toolchain=caller")
    assert int(run.stdout.rpartition("attempts:")[2]) > 0


@pytest.mark.parametrize("name", CASES)
def test_it_meets_its_baseline_and_opens_no_connection(project, name):
    chosen = ["run", *(f"--case={case}" for case in CASES[name]), f"--toolchain={name}", "--strict"]
    first = project.nngate(*chosen, "--no-backtrace")  # It makes the environments.
    assert (sorted(first.column("verdict")), first.code) == (["known", "ok"], 0), first.text

    shutil.rmtree(first.folder)
    again = without_a_network(project, *chosen, "--no-backtrace")
    assert (again.code, again.stdout.splitlines()[-1]) == (0, "attempts: 0"), again.text


@pytest.mark.parametrize("name", ["mnn", "tflite-micro", "vela", "executorch"])
def test_the_script_of_a_reduced_fault_needs_no_nngate(project, name):
    reduced = project.nngate("reduce", CASES[name][1], f"--toolchain={name}", "--out=bug")
    assert reduced.code == 0, reduced.text
    package = {"mnn": "MNN-3.6.1", "vela": "ethos-u-vela-5.2.0", "executorch": "executorch-1.5.1"}
    python = python_of(project, package.get(name, "tflite-micro-0.dev20261023182759"))
    script = project.nngate(program=[python, "bug/repro.py"])

    assert script.code == 1
    assert ("SIGFPE" if name == "vela" else "1 of 1 outputs") in script.text, script.text


@pytest.mark.parametrize("name", ["ncnn", "mnn"])
def test_the_adapter_keeps_the_contract(project, name):
    run = project.nngate("contract", f"--toolchain={name}")
    assert (run.code, run.stdout.count("  ok        layouts")) == (0, 3), run.text


@pytest.mark.parametrize(
    ("name", "case", "file"),
    [
        ("ncnn", "ops/Conv/3x3", "artifact.param"),
        ("mnn", "ops/Conv/3x3", "artifact.mnn"),
        ("executorch", CASES["executorch"][0], "artifact.pte"),
    ],
)
def test_its_own_file_is_checked(project, name, case, file):
    """A budget that nothing meets makes nngate keep the artifact and its data."""
    budget = f"[[budget]]\ncase = '*'\ntoolchain = '{name}'\nmetrics.artifact_bytes = 1"
    budgets = project.write("golden/budgets.toml", budget)
    kept = project.nngate("run", f"--case={case}", f"--toolchain={name}")
    assert kept.only["status"] == "slow"
    folder = shutil.move(kept.folder / kept.only["evidence"], project.root / "kept")
    for path in (budgets, *folder.glob("*.json")):
        path.unlink()
    data = [f"--{role}={folder / role}.npz" for role in ("inputs", "expected")]
    run = project.nngate("check", folder / file, *data)

    assert (run.only["status"], run.only["toolchain"].partition("==")[0]) == ("pass", name), (
        run.text
    )


@pytest.mark.parametrize(
    ("location", "on_ncnn"),
    [("net.onnx.data", "pass"), ("my-2 nets.onnx.data", "pass"), ("weights/0.bin", "unsupported")],
)
def test_weights_in_another_file_reach_the_converter(project, location, on_ncnn):
    model = onnx.load(project.root / project.model("net", PRODUCT))
    weights = np.random.RandomState(0).normal(size=(8, 40)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    (project.root / "weights").mkdir()
    onnx.save(model, project.root / "net.onnx", save_as_external_data=True, location=location)
    assert (project.root / location).stat().st_size == weights.nbytes

    run = project.nngate("check", "net.onnx", "--toolchain=ncnn", "--toolchain=mnn")
    assert (run.on("ncnn")["status"], run.on("mnn")["status"]) == (on_ncnn, "pass"), run.text


CHANNELS_LAST = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = torch.nn.Conv2d(3, 4, 3)

    def forward(self, plain, picture):
        return self.conv(picture), plain * 2

last = {"memory_format": torch.channels_last}
examples = torch.randn(2, 3, 4, 5), torch.randn(2, 3, 6, 7).to(**last)
torch.export.save(torch.export.export(Net().to(**last), examples), "net.pt2")
"""


def test_executorch_gets_each_input_in_its_programs_order_of_axes(project):
    project.settings(options("executorch", backend="portable"))
    project.nngate("doctor", "--toolchain=executorch", "--install")
    project.nngate("-c", CHANNELS_LAST, program=[python_of(project, "executorch-1.5.1")])
    run = project.nngate("check", "net.pt2", "--trust", "--toolchain=executorch")
    assert run.only["status"] == "pass", run.text


def test_an_older_executorch_finds_its_flatc_in_any_kind_of_environment(project):
    run = project.nngate("run", f"--case={CASES['executorch'][0]}", "--toolchain=executorch==1.0.1")
    assert run.only["status"] == "pass", run.text


def test_ncnn_takes_an_input_of_rank_0(project):
    model = project.model("net", "(float[1,4] x, float k) => (float[1,4] y) { y = Mul(x, k) }")
    assert project.nngate("check", model, "--toolchain=ncnn").only["status"] == "pass"


def test_ncnn_refuses_what_it_cannot_express(project):
    deep = project.model("deep", "(float[2,2,2,2,2,2] x) => (float[2,2,2,2,2,2] y) { y = Neg(x) }")
    whole = project.model("whole", "(int32[2,3] x) => (float[2,3] y) { y = Cast<to=1>(x) }")
    run = project.nngate("check", deep, whole, "--toolchain=ncnn")
    assert run.column("status") == ["unsupported"] * 2, run.text


def test_tflite_micro_tells_a_small_arena_from_an_unknown_operator(project):
    chosen = ["run", BLOCK, "--case=quant/tflite/GELU/s8", "--toolchain=tflite-micro"]
    ample = project.nngate(*chosen)
    used = int(ample[BLOCK.partition("=")[2]]["metrics"]["arena_bytes"])
    assert sorted(ample.column("status")) == ["pass", "unsupported"]

    for arena, status in ((used + 64, "pass"), (used // 2, "oom")):
        project.settings(options("tflite-micro", arena=arena))
        assert sorted(project.nngate(*chosen).column("status")) == [status, "unsupported"]


def test_a_rise_in_velas_figures_and_a_new_fallback_fail_the_gate(project):
    """A copy of Arm's configuration file stands for the compiler's model of the hardware."""
    project.nngate("doctor", "--toolchain=vela", "--install")
    (source,) = python_of(project, "ethos-u-vela-5.2.0").parents[1].rglob("Arm/vela.ini")
    config = project.write("vela.ini", source.read_text())
    names = {"system_config": "Ethos_U55_High_End_Embedded", "memory_mode": "Shared_Sram"}
    project.settings(options("vela", config="vela.ini", **names))
    good = project.nngate("run", BLOCK, "--toolchain=vela")
    assert (good.only["status"], good.only["cpu_ops"]) == ("compiled", []), good.text
    assert [project.nngate(each, "nngate-results").code for each in ("accept", "budget")] == [0, 0]

    config.write_text(source.read_text().replace("Sram_clock_scale=1.0", "Sram_clock_scale=0.1"))
    slow = project.nngate("run", BLOCK, "--toolchain=vela")
    assert (slow.code, slow.only["status"], slow.only["signature"]["cause"]) == (
        1,
        "slow",
        "cycles",
    )


def test_an_operator_that_vela_moves_to_the_cpu_fails_the_gate(project):
    project.settings(options("vela", arguments=["--ignore-ops", "ADD"]))
    moved = project.nngate("run", BLOCK, "--toolchain=vela")
    assert moved.only["cpu_ops"] == ["ADD"]
    assert moved.only["notes"][0].startswith("ADD 'y' is on the CPU. Vela")
    project.nngate("accept", "nngate-results")
    (baseline,) = (project.root / "golden/baselines").iterdir()
    baseline.write_text(baseline.read_text().replace(" cpu-ops=ADD", ""))

    run = project.nngate("run", BLOCK, "--toolchain=vela")
    assert (run.code, run.only["verdict"]) == (1, "regression")


def test_vela_takes_each_accelerator_and_no_float_model(project):
    tables = [
        f"[toolchains.{name}]\nkind = 'vela'\noptions.accelerator = 'ethos-{name}'"
        for name in ("u55-32", "u65-512", "u85-2048")
    ]
    project.settings(*tables)
    run = project.nngate("run", BLOCK, *(f"--toolchain={t[12:].partition(']')[0]}" for t in tables))
    assert len({result["metrics"]["cycles"] for result in run.results}) == 3

    floats = project.nngate("run", "--case=quant/tflite/hybrid/BATCH_MATMUL", "--toolchain=vela")
    assert floats.only["status"] == "unsupported"
    assert "nothing of it runs on the NPU" in floats.only["detail"]
    tickets = project.nngate("triage", "nngate-results", "--no-bisect", "--known")
    assert "BATCH_MATMUL: left wholly to the CPU" in tickets.stdout, tickets.text


def test_a_quantised_graph_is_reduced_though_the_reference_kernels_round_otherwise(project):
    case = "quant/tflite/DEPTHWISE_CONV_2D/s8+3x3+per-axis+channels7"
    reduced = project.nngate("reduce", case, "--toolchain=mnn", "--out=bug")
    assert reduced.code == 0, reduced.text
    script = project.nngate(program=[python_of(project, "MNN-3.6.1"), "bug/repro.py"])
    assert (script.code, "allowed: 1 steps" in script.text) == (1, True), script.text


OPEN_BATCH = """
import tensorflow as tf

module = tf.Module()
module.f = tf.function(lambda x: tf.tanh(x), input_signature=[tf.TensorSpec([None, 8], name="x")])
tf.saved_model.save(module, "net", module.f)
"""


def test_vela_gives_no_figures_for_a_shape_that_it_did_not_compile(project):
    project.nngate("doctor", "--framework=tensorflow", "--toolchain=vela", "--install")
    project.nngate("-c", OPEN_BATCH, program=[python_of(project, "tensorflow-cpu-2.22.0")])
    project.settings("[toolchains.frozen]\nkind = 'vela'\noptions.format = 'pb'")
    one = project.nngate("check", "net", "--toolchain=vela").only
    many = project.nngate(
        "check", "net", "--shape=x=64,8", "--toolchain=vela", "--toolchain=frozen"
    )

    assert (one["status"], many.column("status")) == ("compiled", ["unsupported", "compiled"])
    assert "has an input of [1, 8], and the test has x [64, 8]" in many.on("vela")["detail"]
    assert many.on("frozen")["metrics"]["cycles"] > one["metrics"]["cycles"]


def test_bisect_names_the_release_of_a_real_change_in_mnn(project):
    run = project.nngate(
        "bisect", "quant/tflite/DEQUANTIZE/s8", "--toolchain=mnn", "--good=3.2.0", "--bad=3.6.1"
    )
    assert run.stdout.splitlines()[-1] == "The result changes in mnn 3.4.0.", run.text


@pytest.mark.skipif(not shutil.which("qemu-system-aarch64"), reason="no QEMU")
def test_ncnn_and_mnn_run_on_the_emulated_board(project):
    install = "install = ['ncnn==1.0.20261020', 'MNN==3.6.1']"
    project.settings(f"[targets.board]\nkind = 'emulated'\n{install}")
    chosen = ["--case=ops/Conv/3x3", "--case=patterns/Conv-BatchNorm-Relu/3x3"]
    run = project.nngate("run", *chosen, "--toolchain=ncnn", "--toolchain=mnn", "--target=board")

    assert (run.column("status"), run.column("cpu")) == (["pass"] * 4, ["arm64"] * 4), run.text
