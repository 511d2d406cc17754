"""`run --resume` and `run --failed`."""

import json
import os
import random
import shutil
import signal
import time

import pytest

from kit import CHECKOUT, FAULTY, TOOLCHAINS, cases, wait_until
from sshd import SSHD, serving

RESUME = ["run", "--resume", "nngate-results"]
FAULTS = {"abs": "segv", "add": "shift=1", "neg": "refuse"}
SOME = cases("abs", "add", "exp", "neg", "relu")


def lines(project):
    file = project.root / "nngate-results/results.jsonl"
    return file.read_bytes().splitlines(keepends=True) if file.exists() else []


def essence(run):
    return sorted((r["id"], r["status"], r["verdict"], r["evidence"] or "") for r in run.results)


def stopped(project, *arguments, how=signal.SIGKILL, at="neg", toolchain="faulty"):
    """Run SOME, and end the run while it hangs in a test."""
    hanging = project.root / "hanging"
    hanging.unlink(missing_ok=True)
    process = project.start(
        *("run", f"--toolchain={toolchain}", "--no-backtrace", *SOME, *arguments),
        faults={**FAULTS, at: "hang"},
        env={"HANGING": str(hanging)},
    )
    wait_until(lambda: hanging.exists() and len(lines(project)) >= 3)
    os.killpg(process.pid, how)
    return project.finish(process)


@pytest.mark.slow
def test_twenty_kills_at_seeded_moments_change_nothing(project):
    chosen = [*SOME, *cases("reduce_*"), "--toolchain=faulty", "--no-backtrace"]
    faults, seeded = {**FAULTS, "*": "sleep=0.004"}, random.Random(21)
    whole = project.nngate("run", *chosen, faults=faults)
    shutil.rmtree(whole.folder)

    for number in range(20):
        kept = [line for line in lines(project) if line.endswith(b"\n")]
        process = project.start(*(RESUME if number else ["run", *chosen]), faults=faults)
        # One kill in four comes while the process starts.
        wanted = len(kept) + (seeded.randrange(1, 6) if number % 4 != 3 else 0)
        wait_until(lambda wanted=wanted: len(lines(project)) >= wanted)
        time.sleep(seeded.uniform(0, 0.03 if wanted > len(kept) else 0.8))
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        assert lines(project)[: len(kept)] == kept
    assert len(lines(project)) < len(whole.results)
    last = project.nngate(*RESUME, faults=faults)

    assert (last.code, essence(last)) == (whole.code, essence(whole)), last.text
    assert last.about["finished"]
    assert all((last.folder / r["evidence"]).is_dir() for r in last.results if r["evidence"])


@pytest.mark.parametrize(
    ("how", "tail", "more"),
    [
        (signal.SIGINT, b"", []),
        (signal.SIGKILL, b'{"format":1,"id":"spec/test_neg,\xe2\x82', ["-n", "2"]),
        (signal.SIGKILL, b"\0" * 4096, []),
    ],
    ids=["interrupt", "half-a-line", "power-cut"],
)
def test_a_stopped_run_is_finished_with_no_test_repeated(project, how, tail, more):
    whole = project.faulty(*SOME, faults=FAULTS)
    first = stopped(project, how=how)
    assert ("--resume nngate-results` finishes it" in first.stdout) == (how == signal.SIGINT)
    kept = lines(project)
    assert len(kept) == 3
    (first.folder / "results.jsonl").write_bytes(b"".join(kept) + tail)

    # Were they run again, the first three would pass now.
    last = project.nngate(*RESUME, *more, faults={"neg": "refuse"})
    assert (last.code, essence(last)) == (1, essence(whole)), last.text
    assert lines(project)[:3] == kept
    assert "GATE FAILED" in (last.folder / "summary.md").read_text()
    again = project.nngate(*RESUME)
    assert (again.code, again.results) == (1, [])
    assert "has finished already" in again.stdout


def test_a_change_is_refused_and_the_run_stays_as_it_was(project):
    adapter = project.write("own.py", (TOOLCHAINS / "faulty.py").read_text())
    project.settings(FAULTY, "[toolchains.own]\nadapter = 'own.py'")
    folder = stopped(project, toolchain="own").folder
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    def refusal(*arguments, **how):
        run = project.nngate(*RESUME, *arguments, **how)
        assert run.code == 4, run.text
        assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before
        return run.text

    assert "had version 1.0, and now has version 2.0" in refusal(env={"FAULTY_VERSION": "2.0"})
    assert "other options (toolchain)" in refusal("--toolchain=faulty")
    assert "no other --out" in refusal("--out=elsewhere")
    settings = project.root / "nngate.toml"
    for file, added, words in (
        (adapter, "\nLATER = 1\n", "the commands or files of own==1.0 have changed"),
        (settings, "\n[[tolerance]]\ncase = '*'\natol = 9.0\nreason = 'x'", "nngate.toml has"),
    ):
        text = file.read_text()
        file.write_text(text + added)
        assert words in refusal("-n", "2")
        file.write_text(text)
    project.write("fixtures/more.py", "")
    assert "fixtures has changed" in refusal()
    shutil.rmtree(project.root / "fixtures")
    settings.write_text(f"# A comment changes nothing.\n{settings.read_text()}")
    assert len(project.nngate(*RESUME, "--toolchain=own").results) == 5


