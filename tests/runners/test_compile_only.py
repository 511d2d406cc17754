"""Gates that only compile, and the budgets of their metrics."""

import json
import sys
import tomllib

import pytest

from kit import TOOLCHAINS, cases, command_table

USUAL = "cycles: 12,000\nSRAM used: 7.5 KiB\n"
KEYS = {
    "convert": [sys.executable, str(TOOLCHAINS / "compiler.py"), "{model}", "{artifact}"],
    "metrics": [r"cycles: (?P<cycles>[\d,]+)", r"SRAM used: (?P<sram_kib>[\d.]+) KiB"],
    "cpu_ops": r"on CPU: (?P<op>\w+)",
    "unsupported": r"no kernel for (?P<op>\w+)",
}


@pytest.fixture
def compiles(project):
    project.settings(command_table("npu", **KEYS))

    def run(says=USUAL, out="nngate-results", **env):
        arguments = ["run", *cases("abs"), "--toolchain=npu", f"--out={out}"]
        return project.finish(project.start(*arguments, env={"SAYS": says, **env}), out)

    return run


def test_a_compiled_model_is_never_shown_as_a_pass(compiles):
    run = compiles()

    assert (run.code, run.only["status"], run.only["verdict"]) == (0, "compiled", "ok")
    assert "1 only compiled, with no output compared" in run.text
    assert "passed" not in run.stdout
    assert 'type="compiled"' in (run.folder / "junit.xml").read_text()
    assert "| Abs | compiles 1/1 |" in (run.folder / "operators.md").read_text()
    assert run.only["metrics"].items() >= {"cycles": 12000, "sram_bytes": 7680}.items()
    assert run.only["resources"] == {
        **dict.fromkeys(["artifact_bytes", "convert_ms", "fallbacks"], "measured"),
        **dict.fromkeys(["cycles", "sram_bytes"], "estimated"),
    }
    assert "cycles (estimate)" in (run.folder / "summary.md").read_text()


@pytest.mark.parametrize(
    ("how", "status"),
    [
        ({"WRITES": ""}, "error"),
        ({"CODE": "3"}, "error"),
        ({"says": "no kernel for Abs"}, "unsupported"),
    ],
)
def test_the_exit_code_alone_is_not_trusted(compiles, how, status):
    run = compiles(**how)
    assert (run.only["status"], run.code) == (status, 1)


def test_an_unchanged_model_is_compiled_but_not_in_int8(project):
    copies = {"convert": ["cp", "{model}", "{artifact}"], "precisions": ["fp32", "int8"]}
    project.settings(command_table("npu", **copies))
    precisions = ["--precision=fp32", "--precision=int8"]
    run = project.nngate("check", project.model("net"), "--toolchain=npu", *precisions)

    assert run.column("status") == ["compiled", "unsupported"]
    assert "its artifact is the model as it was given" in run.results[0]["notes"]


def test_the_baseline_guards_what_stays_on_the_npu(project, compiles):
    compiles(USUAL + "on CPU: TANH\non CPU: TANH", "old")
    assert project.nngate("accept", "old").code == 0
    (baseline,) = (project.root / "golden/baselines").iterdir()
    assert baseline.read_text().startswith("format 3")
    assert 'compiled cpu-ops="TANH*2"' in baseline.read_text()

    fewer, same, more, other = (
        compiles(USUAL + "".join(f"on CPU: {op}\n" for op in ops), f"run-{n}")
        for n, ops in enumerate([["TANH"], ["TANH"] * 2, ["TANH"] * 3, ["TANH", "ADD"]])
    )
    verdicts = [(run.only["verdict"], run.code) for run in (fewer, same, more, other)]
    assert verdicts == [("fixed", 0), ("ok", 0), ("regression", 1), ("regression", 1)]
    assert "more on the CPU than the baseline lists" in more.text
    assert "needs --reason" in project.nngate("accept", "run-2").refusal()
    project.nngate("triage", "run-3", "--out=tickets")
    ticket = next(project.root.glob("tickets/*/ticket.md")).read_text()
    assert "- Left to the CPU: TANH, ADD" in ticket
    assert "the baseline of npu has it compiled, with TANH*2 on the CPU" in ticket
    assert "compiles on npu" in project.nngate("reduce", "spec/test_abs", "--toolchain=npu").stdout
    changed = project.nngate("diff", "old", "run-3")
    assert (changed.code, "on the CPU: ADD,TANH, from TANH*2" in changed.stdout) == (1, True)


