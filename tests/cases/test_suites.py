"""The built-in suites themselves: their goldens, their reach, and the bugs that they find."""

import json
import re
import subprocess
from collections import Counter

import pytest
from test_models import EVERY_LAYER

from kit import CHECKOUT, TOOLCHAINS
from nngate.cases.load import load_cases
from nngate.config import tools
from nngate.config.project import Project
from nngate.envs.environment import environment_for

pytestmark = pytest.mark.slow


def failures(run):
    return [(r["id"], r["detail"]) for r in run.results if r["status"] != "pass"]


def test_two_implementations_still_give_a_sample_of_the_goldens(project):
    run = project.nngate("golden", "verify", "ops", "patterns", "--shard=1/12")
    lines = run.stdout.splitlines()
    assert [line for line in lines if "is confirmed" not in line] == []
    assert (len(lines) > 250, run.code) == (True, 0)


def test_a_sample_of_the_full_tier_keeps_to_onnxruntimes_baseline(project):
    run = project.nngate(
        "run", "ops", "patterns", "--tier=full", "--toolchain=onnxruntime", "--shard=1/6"
    )
    assert (len(run.results) > 1100, run.code) == (True, 0), run.text[-3000:]


def test_the_suites_find_the_bugs_of_an_old_onnxruntime(project):
    kinds = [
        "patterns/Pad-*Pool/zeros+plain",
        "patterns/Cast-Cast/float32-int32-bool",
        "ops/Mod/int32+fmod0+lowest*",
    ]
    chosen = ["run", "--tier=full", "--opset=17", "--no-backtrace", *(f"--case={k}" for k in kinds)]
    run = project.nngate(*chosen, "--toolchain=onnxruntime==1.20.1", "--toolchain=onnxruntime")
    statuses = {(r["case"].split("/")[1], r["toolchain"][-6:]): r["status"] for r in run.results}
    assert {key: status for key, status in statuses.items() if status != "pass"} == {
        ("Mod", "1.20.1"): "crash",
        ("Pad-MaxPool", "1.20.1"): "mismatch",
        ("Pad-AveragePool", "1.20.1"): "mismatch",
        ("Cast-Cast", "1.20.1"): "mismatch",
    }


def test_tensorflows_cases_reach_the_tflite_builtins_that_the_manual_counts(project):
    run = project.nngate("list", "--coverage", "--framework=tensorflow", "--json")
    (found,) = json.loads(run.stdout)
    for page in ("README.md", "docs/cases.md"):
        text = " ".join((CHECKOUT / page).read_text().split())
        (stated,) = re.findall(r"(\d+) (?:distinct )?TFLite builtins", text)
        assert len(set(found["tflite_builtins"])) == int(stated), page


def test_the_op_cases_are_built_in_tensorflow_1(project):
    run = project.nngate(
        "run", "ops", "--framework=tensorflow==1.15.5", "--toolchain=openvino", "--shard=1/4"
    )
    assert [r["id"] for r in run.results if r["status"] in ("invalid", "lost")] == []
    assert Counter(run.column("status"))["pass"] > 20


@pytest.mark.parametrize("version", ["1.15.5", "2.22.0"])
def test_tensorflow_builds_every_layer_and_yolo_to_the_same_golden(project, version):
    project.write("fixtures/every.py", EVERY_LAYER)
    project.nngate("golden", "record", "--case=models/every-layer")
    cases = [f"--case=models/{name}" for name in ("yolov5n/64", "every-layer")]
    run = project.nngate(
        "run", *cases, f"--framework=tensorflow=={version}", "--toolchain=openvino"
    )
    assert (failures(run), len(run.results)) == ([], 2)


def test_trained_models_pass_and_the_resnets_name_the_cat(project):
    run = project.nngate("run", "pretrained", "--toolchain=onnxruntime", "--toolchain=openvino")
    assert (failures(run), len(run.results)) == ([], 8)
    assert all("cat" in r["notes"][0] for r in run.results if r["case"] == "pretrained/resnet50")


def test_the_kernels_are_those_of_keras_applications(project, monkeypatch):
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    environment = environment_for(tools.reader("tensorflow", project.root), None)
    names = {
        "ResNet50": "resnet50/224",
        "ResNet101": "resnet101/224",
        "ResNet152": "resnet152/224",
        "InceptionV3": "inception-v3/299",
        "DenseNet121": "densenet121/224",
        "VGG19": "vgg19/224",
        "MobileNetV2": "mobilenet-v2/224",
    }
    script = [environment.python, TOOLCHAINS / "keras_kernels.py", *names]
    theirs = json.loads(subprocess.run(script, capture_output=True, check=True).stdout)
    cases = {case.id: case for case in load_cases(Project.find(CHECKOUT)).cases}
    for name, case in names.items():
        kernels = (layer.weights.get("kernel") for layer in cases[f"models/{case}"].layers)
        assert sorted(map(sorted, filter(None, kernels))) == theirs[name], name
