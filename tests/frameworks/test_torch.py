"""PyTorch as a framework, and its files, with real releases of torch."""

import json
import shutil
import subprocess
import zipfile

import numpy as np
import pytest

from kit import CHECKOUT, TOOLCHAINS, WRONG
from nngate.config import matrix, tools
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.envs.environment import environment_for
from nngate.errors import UsageError

OLD = "2.5.1"
OLD_WAY = "--framework=torch+torchscript"
ORT = "--toolchain=onnxruntime"


def write_files(workspace, version=None):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNGATE_CACHE_DIR", str(workspace.cache))
        found = environment_for(tools.reader("torch", CHECKOUT, version), None)
    script = TOOLCHAINS / "make_torch_files.py"
    subprocess.run([found.python, script], cwd=workspace.root, env=found.variables(), check=True)
    return workspace.root


@pytest.fixture(scope="module")
def written(new_workspace):
    return write_files(new_workspace())


@pytest.fixture
def files(project, wrong, written):
    for path in written.glob("*.pt*"):
        shutil.copy(path, project.root)
    return project


def cells(**axes):
    request = Request(**{axis: tuple(labels) for axis, labels in axes.items()})
    found = matrix.resolve(Project.find(CHECKOUT), request).cells
    return [(cell.framework.label, cell.format) for cell in found]


def test_each_toolchain_gets_the_exporter_that_suits_it():
    assert cells(framework=["torch"], toolchain=["onnxruntime", "openvino", "litert"]) == [
        ("torch==2.13.0+dynamo", "onnx"),
        ("torch==2.13.0+export", "pt2"),
        ("torch==2.13.0+litert", "tflite"),
    ]
    named = ["torch==2.5.1", "Torch+TorchScript", "torch==2.9.1+dynamo"]
    assert [label for label, _ in cells(framework=named, toolchain=["rknn"])] == [
        "torch==2.5.1+torchscript",
        "torch==2.13.0+torchscript",
        "torch==2.9.1+dynamo",
    ]
    assert not any("torch" in label for label, _ in cells())


@pytest.mark.parametrize(
    ("framework", "words"),
    [
        ("torch+dynamic", "did you mean 'dynamo'"),
        ("torch==2.1.0+dynamo", "needs torch>=2.6"),
        ("torch+dynamo", "no format in common"),
        ("onnx+dynamo", "unknown exporter"),
    ],
)
def test_an_exporter_that_does_not_fit_is_refused(framework, words):
    with pytest.raises(UsageError, match=words):
        cells(framework=[framework], toolchain=["litert"])


def test_without_trust_nothing_is_loaded_or_installed(project, tmp_path):
    for name, members in (("a.pt2", ["archive_format"]), ("a.pt", ["data.pkl", "constants.pkl"])):
        with zipfile.ZipFile(project.root / name, "w") as archive:
            for member in members:
                archive.writestr(f"a/{member}", "")
        for command in ("check", "inspect"):
            run = project.nngate(command, name, env={"NNGATE_CACHE_DIR": str(tmp_path)})
            assert "can run code: if you trust it, give --trust" in run.refusal()
    assert not list(tmp_path.glob("envs/torch*"))


@pytest.mark.slow
def test_files_pass_through_each_way_out(files):
    toolchains = [ORT, "--toolchain=openvino"]
    run = files.nngate("check", "net.pt2", "traced.pt", "--trust", *toolchains)
    assert run.column("status") == ["pass"] * 4, run.text
    ways = [label.partition("+")[2] for label in run.column("framework")]
    assert ways == ["dynamo", "export", "torchscript", "trace"]
    assert run.results[0]["reference"] == "torch==2.13.0, eagerly"

    lite = files.nngate("check", "net.pt2", "--trust", "--toolchain=litert")
    assert (lite.only["status"], lite.only["options"]["format"]) == ("pass", "tflite")
    assert "aten.convolution" in files.nngate("inspect", "net.pt2", "--trust").stdout


@pytest.mark.slow
def test_seeded_inputs_follow_the_graph_and_its_guards(files):
    toolchains = [ORT, "--toolchain=openvino", "--toolchain=litert"]
    run = files.nngate("check", "text.pt2", "--trust", *toolchains)
    assert run.column("status") == ["pass"] * 3, run.text
    assert "=5: see --shape" in run.text
    assert "other seeded values" not in run.text


