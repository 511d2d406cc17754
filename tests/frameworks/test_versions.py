"""The graph builder's cases, through real TensorFlow releases and every toolchain."""

import numpy as np
import pytest

pytestmark = pytest.mark.slow
PATTERN = "patterns/Conv-BatchNorm-Relu/3x3"
TWO_BY_TWO = """
    from nngate import model

    @model("two")
    def two(g):
        z, a = g.image("z", 12), g.image("a", 12)
        both = g.add(g.conv(z, 3, 3, bias=True), g.conv(a, 3, 1))
        pooled = g.max_pool(g.conv(both, 3, 4, stride=2), 3, stride=2)
        g.output("vector", g.dense(g.global_average_pool(both), 6))
        g.output("cube", pooled)
"""


def test_the_compatibility_table_shows_what_each_release_emits(project):
    frameworks = [f"--framework=tensorflow=={v}" for v in ("1.13.2", "1.15.5", "2.22.0")]
    toolchains = [f"--toolchain={name}" for name in ("litert", "openvino", "rknn", "onnxruntime")]
    run = project.nngate(
        "run", f"--case={PATTERN}", *frameworks, "--framework=onnx==1.14.1", *toolchains
    )

    assert (run.column("status"), run.code) == (["pass"] * 15, 0)
    norms = {r["framework"]: [op for op in r["ops"] if "Batch" in op] for r in run.results}
    assert norms == {
        "tensorflow==1.13.2": ["FusedBatchNorm"],
        "tensorflow==1.15.5": ["FusedBatchNormV3"],
        "tensorflow==2.22.0": [],
        "onnx==1.14.1": ["BatchNormalization"],
    }
    rows = [line.split() for line in run.stdout.splitlines()]
    assert ["onnx==1.14.1", "-", "pass", "pass", "pass"] in rows
    assert ["tensorflow==1.13.2", "pass", "pass", "pass", "pass"] in rows
    assert run.stdout.count("onnx and litert have no format in common") == 1


def test_layouts_names_and_order_hold_with_several_inputs_and_outputs(project):
    project.write("fixtures/two.py", TWO_BY_TWO)
    project.nngate("golden", "record", "--case=models/two")
    frameworks = [f"--framework={f}" for f in ("onnx", "tensorflow==1.15.5", "tensorflow")]
    toolchains = [f"--toolchain={name}" for name in ("litert", "openvino", "rknn")]
    run = project.nngate(
        "run", "--case=models/two", *frameworks, *toolchains, "--precision=fp16", "--precision=int8"
    )

    assert [(r["id"], r["detail"]) for r in run.results if r["status"] != "pass"] == []
    assert len(run.results) == 16


def test_a_converter_without_a_precision_refuses_rather_than_writes_fp32(project):
    project.settings("[toolchains.litert]\noptions = { converter = '1.13.2', format = 'pb' }")
    frameworks = ["--framework=tensorflow==1.13.2", "--framework=tensorflow==1.15.5"]
    run = project.nngate(
        "run",
        f"--case={PATTERN}",
        "--toolchain=litert",
        *frameworks,
        "--precision=fp32",
        "--precision=int8",
    )

    assert run.column("status") == ["pass", "unsupported", "unsupported", "unsupported"]
    assert run.results[1]["signature"]["cause"] == "int8"
    assert run.results[2]["signature"]["cause"] == "Conv2D"


@pytest.mark.parametrize("toolchain", ["litert", "openvino", "rknn"])
def test_the_artifact_really_is_in_the_precision_asked_for(project, toolchain):
    """By its size: 65,536 weights take two bytes each in fp16, and one in int8."""
    project.write(
        "fixtures/wide.py",
        """
        from nngate import Tolerance, model

        @model("wide", tolerances=[Tolerance(rtol=0, atol=0, reason="to keep the evidence")])
        def wide(g):
            g.output("y", g.conv(g.relu(g.conv(g.image("x", 4), 256, 1)), 256, 1))
        """,
    )
    project.nngate("golden", "record", "--case=models/wide")
    run = project.nngate(
        "run",
        "--case=models/wide",
        f"--toolchain={toolchain}",
        "--precision=fp16",
        "--precision=int8",
    )

    files = [(run.folder / folder).glob("artifact*") for folder in run.column("evidence")]
    half, quarter = (max(file.stat().st_size for file in each) / 65536 for each in files)
    assert (np.floor(half), np.floor(quarter)) == (2, 1)
    errors = [metrics["max_abs_error"] for metrics in run.column("metrics")]
    assert 1e-5 < errors[0] < errors[1] / 4
