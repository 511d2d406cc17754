"""`nngate history`."""

import fcntl
import json
import os
import random

import numpy as np
import pytest

from histories import RELEASED, WRONG, planted, result, write_run
from kit import cases
from nngate.history import account
from nngate.history.table import read_runs

LOST = {"status": "lost", "stage": "load", "verdict": "untested"}
STATES = {".": {}, "x": WRONG, "?": LOST, "c": WRONG | {"status": "crash"}}


def found_in(root, runs):
    return account.of(read_runs([write_run(root, n, each) for n, each in enumerate(runs)])).stored


def number(run):
    return int(run.rpartition("run")[2])


def test_it_names_a_regressions_first_run_a_flaky_test_and_a_step(project):
    folders = [folder.name for folder in planted(project.root, random.Random(1))]
    run = project.nngate("history", *sorted(folders), "--out=history")
    stored = json.loads((project.root / "history/history.json").read_text())

    assert (run.code, stored["format"]) == (0, 1), run.text
    (broken,) = stored["regressions"]
    assert (broken["case"], broken["first_run"], broken["run_before"], broken["changed"]) == (
        "ops/Broken/case",
        "run25",
        "run24",
        ["acme==1.1 → acme==1.2"],
    )
    assert [(each["case"], each["failures"]) for each in stored["flaky"]] == [("ops/Flaky/case", 6)]
    (step,) = stored["steps"]
    assert (step["case"], step["first_run"]) == ("models/slower", "run18")
    assert step["change"] == pytest.approx(0.1, abs=0.02)
    assert "FAILING since run25, with acme==1.1 → acme==1.2: ops/Broken/case" in run.stdout


@pytest.mark.parametrize(
    ("states", "releases", "since", "kind"),
    [
        ("....??xx", "11111111", 6, "regressions"),
        ("..xxx...", "11111111", 5, "fixed"),
        ("xxxxcccc", "11112222", 4, "regressions"),
        ("...x....", "11111111", None, "flaky"),
        (".x..xx.x", "11111111", None, "flaky"),
        (".x..x..x", "12345678", None, "flaky"),
        ("..xx..xx", "11223344", 6, "regressions"),
        ("xxxxxxxx", "11112222", None, "always_failing"),
        ("......??", "11111111", None, "untested"),
    ],
)
def test_a_sequence_of_results_is_read_rightly(tmp_path, states, releases, since, kind):
    runs = [[result("a", r, **STATES[s])] for s, r in zip(states, releases, strict=True)]
    stored = found_in(tmp_path, runs)
    kinds = ("regressions", "fixed", "flaky", "always_failing", "untested")
    assert [name for name in kinds if stored[name]] == [kind]
    assert since is None or number(stored[kind][0]["first_run"]) == since


def test_a_flaky_test_that_breaks_for_good_is_both(tmp_path):
    stored = found_in(tmp_path, [[result("a", **STATES[s])] for s in "..x.....x.....xxxxxxxx"])
    assert (len(stored["flaky"]), number(stored["regressions"][0]["first_run"])) == (1, 14)


def test_two_releases_in_one_run_are_followed_apart(tmp_path):
    runs = [[result("a", "1.0", **WRONG), result("a", f"1.{n + 9}")] for n in range(6)]
    stored = found_in(tmp_path, runs)
    assert (stored["tests"], stored["flaky"], stored["regressions"]) == (2, [], [])
    assert "acme==1.0" in stored["always_failing"][0]["setting"]


@pytest.mark.parametrize("runs", [8, 30, 100])
@pytest.mark.parametrize("noise", ["normal", "long-tailed", "spikes", "rounded"])
def test_plain_noise_has_no_step(tmp_path, noise, runs):
    seeded = np.random.default_rng(runs)
    times = 10 * np.exp(seeded.normal(0, 0.04, (runs, 60)))
    if noise == "long-tailed":
        times = 10 + seeded.exponential(0.5, times.shape)
    if noise == "spikes":
        times *= np.where(seeded.random(times.shape) < 0.06, 1.6, 1)
    if noise == "rounded":
        times = np.round(times / 30, 2)
    stored = found_in(tmp_path, [[result(str(n), ms=x) for n, x in enumerate(r)] for r in times])
    assert stored["steps"] + stored["drifts"] == []


def test_a_drift_and_a_loss_of_accuracy_are_found_and_another_machine_is_no_step(tmp_path):
    seeded = random.Random(3)

    def run(n):
        moved = {"timing": {"machine": "old" if n < 20 else "new"}}
        return [
            result("creeping", ms=(10 + n / 20) * seeded.lognormvariate(0, 0.01)),
            result("moved", ms=(10 if n < 20 else 20) * seeded.lognormvariate(0, 0.01), **moved),
            result("noisier", metrics={"snr_db": 30.0 if n < 39 else 28.0}),
        ]

    stored = found_in(tmp_path, map(run, range(40)))
    assert [each["case"] for each in stored["drifts"]] == ["creeping"]
    assert [(s["case"], s["after"], number(s["first_run"])) for s in stored["steps"]] == [
        ("noisier", 28, 39)
    ]


def test_runs_of_the_first_release_and_a_killed_one_are_read(project):
    old = project.nngate("history", *(RELEASED / name for name in ("whole", "shard-2", "timed")))
    assert old.code == 0, old.text
    assert "timed has no test in common with the others" in old.stdout

    project.faulty(*cases("abs", "neg"), "--out=a")
    last = project.faulty(*cases("abs", "neg"), faults={"abs": "segv"}, env={"FAULTY_VERSION": "2"})
    project.write("nngate-results/run.json", json.dumps(last.about | {"finished": False}))
    file = last.folder / "results.jsonl"
    file.write_bytes(file.read_bytes()[:-40])
    run = project.nngate("history", "a", "nngate-results")
    assert "with faulty==1.0 → faulty==2: spec/test_abs" in run.stdout
    assert "is incomplete, so only its 1 results count" in run.stdout


def test_bad_input_is_refused_and_nothing_is_written(project):
    first, second = (write_run(project.root, n, [result(f"case{n}")]) for n in range(2))

    def refusal(*runs):
        return project.nngate("history", *runs).refusal()

    assert "no test in common" in refusal(first, second)
    assert "two or more different runs" in refusal(first, first.name)
    assert "it is no run folder" in refusal(first, ".")
    held = os.open(second, os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_EX)
    assert "still writing" in refusal(first, second)
    os.close(held)
    assert "needs a newer nngate" in refusal(
        first, write_run(project.root, 2, [result("a", format=2)])
    )
    (second / "results.jsonl").write_text("{}\n")
    assert "results.jsonl: line 1" in refusal(first, second)
    assert not (project.root / "nngate-history").exists()