@pytest.mark.slow
def test_a_script_needs_its_shapes_and_other_files_are_named(files):
    def check(*words):
        return files.nngate("check", *words, "--trust")

    assert "give --shape input=" in check("scripted.pt").refusal()
    assert check("scripted.pt", "--shape=1x3x8x8", "--shape=3x3x8x8").only["status"] == "pass"
    np.save(files.root / "x.npy", np.random.RandomState(0).normal(size=(2, 3, 8, 8)))
    assert check("scripted.pt", "--inputs=x.npy").only["status"] == "pass"
    assert "does not run on such inputs" in check("scripted.pt", "--shape=1x3x9x9").refusal()
    assert "no graph, and perhaps weights" in check("weights.pt").refusal()
    shutil.copy(files.root / "net.pt2", files.root / "net.pt")
    assert "name it .pt2" in check("net.pt").refusal()
    assert "depends on a random draw" in check("noisy.pt2").only["detail"]


@pytest.mark.slow
def test_the_exporter_is_blamed_for_its_faults_and_the_toolchain_for_its_own(files):
    run = files.nngate("check", "angle.pt2", "distances.pt2", "--trust", WRONG)
    assert (run.code, run.column("status"), run.column("stage")) == (
        6,
        ["invalid"] * 2,
        ["export"] * 2,
    )
    assert "dynamo exported a wrong graph" in run["angle.pt2"]["detail"]
    assert "_pdist_forward" in run["distances.pt2"]["detail"]

    own = files.nngate("check", "net.pt2", "--trust", WRONG, env={"WRONG": "y = y + 0.01"})
    assert (own.code, own.only["status"]) == (1, "mismatch")
    assert "its export, on onnxruntime" in own.only["reference"]


@pytest.mark.slow
def test_a_baseline_lists_an_exporters_failures(project, wrong):
    words = ["run", OLD_WAY, WRONG, "--tier=full"]
    words += [f"--case=ops/aten.{name}" for name in ("relu/*", "sinh/*", "cdist/l1")]
    first = project.nngate(*words)
    assert (first.code, sorted(first.column("verdict"))) == (6, ["ok", "untested", "untested"])

    assert project.nngate("accept", "nngate-results").code == 0
    (baseline,) = project.root.glob("golden/baselines/*")
    text = baseline.read_text()
    assert (text.splitlines()[0], text.count("invalid stage=export")) == ("format 2", 2)
    again = project.nngate(*words)
    assert (again.code, sorted(again.column("verdict"))) == (0, ["known", "known", "ok"])

    baseline.write_text(text.replace("is not supported", "is broken"))
    assert project.nngate(*words)["ops/aten.sinh/tokens"]["verdict"] == "untested"


@pytest.mark.slow
def test_the_opset_that_was_written_is_checked(project):
    words = ["run", "--case=ops/aten.layer_norm/tokens", "--framework=torch", ORT]
    run = project.nngate(*words, "--opset=13", "--opset=20")
    assert run.column("status") == ["invalid", "pass"]
    assert run.results[0]["detail"].endswith("asked for opset 13, and wrote 18")
    assert run.results[1]["opset"] == 20


@pytest.mark.slow
def test_the_committed_baselines_hold(project):
    project.write("nngate.toml", "")
    smoke = project.nngate("run", "ops", "models", OLD_WAY, ORT)
    assert (smoke.code, len(smoke.results) > 180) == (0, True), smoke.text
    sample = ["run", "ops", "--tier=full", "--framework=torch", "--shard=1/16"]
    run = project.nngate(*sample, ORT, "--toolchain=openvino")
    assert (run.code, len(run.results) > 20) == (0, True), run.text


@pytest.mark.slow
def test_coverage_counts_the_core_operators(project):
    (found,) = json.loads(
        project.nngate("list", "--coverage", "--framework=torch", "--json").stdout
    )
    assert (found["core_operators"], len(found["covered"])) == (164, 160)
    assert "no reason is given" not in found["left_out"].values()


@pytest.mark.slow
def test_an_older_release_is_bisected_and_its_file_is_told_apart(project, new_workspace):
    shutil.copy(write_files(new_workspace(), OLD) / "net.pt2", project.root / "old.pt2")
    assert "--framework torch==" in project.nngate("check", "old.pt2", "--trust").refusal()
    own = ["--trust", f"--framework=torch=={OLD}", "--toolchain=openvino"]
    assert project.nngate("check", "old.pt2", *own).only["status"] == "pass"
