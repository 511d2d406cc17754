"""Before a toolchain is blamed against a computed reference, a second implementation agrees."""

import numpy as np
import onnx

from kit import WRONG

SUM = "(int64[2] x) => (int64[1] y) { y = ReduceSum(x) }"
QDQ = """(float[4,8] x) => (float[4,8] y) <float s = {0.05}, int8 z = {0}> {
    q = QuantizeLinear(x, s, z)
    y = DequantizeLinear(q, s, z)
}"""
NORMALISED = """(float[2,2,3,3] x) => (float[2,2,3,3] y) <float[2] k = {1, 2}> {
    y = BatchNormalization<momentum=0.9>(x, k, k, k, k)
}"""
STALE = "(float[2,8] x) => (float[1,8] y) { t = Relu(x) y = Tanh(t) }"


def test_a_toolchain_that_is_right_where_the_reference_is_wrong_is_not_blamed(project, wrong):
    faults = {"right": "y = x.sum(keepdims=True)", "neither": "y[:] = 7"}
    models = [wrong(name, code, SUM) for name, code in faults.items()]
    data = project.data({"x": np.int64([2**60 + 1, 2])})[:2]
    run = project.nngate("check", *models, *data, WRONG)

    assert run.statuses == {"right": "pass", "neither": "lost"}
    assert run["right"]["reference"].startswith("the reference evaluator")
    assert "disagree" in run["neither"]["detail"]
    assert project.nngate("reduce", models[0], *data, WRONG).code == 5


def test_a_mismatch_names_both_who_vouch_for_it(project, wrong):
    run = project.nngate("check", wrong("m", "y += 1"), WRONG)
    assert run.only["status"] == "mismatch"
    assert "without optimisations and the reference evaluator" in run.only["reference"]


def test_a_gap_of_onnxs_evaluator_is_not_the_users_problem(project, wrong):
    softmax = "(float[2,3,4] x) => (float[2,3,4] y) { y = Softmax<axis=1>(x) }"
    texts = [
        (QDQ, 10),
        (QDQ, 13),
        (QDQ, 18),
        (QDQ, 19),
        (NORMALISED, 13),
        (NORMALISED, 15),
        (softmax, 11),
    ]
    models = [wrong(f"m{n}", "y[0] += 1", text, opset) for n, (text, opset) in enumerate(texts)]
    run = project.nngate("check", *models, "--toolchain=onnxruntime", WRONG)

    assert run.column("status") == ["pass", "mismatch"] * len(texts)
    assert set(run.column("reference")[:8]) == {"the graph's exact result"}
    assert all("reference evaluator" in text for text in run.column("reference")[8:])


def contrib(project, operator):
    text = f"g (float[4,4] x) => (float[4,4] y) {{ y = com.microsoft.{operator} }}"
    head = '<ir_version: 8, opset_import: ["": 17, "com.microsoft": 1]>'
    onnx.save(onnx.parser.parse_model(head + text), project.root / "contrib.onnx")
    return "contrib.onnx"


def test_onnxruntime_is_never_its_own_only_oracle(project, wrong):
    run = project.nngate("check", contrib(project, "FastGelu(x)"))
    assert (run.only["status"], "openvino" in run.only["reference"]) == ("pass", True)

    alone = contrib(project, "Inverse(x)")
    run = project.nngate("check", alone, "--toolchain=onnxruntime", WRONG, env={"WRONG": "y += 1"})
    assert (run.column("status"), run.code) == (["lost", "lost"], 6)
    assert all("--expected" in detail for detail in run.column("detail"))


def test_a_stale_annotation_hides_no_failure(project, wrong):
    faults = {
        "runs": "",
        "fails": "raise ValueError('oops')",
        "refuses": "raise ValueError('no kernel for Tanh')",
    }
    models = [wrong(name, code, STALE) for name, code in faults.items()]
    x = np.ones((2, 8), np.float32)
    for data in ([], project.data({"x": x}, {"y": np.tanh(x)})):
        run = project.nngate("check", *models, *data, WRONG)
        assert run.column("status") == ["pass", "error", "unsupported"]
    assert project.nngate("check", models[0], "--precision=int8").only["status"] == "unsupported"


def test_a_model_that_the_checker_or_the_reference_rejects_is_invalid(project, wrong):
    shapeless = wrong("shapeless")
    model = onnx.load(project.root / shapeless)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    onnx.save(model, project.root / shapeless)
    mixed = wrong("mixed", "", "(float[2,3] x) => (float[2,3] y) <int64 k = {1}> { y = Add(x, k) }")
    assert project.nngate("check", shapeless, mixed, WRONG).column("status") == ["invalid"] * 2
