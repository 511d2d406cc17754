"""Does `nngate reduce` end at a planted fault, and how does `polygraphy debug reduce` fare?

    python benchmarks/reduction.py [--no-peer] [MODEL...]

Each fault lies two thirds of the way through the convolutions. Both tools get the same file, inputs
and faulty runtime. Polygraphy's check is a script that feeds each cut the real values, which are
computed for it beforehand and off the clock, and holds the outputs against them.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from nngate.targets.process import TELEMETRY_OFF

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


def timed(project, *words, **how):
    began = time.perf_counter()
    run = project.nngate(*words, **how)
    return run, project.ended - began


def main(project, cases, with_peer):
    project.settings(FAULTY, PLANTED)
    project.write("check.py", CHECK)
    peer, missed = with_peer and polygraphy(), False
    data = ["--inputs=inputs.npz", "--expected=expected.npz", f"--timeout={TIMEOUT}"]
    for case in cases:
        nodes, values = prepare(project, case)
        print(f"{case}: {len(nodes)} nodes")
        for plant, culprits in faults(nodes, values):
            env = {"PLANT": plant}
            run, ours = timed(
                project, "reduce", "model.onnx", "--toolchain=planted", *data, env=env
            )
            assert run.code == 0, run.text
            found = json.loads((project.root / "nngate-reduced/reduced.json").read_text())
            right = [node["name"] for node in found["nodes"]] == culprits
            words = f"{len(found['nodes'])} nodes, {'right' if right else 'WRONG'}"
            line = f"  {plant.split()[0]:<9} nngate: {words}, {found['runs']} runs, {ours:.1f} s"
            if peer:
                reduce = ["debug", "reduce", "model.onnx", "-o", "peer.onnx"]
                check = ["--check", sys.executable, "check.py"]
                run, theirs = timed(project, *reduce, *check, program=[peer], env=env)
                kept = [node.name for node in onnx.load(project.root / "peer.onnx").graph.node]
                held = "with" if set(culprits) <= set(kept) else "WITHOUT"
                line += f"; Polygraphy: {len(kept)} nodes, {held} the fault, {theirs:.1f} s"
                line += f"; ratio {ours / theirs:.2f}"
                right = right and ours <= theirs / 2
            print(line, flush=True)
            missed |= not right
    return int(missed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    usual = ["models/resnet50/224", "models/densenet121/224", "models/yolov5n/640"]
    parser.add_argument("cases", nargs="*", default=usual)
    parser.add_argument("--no-peer", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Workspace(Path(scratch), cache.root()), given.cases, not given.no_peer))
