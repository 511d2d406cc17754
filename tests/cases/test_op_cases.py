"""Op cases and patterns: their forms at each opset, and the goldens that oracles agree on."""

import json
from collections import Counter
from itertools import combinations, product

import numpy as np
import onnx
import pytest
from hypothesis import given as drawn
from hypothesis import settings
from hypothesis import strategies as st

from kit import CHECKOUT
from nngate import data, onnx_ops, pairwise
from nngate.cases import tensorfile
from nngate.cases.case import OpCase, RecordedCase
from nngate.cases.forms import NoForm, Schemas, form_at
from nngate.cases.load import load_cases
from nngate.cases.program import Program
from nngate.config.project import Project
from nngate.judge import goldens
from nngate.worker.frameworks.for_onnx import onnx_program

SCHEMAS = Schemas(onnx_program.schemas())
X = data.normal(2, 3)
CASES = """
    import numpy as np
    from nngate import onnx_ops as o, op, pattern
    from nngate.data import given, normal

    op("ReduceSum", "rows", normal(2, 3), axes=[1], suite="mine")
    op("Gelu", "late", normal(2, 3), suite="mine")
    pattern("chain", o.Relu(normal(2, 3) * 2.0), suite="mine")
"""
REFUSED = """
    op("Relu", "typo", normal(3), alpah=1, suite="bad")
    op("Softmax", "means-two-things", normal(2, 3, 4), axis=1, suite="bad")
    op(o.Abs.meaning(np.negative), "wrong-numpy", normal(9), suite="bad")
    op("Expm1", "one-oracle", normal(9), suite="bad")
    op("Floor", "lost-in-fp16", given([0.99999, 1.5]), suite="bad")
    op(o.Softmax.meaning(lambda x, axis: np.exp(x) / np.exp(x).sum((1, 2), keepdims=True)),
       "settled", normal(2, 3, 4), axis=1, until=12, suite="bad")
"""


@pytest.fixture(scope="module")
def built_in():
    return load_cases(Project.find(CHECKOUT)).cases


def node(result, opset):
    form = form_at(Program.of([result]), SCHEMAS, opset)
    return form.nodes[-1], [values for _, _, values in form.literals]


def test_an_argument_is_an_attribute_or_a_constant_as_the_version_has_it():
    padded = onnx_ops.Pad(X, pads=[0, 1, 0, 1], constant_value=2)
    assert node(padded, 10) == (
        {
            "op": "Pad",
            "inputs": ["x"],
            "outputs": ["y"],
            "attributes": {"pads": [0, 1, 0, 1], "value": 2},
        },
        [],
    )
    newer, constants = node(padded, 11)
    assert (newer["attributes"], len(newer["inputs"]), constants) == ({}, 3, [[0, 1, 0, 1], 2])


@pytest.mark.parametrize(
    ("result", "last_without", "why"),
    [
        (onnx_ops.MaxPool(X, kernel_shape=[2], ceil_mode=1), 9, "ceil_mode"),
        (onnx_ops.Concat(X, X, axis=-1), 10, "no negative axes"),
        (onnx_ops.Add(data.extremes("uint8", 3), 1), 13, "takes no uint8"),
        (onnx_ops.Gemm(X, X, transB=1), 10, "needs C"),
        (onnx_ops.Clip(X, min=data.given(0.0)), 10, "takes no tensor"),
        (onnx_ops.Gelu(X), 19, "has no Gelu"),
    ],
)
def test_a_version_that_cannot_say_it_has_no_form(result, last_without, why):
    with pytest.raises(NoForm, match=why):
        node(result, last_without)
    assert node(result, last_without + 1)[0]["outputs"] == ["y"]


def test_a_default_is_dropped_where_the_version_lacks_the_attribute():
    pooled = onnx_ops.MaxPool(X, kernel_shape=[2], ceil_mode=0)
    assert node(pooled, 9)[0]["attributes"] == {"kernel_shape": [2]}


@settings(derandomize=True, max_examples=40, deadline=None)
@drawn(st.lists(st.integers(1, 5), min_size=1, max_size=6))
def test_every_two_factors_meet_in_every_pair_of_values(sizes):
    rows = list(pairwise(**{f"f{'abcdef'[n]}": list(range(s)) for n, s in enumerate(sizes)}))
    values = [list(vars(row).values()) for _, row in rows]
    assert len({name for name, _ in rows}) == len(rows)
    for a, b in combinations(range(len(sizes)), 2):
        assert {(v[a], v[b]) for v in values} == set(product(range(sizes[a]), range(sizes[b])))


