"""The built-in adapters against the real packages, with bugs that those really have."""

import numpy as np
import pytest

from kit import FAULTY, cases

PAD_THEN_POOL = """(float[1,2,3,3] x) => (float[1,2,4,4] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
    padded = Pad(x, pads)
    y = MaxPool<kernel_shape=[2,2]>(padded)
}"""


def test_an_old_onnxruntime_fuses_away_the_zeros_of_a_pad_unless_told_not_to(project):
    project.settings("[toolchains.plain]\nkind = 'onnxruntime'\noptions.optimization = 'none'")
    versions = ["onnxruntime==1.22.1", "plain==1.22.1", "onnxruntime==1.32.0"]
    model = project.model("pool", PAD_THEN_POOL)
    run = project.nngate("check", model, *(f"--toolchain={version}" for version in versions))

    assert run.column("toolchain") == versions
    assert run.column("status") == ["mismatch", "pass", "pass"]


def test_an_old_onnxruntime_dies_of_the_smallest_integer_modulo_minus_one(project):
    model = project.model("mod", "(int64[1] a, int64[1] b) => (int64[1] y) { y = Mod(a, b) }")
    data = project.data({"a": [-(2**63)], "b": [-1]}, {"y": [0]})
    versions = ["--toolchain=onnxruntime==1.22.1", "--toolchain=onnxruntime", "--no-backtrace"]
    old, new = project.nngate("check", model, *data, *versions).results

    assert (old["status"], old["stage"], old["signal"]) == ("crash", "run", "SIGFPE")
    assert new["status"] == "pass"


def test_openvino_crashes_are_recorded_and_the_run_goes_on(project):
    selection = cases("constant_pad_negative_pads", "groupedmatmul_zero_tokens_expanded", "relu")
    run = project.nngate("run", "--toolchain=openvino", "--no-backtrace", *selection)

    assert run.column("status") == ["crash", "crash", "pass"]
    assert run.column("signal")[1] == "SIGFPE"


@pytest.mark.slow
def test_openvino_computes_resnet50_in_real_fp32(project):
    run = project.nngate("run", "--case=models/resnet50/64", "--toolchain=openvino", "--strict")
    assert run.code == 0
    assert run.only["metrics"]["tolerance_used"] < 0.2


def test_a_provider_device_or_library_that_is_missing_is_the_labs_fault(project):
    project.settings(
        "[toolchains.a]\nkind = 'onnxruntime'\noptions.provider = 'CUDAExecutionProvider'",
        "[toolchains.b]\nkind = 'onnxruntime'\noptions.custom_ops = 'ops.so'",
        "[toolchains.c]\nkind = 'openvino'\noptions.device = 'NPU'",
        "[toolchains.d]\nkind = 'openvino'\noptions.custom_ops = ['ops.so']",
    )
    run = project.nngate(
        "check", project.model("m"), *project.data(), *(f"--toolchain={n}" for n in "abcd")
    )

    assert (run.column("status"), run.code) == (["lost"] * 4, 6)
    library = str(project.root / "ops.so")
    for words, detail in zip(("CUDA", library, "NPU", library), run.column("detail"), strict=True):
        assert words in detail


def test_every_kind_of_value_reaches_onnxruntime_and_is_judged(project):
    selection = cases(
        "sequence_insert_at_back",
        "identity_opt",
        "string_concat_utf8",
        "cast_FLOAT_to_BFLOAT16",
        "cast_FLOAT8E5M2_to_FLOAT",
        "cast_INT4_to_INT8",
        "cast_FLOAT_to_UINT2",
        "training_dropout_mask",
    )
    run = project.nngate("run", *selection)
    assert run.column("status") == ["pass"] * 8


def test_random_and_tiny_values_can_still_be_wrong(project):
    project.settings(FAULTY)
    faults = {
        "abs": "shift=1e-6",
        "training_dropout": "shift=0.25",
        "sce_small_loss_float16_sum": "shift=1e-6",
    }
    run = project.faulty(*cases(*faults), faults=faults)
    assert run.column("status") == ["pass", "mismatch", "mismatch"]


def test_an_adapter_comes_from_another_packages_entry_point(project):
    project.write("site/acme/__init__.py", "raise RuntimeError('vendor code ran on the host')")
    project.write("site/acme-1.dist-info/METADATA", "Name: acme\nVersion: 1\n")
    project.write(
        "site/acme-1.dist-info/entry_points.txt", "[nngate.toolchains]\nacme = acme.gate\n"
    )
    project.write(
        "site/acme/gate.py",
        """
        from nngate.worker.adapter import Toolchain

        FACTS = {"formats": "onnx"}

        class Adapter(Toolchain):
            def describe(self):
                return {"version": "5"}

            def run(self, loaded, inputs, job):
                return [-inputs["x"]]
        """,
    )
    data = project.data({"x": np.ones((2, 3))}, {"y": -np.ones((2, 3))})
    run = project.nngate(
        "check", project.model("m"), *data, "--toolchain=acme", env={"PYTHONPATH": "site"}
    )
    assert (run.only["toolchain"], run.code) == ("acme==5", 0)
    assert "x was converted from float64 to float32" in run.stdout
