"""Every part and every answer counts. An offset is no signal, and nothing is no pass."""

import sys

import numpy as np
import pytest

from kit import WRONG, X

QDQ = """<float s = {0.03125}, int8 z = {0}> {
    q = QuantizeLinear(x, s, z)
    y = DequantizeLinear(q, s, z)
}"""
PARTS = {
    "sound": "y += np.random.RandomState(0).uniform(-0.01, 0.01, y.shape)",
    "sample": "y[-1] = 0",
    "two-samples-swapped": "y[[3, 4]] = y[[4, 3]]",
    "halved-samples": "y[::8] /= 2",
    "row": "y[5, 1] = 0",
    "column": "y[:, :, 7] /= 2",
    "value": "y[9, 2, 3] = y.max() + 1",
}
MEAN = "y[:] = y.mean(-1, keepdims=True)"
DETECTOR = """(float[8] x) => (float[N] y) <float limit = {100}> {
    found = Greater(x, limit)
    y = Compress(x, found)
}"""


def all_but_sound_fail(run):
    assert run.statuses == {
        name: "pass" if name == "sound" else "mismatch" for name in run.statuses
    }
    assert run.code == 1


@pytest.mark.parametrize(("precision", "body"), [("int8", "{ y = Relu(x) }"), ("fp32", QDQ)])
def test_one_wrong_part_of_a_quantised_output_fails(project, wrong, precision, body):
    head = "(float[64,4,32] x) => (float[64,4,32] y)"
    models = [wrong(name, code, f"{head} {body}", opset=19) for name, code in PARTS.items()]
    image = f"(float[1,1,128,128] x) => (float[1,1,128,128] y) {body}"
    models.append(wrong("patch", "y[0, 0, 40:45, 40:45] = y.max()", image, opset=19))
    run = project.nngate("check", *models, WRONG, f"--precision={precision}")

    all_but_sound_fail(run)
    assert "worst at [63," in run["sample"]["notes"][0]


@pytest.mark.parametrize(("precision", "level"), [("int8", 0.07), ("fp16", 0.005)])
def test_a_quiet_sample_counts_as_a_loud_one_does(project, wrong, precision, level):
    x = normal(16, 64)
    x[3] *= level
    text = "(float[16,64] x) => (float[16,64] y) { y = Neg(x) }"
    models = [wrong("sound", "", text), wrong("zeroed", "y[3] = 0", text)]
    data = project.data({"x": x}, {"y": -x})
    all_but_sound_fail(project.nngate("check", *models, *data, WRONG, f"--precision={precision}"))


def normal(*shape):
    return np.random.RandomState(0).standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(
    ("precision", "offsets", "rounded"),
    [
        ("fp32", -1e5, "y"),
        ("fp16", -100, "y.astype('float16')"),
        ("int8", np.linspace(-40, -160, 16)[:, None], "np.round(y / 0.64) * 0.64"),
        ("int8", -100, "np.round(y / 0.41) * 0.41"),
    ],
    ids=["fp32", "fp16", "int8-by-row", "int8-shared"],
)
def test_an_offset_is_no_signal(project, wrong, precision, offsets, rounded):
    x = np.float32(np.random.RandomState(0).uniform(-2.5, 2.5, (1, 16, 256)) + offsets)
    faults = {
        "sound": f"y = {rounded}",
        "mean": MEAN,
        "one-row": "y[0, 5] = y[0, 5].mean()",
        "some-rows": "y[0, :3] = y[0, :3].mean(-1, keepdims=True)",
        "reversed": "y = y[..., ::-1]",
        "noise": "y += np.random.RandomState(0).normal(0, 2, y.shape).clip(-2.9, 2.9)",
    }
    text = "(float[1,16,256] x) => (float[1,16,256] y) { y = Identity(x) }"
    models = [wrong(name, code, text) for name, code in faults.items()]
    data = project.data({"x": x}, {"y": x})
    all_but_sound_fail(project.nngate("check", *models, *data, WRONG, f"--precision={precision}"))


