"""What does `check` of a published model cost, in time and in memory?

    python benchmarks/minilm.py

It downloads MiniLM. "By hand" is one Python that loads the file in the reference and in the
toolchain, and runs each once. The two take turns, and the figures are medians of five rounds.
"""

import statistics
import sys
import tempfile
from pathlib import Path

from huggingface_hub import hf_hub_download
from memory import Workspace, measure

from nngate import cache

BY_HAND = """
import sys
import numpy as np
import onnxruntime as ort

x = {name: np.ones((1, 16), np.int64) for name in ("input_ids", "attention_mask", "token_type_ids")}
plain = ort.SessionOptions()
plain.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
ort.InferenceSession("model.onnx", plain).run(None, x)
if sys.argv[1] == "openvino":
    import openvino

    openvino.compile_model("model.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "f32"})(x)
else:
    ort.InferenceSession("model.onnx").run(None, x)
if sys.argv[2:]:
    from onnx.reference import ReferenceEvaluator

    ReferenceEvaluator("model.onnx").run(None, x)
"""
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1", "CI": "true"}


def times(project, toolchain, *more):
    rounds = []
    for _ in range(6):
        checked = project.timed("check", "model.onnx", f"--toolchain={toolchain}")
        by_hand = project.timed(
            toolchain, *more, program=[sys.executable, "-c", BY_HAND], env=QUIET
        )
        assert (checked[0].code, by_hand[0].code) == (0, 0), checked[0].text + by_hand[0].text
        rounds.append((checked[1], by_hand[1], checked[1] / by_hand[1]))
    own, theirs, ratio = map(statistics.median, zip(*rounds[1:], strict=True))
    print(
        f"{[toolchain, *more]}: {own:.2f} s, and {theirs:.2f} s by hand: {ratio:.1f} times",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        project = Workspace(Path(scratch), cache.root())
        file = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        (project.root / "model.onnx").write_bytes(file.read_bytes())
        times(project, "openvino")
        times(project, "onnxruntime")
        times(project, "onnxruntime", "with the evaluator")  # onnxruntime cannot vouch for itself.
        for count in (20, 400):
            options = ["--toolchain=openvino", f"--samples={count}", "--shape=sequence_length=128"]
            measure(project, f"{count} samples", "pass", "model.onnx", *options)
