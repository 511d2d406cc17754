"""The quantiser's settings, and the scheme that each toolchain reports for them."""

import json
import re
import xml.etree.ElementTree as ET

import numpy as np
import onnx
import pytest

from kit import CHECKOUT, TINY_MODEL, command_table
from nngate.cases.built import Model, Sample, Trial
from nngate.config import matrix, tools
from nngate.config.facts import read_adapter
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import UsageError
from nngate.resources import Resources
from nngate.run.executor import Executor
from nngate.triage import subject
from nngate.worker.frameworks.for_onnx.onnx_read import inspect_file
from nngate.worker.scheme import Scheme
from sshd import SSHD, serving

slow = pytest.mark.slow
RANDOM = np.random.default_rng(0)
IMAGE = RANDOM.normal(1, 1, (1, 8, 8, 8)).astype(np.float32)
WEIGHTS = {name: RANDOM.normal(0, 0.3, (8, 8, 1, 1)).astype(np.float32) for name in ("v", "w")}
LAYERS = """(float[1,8,8,8] x) => (float[1,8,8,8] y) <float[8] bias = {1,0,1,0,1,0,1,0}> {
    [first] a = Conv(x, v, bias)
    [relu] b = Relu(a)
    [second] y = Conv(b, w)
}"""
REPORTS = """
    from nngate.worker.adapter import Findings, Toolchain
    from nngate.worker.scheme import Scheme

    FACTS = {"formats": ["onnx"], "precisions": ["int8"], "quantiser": {"mode": ["Wide", "odd"]}}

    class Adapter(Toolchain):
        def describe(self):
            return {"version": "1"}

        def examine_artifact(self, artifact, job):
            schemes = {"Wide": Scheme(activation_bits=16), "odd": Scheme(activations="odd")}
            return Findings(scheme=schemes.get(self.options.get("quantiser", {}).get("mode")))

        def run(self, loaded, inputs, job):
            return list(inputs.values())
"""


def table(kind, settings, name="t"):
    return f"[toolchains.{name}]\nkind = '{kind}'\noptions.quantiser = {{ {settings} }}\n"


def layers(project, opset=17, **saving):
    path = project.root / project.model("layers", LAYERS, opset)
    model = onnx.load(path)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in WEIGHTS.items())
    onnx.save(model, path, **saving)
    return path


@pytest.fixture
def attempt(project, monkeypatch):
    """Makes an attempt in int8 on the toolchain `t`, of a built-in case or of two layers."""
    monkeypatch.setenv("NNGATE_CACHE_DIR", str(project.cache))
    with Resources() as resources:

        def make(*settings, case=None, opset=17, **asked):
            project.settings(*settings)
            found = Project.find(project.root)
            request = Request(toolchain=("t",), precision=("int8",), **asked)
            executor, folder = Executor(found, request, resources), resources.scratch.new_folder()
            if case:
                test = subject.test_of(case, found, request, resources)
                return executor.runner(test.cell).attempt(executor.trial(test, folder)[0], folder)
            model = Model.from_info({**inspect_file(str(layers(project, opset))), "format": "onnx"})
            samples = (Sample({"x": IMAGE}, {"y": IMAGE}), Sample({"x": 3 * IMAGE}, {"y": IMAGE}))
            (cell,) = matrix.resolve(found, request).cells
            return executor.runner(cell).attempt(Trial(model, samples), folder)

        yield make


