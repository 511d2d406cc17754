"""A float model in int8 or fp16 is held against a control."""

import numpy as np
import pytest

from kit import WRONG

pytestmark = pytest.mark.slow
WIDTH = 32
RANDOM = np.random.RandomState(0)
ORT = "--toolchain=onnxruntime"


def floats(*shape, scale=1.0, mean=0.0):
    return RANDOM.normal(mean, scale, shape).astype(np.float32)


def block(n):
    return f"""
        n{n} = LayerNormalization(h{n}, gain)
        q{n} = MatMul(n{n}, wq{n})
        k{n} = Transpose<perm=[1,0]>(n{n})
        s{n} = MatMul(q{n}, k{n})
        p{n} = Softmax(s{n})
        a{n} = MatMul(p{n}, n{n})
        m{n} = MatMul(a{n}, wo{n})
        o{n} = Add(m{n}, bias{n})
        h{n + 1} = Add(o{n}, h{n})
    """


# Its logits share a large offset, as a language model's do.
TRANSFORMER = f"""(float[24,{WIDTH}] h0) => (float[24,200] y) {{
    {"".join(map(block, range(3)))}
    logits = MatMul(h3, head)
    y = Add(logits, offset)
}}"""
WEIGHTS = {
    "gain": np.ones(WIDTH, np.float32),
    "head": floats(WIDTH, 200, scale=0.4),
    "offset": floats(200, mean=-70),
    **{f"w{kind}{n}": floats(WIDTH, WIDTH, scale=0.05) for kind in "qo" for n in range(3)},
    **{f"bias{n}": floats(WIDTH, scale=0.15) for n in range(3)},
}
DENSE = """(float[64,32] x) => (float[64,32] y) {
    [first] a = MatMul(x, u)
    b = Relu(a)
    [second] y = MatMul(b, v)
}"""
PLAIN = {"u": floats(32, 32, scale=0.2), "v": floats(32, 32, scale=0.2)}


def state_the_scheme(project):
    with (project.root / "nngate.toml").open("a") as settings:  # It ends with the table `wrong`.
        settings.write("\nscheme = { per_channel = true }")


def converting(change):
    """Code for the toolchain `wrong`, which changes the model `m` and runs that."""
    save = "job.__dict__['model'] = job.artifact('.onnx'); onnx.save(m, job.model)"
    return f"convert: import onnx; m = onnx.load(job.model); {change}; {save}"


def test_in_fp16_a_transformer_passes_and_one_with_a_bias_zeroed_does_not(project, wrong):
    code = converting("m.graph.initializer[-1].raw_data = bytes(128)")
    sound, faulty = (
        wrong(n, c, TRANSFORMER, **WEIGHTS) for n, c in (("sound", ""), ("zeroed", code))
    )

    run = project.nngate("check", sound, ORT, "--toolchain=openvino", "--precision=fp16")
    assert run.column("status") == ["pass", "pass"]
    assert all("from a control in fp16" in limit for limit in run.column("limit"))
    result = project.nngate("check", faulty, WRONG, "--precision=fp16").only
    assert result["status"] == "mismatch"
    assert result["metrics"]["limit_snr_db"] < result["metrics"]["control_snr_db"]


def test_in_int8_a_loss_beyond_the_controls_fails_far_above_12_db(project, wrong):
    state_the_scheme(project)
    noise = "y = y + np.random.RandomState(0).normal(0, {} * y.std(), y.shape)"
    models = [
        wrong(f"m{n}", noise.format(share), DENSE, **PLAIN) for n, share in enumerate((0.01, 0.06))
    ]
    run = project.nngate("check", *models, WRONG, "--precision=int8")
    assert run.column("status") == ["pass", "mismatch"]
    assert run["m1"]["metrics"]["snr_db"] > 24


