import json
import shutil
import signal
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kit import FAULTY, PLANTED, TOOLCHAINS, buried_pad_maxpool, command_table
from nngate.triage.search import minimise

pytestmark = pytest.mark.slow
# Two inputs, a branch, one kernel in two convolutions, and a shape that is computed.
NETWORK = """
    (float[4,2,16,16] x, float[4,2,16,16] z) => (float[4,512] y, float[4,2,16,16] side)
    <float[2,2,1,1] w = {0.5, -1.25, 2, 0.75}, float[2] g = {1.5, 0.25}, float[2] b = {0.1, -0.3},
     int64[1] zero = {0}, int64[1] rest = {-1}> {
        a = Conv(x, w)
        r = Relu(a)
        side = Sigmoid(z)
        joined = Add(r, side)
        conv = Conv(joined, w)
        aside = Neg(r)
        normal = BatchNormalization(conv, g, b, b, g)
        sum = Add(aside, normal)
        shape = Shape(sum)
        batch = Gather(shape, zero)
        flat = Concat<axis=0>(batch, rest)
        y = Reshape(sum, flat)
    }
"""


@pytest.fixture
def project(project):
    project.settings(FAULTY, PLANTED)
    project.model("net", NETWORK)
    return project


def reduce(project, plant, *more, subject="net.onnx"):
    return project.nngate("reduce", subject, "--toolchain=planted", *more, env={"PLANT": plant})


def kept(project):
    return onnx.load(project.root / "nngate-reduced/model.onnx").graph


def script(project, **env):
    return project.nngate("-I", "nngate-reduced/repro.py", program=[sys.executable], env=env)


@pytest.mark.parametrize(
    ("plant", "nodes", "code"),
    [
        ("wrong joined", ["joined"], 1),
        ("segv conv", ["conv"], -signal.SIGSEGV),
        ("refuse y", ["y"], 1),
        ("fusion conv", ["conv", "normal"], 1),
    ],
)
def test_it_ends_at_the_planted_fault(project, plant, nodes, code):
    run = reduce(project, plant)
    assert run.code == 0, run.text
    assert [node.output[0] for node in kept(project).node] == nodes
    assert script(project, PLANT=plant).code == code
    assert script(project, PLANT="none none").code == 0


def test_a_cut_may_go_through_a_sequence(project):
    body = "s = SequenceConstruct(x, x) a = ConcatFromSequence<axis=0>(s) y = Neg(a)"
    model = project.model("listed", f"(float[2] x) => (float[4] y) {{ {body} }}")
    run = reduce(project, "wrong a", subject=model)
    assert [node.op_type for node in kept(project).node] == ["ConcatFromSequence"], run.text


def test_a_command_gets_a_script_of_its_own(project):
    vendor = [sys.executable, str(TOOLCHAINS / "vendor.py"), "run"]
    convert = ["sh", "-c", 'grep -q Sigmoid "$0" && kill -ABRT $$; cp "$0" "$1"']
    project.settings(
        command_table(
            "vendor",
            convert=[*convert, "{model}", "{artifact}"],
            run=[*vendor, "{artifact}", "{inputs}", "{outputs}"],
        )
    )
    project.model("two", "(float[2] x) => (float[2] y) { a = Sigmoid(x) y = Neg(a) }")
    run = project.nngate("reduce", "two.onnx", "--toolchain=vendor")
    assert [node.op_type for node in kept(project).node] == ["Sigmoid"], run.text
    assert "SIGABRT" in script(project).stderr

    file = project.root / "nngate-reduced/repro.py"
    file.write_text(file.read_text().replace("grep -q Sigmoid", "false"))
    assert "0 wrong values of 2" in script(project).stdout


def test_a_hang_is_found_without_waiting_for_each(project):
    run = reduce(project, "hang aside", "--timeout=3")
    assert [node.op_type for node in kept(project).node] == ["Neg"], run.text


def test_the_crop_keeps_the_one_value_that_matters(project):
    x = np.zeros((4, 2, 16, 16), np.float32)
    x[2, 0, 11, 5] = 50
    np.savez(project.root / "in.npz", x=x, z=x * 0)
    assert reduce(project, "saturate r 60", "--inputs=in.npz").code == 0
    inputs = np.load(project.root / "nngate-reduced/inputs.npz")
    assert {name: value.tolist() for name, value in inputs.items()} == {"a": [[[[25]], [[100]]]]}


def test_random_weights_take_the_place_of_private_ones_only_if_the_failure_survives(project):
    reduce(project, "wrong a", "--random-weights")
    (weights,) = map(onnx.numpy_helper.to_array, kept(project).initializer)
    assert not set(weights.flat) & {0.5, -1.25, 2, 0.75}

    project.model(
        "peak",
        "(float[1] x) => (float[64] y) <float[64] w = {" + "0," * 63 + "100}> { y = Add(x, w) }",
    )
    run = reduce(project, "saturate y 90", "--random-weights", subject="peak.onnx")
    assert (run.code, "STILL THE MODEL'S OWN" in run.stdout) == (0, True)


