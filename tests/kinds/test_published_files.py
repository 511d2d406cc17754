"""Kinds of model that people publish, and that a toolchain or a reference finds hard."""

import subprocess

import numpy as np
import pytest

from kit import CHECKOUT, WRONG
from nngate.config import tools
from nngate.envs.environment import environment_for

VOICE = """(float[1,64] x, float[3] scales) => (float[1,64] y)
    <int64 first = {0}, int64 second = {1}> {
    drawn = RandomNormalLike(x)
    spread = Mul(drawn, x)
    level = Gather(scales, first)
    speed = Gather(scales, second)
    noise = Mul(spread, level)
    tone = Mul(x, speed)
    y = Add(tone, noise)
}"""
CUSTOM = """
import flatbuffers
from ai_edge_litert import schema_py_generated as s

def made(kind, **fields):
    thing = kind()
    vars(thing).update(fields)
    return thing

custom = s.BuiltinOperator.CUSTOM
code = made(s.OperatorCodeT, builtinCode=custom, deprecatedBuiltinCode=custom)
code.customCode = "VendorNegate"
tensors = [made(s.TensorT, name=name, shape=[2, 3]) for name in "xy"]
ends = {"inputs": [0], "outputs": [1]}
graph = made(s.SubGraphT, tensors=tensors, operators=[made(s.OperatorT, **ends)], **ends)
model = made(s.ModelT, version=3, operatorCodes=[code], subgraphs=[graph], buffers=[s.BufferT()])
builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), b"TFL3")
open("m.tflite", "wb").write(builder.Output())
"""
ATTENTION = """(float[1,4,8] x) => (float[1,4,8] y) {
    q = MatMul(x, w)
    k = Transpose<perm=[0,2,1]>(x)
    scores = MatMul(q, k)
    shares = Softmax(scores)
    y = MatMul(shares, x)
}"""


@pytest.mark.slow
def test_a_draw_that_an_input_silences_is_judged(project, wrong):
    models = [wrong("sound", "", VOICE), wrong("louder", "y = y * 1.01", VOICE)]
    assert project.nngate("check", *models, WRONG).column("status") == ["pass", "mismatch"]
    noisy = project.nngate("check", models[0], WRONG, "--range=scales=0.5:1").only
    assert (noisy["status"], "make that zero" in noisy["detail"]) == ("lost", True)


@pytest.mark.slow
def test_nncf_is_told_of_attention_unless_the_user_says_otherwise(project, wrong):
    model = wrong("m", "", ATTENTION, w=np.eye(8, dtype=np.float32) / 4)
    words = ["check", model, "--toolchain=openvino", "--precision=int8"]
    assert "NNCF was given model_type = 'transformer'" in project.nngate(*words).text
    project.settings("[toolchains.openvino.options.quantiser]\nmodel_type = 'default'")
    run = project.nngate(*words)
    assert (run.only["status"], "model_type" in run.text) == ("pass", False)


@pytest.mark.slow
def test_rknn_tells_that_it_built_one_shape(project):
    model = project.model("open", "(float[N,3,4,4] x) => (float[N,3,4,4] y) { y = Relu(x) }")
    run = project.nngate("check", model, "--toolchain=rknn")
    assert "RKNN refuses open dimensions, so it built only x [1, 3, 4, 4]" in run.only["notes"]


@pytest.mark.slow
def test_a_custom_operator_does_not_make_a_tflite_invalid(project, monkeypatch):
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    python = environment_for(tools.reader("litert", CHECKOUT), None).python
    subprocess.run([python, "-c", CUSTOM], cwd=project.root, check=True)

    alone = project.nngate("check", "m.tflite", "--toolchain=litert").only
    assert (alone["status"], "VendorNegate" in alone["detail"]) == ("lost", True)
    given = project.nngate("check", "m.tflite", "--toolchain=litert", *project.data()).only
    assert given["status"] == "unsupported"


@pytest.mark.slow
def test_onnxruntime_converts_no_file_into_one_that_cannot_load(project, wrong):
    text = """(float[2,8] x) => (float[2,8] y) {
        half = Cast<to=10>(x) product = MatMul(half, w) y = Cast<to=1>(product) }"""
    model = wrong("half", "", text, w=np.random.RandomState(0).normal(size=(8, 8)).astype("f2"))
    run = project.nngate("check", model, "--precision=fp16", "--precision=int8")
    assert run.column("status") == ["pass", "unsupported"]
    assert run.results[1]["detail"] == "a model in fp16 needs opset 19 for int8, and has 17"
