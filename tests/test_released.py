"""The two promises: programs written for the first release, and files stored by it, still work."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from nngate import Result
from nngate.cases.case import RecordedCase
from nngate.cases.load import load_cases
from nngate.config.project import BUILT_IN, Project
from nngate.judge import goldens
from nngate.judge.baselines import baseline_file

RELEASED = Path(__file__).with_name("released")
STORED = RELEASED / "project"
GLOBS = ("ops/*", "patterns/*", "models/*", "spec/test_abs", "spec/test_tanh")
SELECTION = [f"--case={glob}" for glob in GLOBS]


@pytest.fixture
def stored(project):
    shutil.copytree(STORED, project.root, dirs_exist_ok=True)
    return project


def lines_of(run):
    return list(map(json.loads, (run / "results.jsonl").read_text().splitlines()))


def verdicts(results):
    fields = ("definition", "status", "stage", "verdict", "listed")
    return {result["id"]: [result[name] for name in fields] for result in results}


def corrected(results):
    """Acme adds 0.01 to this quantised model's output. The release passed that: a false green."""
    now = {"status": "mismatch", "stage": "compare", "verdict": "regression"}
    return [result | now if result["case"] == "models/quantised" else result for result in results]


def takes_every_call_of(now, then):
    """The old parameters keep their names, places and defaults, and no new one is required."""
    by_name = {name: (kind, optional) for name, kind, optional in now}
    places = [[name for name, kind, _ in side if "POSITIONAL" in kind] for side in (then, now)]
    return (
        all(by_name.get(n) in {(kind, optional), (kind, True)} for n, kind, optional in then)
        and places[1][: len(places[0])] == places[0]
        and all(optional for name, _, optional in now if name not in [each[0] for each in then])
    )


def test_every_public_name_command_and_flag_is_still_there(project):
    then = json.loads((RELEASED / "interface.json").read_text())
    now = json.loads(project.nngate(program=[sys.executable, RELEASED / "interface.py"]).stdout)

    assert then["names"].keys() <= now["names"].keys()
    for name, parameters in then["names"].items():
        assert parameters is None or takes_every_call_of(now["names"][name], parameters), name
    for command, flags in then["flags"].items():
        assert set(flags) <= set(now["flags"][command]), command


def test_a_stored_project_gives_the_same_ids_definitions_and_verdicts(stored):
    run = stored.nngate("run", *SELECTION, "--strict", "--no-backtrace")
    assert verdicts(run.results) == verdicts(corrected(lines_of(STORED / "runs/whole")))
    assert [r["case"] for r in run.results if r["verdict"] not in ("ok", "known")] == [
        "models/quantised"
    ]


@pytest.mark.parametrize("root", [STORED, BUILT_IN], ids=["stored", "built-in"])
def test_every_case_still_has_the_definition_of_its_golden(root):
    project = Project.find(root)
    recorded = [case for case in load_cases(project).cases if isinstance(case, RecordedCase)]
    assert len(recorded) == len(list((root / "golden").rglob("*.npz"))) > 0
    for case in recorded:
        assert goldens.load(project, case).outputs


def test_a_stored_baseline_is_written_again_to_the_letter():
    (path,) = (STORED / "golden/baselines").iterdir()
    assert baseline_file.text_of(baseline_file.read(path)) == path.read_text()


def test_a_stored_result_keeps_every_field():
    for line in (*lines_of(STORED / "runs/whole"), *lines_of(STORED / "runs/timed")):
        again = json.loads(Result.from_json(json.dumps(line)).to_json())
        assert again.pop("signature").items() >= line.pop("signature").items()
        assert again.items() >= line.items()


def test_stored_runs_are_merged_compared_and_accepted(stored):
    whole = verdicts(lines_of(STORED / "runs/whole"))
    merge = stored.start("report", "runs/shard-1", "runs/shard-2", "--out=merged")
    merged = stored.finish(merge, "merged")
    assert (verdicts(merged.results), merged.code) == (whole, 0)
    assert list(merged.folder.glob("evidence/ops-Tanh-*/actual.npz"))

    shutil.rmtree(stored.root / "golden/baselines")
    assert stored.nngate("accept", "runs/whole").code == 0
    run = stored.nngate("run", *SELECTION, "--strict", "--no-backtrace")
    assert [r["case"] for r in run.results if r["verdict"] not in ("ok", "known")] == [
        "models/quantised"
    ]
    assert ": 1 regression\n" in stored.nngate("diff", "runs/whole", "nngate-results").stdout


def test_a_shard_holds_the_tests_that_it_held(stored):
    run = stored.nngate("run", *SELECTION, "--shard=1/2", "--no-backtrace")
    assert verdicts(run.results) == verdicts(corrected(lines_of(STORED / "runs/shard-1")))
    merged = stored.finish(stored.start("report", "nngate-results", "runs/shard-2", "--out=m"), "m")
    assert (len(merged.results), merged.code) == (len(lines_of(STORED / "runs/whole")), 1)


def test_a_stored_budget_holds_on_its_kind_of_machine(stored):
    timed = ["run", "latency", "--case=models/tiny"]
    here = stored.nngate(*timed, "--measure-only").only["timing"]["machine"]
    (then,) = lines_of(STORED / "runs/timed")
    budgets = stored.root / "golden/budgets.toml"
    budgets.write_text(budgets.read_text().replace(then["timing"]["machine"], here))

    assert stored.nngate(*timed).only["timing"]["budget"]["p50"] == 15.6151
    assert stored.nngate("budget", "runs/timed").code == 0


def test_a_stored_reduced_model_still_shows_its_failure(stored):
    script = stored.nngate(program=[sys.executable, "fixtures/reduced/repro.py"])
    assert (script.code, "3 wrong values of 3" in script.stdout) == (1, True)

    data = [f"--{name}=fixtures/reduced/{name}.npz" for name in ("inputs", "expected")]
    run = stored.nngate("check", "fixtures/reduced/model.onnx", *data)
    assert run.only["detail"] == "output b, 3 of 3 values differ"
