"""Baseline lines that hold for one kind of CPU."""

from dataclasses import replace

import pytest

from kit import cases
from nngate.config.project import Project
from nngate.errors import UsageError
from nngate.judge.baselines import baseline_file
from nngate.judge.baselines.accept import updates
from nngate.judge.baselines.baseline import Key
from nngate.judge.baselines.patch import baseline_patch
from nngate.judge.builds import changed_during
from nngate.report.diff import changes
from nngate.results import Result, Signature, Stage, Status, Verdict
from nngate.worker import cpu
from nngate.worker.cpu import NO_VNNI, VNNI

FILE = "golden/baselines/faulty-1.0-fp32-sim.txt"
HEAD = "format {}\ntoolchain faulty==1.0\nprecision fp32\ntarget sim\noptions {{}}\n\n"
PASS, CRASH, ERROR = "def=ab pass", "def=ab crash stage=run", "def=ab error stage=run"
WITH, WITHOUT = f"cpu={VNNI} ", f"cpu={NO_VNNI} "
WHY = " reason=why"


def text(*lines, format=None):
    format = format or 1 + any("cpu=" in line for line in lines)
    return HEAD.format(format) + "".join(f"a onnx==1 {line}\n" for line in lines)


def result(status, kind, **more):
    failed = status != "pass"
    found = Result(
        id="a,onnx==1,faulty,fp32,sim",
        suite="ops",
        case="a",
        definition="ab",
        framework="onnx==1",
        toolchain="faulty==1.0",
        precision="fp32",
        target="sim",
        opset=None,
        batch=None,
        options={},
        changed_options={},
        status=Status(status),
        stage=Stage.RUN if failed else None,
        verdict=Verdict.NEW if failed else Verdict.OK,
        attempts=(Status(status),),
        cpu=kind,
        repro="",
    )
    return replace(found, **more)


def accepted(project, before, *results, this_cpu=False, reason="why", unstable=()):
    project.write(FILE, text(*before))
    (update,) = updates(Project.find(project.root), results, reason, unstable, this_cpu)
    return baseline_file.text_of(update.baseline)


@pytest.mark.parametrize(
    ("lines", "statuses"),
    [
        ([PASS, WITHOUT + CRASH], ["pass", "crash", "pass"]),
        ([WITHOUT + CRASH, WITH + ERROR], ["error", "crash", None]),
        ([PASS, WITHOUT + CRASH.replace("ab", "cd")], ["pass", "pass", "pass"]),
    ],
)
def test_the_line_for_a_cpu_wins_there_and_holds_nowhere_else(project, lines, statuses):
    baseline = baseline_file.read(project.write(FILE, text(*lines)))
    found = [
        baseline.entry(Key("a", "onnx==1", None, None, k), "ab") for k in (VNNI, NO_VNNI, None)
    ]
    assert [entry and entry.status for entry in found] == statuses
    assert baseline_file.text_of(baseline) == text(*lines)


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        (text(WITH + PASS, format=1), "line 7: cpu= needs `format 2`"),
        (text("cpu=x86-novnni " + PASS), "unknown cpu 'x86-novnni': did you mean 'x86-no-vnni'"),
        (text("cpu= " + PASS), "unknown cpu ''"),
        (text(WITH + PASS, WITH + CRASH), "line 8: a is listed twice for x86-vnni"),
    ],
)
def test_a_faulty_line_is_refused(project, written, cause):
    with pytest.raises(UsageError, match=cause):
        baseline_file.read(project.write(FILE, written))


@pytest.mark.parametrize(
    ("before", "status", "after"),
    [
        ([PASS], "crash", [PASS, WITHOUT + CRASH + WHY]),
        ([PASS], "pass", [PASS]),
        ([CRASH], "crash", [CRASH]),
        ([CRASH], "pass", [CRASH, WITHOUT + PASS]),
        ([], "crash", [WITHOUT + CRASH + WHY]),
        ([], "pass", [PASS]),
        ([WITH + ERROR], "crash", [WITHOUT + CRASH + WHY, WITH + ERROR]),
        ([PASS + " seen-in=faulty==0.9"], "pass", [PASS]),
    ],
)
def test_this_cpu_ties_only_what_differs(project, before, status, after):
    assert accepted(project, before, result(status, NO_VNNI), this_cpu=True) == text(*after)


