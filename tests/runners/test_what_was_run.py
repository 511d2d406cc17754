"""A result says what was really run: the precision, the provider and the device."""

import sys

import numpy as np
import pytest

from kit import TOOLCHAINS, WRONG, command_table

VENDOR = [sys.executable, str(TOOLCHAINS / "vendor.py")]
RUN = [*VENDOR, "run", "{artifact}", "{inputs}", "{outputs}"]
AZURE = "kind = 'onnxruntime'\noptions.provider = 'AzureExecutionProvider'"


def test_weights_that_are_only_stored_in_fp16_are_held_to_fp32(project, wrong):
    head, off = "(float[2,3] x) => (float[2,3] y", "y *= 1.0006"
    bodies = {
        "stored": f"{head}) {{ k = Cast<to=1>(w) y = Mul(x, k) }}",
        "moved": f"{head}) {{ t = Transpose(w) k = Cast<to=1>(t) y = Mul(x, k) }}",
        "beside": f"{head}, float16[3] z) {{ y = Neg(x) z = Mul(w, w) }}",
        "computed": f"{head}) {{ t = Mul(w, w) k = Cast<to=1>(t) y = Mul(x, k) }}",
    }
    models = [wrong(name, off, text, w=np.float16([0.1, 2, 3])) for name, text in bodies.items()]
    sound = wrong("sound", "", bodies["stored"], w=np.float16([0.1, 2, 3]))
    assert project.nngate("check", *models, sound, WRONG).statuses == {
        **dict.fromkeys(("stored", "moved", "beside"), "mismatch"),
        **dict.fromkeys(("computed", "sound"), "pass"),
    }


def test_a_float_run_is_no_pass_in_int8(project):
    copies = [*VENDOR, "compile", "{model}", "{artifact}"]
    project.settings(
        command_table("bare", run=RUN, precisions=["int8"]),
        command_table("copies", convert=copies, run=RUN, precisions=["int8"]),
    )
    run = project.nngate("check", project.model("m"), "--toolchain=bare", "--toolchain=copies")
    assert run.column("status") == ["unsupported"] * 2
    assert "nothing is in int8" in run.on("bare")["detail"]


def test_a_pass_says_if_nothing_shows_its_precision(project, wrong):
    run = ["run", "--case=spec/test_sigmoid", WRONG, "--precision=fp16"]
    silent = project.nngate(*run, env={"SILENT": "1"})
    assert "as exact as in fp32" in silent.only["notes"][0]
    assert "for 1 passes, nothing shows that it computed in that precision" in silent.stdout
    assert project.nngate(*run).only["notes"] == []


@pytest.mark.parametrize("version", ["1.32.0", "1.22.1"])
def test_a_provider_that_takes_no_node_has_passed_nothing(project, version):
    project.settings(f"[toolchains.azure]\n{AZURE}")
    run = project.nngate(
        "check", project.model("m"), *project.data(), f"--toolchain=azure=={version}"
    )
    assert (run.only["status"], run.code) == ("unsupported", 1)
    assert "all ran on the CPU" in run.only["detail"]


def test_a_provider_that_the_build_lacks_is_lost(project):
    project.settings(f"[toolchains.cuda]\n{AZURE.replace('Azure', 'CUDA')}")
    assert (
        project.nngate("check", project.model("m"), *project.data(), "--toolchain=cuda").code == 6
    )


def test_a_session_setting_acts_however_it_is_written(project):
    ways = {
        "one": '"session.disable_cpu_ep_fallback" = 1',
        "true": '"session.disable_cpu_ep_fallback" = true',
        "dotted": "session.disable_cpu_ep_fallback = 1",
    }
    project.settings(
        *(f"[toolchains.{n}]\n{AZURE}\noptions.session_config = {{ {x} }}" for n, x in ways.items())
    )
    toolchains = [f"--toolchain={name}" for name in ways]
    run = project.nngate("check", project.model("m"), *project.data(), *toolchains)
    assert ["explicitly disabled" in detail for detail in run.column("detail")] == [True] * 3


def test_a_device_that_chooses_the_cpu_says_so(project):
    project.settings("[toolchains.auto]\nkind = 'openvino'\noptions.device = 'AUTO:CPU'")
    run = project.nngate("check", project.model("m"), *project.data(), "--toolchain=auto")
    assert (run.only["status"], run.only["cpu_ops"]) == ("pass", ["Negative"])