def constants(made):
    graph = onnx.load(made.folder / "artifact.onnx").graph
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        (table("onnxruntime", "per_chanel = true"), "did you mean 'per_channel'"),
        (table("onnxruntime", "calibrate_method = 'Entrophy'"), "did you mean 'Entropy'"),
        (table("onnxruntime", "reduce_range = 'no'"), "quantiser.reduce_range: .* boolean"),
        (table("onnxruntime", "nodes_to_exclude = [3]"), r"nodes_to_exclude: \[1\]: .* string"),
        (table("onnxruntime", "extra_options = 1"), "extra_options must be a table"),
        (table("onnxruntime", "extra_options.CalibPercentile = 0.99"), "greater than 50"),
        (
            table("openvino", "overflow_fix = 'enable'"),
            "quantiser.advanced_parameters.overflow_fix",
        ),
        (table("openvino", "ignored_scope.patterns = ['*a']"), "not a regular expression"),
        (table("litert", "activations_type = 'int61'"), "did you mean 'int16'"),
        (table("rknn", "quantized_algorithm = 'mse'"), "did you mean 'mmse'"),
        ("[toolchains.t]\nkind = 'rknn'\noptions.quantizer = {}", "did you mean 'quantiser'"),
        ("[toolchains.t]\nkind = 'rknn'\noptions.auto_hybrid = true", "options.quantiser.auto_"),
        ("[toolchains.t]\nkind = 'rknn'\nquantiser.auto_hybrid = true", "go in options"),
        ("[toolchains.t]\nkind = 'rknn'\nscheme.calibration = 'maen'", "did you mean 'mean'"),
        ("[toolchains.t]\nkind = 'rknn'\nscheme.weight_bit = 7", "did you mean 'weight_bits'"),
        (command_table("t", run=["{outputs}"]) + "scheme.weight_bits = 7", "scheme is for int8"),
    ],
)
def test_a_wrong_setting_is_refused_with_advice(project, settings, said):
    project.settings(settings)
    with pytest.raises(UsageError, match=said):
        tools.toolchain("t", Project.find(project.root))


@slow
def test_the_result_records_the_settings_and_other_precisions_keep_their_ids(project):
    check = ["check", layers(project), "--precision=fp32", "--precision=int8"]
    before = project.nngate(*check)
    project.settings("[toolchains.onnxruntime.options.quantiser]\nactivation_type = 'quint8'")
    after = project.nngate(*check)

    recorded = [options.get("quantiser") for options in after.column("options")]
    assert recorded == [None, {"activation_type": "QUInt8"}]
    assert [a == b for a, b in zip(before.column("id"), after.column("id"), strict=True)] == [1, 0]


def test_a_name_that_no_node_has_is_no_pass(project):
    project.settings(table("onnxruntime", "nodes_to_exclude = 'secnod', reduce_range = true"))
    run = project.nngate("check", layers(project), "--toolchain=t", "--precision=int8")
    assert (run.only["status"], run.code) == ("lost", 6)
    assert "did you mean 'second'" in run.stdout


def test_onnxruntime_makes_the_scheme_that_it_reports(attempt):
    plain = attempt(table("onnxruntime", ""))
    found = constants(plain)
    assert plain.scheme == Scheme()
    assert (found["w_scale"].shape, abs(found["w_quantized"]).max()) == ((8,), 127)
    assert found["x_scale"] == pytest.approx(3 * np.ptp(IMAGE) / 255)

    settings = "per_channel = false, reduce_range = true, nodes_to_exclude = ['first']"
    other = attempt(table("onnxruntime", f"{settings}, extra_options.ActivationSymmetric = true"))
    found = constants(other)
    assert other.scheme == Scheme("symmetric", 8, 7, False, float_nodes=("first", "a"))
    assert (found["w_scale"].size, abs(found["w_quantized"]).max()) == (1, 64)
    assert (found["y_zero_point"], found["v"].dtype) == (0, np.float32)


@slow
@pytest.mark.parametrize(
    ("kind", "settings", "said"),
    [
        ("onnxruntime", "weight_type = 'QUInt8'", "settings are refused"),
        ("onnxruntime", "extra_options.CalibPercentile = 99", "no effect without calibrate_method"),
        ("rknn", "quantized_algorithm = 'gdq'", "only support in"),
        ("rknn", "auto_hybrid_cos_thresh = 0.9", "no effect without auto_hybrid"),
    ],
)
def test_settings_that_do_not_go_together_blame_no_toolchain(project, kind, settings, said):
    project.settings(table(kind, settings))
    result = project.nngate("check", layers(project), "--toolchain=t", "--precision=int8").only
    assert (result["status"], said in result["detail"]) == ("lost", True)


def test_below_opset_13_onnxruntime_gives_weights_one_scale(attempt):
    made = attempt(table("onnxruntime", ""), opset=11)
    assert (made.failure, made.scheme.per_channel, made.unapplied) == (None, False, [])
    assert constants(made)["w_scale"].size == 1


