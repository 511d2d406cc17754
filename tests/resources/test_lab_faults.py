"""Our own memory and our own disk are not the toolchain's fault."""

import shlex
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from kit import AS_A_FUNCTION, WRONG, command_table

can_mount = pytest.mark.skipif(
    subprocess.run("unshare -rm true", shell=True, capture_output=True).returncode != 0,
    reason="it needs to mount a small disk, with unshare",
)
COLOUR = "(float[1,3,512,512] x) => (float[1,3] y) { m = GlobalAveragePool(x) y = Flatten(m) }"
# Not getrusage, whose peak starts at the size of the parent process.
PEAK = """
import runpy, sys
try:
    runpy.run_module("nngate", run_name="__main__")
finally:
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0], file=sys.stderr)
"""


def on_a_small_disk(project, size, script):
    """Runs a shell script in which `small` is a file system of that size."""
    (project.root / "small").mkdir(exist_ok=True)
    whole = f"{AS_A_FUNCTION}; mount -t tmpfs -o size={size} none small; {script}"
    return project.nngate(program=["unshare", "-rm", "sh", "-c", whole])


def peak_mib(project, *arguments):
    run = project.nngate(*arguments, program=[sys.executable, "-c", PEAK])
    return run, int(run.stderr.split()[-1]) >> 10


@pytest.mark.slow
def test_many_pictures_take_no_more_memory_than_a_few(project):
    for number in range(120):  # 3 MiB each, as the model takes them.
        folder = project.root / f"set/{number % 3}"
        folder.mkdir(parents=True, exist_ok=True)
        colour = tuple(200 * (n == number % 3) for n in range(3))
        Image.new("RGB", (4, 4), colour).save(folder / f"{number}.png")
    run, peak = peak_mib(
        project, "check", project.model("m", COLOUR), "--labelled=set", "--memory=300M"
    )
    assert (run.only["status"], run.only["metrics"]["top1"]) == ("pass", 1)
    assert peak < 250


@pytest.mark.slow
def test_a_large_mismatch_takes_a_few_times_its_size(project, wrong):
    text = "(float[32,1024,1024] x) => (float[32,1024,1024] y) { y = Neg(x) }"
    x = np.random.RandomState(0).random_sample((32, 1024, 1024)).astype(np.float32)
    data = project.data({"x": x}, {"y": -x})
    run, peak = peak_mib(project, "check", wrong("m", "y[20, 3, 4:6] = 1", text), *data, WRONG)

    assert run.only["detail"] == f"output y, 2 of {x.size} values differ"
    assert run.only["notes"][0].startswith("worst at [20,3,")
    assert peak < 5 * (x.nbytes >> 20)


def test_a_limit_that_our_own_tensors_fill_is_not_the_toolchains_oom(project, wrong):
    text = "(float[16,1024,1024] x) => (float[16,1024,1024] y) { y = Neg(x) }"
    run = project.nngate(
        "check", wrong("m", "__import__('time').sleep(1)", text), WRONG, "--memory=150M"
    )
    assert (run.only["status"], "--memory" in run.only["detail"]) == ("lost", True)


@pytest.mark.slow
def test_the_timeout_is_for_each_sample(project, wrong):
    (project.root / "set").mkdir()
    for number in range(8):
        Image.new("RGB", (4, 4), (number, 9, 0)).save(project.root / f"set/{number}.png")
    slow = wrong("m", "__import__('time').sleep(0.5)", COLOUR.replace("512", "4"))
    run = project.nngate("check", slow, "--inputs=set", WRONG, "--timeout=3")
    assert run.only["status"] == "pass"


def test_a_converter_on_a_full_disk_is_lost_and_never_accepted(project, wrong):
    with (project.root / "nngate.toml").open("a") as settings:
        table = command_table(
            "cc", convert=["cp", "{model}", "/dev/full"], run=["true", "{outputs}"]
        )
        settings.write(f"\n{table}")
    model = wrong("m", "convert: open('/dev/full', 'wb', 0).write(b'x')")
    run = project.nngate("check", model, *project.data(), WRONG, "--toolchain=cc")
    assert (run.column("status"), run.code) == (["lost", "lost"], 6)
    assert project.nngate("accept", "nngate-results").code == 5


@can_mount
def test_so_is_one_that_fills_the_disk_and_fails_without_a_word(project):
    script = 'cat /dev/zero > "$0" 2>/dev/null; exit 1'
    project.settings(
        command_table("cc", convert=["sh", "-c", script, "{artifact}"], run=["true", "{outputs}"])
    )
    check = shlex.join(["check", project.model("m"), *project.data(), "--toolchain=cc"])
    run = on_a_small_disk(project, "8m", f"TMPDIR=$PWD/small nngate {check}")
    assert (run.only["status"], run.code) == ("lost", 6)


@can_mount
def test_a_full_run_folder_keeps_the_result_and_serves_the_next_run(project, wrong):
    text = "(float[1024,1024] x) => (float[1024,1024] y) { y = Neg(x) }"
    bad, good = wrong("bad", "y += 1", text), wrong("good")
    script = (
        f"nngate check {bad} {WRONG} --out small; echo first=$?; cp -r small nngate-results; "
        f"nngate check {good} {WRONG} --out small; echo second=$?"
    )
    run = on_a_small_disk(project, "6m", script)
    assert (run.only["status"], run.only["evidence"]) == ("mismatch", None)
    assert ("first=1" in run.stdout, "second=0" in run.stdout, run.stderr) == (True, True, "")


@can_mount
def test_a_run_that_cannot_write_its_reports_is_not_green(project):
    run = on_a_small_disk(project, "16k", f"nngate check {project.model('m')} --out small")
    assert (run.code, "No space left on device" in run.stdout, run.stderr) == (6, True, "")
