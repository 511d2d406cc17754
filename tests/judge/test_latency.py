"""No test here depends on the machine's speed: each planted delay dwarfs any noise."""

import itertools
import json
import os
import sys
from collections import Counter

import numpy as np
import pytest

from kit import FAULTY, TOOLCHAINS, X, cases, command_table
from nngate.boards import survey
from nngate.config.facts import read_adapter, toolchain_file
from nngate.judge.latency import median_interval

pytestmark = pytest.mark.slow
QUICK = "[latency]\nseconds = 0.05\nwarmup = 0\nruns = 5\nrounds = 12\n"
OTHER = FAULTY.replace("toolchains.faulty", "toolchains.other")
# onnxruntime, which writes down the threads and CPUs of each session that it runs.
SPY = """
    import json
    import os

    from nngate.worker.toolchains import onnxruntime

    FACTS = {facts}

    class Adapter(onnxruntime.Adapter):
        def prepare(self, loaded, inputs, job):
            threads = loaded.get_session_options().intra_op_num_threads
            with open(os.environ["DIARY"], "a") as diary:
                print(json.dumps([threads, sorted(os.sched_getaffinity(0))]), file=diary)
            return super().prepare(loaded, inputs, job)
"""


def faults(**planted):
    return "options.env.FAULTS = " + json.dumps(json.dumps(planted)) + "\n"


def budget(project, *limits, toolchain="faulty"):
    tables = [f"[[budget]]\ncase = '*'\ntoolchain = '{toolchain}'\n{each}\n" for each in limits]
    return project.write("golden/budgets.toml", "".join(tables))


def timed(project, name, *more, toolchain="faulty"):
    model, data = project.model(name), project.data()
    return project.nngate("check", model, *data, f"--toolchain={toolchain}", "--latency", *more)


@pytest.fixture
def project(project):
    project.settings(FAULTY, QUICK)
    return project


def test_a_typed_budget_gates(project):
    budget(project, 'p90 = "60 s"\nmemory = "64G"', 'p50 = "5ms"')
    run = timed(project, "sleep=0.02")

    assert (run.code, run.only["status"], run.only["attempts"]) == (1, "slow", ["slow"] * 2)
    assert "over its budget of 5 ms" in run.only["detail"]
    assert run.only["latency_ms"]["p99"] >= run.only["latency_ms"]["p50"] >= 20
    assert run.only["timing"]["budget"] == {"p50": 5, "p90": 60_000, "memory": 64 << 30}
    assert run.only["repro"].endswith("--latency --toolchain faulty")
    assert project.nngate("accept", "nngate-results").code == 5

    budget(project, 'p50 = "60 s"')
    assert timed(project, "sleep=0.02").code == 0
    budget(project, 'memory = "1 MB"')
    assert timed(project, "sound").only["detail"].startswith("memory is")


def test_without_a_budget_it_is_lost_unless_only_measured(project):
    budget(project, 'p50 = "60 s"', toolchain="litert")
    run = timed(project, "sound")
    assert (run.code, run.only["status"]) == (6, "lost")

    for toolchain in ("onnxruntime", "openvino"):
        run = timed(project, "sound", "--measure-only", "--requests=3", toolchain=toolchain)
        timing = run.only["timing"]
        assert (run.code, list(timing["throughput"])) == (0, ["1", "3"])
        assert timing["artifact_size"] == (project.root / "sound.onnx").stat().st_size
        assert min(timing[key] for key in ("load_ms", "first_run_ms", "peak_memory")) > 0
        assert "the times were not judged" in run.stdout


def test_a_recorded_budget_holds_only_where_and_as_it_was_recorded(project):
    file = project.write("golden/budgets.toml", "# Ours.\nformat = 1\n")
    timed(project, "sleep=0.01")
    assert project.nngate("budget", "nngate-results", "--margin=5000%").code == 0
    assert file.read_text().startswith("# Ours.")
    assert timed(project, "sleep=0.01").code == 0

    assert "--reason" in project.nngate("budget", "nngate-results", "--margin=900000").refusal()
    run = timed(project, "sleep=0.01", "--cpus=0")
    assert (run.code, "this run has cpus=0" in run.only["detail"]) == (6, True)
    file.write_text(file.read_text().replace('machine = "', 'machine = "Z80 '))
    run = timed(project, "sleep=0.01")
    assert (run.code, "recorded on Z80" in run.only["detail"]) == (6, True)