def test_no_node_is_blamed_for_what_is_none_of_its_doing(project):
    assert reduce(project, "wrong nothing").code == 5
    run = project.nngate("reduce", "net.onnx", "--toolchain=faulty", faults={"*": "segv"})
    assert (run.code, "set-up" in run.stderr) == (6, True)

    data = project.data(expected={"y": np.zeros((2, 3), np.float32)})
    run = project.nngate("reduce", project.model("neg"), *data, "--toolchain=faulty")
    assert (run.code, "does not give the expected outputs either" in run.stderr) == (6, True)

    once = f'mkdir once && exit 1; {sys.executable} {TOOLCHAINS / "vendor.py"} run "$0" "$1" "$2"'
    words = ["sh", "-c", once, "{artifact}", "{inputs}", "{outputs}"]
    project.settings(command_table("once", run=words))
    run = project.nngate("reduce", "net.onnx", "--toolchain=once")
    assert (run.code, "does not repeat" in run.stderr) == (6, True)
    assert not (project.root / "nngate-reduced").exists()


def test_ctrl_c_and_the_time_limit_keep_the_best_so_far(project):
    words = ["reduce", "net.onnx", "--toolchain=planted", "--timeout=3"]
    process = project.start(*words, env={"PLANT": "hang aside"})
    next(line for line in process.stderr if "the same failure" in line)
    process.send_signal(signal.SIGINT)
    run = project.finish(process)
    assert (run.code, "it was interrupted" in run.stdout) == (2, True)
    assert "aside" in [node.output[0] for node in kept(project).node]

    run = reduce(project, "hang aside", "--time-limit=1")
    assert (run.code, "time limit of 1 s" in run.stderr) == (6, True)
    assert not project.survivors()


def test_the_folder_is_a_regression_case_and_overwrites_nothing_else(project):
    reduce(project, "fusion conv")
    shutil.copytree(project.root / "nngate-reduced", project.root / "fixtures/bug 1.2")
    for plant, status in (("fusion conv", "mismatch"), ("none none", "pass")):
        words = ["run", "--case=models/bug*", "--toolchain=planted"]
        assert project.nngate(*words, env={"PLANT": plant}).only["status"] == status

    assert "overwritten" in reduce(project, "x x", subject="nngate-reduced/model.onnx").refusal()
    project.write("mine/report.md", "mine")
    assert "overwritten" in reduce(project, "x x", "--out=mine").refusal()


def test_a_case_of_a_suite(project):
    run = reduce(project, "fusion conv_101", subject="models/yolov5n/64")
    assert [node.op_type for node in kept(project).node] == ["Conv", "BatchNormalization"], run.text
    assert "did you mean" in reduce(project, "x x", subject="models/yolo5n/64").refusal()


def test_a_real_bug_is_reduced_and_bisected(project):
    model = buried_pad_maxpool(project)
    run = project.nngate("reduce", model, "--toolchain=onnxruntime==1.22.1")
    assert [node.op_type for node in kept(project).node] == ["Pad", "MaxPool"], run.text
    report = (project.root / "nngate-reduced/report.md").read_text()
    assert "pip install numpy onnxruntime==1.22.1" in report
    assert script(project).code == 0
    old = next(project.cache.glob("envs/onnxruntime-1.22.1-*/bin/python"))
    assert project.nngate("nngate-reduced/repro.py", program=[old]).code == 1

    def bisect(good, bad, *more):
        ends = [f"--good={good}", f"--bad={bad}", "--toolchain=onnxruntime"]
        return project.nngate("bisect", model, *ends, *more)

    found = json.loads(bisect("1.19.2", "1.22.1", "--releases=1.20.0, 1.19.99", "--json").stdout)
    assert (found["last_good"], found["first_bad"]) == ("1.19.2", "1.20.0")
    assert found["untested"] == ["1.19.99"]
    backwards = bisect("1.32.0", "1.20.0", "--releases=1.22.1")
    assert "first bad: onnxruntime==1.22.1" in backwards.stdout
    assert "changes in onnxruntime 1.32.0" in backwards.stdout
    assert bisect("1.19.2", "1.32.0").code == 5
    assert bisect("1.19.99", "1.22.1").code == 6


@given(st.sets(st.integers(0, 199), min_size=1, max_size=4), st.sampled_from([2, 12]))
def test_the_search_finds_any_few_that_matter(needed, ways):
    assert set(minimise(range(200), lambda some: needed <= set(some), ways)) == needed


def test_layers_shows_where_the_error_arises(project):
    words = ["check", "net.onnx", "--toolchain=planted", "--layers"]
    run = project.nngate(*words, env={"PLANT": "fusion conv"})
    layers = {layer["name"]: layer for layer in run.only["layers"]}
    noisy = {
        kind: [name for name, layer in layers.items() if layer[kind]["snr_db"] < 60]
        for kind in ("alone", "accumulated")
    }
    assert noisy == {"alone": ["normal"], "accumulated": ["normal", "sum", "y"]}
    assert layers["normal"]["ops"] == ["Conv", "BatchNormalization"]
    assert (run.code, "the most error of their own: normal" in run.stdout) == (1, True)


def test_layers_finds_the_one_that_ruins_an_int8_model(project):
    project.model(
        "ruined",
        """(float[1,2,8,8] x) => (float[1,2,8,8] y)
        <float[2,2,1,1] w = {1, 0.5, -1, 1}, float[2,2,1,1] apart = {3000, 0, 0, 1},
         float[2,2,1,1] back = {0, 1, 0, 1}> {
            a = Conv(x, w) b = Conv(a, apart) c = Conv(b, back) y = Conv(c, w)
        }""",
    )
    run = project.nngate("check", "ruined.onnx", "--precision=int8", "--layers")
    assert min(run.only["layers"], key=lambda layer: layer["alone"]["snr_db"])["name"] == "c"