def test_a_toolchain_that_stops_running_models_regresses(project, compiles):
    run = [sys.executable, str(TOOLCHAINS / "vendor.py"), "run", "{model}", "{inputs}", "{outputs}"]
    project.settings(command_table("npu", run=run, **KEYS))
    assert compiles().only["status"] == "pass"
    project.nngate("accept", "nngate-results")

    project.settings(command_table("npu", **KEYS))
    assert compiles().only["verdict"] == "regression"


def test_a_recorded_budget_catches_a_rise_and_a_missing_figure(project, compiles):
    compiles(out="old")
    assert project.nngate("budget", "old").code == 0
    (budget,) = tomllib.loads((project.root / "golden/budgets.toml").read_text())["budget"]
    limits = {"artifact_bytes": 7, "fallbacks": 0, "cycles": 12120, "sram_bytes": 7756}
    assert budget["metrics"] == limits

    assert compiles().code == 0
    slow = compiles(USUAL.replace("12,000", "12,500"), "slow")
    assert (slow.only["status"], slow.code) == ("slow", 1)
    assert "cycles is 12,500 by the compiler's estimate, 3.1% over" in slow.only["detail"]
    assert "passed nothing" not in slow.text
    assert "needs --reason" in project.nngate("budget", "slow").refusal()
    silent = compiles("cycles: 12000")
    assert (silent.only["status"], silent.code) == ("lost", 6)
    assert "sram_bytes, which the toolchain did not tell" in silent.only["detail"]


def test_diff_lists_growth_and_fails_on_it_if_asked(project, compiles):
    compiles(out="old")
    compiles("cycles: 13200\nSRAM used: 7 KiB", "new")
    listed = project.nngate("diff", "old", "new", "--json")

    assert [(c["kind"], c["detail"]) for c in json.loads(listed.stdout)["changes"]] == [
        ("growth", "cycles (estimate) 13,200, from 12,000: +10.0%"),
        ("saving", "sram_bytes (estimate) 7,168 B, from 7,680 B: -6.7%"),
    ]
    codes = [project.nngate("diff", "old", "new", f"--max-growth={n}").code for n in (5, 20)]
    assert [listed.code, *codes] == [0, 1, 0]


@pytest.mark.parametrize(
    ("line", "outcome"),
    [
        ('metrics.sram_bytes = "8 KiB"', "compiled"),
        ('metrics = { sram_bytes = "7kb" }', "slow"),
        ("metrics.fallbacks = 0", "compiled"),
        ("metrics.cycle = 5", "did you mean 'cycles'"),
        ("cycles = 5", "write metrics.cycles"),
        ('metrics.cycles = "many"', "must be a number"),
    ],
)
def test_a_budget_that_is_written_by_hand(project, compiles, line, outcome):
    project.write("golden/budgets.toml", f"[[budget]]\ncase = '*'\ntoolchain = 'npu'\n{line}")
    run = compiles()
    assert outcome in (run.only["status"] + run.only["detail"] if run.results else run.text)
    assert run.results or run.code == 4


def test_what_needs_a_runtime_is_refused(project):
    project.settings(command_table("npu", **KEYS))
    model = [project.model("net"), "--toolchain=npu"]

    assert "no latency" in project.nngate("check", *model, "--latency").refusal()
    assert "nothing to run on" in project.nngate("check", *model, "--target=emulated").refusal()
