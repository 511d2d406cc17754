"""Workers that really crash, hang, leak and chatter."""

import os
import shlex
import shutil
import signal
import subprocess

import numpy as np
import onnx
import psutil
import pytest

from kit import X, cases, wait_until
from nngate.processes import tree

FAULTS = {
    "segv": ("crash", "run", "SIGSEGV"),
    "convert:abort": ("crash", "convert", "SIGABRT"),
    "load:fpe": ("crash", "load", "SIGFPE"),
    "exit": ("crash", "run", None),
    "sys-exit": ("crash", "run", None),
    "daemon-segv": ("crash", "run", "SIGSEGV"),
    "garble": ("crash", "run", None),
    "load:hang": ("timeout", "load", None),
    "hog": ("oom", "run", None),
    "noise": ("pass", None, None),
    "convert:refuse": ("unsupported", "convert", None),
    "load:error": ("error", "load", None),
    "none": ("error", "run", None),
    "no-outputs": ("mismatch", "compare", None),
    "shift=0.5": ("mismatch", "compare", None),
}


def test_each_fault_gets_its_status_and_the_next_case_is_unharmed(project):
    models = [project.model(name) for n, fault in enumerate(FAULTS) for name in (fault, f"ok{n}")]
    limits = ["--timeout", "4", "--memory", "300M", "--no-backtrace"]
    run = project.nngate("check", *models, *project.data(), "--toolchain", "faulty", *limits)

    assert {f: (run[f]["status"], run[f]["stage"], run[f]["signal"]) for f in FAULTS} == FAULTS
    assert run.column("status")[1::2] == ["pass"] * len(FAULTS)
    for fault, (status, _, _) in FAULTS.items():
        assert run[fault]["attempts"] == (["pass"] if status == "pass" else [status, status])
    assert run["exit"]["detail"] == "exited early with code 0"
    assert run["convert:refuse"]["detail"] == "no kernel for Frob on this chip"
    assert run["convert:refuse"]["signature"]["cause"] == "Frob"
    assert "noise" not in run.stderr
    assert run.code == 1
    assert project.survivors() == []


def test_a_strangers_id_is_not_trusted_for_long(monkeypatch):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        watched = tree.ProcessTree(os.getpid(), psutil.pids())
        monkeypatch.setattr(tree, "_TRUSTED", 3600)
        assert not watched.uses_more(0)
        monkeypatch.setattr(tree, "_TRUSTED", 0)
        assert watched.uses_more(0), child.pid


def test_large_tensors_pass_before_and_after_a_death(project):
    x = np.arange(1 << 20, dtype=np.float32)
    graph = f"(float[{x.size}] x) => (float[{x.size}] y) {{ y = Neg(x) }}"
    models = [project.model(name, graph) for name in ("first", "segv", "shift=9999", "last")]
    data = project.data({"x": x}, {"y": -x})
    run = project.nngate("check", *models, *data, "--toolchain=faulty", "--no-backtrace")

    assert run.column("status") == ["pass", "crash", "mismatch", "pass"]
    actual = np.load(run.folder / run["shift=9999"]["evidence"] / "actual.npz")
    np.testing.assert_array_equal(actual["y"], 9999 - x)


def test_evidence_holds_all_that_repeats_the_failure(project):
    models = [project.model(name) for name in ("noise", "shift=0.5", "error")]
    run = project.nngate("check", *models, *project.data(), "--toolchain", "faulty")

    folder = run.folder / run["shift=0.5"]["evidence"]
    assert onnx.load(folder / "model.onnx").graph.name == "shift=0.5"
    np.testing.assert_array_equal(np.load(folder / "inputs.npz")["x"], X)
    np.testing.assert_array_equal(np.load(folder / "expected.npz")["y"], -X)
    np.testing.assert_array_equal(np.load(folder / "actual.npz")["y"], 0.5 - X)
    log = (run.folder / run["error"]["evidence"] / "worker.log").read_text()
    assert "the compiler's last words" in log
    assert "noise" not in log
    assert run["noise"]["evidence"] is None

    # It lies in the run folder, which the next run clears.
    data = ["--inputs", folder / "inputs.npz", "--expected", folder / "expected.npz"]
    again = project.nngate("check", folder / "model.onnx", *data, "--toolchain", "faulty")
    assert again.only["detail"] == "output y, 6 of 6 values differ"
    assert (folder / "model.onnx").exists()


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_a_crash_gets_a_native_backtrace(project):
    run = project.nngate("check", project.model("abort"), *project.data(), "--toolchain", "faulty")

    folder = run.folder / run.only["evidence"]
    frames = (folder / "backtrace.txt").read_text()
    assert "SIGABRT" in frames
    assert "ffi_call" in frames
    assert "in strike" in (folder / "worker.log").read_text()


