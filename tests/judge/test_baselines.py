"""Baselines, through `run` and `accept`."""

import pytest

from kit import FAULTY, cases

FILE = "golden/baselines/faulty-1.0-fp32-sim.txt"
ALL = cases("abs", "add", "neg", "relu", "sign", "sqrt")
KNOWN = {"add": "shift=0.5", "neg": "convert:refuse", "relu": "segv", "sign": "error"}


@pytest.fixture(scope="module")
def accepted(new_workspace):
    workspace = new_workspace()
    assert workspace.faulty(*ALL, faults=KNOWN).code == 1
    assert workspace.nngate("accept", "nngate-results").code == 0
    return (workspace.root / FILE).read_text()


@pytest.fixture
def project(project, accepted):
    project.write(FILE, accepted)
    return project


def entries(project, name=FILE):
    lines = (project.root / name).read_text().splitlines()
    return {line.split()[0].removeprefix("spec/test_"): line for line in lines if "def=" in line}


def test_known_failures_pass_the_gate_as_xfail(project, accepted):
    run = project.faulty(*ALL, "--strict", faults=KNOWN)

    assert run.column("verdict") == ["ok", "known", "known", "known", "known", "ok"]
    assert run["relu"]["attempts"] == ["crash"]
    assert "2 passed, 4 xfailed" in run.stdout
    assert run.code == 0
    assert "6 unchanged" in project.nngate("accept", "nngate-results").stdout
    assert (project.root / FILE).read_text() == accepted


def test_any_other_failure_is_a_regression(project):
    worse = {"abs": "error", "add": "shift=0.6", "neg": "convert:refuse-another", "relu": "abort"}
    run = project.faulty(
        *ALL, *cases("tanh"), faults={**worse, "sign": "load:error", "tanh": "error"}
    )

    assert run.column("verdict") == ["regression"] * 5 + ["ok", "new"]
    assert "passed in faulty==1.0" in run["abs"]["notes"]
    assert "REGRESSION spec/test_add  faulty==1.0 fp32 sim" in run.stdout
    assert "repeat: nngate run --case spec/test_add --toolchain faulty" in run.stdout
    assert "Traceback" not in run.text
    assert run.code == 1


def test_drift_within_the_margin_is_known_and_does_not_move_the_baseline(project, accepted):
    run = project.faulty(*cases("abs", "add"), faults={"add": "shift=0.53"})
    assert (run["add"]["verdict"], run.code) == ("known", 0)
    project.nngate("accept", "nngate-results")
    assert (project.root / FILE).read_text() == accepted


def test_a_fix_fails_only_a_strict_run(project):
    run = project.faulty(*cases("add"))
    assert (run.only["verdict"], run.code) == ("fixed", 0)
    assert project.faulty(*cases("add"), "--strict").code == 1


def test_accept_needs_a_reason_to_give_up_a_pass_and_touches_only_what_ran(project, accepted):
    before = entries(project)
    project.write(FILE, accepted.replace("spec/test_neg", "# the vendor knows\nspec/test_neg"))
    project.faulty(*cases("abs", "add"), faults={"abs": "error"})

    assert "--reason" in project.nngate("accept", "nngate-results").refusal()
    assert entries(project) == before

    assert project.nngate("accept", "nngate-results", "--reason", "vendor's #12").code == 0
    after = entries(project)
    assert [name for name in before if before[name] != after[name]] == ["abs", "add"]
    assert after["add"].endswith(" pass")
    assert "#12" in after["abs"]
    assert "# the vendor knows\nspec/test_neg" in (project.root / FILE).read_text()
    assert project.faulty(*cases("abs", "add"), faults={"abs": "error"}).code == 0


def test_a_newer_version_is_judged_by_the_nearest_older_baseline(project, accepted):
    project.write("golden/baselines/nine.txt", accepted.replace("faulty==1.0", "faulty==1.9"))
    project.write("golden/baselines/later.txt", accepted.replace("faulty==1.0", "faulty==1.11"))
    how = {"faults": KNOWN, "env": {"FAULTY_VERSION": "1.10"}}

    assert project.faulty(*cases("abs"), "--strict", **how).code == 4
    named = project.faulty(*cases("abs", "neg"), "--strict", "--baseline", "faulty==1.0", **how)
    assert (named["neg"]["baseline"], named.code) == ("faulty==1.0", 0)

    run = project.faulty(*cases("abs", "neg"), **how)
    assert (run["neg"]["baseline"], run.code) == ("faulty==1.9", 0)
    assert "the nearest older one judges it: faulty==1.9" in run.stdout

    project.nngate("accept", "nngate-results")
    new = entries(project, "golden/baselines/faulty-1.10-fp32-sim.txt")
    assert [name for name in new if "seen-in" not in new[name]] == ["abs", "neg"]
    assert len(new) == 6


def test_nothing_falls_back_from_a_newer_version_or_across_options(project):
    older = project.faulty(*cases("abs", "neg"), faults=KNOWN, env={"FAULTY_VERSION": "1.0rc1"})
    project.settings(FAULTY, "options.env = { MODE = 'fast' }")
    other = project.faulty(*cases("abs", "neg"), faults=KNOWN)

    for run in (older, other):
        assert (run["neg"]["verdict"], run["neg"]["baseline"], run.code) == ("new", None, 1)


def test_an_entry_is_void_once_its_case_changes(project, accepted):
    line = entries(project)["neg"]
    project.write(FILE, accepted.replace(line, line.replace("def=", "def=0")))
    run = project.faulty(*cases("abs", "neg"), faults=KNOWN)
    assert (run["neg"]["verdict"], run.code) == ("new", 1)


def test_an_unstable_entry_matches_any_result_and_is_counted(project):
    project.faulty(*cases("add"), faults=KNOWN)
    mark = ["accept", "nngate-results", "--unstable", "spec/test_add"]
    assert "--reason" in project.nngate(*mark).refusal()
    project.nngate(*mark, "--reason", "reads stray memory")

    run = project.faulty(*cases("abs", "add"), "--strict", faults={"add": "segv"})
    assert (run["add"]["verdict"], run.code) == ("known", 0)
    assert "1 baseline entries are marked unstable" in run.stdout


def test_a_projects_baseline_starts_from_the_built_in_one_and_then_hides_it(project):
    selection = cases("abs", "adam")
    assert project.nngate("run", *selection).column("verdict") == ["ok", "known"]
    project.nngate("accept", "nngate-results")

    own = project.root / "golden/baselines/onnxruntime-1.32.0-fp32-sim.txt"
    assert len(entries(project, own)) > 2228
    own.write_text(own.read_text().replace("onnxruntime==1.32.0", "onnxruntime==1.33.0"))
    assert project.nngate("run", *selection).column("verdict") == ["ok", "new"]


def test_check_uses_a_baseline_only_when_told_to(project):
    check = [
        "check",
        project.model("ok"),
        project.model("error"),
        *project.data(),
        "--toolchain=faulty",
    ]
    project.nngate(*check)
    project.nngate("accept", "nngate-results")

    assert project.nngate(*check).code == 1
    assert project.nngate(*check, "--baseline", "faulty==1.0").code == 0
    assert (
        "no baseline for faulty==7" in project.nngate(*check, "--baseline", "faulty==7").refusal()
    )