def test_an_output_that_hardly_varies_may_be_one_step_off(project, wrong):
    head = "(float[4,16] x) => (float[4,16] y)"
    saturated = wrong("m", "", f"{head} <float k = {{10}}> {{ t = Add(x, k) y = Sigmoid(t) }}")
    run = project.nngate("check", saturated, "--precision=int8")
    assert (run.only["status"], "hardly varies" in run.stdout) == ("pass", True)

    zeros = f"{head} {QDQ.replace('0.03125', '64')}"
    faults = {"sound": "y[1, 2] += 64", "two-steps": "y[1, 2] += 128"}
    models = [wrong(name, code, zeros, opset=19) for name, code in faults.items()]
    all_but_sound_fail(project.nngate("check", *models, WRONG))


def test_a_comparison_of_nothing_is_no_pass(project, wrong):
    blind = wrong("blind", "y = y[:0]", DETECTOR)
    meant = wrong("meant", "", "(float[0,3] x) => (float[N,3] y) { y = Neg(x) }")
    invents = wrong("invents", "y = np.ones(1)", DETECTOR)
    run = project.nngate("check", blind, meant, invents, WRONG)
    assert run.statuses == {"blind": "lost", "meant": "pass", "invents": "mismatch"}
    assert "y is empty" in run["blind"]["detail"]

    data = project.data({"x": np.ones(8, np.float32)}, {"y": np.zeros(0, np.float32)})
    assert project.nngate("check", blind, *data[:2], WRONG).code == 6
    assert "y is empty, so it shows little" in project.nngate("check", blind, *data, WRONG).stdout


def test_a_case_that_is_about_nothing_passes(project):
    assert project.nngate("run", "--case=ops/Range/nothing").only["status"] == "pass"


def test_nothing_but_nan_is_no_pass_unless_nan_goes_in(project, wrong):
    root = wrong("root", "", "(float[2,3] x) => (float[2,3] y) { y = Sqrt(x) }")
    for x, status in ((-abs(X), "lost"), (X * np.nan, "pass")):
        assert project.nngate("check", root, *project.data({"x": x})[:2]).only["status"] == status


def test_every_answer_of_the_loaded_model_is_judged(project, wrong):
    faults = {
        "sound": "x[:] = 0",  # It writes over its input, which the next run must not be given.
        "second": "y += run == 2",
        "fifth": "y += run == 5",
    }
    models = [wrong(name, code) for name, code in faults.items()]
    run = project.nngate("check", *models, WRONG)
    all_but_sound_fail(run)
    assert run["fifth"]["detail"].startswith("in run 5 of the same inputs")
    actual = np.load(run.folder / run["fifth"]["evidence"] / "actual.npz")["y"]
    expected = np.load(run.folder / run["fifth"]["evidence"] / "expected.npz")["y"]
    np.testing.assert_allclose(actual, expected + 1)

    suite = project.nngate("run", "--case=spec/test_abs", WRONG, env={"WRONG": "y = y + (run > 2)"})
    assert suite["abs"]["status"] == "mismatch"


@pytest.mark.parametrize(
    "fault",
    ["y += 'Tanh' in ops and x.ndim == 2 and run > 1", "y[:1] *= 'Tanh' not in ops or len(y) < 64"],
)
def test_the_script_of_a_reduced_model_shows_such_a_failure(project, wrong, fault):
    text = "(float[64,32] x) => (float[64,32] y) { t = Neg(x) y = Tanh(t) }"
    reduce = ["reduce", wrong("m", "", text), WRONG, "--precision=int8"]
    assert project.nngate(*reduce, env={"WRONG": fault}).code == 0

    script = [sys.executable, "nngate-reduced/repro.py"]
    assert project.nngate(program=script, env={"WRONG": fault}).code == 1
    assert project.nngate(program=script).code == 0


def test_a_float_output_of_a_quantised_model_has_no_step_of_its_offset(project, wrong):
    text = """(float[4,16] x) => (float[4,16] y) <float s = {0.05}, int8 z = {0}, float k = {999}> {
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        y = Add(d, k)
    }"""
    models = [wrong("sound", "", text, opset=19), wrong("mean", "y[:] = y.mean()", text, opset=19)]
    all_but_sound_fail(project.nngate("check", *models, WRONG))