@pytest.mark.parametrize(
    ("fault", "status"), [("shift=1", "mismatch"), ("tire", "mismatch"), ("late-segv", "crash")]
)
def test_a_quick_wrong_answer_is_no_pass(project, fault, status):
    run = timed(project, fault, "--measure-only", "--no-backtrace")
    assert (run.code, run.only["status"], run.only["timing"]) == (1, status, None)


@pytest.mark.parametrize(
    ("limit", "words"),
    [
        ("p90 = 12", "not a time"),
        ('p95 = "1 ms"', "did you mean"),
        ("", "a budget needs"),
        ('p90 = "1 s"\ntarget = "simm"', "did you mean 'sim'"),
    ],
)
def test_a_faulty_budget_stops_the_run(project, limit, words):
    budget(project, limit)
    assert words in timed(project, "sound").refusal()


@pytest.mark.parametrize(
    ("ours", "theirs", "status", "code"),
    [
        ("sleep=0.03", "sound", "slow", 1),
        ("sound", "sleep=0.03", "pass", 0),
        ("sound", "late-segv", "lost", 6),
        ("sound", "shift=1", "lost", 6),
    ],
)
def test_against_another_release(project, ours, theirs, status, code):
    project.settings(FAULTY + faults(m=ours), OTHER + faults(m=theirs), QUICK)
    run = timed(project, "m", "--against=other")
    assert (run.only["status"], run.code) == (status, code)
    assert "other==1.0" in json.dumps(run.only)


def reporting(name, shell, pattern):
    run = f'{sys.executable} {TOOLCHAINS / "vendor.py"} run "$0" "$1" "$2" && {shell}'
    words = ["sh", "-c", run, "{artifact}", "{inputs}", "{outputs}"]
    return command_table(name, run=words, **({"timings": pattern} if pattern else {}))


def test_a_command_reports_its_own_times(project):
    project.settings(
        reporting("each", "seq -f 'took %g ms' 100", r"took (?P<each_ms>\d+) ms"),
        reporting("mean", "echo avg=1500", r"avg=(?P<mean_us>\d+)"),
        reporting("zero", "echo avg=0", r"avg=(?P<mean_us>\d+)"),
        reporting("mute", "true", None),
        QUICK,
    )
    text = "[[budget]]\ncase = '*'\ntoolchain = ['each', 'mean', 'zero', 'mute']\np90 = '80 ms'"
    project.write("golden/budgets.toml", text)
    others = [f"--toolchain={name}" for name in ("mean", "zero", "mute")]
    run = timed(project, "sound", *others, "--cpus=0", toolchain="each")

    assert run.column("status") == ["slow", "lost", "lost", "lost"]
    assert run.on("each")["latency_ms"]["p50"] == 50.5
    assert run.on("mean")["latency_ms"] == {"mean": 1.5}
    assert "p90, which was not measured" in run.on("mean")["detail"]


def test_a_comparison_that_stays_undecided_is_lost(project):
    # By turns half and twice the other's time.
    swing = "echo x >> count && echo took $(( $(wc -l < count) % 2 * 15 + 5 ))"
    (project.root / "count").touch()
    copy = 'cp expected.npy "$0/0.npy" && '
    np.save(project.root / "expected.npy", -X)
    tables = [
        command_table(
            name,
            run=["sh", "-c", f"{copy}sleep 0.1 && {said}", "{outputs}"],
            timings=r"took (?P<mean_ms>\d+)",
        )
        for name, said in (("swinging", swing), ("steady", "echo took 10"))
    ]
    project.settings(*tables, QUICK)
    run = timed(project, "m", "--against=steady", toolchain="swinging")
    assert (run.code, run.only["timing"]["against"]["rounds"]) == (6, 12)
    assert "undecided" in run.only["detail"]


def test_the_interval_is_the_sign_tests():
    assert median_interval(range(7)) is None
    assert median_interval(range(8)) == (0, 7)
    assert median_interval(range(1, 21)) == (4, 17)
    assert median_interval(range(1, 101)) == (37, 64)