@slow
def test_onnxruntime_quantises_a_model_with_external_data(project):
    project.settings("[toolchains.onnxruntime]\noptions.quantiser.reduce_range = true")
    path = layers(project, save_as_external_data=True, size_threshold=0, location="layers.data")
    run = project.nngate("check", path, "--precision=int8")
    assert run.only["status"] == "pass", run.text


def test_a_model_with_only_integer_inputs_runs_in_fp16(project):
    text = "(int64[2] x) => (float[2] y) <float[3] t = {0.1, 0.2, 0.3}> { y = Gather(t, x) }"
    data = project.data({"x": np.array([2, 0])}, {"y": np.float32([0.3, 0.1])})
    run = project.nngate("check", project.model("m", text), *data, "--precision=fp16")
    assert run.only["status"] == "pass", run.text


def openvino_artifact(made):
    """The ends of the input's range, and the largest code of each quantised layer's weights."""
    root, data = ET.parse(made.folder / "artifact.xml"), (made.folder / "artifact.bin").read_bytes()

    def values(layer, dtype):
        start, size = (int(layer.find("data").get(key)) for key in ("offset", "size"))
        return np.frombuffer(data[start : start + size], dtype)

    by_id = {layer.get("id"): layer for layer in root.iter("layer")}
    first = next(n for n, layer in by_id.items() if layer.get("type") == "FakeQuantize")
    sources = [by_id[e.get("from-layer")] for e in root.iter("edge") if e.get("to-layer") == first]
    weights = [each for each in by_id.values() if each.find("data[@element_type='i8']") is not None]
    return (
        [values(each, np.float32)[0] for each in sources[1:3]],
        [int(abs(values(each, np.int8).astype(int)).max()) for each in weights],
    )


@slow
def test_nncf_makes_the_scheme_that_it_reports(attempt):
    plain = attempt(table("openvino", ""))
    ends, codes = openvino_artifact(plain)
    assert plain.scheme == Scheme("symmetric-or-unsigned", calibration="mean", first_weight_bits=7)
    assert ends == pytest.approx([-2 * IMAGE.max(), 2 * IMAGE.max()], rel=0.01)
    assert [code > 64 for code in codes] == [False, True]

    advanced = "overflow_fix = 'enable', activations_range_estimator_params = 'minmax'"
    scope = "ignored_scope.names = ['first', 'third']"
    other = attempt(
        table("openvino", f"preset = 'mixed', {scope}, advanced_parameters = {{ {advanced} }}")
    )
    ends, codes = openvino_artifact(other)
    assert other.scheme == Scheme(weight_bits=7)
    assert ends == pytest.approx([3 * IMAGE.min(), 3 * IMAGE.max()], rel=0.02)
    assert [code > 64 for code in codes] == [False, False]
    assert ["'third'" in other.unapplied[0], "first/WithoutBiases" in other.unapplied[1]] == [1, 1]

    whole = attempt(table("openvino", "ignored_scope.patterns = 'first.*'"))
    assert (len(openvino_artifact(whole)[1]), whole.unapplied) == (1, [])
    assert {"first", "a"} <= set(whole.scheme.float_nodes)


def rknn_layers(made):
    return re.findall(r"\] \d+ +Conv\w* +(\w+) +NPU", made.log.decode(errors="replace"))


@slow
def test_rknn_makes_the_scheme_that_it_reports(attempt):
    plain = attempt(table("rknn", ""))
    assert (plain.scheme, rknn_layers(plain)) == (Scheme(), ["INT8", "INT8"])

    hybrid = attempt(table("rknn", "custom_quantize_layers = ['a', 'b', 'bb']"))
    assert (hybrid.failure, rknn_layers(hybrid)) == (None, ["FLOAT16", "INT8"])
    assert hybrid.scheme == Scheme(float_nodes=("a", "b"))
    assert "'bb', which is no tensor" in hybrid.unapplied[0]

    other = attempt(table("rknn", "quantized_method = 'layer', quantized_algorithm = 'mmse'"))
    assert other.scheme == Scheme(per_channel=False, approximate=True)
    for made in (hybrid, other):
        assert 0 < abs(made.outputs[1][0] - plain.outputs[1][0]).mean() < 0.2

    wide = attempt(table("rknn", "quantized_dtype = 'w16a16i_dfp'"))
    assert (wide.failure, rknn_layers(wide)) == (None, ["INT16", "INT16"])
    narrow = attempt(table("rknn", "quantized_dtype = 'w4a16'"), "options.platform = 'rk3576'")
    assert (narrow.failure, narrow.scheme.weight_bits) == (None, 4)


