"""Records goldens that two implementations agree on, and checks recorded ones against them."""

from dataclasses import dataclass

from nngate.cases.case import ModelCase, OpCase, RecordedCase
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.errors import Exit, Invalid, Lost
from nngate.frameworks.pool import Frameworks
from nngate.judge import goldens
from nngate.judge.bounds import TABLE, Bounds
from nngate.judge.compare import compare
from nngate.judge.goldens import Golden
from nngate.kinds.model import model_outputs
from nngate.kinds.model.networks import Network
from nngate.kinds.op import op_cases, witnesses
from nngate.resources.scratch import Scratch
from nngate.results import Status


@dataclass(frozen=True)
class Finding:
    code: Exit
    words: str


def examine(
    frameworks: Frameworks,
    scratch: Scratch,
    project: Project,
    case: RecordedCase,
    framework: Tool,
    *,
    record: bool,
    force: bool,
) -> Finding:
    """Hold the golden against the references. With `record`, write one where none is valid."""
    try:
        golden = goldens.load(project, case)
    except Lost as error:
        if not record:
            return Finding(Exit.FAILED, str(error))
        golden = None
    # A golden that is there is examined as it was kept, though its case may have changed tiers.
    whole = list(golden.outputs) == case.outputs if golden else case.tier == "smoke"
    try:
        found, bounds = _agreed(frameworks, scratch, project, case, framework, whole)
    except (Lost, Invalid) as error:
        return Finding(Exit.INCOMPLETE, str(error))
    names = " and ".join(found.agreed_by)
    against = f", against {' and '.join(found.overruled)}" * bool(found.overruled)
    if golden:
        outcome = compare(golden.outputs, list(found.outputs.values()), bounds)
        if outcome.status is Status.PASS:
            return Finding(Exit.PASSED, f"the golden is confirmed by {names}{against}")
        if not force:
            words = f"the golden differs from {names}: {outcome.detail}"
            return Finding(Exit.FAILED, words + "; once you know why, --force replaces it" * record)
    path = goldens.save(project, case, found).relative_to(project.root)
    return Finding(Exit.PASSED, f"recorded {path}, agreed by {names}{against}")


def _agreed(
    frameworks: Frameworks,
    scratch: Scratch,
    project: Project,
    case: RecordedCase,
    framework: Tool,
    whole: bool,
) -> tuple[Golden, Bounds]:
    if isinstance(case, OpCase):
        with scratch.folder() as folder:
            golden, model = witnesses.agreed(frameworks.get(framework), scratch, case, folder)
        return golden, op_cases.bounds(case, model)
    assert isinstance(case, ModelCase)
    return model_outputs.agreed(Network(project, case), frameworks.default(project), whole), TABLE[
        "fp32"
    ]