MAKES_A_FOLDER = """
    import ctypes, os, subprocess

    from nngate.worker.adapter import Toolchain

    FACTS = {"formats": ["onnx"]}


    class Adapter(Toolchain):
        def describe(self):
            return {"version": "1"}

        def convert(self, job):
            os.mkdir(os.path.join(job.folder, "work"))
            if "child" in job.model:
                subprocess.run(["sh", "-c", "kill -SEGV $$"], check=True)
            ctypes.CDLL(None).abort()
"""


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_a_backtrace_has_the_frames_of_the_crash_or_none(project):
    project.write("acme.py", MAKES_A_FOLDER)
    project.settings("[toolchains.acme]\nadapter = 'acme.py'")
    models = [project.model(name) for name in ("own", "child")]
    run = project.nngate("check", *models, "--toolchain=acme")

    own, child = ((run.folder / r["evidence"] / "backtrace.txt").read_text() for r in run.results)
    assert "SIGABRT" in own
    assert "ffi_call" in own
    assert child.startswith("The crash did not repeat under gdb, or was in a child process")
    assert "\n#0 " not in child


def test_a_crash_that_needs_an_earlier_case_names_it_and_fails(project):
    faults = {"abs": "poison", "neg": "victim"}
    run = project.faulty(*cases("abs", "add", "neg", "relu"), faults=faults)

    result = run["neg"]
    assert (result["status"], result["verdict"], result["signal"]) == ("crash", "flaky", "SIGSEGV")
    assert result["attempts"] == ["crash", "pass"]
    assert result["preceded_by"] == ["spec/test_abs", "spec/test_add"]
    assert "ran after spec/test_add, spec/test_abs" in run.stdout
    assert run.code == 1

    again = project.nngate(*shlex.split(result["repro"])[1:], "--no-backtrace", faults=faults)
    assert (again.code, again.column("status")) == (1, ["pass", "pass", "crash"]), again.text
    assert again["neg"]["preceded_by"] == result["preceded_by"]


def test_a_flaky_error_fails_only_a_strict_run_and_is_never_accepted(project):
    faults = {"abs": "poison", "neg": "error-victim"}
    run = project.faulty(*cases("abs", "neg"), faults=faults)
    assert (run["neg"]["status"], run["neg"]["verdict"], run.code) == ("error", "flaky", 0)

    assert "1 flaky and not taken" in project.nngate("accept", "nngate-results").stdout
    assert project.faulty(*cases("abs", "neg"), "--strict", faults=faults).code == 1


@pytest.mark.parametrize(
    ("number", "more"),
    [
        (signal.SIGINT, []),
        (signal.SIGTERM, []),
        (signal.SIGKILL, []),
        pytest.param(signal.SIGKILL, ["-n", "1"], marks=pytest.mark.slow),
    ],
    ids=["ctrl-c", "sigterm", "sigkill", "sigkill-xdist"],
)
def test_a_stopped_run_leaves_no_process_and_says_that_it_did_not_finish(project, number, more):
    hanging, lines = project.root / "hanging", project.root / "nngate-results" / "results.jsonl"
    arguments = ["run", "--toolchain", "faulty", *cases("abs", "neg", "relu"), *more]
    env = {"HANGING": str(hanging), "TMPDIR": str(project.root)}
    process = project.start(*arguments, faults={"neg": "hang"}, env=env)
    wait_until(lambda: hanging.exists() and lines.read_text())
    wait_until(lambda: len(project.survivors()) >= 6)

    os.kill(process.pid, number)
    wait_until(lambda: not project.survivors())
    run = project.finish(process)

    assert run.code == (-number if number == signal.SIGKILL else 2)
    assert [(r["case"], r["status"]) for r in run.results] == [("spec/test_abs", "pass")]
    assert run.about["finished"] is False
    assert "did not finish" in project.nngate("accept", "nngate-results").refusal()
    assert not (project.root / "golden").exists()


def test_workers_are_reused_and_vendor_code_stays_out_of_pytest(project):
    project.write(
        "conftest.py",
        """
        import sys

        def pytest_unconfigure():
            print("imported:", sorted({"onnx", "onnxruntime", "openvino"} & set(sys.modules)))
        """,
    )
    run = project.faulty(*cases("abs", "neg", "relu"), faults={"abs": "poison", "relu": "victim"})

    assert run["relu"]["preceded_by"] == ["spec/test_abs", "spec/test_neg"]
    assert "imported: []" in run.stdout


def test_telemetry_is_off_before_the_adapter_is_imported(project):
    project.write(
        "spy.py",
        """
        import os
        from nngate.worker.adapter import Toolchain

        FACTS = {"formats": "onnx"}
        NAMES = ("ORT_DISABLE_TELEMETRY", "OPENVINO_TELEMETRY_OPTOUT", "CI", "FLAVOUR")
        AT_IMPORT = {name: os.environ.get(name) for name in NAMES}

        class Adapter(Toolchain):
            def describe(self):
                return {"version": "1", **AT_IMPORT}

            def run(self, loaded, inputs, job):
                return [-inputs["x"]]
        """,
    )
    project.settings("[toolchains.spy]\nadapter = 'spy.py'\noptions.env = { FLAVOUR = 'mint' }")
    env = {"ORT_DISABLE_TELEMETRY": "", "OPENVINO_TELEMETRY_OPTOUT": "", "CI": ""}
    run = project.nngate(
        "check", project.model("m"), *project.data(), "--toolchain", "spy", env=env
    )

    seen = run.only["versions"]
    assert (seen["ORT_DISABLE_TELEMETRY"], seen["OPENVINO_TELEMETRY_OPTOUT"]) == ("1", "1")
    assert (seen["CI"], seen["FLAVOUR"], run.code) == ("true", "mint", 0)