@slow
def test_tensorflows_converter_makes_the_scheme_that_it_reports(attempt):
    def made(settings):
        case = "ops/keras.Conv2D/relu"
        return attempt(table("litert", settings), case=case, framework=("tensorflow",))

    def size(each):
        return (each.folder / "artifact.tflite").stat().st_size

    plain, wide = made(""), made("activations_type = 'int16'")
    assert (plain.scheme, wide.scheme) == (Scheme(), Scheme("symmetric", 16))
    assert len(np.unique(plain.outputs[0][0])) < len(np.unique(wide.outputs[0][0]))
    one_scale = made("disable_per_channel = true")
    assert (one_scale.scheme, size(one_scale) < size(plain)) == (Scheme(per_channel=False), True)

    missed = made("denylisted_nodes = 'relu', denylisted_ops = ['CONV2D', 'TANH']")
    assert (missed.failure, len(missed.unapplied)) == (None, 2)
    assert "did you mean 'CONV_2D'" in missed.unapplied[0]
    denied = made("denylisted_ops = 'CONV_2D'")
    assert denied.failure.detail == "nothing in the artifact is in int8"


@slow
def test_a_denylisted_node_stays_in_float_with_all_that_is_fused_with_it(project, attempt):
    project.write("fixtures/tiny.py", TINY_MODEL)
    project.nngate("golden", "record", "--case=models/tiny")
    plain, denied = (
        attempt(table("litert", settings), case="models/tiny", framework=("tensorflow",))
        for settings in ("", "denylisted_nodes = 'functional/relu_3/Relu'")
    )
    assert (denied.failure, denied.unapplied) == (None, [])
    assert "functional/conv_1/convolution" in denied.scheme.float_nodes
    assert not np.array_equal(plain.outputs[0][0], denied.outputs[0][0])


def test_an_adapter_reports_its_scheme_and_the_user_overrules_it(project, attempt):
    project.write("own.py", REPORTS)
    own, wide = "[toolchains.t]\nadapter = 'own.py'", "options.quantiser.mode = 'wide'"

    assert attempt(own).scheme is None
    stated = attempt(own, wide, "scheme = { weight_bits = 7, float_ops = 'Tanh' }").scheme
    assert stated == Scheme(activation_bits=16, weight_bits=7, float_ops=("Tanh",))
    failure = attempt(own, "options.quantiser.mode = 'odd'").failure
    assert (failure.status, "wrong scheme: activations" in failure.detail) == ("lost", True)


def test_a_command_has_the_scheme_that_the_user_states(attempt):
    command = command_table("t", run=["cp", "{inputs}/0.npy", "{outputs}"], precisions=["int8"])
    assert attempt(command).scheme is None
    assert attempt(command, "scheme.activations = 'Symmetric'").scheme == Scheme("symmetric")


@slow
@pytest.mark.skipif(not SSHD, reason="no sshd")
def test_the_scheme_is_known_on_a_board(project, attempt, tmp_path):
    with serving(tmp_path) as server:
        settings = table("onnxruntime", "reduce_range = true"), server.table(project)
        made = attempt(*settings, target=("board",))
    assert (made.failure, made.scheme) == (None, Scheme(weight_bits=7))


def test_the_manual_lists_every_setting():
    manual = (CHECKOUT / "docs/toolchains.md").read_text()
    for path in (CHECKOUT / "harness/nngate/worker").glob("[tc]o*/[!_]*.py"):
        keys = re.findall(r'"(\w+)":', json.dumps(read_adapter(path).facts.quantiser))
        assert [key for key in keys if key not in manual] == []
