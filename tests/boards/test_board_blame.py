"""Who is blamed when the lease, the link or the disk fails, over a real sshd."""

import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from kit import TOOLCHAINS, cases, command_table, wait_until
from scripts import SCRIPTED, WAITS, scripted, suspended
from sshd import SSHD, serving, serving_with_mounts

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="no sshd")]
BOARD = "--target=board"
RESET = ["touch", "was-reset"]


@pytest.fixture
def sshd(project, tmp_path):
    """While the file `cut` exists, a new command ends its connection. `cut-once` does so once."""
    cut = f"{project.root}/cut"
    wrapper = f"if [ -e {cut} ] || rm {cut}-once 2>/dev/null; then kill -9 $PPID; exit; fi; exec"
    with serving(tmp_path, wrapper) as server:
        yield server


def check(project, *more):
    return ["check", project.model("m"), *project.data(), BOARD, "--no-backtrace", *more]


def expire(lease):
    """Spare the test a minute's wait."""
    run, boot, _, who = lease.read_text().split()
    lease.write_text(f"{run} {boot} -100 {who}\n")


def take_over(project, other, sshd):
    """Start a run that takes the lease of a suspended one, and holds it until it is let go."""
    time.sleep(2.5)
    expire(project.root / "there/nngate-board/lease")
    scripted(other, WAITS, sshd.table(project))
    started = other.start(*check(other, SCRIPTED))
    wait_until((other.root / "begun").exists)
    return started


@pytest.mark.parametrize("toolchain", ["scripted", "command"])
def test_a_run_whose_lease_was_taken_takes_it_again(project, sshd, new_workspace, toolchain):
    vendor = f"{sys.executable} {TOOLCHAINS / 'vendor.py'}"
    words = ["sh", "-c", f'sh {project.root}/script.sh; {vendor} run "$@"', "-"]
    command = command_table("command", run=[*words, "{artifact}", "{inputs}", "{outputs}"])
    scripted(project, WAITS, command, sshd.table(project, reset=RESET))
    started = project.start("run", *cases("relu", "abs"), BOARD, f"--toolchain={toolchain}")
    wait_until((project.root / "begun").exists)
    with suspended(started):
        other = new_workspace()
        taker = take_over(project, other, sshd)
        other.write("go", "")
        assert other.finish(taker).code == 0
    run = project.finish(started)

    assert (run.code, run.column("attempts")) == (0, [["pass"]] * 2), run.text
    assert "this run was suspended" in run.text
    assert not (project.root / "was-reset").exists()
    assert not list((project.root / "there").iterdir())


def test_a_run_that_cannot_get_its_lease_back_is_lost_and_says_why(project, sshd, new_workspace):
    scripted(project, WAITS, sshd.table(project, reset=RESET, lease_wait=0))
    started, other = project.start(*check(project, SCRIPTED)), new_workspace()
    wait_until((project.root / "begun").exists)
    with suspended(started):
        taker = take_over(project, other, sshd)
    run = project.finish(started)
    other.write("go", "")

    assert other.finish(taker).code == 0
    assert (run.code, run.only["status"]) == (6, "lost"), run.text
    assert "this run was suspended" in run.only["detail"]
    assert f"process-{taker.pid}" in run.only["detail"]
    assert not (project.root / "was-reset").exists()


def test_a_suspension_is_no_timeout_on_a_board(project, sshd):
    scripted(project, f"{WAITS}; sleep 0.3", sshd.table(project))
    started = project.start(*check(project, SCRIPTED, "--timeout=3"))
    wait_until((project.root / "begun").exists)
    with suspended(started):
        time.sleep(3.5)
    project.write("go", "")
    run = project.finish(started)

    assert (run.code, run.only["attempts"]) == (0, ["pass"]), run.text


def test_a_suspension_does_not_use_up_the_wait_for_a_board(project, sshd):
    cut = project.write("cut", "")
    project.settings(sshd.table(project, reset=RESET, boot_timeout=4))
    started = project.start(*check(project))

    def logins():
        return (sshd.folder / "log").read_text().count("Accepted publickey")

    wait_until(logins)
    with suspended(started):
        time.sleep(4.5)
        before = logins()
    wait_until(lambda: logins() > before + 1)
    cut.unlink()
    run = project.finish(started)

    assert run.code == 0, run.text
    assert not (project.root / "was-reset").exists()


