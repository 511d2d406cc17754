"""The real RKNN compiler, and a stand-in for its runtime behind a real sshd."""

import shutil

import numpy as np
import pytest

from kit import CHECKOUT
from sshd import SSHD, serving

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="no sshd")]
PICTURE = "(float[1,3,4,6] x)"
RELU = f"{PICTURE} => (float[1,3,4,6] y) {{ y = Relu(x) }}"
X = np.random.default_rng(0).integers(-9, 9, (1, 3, 4, 6)).astype(np.float32)


@pytest.fixture
def board(project, tmp_path):
    """Makes the table of a target that has the wheel 2.5.0."""
    metadata = "Metadata-Version: 2.1\nName: rknn-toolkit-lite2\nVersion: 2.5.0\n"
    project.write("site/rknn_toolkit_lite2-2.5.0.dist-info/METADATA", metadata)

    def table(name, library="2.5.0", computes="np.maximum(x, 0)", fault=""):
        said = f"librknnrt version: {library} (429f97ae6b@2025-04-09T09:09:27)"
        env = {
            "PYTHONPATH": f"{project.root / 'site'}:{CHECKOUT / 'tests/stand_ins'}",
            "LIBRKNNRT": project.write(f"libraries/{name}.so", said),
            "NPU_COMPUTES": computes,
            "NPU_FAULT": fault,
        }
        return sshd.table(project, name) + "".join(f"env.{k} = '{v}'\n" for k, v in env.items())

    with serving(tmp_path) as sshd:
        yield table


def check(project, model, *more):
    return project.nngate("check", model, "--toolchain=rknn", "--no-backtrace", *more)


def test_what_the_runtime_only_logs_gets_its_status(project, board):
    faults = ("sound", "operator", "memory", "type", "submit")
    project.settings(*(board(name, fault=name) for name in faults))
    run = check(project, project.model("m", RELU), *(f"--target={name}" for name in faults))

    assert run.column("status") == ["pass", "unsupported", "oom", "unsupported", "lost"], run.text
    assert run.results[1]["signature"]["cause"] == "Einsum"
    assert "failed to submit" in run.results[4]["detail"]  # The canary fails too.


def test_the_library_that_was_loaded_is_named_and_an_old_one_breaks_the_bring_up(project, board):
    project.settings(board("old", library="1.4.0"))
    run = check(project, project.model("m", RELU), "--target=old")
    doctor = project.nngate("doctor", "--target=old", "--toolchain=rknn")

    told = {name: run.only["versions"][name] for name in ("runtime", "wheel", "driver")}
    assert told == {"runtime": "1.4.0", "wheel": "2.5.0", "driver": "0.9.8"}
    assert run.only["device"] == "NPU"
    assert "its runtime 1.4.0 is older than rknn 2.5.0" in doctor.text


def test_integers_that_come_as_floats_are_cast_back_only_if_they_are_whole(project, board):
    text = f"{PICTURE} => (int64[1,1,4,6] y) {{ r = Relu(x) y = ArgMax<axis=1>(r) }}"
    right = "np.maximum(x, 0).argmax(1)[:, None]"
    project.settings(board("right", computes=right), board("off", computes=f"{right} + 0.25"))
    run = check(project, project.model("m", text), "--target=right", "--target=off")

    assert run.column("status") == ["pass", "mismatch"], run.text


def test_a_users_rknn_takes_either_layout_and_the_runtime_transposes_nothing(project, board):
    project.settings(board("wrong", computes="x"), board("sound"))
    failed = check(project, project.model("m", RELU), "--target=wrong")
    evidence = failed.folder / failed.only["evidence"]
    assert "need NHWC" not in (evidence / "worker.log").read_text()
    shutil.copy(evidence / "artifact.rknn", project.root)

    for layout, x in (("NCHW", X), ("NHWC", X.transpose(0, 2, 3, 1))):
        data = project.data({"x": x}, {"y": np.maximum(X, 0)})
        run = check(project, "artifact.rknn", *data, "--target=sound")
        assert run.only["status"] == "pass", run.text
        assert any(f"is taken to be {layout}" in note for note in run.only["notes"])

    project.settings(board("sound"), "[toolchains.rknn]\noptions.layout = 'nchw'")
    assert check(project, "artifact.rknn", *data, "--target=sound").only["status"] == "mismatch"


def test_a_model_that_leaves_the_npu_idle_is_no_pass_of_the_npu(project, board):
    project.settings(board("sound", computes="np.sin(x)"))
    pictures = project.model("pictures", RELU.replace("Relu", "Sin"))
    rows = project.model("rows", "(float[5,6] x) => (float[5,6] y) { y = Sin(x) }")
    run = check(project, pictures, rows, "--target=sound")

    found = [(result["status"], result["signature"]["cause"]) for result in run.results]
    assert found == [("unsupported", "all")] * 2, run.text


def test_open_dimensions_are_built_for_one_shape_and_the_result_says_so(project):
    model = project.model("m", "(float[N,8] x) => (float[N,8] y) { y = Relu(x) }")
    one = check(project, model, "--shape=x=3,8")
    several = check(project, model, "--shape=x=3,8", "--shape=x=4,8")

    assert "RKNN refuses open dimensions" in one.only["notes"][0]
    assert (one.only["status"], several.only["status"]) == ("pass", "unsupported")


def test_a_build_that_overflows_a_register_is_no_pass_unless_the_board_is_right(project, board):
    pool = "y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x)"
    model = project.model("wide", f"(float[1,8,2,9000] x) => (float[1,8,1,4500] y) {{ {pool} }}")
    right = "x.reshape(1, 8, 1, 2, 4500, 2).max((3, 5))"
    project.settings(board("sound", computes=right), board("zeros", computes=f"0 * {right}"))
    run = check(project, model, "--target=sim", "--target=sound", "--target=zeros")

    assert run.column("status") == ["error", "pass", "mismatch"], run.text
    assert "REGTASK" in run.results[0]["detail"]
    assert all("the build logged: REGTASK" in " ".join(notes) for notes in run.column("notes")[1:])
