"""The reasons that `accept` takes from a triage: what was seen, and what is only inferred."""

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
    seen, reduced = f"seen: {causes.title([result])}", group.reduced
    if reduced is None:
        return f"{seen}; not reduced: {one_line(group.why_not or 'it was not tried', 160)}"
    nodes = (
        f"{causes.listed(reduced.ops)} alone"
        if reduced.nodes == 1
        else _some(reduced.nodes, reduced.ops)
    )
    releases = state.groups[(group.same_as or group.number) - 1].releases
    since = f"; inferred: since {releases.first_bad}" if releases and releases.first_bad else ""
    if result.id == reduced.of:
        return f"seen: {reduced.symptom} from {nodes}{since}"
    other = results[reduced.of].case
    where = "this case's other test" if other == result.case else other
    return f"{seen}; inferred: the cause is that of {where}, which reduces to {nodes}{since}"


def _some(count: int, ops: list[str]) -> str:
    return f"{count} nodes ({causes.listed(ops)})"
