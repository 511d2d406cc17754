"""`nngate check` on files that TensorFlow 1.15.5 and 2.22.0 really wrote."""

import json
import os
import shutil
import subprocess

import numpy as np
import pytest

from kit import CHECKOUT, TOOLCHAINS
from nngate.config import tools
from nngate.envs.environment import environment_for

OLD = "--framework=tensorflow==1.15.5"
THREE = ["--toolchain=litert", "--toolchain=openvino", "--toolchain=onnxruntime"]
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tensorflow-files")]


@pytest.fixture(scope="module")
def project(new_workspace):
    workspace = new_workspace()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNGATE_CACHE_DIR", workspace.env["NNGATE_CACHE_DIR"])
        for version in ("1.15.5", "2.22.0"):
            environment = environment_for(tools.reader("tensorflow", workspace.root, version), None)
            script = [environment.python, TOOLCHAINS / "make_tensorflow_files.py"]
            subprocess.run(script, cwd=workspace.root, env=environment.variables(), check=True)
    return workspace


def failures(run):
    assert run.results, run.text
    return [(r["case"], r["toolchain"], r["detail"]) for r in run.results if r["status"] != "pass"]


def test_every_file_of_tensorflow_1_passes(project):
    files = ["frozen.pb", "text.pbtxt", "old.h5", "checkpoint/model.ckpt.meta", "old_saved"]
    run = project.nngate("check", *files, OLD, *THREE)

    assert (failures(run), len(run.results)) == ([], 15)
    assert "FusedBatchNormV3" in run.results[0]["ops"]
    assert set(run.column("reference")) == {"tensorflow==1.15.5"}


@pytest.mark.parametrize(
    ("file", "op", "warning"),
    [
        ("training-branches.pb", "Merge", "Merge, Switch: "),
        ("jpeg.pb", "DecodeJpeg", "DecodeJpeg: "),
        ("checkpoint", "Sub", None),
        ("old_saved", "Sub", None),
        ("new.keras", "Conv2D", "the input "),
    ],
)
def test_inspect_reads_every_kind(project, file, op, warning):
    run = project.nngate("inspect", file, "--json")
    found = json.loads(run.stdout or "{}")
    assert found.get("ops", {}).get(op) == 1, run.text
    assert "SaveV2" not in found["ops"]
    assert found["inputs"]
    assert found["warnings"][0].startswith(warning) if warning else not found["warnings"]


def test_every_file_of_tensorflow_2_passes(project):
    files = ["new.keras", "new_saved", "pair_saved/saved_model.pb", "old_saved", "checkpoint"]
    run = project.nngate("check", *files, "--toolchain=litert", "--toolchain=openvino")
    assert (failures(run), len(run.results)) == ([], 10)


def test_the_format_is_a_setting_and_tensors_keep_their_places_in_each(project):
    formats = {
        "a": ("openvino", "pb"),
        "b": ("openvino", "tflite"),
        "c": ("rknn", "pb"),
        "d": ("rknn", "tflite"),
    }
    project.settings(
        *(
            f"[toolchains.{n}]\nkind = '{k}'\noptions.format = '{f}'"
            for n, (k, f) in formats.items()
        )
    )
    run = project.nngate("check", "pair_saved", *(f"--toolchain={name}" for name in formats))

    assert failures(run) == []
    assert [options["format"] for options in run.column("options")] == ["pb", "tflite"] * 2


def test_a_graph_that_its_framework_cannot_import_is_invalid(project):
    run = project.nngate(
        "check", "frozen.pb", "--framework=tensorflow==1.13.2", "--toolchain=openvino"
    )
    assert (run.only["status"], run.only["stage"], run.code) == ("invalid", "build", 6)
    assert "explicit_paddings" in run.only["detail"]


