"""nngate fuzz, on toolchains that are wrong in one known way."""

import json
import signal
import subprocess
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kit import CHECKOUT, WRONG, wait_until
from nngate.cases.case import GeneratedCase
from nngate.config.project import Project
from nngate.errors import one_line
from nngate.fuzz.feedback import Feedback
from nngate.fuzz.refusals import Refusals
from nngate.judge.signature import wording
from nngate.kinds.generated.graphs import Dropped
from nngate.kinds.pool import Kinds
from nngate.resources import Resources
from nngate.results import Outcome, Stage, Status
from nngate.worker.frameworks.onnx_fuzz.conditioning import precisions
from nngate.worker.frameworks.onnx_fuzz.corpus import add_seed
from nngate.worker.frameworks.onnx_fuzz.defined import Unfit, check_defined, check_requantised
from nngate.worker.frameworks.onnx_fuzz.draft import Draft, quietly

TANH = {"WRONG": "y = y + ('Tanh' in ops) if y.dtype.kind == 'f' else y"}
SEARCH = ["fuzz", WRONG, "--op=Tanh", "--count=8", "--nodes=12"]


def findings(run):
    return sorted((run.folder / "findings").glob("*"))


@pytest.fixture(scope="module")
def generators(new_workspace):
    """Two, each with workers of its own."""
    with pytest.MonkeyPatch.context() as patch, Resources() as one, Resources() as other:
        patch.setenv("NNGATE_CACHE_DIR", str(new_workspace().cache))
        kinds = (Kinds(Project.find(CHECKOUT), each) for each in (one, other))
        yield [each.of(GeneratedCase.of(0, 0)) for each in kinds]


@pytest.mark.slow
@settings(max_examples=120)
@given(st.integers(0, 10**6), st.integers(1, 10**6), st.sampled_from([0, 0, 1, 62]))
def test_a_graph_is_valid_and_its_id_alone_decides_it(generators, seed, first, steps):
    number = steps * 10**9 + first

    def made(kind):
        try:
            trial = kind.graph(GeneratedCase.of(seed, number)).trial
        except Dropped as why:
            return str(why)
        onnx.checker.check_model(trial.model.path, full_check=True)
        inputs = [x.tobytes() for sample in trial.samples for x in sample.inputs.values()]
        return trial.model.path.read_bytes(), inputs

    first = made(generators[0])
    with pytest.raises(Dropped):  # So that the second has another history.
        generators[1].graph(GeneratedCase.of(seed, number + 1), ["NoSuchOperator"])
    assert made(generators[1]) == first


@pytest.mark.slow
def test_many_hits_of_one_fault_are_one_reduced_finding(project, wrong):
    run = project.nngate(*SEARCH, env=TANH)
    assert (run.code, len(run.results)) == (1, 8), run.text
    assert all("Tanh" in result["ops"] for result in run.results)
    assert run.column("status").count("mismatch") > 4
    (folder,) = [each for each in findings(run) if each.name.startswith("mismatch-Tanh-")]
    record = json.loads((folder / "reduced.json").read_text())
    assert [node["op"] for node in record["nodes"]] == ["Tanh"]
    inputs, expected = (dict(np.load(folder / f"{name}.npz")) for name in ("inputs", "expected"))
    (got,) = onnxruntime.InferenceSession(folder / "model.onnx").run(None, inputs)
    assert np.allclose(got, *expected.values(), atol=1e-5)
    assert sum(bool(path) for path in run.column("evidence")) == len(findings(run))

    # Its id is a case of other commands, and its folder is one of the project.
    hit = next(result for result in run.results if result["status"] == "mismatch")
    again = project.nngate("run", f"--case={hit['case']}", WRONG, "--out=again", env=TANH)
    assert (again.code, hit["detail"] in again.text) == (1, True)
    assert project.nngate("reduce", hit["case"], WRONG, env=TANH).code == 0
    assert "--case models/findings/tanh" in project.nngate("keep", folder, "--name=tanh").stdout
    assert "exists already" in project.nngate("keep", folder, "--name=tanh").refusal()
    assert "no name" in project.nngate("keep", folder, "--name=../tanh").refusal()
    assert "is no finding" in project.nngate("keep", folder.parent).refusal()
    kept = ["run", "--case=models/findings/tanh", WRONG]
    assert [project.nngate(*kept, env=env).code for env in (TANH, {})] == [1, 0]


@pytest.mark.slow
def test_a_fault_of_a_second_shape_is_shrunk_and_kept_with_both_runs(project, wrong):
    resized = "run > 1 and 'Tanh' in ops and x.shape != os.shape"
    fault = {"WRONG": f"y = y + ({resized}); os.shape = x.shape if run == 1 else os.shape"}
    run = project.nngate("fuzz", WRONG, "--op=Tanh", "--count=16", env=fault)
    folder = next(each for each in findings(run) if each.name.startswith("mismatch-Tanh-"))
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Tanh"]
    assert project.nngate("keep", folder, "--name=resized").code == 0
    kept = ["run", "--case=models/findings/resized", WRONG]
    assert [project.nngate(*kept, env=env).code for env in (fault, {})] == [1, 0]


