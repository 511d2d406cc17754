"""What a run leaves for people and for CI. The page itself is in test_page.py."""

import csv
import json
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from kit import FAULTY, cases, hostile_model

pytestmark = pytest.mark.slow
SELECTION = cases("abs", "neg", "relu", "exp", "sin")


def run_as(project, name, *words, version="1.0", **how):
    run = project.faulty(*(words or SELECTION), env={"FAULTY_VERSION": version}, **how)
    shutil.rmtree(project.root / name, ignore_errors=True)
    shutil.copytree(run.folder, project.root / name)
    return run


def diff(project, *words):
    run = project.nngate("diff", *words, "--json")
    changes = json.loads(run.stdout)["changes"]
    return run.code, {
        (c["new"] or c["old"]).split(",")[0].rpartition("_")[2]: c["kind"] for c in changes
    }


def test_diff_pairs_releases_and_fails_on_what_is_worse_or_missing(project):
    run_as(project, "old", faults={"neg": "error", "relu": "refuse", "exp": "shift=1"})
    faults = {"abs": "segv", "relu": "segv", "exp": "shift=0.5"}
    run_as(project, "new", *cases("abs", "neg", "relu", "exp", "cos"), version="2.0", faults=faults)

    assert diff(project, "old", "new") == (
        1,
        {
            "abs": "regression",
            "sin": "missing",
            "relu": "changed failure",
            "neg": "fix",
            "cos": "added",
        },
    )
    assert "REGRESSION: 1\n  spec/test_abs" in project.nngate("diff", "old", "new").stdout
    assert diff(project, "old", "old") == (0, {})

    run_as(project, "fewer", *cases("abs", "neg"))
    assert diff(project, "old", "fewer")[0] == 1
    project.nngate("run", *cases("abs", "neg"), "--toolchain=onnxruntime")
    assert diff(project, "fewer", "nngate-results") == (0, {})
    project.write(
        "nngate.toml", "[toolchains.faulty]\nkind = 'onnxruntime'\npython = 'gone/python'"
    )
    run_as(project, "lost", *cases("abs", "neg"))
    assert diff(project, "fewer", "lost") == (1, {"abs": "missing", "neg": "missing"})
    assert diff(project, "lost", "lost")[0] == 6


def test_diff_lists_a_slowdown_and_fails_on_it_when_asked(project):
    with (project.root / "nngate.toml").open("a") as settings:
        settings.write("\n[latency]\nseconds = 0.01\nwarmup = 0\nruns = 5\n")
    run_as(project, "old", "latency", *cases("abs"))
    run_as(project, "new", "latency", *cases("abs"), faults={"abs": "sleep=0.05"})
    assert diff(project, "old", "new") == (0, {"abs": "slowdown"})
    assert diff(project, "old", "new", "--max-slowdown=50%")[0] == 1


def test_a_failing_run_leaves_a_patch_that_makes_it_pass(project):
    def patched(**faults):
        assert project.faulty(*SELECTION, faults=faults).code == 1
        subprocess.run(
            ["git", "apply", "nngate-results/baseline.patch"], cwd=project.root, check=True
        )
        run = project.faulty(*SELECTION, faults=faults)
        assert (run.code, (run.folder / "baseline.patch").exists()) == (0, False)
        return run

    patched(neg="error")
    (file,) = (project.root / "golden/baselines").iterdir()
    gone = "ops/Gone/x onnx==1.24.0 def=0 pass\nspec/test_gone onnx==1.24.0 def=0 pass"
    file.write_bytes(b"\xef\xbb\xbf" + (file.read_text() + gone).replace("\n", "\r\n").encode())
    run = patched(neg="error", abs="segv")
    assert 'cause=SIGSEGV reason="not explained yet"' in file.read_text()
    assert "lists 2 cases that do not exist: ops/Gone/x, spec/test_gone" in run.stdout


def test_operator_support_blames_only_a_lone_operator(project):
    project.model("sound", "(float[2] x) => (float[2] y) { a = Abs(x) y = Neg(a) }")
    project.model("error", "(float[2] x) => (float[2] y) { a = Abs(x) y = Exp(a) }")
    project.model("segv", "(float[2] x) => (float[2] y) { y = Neg(x) }")
    run = project.nngate(
        "check", "sound.onnx", "error.onnx", "segv.onnx", "--toolchain=faulty", "--no-backtrace"
    )

    rows = csv.DictReader((run.folder / "operators.csv").read_text().splitlines())
    assert [(row["operator"], row["support"], row["crash"]) for row in rows] == [
        ("Abs", "supported", "0"),
        ("Neg", "faulty", "1"),
        ("(no single operator)", "failing", "0"),
    ]
    assert "| Neg | faulty 1/2 |" in (run.folder / "operators.md").read_text()


def test_a_models_text_stays_text_everywhere(project):
    arguments = hostile_model(project)
    given = set(project.root.iterdir())
    run = project.nngate("check", *arguments, "--toolchain=faulty", faults={"*": "shift=1"})
    assert (run.code, run.only["status"]) == (1, "mismatch")

    reports = {path.name: path.read_text() for path in run.folder.glob("*.*")}
    for name, text in {"the terminal": run.text, **reports}.items():
        assert not {"\x1b", "\x07"} & set(text), name

    failure = ElementTree.parse(run.folder / "junit.xml").find(".//failure")
    assert "<script>" in failure.get("message")
    assert "<script>alert" not in (run.folder / "report.html").read_text()
    outside_the_fences = "".join((run.folder / "summary.md").read_text().split("````")[::2])
    assert "<b>" not in outside_the_fences
    assert "@team" not in outside_the_fences
    assert (run.folder / run.only["evidence"]).parent == run.folder / "evidence"

    shell = ["sh", "-c", 'nngate() { printf %s "$2"; }; ' + run.only["repro"]]
    assert subprocess.check_output(shell, text=True, cwd=project.root) == run.only["case"]

    # No name of the model's was run as a command, or became the name of a file.
    assert set(project.root.iterdir()) - given == {run.folder}
    written = [path.name for path in run.folder.rglob("*")]
    assert "actual.npz" in written
    assert [name for name in written if not re.fullmatch(r"\w[\w.+-]*", name)] == []


def test_the_summary_fits_a_comment_however_much_fails(project):
    # Each operator makes a cause of its own, and long names and notes make each account long.
    ops = "Abs Atan Ceil Cos Elu Erf Exp Floor Neg Relu Selu Sigmoid Sign Sin Softsign Tanh"
    folder, output = "/".join(["#" * 200] * 7), "y" * 2000
    project.settings(FAULTY, f"[[tolerance]]\natol = 0.001\nreason = '{'because ' * 200}'")
    (project.root / folder).mkdir(parents=True)
    graph = f"(float[2] x) => (float[2] {output}) {{ {output} = OP(x) }}"
    models = [project.model(f"{folder}/{op}", graph.replace("OP", op)) for op in ops.split()]
    run = project.nngate("check", *models, "--toolchain=faulty", faults={"*": "shift=1"})
    assert run.column("status") == ["mismatch"] * len(models)

    text = (run.folder / "summary.md").read_text()
    assert 50_000 < len(text) <= 65_536  # Nearly full, and within GitHub's limit.
    assert text.startswith("## ❌ nngate: GATE FAILED (exit 1)")
    assert text.count("\n```\n") == 2 * text.count("\nrepeat: nngate check ") > 0
    assert text.endswith("The run's `report.html` has everything.\n")
