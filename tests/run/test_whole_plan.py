"""Green covers the whole plan, on one build, in this run."""

import json
import os
import shutil
import signal
import sys

import pytest

from kit import TOOLCHAINS, WRONG, cases, command_table

TWO = cases("abs", "neg")
NEG_IS_WRONG = {"neg": "shift=1"}


def shards(project, *arguments, **how):
    """The exit codes of both."""
    return [
        project.nngate("run", *TWO, *arguments, f"--shard={n}/2", f"--out={n}", **how).code
        for n in (1, 2)
    ]


def test_shards_of_two_versions_are_not_one_run(project, wrong):
    for version in ("1.0", "2.0"):
        for n in (1, 2):
            shard = [f"--shard={n}/2", f"--out={version}-{n}"]
            assert project.nngate("run", *TWO, WRONG, *shard, env={"VERSION": version}).code == 0

    mixed = project.nngate("report", "1.0-1", "2.0-2")
    assert (mixed.code, "is missing for the build of 1.0-1" in mixed.stdout) == (6, True)
    assert project.nngate("report", "1.0-1", "1.0-2", "2.0-2").code == 6
    assert project.nngate("report", "1.0-1", "1.0-2", "2.0-1", "2.0-2").code == 0


@pytest.mark.parametrize("changed", ["version", "program", "command"])
def test_nor_are_shards_of_two_builds_of_a_command(project, changed):
    def build(number):
        mark = {
            name: number if name == changed else 0 for name in ("version", "program", "command")
        }
        program = (TOOLCHAINS / "vendor.py").read_text()
        project.write("vendor.py", f"{program}\n# {mark['program']}")
        project.write("version.txt", f"{mark['version']}.0")
        run = [sys.executable, "vendor.py", "run", "{model}", "{inputs}", "{outputs}"]
        table = command_table(
            "cc", run=[*run, f"-O{mark['command']}"], version=["cat", "version.txt"]
        )
        project.settings(table)

    for n in (1, 2):
        build(n)
        assert (
            project.nngate("run", *TWO, "--toolchain=cc", f"--shard={n}/2", f"--out={n}").code == 0
        )
    assert project.nngate("report", "1", "2").code == 6


def test_a_build_that_changes_during_a_run_has_not_run_it_all(project):
    shutil.copy(TOOLCHAINS / "vendor.py", project.root)
    script = f'{sys.executable} vendor.py run "$@" && echo "# rebuilt" >> vendor.py'
    project.settings(
        command_table("cc", run=["sh", "-c", script, "-", "{model}", "{inputs}", "{outputs}"])
    )
    run = project.nngate("run", *TWO, "--toolchain=cc")
    assert (run.column("status"), run.code) == (["pass", "pass"], 6)
    assert "changed during the run" in run.stdout


def test_a_shard_that_pytest_narrowed_does_not_stand_for_a_whole_one(project):
    four = [*TWO, *cases("relu", "tanh")]
    project.nngate("run", *four, "--shard=1/2", "--out=1")
    first = project.finish(project.start("run", *four, "--shard=2/2", "--out=2"), "2").results[0]
    name = first["case"].removeprefix("spec/")
    assert project.nngate("run", *four, "--shard=2/2", "--out=2", "--", "-k", name).code == 0
    assert project.nngate("report", "1", "2").code == 6


@pytest.mark.slow
def test_whether_anything_passed_is_asked_of_the_whole(project):
    for faults, merged in (({"neg": "error"}, 0), ({"*": "error"}, 1)):
        project.faulty(*TWO, faults=faults)
        project.nngate("accept", "nngate-results", "--reason=known")
        assert shards(project, "--toolchain=faulty", faults=faults) == [0, 0]
        report = project.nngate("report", "1", "2")
        assert (report.code, "nothing passed" in report.stdout) == (merged, bool(merged))


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ("-k abs", 6),
        ("-qk abs", 6),
        ("--nn-op=Abs", 4),
        ("--collect-only", 4),
        ("--help", 4),
        ("--color=no -m 'not slow'", 1),
    ],
)
def test_pytests_variable_cannot_shrink_the_gate(project, options, code):
    run = project.faulty(*TWO, faults=NEG_IS_WRONG, env={"PYTEST_ADDOPTS": options})
    assert run.code == code
    assert code == 1 or "PYTEST_ADDOPTS" in run.text


