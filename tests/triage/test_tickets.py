"""`nngate triage`: from a red run to a ticket for each cause."""

import fcntl
import json
import os
import re
import shutil
import signal
import sys
import sysconfig
import zipfile

import numpy as np
import onnx
import pytest

from kit import (
    CHECKOUT,
    HOSTILE,
    TOOLCHAINS,
    WRONG,
    buried_pad_maxpool,
    cases,
    hostile_model,
    wait_until,
)
from nngate.cases import tensorfile
from nngate.triage.tickets import values
from nngate.worker.values import Narrow

TRIAGE = ["triage", "nngate-results", "--out=tickets"]
# Without `site`, the link to this checkout is not followed, and nngate cannot be imported.
BARE = {"program": [sys.executable, "-S"], "env": {"PYTHONPATH": sysconfig.get_path("purelib")}}


def tickets(project, out="tickets"):
    found = sorted((project.root / out).glob("*/ticket.md"))
    return {path.parent.name: path.read_text() for path in found}


def reasons(project):
    (baseline,) = (project.root / "golden/baselines").iterdir()
    return dict(re.findall(r'^spec/test_(\S+) .* reason="?(.*?)"?$', baseline.read_text(), re.M))


@pytest.mark.slow
def test_five_planted_bugs_give_five_tickets_whose_scripts_need_no_nngate(project):
    source = (TOOLCHAINS / "five_bugs.py").read_text()
    project.write("acme.py", source)
    project.settings("[toolchains.acme]\nadapter = 'acme.py'")
    ops = [
        f"--op={op}" for op in ("AveragePool", "Resize", "Gather", "Softmax", "BatchNormalization")
    ]
    run = ["run", "ops", "patterns", "models", "spec", *ops, "--toolchain=acme", "--no-backtrace"]
    project.nngate(*run, "-n2")
    project.nngate("accept", "nngate-results", "--reason=onnxruntime's own")
    project.write("acme.py", source.replace("BUGS = False", "BUGS = True"))
    assert project.nngate(*run, "-n2").column("verdict").count("regression") > 100

    done = project.nngate(*TRIAGE)
    found = tickets(project)
    assert done.code == 0, done.text
    records = {
        name: json.loads((project.root / "tickets" / name / "reduced.json").read_text())
        for name in found
    }
    guilty = [(r["status"], [node["op"] for node in r["nodes"]]) for r in records.values()]
    assert guilty == [
        ("crash", ["AveragePool"]),
        ("mismatch", ["Softmax"]),
        ("mismatch", ["Conv", "BatchNormalization"]),
        ("error", ["Resize"]),
        ("unsupported", ["Gather"]),
    ], done.text
    assert project.nngate("-c", "import nngate.worker", **BARE).code == 1
    signs = ["Segmentation fault", "wrong values", "wrong values", "scheduler", "no kernel"]
    for name, sign in zip(found, signs, strict=True):
        script = project.nngate(f"tickets/{name}/repro.py", **BARE)
        assert script.code != 0
        assert sign in script.text, script.text
        assert "Warning" not in found[name]

    project.nngate("accept", "nngate-results", "--reason=not explained yet")
    project.nngate("accept", "tickets")
    listed = (project.root / "golden/baselines/acme-2.0-fp32-sim.txt").read_text()
    assert "not explained yet" not in listed
    assert re.search(r"; inferred from \S+: it reduces to", listed)


def test_a_ticket_tells_a_vendor_what_is_wrong_and_accept_takes_a_cause(project):
    faults = {"relu": "segv", "abs": "shift=1", "neg_example": "error", "neg": "error"}
    chosen = cases(*faults, "exp")
    project.faulty(*chosen)
    project.nngate("accept", "nngate-results")
    project.faulty(*chosen, faults=faults)
    done = project.nngate(*TRIAGE, faults=faults)

    assert done.code == 0, done.text
    assert "[1/3] reducing Relu: crash while running (SIGSEGV), in 1 tests" in done.stderr
    found = tickets(project)
    assert list(found) == ["01-crash-Relu", "02-mismatch-Abs", "03-error-Neg"]
    wrong = found["02-mismatch-Abs"]
    assert wrong.startswith("# Abs: wrong values, in faulty==1.0\n")
    expected, got = map(float, re.search(r"\| y\\\[.*\] \| (\S+) \| (\S+) \|", wrong).groups())
    assert got == pytest.approx(expected + 1)
    assert "| faulty | 1.0 |" in wrong
    assert "It fails 2 tests (2 regression). Where a test was not reduced" in found["03-error-Neg"]
    assert "](02-mismatch-Abs/ticket.md)" in (project.root / "tickets/index.md").read_text()

    with zipfile.ZipFile(project.root / "tickets/03-error-Neg/other-cases.zip") as others:
        assert "spec-test_neg/model.onnx" in others.namelist()

    shutil.rmtree(project.root / "nngate-results")
    assert "needs --reason" in project.nngate("accept", "tickets").refusal()
    assert project.nngate("accept", "tickets/03-error-Neg", "--reason=filed as 12").code == 0
    assert reasons(project) == {"neg": "filed as 12", "neg_example": "filed as 12"}
    assert project.faulty(*chosen, faults=faults).column("verdict").count("regression") == 2


