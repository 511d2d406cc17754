"""The bring-up ladder over a real sshd, with small cases on its rungs."""

import sys
import time

import pytest

from kit import FAULTY, TOOLCHAINS, cases, command_table, wait_until
from scripts import SCRIPTED, WAITS, scripted, suspended
from sshd import SSHD, serving, serving_with_mounts

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not SSHD, reason="no sshd")]
CLIMB = ["run", "ladder", "--target=board", "--no-backtrace"]
REPEATED = "ops/MaxPool/2x2"


@pytest.fixture(scope="module")
def sshd(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("sshd")) as server:
        yield server


@pytest.fixture(autouse=True)
def ladder(project):
    project.write(
        "fixtures/ladder.py",
        f"""
        from nngate import bringup

        bringup(
            suite="ladder",
            one_op="ops/Conv/3x3",
            op_families=["ops/Conv/3x3", "ops/Abs/33"],
            models="ops/Conv/3x3",
            repeated="{REPEATED}",
        )
        """,
    )


def wrong_from(run):
    """A script under which the repeated case is wrong from that run of it on."""
    return f"[ $1 = MaxPool ] && echo >>runs && [ $(wc -l <runs) -ge {run} ] && echo wrong"


def test_a_runtime_that_goes_wrong_during_the_soak_fails_it(project, sshd):
    scripted(project, wrong_from(126), sshd.table(project, soak=0.1))
    run = project.nngate(*CLIMB, SCRIPTED)

    assert (run.code, run.column("status")) == (1, [*["pass"] * 8, "mismatch"]), run.text
    assert "answer 26 is wrong" in run["ladder/9-soak"]["detail"]


def test_answers_that_are_alike_and_wrong_fail_unless_the_baseline_knows_them(project, sshd):
    scripted(project, wrong_from(1), sshd.table(project))
    rung = ["--case=ladder/8-repeatable", SCRIPTED]
    new = project.nngate(*CLIMB, *rung)
    project.nngate("run", f"--case={REPEATED}", "--target=board", SCRIPTED)
    project.nngate("accept", "nngate-results")
    known = project.nngate(*CLIMB, *rung)
    project.nngate("run", f"--case={REPEATED}", "--target=board", SCRIPTED)
    project.nngate("accept", "nngate-results", f"--unstable={REPEATED}", "--reason=a race")
    unstable = project.nngate(*CLIMB, *rung)

    assert (new.code, new.only["status"]) == (1, "mismatch"), new.text
    assert known.code == 0, known.text
    assert "no worse than its baseline" in known.only["notes"][-1]
    assert (unstable.code, unstable.only["status"]) == (1, "mismatch"), unstable.text


def test_an_accepted_ladder_opens_again_and_excuses_no_broken_rung(project, sshd):
    rungs = ["--case=ladder/[1-6]-*", SCRIPTED]
    scripted(project, "[ -e broken ] && echo wrong", sshd.table(project))
    project.nngate(*CLIMB, *rungs)
    project.nngate("accept", "nngate-results")
    again = project.nngate(*CLIMB, *rungs, "--strict")
    project.write("broken", "")
    project.nngate(*CLIMB, *rungs)
    unexplained = project.nngate("accept", "nngate-results")
    explained = project.nngate("accept", "nngate-results", "--reason=a bad driver")
    broken = project.nngate(*CLIMB, *rungs)

    assert (again.code, again.column("status")) == (0, ["pass"] * 6), again.text
    assert "needs --reason" in unexplained.refusal()
    assert explained.code == 0, explained.text
    assert (broken.code, broken["ladder/5-one-op"]["status"]) == (1, "mismatch"), broken.text


@pytest.mark.parametrize(("fault", "status"), [("kill -SEGV $$", "crash"), ("exit 1", "pass")])
def test_a_rung_passes_over_a_refusal_at_convert_but_not_a_crash(project, sshd, fault, status):
    script = f'cp "$1" "$2"; if grep -q Abs "$1"; then {fault}; fi'
    vendor = command_table(
        "vendor",
        convert=["sh", "-c", script, "-", "{model}", "{artifact}"],
        run=[
            sys.executable,
            f"{TOOLCHAINS}/vendor.py",
            "run",
            "{artifact}",
            "{inputs}",
            "{outputs}",
        ],
    )
    project.settings(vendor, sshd.table(project))
    run = project.nngate(*CLIMB, "--case=ladder/6-*", "--toolchain=vendor")

    assert run.only["status"] == status, run.text
    said = "this failed on the host" if status == "crash" else "not counted: ops/Abs/33"
    assert said in run.only["notes"][-1]


def test_a_suspended_soak_makes_up_for_the_time(project, sshd):
    """Its runtime goes wrong only after the fewest rounds that a soak has."""
    script = f"{wrong_from(171)}\n[ -e runs ] && [ $(wc -l <runs) = 101 ] || exit\n{WAITS}"
    scripted(project, script, sshd.table(project, soak=6))
    started = project.start(*CLIMB, "--case=ladder/9-soak", SCRIPTED)
    wait_until((project.root / "begun").exists)
    with suspended(started):
        time.sleep(6)
        project.write("go", "")
    run = project.finish(started)

    assert run.only["status"] == "mismatch", run.text


def test_a_board_that_reboots_between_two_rounds_fails_the_soak(project, tmp_path):
    """The survey's `uname` gives the board a new boot id, and ends the connection."""
    boot = project.write("boot", "first\n")
    uname = project.write(
        "uname",
        f"""\
        #!/bin/sh
        cd '{project.root}'
        [ -e runs ] && [ $(wc -l <runs) -gt 100 ] && grep -q first boot || exit 0
        echo second >boot
        pid=$$
        until grep -q ^sshd /proc/$pid/comm; do pid=$(cut -d' ' -f4 /proc/$pid/stat); done
        kill -9 $pid
        """,
    )
    uname.chmod(0o755)
    mounts = (
        f"mount --bind {boot} /proc/sys/kernel/random/boot_id && "
        f"mount --bind {uname} $(command -v uname)"
    )
    with serving_with_mounts(tmp_path, mounts) as (sshd, _):
        scripted(project, wrong_from(10**6), sshd.table(project, soak=0.1))
        run = project.nngate(*CLIMB, "--case=ladder/9-soak", SCRIPTED)

    assert (run.only["status"], run.only["detail"]) == ("crash", "the board rebooted"), run.text


def test_a_baseline_with_rungs_as_the_first_release_wrote_them_opens_whole(project, sshd):
    project.settings(FAULTY, sshd.table(project))
    project.faulty(*cases("relu"), "--target=board")
    project.nngate("accept", "nngate-results")
    (baseline,) = (project.root / "golden/baselines").iterdir()
    rungs = (
        "bringup/3-runtime onnx==1.24.0 pass\n"
        "ladder/5-one-op onnx==1.24.0 opset=17 crash stage=run cause=SIGSEGV\n"
    )
    baseline.write_text(baseline.read_text().replace("\n\n", f"\n\n{rungs}"))
    run = project.faulty(*cases("relu"), "--target=board", "--strict")

    assert (run.code, run.only["listed"]) == (0, "pass"), run.text
