import math

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from nngate.cases.built import Model, Range, Trial
from nngate.config.tolerance import Tolerance
from nngate.judge.bounds import TABLE, bounds_for
from nngate.judge.compare import compare
from nngate.judge.verdict import settle
from nngate.results import Outcome, Stage, Status
from nngate.worker.values import as_value

NAN, INF = float("nan"), float("inf")


def of(dtype):
    return lambda *values: as_value(np.array(values, dtype))


f32, i64, f8, i4, text = map(
    of, (np.float32, np.int64, ml_dtypes.float8_e4m3fn, ml_dtypes.int4, str)
)


def trial_of(*types, quantised=False, deep=False):
    facts = {"path": "", "format": "onnx", "inputs": [], "outputs": [], "ops": [], "types": types}
    return Trial(Model.from_info({**facts, "quantised": quantised}), (), deep=deep)


def judge(want, got, rule=None):
    return compare({"y": want}, [got], TABLE["fp32"], {"y": rule})


@pytest.mark.parametrize(
    ("want", "got"),
    [
        (f32(1, 100, 0), f32(1.00005, 100.005, 1e-6)),
        (f32(NAN, INF, -INF, 0.0), f32(NAN, INF, -INF, -0.0)),
        (f32(500, 600, 700, 0), f32(500, 600, 700, 1e-3)),
        (np.array(2, np.float32), np.array(2, np.float32)),
        (f32(), f32()),
        (f8(NAN, 0.0, 2), f8(NAN, -0.0, 2)),
        (text("a", "深度"), text("a", "深度")),
        ([f32(1), None, [i64(2)]], [f32(1), None, [i64(2)]]),
    ],
)
def test_right_answers_pass(want, got):
    assert judge(want, got).status is Status.PASS


@pytest.mark.parametrize(
    ("want", "got", "words"),
    [
        (f32(1, 1), f32(1), "has shape [1], expected shape [2]"),
        (f32(1), np.array(1, np.float32), "has shape [], expected shape [1]"),
        (f32(), np.zeros((0, 2), np.float32), "has shape [0,2]"),
        (f32(1), of(np.float64)(1), "has type float64, expected type float32"),
        (f8(1), of(np.uint8)(56), "has type uint8"),
        (f32(1), None, "has no value"),
        (None, f32(1), "expected no value"),
        ([f32(1), f32(2)], [f32(1)], "has a sequence of 1"),
        ([f32(1), f32(2)], [f32(1), f32(3)], "output y[1], 1 of 1"),
        (f32(1, 2), f32(1, 2.001), "1 of 2 values"),
        (f32(1, 2), f32(NAN, 2), "1 of 2 values"),
        (f32(NAN, 2), f32(2, NAN), "2 of 2 values"),
        (f32(INF), f32(-INF), "1 of 1"),
        (f32(INF), f32(3.4e38), "1 of 1"),
        (f32(1e-9, 2e-9), f32(0, 0), "2 of 2"),
        (f32(-1e9, -1e9, -1e9, 1, 2), f32(-1e9, -1e9, -1e9, 1, 2.01), "1 of 5"),
        (of(np.float64)(1e308), of(np.float64)(-1e308), "1 of 1"),
        (i64(2**62), i64(2**62 + 1), "1 of 1"),
        (np.array(-(2**63)), np.array(2**63 - 1), "1 of 1"),
        (of(bool)(True), of(bool)(False), "1 of 1"),
        (i4(-8, 7), i4(7, 7), "1 of 2"),
        (f8(1), f8(1.125), "1 of 1"),
        (of(np.complex64)(1 + 1j), of(np.complex64)(1 - 1j), "1 of 2"),
        (text("a"), text("A"), "1 of 1"),
    ],
)
def test_wrong_answers_are_mismatches(want, got, words):
    outcome = judge(want, got)
    assert (outcome.status, outcome.stage) == (Status.MISMATCH, Stage.COMPARE)
    assert words in outcome.detail
    assert np.isfinite(list(outcome.metrics.values())).all()


@pytest.mark.parametrize("count", [0, 2])
def test_the_count_of_outputs_comes_first(count):
    assert (
        compare({"y": f32(1)}, [f32(1)] * count, TABLE["fp32"]).detail
        == f"{count} outputs, expected 1"
    )


def test_a_mismatch_names_its_worst_value_and_a_tolerance_that_would_pass():
    want, got = f32([0, 1], [1, 0]), f32([0.25, 1], [-1, 0])
    outcome = judge(want, got)

    assert outcome.notes[0].startswith(
        "worst at [1,0]: got -1, expected 1; allowed: 0.0001 + 1e-04"
    )
    (fault,) = outcome.signature.outputs
    assert (fault.wrong, fault.worst, fault.total) == (2, 2, 2.25)
    atol = float(outcome.notes[0].split("atol=")[1].split()[0])
    loose = bounds_for("fp32", trial_of(), [Tolerance(atol=atol, reason="a test")])
    assert compare({"y": want}, [got], loose).status is Status.PASS
    assert compare({"y": i64(1)}, [i64(2)], loose).status is Status.MISMATCH