def test_known_failures_with_no_reason_get_what_was_seen(project):
    faults = {"abs": "shift=1", "neg": "segv", "neg_example": "segv", "exp": "refuse"}
    project.faulty(*cases("abs"), faults=faults)
    project.nngate("accept", "nngate-results", "--reason=understood")
    project.faulty(*cases(*faults, "relu"), faults=faults)
    project.nngate("accept", "nngate-results")
    assert project.faulty(*cases(*faults, "relu"), faults=faults).code == 0

    done = project.nngate(*TRIAGE, faults=faults)
    assert list(tickets(project)) == ["01-crash-Neg"]
    assert "2 known failures get no ticket: --known takes them too" in done.stdout
    assert project.nngate("accept", "tickets").code == 0
    found = reasons(project)
    assert found.pop("abs") == "understood"
    seen = "seen: crash while running (SIGSEGV) in Neg"
    assert found["neg_example"] == f"{seen}, which reduces to one Neg node"
    assert found["neg"] == f"{seen}, its only operator"

    assert project.nngate("triage", "nngate-results", "--out=none").code == 5
    assert not (project.root / "none").exists()
    project.nngate("triage", "nngate-results", "--out=all", "--known", faults=faults)
    assert len(tickets(project, "all")) == 3


def test_a_cause_that_is_not_reduced_has_its_ticket_and_the_lab_gets_none(project):
    faults = {"abs": "poison", "neg": "victim"}
    project.faulty(*cases(*faults), faults=faults)
    lines = (project.root / "nngate-results/results.jsonl").read_text().splitlines()
    lost = {"status": "lost", "stage": "load", "verdict": "untested", "detail": "no board"}
    lines[0] = json.dumps(json.loads(lines[0]) | lost)
    project.write("nngate-results/results.jsonl", "\n".join(lines))
    done = project.nngate(*TRIAGE, faults=faults)

    (ticket,) = tickets(project).values()
    assert "is not reduced: it passes when it is run alone" in ticket
    assert "It comes and goes" in ticket
    assert (project.root / "tickets/01-crash-Neg/evidence/model.onnx").exists()
    assert "1 tests get no ticket, as nothing shows a fault of the toolchain" in done.stdout


def test_a_model_that_lists_an_output_twice_is_checked_and_reduced(project, wrong):
    text = "(float[2,3] x) => (float[2,3] y, float[2,3] y) { t = Abs(x) y = Neg(t) }"
    model = project.model("twice", text)
    assert project.nngate("check", model).only["status"] == "pass"

    fault = {"WRONG": "y = y + ('Neg' in ops)"}
    assert project.nngate("check", model, WRONG, env=fault).only["status"] == "mismatch"
    done = project.nngate(*TRIAGE, env=fault)
    assert list(tickets(project)) == ["01-mismatch-Neg"], done.text


BREAKS_ON_ABS = """
    from nngate.cli import main
    from nngate.triage.tickets import work

    work.check_cuttable = lambda case, framework: 1 / ("abs" not in case.id)
    main()
"""


def test_a_bug_in_one_reduction_costs_no_ticket(project):
    faults = {"abs": "segv", "neg": "shift=1"}
    project.faulty(*cases(*faults), faults=faults)
    program = [sys.executable, project.write("broken.py", BREAKS_ON_ABS)]
    done = project.nngate(*TRIAGE, program=program, faults=faults)

    assert "a bug in nngate stopped it: ZeroDivisionError" in tickets(project)["01-crash-Abs"]
    assert "Traceback" in done.text
    assert (project.root / "tickets/02-mismatch-Neg/repro.py").exists()


def test_another_build_is_not_taken_for_the_runs(project):
    project.faulty(*cases("abs"), faults={"abs": "shift=1"})
    project.nngate(*TRIAGE, faults={"abs": "shift=1"}, env={"FAULTY_VERSION": "2.0"})
    (ticket,) = tickets(project).values()
    assert "the run had version 1.0, and the toolchain here has version 2.0" in ticket