def test_a_graph_that_the_optimiser_treats_in_a_new_way_has_children():
    def children(*notes):
        feedback = Feedback(0)
        for number, (ops, made) in enumerate(notes, start=1):
            feedback.note(GeneratedCase.of(0, number), ops, made)
        cases = [feedback.next_case() for _ in range(600)]
        assert len({case.id for case in cases}) == 600
        assert [case.number for case in cases[:300]] == list(range(1, 301))
        return {case.lineage[0] for case in cases if case.lineage[1]}

    fused, untouched = (["Conv", "Relu"], ["FusedConv"]), (["Neg"], ["Neg"])
    beside = (["Conv", "Relu", "Neg"], ["FusedConv", "Neg"])
    assert children(fused, untouched, fused, beside) == {1, 4}


@pytest.mark.slow
def test_an_accepted_cause_is_known_in_other_graphs_and_another_is_not(project, wrong):
    crash = {"WRONG": "'Tanh' in ops and libc.abort()"}
    wide = ["fuzz", WRONG, "--op=Tanh", "--op=Sigmoid", "--count=10", "--nodes=6"]
    first = project.nngate(*wide, env=crash)
    assert (first.code, "crash" in first.column("status")) == (1, True)
    causes = {result["definition"] for result in first.results if result["status"] == "crash"}
    assert project.nngate("accept", "nngate-results").code == 0
    (baseline,) = project.root.glob("golden/baselines/*")
    assert baseline.read_text().count("\nfuzz/cause-") == len(causes)

    other = project.nngate(*wide, "--seed=2", env=crash)
    assert (other.code, "crash" in other.column("status"), findings(other)) == (0, True, [])
    assert project.nngate(*wide, "--seed=2", env=TANH).code == 1


@pytest.mark.slow
def test_one_lost_graph_does_not_end_the_search_but_a_lost_device_does(project, wrong):
    gone = "if {}: raise Unavailable('the device is gone')"
    some = project.nngate("fuzz", WRONG, "--count=20", env={"WRONG": gone.format("len(ops) == 1")})
    assert ("lost" in some.column("status"), len(some.results), some.code > 0) == (True, 20, True)
    every = project.nngate("fuzz", WRONG, "--count=20", env={"WRONG": gone.format(True)})
    assert (every.code, every.column("status")) == (6, ["lost"] * 3)


@pytest.mark.slow
def test_a_refusal_is_no_finding_but_refusing_all_is_no_pass(project, wrong):
    refuses = {"WRONG": "convert: raise RuntimeError('not on this chip')"}
    run = project.nngate("fuzz", WRONG, "--count=5", env=refuses)
    assert (run.code, set(run.column("status")), findings(run)) == (1, {"unsupported"}, [])
    assert "nothing passed" in run.text


@pytest.mark.parametrize(
    ("detail", "passed", "is_refusal"),
    [
        ("it does not support these operations: Det", ["Neg"], True),
        ("it does not support these operations: Det", ["Neg", "Det"], False),
        ("not supported: FusedDet", ["Neg"], False),
        ("Det has a wrong shape", ["Neg"], False),
    ],
)
def test_an_error_is_a_refusal_only_of_an_operator_that_never_passed(detail, passed, is_refusal):
    refusals = Refusals()
    refusals.note(SimpleNamespace(ops=passed, opset=17), Outcome(Status.PASS, Stage.COMPARE))
    model, error = SimpleNamespace(ops=["Neg", "Det"], opset=17), (Status.ERROR, Stage.CONVERT)
    assert [refusals.note(model, Outcome(*error, detail)) for _ in range(3)] == [is_refusal] * 3
    assert refusals.expects_one(model) == is_refusal


@pytest.mark.slow
def test_several_at_once_try_the_same_graphs_and_find_the_same(project, wrong):
    def search(at_once):
        run = project.nngate(*SEARCH, at_once, env=TANH)
        return {(each["case"], each["status"]) for each in run.results}, len(findings(run))

    results, found = search("-n1")
    assert (len(results), found > 0) == (8, True)
    assert search("-n3") == (results, found)


@pytest.mark.slow
@pytest.mark.parametrize("at_once", ["-n1", "-n2"])
def test_an_interrupt_keeps_what_was_found(project, wrong, at_once):
    process = project.start("fuzz", WRONG, "--op=Tanh", "--seconds=600", at_once, env=TANH)
    lines = project.root / "nngate-results/results.jsonl"
    wait_until(lambda: lines.exists() and "mismatch" in lines.read_text())
    process.send_signal(signal.SIGINT)
    run = project.finish(process)
    assert (run.code, "FINDING" in run.stdout, bool(findings(run))) == (2, True, True)
    assert set(run.column("status")) <= {"pass", "mismatch", "unsupported"}


