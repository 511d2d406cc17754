"""Runs in which nothing was shown to be right. None of them may exit with 0."""

from xml.etree import ElementTree

import pytest

from kit import cases

PLUGIN = 'pytest_plugins = ["nngate.plugin"]\n'
SUITE = """
import os
import pytest
{top}

@pytest.mark.cases("spec")
def test_it(case, gate):
    if case.id == "spec/test_neg":
        {instead}
        return
    gate.verify(case)
"""


def red_in_junit(run):
    root = ElementTree.parse(run.folder / "junit.xml").getroot()
    return int(root.get("failures")) + int(root.get("errors"))


@pytest.mark.parametrize("fault", ["convert:refuse", "no-outputs", "previous", "exit"])
def test_a_toolchain_that_gets_nothing_right_fails_even_against_its_own_baseline(project, fault):
    first = project.faulty(*cases("abs", "neg"), faults={"*": fault})
    assert "pass" not in first.column("status")
    assert first.code == 1
    assert project.nngate("accept", "nngate-results").code == 0

    again = project.faulty(*cases("abs"), faults={"*": fault})
    assert (again.only["verdict"], again.code) == ("known", 1)
    assert "nothing passed with faulty==1.0 on sim" in again.stdout
    assert red_in_junit(again) == 1


@pytest.mark.parametrize(
    "selection",
    [
        ["--case", "spec/no_such_case"],
        [*cases("abs"), "--case", "spec/test_asb"],
        ["spec", "--op", "Frobnicate"],
        ["spec", "--opset", "99"],
        [*cases("abs"), "--", "-k", "nothing"],
        ["--case", "spec/no_such_case", "-n", "1"],
    ],
    ids=" ".join,
)
def test_a_filter_that_selects_nothing_exits_with_5(project, selection):
    run = project.nngate("run", *selection)
    assert (run.code, red_in_junit(run)) == (5, 1)


def test_a_named_toolchain_that_no_case_is_for_is_pointed_out(project):
    both = project.nngate(
        "run", "spec", *cases("abs"), "--toolchain=onnxruntime", "--toolchain=litert"
    )
    assert "left out: no selected case is for litert==2.4.1" in both.stdout
    assert project.nngate("run", "spec", "--toolchain=litert").code == 5


def test_an_empty_selection_under_plain_pytest_is_not_saved_by_other_tests(project):
    project.write("conftest.py", PLUGIN)
    project.write("suites/test_spec.py", SUITE.format(top="def test_other(): pass", instead="pass"))
    assert project.pytest("suites", "--nn-case", "spec/no_such_case").code == 5


@pytest.mark.parametrize(
    ("instead", "why", "more"),
    [
        ("pytest.skip('no licence')", "pytest skipped it: no licence", []),
        pytest.param(
            "pytest.skip('no licence')",
            "pytest skipped it: no licence",
            ["-n", "2"],
            marks=pytest.mark.slow,
        ),
        ("pytest.xfail('later')", "pytest skipped it", []),
        ("pass", "did not call gate.verify", []),
        ("os._exit(0)", "crashed while running", ["-n", "1"]),
    ],
    ids=["skip", "skip-xdist", "xfail", "no-verify", "dead-xdist-worker"],
)
def test_a_planned_test_without_a_result_is_lost(project, instead, why, more):
    project.write("suites/test_spec.py", SUITE.format(top="", instead=instead))
    run = project.nngate("run", *cases("abs", "neg", "relu"), *more)

    assert (run["neg"]["status"], run["neg"]["verdict"]) == ("lost", "untested")
    assert why in run["neg"]["detail"]
    assert (run["abs"]["status"], run["relu"]["status"]) == ("pass", "pass")
    assert (run.code, red_in_junit(run)) == (6, 1)


def test_a_skipped_file_loses_its_whole_suite(project):
    project.write("conftest.py", PLUGIN)
    project.write("suites/test_spec.py", SUITE.format(top="pytest.importorskip('sdk')", instead=""))

    for run in (
        project.nngate("run", *cases("abs", "neg")),
        project.pytest("suites", "--nn-case", "spec/test_abs", "--nn-case", "spec/test_neg"),
    ):
        assert (run.column("status"), run.code) == (["lost", "lost"], 6)


@pytest.mark.parametrize("change", ["items.pop()", "items[-1].add_marker('skip')"])
def test_a_conftest_cannot_drop_or_skip_a_test_unnoticed(project, change):
    hook = (
        "import pytest\n@pytest.hookimpl(trylast=True)\ndef pytest_collection_modifyitems(items):"
    )
    project.write("conftest.py", f"{PLUGIN}{hook}\n    {change}\n")
    run = project.nngate("run", *cases("abs", "neg"))
    assert (run.column("status"), run.code) == (["pass", "lost"], 6)


def test_ending_pytest_with_0_is_not_green(project):
    project.write("suites/test_spec.py", SUITE.format(top="", instead="pytest.exit('bye', 0)"))
    run = project.nngate("run", *cases("abs", "neg", "relu"))
    assert (run.column("status"), run.code) == (["pass", "lost", "lost"], 6)


def test_an_xfail_marker_does_not_excuse_a_failure(project):
    top = "pytestmark = pytest.mark.xfail"
    project.write("suites/test_spec.py", SUITE.format(top=top, instead="gate.verify(case)"))
    run = project.faulty(*cases("abs", "neg"), faults={"neg": "shift=1"})
    assert (run.column("verdict"), run.code) == (["ok", "new"], 1)


def test_a_suites_own_assertion_fails_the_run(project):
    instead = "assert gate.verify(case).status == 'crash'"
    project.write("suites/test_spec.py", SUITE.format(top="", instead=instead))
    run = project.nngate("run", *cases("neg"))
    assert (run.only["status"], run.code, red_in_junit(run)) == ("pass", 1, 1)


def test_a_suite_file_that_does_not_import_is_a_usage_error(project):
    project.write("suites/test_mine.py", "import no_such_module")
    run = project.nngate("run", *cases("abs"))
    assert (run.code, run.about["finished"]) == (4, False)
    assert "no_such_module" in run.stdout


def test_stopping_at_the_first_failure_is_an_unfinished_run(project):
    run = project.faulty(*cases("abs", "neg", "relu"), "--", "-x", faults={"neg": "error"})
    assert (run.code, run.about["finished"]) == (1, False)


@pytest.mark.parametrize(
    "option", ["--toolchain=onnxruntime==0.0.404", "--framework=onnx==0.0.404"]
)
def test_a_version_that_cannot_be_installed_is_lost(project, option):
    run = project.nngate("run", "spec", *cases("abs"), option, env={"PIP_NO_INDEX": "1"})
    assert (run.only["status"], run.code) == ("lost", 6)
    assert "==0.0.404 cannot be installed" in run.only["detail"]
    assert project.nngate("accept", "nngate-results").code == 5
