"""The suite `quant`: what it covers, when it runs, and that others confirm its exact results."""

import json
from pathlib import Path

import numpy as np
import pytest
from onnxruntime.capi._pybind_state import get_all_operator_schema, get_all_opkernel_def

from kit import CHECKOUT, TOOLCHAINS
from nngate.cases.load import load_cases
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.resources import Resources
from nngate.run.executor import Executor
from nngate.run.plan import Planner

FULL = ("run", "quant", "--tier=full", "-n2")
OWN_CASE = """
    from nngate import onnx_ops as o, quant_case, quantised
    from nngate.data import normal

    quant_case("twice", quantised(o.Tanh(quantised(normal(9, 33)))), format="onnx", suite="mine")
"""


def failures(run):
    return {r["case"].split("/", 2)[2] for r in run.results if r["status"] != "pass"}


def test_it_runs_only_when_it_is_named_or_a_row_lists_it(project):
    one = "--case=*/onnx/QLinearSigmoid/s8"
    assert project.nngate("run", one).code == 5
    assert project.nngate("run", "quant", one).only["reference"] == "the graph's exact result"

    row = "[[matrix]]\ntoolchain = 'onnxruntime'\nsmoke = ['quant']"
    project.write("nngate.toml", row)
    assert project.nngate("run", one).only["status"] == "pass"


def test_a_projects_own_case_needs_no_golden(project):
    project.write("fixtures/mine.py", OWN_CASE)
    result = project.nngate("run", "mine").only
    assert (result["case"], result["status"]) == ("mine/onnx/twice", "pass")
    assert result["metrics"]["limit_steps"] == 1

    project.write("fixtures/mine.py", OWN_CASE.replace('"onnx"', '"onxx"'))
    assert "unknown format 'onxx'" in project.nngate("run", "mine").refusal()


def test_every_integer_operator_of_onnxruntime_has_a_case_or_a_reason():
    families = {
        name.split("/")[2]
        for name in load_cases(Project.find(CHECKOUT)).ids
        if name.startswith("quant/onnx/")
    }
    marks = ("QLinear", "QGemm", "QAttention", "QEmbed", "QMoE", "Quantize", "Integer", "NBits")
    named = {s.name for s in get_all_operator_schema() if any(mark in s.name for mark in marks)}
    on_the_cpu = {kernel.op_name for kernel in get_all_opkernel_def()}
    assert len(named & on_the_cpu) > 15
    assert {name for name in named & on_the_cpu - families if "Fp" not in name} == set()


@pytest.mark.slow
def test_the_data_uses_the_range_and_does_not_saturate_most_outputs(project, monkeypatch):
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    home, request, shares = Project.find(CHECKOUT), Request(("quant",), tier="full"), {}
    with Resources() as resources:
        executor = Executor(home, request, resources)
        for test in Planner(home, request, resources).tests("quant"):
            for _, _, y in executor.trial(test, Path())[0].expected():
                if y.size > 200 and y.dtype != bool:
                    shares[test.case.id] = np.mean((y == y.min()) | (y == y.max()))
    assert len(shares) > 1500
    assert {name for name, share in shares.items() if share > 0.6} == set()
    assert np.median(list(shares.values())) < 0.01


@pytest.mark.slow
def test_onnxruntime_unfused_gives_the_exact_results(project):
    options = "optimization = 'none', session_config = { 'session.x64quantprecision' = 1 }"
    project.settings(f"[toolchains.unfused]\nkind = 'onnxruntime'\noptions = {{ {options} }}")
    run = project.nngate(*FULL, "--toolchain=unfused")
    assert len(run.results) > 1100
    # The first saturates without VNNI. The second is refused.
    assert failures(run) <= {
        "ConvInteger/s8+uint8+strided",
        "MatMulNBits/bits8+block16+depth256+float+rows1+accuracy0",
    }


@pytest.mark.slow
def test_literts_reference_kernels_give_them_but_for_their_own_bugs(project):
    project.settings("[toolchains.plain]\nkind = 'litert'\noptions.kernels = 'reference'")
    run = project.nngate(*FULL, "--toolchain=plain")
    assert len(run.results) > 700
    families = {name.split("/")[0] for name in failures(run)}
    assert (len(failures(run)), families) == (
        6,
        {"DIV", "SQRT", "RESIZE_BILINEAR", "4-bit-weights"},
    )


@pytest.mark.slow
def test_tosas_reference_model_passes_with_each_of_its_ways_to_rescale(project):
    ways = {"once": {}, "twice": {"rounding": "'DOUBLE_ROUND'"}, "short": {"bits": 16}}
    adapter = json.dumps(str(TOOLCHAINS / "tosa_model.py"))
    project.settings(
        *(
            "\n".join(
                [
                    f"[toolchains.{name}]",
                    f"adapter = {adapter}",
                    *(f"options.{k} = {v}" for k, v in own.items()),
                ]
            )
            for name, own in ways.items()
        )
    )
    cases = [f"--case=quant/onnx/Conv/s8*+{window}*" for window in ("1x1", "3x")]
    run = project.nngate("run", "--tier=full", *cases, *(f"--toolchain={name}" for name in ways))
    assert len(run.results) > 50
    assert set(run.column("status")) == {"pass"}, run.text


@pytest.mark.slow
def test_it_finds_two_bugs_that_a_later_onnxruntime_has_mended(project):
    releases = ("--toolchain=onnxruntime==1.25.0", "--toolchain=onnxruntime==1.32.0")
    cases = ("--case=quant/onnx/Gemm-factors/*", "--case=quant/onnx/Resize-linear/*")
    run = project.nngate("run", *cases, *releases)
    found = {(r["toolchain"][-6:], r["case"].split("/")[2], r["status"]) for r in run.results}
    assert found == {
        (release, family, status)
        for release, status in (("1.25.0", "mismatch"), ("1.32.0", "pass"))
        for family in ("Gemm-factors", "Resize-linear")
    }


@pytest.mark.slow
def test_it_finds_the_saturation_of_a_cpu_without_vnni(project):
    emulator = "--emulator=qemu-x86_64 -cpu Haswell"
    result = project.nngate("run", "--case=quant/onnx/full-range/Conv+u8", emulator).only
    assert (result["status"], result["cpu"], result["verdict"]) == (
        "mismatch",
        "x86-no-vnni",
        "known",
    )


@pytest.mark.slow
def test_a_toolchain_without_fp32_may_round_the_floats_to_fp16_in_int8_too(project):
    case = "--case=quant/onnx/DynamicQuantizeMatMul/both-signs+per-axis+uint8"
    run = project.nngate("run", case, "--toolchain=rknn", "--precision=int8")
    assert run.only["status"] == "pass"