def test_a_failure_in_a_suites_own_code_outlives_the_break(project):
    project.write(
        "suites/test_spec.py",
        """
        import pytest

        @pytest.mark.cases("spec")
        def test_case(case, gate):
            gate.verify(case)
            assert case.id != "spec/test_exp"
        """,
    )
    hanging = project.root / "hanging"
    process = project.start(
        *("run", "--toolchain=faulty", *cases("exp", "neg")),
        faults={"neg": "hang"},
        env={"HANGING": str(hanging)},
    )
    wait_until(lambda: hanging.exists() and lines(project))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    last = project.nngate(*RESUME)
    assert (last.code, last.column("status")) == (1, ["pass", "pass"])
    assert "a test failed in its own code" in last.stdout


@pytest.mark.skipif(not SSHD, reason="needs sshd")
def test_the_simulators_outputs_are_still_compared_with_the_boards(project, tmp_path):
    with serving(tmp_path) as server:
        project.settings(FAULTY, server.table(project))
        stopped(project, "--target=sim", "--target=board", at="relu")
        last = project.nngate(*RESUME)
    pairs = map(json.loads, (last.folder / "pairs.jsonl").read_text().splitlines())
    differences = {pair["sim"]["id"].partition(",")[0]: pair["difference"] for pair in pairs}
    assert differences["spec/test_add"] == pytest.approx(1)
    assert not (last.folder / ".outputs").exists()


def test_what_cannot_be_resumed_is_named(project):
    assert "no such run folder" in project.nngate(*RESUME).refusal()
    old = shutil.copytree(CHECKOUT / "tests/released/project/runs/whole", project.root / "old")
    about = json.loads((old / "run.json").read_text())
    (old / "run.json").write_text(json.dumps(about | {"finished": False}))
    assert "start it again with" in project.nngate("run", "--resume=old").refusal()

    hanging = project.root / "hanging"
    words = ["run", "--toolchain=faulty", *cases("abs")]
    process = project.start(*words, faults={"abs": "hang"}, env={"HANGING": str(hanging)})
    wait_until(hanging.exists)
    for flag in ("--resume", "--failed"):
        more = ["--out=again"] * (flag == "--failed")
        assert "still writing" in project.nngate("run", flag, "nngate-results", *more).refusal()
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def again(project, source, *arguments, **how):
    words = ["run", "--failed", source, "--out=again", "--no-backtrace", *arguments]
    return project.finish(project.start(*words, **how), "again")


def test_only_what_failed_runs_again_and_the_run_says_so(project):
    project.faulty(*cases("neg"), faults=FAULTS)
    project.nngate("accept", "nngate-results")
    first = project.faulty(*SOME, "--toolchain=onnxruntime", "--timeout=77", faults=FAULTS)
    failed = [r["id"] for r in first.results if r["verdict"] == "new"]

    still = again(project, "nngate-results", "-n2", faults=FAULTS)
    assert (still.code, sorted(still.column("id"))) == (1, failed), still.text
    assert "--timeout 77" in still["abs"]["repro"]
    mended = again(project, "nngate-results")
    assert (mended.code, mended.column("id")) == (0, failed)
    assert "only the part that failed the gate in nngate-results: 2 of its 10" in mended.stdout
    assert "only a part" in (mended.folder / "summary.md").read_text().splitlines()[0]

    other = again(project, "nngate-results", "--toolchain=onnxruntime")
    assert other.column("toolchain") == ["onnxruntime==1.32.0"] * 2
    assert "would be overwritten" in project.nngate("run", "--failed=nngate-results").refusal()
    assert first.about["finished"]
    assert "takes no case" in again(project, "nngate-results", *cases("abs")).refusal()


def test_the_failures_of_merged_runs_and_of_files_run_again(project):
    project.faulty(*cases("abs", "exp"), "--out=a", faults=FAULTS)
    project.faulty("--case=ops/Conv/3x3", "--opset=13", "--out=b", faults={"*": "error"})
    project.nngate("report", "a", "b", "--out=both")
    run = again(project, "both")
    assert sorted(zip(run.column("case"), run.column("opset"), strict=True)) == [
        ("ops/Conv/3x3", 13),
        ("spec/test_abs", 13),
    ], run.text

    files = [project.model("sound"), project.model("error"), *project.data()]
    project.nngate("check", *files, "--toolchain=faulty", "--toolchain=onnxruntime")
    run = again(project, "nngate-results")
    assert (run.code, run.only["case"], run.only["toolchain"]) == (1, "error.onnx", "faulty==1.0")


def test_a_run_with_no_failure_gives_no_green_one(project):
    project.faulty(*cases("abs"))
    run = again(project, "nngate-results")
    assert (run.code, run.stdout) == (5, "no test failed the gate in nngate-results\n")
