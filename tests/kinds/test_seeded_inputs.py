"""`check` with no data: the seeded inputs are valid for the graph."""

import numpy as np
import pytest

from kit import WRONG

RANDOM = np.random.RandomState(0)
ORT = "--toolchain=onnxruntime"


def floats(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


# No name tells what its input is for.
ENCODER = """(int64[B,S] a, int64[B,S] b, int64[B,S] c) => (float[B,S,8] y)
    <float one = {1}, float far = {-3.4e38}, int64[1] middle = {1}> {
    w = Gather(words, a)
    t = Gather(kinds, c)
    h = Add(w, t)
    f = Cast<to=1>(b)
    hidden = Sub(one, f)
    bias = Mul(hidden, far)
    wide = Unsqueeze(bias, middle)
    k = Transpose<perm=[0,2,1]>(h)
    s = MatMul(h, k)
    masked = Add(s, wide)
    p = Softmax(masked)
    y = MatMul(p, h)
}"""
TABLES = {"words": floats(500, 8), "kinds": floats(2, 8)}
SETTINGS = {
    "reshape": "(float[4,6] x, int64[3] s) => (float[A,B,C] y) { y = Reshape(x, s) }",
    "chain": """(float[4,6] x, int64[2,1] s) => (float[A,B] y) <int64[1] flat = {2}> {
        t = Reshape(s, flat)
        y = Reshape(x, t)
    }""",
    "expand": "(float[1,6] x, int64[3] s) => (float[A,B,C] y) { y = Expand(x, s) }",
    "top": "(float[4,3] x, int64[1] k) => (float[4,K] y, int64[4,K] i) { y, i = TopK(x, k) }",
    "axes": "(float[4,3] x, int64[1] a) => (float[A,B] y) { y = ReduceSum(x, a) }",
    "slice": "(float[4,3] x, int64[2] a, int64[2] b) => (float[A,B] y) { y = Slice(x, a, b) }",
    "split": "(float[5,3] x, int64[2] s) => (float[A,3] y, float[B,3] z) { y, z = Split(x, s) }",
    "pick": "(float[4,3] x, int64[4,2] i) => (float[4,2] y) { y = GatherElements<axis=1>(x, i) }",
    "points": "(float[4,3] x, int64[5,2] i) => (float[5] y) { y = GatherND(x, i) }",
    "offset": """(float[4,3] x, int64[9] i) => (float[9,3] y) <int64 two = {2}> {
        j = Add(i, two)
        y = Gather(x, j)
    }""",
    "lengths": "(float[3,2,4] x, int64[2] n) => (float[3,2,4] y) { y = ReverseSequence(x, n) }",
}


def test_indices_lie_in_their_tables_and_a_mask_is_a_mask(project, wrong):
    faults = {
        "sound": "",
        "far-rows": "y = y + (x.max() > 100)",
        "no-mask": "convert: import onnx; m = onnx.load(job.model); "
        "m.graph.initializer[1].float_data[0] = 0; "
        "job.__dict__['model'] = job.artifact('.onnx'); onnx.save(m, job.model)",
    }
    models = [wrong(name, code, ENCODER, **TABLES) for name, code in faults.items()]
    run = project.nngate("check", *models, WRONG)

    assert run.column("status") == ["pass", "mismatch", "mismatch"]
    assert run["sound"]["notes"] == ["the open dimensions are taken as B=1, S=16: see --shape"]
    assert "output y for seed 2" in run["no-mask"]["detail"]


@pytest.mark.slow
def test_an_input_that_is_a_setting_gets_values_that_fit(project):
    run = project.nngate("check", *(project.model(n, text) for n, text in SETTINGS.items()), ORT)
    assert run.statuses == dict.fromkeys(SETTINGS, "pass")
    assert run.column("notes") == [[]] * len(SETTINGS)


@pytest.mark.slow
def test_open_dimensions_get_the_sizes_that_the_weights_ask_for(project, wrong):
    picture = "(float[N,C,H,W] x) => (float[N,4,A,B] y) { y = Conv(x, w) }"
    sound = """(float[N,F,T] x) => (float[N,4,750] y) {
        c = Conv<strides=[2]>(x, w)
        y = Add(c, places)
    }"""
    models = [
        wrong("picture", "", picture, w=floats(4, 1, 3, 3)),
        wrong("sound", "", sound, w=floats(4, 80, 2), places=floats(4, 750)),
    ]
    run = project.nngate("check", *models, WRONG)
    assert run.column("status") == ["pass", "pass"]
    assert "N=1, C=1, H=224, W=224" in run["picture"]["notes"][0]
    assert "N=1, F=80, T=1500" in run["sound"]["notes"][0]


@pytest.mark.slow
def test_an_input_in_the_shape_of_a_picture_gets_a_photo_too(project, wrong):
    smooth = "y = y + (np.abs(np.diff(x)).mean() < 0.6)"
    text = "(float[1,3,32,32] x) => (float[1,3,32,32] y) { y = Neg(x) }"
    result = project.nngate("check", wrong("m", smooth, text), WRONG).only
    assert (result["status"], "output y for photo 1" in result["detail"]) == ("mismatch", True)


@pytest.mark.slow
def test_other_values_are_tried_until_there_is_something_to_compare(project, wrong):
    root = "(float[4,16] x) => (float[4,1] y) { r = Sqrt(x) y = ReduceMean<axes=[1]>(r) }"
    never = "(float[4] x) => (float[4] y) <float k = {-9}> { a = Add(x, k) y = Sqrt(a) }"
    run = project.nngate("check", wrong("root", "", root), wrong("never", "", never), WRONG)

    assert run.column("status") == ["pass", "lost"]
    assert "they are floats from 0.1 to 1" in run["root"]["notes"][0]
    assert "--range" in run["never"]["detail"]
    assert project.nngate("check", "never.onnx", WRONG, "--range=x=10:20").only["status"] == "pass"


@pytest.mark.slow
def test_each_shape_and_sample_runs_on_the_one_loaded_model_and_is_named(project, wrong):
    text = "(float[N,3] x) => (float[N,3] y) { y = Neg(x) }"
    model = wrong("m", "y = y + (run == 5 and len(x) == 7)", text)
    result = project.nngate("check", model, WRONG, "--shape=N=2", "--shape=N=7", "--samples=3").only

    assert result["detail"] == "output y for N=7, seed 2, 21 of 21 values differ"
    assert "--shape N=2 --shape N=7 --samples 3" in result["repro"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--range=x=3"], "write INPUT=LOW:HIGH"),
        (["--range=x=3:1"], "write INPUT=LOW:HIGH"),
        (["--range=z=0:1"], "unknown input 'z'"),
        (["--range=k=0:300"], "k is uint8"),
        (["--range=k=0.5:3"], "k is uint8"),
        (["--range=x=0:1", "--range=x=0:2"], "another --range"),
        (["--samples=2", "--inputs=in.npz"], "--samples is for seeded inputs"),
        (["--range=x=0:1", "--inputs=in.npz"], "--range is for seeded inputs"),
        ([*(f"--shape=N={n}" for n in (1, 2, 3)), "--shape=M=1", "--shape=M=2"], "M has 2 shapes"),
    ],
)
def test_a_wrong_option_is_refused_with_its_cause(project, options, words):
    text = "(float[N] x, uint8[M] k) => (float[N] y, uint8[M] z) { y = Neg(x) z = Identity(k) }"
    project.data({"x": floats(2), "k": np.zeros(2, np.uint8)})
    assert words in project.nngate("check", project.model("m", text), *options).refusal()
