"""Outputs that are fed back, step by step."""

import json

import numpy as np
import pytest

from kit import WRONG

RANDOM = np.random.RandomState(0)
# It runs only if the mask covers the cache and the new tokens.
DECODER = """(int64[B,S] ids, int64[B,T] seen, int64[B,S] position_ids, float[B,P,8] old_k)
    => (float[B,S,8] y, float[B,T,8] new_k)
    <float one = {1}, float far = {-1e9}, int64[1] middle = {1}> {
    w = Gather(words, ids)
    at = Gather(places, position_ids)
    h = Add(w, at)
    new_k = Concat<axis=1>(old_k, h)
    k = Transpose<perm=[0,2,1]>(new_k)
    s = MatMul(h, k)
    f = Cast<to=1>(seen)
    hidden = Sub(one, f)
    bias = Mul(hidden, far)
    wide = Unsqueeze(bias, middle)
    masked = Add(s, wide)
    p = Softmax(masked)
    y = MatMul(p, new_k)
}"""
TABLES = {name: RANDOM.normal(size=(64, 8)).astype(np.float32) for name in ("words", "places")}
SUMS = "(float[2] x, float[2] h) => (float[2] y, float[2] g) { g = Add(x, h) y = Neg(g) }"
CACHE = "--state=new_*=old_*"


def test_a_cache_grows_and_a_late_fault_is_named_by_its_step(project, wrong):
    late = "y = y + (others[0].shape[1] >= 16 + 4)"
    models = [
        wrong(name, code, DECODER, **TABLES) for name, code in (("sound", ""), ("late", late))
    ]
    run = project.nngate("check", *models, WRONG, CACHE, "--steps=16")

    assert run.column("status") == ["pass", "mismatch"]
    assert run["late"]["detail"] == "output y for step 5, 8 of 8 values differ (and 11 more)"
    assert project.nngate("check", models[0], WRONG).only["status"] == "pass"  # With no option too.


@pytest.mark.slow
def test_given_samples_are_the_steps_and_expected_outputs_are_the_state(project, wrong):
    options, total = [], np.zeros(2, np.float32)
    for step in range(3):
        x = np.float32([step + 1, -1])
        total = total + x
        np.savez(project.root / f"in{step}.npz", x=x)
        np.savez(project.root / f"out{step}.npz", y=-total, g=total)
        options += [f"--inputs=in{step}.npz", f"--expected=out{step}.npz"]
    models = [wrong("sound", "", SUMS), wrong("forgets", "y = -x", SUMS)]
    run = project.nngate("check", *models, WRONG, "--state=g=h", *options)

    assert run.column("status") == ["pass", "mismatch"]
    assert run["forgets"]["detail"].startswith("output y for step 2,")


@pytest.mark.slow
def test_a_projects_file_declares_its_state(project, wrong):
    wrong("fixtures/_sums", "y = y + (run == 3)", SUMS)
    declared = "model_file('sums', '_sums.onnx', states=['g=h'], steps=3, ranges=['x=0:1'])"
    project.write("fixtures/mine.py", f"from nngate import model_file\n{declared}")
    result = project.nngate("run", "--case=models/sums", WRONG).only
    assert result["detail"].startswith("output y for step 3,")


@pytest.mark.slow
def test_reduce_takes_the_step_that_fails(project, wrong):
    code = "y = y + ('Softmax' in ops and y.shape[1] == 1)"
    model = wrong("m", "", DECODER, **TABLES)
    run = project.nngate("reduce", model, WRONG, CACHE, "--out=small", env={"WRONG": code})
    assert run.code == 0, run.text
    assert [
        n["op"] for n in json.loads((project.root / "small/reduced.json").read_text())["nodes"]
    ] == ["Softmax"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--steps=2"], "--steps needs --state"),
        (["--state=g"], "write OUTPUT=INPUT"),
        (["--state=g*=h"], "as many * on each side"),
        (["--state=gg=h"], "unknown output 'gg'"),
        (["--state=g=hh"], "unknown input 'hh'"),
        (["--state=g=h", "--state=g=h"], "h is already fed g"),
        (["--state=y=h"], "the output y is float32 [4], and the input h takes float32 [2]"),
        (["--state=z=h"], "the output z is float32 [4], and the input h takes float32 [2]"),
    ],
)
def test_a_wrong_pair_is_refused_with_its_cause(project, options, words):
    text = """(float[2] x, float[2] h) => (float[4] y, float[2] g, float[N] z) {
        g = Add(x, h)
        y = Concat<axis=0>(x, h)
        z = Neg(y)
    }"""
    assert words in project.nngate("check", project.model("m", text), *options).refusal()