@pytest.mark.parametrize(
    ("status", "kind", "after"),
    [
        ("crash", NO_VNNI, [PASS, WITHOUT + CRASH]),
        ("error", NO_VNNI, [PASS, WITHOUT + ERROR + WHY]),
        ("pass", NO_VNNI, [PASS]),
        ("pass", VNNI, [PASS, WITHOUT + CRASH]),
        ("error", VNNI, [ERROR + WHY, WITHOUT + CRASH]),
        ("error", None, [ERROR + WHY, WITHOUT + CRASH]),
    ],
)
def test_a_plain_accept_updates_the_line_of_its_own_kind(project, status, kind, after):
    assert accepted(project, [PASS, WITHOUT + CRASH], result(status, kind)) == text(*after)


def test_a_changed_case_keeps_its_tie(project):
    changed = result("crash", NO_VNNI, definition="cd")
    after = text(PASS, WITHOUT + CRASH.replace("ab", "cd") + WHY)
    assert accepted(project, [PASS, WITHOUT + CRASH], changed) == after


def test_noise_is_tied_only_past_the_margin_and_words_alone_are_not(project):
    def tied(before, status, signature):
        found = result(status, NO_VNNI, signature=signature)
        return accepted(project, [before], found, this_cpu=True)

    quiet = PASS + " snr-db=20.0"
    assert tied(quiet, "pass", Signature(snr_db=18)) == text(quiet)
    assert tied(quiet, "pass", Signature(snr_db=14)) == text(quiet, f"{WITHOUT}{PASS} snr-db=14.0")
    assert tied(ERROR, "error", Signature.of(words="no")) == text(ERROR)


def test_a_failure_may_be_unstable_on_one_kind(project):
    found = accepted(project, [PASS], result("crash", NO_VNNI), this_cpu=True, unstable=["a"])
    assert found == text(PASS, f"{WITHOUT}def=ab unstable{WHY}")


def test_a_tie_needs_a_known_cpu_and_a_broken_pass_needs_a_reason(project):
    with pytest.raises(UsageError, match="does not say which kind of CPU"):
        accepted(project, [PASS], result("crash", None), this_cpu=True)
    with pytest.raises(UsageError, match="needs --reason"):
        accepted(project, [PASS], result("crash", NO_VNNI), this_cpu=True, reason="")


def test_what_fails_in_an_emulator_is_never_excused_on_the_real_cpu(project):
    emulated = result("crash", NO_VNNI, versions={"emulator": "qemu-x86_64 -cpu Haswell"})
    assert accepted(project, [PASS], emulated) == text(PASS, WITHOUT + CRASH + WHY)
    patch = baseline_patch(Project.find(project.root), [emulated]).decode()
    assert "+format 2" in patch
    assert f"+a onnx==1 {WITHOUT}{CRASH}" in patch


def test_a_new_release_carries_over_the_lines_of_other_kinds(project):
    newer = result("pass", VNNI, toolchain="faulty==2.0", baseline="faulty==1.0")
    after = text(PASS, f"{WITHOUT}{CRASH} seen-in=faulty==1.0")
    assert accepted(project, [PASS, WITHOUT + CRASH], newer) == after.replace("1.0", "2.0", 1)


def test_unlike_cpus_are_one_build_and_diff_names_them():
    old, new = result("pass", VNNI), result("crash", NO_VNNI, versions={"emulator": "qemu"})
    assert not list(changed_during([old, new]))
    assert changes([old], [new], 1.1)[0].words.endswith(f"was {VNNI}, and is now {NO_VNNI})")
    assert "CPU" not in changes([old], [replace(new, cpu=VNNI)], 1.1)[0].words


@pytest.mark.slow
def test_a_tied_failure_is_known_on_its_kind_and_fails_the_gate_on_another(project):
    def run(**faults):
        return project.faulty(*cases("abs", "relu"), faults=faults)

    run()
    project.nngate("accept", "nngate-results")
    assert run(relu="segv")["relu"]["cpu"] == cpu.kind()
    said = project.nngate("accept", "nngate-results", "--this-cpu", "--reason=why").stdout
    assert f"1 added, 1 unchanged; 1 for {cpu.kind()} alone" in said
    assert run(relu="segv").column("verdict") == ["ok", "known"]

    file = project.root / FILE
    file.write_text(file.read_text().replace(f"cpu={cpu.kind()}", "cpu=riscv64"))
    elsewhere = run(relu="segv")
    assert (elsewhere["relu"]["verdict"], elsewhere.code) == ("regression", 1)
    assert elsewhere["relu"]["notes"] == [
        "passed in faulty==1.0",
        f"the baseline has a line for another kind of CPU than {cpu.kind()}: "
        "in faulty==1.0 on riscv64: crash at run, SIGSEGV",
    ]
    model = project.model("relu", "(float[2] x) => (float[2] y) { y = Relu(x) }")
    assert "(on riscv64: why)" in project.nngate("inspect", model, "--toolchain=faulty").stdout