@pytest.mark.parametrize(
    ("values", "got", "status"),
    [
        ("any", f32(0, 0.3, 1), "pass"),
        ("any", f32(0, 0.3, 1.01), "mismatch"),
        ("any", f32(0, NAN, 1), "mismatch"),
        ("any", f32(0, 1), "mismatch"),
        ("ends", f32(1, 0, 0), "pass"),
        ("ends", f32(0, 0.3, 1), "mismatch"),
    ],
)
def test_random_outputs_are_judged_by_shape_type_and_range(values, got, status):
    assert judge(f32(1, 1, 1), got, Range(np.array(0.0), np.array(1.0), values)).status == status


def test_tolerance_follows_the_coarser_of_the_run_and_the_model():
    assert bounds_for("fp32", trial_of("float32", "float64", "int8")) == TABLE["fp32"]
    assert bounds_for("fp32", trial_of("float32", "float16")) == TABLE["fp16"]
    assert bounds_for("fp16", trial_of("float32")) == TABLE["fp16"]
    assert bounds_for("fp16", trial_of("bfloat16")) == TABLE["bf16"]
    assert bounds_for("fp32", trial_of(quantised=True, deep=True)) == TABLE["int8"]


def test_a_quantised_op_is_judged_in_steps():
    bounds, want = bounds_for("int8", trial_of()), f32(-55, 0, 200)  # One step is 1.
    near, far = (compare({"y": want}, [want + f32(0, n, 0)], bounds) for n in (24, 25))

    assert (near.status, near.metrics["steps"]) == (Status.PASS, 24)
    assert far.status is Status.MISMATCH


WAVE = np.sin(np.arange(1000, dtype=np.float32))


@pytest.mark.parametrize(
    ("want", "got", "status", "snr"),
    [
        (WAVE, WAVE * np.float32(1.1), "pass", 20),
        (WAVE, WAVE, "pass", 60),
        (WAVE, WAVE * np.float32(1.5), "mismatch", 6),
        (WAVE, WAVE * 0, "mismatch", 0),
        (WAVE + 100, WAVE * 0 + 100, "mismatch", 0),
        (WAVE * 0, WAVE, "mismatch", -60),
        (WAVE, np.where(np.arange(1000) == 7, np.float32(NAN), WAVE), "mismatch", None),
    ],
)
def test_a_quantised_model_is_judged_by_its_noise(want, got, status, snr):
    outcome = compare({"y": want}, [got], bounds_for("int8", trial_of(deep=True)))
    assert (outcome.status, outcome.signature.snr_db) == (status, pytest.approx(snr, abs=0.1))


@pytest.mark.parametrize(
    ("first", "second", "status", "verdict"),
    [
        ("error", "pass", "error", "flaky"),
        ("crash", "unsupported", "crash", "flaky"),
        ("error", "mismatch", "mismatch", "new"),
        ("timeout", "error", "error", "new"),
        ("error", "lost", "error", "new"),
    ],
)
def test_two_failures_never_add_up_to_a_pass(first, second, status, verdict):
    outcome, found = settle(
        Outcome(Status(first), Stage.RUN), Outcome(Status(second), Stage.RUN), None
    )
    assert (outcome.status, found) == (status, verdict)


floats = hnp.arrays(
    np.float32, hnp.array_shapes(min_dims=0, max_dims=3), elements={"allow_nan": True}
)


@given(hnp.arrays(hnp.scalar_dtypes().filter(lambda t: t.kind in "biufc" and t.isnative), (2, 3)))
def test_any_tensor_equals_itself_in_every_precision(x):
    for bounds in TABLE.values():
        assert compare({"y": x}, [x.copy()], bounds).status is Status.PASS


@given(floats, st.data())
def test_one_value_that_is_far_off_or_no_number_is_always_seen(x, data):
    place = data.draw(st.integers(0, x.size - 1))
    right, got = float(x.flat[place]), x.copy()
    far = -math.copysign(max(abs(right), 100), right)
    got.flat[place] = (
        data.draw(st.sampled_from([far, np.nan, -np.inf])) if math.isfinite(right) else 0
    )
    for precision in ("fp32", "fp16"):
        outcome = compare({"y": x}, [got], TABLE[precision])
        assert (outcome.status, outcome.signature.outputs[0].wrong) == (Status.MISMATCH, 1)
        assert all(map(math.isfinite, outcome.metrics.values()))


@given(floats)
def test_the_next_float_passes_and_another_shape_or_type_never_does(x):
    with np.errstate(all="ignore"):
        nearly = np.where(np.isfinite(x) & (abs(x) > 1e-30), np.nextafter(x, np.float32(0)), x)
        others = x[None], x.astype(np.float64)
    assert compare({"y": x}, [nearly], TABLE["fp32"]).status is Status.PASS
    for other in others:
        assert compare({"y": x}, [other], TABLE["int8"]).status is Status.MISMATCH
