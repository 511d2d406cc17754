"""What a run writes, and what it leaves alone."""

import json
from xml.etree import ElementTree

import pytest

from kit import CHECKOUT, cases, wait_until

CONTRACT = """format id suite case ops framework toolchain opset batch precision target options
versions reference baseline attempts status stage verdict detail signal metrics latency_ms
seconds repro"""


def test_the_three_files_agree_under_xdist(project):
    selection = cases("abs", "adam", "neg")
    run = project.faulty(*selection, "--toolchain=onnxruntime", "-n", "2", faults={"neg": "segv"})

    assert all(set(CONTRACT.split()) <= set(result) for result in run.results)
    assert len(set(run.column("id"))) == 6
    (crash,) = [result for result in run.results if result["status"] == "crash"]
    assert (crash["ops"], crash["opset"], crash["framework"]) == (["Neg"], 13, "onnx==1.24.0")
    assert (run.folder / crash["evidence"] / "model.onnx").exists()

    about = run.about
    assert (about["format"], about["finished"], about["exit_code"], run.code) == (1, True, 1, 1)
    assert about["verdicts"] == {"ok": 3, "known": 1, "new": 2}
    assert [each["toolchain"] for each in about["toolchains"]] == [
        "faulty==1.0",
        "onnxruntime==1.32.0",
    ]
    junit = ElementTree.parse(run.folder / "junit.xml").getroot()
    assert (junit.get("tests"), junit.get("failures"), len(junit.findall(".//skipped"))) == (
        "6",
        "2",
        1,
    )


def test_a_new_run_clears_the_earlier_one_and_nothing_else(project):
    first = project.faulty(*cases("abs", "neg"), faults={"neg": "error"})
    own = [
        project.write(f"nngate-results/{name}", "mine") for name in ("notes.txt", "evidence/a/b")
    ]

    second = project.faulty(*cases("relu"))
    assert second.column("case") == ["spec/test_relu"]
    assert not (first.folder / first["neg"]["evidence"]).exists()
    assert [path.read_text() for path in own] == ["mine", "mine"]


def test_another_tools_file_is_not_overwritten(project):
    theirs = project.write("reports/junit.xml", "<theirs/>")
    assert "junit.xml" in project.nngate("run", *cases("abs"), "--out", "reports").refusal()
    assert theirs.read_text() == "<theirs/>"


def test_two_runs_do_not_share_a_folder(project):
    hanging = project.root / "hanging"
    check = ["check", project.model("hang"), *project.data(), "--toolchain=faulty"]
    first = project.start(*check, env={"HANGING": str(hanging)})
    wait_until(hanging.exists)

    assert "another run is writing there" in project.nngate(*check).refusal()
    first.terminate()
    assert project.finish(first).code == 2


def test_accept_refuses_results_with_lines_missing(project):
    run = project.faulty(*cases("abs", "neg"))
    (run.folder / "results.jsonl").write_text(json.dumps(run.results[0]) + "\n")
    assert "1 of the run's 2 results" in project.nngate("accept", "nngate-results").refusal()


@pytest.mark.slow
def test_plain_pytest_takes_the_same_options_and_groups_failures(project):
    project.write("conftest.py", (CHECKOUT / "conftest.py").read_text())
    project.write("suites/test_spec.py", (CHECKOUT / "suites/test_spec.py").read_text())
    project.write("tests/test_other.py", "def test_other(): pass")
    assert project.pytest("tests").code == 0
    assert not (project.root / "nngate-results").exists()

    run = project.pytest(
        "suites", "--nn-toolchain=faulty", "--nn-op=abs", "--nn-opset=13", faults={"abs": "error"}
    )
    assert (run["abs"]["verdict"], run.code) == ("new", 1)
    assert run.stdout.count("internal compiler error") == 1
    assert run.stdout.splitlines()[-1].startswith("GATE FAILED")


def test_a_terminal_that_knows_only_ascii_still_gets_the_verdict(project):
    check = ["check", project.model("shift=1"), *project.data(), "--toolchain=faulty"]
    run = project.nngate(*check, env={"PYTHONIOENCODING": "ascii"})
    assert (run.code, run.stdout.splitlines()[-1][:11]) == (1, "GATE FAILED")