@pytest.mark.parametrize("stop", ["time", signal.SIGINT, signal.SIGKILL])
def test_it_stops_with_nothing_lost_and_goes_on(project, stop):
    faults = {"abs": "segv", "neg": "shift=1"}
    project.faulty(*cases(*faults), faults=faults)
    hanging = project.root / "hanging"
    how = {"faults": {**faults, "neg": "hang"}, "env": {"HANGING": str(hanging)}}
    if stop == "time":
        how["faults"]["abs"] = "hang"
        first = project.nngate(*TRIAGE, "--time-limit=2", **how)
    else:
        process = project.start(*TRIAGE, **how)
        wait_until(hanging.exists)
        os.killpg(process.pid, stop)
        first = project.finish(process)
    assert first.code == {"time": 0, signal.SIGINT: 2, signal.SIGKILL: -9}[stop], first.text
    if stop != signal.SIGKILL:
        assert "is not reduced" in tickets(project)["02-mismatch-Neg"]
        assert "the same command goes on" in first.stdout

    second = project.nngate(*TRIAGE, faults=faults)
    assert ("reducing Abs" in second.stderr) == (stop == "time")
    assert len(list(project.root.glob("tickets/*/repro.py"))) == len(tickets(project)) == 2
    assert not list(project.root.glob("tickets/*/evidence"))
    assert "reducing" not in project.nngate(*TRIAGE, faults=faults).stderr


def test_a_users_model_is_warned_of_and_its_text_stays_text(project):
    project.nngate("check", *hostile_model(project), "--toolchain=faulty", faults={"*": "shift=1"})
    done = project.nngate(*TRIAGE, faults={"plain": "shift=1", "*": "shift=1"})

    (ticket,) = tickets(project).values()
    assert "holds weights and data of your own model" in ticket
    assert "may hold its weights" in done.stdout
    prose = re.sub(r"^(`{3,})\n.*?^\1$", "", ticket, flags=re.M | re.S)
    for text in (prose, (project.root / "tickets/index.md").read_text()):
        assert not re.search(r"(?<!\\)<|@team|\x1b", text)
    assert "\\<script\\>" in prose
    assert "\x1b" not in done.text
    assert HOSTILE in np.load(next(project.root.glob("tickets/*/evidence/expected.npz")))


@pytest.mark.slow
def test_the_first_bad_release_of_a_real_bug_is_found(project):
    project.nngate("check", buried_pad_maxpool(project), "--toolchain=onnxruntime==1.22.1")
    done = project.nngate(*TRIAGE)

    ticket = tickets(project)["01-mismatch-MaxPool-Pad"]
    assert "it first fails in onnxruntime 1.20.0, and passes in 1.19.2" in ticket, done.text
    model = onnx.load(project.root / "tickets/01-mismatch-MaxPool-Pad/model.onnx")
    assert [node.op_type for node in model.graph.node] == ["Pad", "MaxPool"]


@pytest.mark.parametrize(
    ("expected", "actual", "row"),
    [
        (np.float32(1), np.float32("nan"), ("y", "1.0", "nan")),
        (np.array(["a", "b"]), np.array(["a", "c"]), ("y[1]", "b", "c")),
        (np.int64([2**60]), np.int64([2**60 + 1]), ("y[0]", str(2**60), str(2**60 + 1))),
        (np.zeros(2, bool), np.zeros((1, 2), bool), ("y", "bool [2]", "bool [1, 2]")),
        ([np.ones(1)], [np.zeros(1)], ("y[0][0]", "1.0", "0.0")),
        (Narrow("int4", np.uint8([1])), Narrow("int4", np.uint8([15])), ("y[0]", "1", "-1")),
    ],
)
def test_expected_and_got_are_shown_for_every_kind_of_value(tmp_path, expected, actual, row):
    for name, value in (("expected", expected), ("actual", actual)):
        value = np.asarray(value) if isinstance(value, np.generic) else value
        tensorfile.write(tmp_path / f"{name}.npz", {"y": value})
    assert values.rows(tmp_path / "expected.npz", tmp_path / "actual.npz") == [row]


def test_a_run_of_the_first_release_is_triaged(project):
    shutil.copytree(CHECKOUT / "tests/released/project", project.root, dirs_exist_ok=True)
    done = project.nngate("triage", "runs/whole", "--out=tickets", "--known")
    assert done.code == 0, done.text
    assert any(project.root.glob("tickets/*-mismatch-Tanh/repro.py")), done.text


def test_bad_input_is_refused_and_nothing_is_lost(project):
    run = project.faulty(*cases("abs"), faults={"abs": "shift=1"})
    project.write("notes/mine.txt", "keep")
    assert "it is no run folder" in project.nngate("triage", "notes").refusal()
    assert "not from a triage" in project.nngate(*TRIAGE[:2], "--out=notes").refusal()
    assert os.listdir(project.root / "notes") == ["mine.txt"]

    held = os.open(run.folder, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    assert "still writing" in project.nngate(*TRIAGE).refusal()
    os.close(held)

    project.nngate(*TRIAGE)
    before = tickets(project)
    other = project.faulty(*cases("neg"), faults={"neg": "shift=1"})
    assert "the triage of another run" in project.nngate(*TRIAGE).refusal()
    project.write("nngate-results/run.json", json.dumps(other.about | {"format": 9}))
    assert "needs a newer nngate" in project.nngate(*TRIAGE).refusal()
    assert tickets(project) == before
