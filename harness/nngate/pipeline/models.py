"""Builds the graph builder's models in a framework, once for each definition."""

import json
from dataclasses import replace
from pathlib import Path

from nngate import cache
from nngate.cases import weights
from nngate.cases.built import Model, Trial
from nngate.cases.case import ModelCase
from nngate.config.project import Project
from nngate.errors import Invalid, one_line
from nngate.judge import goldens
from nngate.pipeline.lab import Lab
from nngate.pipeline.node_cases import builder_digest
from nngate.pipeline.plan import Test
from nngate.worker import wire


def trial(lab: Lab, project: Project, case: ModelCase, test: Test) -> Trial:
    golden = goldens.load(project, case, test.batch or 1)
    reference = f"golden, agreed by {' and '.join(golden.agreed_by)}"
    return replace(built(lab, case, test), expected=golden.outputs, reference=reference)


def built(lab: Lab, case: ModelCase, test: Test) -> Trial:
    """The model and its inputs, with no expected outputs yet."""
    framework, batch = test.cell.framework, test.batch or 1

    def build(folder: Path) -> None:
        lab.worker(framework)
        name = lab.ask(
            framework,
            "build",
            network=str(_network(case)),
            folder=str(folder),
            opset=test.opset,
            batch=batch,
        )
        facts = lab.ask(framework, "inspect", path=str(folder / name))
        if complaint := facts.get("unreadable") or facts.get("invalid") or facts.get("doubt"):
            raise Invalid(f"{framework.label}: {one_line(complaint)}")
        (folder / "facts.json").write_text(json.dumps({**facts, "file": name}))

    key = cache.digest(case.definition, framework.label, test.opset, batch, builder_digest())
    folder = cache.folder("models", f"{key}-{case.id}", build)
    facts = json.loads((folder / "facts.json").read_bytes())
    model = Model.from_facts(folder / facts["file"], facts)
    return Trial(model, weights.inputs_for(case.layers, batch), definition=case.definition)


def _network(case: ModelCase) -> Path:
    def draw(folder: Path) -> None:
        (folder / "network.bin").write_bytes(wire.encode(weights.materialise(case.layers)))

    return cache.folder("weights", f"{case.definition}-{case.id}", draw) / "network.bin"