def test_a_graph_that_runs_and_does_not_convert_is_the_toolchains_failure(project):
    run = project.nngate("check", "training-branches.pb", OLD, "--toolchain=rknn")
    assert "Switch" in run.only["ops"]
    assert (run.only["status"] in ("error", "unsupported"), run.only["stage"]) == (True, "convert")

    refused = project.nngate("check", "det_saved").only
    assert (refused["status"], refused["signature"]["cause"]) == (
        "unsupported",
        "MatrixDeterminant",
    )
    assert refused["versions"]["converter"] == "tensorflow==2.22.0"


def test_the_part_after_decode_jpeg_is_cut_out_and_fed_with_a_picture(project):
    assert "give --inputs" in project.nngate("check", "jpeg.pb", OLD).refusal()
    assert (
        "did you mean 'pixels'"
        in project.nngate("check", "jpeg.pb", OLD, "--input-names=pixel").refusal()
    )

    shutil.copy(CHECKOUT / "fixtures/images/cat.png", project.root)
    cut = ["--input-names=pixels:0", "--output-names=colour,scores", "--inputs=cat.png"]
    run = project.nngate(
        "check", "jpeg.pb", OLD, *cut, "--toolchain=litert", "--toolchain=openvino"
    )
    assert failures(run) == []
    assert "DecodeJpeg" not in run.results[0]["ops"]


def test_a_keras_file_with_code_is_loaded_only_on_trust(project):
    for file in ("code.keras", "code.h5"):
        assert "carries code (a Lambda layer)" in project.nngate("check", file).refusal()
    assert failures(project.nngate("check", "code.keras", "--trust", "--toolchain=openvino")) == []


def test_a_quantised_tflite_is_judged_against_its_exact_result(project):
    project.settings(
        *(
            f"[toolchains.{k}]\nkind = 'litert'\noptions.kernels = '{k}'"
            for k in ("builtin", "reference")
        )
    )
    run = project.nngate(
        "check", "int8.tflite", *(f"--toolchain={t}" for t in ("litert", "builtin", "reference"))
    )

    assert run.column("status") == ["pass", "pass", "pass"]
    assert set(run.column("reference")) == {"the graph's exact result"}
    assert run.results[0]["metrics"]["snr_db"] > 30
    floats = project.nngate("check", "half.tflite", "--toolchain=reference")
    assert floats.only["status"] == "lost"


@pytest.mark.parametrize("name", ["frozen.pb", "new.keras", "int8.tflite"])
def test_a_file_that_is_cut_short_gets_one_line(project, name):
    (project.root / f"cut-{name}").write_bytes((project.root / name).read_bytes()[:700])
    assert f"cut-{name}: " in project.nngate("check", f"cut-{name}").refusal()


def test_fp16_weights_in_a_tflite_are_held_to_fp32_and_the_blame_is_confirmed(project):
    project.settings(f"[toolchains.skewed]\nadapter = '{TOOLCHAINS / 'skewed_litert.py'}'")
    both = ["--toolchain=litert", "--toolchain=skewed"]
    run = project.nngate("check", "half.tflite", "half_saved", *both)

    assert "DEQUANTIZE" in run.results[0]["ops"]
    assert run.column("status") == ["pass", "mismatch"] * 2
    assert "and the optimised kernels" in run.results[1]["reference"]
    assert run.results[3]["reference"].startswith("tensorflow==2.22.0 and openvino")


def test_a_model_that_keeps_state_starts_anew_for_each_sample(project):
    for name in "ab":
        np.save(project.root / f"{name}.npy", np.ones((1, 4), np.float32))
    for data in ([], ["--inputs=a.npy", "--inputs=b.npy"]):
        run = project.nngate("check", "running-total.tflite", *data)
        assert ("ASSIGN_VARIABLE" in run.only["ops"], failures(run)) == (True, [])


def test_tensorflows_files_may_lie_in_a_folder_of_any_name(project):
    folder = project.root / os.fsdecode("[v2] 模型".encode("gbk"))
    for name in ("new_saved", "checkpoint"):
        shutil.copytree(project.root / name, folder / name)
    shutil.copy(project.root / "half.tflite", folder)
    files = [folder / name for name in ("new_saved", "checkpoint", "half.tflite")]
    assert failures(project.nngate("check", *files)) == []
