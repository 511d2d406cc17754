"""rknn-toolkit2's simulator, and the ways in which it fails."""

import shutil

import numpy as np
import pytest

from kit import CHECKOUT, cases

pytestmark = pytest.mark.slow
CUBE = "(float[1,3,3,3] x) => (float[1,3,3,3] y)"


def test_what_only_simulates_is_no_pass_and_the_cpus_share_is_recorded(project):
    project.settings(
        "[toolchains.npu]\nkind = 'rknn'\noptions = { cpu_fallback = 'fail', platform = 'RK3566' }"
    )
    models = [
        project.model("cube", f"{CUBE} {{ y = Relu(x) }}"),
        project.model("tan", f"{CUBE} {{ y = Tan(x) }}"),
        project.model("sin", f"{CUBE} {{ y = Sin(x) }}"),
        project.model("open", "(float[N,8] x) => (float[N,8] y) { y = Relu(x) }"),
        project.model("new", f"{CUBE} {{ y = Relu(x) }}", opset=20),
    ]
    run = project.nngate("check", *models, "--toolchain=rknn", "--toolchain=npu")

    found = [(r["status"], r["signature"]["cause"], r["cpu_ops"]) for r in run.results]
    assert found[0:6:2] == [("pass", "", []), ("unsupported", "Tan", None), ("pass", "", ["Sin"])]
    assert found[5] == ("unsupported", "Sin", ["Sin"])
    assert (found[6][0], found[8][:2]) == ("pass", ("unsupported", "opset 20"))
    assert [o["platform"] for o in run.column("options")[:2]] == ["rk3588", "RK3566"]

    artifact = run.folder / run.results[5]["evidence"] / "artifact.rknn"
    data = project.data({"x": np.ones((1, 3, 3, 3), np.float32)})
    compiled = project.nngate("check", artifact, *data, "--toolchain=rknn")
    assert (compiled.only["status"], compiled.code) == ("lost", 6)
    assert "needs a board" in compiled.only["detail"]


def test_the_run_goes_on_through_native_crashes_and_matches_the_baseline(project):
    selection = cases("add_uint8", "batchnorm_example", "clip", "col2im", "relu")
    run = project.nngate("run", "--toolchain=rknn", "--strict", "--no-backtrace", *selection)

    assert run.column("signal") == ["SIGABRT", "SIGSEGV", None, "SIGFPE", None]
    assert (run.column("verdict"), run.code) == (["known"] * 4 + ["ok"], 0)


def test_mean_and_scale_are_built_in_by_the_converter(project):
    shutil.copytree(CHECKOUT / "fixtures/images", project.root / "photos")
    model = project.model("m", "(float[1,3,8,8] x) => (float[1,3,8,8] y) { y = Tanh(x) }")
    how = ["--inputs=photos", "--mean=90,110,130", "--scale=50,60,70", "--preprocess=converter"]
    run = project.nngate(
        "check", model, *how, "--toolchain=rknn", "--precision=fp16", "--precision=int8"
    )
    assert run.column("status") == ["pass", "pass"]
