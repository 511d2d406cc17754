"""Which of onnxruntime's graph transformers and rewrite rules do `patterns` and `fuzz` set off?

    python benchmarks/optimiser_coverage.py [--graphs 2000] [--case GLOB]

A transformer is set off if its log line says that it modified the graph. A rule has no such line.
It is set off if the optimised graph is another one when the rule is switched off.
"""

import argparse
import os
import re
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import onnx
import onnxruntime as ort

from nngate.cases.case import GeneratedCase
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Lost
from nngate.resources import Resources
from nngate.run.executor import Executor
from nngate.run.plan import Planner

RULES = [
    "EliminateIdentity",
    "EliminateSlice",
    "UnsqueezeElimination",
    "EliminateDropout",
    "ExpandElimination",
    "CastElimination",
    "PreShapeNodeElimination",
    "NoopElimination",
    "DivMulFusion",
    "FuseReluClip",
    "GemmSumFusion",
    "GemmTransposeFusion",
    "NotWhereFusion",
    "ConvAddFusion",
    "ConvMulFusion",
    "ConvBNFusion",
    "Pad_Fusion",
    "MatMul_BatchNormalization_Fusion",
    "LabelEncoderFusion",
    "ClipQuantRewrite",
    "ReluQuantRewrite",
]


def optimised(model, folder, without=()):
    """The operators of the optimised graph, and each transformer with whether it changed that."""
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(folder / "optimised.onnx")
    options.log_severity_level, options.intra_op_num_threads = 1, 1
    with open(folder / "log", "w+", errors="replace") as log:
        os.dup2(log.fileno(), 2)
        ort.InferenceSession(model, options, disabled_optimizers=list(without))
        log.seek(0)
        said = re.findall(r"GraphTransformer (\w+) modified: (\d)", log.read())
    graph = onnx.load(options.optimized_model_filepath).graph
    return sorted(node.op_type for node in graph.node), said


def set_off(model, folder, rules):
    """The passes that ran, and those that changed the graph. A child may crash in our place."""
    (folder / "found").write_text("\n")
    if not os.fork():
        with suppress(Exception):
            ops, said = optimised(model, folder)
            found = {name for name, modified in said if modified == "1"}
            if any("RuleBased" in name for name in found):
                found |= {rule for rule in rules if optimised(model, folder, [rule])[0] != ops}
            (folder / "found").write_text(f"{' '.join(dict(said))}\n{' '.join(found)}")
        os._exit(0)
    os.wait()
    return (set(line.split()) for line in (folder / "found").read_text().split("\n"))


def models(executor, options):
    request = Request(
        suite=("patterns",), tier="full", case=(*options.case,), toolchain=("onnxruntime",)
    )
    for test in Planner(executor.project, request, executor.resources).tests("patterns"):
        with executor.scratch.folder() as folder:
            yield "patterns", executor.trial(test, folder)[0].model.path
    for case in (GeneratedCase.of(0, number + 1) for number in range(options.graphs)):
        with suppress(Lost):
            yield "fuzz", executor.kinds.of(case).graph(case).trial.model.path


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=2000)
    parser.add_argument("--case", action="append", default=[])
    counts, every = {"patterns": Counter(), "fuzz": Counter()}, set()
    ort.disable_telemetry_events()
    with Resources() as resources, tempfile.TemporaryDirectory() as scratch:
        executor = Executor(Project.find(Path.cwd()), Request(), resources)
        for source, model in models(executor, parser.parse_args()):
            ran, found = set_off(model, Path(scratch), set(RULES) - set(counts[source]))
            every |= ran
            counts[source].update(found)
    for kind, names in (("transformers", every), ("rules", set(RULES))):
        reached = {source: names & set(found) for source, found in counts.items()}
        both = set().union(*reached.values())
        each = ", ".join(f"{source} {len(found)}" for source, found in reached.items())
        print(f"{len(both)} of {len(names)} {kind} ({each}). Not:", *sorted(names - both))
        print("  only by fuzz:", *sorted(both - reached["patterns"]))
