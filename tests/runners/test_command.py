"""Toolchains that are a command line."""

import shutil
import subprocess
import sys

import pytest

from kit import TOOLCHAINS, cases, command_table

VENDOR = [sys.executable, str(TOOLCHAINS / "vendor.py")]
RUN = [*VENDOR, "run", "{artifact}", "{inputs}", "{outputs}"]


def sh(script):
    return ["sh", "-c", script, "sh", "{inputs}", "{outputs}"]


def test_a_right_command_passes_with_npy_and_with_raw_files(project):
    project.settings(
        command_table("npy", convert=[*VENDOR, "compile", "{model}", "{artifact}"], run=RUN),
        command_table("raw", run=[*RUN, "--raw"], tensors="raw"),
    )
    text = "(float[2] b, float[2] a) => (float[2] z, float[2] y) { z = Sub(a, b) y = Div(a, b) }"
    run = project.nngate(
        "check", project.model("a b;$(x)", text), "--toolchain=npy", "--toolchain=RAW"
    )

    assert [(r["toolchain"], r["status"]) for r in run.results] == [
        ("npy", "pass"),
        ("raw", "pass"),
    ]
    assert run.code == 0


def test_each_way_of_failing_gets_its_status(project):
    refusal = {"unsupported": [r"no kernel for (?P<op>\w+)"]}
    pickle = "import numpy, sys; numpy.save(sys.argv[1] + '/0.npy', numpy.array([print]))"
    failures = {
        "silent": ({"run": sh("true")}, "error", "run"),
        "no-artifact": ({"convert": ["true", "{artifact}"], "run": RUN}, "error", "convert"),
        "refuses": (
            {"convert": sh("echo no kernel for Neg; exit 3"), "run": RUN, **refusal},
            "unsupported",
            "convert",
        ),
        "fails": ({"run": sh("exit 3 # no kernel for Neg"), **refusal}, "error", "run"),
        "right-then-fails": ({"run": sh('cp right.npy "$2/0.npy"; exit 1')}, "error", "run"),
        "segv": ({"run": sh("kill -SEGV $$")}, "crash", "run"),
        "wrapped-abort": ({"run": sh("sh -c 'kill -ABRT $$'; exit $?")}, "crash", "run"),
        "hangs": ({"run": sh("setsid sleep 600 & yes")}, "timeout", "run"),
        "echoes": ({"run": sh('cp "$1/0.npy" "$2"')}, "mismatch", "compare"),
        "one-too-many": (
            {"run": sh('cp right.npy "$2/0.npy"; cp right.npy "$2/1.npy"')},
            "mismatch",
            "compare",
        ),
        "cut-short": ({"run": sh('head -c 140 right.npy > "$2/0.npy"')}, "error", "run"),
        "pickles": ({"run": [sys.executable, "-c", pickle, "{outputs}"]}, "error", "run"),
        "short-raw": ({"run": sh('echo > "$2/0.bin"'), "tensors": "raw"}, "mismatch", "compare"),
        "absent": ({"run": ["./no-such-tool", "{outputs}"]}, "lost", "run"),
        "wrapped-absent": ({"run": sh("no-such-tool")}, "lost", "run"),
    }
    project.settings(*(command_table(name, **keys) for name, (keys, _, _) in failures.items()))
    data = project.data()
    shutil.unpack_archive(project.root / "out.npz", project.root, "zip")
    (project.root / "y.npy").rename(project.root / "right.npy")
    toolchains = [f"--toolchain={name}" for name in failures]
    run = project.nngate(
        "check", project.model("m"), *data, *toolchains, "--timeout=3", "--no-backtrace"
    )

    found = {r["toolchain"]: (r["status"], r["stage"]) for r in run.results}
    assert found == {name: (status, stage) for name, (_, status, stage) in failures.items()}
    assert (run.on("segv")["signal"], run.on("wrapped-abort")["signal"]) == ("SIGSEGV", "SIGABRT")
    assert run.on("refuses")["signature"]["cause"] == "Neg"
    assert run.on("silent")["detail"] == "exited with code 0, and wrote no 0.npy"
    assert (run.folder / run.on("hangs")["evidence"] / "worker.log").stat().st_size < 2 << 20
    assert project.survivors() == []


def test_the_previous_cases_outputs_are_never_read(project):
    once = ["sh", "-c", 'test -e ran && exit 0; touch ran; exec "$@"', "sh", *RUN]
    project.settings(command_table("once", run=once))
    # The two cases have the same expected outputs.
    run = project.nngate("run", "--toolchain", "once", *cases("relu", "relu_expanded_ver18"))
    assert (run.column("status"), run.code) == (["pass", "error"], 1)


@pytest.mark.skipif(not (shutil.which("gdb") and shutil.which("gcc")), reason="needs gdb and gcc")
def test_a_crashing_program_gets_a_native_backtrace(project):
    project.write("npu.c", "void submit_job(int *p) { *p = 1; } int main() { submit_job(0); }")
    subprocess.run(["gcc", "-g", "npu.c", "-o", "npu"], cwd=project.root, check=True)
    project.settings(command_table("npu", run=["./npu", "{outputs}"]))
    run = project.nngate("check", project.model("m"), *project.data(), "--toolchain", "npu")

    assert (run.only["status"], run.only["signal"]) == ("crash", "SIGSEGV")
    assert "in submit_job" in (run.folder / run.only["evidence"] / "backtrace.txt").read_text()


def test_a_command_tells_its_version_or_is_lost(project):
    project.settings(
        command_table("told", run=RUN, version=["printf", "SDK 2.1\\nbuilt today"]),
        command_table("mute", run=RUN, version=["false"]),
    )
    run = project.nngate("run", *cases("relu"), "--toolchain=told", "--toolchain=mute")

    assert (run.on("told")["status"], run.on("told")["versions"]["runtime"]) == ("pass", "SDK 2.1")
    assert run.on("mute")["status"] == "lost"
