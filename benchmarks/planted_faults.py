"""How many faults in a convolution does each precision's tolerance catch?

    python benchmarks/planted_faults.py

nngate converts each case with onnxruntime. In that artifact, each convolution's weights are then
broken in turn, and the outputs are judged as the gate judges them.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

from nngate.cases.built import Model, Trial
from nngate.judge.baseline import MARGIN_DB
from nngate.judge.bounds import bounds_for
from nngate.judge.compare import compare

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnx
import onnxruntime

CASES = {"patterns/Conv-BatchNorm-Relu/3x3": False, "models/resnet50/224": True}  # Is it deep?
KEEP_EVIDENCE = "[[tolerance]]\nrtol = 0\natol = 0\nreason = 'to keep the artifact'\n"


def faults(kernel, every_channel):
    yield "zeroed", np.zeros_like(kernel)
    if kernel.shape[-1] > 1:
        yield "flipped", kernel[..., ::-1, ::-1].copy()
    for channel in range(len(kernel) if every_channel else 1):
        dropped = kernel.copy()
        dropped[channel] = 0
        yield "one channel dropped", dropped


def measure(evidence, precision, deep):
    artifact = evidence / ("model.onnx" if precision == "fp32" else "artifact.onnx")
    model = onnx.load(artifact)
    kernels = {
        t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer if len(t.dims) == 4
    }
    for tensor in model.graph.initializer:  # As inputs too, they can be replaced in one session.
        if tensor.name in kernels:
            model.graph.input.append(
                onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    onnxruntime.set_default_logger_severity(3)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    inputs, expected = (dict(np.load(evidence / f"{name}.npz")) for name in ("inputs", "expected"))
    facts = {"path": "", "format": "onnx", "inputs": [], "outputs": [], "ops": [], "types": []}
    bounds = bounds_for(precision, Trial(Model.from_facts(facts), (), deep=deep))

    def judge(weights):
        return compare(expected, session.run(None, {**inputs, **weights}), bounds)

    sound = judge({})
    outcomes = defaultdict(list)
    for name, kernel in kernels.items():
        for kind, broken in faults(kernel, every_channel=not deep):
            outcomes[kind].append(judge({name: broken}))
    figure = next(name for name in ("snr_db", "steps", "tolerance_used") if name in sound.metrics)
    print(f"  {precision}: unbroken {sound.status}, {figure} {sound.metrics[figure]:.3g}")
    for kind, found in outcomes.items():
        figures = [outcome.metrics[figure] for outcome in found]
        line = f"{sum(outcome.status != 'pass' for outcome in found)} of {len(found)} caught"
        if figure == "snr_db":
            lost = sum(
                snr < max(sound.metrics[figure] - MARGIN_DB, bounds.snr_db) for snr in figures
            )
            line += f", {lost} with a baseline"
        print(f"    {kind}: {line}; {figure} from {min(figures):.3g} to {max(figures):.3g}")


def main():
    for case, deep in CASES.items():
        print(case)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "nngate.toml").write_text(KEEP_EVIDENCE)
            precisions = [f"--precision={name}" for name in ("fp32", "fp16", "int8")]
            command = ["run", f"--case={case}", "--toolchain=onnxruntime", *precisions, "--out=run"]
            subprocess.run(
                [sys.executable, "-m", "nngate", *command], cwd=folder, capture_output=True
            )
            for result in map(
                json.loads, Path(folder, "run/results.jsonl").read_text().splitlines()
            ):
                measure(Path(folder, "run", result["evidence"]), result["precision"], deep)


if __name__ == "__main__":
    main()
