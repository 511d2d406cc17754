"""The reasons that `accept` takes from a triage: what was seen, and what is only inferred."""

import re
from pathlib import Path

from nngate.errors import UsageError, one_line
from nngate.report import causes
from nngate.results import Result
from nngate.triage.tickets.state import STATE, Group, State, read_failures, read_state


def in_folder(path: Path) -> tuple[list[Result], dict[str, str]] | None:
    """The results of a triage, or of one cause's folder, with a reason for each by its id."""
    path = path.resolve()
    whole = (path / STATE).exists()
    if not whole and not ((path.parent / STATE).exists() and (path / "ticket.md").exists()):
        return None
    out = path if whole else path.parent
    state = read_state(out)
    results = read_failures(out, state)
    wanted = [cause for cause in state.causes if whole or cause.folder == path.name]
    if not wanted:
        raise UsageError(f"{path}: {out / STATE} lists no such cause")
    names = {name for cause in wanted for name in state.members(cause)}
    reasons = {
        name: _reason(state, group, results[name], results)
        for group in state.groups
        for name in names.intersection(group.members)
    }
    return [result for name, result in results.items() if name in names], reasons


def _reason(state: State, group: Group, result: Result, results: dict[str, Result]) -> str:
    reduced, figures = (
        group.reduced,
        re.search(r"got \S+, expected [^\s;]+", " ".join(result.notes)),
    )
    symptom = causes.symptom(result) + (f" ({figures[0]})" if figures else "")
    seen = f"seen: {symptom} in {causes.suspects([result])}"
    if reduced is None:
        why = one_line(group.why_not.partition(": ")[0] or "it was not tried", 200)
        return f"{seen}; not reduced: {why}"
    ops, releases = (
        causes.listed(reduced.ops),
        state.groups[(group.same_as or group.number) - 1].releases,
    )
    nodes = f"one {ops} node" if reduced.nodes == 1 else f"{reduced.nodes} nodes ({ops})"
    since = f", from release {releases.first_bad} on" if releases and releases.first_bad else ""
    if result.id == reduced.of:
        return f"{seen}, which reduces to {nodes}{since}"
    # One operator may have several bugs, so this says where the fault is, and not what it is.
    if set(causes.working(result.ops)) == set(reduced.ops) and len(reduced.ops) == 1:
        return f"{seen}, its only operator"
    return f"{seen}; inferred from {results[reduced.of].case}: it reduces to {nodes}{since}"
