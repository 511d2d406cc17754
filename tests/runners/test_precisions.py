"""fp16 and int8, CPU fallback, and artifacts that are already compiled."""

import numpy as np
import onnx
import pytest

from kit import FAULTY, X, cases, command_table

PATTERN = ["--case", "patterns/Conv-BatchNorm-Relu/3x3"]
QUANTISED = """(float[2,3] x) => (float[2,3] y) <float s = {0.0625}> {
    q = QuantizeLinear(x, s)
    d = DequantizeLinear(q, s)
    y = Sub(d, x)
}"""


def test_onnxruntimes_artifact_really_is_in_the_precision_asked_for(project):
    project.settings("[[tolerance]]\nrtol = 0\natol = 0\nreason = 'to keep the evidence'")
    run = project.nngate("run", *PATTERN, "--precision=fp16", "--precision=int8")

    for folder, dtype in zip(run.column("evidence"), (np.float16, np.int8), strict=True):
        weights = map(
            onnx.numpy_helper.to_array,
            onnx.load(run.folder / folder / "artifact.onnx").graph.initializer,
        )
        assert [w.dtype for w in weights if w.ndim == 4] == [dtype]


def test_a_model_that_is_left_in_float_does_not_pass_as_int8(project):
    run = project.nngate("check", project.model("m"), "--precision=int8")
    assert (run.only["status"], run.only["detail"]) == (
        "unsupported",
        "nothing in the artifact is in int8",
    )


def test_int8_leaves_out_the_node_cases_that_mean_nothing_in_it(project):
    run = project.nngate("run", *cases("floor", "sigmoid"), "--precision=int8")
    assert run.only["metrics"]["steps"] < 2
    assert "left out: 1 selected cases mean nothing in int8" in run.stdout


def test_a_release_that_loses_several_db_is_a_regression_that_needs_a_reason(project):
    project.settings(FAULTY, "[[tolerance]]\nsnr_db = 12\nreason = 'an override is final'")
    data = project.data(expected={"y": np.maximum(X, 0) - X})
    check = ["check", project.model("test_q", QUANTISED), *data, "--toolchain=faulty"]
    first = project.nngate(*check, faults={"q": "shift=0.1"})
    assert first.only["metrics"]["snr_db"] == pytest.approx(29.7, abs=0.1)
    project.nngate("accept", "nngate-results")
    check += ["--baseline=faulty==1.0"]

    assert project.nngate(*check, faults={"q": "shift=0.12"}).code == 0
    run = project.nngate(*check, faults={"q": "shift=0.2"})
    assert (run.only["status"], run.only["verdict"], run.code) == ("pass", "regression", 1)
    assert "noisier than before: 23.7 dB" in run.stdout
    assert "--reason" in project.nngate("accept", "nngate-results").refusal()


def test_the_users_calibration_data_reaches_the_quantiser(project):
    script = 'cp -r "$1" seen; touch "$2"'
    convert = ["sh", "-c", script, "sh", "{calibration}", "{artifact}"]
    project.settings(
        command_table("v", convert=convert, run=["true", "{outputs}"], precisions=["int8"])
    )
    model = project.model("m", "(float[2,3] x) => (float[2,3] y) { y = Add(x, x) }")
    np.save(project.root / "narrow.npy", np.concatenate([X, -X]) / 10)
    check = [
        "check",
        model,
        *project.data(expected={"y": 2 * X}),
        "--precision=int8",
        "--toolchain=onnxruntime",
    ]

    assert project.nngate(*check).only["status"] == "pass"
    run = project.nngate(*check, "--toolchain=v", "--calibration=narrow.npy")
    assert run.on("onnxruntime")["status"] == "lost"
    assert "does not survive int8 with this calibration data" in run.on("onnxruntime")["detail"]
    np.testing.assert_array_equal(np.load(project.root / "seen/1/0.npy"), -X / 10)


def test_a_fallback_to_the_cpu_is_recorded_and_can_be_made_a_failure(project):
    split = "kind = 'openvino'\noptions.device = 'HETERO:CPU'"
    project.settings(
        FAULTY,
        "options.cpu_fallback = 'fail'",
        f"[toolchains.allowed]\n{split}",
        f"[toolchains.strict]\n{split}\noptions.cpu_fallback = 'fail'",
    )
    toolchains = [f"--toolchain={name}" for name in ("allowed", "strict", "faulty")]
    run = project.nngate("check", project.model("m"), *project.data(), *toolchains)

    assert run.column("status") == ["pass", "unsupported", "lost"]
    assert run.column("cpu_ops") == [["Negative"], ["Negative"], None]


@pytest.mark.slow
def test_a_compiled_openvino_model_is_checked_against_expected(project):
    project.settings(
        "[[tolerance]]\ncase = '*.onnx'\nrtol = 0\natol = 0\nreason = 'to keep the evidence'"
    )
    model = project.model(
        "m", "(float[2,3] x) => (float[2,3] y) <float[3] k = {0.1, 0.2, 0.3}> { y = Mul(x, k) }"
    )
    made = project.nngate("check", model, "--toolchain=openvino", "--precision=fp16")
    xml = made.folder / made.only["evidence"] / "artifact.xml"

    assert "give --inputs and --expected" in project.nngate("check", xml).refusal()
    right = X * np.float32([0.1, 0.2, 0.3])
    assert (
        project.nngate("check", xml, *project.data(expected={"y": right})).only["status"] == "pass"
    )
    assert project.nngate("check", xml, *project.data()).only["status"] == "mismatch"
    xml.with_suffix(".bin").unlink()
    assert "artifact.bin" in project.nngate("check", xml, *project.data()).refusal()


def test_the_proprietary_toolkit_is_never_installed_unnamed(project):
    project.write("m.rknn", "RKNN")
    assert "--toolchain rknn" in project.nngate("check", "m.rknn", *project.data()).refusal()