def test_a_runtime_that_the_lease_guard_has_killed_did_not_crash(project, sshd):
    scripted(project, WAITS, sshd.table(project))
    started = project.start(*check(project, SCRIPTED))
    wait_until((project.root / "begun").exists)
    for process in psutil.Process(sshd.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if str(project.root / "there") in process.cmdline():
                process.terminate()
    run = project.finish(started)

    assert (run.code, run.only["attempts"]) == (0, ["pass"]), run.text


@pytest.mark.parametrize(("fault", "status"), [("segv", "crash"), ("error", "error")])
def test_a_failure_is_not_erased_by_a_link_that_drops_after_it(project, sshd, fault, status):
    scripted(
        project, f"[ -e seen ] && exit; touch seen cut-once; echo {fault}", sshd.table(project)
    )
    run = project.nngate(*check(project, SCRIPTED))

    assert (run.only["status"], run.only["verdict"]) == (status, "flaky"), run.text


def test_a_crash_stays_a_crash_on_a_board_that_never_answers_again(project, sshd):
    scripted(project, "touch cut; echo segv", sshd.table(project, boot_timeout=0.1))
    run = project.nngate(*check(project, SCRIPTED))

    assert (run.code, run.only["status"], run.only["signal"]) == (1, "crash", "SIGSEGV"), run.text


def test_a_panic_on_the_console_is_a_crash_though_the_board_stays_dead(project, sshd):
    script = "echo 'Kernel panic - not syncing' >>console; touch cut; sleep 20"
    scripted(project, script, sshd.table(project, boot_timeout=0.1, console="console"))
    run = project.nngate(*check(project, SCRIPTED, "--memory=8G"))  # Weighing opens a command.

    assert (run.code, run.only["status"]) == (1, "crash"), run.text
    assert "Kernel panic" in run.only["detail"]


def test_a_canary_that_cannot_be_sent_puts_no_blame_on_the_board(project, sshd):
    script = "[ $1 = Abs ] && echo error"
    scripted(project, script, sshd.table(project, space=400, reset=RESET))
    run = project.nngate("run", *cases("abs", "relu"), BOARD, SCRIPTED)

    assert (run["abs"]["status"], run["relu"]["status"]) == ("error", "pass"), run.text
    assert not (project.root / "was-reset").exists()


@pytest.fixture
def small_disk(project, tmp_path):
    """A server whose folder has 4 MiB, and that folder as this process can reach it."""
    there = project.root / "there"
    there.mkdir()
    mount = f"mount -t tmpfs -o size=4m,nr_inodes=200 disk {there}"
    with serving_with_mounts(tmp_path, mount) as (server, root):
        yield server, root / there.relative_to("/")


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("cat /dev/zero >$TMPDIR/filler 2>/dev/null; echo segv", "crash"),
        ("cat /dev/zero >$TMPDIR/filler; echo segv", "lost"),
        ("cat /dev/zero >$TMPDIR/filler 2>/dev/null; echo error", "lost"),
    ],
    ids=["a crash", "a crash for want of space", "an error"],
)
def test_a_full_disk_excuses_only_what_it_explains(project, small_disk, script, status):
    scripted(project, f"[ $1 = Abs ] || exit; {script}", small_disk[0].table(project))
    run = project.nngate("run", *cases("abs", "relu"), BOARD, SCRIPTED)

    assert (run["abs"]["status"], run["relu"]["status"]) == (status, "pass"), run.text


@pytest.mark.parametrize("leased", [True, False], ids=["an expired lease", "no lease"])
def test_a_dead_runs_files_are_cleared_from_a_full_disk(project, small_disk, leased):
    sshd, disk = small_disk
    left = disk / "nngate-board/work.dead.1"
    left.mkdir(parents=True)
    if leased:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        (left.parent / "lease").write_text(f"dead {boot} -100 someone\n")
    for size in (1 << 20, 0):  # Its blocks, and then its inodes.
        with suppress(OSError):
            for number in range(999):
                (left / f"{size}-{number}").write_bytes(bytes(size))
    project.settings(sshd.table(project))
    run = project.nngate(*check(project))

    assert run.code == 0, run.text
    assert not list(disk.iterdir())
