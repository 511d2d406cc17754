"""The emulated aarch64 board, with dropbear and adbd, and each fault caused for real."""

import json
import shutil

import numpy as np
import pytest

from kit import TOOLCHAINS, cases, command_table

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("qemu-system-aarch64") and shutil.which("adb")), reason="no QEMU or adb"
    ),
]
HAZARD = f"[toolchains.hazard]\nadapter = {json.dumps(str(TOOLCHAINS / 'hazard.py'))}"


def harm(project, link, *harms, timeout=120):
    """A sound model follows each harm. The results come back by harm."""
    project.settings(
        HAZARD,
        f"[targets.board]\nkind = 'emulated'\nlink = '{link}'\nmemory = '400M'\n"
        "patience = 12\nboot_timeout = 40",
    )
    models = [project.model(name) for h in harms for name in (f"harm-{h}-end", f"after-{h}")]
    flags = [
        "--toolchain=hazard",
        "--target=board",
        f"--timeout={timeout}",
    ]
    run = project.nngate("check", *models, *project.data(), *flags, "--no-backtrace")
    assert not project.survivors()
    return run, {h: run[f"harm-{h}-end"] for h in harms}, [run[f"after-{h}"] for h in harms]


def kernel_log(run, result):
    return (run.folder / result["evidence"] / "kernel.log").read_text()


def test_cases_and_a_model_meet_the_hosts_goldens_over_ssh_and_adb(project):
    chosen = [*cases("relu"), "--case=ops/Conv/3x3", "--case=models/yolov5n/64"]
    run = project.nngate(
        "run", *chosen, "--target=sim", "--target=emulated", "--target=emulated-adb"
    )

    assert run.column("status") == ["pass"] * 9, run.text
    assert sorted(run.column("target")) == ["emulated"] * 3 + ["emulated-adb"] * 3 + ["sim"] * 3
    assert all(r["versions"]["runtime"] for r in run.results if r["target"] != "sim")
    assert "simulator against board: 6 of 6 pass in both" in run.text
    assert "aarch64" in json.dumps(run.about)
    assert (run.code, project.survivors()) == (0, [])


def test_each_fault_over_ssh_has_its_status_and_spares_the_next_case(project):
    harms = ("segv", "hog", "drop-once", "drop-always", "reboot", "panic")
    run, found, after = harm(project, "ssh", *harms)

    assert {name: result["status"] for name, result in found.items()} == {
        "segv": "crash",
        "hog": "oom",
        "drop-once": "pass",
        "drop-always": "lost",
        "reboot": "crash",
        "panic": "crash",
    }, run.text
    assert [result["status"] for result in after] == ["pass"] * len(harms), run.text
    assert "SIGSEGV" in found["segv"]["detail"]
    assert "Killed process" in kernel_log(run, found["hog"])
    assert "while the board stayed up" in found["drop-always"]["detail"]
    assert "rebooted" in found["reboot"]["detail"]
    assert "Kernel panic" in kernel_log(run, found["panic"])


def test_a_hang_is_ended_and_spares_the_next_case(project):
    run, found, after = harm(project, "ssh", "hang", timeout=8)

    assert (found["hang"]["status"], after[0]["status"]) == ("timeout", "pass"), run.text


def test_faults_over_adb_and_a_board_that_stays_dead(project):
    run, found, after = harm(project, "adb", "segv", "drop-once", "fill", "freeze", "poweroff")

    assert [r["status"] for r in found.values()] == ["crash", "pass", "lost", "timeout", "lost"], (
        run.text
    )
    assert [r["status"] for r in after] == ["pass"] * 4 + ["lost"], run.text
    assert "is full" in found["fill"]["detail"]
    assert "froze" in found["freeze"]["detail"]
    assert "out of use" in after[-1]["detail"]
    assert run.code == 1


def test_a_command_with_its_own_files_needs_no_python(project):
    """On a board whose Python is not to be found, the answer is pushed with the script."""
    project.write("bin/run it.sh", '#!/bin/sh\ncp "$(dirname "$0")/y.npy" "$1/0.npy"\n').chmod(
        0o755
    )
    data = project.data()
    with np.load(project.root / "out.npz") as expected:
        np.save(project.root / "bin/y.npy", expected["y"])
    project.settings(
        command_table(
            "shell", run=["bin/run it.sh", "{outputs}"], files=["bin"], version=["uname", "-m"]
        ),
        "[targets.phone]\nkind = 'emulated'\nlink = 'adb'\npython = 'no-python'",
    )
    flags = ["--toolchain=shell", "--toolchain=onnxruntime", "--target=phone"]
    run = project.nngate("check", project.model("m"), *data, *flags)

    assert run.on("shell")["status"] == "pass", run.text
    assert run.on("shell")["versions"]["runtime"] == "aarch64"
    assert run.on("onnxruntime")["status"] == "lost"
    assert "no-python" in run.on("onnxruntime")["detail"]


def test_rockchips_runtime_without_an_npu_is_lost_and_says_so(project):
    project.settings("[targets.rock]\nkind = 'emulated'\ninstall = 'rknn-toolkit-lite2==2.5.0'")
    run = project.nngate("run", *cases("relu", "abs"), "--toolchain=rknn", "--target=rock")

    assert run.column("status") == ["lost", "lost"], run.text
    assert all("NPU" in detail for detail in run.column("detail"))
    assert run.code == 6