def test_nor_can_a_pytest_ini_or_a_plugin(project):
    project.write("pytest.ini", "[pytest]\naddopts = -k abs")
    assert project.faulty(*TWO, faults=NEG_IS_WRONG).code == 1
    project.write("conftest.py", "def pytest_configure(config): config.option.keyword = 'abs'")
    assert project.faulty(*TWO, faults=NEG_IS_WRONG).code == 6


def test_a_typed_selection_runs_its_part_and_says_so(project):
    run = project.faulty(*TWO, "--", "-k", "abs", faults=NEG_IS_WRONG)
    assert (run.code, "only the part that -k 'abs' selects" in run.stdout) == (0, True)

    project.faulty(*TWO, faults=NEG_IS_WRONG)
    again = project.faulty(*TWO, "--", "--lf")
    assert (again.column("case"), again.code) == (["spec/test_neg"], 0)


@pytest.fixture(scope="module")
def passed(new_workspace):
    run = new_workspace().nngate("run", *TWO)
    assert run.code == 0, run.text
    return run.folder


@pytest.fixture
def earlier_green(project, passed):
    shutil.copytree(passed, project.root / "nngate-results")
    assert is_green(project)


def is_green(project):
    folder = project.root / "nngate-results"
    published = [
        name for name in ("junit.xml", "summary.md", "report.html") if (folder / name).exists()
    ]
    finished = json.loads((folder / "run.json").read_text())["finished"]
    return bool(published or finished or project.nngate("report", folder).code == 0)


@pytest.mark.parametrize(
    "refused",
    [["run", "--toolchain=nonesuch"], ["run", "--tolchain=x"], ["check", "nowhere.onnx"]],
    ids=" ".join,
)
def test_a_refused_run_leaves_no_earlier_green_and_loses_nothing(project, earlier_green, refused):
    assert project.nngate(*refused).code == 4
    assert not is_green(project)

    assert "rename run.earlier.json" in project.nngate("accept", "nngate-results").refusal()
    folder = project.root / "nngate-results"
    (folder / "run.earlier.json").rename(folder / "run.json")
    assert "2 " in project.nngate("accept", "nngate-results").stdout


def test_help_and_a_listing_leave_the_earlier_run_alone(project, earlier_green):
    assert (
        project.nngate("run", "--help").code == project.nngate("run", *TWO, "--", "--co").code == 0
    )
    assert is_green(project)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_a_check_that_is_cancelled_early_leaves_no_earlier_green(project, earlier_green, number):
    os.mkfifo(pipe := project.root / "in.npz")
    check = project.start("check", project.model("m"), "--inputs", pipe)
    with pipe.open("wb"):  # It opens once the command has come to read its inputs.
        check.send_signal(number)
        assert project.finish(check).code == 2
    assert not is_green(project)


def test_a_closed_pipe_does_not_change_the_verdict(project):
    for command in (["run", *TWO], ["check", project.model("m")], ["list", "ops"]):
        process = project.start(*command)
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (0, "")


def test_a_test_that_starts_early_keeps_its_own_result_and_log(project):
    """Each of these follows a mismatch, which is tried again while the next is under way."""
    faults = {"abs": "shift=1", "acos": "segv", "add": "shift=1", "asin": "error"}
    faults |= {"ceil": "shift=1", "cos": "hang", "exp": "shift=1"}
    run = project.faulty(*cases(*faults, "neg"), "--timeout=2", faults=faults)

    failures = ["crash", "error", "timeout", "pass"]
    assert run.column("status") == [each for other in failures for each in ("mismatch", other)]
    assert all(len(set(attempts)) == 1 for attempts in run.column("attempts"))
    logs = {n: (run.folder / run[n]["evidence"] / "worker.log").read_text() for n in faults}
    assert [name for name, log in logs.items() if "last words" in log] == ["asin"]