def test_a_case_runs_at_each_version_and_is_bound_to_its_definition(project):
    project.write("fixtures/mine.py", CASES)
    assert project.nngate("golden", "record", "mine").code == 0
    about = tensorfile.read(project.root / "golden/mine/chain.npz")[1]
    assert [name.split()[0] for name in about["agreed_by"]] == ["the", "onnxruntime==1.32.0"]

    def ran(*more):
        run = project.nngate("run", "mine", *more)
        return run, sorted(
            (r["case"].rpartition("/")[2], r["opset"], r["status"]) for r in run.results
        )

    every = [("chain", 17), ("late", 20), ("rows", 7), ("rows", 11), ("rows", 17)]
    assert ran("--tier=full")[1] == [(*each, "pass") for each in every]

    project.write(
        "fixtures/mine.py",
        CASES.replace("* 2.0", "* 3.0") + '    op("Rleu", "x", normal(3), suite="mine")',
    )
    run, found = ran("--opset=12")
    assert found == [("chain", 12, "lost"), ("rows", 12, "pass"), ("x", 12, "invalid")]
    assert "stale" in run["mine/chain"]["detail"]
    assert "did you mean 'Relu'" in run["mine/Rleu/x"]["detail"]
    assert "1 selected cases do not exist in onnx==1.24.0 at opset 12" in run.text
    assert (run["mine/ReduceSum/rows"]["repro"].endswith("--opset 12"), run.code) == (True, 6)


def test_no_golden_is_recorded_that_two_implementations_do_not_give(project):
    project.write("fixtures/mine.py", CASES + REFUSED)
    run = project.nngate("golden", "record", "bad")
    said = {line.split(":")[0].rpartition("/")[2]: line for line in run.stdout.splitlines()}

    assert "unknown argument 'alpah'" in said["typo"]
    assert "Settle it in NumPy" in said["means-two-things"]
    assert "differs from NumPy" in said["wrong-numpy"]
    assert "only the reference evaluator" in said["one-oracle"]
    assert "means nothing in fp16" in said["lost-in-fp16"]
    assert "against the reference evaluator" in said["settled"]
    assert [path.name for path in (project.root / "golden").rglob("*.npz")] == ["settled.npz"]
    assert run.code == 6


def test_the_cases_cover_onnx(project):
    run = project.nngate("list", "--coverage", "--framework=onnx", "--json")
    (found,) = json.loads(run.stdout)
    assert found["operators"] == len(SCHEMAS.history)
    assert set(SCHEMAS.history) - set(found["cases"]) == {"CastMap", "DictVectorizer", "ZipMap"}
    assert found["covered_versions"] >= 0.95 * found["versions"]
    assert "no case is written" not in found["left_out"].values()


def test_the_smoke_tier_holds_every_operator_of_networks_once(built_in):
    cases = [case for case in built_in if isinstance(case, OpCase) and case.operator]
    cases = [case for case in cases if not onnx.defs.has(case.operator, "ai.onnx.ml")]
    smoke = Counter(case.operator for case in cases if case.tier == "smoke")
    assert smoke == dict.fromkeys({case.operator for case in cases}, 1)


@pytest.mark.parametrize(
    "start", ["ops/Relu/", "ops/tf.abs/", "patterns/Pad", "patterns/Transpose"]
)
def test_loading_a_part_of_the_fixtures_gives_the_same_cases(built_in, start):
    def wanted(cases):
        return [
            (case.id, case.tier, case.precisions, case.tolerances, case.definition)
            for case in cases
            if case.id.startswith(start) and isinstance(case, OpCase)
        ]

    part = load_cases(Project.find(CHECKOUT), lambda name: name.startswith(start))

    assert wanted(part.cases) == wanted(built_in) != []
    assert {(c.id, c.tier) for c in part.cases} <= {(c.id, c.tier) for c in built_in}
    assert set(part.ids) == {case.id for case in built_in}
    assert len(part.cases) < len(built_in) / 2


def test_golden_holds_what_the_cases_need_and_no_more(built_in):
    needed = {goldens.path_of(CHECKOUT, c) for c in built_in if isinstance(c, RecordedCase)}
    assert set((CHECKOUT / "golden").rglob("*.npz")) == needed
    assert len({str(path).lower() for path in needed}) == len(needed)
    files = [path for path in (CHECKOUT / "golden").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 25e6


def test_data_is_drawn_as_the_goldens_were_recorded_for():
    kinds = [
        data.normal(2),
        data.negative(2),
        data.ties(2),
        data.distinct(2),
        data.extremes("int8", 2),
    ]
    values = Program.of([onnx_ops.Sum(*kinds)]).draw("seed").values()
    recorded = [-0.2326, 1.2318, -1.283, -1.7546, 0.0, -1.0, 0.0, -2.0, -128.0, -127.0]
    assert np.concatenate(list(values)).tolist() == pytest.approx(recorded, abs=1e-4)
