"""Records goldens that two implementations agree on, and checks recorded ones against them."""

from dataclasses import dataclass

from nngate.cases.case import RecordedCase
from nngate.config.project import Project
from nngate.config.tools import Tool
from nngate.errors import Exit, Invalid, Lost
from nngate.judge import goldens
from nngate.judge.compare import compare
from nngate.kinds.pool import Kinds
from nngate.results import Status


@dataclass(frozen=True)
class Finding:
    code: Exit
    words: str


def examine(
    kinds: Kinds,
    project: Project,
    case: RecordedCase,
    framework: Tool,
    *,
    record: bool,
    force: bool,
) -> Finding:
    """Compare the golden with the oracles. With `record`, write one if none is valid."""
    try:
        golden = goldens.load(project, case)
    except Lost as error:
        if not record:
            return Finding(Exit.FAILED, str(error))
        golden = None
    # A golden that is there is examined as it was kept, though its case may have changed tiers.
    whole = list(golden.outputs) == case.outputs if golden else case.tier == "smoke"
    try:
        found, bounds = kinds.of(case).golden(case, framework, whole)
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
