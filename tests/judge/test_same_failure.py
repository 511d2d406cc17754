"""A known failure excuses only the same failure, and `accept` records no more than it is told."""

import re

import pytest

from kit import WRONG, cases, command_table, wait_until

TWO = cases("abs", "neg")


def failing(message, before=""):
    """The environment in which `wrong` fails on Neg alone."""
    return {"WRONG": f"convert: if 'Neg' in ops: {before} raise RuntimeError({message!r})"}


def baseline(project):
    (path,) = (project.root / "golden/baselines").iterdir()
    return path


def test_another_error_is_a_regression_and_another_figure_is_not(project, wrong):
    project.nngate("run", *TWO, WRONG, env=failing("the tiler found no schedule for /a/b, 12 rows"))
    project.nngate("accept", "nngate-results")

    same = failing("the tiler found no schedule for /c/d/e.onnx, 4096 rows")
    run = project.nngate("run", *TWO, WRONG, "--strict", "--out=first", env=same)
    assert run.code == 0
    run = project.nngate("run", *TWO, WRONG, "--strict", env=failing("weight buffer is corrupt"))
    assert (run["neg"]["verdict"], run.code) == ("regression", 1)
    assert "CHANGED FAILURE" in project.nngate("diff", "first", "nngate-results").stdout


@pytest.mark.parametrize(
    "code",
    [
        "raise RuntimeError('not on this chip: {}')",
        "print('{}'); raise RuntimeError('compile returned -1')",
        "print('assertion failed: {}', flush=True); libc.abort()",
    ],
    ids=["refusal", "printed", "abort"],
)
def test_so_is_another_cause_in_other_places(project, wrong, code):
    def run(cause):
        env = {"WRONG": f"convert: if 'Neg' in ops: {code.format(cause)}"}
        return project.nngate("run", *TWO, WRONG, "--no-backtrace", env=env)["neg"]["verdict"]

    run("no schedule")
    project.nngate("accept", "nngate-results")
    assert (run("no schedule"), run("corrupt weights")) == ("known", "regression")


def test_a_commands_cause_may_come_before_its_last_line(project):
    script = 'echo "$CAUSE"; echo "build failed"; exit 1'
    project.settings(command_table("cc", run=["sh", "-c", script, "{outputs}"]))
    check = ["check", project.model("m"), *project.data(), "--toolchain=cc"]
    project.nngate(*check, env={"CAUSE": "no schedule for layer 3"})
    project.nngate("accept", "nngate-results")

    for cause, verdict in (("no schedule for layer 12", "known"), ("bad weights", "regression")):
        run = project.nngate(*check, "--baseline=cc", env={"CAUSE": cause})
        assert run.only["verdict"] == verdict


def test_an_entry_without_a_cause_says_what_it_cannot_tell_until_it_is_accepted(project, wrong):
    project.nngate("run", *TWO, WRONG, env=failing("no schedule"))
    project.nngate("accept", "nngate-results", "--reason=the tiler's")
    path = baseline(project)
    path.write_text(re.sub(r' cause="[^"]*"', "", path.read_text()))

    run = project.nngate("run", *TWO, WRONG, "--strict", env=failing("corrupt"))
    assert (run["neg"]["verdict"], run.code) == ("known", 0)
    assert "1 known failures have no cause in their baseline" in run.stdout
    project.nngate("accept", "nngate-results")
    assert """cause="says: corrupt" reason="the tiler's\"""" in path.read_text()


def test_the_reason_of_unstable_is_for_those_cases_alone(project):
    three = cases("abs", "neg", "relu")
    unstable = ["accept", "nngate-results", "--unstable=spec/test_neg", "--reason=a race in Neg"]
    project.faulty(*three, faults={"neg": "error", "relu": "error"})
    project.nngate(*unstable)
    lines = baseline(project).read_text().splitlines()
    assert [line.split()[0] for line in lines if "a race" in line] == ["spec/test_neg"]

    project.faulty(*three, faults={"abs": "error"})
    assert "spec/test_abs passed before" in project.nngate(*unstable).refusal()


def test_a_baseline_that_is_a_link_stays_one(project):
    project.faulty(*cases("abs"))
    project.nngate("accept", "nngate-results")
    link, shared = baseline(project), project.root / "shared.txt"
    link.rename(shared).chmod(0o664)
    link.symlink_to(shared)

    project.faulty(*cases("neg"))
    project.nngate("accept", "nngate-results")
    assert (link.is_symlink(), shared.stat().st_mode & 0o777) == (True, 0o664)
    assert "spec/test_neg" in shared.read_text()


def test_two_accepts_at_once_keep_both_entries(project):
    for name in ("abs", "neg"):
        project.faulty(*cases(name), f"--out={name}")
    # The first is held up between reading and writing, until the second has had its chance.
    project.write(
        "slow/sitecustomize.py",
        """
        import os, time
        sync = os.fsync
        def slowly(descriptor):
            open("writing", "w").close()
            time.sleep(3)
            sync(descriptor)
        os.fsync = slowly
        """,
    )
    path = [str(project.root / "slow"), project.env.get("PYTHONPATH", "")]
    first = project.start("accept", "abs", env={"PYTHONPATH": ":".join(filter(None, path))})
    wait_until((project.root / "writing").exists)
    assert (project.nngate("accept", "neg").code, project.finish(first).code) == (0, 0)
    assert baseline(project).read_text().count(" pass") == 2


def test_a_reduction_keeps_to_wrong_values_and_to_an_output_that_has_some(project, wrong):
    text = """(float[1,2,10] x) => (float[1,2,6] y)
        <int64[1] from = {2}, int64[1] to = {8}, int64[1] axis = {2}> {
        t = Tanh(x)
        y = Slice(t, from, to, axis)
    }"""
    negates = "y = -y if 'Slice' in ops else y"
    env = {"WRONG": f"{negates}; y = y if y.size else y.ravel()"}
    assert project.nngate("reduce", wrong("m", "", text), WRONG, env=env).code == 0

    data = [f"--{name}=nngate-reduced/{name}.npz" for name in ("inputs", "expected")]
    run = project.nngate("check", "nngate-reduced/model.onnx", *data, WRONG, env={"WRONG": negates})
    assert run.only["status"] == "mismatch"