def test_a_toolchain_whose_scheme_is_unknown_is_not_blamed_for_a_coarse_one(project, wrong):
    uneven = {name: weights.copy() for name, weights in PLAIN.items()}
    uneven["u"][0, 0] = -9  # One scale for all channels is then coarse. The ReLU hides the rest.
    uneven["v"][0] = 0
    rounded = (
        "h = onnx.numpy_helper; t = m.graph.initializer[0]; "
        "w = h.to_array(t); s = np.abs(w).max() / 127; "
        "t.CopyFrom(h.from_array(np.rint(w / s) * s, t.name))"
    )
    np.save(project.root / "x.npy", np.abs(floats(64, 32)))
    model = wrong("m", converting(rounded), DENSE, **uneven)
    check = ("check", model, "--inputs=x.npy", WRONG, "--precision=int8")
    result = project.nngate(*check).only
    assert (result["status"], "as much as a coarse scheme" in result["notes"][0]) == ("pass", True)

    state_the_scheme(project)
    assert project.nngate(*check).only["status"] == "mismatch"


def test_a_model_that_does_not_survive_blames_no_toolchain_and_names_the_layer(project, wrong):
    # One channel of the first layer is huge, and the second layer does not read it.
    u, v = PLAIN["u"].copy(), PLAIN["v"].copy()
    u[:, 0], v[0] = u[:, 0] * 3000, 0
    run = project.nngate("check", wrong("m", "", DENSE, u=u, v=v), ORT, "--precision=int8")

    assert (run.only["status"], run.code) == ("lost", 6)
    assert "does not survive int8" in run.only["detail"]
    assert "second (MatMul)" in run.only["detail"]


def test_the_control_follows_the_quantisers_settings(project, wrong):
    project.settings(
        "[toolchains.narrow]\nkind = 'onnxruntime'\noptions.quantiser.reduce_range = true"
    )
    model = wrong("m", "", DENSE, 21, **PLAIN)
    run = project.nngate("check", model, "--toolchain=narrow", "--precision=int8", "--layers")

    assert run.only["status"] == "pass"
    assert "8-bit activations and 7-bit weights" in run.only["limit"]
    for layer in run.only["layers"]:
        assert abs(layer["alone"]["snr_db"] - layer["control_alone"]["snr_db"]) < 3
    assert "accumulated  control" in run.stdout


def test_a_control_is_computed_once(project, wrong, tmp_path):
    check = ("check", wrong("m", "", DENSE, **PLAIN), ORT, "--precision=fp16")
    own = {"NNGATE_CACHE_DIR": str(tmp_path)}

    def stored():
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("references/runs-*/*.bin")}

    first, made = project.nngate(*check, env=own).only, stored()
    assert len(made) == 1
    assert (project.nngate(*check, env=own).only["limit"], stored()) == (first["limit"], made)


def test_nan_and_infinity_go_by_position_under_every_limit(project, wrong):
    plain = "(float[4,16] x) => (float[4,16] y) { y = Log(x) }"
    quantised = """(float[4,16] x) => (float[4,16] y) <float s = {0.03}, int8 z = {0}> {
        q = QuantizeLinear(x, s, z)
        d = DequantizeLinear(q, s, z)
        y = Log(d)
    }"""
    faults = ("", "y[0, 0] = -3e38", "y[0, 1] = 0", "y[1, 1] = np.inf", "y[1, 1] = np.nan")
    x = np.abs(floats(4, 16)) + 0.5
    x[0, :2] = 0, -1
    np.save(project.root / "x.npy", x)
    for text, precision in ((plain, "fp16"), (quantised, "fp32")):
        models = [wrong(f"m{n}", code, text, 19) for n, code in enumerate(faults)]
        run = project.nngate("check", *models, "--inputs=x.npy", WRONG, f"--precision={precision}")
        assert run.column("status") == ["pass", *["mismatch"] * 4], precision


def test_the_control_smooths_as_nncf_does_for_a_transformer(project, wrong):
    project.settings(
        "[toolchains.smooth]\nkind = 'openvino'\noptions.quantiser.model_type = 'transformer'"
    )
    loud = np.where(np.arange(32) == 0, 200, 1).astype(np.float32)
    np.save(project.root / "x.npy", floats(64, 32) * loud)
    model = wrong("m", "", DENSE, u=PLAIN["u"] / loud[:, None], v=PLAIN["v"])
    result = project.nngate(
        "check", model, "--inputs=x.npy", "--toolchain=smooth", "--precision=int8"
    ).only
    assert result["metrics"]["control_snr_db"] > 30
