"""A user's quantised file is held against its exact result."""

import sys

import numpy as np
import onnx
import pytest

from kit import WRONG

STEP = 0.05
RANDOM = np.random.RandomState(0)
WEIGHTS = {
    "w": RANDOM.randint(-60, 61, (9, 4, 3, 3)).astype(np.int8),
    "b": RANDOM.randint(-3000, 3000, 9).astype(np.int32),
}
CONV = f"""(float[1,4,14,14] x) => (float[1,9,12,12] y)
    <float sx = {{0.03}}, uint8 zx = {{120}}, float sw = {{0.004}}, float sb = {{0.00012}},
     float sy = {{{STEP}}}, uint8 zy = {{131}}> {{
    q = QuantizeLinear(x, sx, zx)
    d = DequantizeLinear(q, sx, zx)
    k = DequantizeLinear(w, sw)
    o = DequantizeLinear(b, sb)
    c = Conv(d, k, o)
    r = QuantizeLinear(c, sy, zy)
    y = DequantizeLinear(r, sy, zy)
}}"""
# Gives the toolchain `wrong` the sums before they are rounded, in steps, as `v`.
SUMS = f"""
codes = np.clip(np.rint(x / np.float32(0.03)), -120, 135)
windows = np.lib.stride_tricks.sliding_window_view(codes, (3, 3), (2, 3))
v = np.einsum("nchwij,ocij->nohw", windows, np.array({WEIGHTS["w"].tolist()}))
v = (v + np.array({WEIGHTS["b"].tolist()})[:, None, None]) * 0.00012 / {STEP}
"""
SOUND = {
    "even": "np.rint(v)",
    "up": "np.floor(v + 0.5)",
    "away": "np.sign(v) * np.floor(np.abs(v) + 0.5)",
    "twice": "np.floor(np.floor(v * 16 + 0.5) / 16 + 0.5)",
    "multiplier": "np.rint(v * (1 + 2**-15))",
}
FAULTY = {
    "truncates": "np.trunc(v)",
    "floors": "np.floor(v)",
    "leans": "np.rint(v + 0.2)",
    "gain": "np.rint(v * 1.01)",
    "one-channel": "np.rint(v - 0.5 * (np.arange(9) == 8)[:, None, None])",
    "one-row": "np.rint(v) + (np.arange(12) == 0)[:, None]",
    "one-value": "np.rint(v) + 2 * (np.arange(v.size) == 77).reshape(v.shape)",
    "noisy": "np.rint(v + np.random.RandomState(1).uniform(-0.6, 0.6, v.shape))",
}


def rounding(how):
    return f"{SUMS}y = np.clip({how}, -131, 124) * np.float32({STEP})"


def test_each_sound_rounding_passes_and_each_small_fault_fails(project, wrong):
    ways = SOUND | FAULTY
    models = [wrong(name, rounding(how), CONV, 13, **WEIGHTS) for name, how in ways.items()]
    run = project.nngate("check", *models, WRONG)

    assert run.statuses == dict.fromkeys(SOUND, "pass") | dict.fromkeys(FAULTY, "mismatch")
    assert run["floors"]["metrics"]["steps"] == run["floors"]["metrics"]["limit_steps"] == 1
    assert run["floors"]["metrics"]["mean_steps"] == pytest.approx(0.5, abs=0.05)
    assert "from the graph's exact result, which onnxruntime" in run["floors"]["limit"]


@pytest.mark.slow
def test_an_override_keeps_its_meaning(project, wrong):
    model = wrong("floors", rounding(FAULTY["floors"]), CONV, 13, **WEIGHTS)
    with (project.root / "nngate.toml").open("a") as settings:
        settings.write("\n[[tolerance]]\nsnr_db = 20\nreason = 'this NPU truncates'")
    assert project.nngate("check", model, WRONG).only["status"] == "pass"


@pytest.mark.slow
def test_a_float_models_outputs_blame_no_toolchain(project, wrong):
    x = RANDOM.normal(size=(1, 4, 14, 14)).astype(np.float32)
    names = {"x": x, "np": np}
    exec(SUMS, names)
    models = [
        wrong(n, rounding((SOUND | FAULTY)[n]), CONV, 13, **WEIGHTS) for n in ("even", "floors")
    ]
    near = (names["v"] * STEP + RANDOM.normal(0, 0.1, names["v"].shape)).astype(np.float32)

    run = project.nngate("check", *models, *project.data({"x": x}, {"y": near}), WRONG)
    assert run.column("status") == ["pass", "mismatch"]
    assert "the expected output y does not" in run["even"]["notes"][0]

    run = project.nngate("check", models[0], *project.data({"x": x}, {"y": -near}), WRONG)
    assert (run.only["status"], "no toolchain is to blame" in run.only["detail"]) == ("lost", True)


@pytest.mark.slow
def test_the_limit_grows_with_the_graphs_own_gain(project, wrong):
    def chain(gain):
        return f"""(float[8,64] x) => (float[8,64] y)
            <float s = {{0.03}}, int8 z = {{0}}, float k = {{0.77}}, float gain = {{{gain}}}> {{
            a = QuantizeLinear(x, s, z)
            b = DequantizeLinear(a, s, z)
            c = Mul(b, k)
            d = QuantizeLinear(c, s, z)
            e = DequantizeLinear(d, s, z)
            f = Mul(e, gain)
            g = QuantizeLinear(f, s, z)
            y = DequantizeLinear(g, s, z)
        }}"""

    models = [wrong(f"gain{gain}", "", chain(gain), 19) for gain in (0.3, 5.0)]
    small, large = project.nngate("check", *models, WRONG).column("metrics")
    assert small["limit_steps"] <= 2 < 5 <= large["limit_steps"]


@pytest.mark.slow
def test_a_graph_with_no_exact_result_says_that_it_has_only_the_flat_row(project, wrong):
    text = """(float[4,16] x) => (float[4,16] y) <float s = {0.03}, int8 z = {0}, bool c = {1}> {
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        y = If(c) <then_branch = a () => (float[4,16] t) { t = Neg(d) },
                   else_branch = b () => (float[4,16] e) { e = Abs(d) }>
    }"""
    run = project.nngate("check", wrong("branch", "", text, 19), WRONG)
    assert run.only["limit"].startswith("the flat row, as it has a branch")
    assert "1 passes are held only to the flat row" in run.stdout


@pytest.mark.slow
def test_the_script_of_a_reduced_model_holds_the_same_limits(project, wrong):
    code = f"y = y - np.float32({STEP}) * ('Conv' in ops and ops.count('QuantizeLinear') > 0)"
    model = wrong("m", "", CONV, 13, **WEIGHTS)
    run = project.nngate("reduce", model, WRONG, "--out=small", env={"WRONG": code})
    assert run.code == 0, run.text
    assert "Conv" in {n.op_type for n in onnx.load(project.root / "small/model.onnx").graph.node}

    script = [sys.executable, project.root / "small/repro.py"]
    assert project.nngate(program=script, env={"WRONG": code}).code == 1
    assert project.nngate(program=script).code == 0
