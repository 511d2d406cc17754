"""The variations that are derived from op cases."""

import pytest

from kit import WRONG

MINE = """
    from nngate import op
    from nngate.data import const, integers, normal

    op("Sub", "mine", normal(3, 7), const(normal(7)), swept=True)
    op("Neg", "mine", integers(-5, 5, 2, 4, dtype="int8"), swept=True)
    op("ReduceMax", "mine", normal(3, 7), axes=[1], swept=True)
    op("MaxPool", "mine", normal(1, 2, 5, 6), kernel_shape=[2, 2], swept=True)
"""


def variations(run, operator):
    own = (case for case in run.column("case") if case.startswith(f"ops/{operator}/"))
    return {case.partition("+swept+")[2] for case in own}


@pytest.mark.slow
def test_a_case_is_varied_in_each_way_that_has_a_result(project):
    project.write("fixtures/mine.py", MINE)
    run = project.nngate("run", "--tier=full", "--case=ops/*/mine+swept+*")
    assert (run.code, set(run.column("status"))) == (0, {"pass"}), run.text
    assert all(" and " in reference for reference in run.column("reference"))
    assert variations(run, "Sub") == {
        *("constant0", "input1", "empty0-axis0", "empty0-axis1", "rank0", "rank1"),
        *("values-plain", "values-large", "values-not-finite"),
    }
    # The specification does not say what -(-128) is in int8, or the largest of NaN and a number.
    assert {"values-highest", "values-lowest"} & variations(run, "Neg") == {"values-highest"}
    assert {"values-large", "values-not-finite"} & variations(run, "ReduceMax") == {"values-large"}
    assert {"kernel_shape-whole", "strides-beyond", "pads-widest"} <= variations(run, "MaxPool")


@pytest.mark.slow
def test_a_variation_is_run_by_its_id_and_listed_in_a_baseline(project, wrong):
    case, fault = "ops/Relu/1x9x4x5+swept+rank0", {"WRONG": "y = y + (y.ndim == 0)"}
    chosen = ["run", "--case=ops/Relu/1x9x4x5", f"--case={case}", WRONG]
    first = project.nngate(*chosen, env=fault)
    assert (first.code, first[case]["status"], len(first.results)) == (1, "mismatch", 2)
    assert project.nngate("accept", "nngate-results", "--reason=planted").code == 0
    assert project.nngate(*chosen, env=fault)[case]["verdict"] == "known"
    smoke = project.nngate("run", "ops", "--op=Relu", WRONG, env=fault)
    assert (smoke.code, "do not exist" in smoke.text) == (0, False)
    assert not any("+swept" in each for each in smoke.column("case"))


@pytest.mark.slow
def test_memory_that_a_kernel_leaves_unwritten_shows_at_once_and_in_the_script(project):
    case, old = "ops/MatMul/tokens+swept+empty0-axis2", "--toolchain=onnxruntime==1.19.2"
    run = project.nngate("run", f"--case={case}", old, "--toolchain=onnxruntime==1.32.0")
    assert run.on("onnxruntime==1.19.2")["attempts"] == ["mismatch", "mismatch"]
    assert run.on("onnxruntime==1.32.0")["status"] == "pass"
    assert project.nngate("reduce", case, old, "--out=bug").code == 0
    (python,) = project.cache.glob("envs/onnxruntime-1.19.2-*/bin/python")
    assert project.finish(project.start("bug/repro.py", program=[python])).code == 1


def test_a_swept_case_without_a_variation_is_named(project):
    project.write(
        "fixtures/mine.py",
        "from nngate import op, data\nop('Relu', 'mine', data.normal(400, 400), swept=True)",
    )
    assert project.nngate("golden", "record", "--case=ops/Relu/mine").code == 0
    run = project.nngate("run", "--tier=full", "--case=ops/Relu/mine*")
    assert set(run.column("case")) == {"ops/Relu/mine"}
    assert "ops/Relu/mine+swept, which gives no case in onnx==" in run.text


def test_only_onnx_is_swept(project):
    project.write(
        "fixtures/mine.py",
        "from nngate import op, tf_ops, data\nop(tf_ops.tanh, 'mine', data.normal(3), swept=True)",
    )
    assert "only an operator of ONNX" in project.nngate("list", "--case=*/mine").refusal()
