"""Records goldens that two implementations agree on, and checks recorded ones against them."""

from dataclasses import dataclass

from nngate.cases.case import ModelCase
from nngate.config.project import Project
from nngate.errors import Exit, Invalid, Lost
from nngate.judge import goldens
from nngate.judge.bounds import bounds_for
from nngate.judge.compare import compare
from nngate.pipeline import models, reference
from nngate.pipeline.lab import Lab
from nngate.pipeline.plan import Test
from nngate.results import Status


@dataclass(frozen=True)
class Finding:
    code: Exit
    words: str


def examine(
    lab: Lab, project: Project, case: ModelCase, test: Test, *, record: bool, force: bool
) -> Finding:
    """Hold the golden against the references. With `record`, write one where none is valid."""
    batch = test.batch or 1
    try:
        golden = goldens.load(project, case, batch)
    except Lost as error:
        if not record:
            return Finding(Exit.FAILED, str(error))
        golden = None
    try:
        trial = models.without_golden(lab, case, test)
        (outputs,), names = reference.of_onnx(
            lab, project, test.cell.framework, trial, seconded=True
        )
    except (Lost, Invalid) as error:
        return Finding(Exit.INCOMPLETE, str(error))
    witnesses = " and ".join(names)
    if golden:
        outcome = compare(golden.outputs, list(outputs.values()), bounds_for("fp32", trial))
        if outcome.status is Status.PASS:
            return Finding(Exit.PASSED, f"the golden is confirmed by {witnesses}")
        if not force:
            words = f"the golden differs from {witnesses}: {outcome.detail}"
            return Finding(Exit.FAILED, words + "; once you know why, --force replaces it" * record)
    path = goldens.save(project, case, batch, outputs, names)
    return Finding(Exit.PASSED, f"recorded {path.relative_to(project.root)}, agreed by {witnesses}")