def test_under_xdist_a_timed_test_runs_alone_gates_and_reaches_pytest_benchmark(project):
    budget(project, 'p50 = "1 ms"')
    run = project.faulty(
        *("spec", "latency", *cases("abs", "neg", "relu", "exp"), "-n", "2"),
        *("--", "--benchmark-json=b.json", "--benchmark-histogram=h", "--benchmark-save=one"),
        faults={"*": "sleep=0.02"},
        env={"DIARY": str(project.root / "diary")},
    )
    slow = [result for result in run.results if result["suite"] == "latency"]
    assert (run.code, [result["status"] for result in slow]) == (1, ["slow"] * 4)
    stored = json.loads((project.root / "b.json").read_text())["benchmarks"]
    assert {each["name"]: each["stats"]["rounds"] for each in stored} == {
        result["id"]: len(result["timing"]["samples_ms"]) for result in slow
    }
    assert len(list(project.root.glob("h*.svg"))) == 4

    # Each inference wrote when it began, and of which test's model. The timed tests run theirs most
    # often, and nothing comes between. The others may overlap each other.
    diary = sorted(map(json.loads, (project.root / "diary").read_text().splitlines()))
    inferences = Counter(model for _, model in diary)
    stretches = Counter(model for model, _ in itertools.groupby(model for _, model in diary))
    assert len(inferences) == 8
    assert [stretches[model] for model, _ in inferences.most_common(4)] == [1] * 4

    compare = ["--benchmark-compare", "--benchmark-compare-fail=min:50%"]
    words = ["latency", *cases("abs"), "--measure-only", "-n", "2", "--", *compare]
    again = project.faulty(*words, faults={"*": "sleep=0.2"})
    assert "(0001_one)" in again.stdout
    assert (again.code, again.about["faults"][0][:16]) == (1, "pytest-benchmark")


def test_the_suite_runs_only_when_named(project):
    assert project.faulty(*cases("abs")).column("suite") == ["spec"]
    assert project.faulty("latency", *cases("abs")).column("suite") == ["latency"]
    assert project.faulty(*cases("abs"), "--measure-only").column("suite") == ["latency"]
    assert "latency" in project.faulty("spec", "--measure-only").refusal()

    listed = project.nngate("list", "latency").stdout.split()
    assert "models/yolov5n/64" in listed
    assert listed == project.nngate("list", "models").stdout.split()


def test_threads_and_cpus_reach_the_worker(project):
    assert timed(project, "one-cpu", "--measure-only", "--cpus=0").only["status"] == "pass"
    assert "cannot have the CPUs" in timed(project, "sound", "--cpus=1000").only["detail"]
    assert "no setting for its threads" in timed(project, "sound", "--threads=1").only["detail"]

    facts = read_adapter(toolchain_file("onnxruntime")).facts
    project.write("spy.py", SPY.format(facts=facts.model_dump(exclude_defaults=True)))
    project.settings("[toolchains.spy]\nadapter = 'spy.py'", QUICK)
    diary, every = project.root / "diary", sorted(os.sched_getaffinity(0))
    project.env["DIARY"] = str(diary)
    for option, threads, cpus in (("--threads=3", 3, every), ("--cpus=0", 1, [0])):
        diary.write_text("")
        run = timed(project, "sound", "--measure-only", option, toolchain="spy")
        assert (run.code, run.only["timing"]["threads"]) == (0, threads), run.text
        assert set(diary.read_text().splitlines()) == {json.dumps([threads, cpus])}


def test_throttling_is_read_from_the_kernel(tmp_path):
    def survey_with(fan, clock, events):
        files = {
            "class/thermal/cooling_device0/type": "pwm-fan",
            "class/thermal/cooling_device0/cur_state": fan,
            "class/thermal/cooling_device1/type": "cpufreq-cpu4",
            "class/thermal/cooling_device1/cur_state": clock,
            "class/thermal/thermal_zone0/temp": 86500,
            "devices/system/cpu/cpu0/thermal_throttle/core_throttle_count": events,
            "devices/system/cpu/cpufreq/policy0/scaling_governor": "ondemand",
        }
        for name, value in files.items():
            (tmp_path / "sys" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "sys" / name).write_text(f"{value}\n")
        return survey.of_host(str(tmp_path))

    calm = survey_with(3, 0, 7)
    assert calm.conditions() == {"governors": ["ondemand"], "celsius": 86.5}
    assert survey.throttling(calm, calm) == ""
    assert "cpufreq-cpu4" in survey.throttling(calm, survey_with(3, 2, 7))
    assert "2 thermal events" in survey.throttling(calm, survey_with(3, 0, 9))
