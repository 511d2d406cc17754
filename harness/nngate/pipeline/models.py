"""Builds the graph builder's models in a framework, once for each definition."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nngate import cache
from nngate.cases import tensorfile, weights
from nngate.cases.built import Model, Sample, Tensors, Trial
from nngate.cases.case import ModelCase
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.errors import Invalid
from nngate.judge import goldens
from nngate.judge.bounds import TABLE
from nngate.judge.compare import compare
from nngate.pipeline import export
from nngate.pipeline.lab import Lab
from nngate.pipeline.node_cases import code_digest
from nngate.pipeline.plan import Test
from nngate.results import Status
from nngate.worker import wire

_CALIBRATION_BATCHES = 8
_FEW_LAYERS = 8  # Up to here, int8 noise is a few steps, and can be bounded value by value.


def trial(lab: Lab, project: Project, case: ModelCase, test: Test) -> Trial:
    framework, batch = test.cell.framework, test.batch or 1
    golden = goldens.load(project, case, batch)
    folder = _built(lab, case, test)
    bare = _bare_trial(folder, case, test)
    sample = replace(bare.samples[0], expected=_laid_out(golden.outputs, framework)).in_order_of(
        bare.model
    )
    if (folder / "own.npz").exists():
        own = compare(
            sample.expected, list(tensorfile.read(folder / "own.npz")[0].values()), TABLE["fp32"]
        )
        if own.status is not Status.PASS:
            raise Invalid(f"{framework.label} itself does not compute the golden: {own.detail}")
    shifts = range(_CALIBRATION_BATCHES if test.cell.precision == "int8" else 0)
    calibration = (_inputs(case, test, bare.model, shift * batch) for shift in shifts)
    reference = f"golden, agreed by {' and '.join(golden.agreed_by)}"
    return replace(bare, samples=(sample,), reference=reference, calibration=tuple(calibration))


def without_golden(lab: Lab, case: ModelCase, test: Test) -> Trial:
    return _bare_trial(_built(lab, case, test), case, test)


def _bare_trial(folder: Path, case: ModelCase, test: Test) -> Trial:
    facts = json.loads((folder / "facts.json").read_bytes())
    model = Model.from_facts({**facts, "path": folder / facts["path"]})
    samples = (Sample(_inputs(case, test, model)),)
    return Trial(model, samples, definition=case.definition, deep=len(case.layers) > _FEW_LAYERS)


def _inputs(case: ModelCase, test: Test, model: Model, shift: int = 0) -> Tensors:
    views = weights.inputs_for(case.layers, test.batch or 1, shift)
    return Sample(_laid_out(views, test.cell.framework)).in_order_of(model).inputs


def _laid_out(tensors: Any, framework: Tool) -> Tensors:
    """Where layouts meet. Cases and goldens are NCHW, and a model keeps its framework's."""
    last = framework.facts.channels_last
    return {
        name: np.ascontiguousarray(np.moveaxis(x, 1, 3)) if last and x.ndim == 4 else x
        for name, x in tensors.items()
    }


def _built(lab: Lab, case: ModelCase, test: Test) -> Path:
    framework, format, batch = test.cell.framework, test.cell.format, test.batch or 1

    def build(folder: Path) -> None:
        lab.worker(framework)
        how = {
            "opset": test.opset,
            "batch": batch,
            "format": "saved_model" if format == "tflite" else format,
        }
        facts = lab.ask(framework, "build", network=str(_network(case)), folder=str(folder), **how)
        facts = export.exported(lab, framework, export.sound(facts, framework), format, folder)
        if format != "onnx":  # For ONNX the checker speaks, as it has no runtime of its own.
            model = Model.from_facts(facts)
            own = export.evaluate(lab, framework, model, _inputs(case, test, model))
            (folder / "own.npz").write_bytes(tensorfile.pack(own))
        (folder / "facts.json").write_text(json.dumps({**facts, "path": Path(facts["path"]).name}))

    code = code_digest(f"frameworks/{framework.name}*.py")
    key = cache.digest(case.definition, framework.label, format, test.opset, batch, code)
    return cache.folder("models", f"{key}-{case.id}", build)


def _network(case: ModelCase) -> Path:
    def draw(folder: Path) -> None:
        (folder / "network.bin").write_bytes(wire.encode(weights.materialise(case.layers)))

    return cache.folder("weights", f"{case.definition}-{case.id}", draw) / "network.bin"