@pytest.mark.slow
def test_a_short_search_on_onnxruntime_reaches_many_operators_and_finds_real_faults(project):
    run = project.nngate("fuzz", "--count=200", "--toolchain=onnxruntime==1.22.1")
    assert len({op for ops in run.column("ops") for op in ops}) > 110
    assert run.column("status").count("pass") > 150
    # Which convolutions are fused depends on the width of the CPU's vectors. Products do not.
    optimised = {op for ops in run.column("optimised_ops") for op in ops or ()}
    assert optimised & {"FusedMatMul", "NOTSET"} == {"FusedMatMul"}  # The other is an attribute.
    scripts = [each for each in findings(run) if (each / "repro.py").exists()]
    assert scripts
    (python,) = project.cache.glob("envs/onnxruntime-1.22.1-*/bin/python")
    for folder in scripts:  # Each fails without nngate too.
        done = subprocess.run(
            [python, "repro.py"], cwd=folder, capture_output=True, env=project.env
        )
        assert done.returncode, folder


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "give --seconds or --count"),
        (["--count=1", "-n", "many"], "-n takes a whole number"),
        (["--count=1", "--precision=int8"], "fuzz has no int8"),
        (["--count=1", "--framework=onnx==1.14.1"], "graphs are generated in onnx==1.24.0"),
    ],
)
def test_bad_usage(project, words, cause):
    assert cause in project.nngate("fuzz", *words).refusal()


@pytest.mark.parametrize(
    ("op", "inputs"),
    [
        ("Max", [np.float32([np.nan]), np.float32([1])]),
        ("Div", [np.int32([1]), np.int32([0])]),
        ("Mul", [np.int8([100]), np.int8([2])]),
        ("QuantizeLinear", [np.float32([1]), np.float32([-1])]),
        ("DynamicQuantizeLinear", [np.float32([-3, 3])]),
        ("Dropout", [np.float32([1]), np.float32([[0.5]])]),
        ("ReduceMean", [np.int32([1, 2])]),
    ],
)
def test_what_the_specification_leaves_open_is_dropped(op, inputs):
    node = onnx.helper.make_node(op, [], [])
    with pytest.raises(Unfit):
        check_defined(node, inputs, None)
    check_defined(node, [np.ones(1, np.float32)] * len(inputs), None)


def test_two_pairs_in_a_row_are_kept_unless_floats_are_computed_from_them():
    def check(*ops):
        nodes = [onnx.helper.make_node(op, [f"t{n}"], [f"t{n + 1}"]) for n, op in enumerate(ops)]
        check_requantised(nodes, [f"t{len(ops)}"])

    pair = ("QuantizeLinear", "DequantizeLinear")
    check(*pair, *pair)
    check(*pair, "Tanh", *pair, "Tanh")
    check(*pair, *pair, "Tanh", *pair)
    with pytest.raises(Unfit):
        check(*pair, "Transpose", *pair, "Tanh", "Neg")


@pytest.mark.parametrize(("value", "is_steady"), [(-3, True), (-20, False)])
def test_an_output_must_not_turn_on_whether_a_tiny_value_is_zero(value, is_steady):
    draft = Draft(17, None)
    small = draft.add("Sigmoid", draft.data(np.float32([value]), constant=False))
    draft.outputs = [draft.add("Cast", small, to=onnx.TensorProto.BOOL)]
    assert bool(precisions(draft, draft.values)) == is_steady


@pytest.mark.parametrize(("large", "is_steady"), [(10, True), (1e9, False)])
def test_an_output_must_not_be_what_is_left_when_huge_products_cancel(large, is_steady):
    draft = Draft(17, None)
    x = draft.data(np.float32([[large, -large, 1], [1, 2, 3], [3, 2, 1]]), constant=False)
    draft.outputs = [draft.add("MatMul", x, np.ones((3, 1), np.float32))]
    assert bool(precisions(draft, draft.values)) == is_steady


def test_a_case_that_the_evaluator_gets_wrong_is_no_part_of_a_graph():
    def seed(golden):
        node = {"op": "Neg", "inputs": ["x"], "outputs": ["y"], "attributes": {}}
        data = [{"name": "x", "value": np.float32([1]), "constant": False}]
        forms = {"17": {"nodes": [node], "literals": []}}
        return {"data": data, "outputs": ["y"], "forms": forms, "golden": [np.float32([golden])]}

    assert add_seed(Draft(17, None), seed(-1), {})
    with pytest.raises(Unfit):
        add_seed(Draft(17, None), seed(1), {})


def test_a_change_that_asks_for_a_huge_tensor_fails_alone():
    with quietly(), pytest.raises(MemoryError):
        Draft(17, None).add("ConstantOfShape", np.int64([2**29]))
    assert np.zeros(2**29, np.float32).size


def test_a_long_message_is_the_same_wherever_it_is_cut():
    def failure(node):
        words = " ".join(f"word{'abcdefg'[n % 7]}" for n in range(90))
        return Outcome(Status.ERROR, Stage.LOAD, one_line(f"{words} at node_{node} it fails"))

    assert wording(failure(1)) == wording(failure(123456789))
