"""Does `nngate reduce` end at a planted fault, and how does `polygraphy debug reduce` fare?

    python benchmarks/reduction.py [--no-peer] [--rounds N] [MODEL...]

Each fault lies two thirds of the way through the convolutions. Both tools get the same file, inputs
and faulty runtime. Polygraphy's check is a script that feeds each cut the real values, which are
computed for it beforehand and off the clock, and holds the outputs against them. They run turn
about, and the times are medians.
"""

import argparse
import json
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from nngate.processes.process import TELEMETRY_OFF

os.environ.update(TELEMETRY_OFF)

import numpy as np
import onnx
import onnxruntime
from peers import polygraphy

from kit import FAULTY, PLANTED, TOOLCHAINS, Workspace
from nngate import cache

TIMEOUT = 8
CHECK = f"""
    import signal
    import sys

    import numpy as np

    sys.path.insert(0, {str(TOOLCHAINS)!r})
    from planted import session

    signal.alarm({TIMEOUT})
    values, loaded = np.load("values.npz"), session("polygraphy_debug.onnx")
    outputs = loaded.run(None, {{port.name: values[port.name] for port in loaded.get_inputs()}})
    for port, got in zip(loaded.get_outputs(), outputs):
        expected = values[port.name]
        if not np.allclose(got, expected, 1e-4, 1e-4 * max(1, np.median(np.abs(expected)))):
            sys.exit(1)
"""


def prepare(project, case):
    """The model as a file, and the value of each of its tensors."""
    run = project.faulty("--case", case, faults={"*": "error"})
    for name in ("model.onnx", "inputs.npz", "expected.npz"):
        shutil.copy(run.folder / run.only["evidence"] / name, project.root)
    model, inputs = (
        onnx.load(project.root / "model.onnx"),
        dict(np.load(project.root / "inputs.npz")),
    )
    names = [node.output[0] for node in model.graph.node]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    found = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    values = dict(zip(names, found, strict=True))
    np.savez(project.root / "values.npz", **inputs, **values)
    return list(model.graph.node), values


def faults(nodes, values):
    read = {name: node for node in nodes for name in node.input}
    convolutions = [
        node
        for node in nodes
        if node.op_type == "Conv" and read.get(node.output[0], node).op_type == "BatchNormalization"
    ]
    node = convolutions[len(convolutions) * 2 // 3]
    for fault in ("wrong", "segv", "hang"):
        yield f"{fault} {node.name}", [node.name]
    yield f"saturate {node.name} {0.6 * values[node.output[0]].max():.4g}", [node.name]
    yield f"fusion {node.name}", [node.name, read[node.output[0]].name]


def ours(project, env):
    """The nodes that are left, and the seconds that it took."""
    data = ["--inputs=inputs.npz", "--expected=expected.npz", f"--timeout={TIMEOUT}"]
    run, seconds = project.timed("reduce", "model.onnx", "--toolchain=planted", *data, env=env)
    assert run.code == 0, run.text
    found = json.loads((project.root / "nngate-reduced/reduced.json").read_text())
    return [node["name"] for node in found["nodes"]], seconds


def theirs(project, env):
    result = project.root / "peer.onnx"
    result.unlink(missing_ok=True)
    reduce = ["debug", "reduce", "model.onnx", "-o", result, "--check", sys.executable, "check.py"]
    _, seconds = project.timed(*reduce, program=[polygraphy()], env=env)
    return [node.name for node in onnx.load(result).graph.node], seconds


def main(project, cases, with_peer, rounds):
    project.settings(FAULTY, PLANTED)
    project.write("check.py", CHECK)
    tools, missed = {"nngate": ours}, False
    if with_peer:
        tools["Polygraphy"] = theirs
    for case in cases:
        nodes, values = prepare(project, case)
        print(f"{case}: {len(nodes)} nodes")
        for plant, culprits in faults(nodes, values):
            env, words, medians = {"PLANT": plant}, [], []
            turns = [[tool(project, env) for tool in tools.values()] for _ in range(rounds)]
            for name, results in zip(tools, zip(*turns, strict=True), strict=True):
                right = sum(kept == culprits for kept, _ in results)
                medians.append(statistics.median(seconds for _, seconds in results))
                words.append(f"{name}: {right} of {rounds} exact, {medians[-1]:.1f} s")
                missed |= name == "nngate" and right < rounds
            if with_peer:
                words.append(f"ratio {medians[0] / medians[1]:.2f}")
                missed |= medians[0] > medians[1] / 2
            print(f"  {plant.split()[0]:<9} {'; '.join(words)}", flush=True)
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["models/resnet50/224", "models/densenet121/224", "models/yolov5n/640"]
    parser.add_argument("cases", nargs="*", default=usual)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        project = Workspace(Path(scratch), cache.root())
        sys.exit(main(project, given.cases, not given.no_peer, given.rounds))
