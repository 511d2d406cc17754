"""The end of a run on the terminal: a table, then what went wrong, grouped by cause."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

from nngate.errors import escaped, one_line
from nngate.report import causes, compatibility, layers, resources, timings
from nngate.report.summary import (
    Pair,
    Summary,
    account,
    agreement,
    answer,
    headline,
    names_its_framework,
    subject,
)
from nngate.results import FLAT_ROW, UNSHOWN, UNWORDED, Result, Status

_GROUPS_SHOWN = 12
_NAMES_SHOWN = 3


def lines(summary: Summary) -> Iterator[str]:
    if summary.results:
        yield from table(by_toolchain(summary.results))
    if versions := compatibility.rows(summary.results):
        yield ""
        yield from table(versions)
    if times := timings.rows(summary.results):
        yield ""
        yield from table(times)
    if used := resources.rows(summary.results, _GROUPS_SHOWN):
        yield ""
        yield from table(used)
    yield from _sim_against_board(summary.pairs)
    groups = causes.groups(summary.results)
    for group in groups[:_GROUPS_SHOWN]:
        yield ""
        yield from _group(group, summary)
    if hidden := groups[_GROUPS_SHOWN:]:
        yield ""
        yield f"results.jsonl has {sum(map(len, hidden))} more, with {len(hidden)} other causes"
    notes = remarks(summary)
    yield from [""] * bool(notes or summary.faults)
    yield from (f"note: {escaped(note)}" for note in notes)
    yield from (f"fault: {escaped(fault)}" for fault in summary.faults)


def remarks(summary: Summary) -> list[str]:
    found = [*summary.remarks, *timings.remarks(summary.results)]
    found += resources.remarks(summary.results)
    if unstable := sum(result.unstable for result in summary.results):
        found.append(f"{unstable} baseline entries are marked unstable, and match any result")
    if unworded := sum(UNWORDED in result.notes for result in summary.results):
        found.append(
            f"{unworded} known failures have no cause in their baseline, which cannot tell them "
            "from another failure at the same stage: `nngate accept` records the causes"
        )
    unshown = (r for r in summary.results if any(note.startswith(UNSHOWN) for note in r.notes))
    for name, count in Counter(map(subject, unshown)).items():
        found.append(f"{name}: for {count} passes, {UNSHOWN} that precision")
    if flat := sum(
        r.limit.startswith(FLAT_ROW) for r in summary.results if r.status is Status.PASS
    ):
        found.append(
            f"{flat} passes are held only to {FLAT_ROW}, which is blunt: see their `limit`"
        )
    faults = (Status.MISMATCH, Status.CRASH, Status.ERROR, Status.TIMEOUT)
    if any(r.status in faults and r.fails_gate(strict=False) for r in summary.results):
        found.append("`nngate triage` groups the failures by cause, and writes a ticket for each")
    if summary.patch:
        found.append("once the causes are known, `nngate accept` or baseline.patch accepts them")
    return found


def ending(summary: Summary) -> str:
    return f"{answer(summary)}. Report: {escaped(str(summary.folder / 'report.html'))}"


def table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """Format a table, with the first column aligned left and the others right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        figures = (gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))
        yield "  ".join([row[0] + gaps[0], *figures]).rstrip()


def by_toolchain(results: Sequence[Result]) -> list[list[str]]:
    counts: dict[str, Counter[Status]] = defaultdict(Counter)
    for result in results:
        counts[subject(result)][result.status] += 1
    shown = [s for s in Status if s is Status.PASS or any(row[s] for row in counts.values())]
    return [
        ["toolchain", *shown],
        *([name, *(str(row[s]) for s in shown)] for name, row in counts.items()),
    ]


def _sim_against_board(pairs: Sequence[Pair]) -> Iterator[str]:
    if not pairs:
        return
    split = [pair for pair in pairs if pair.split]
    apart = [pair for pair in pairs if pair.close is False and not pair.split]
    compared = [pair.difference for pair in pairs if pair.difference is not None]
    most = f"; {len(compared)} outputs differ by at most {max(compared):.3g}" if compared else ""
    yield ""
    verdict, _, counts = agreement(pairs)[1].partition(": ")
    yield f"simulator against board: {counts}{most}. {verdict}."
    for pair in [*split, *apart][:_GROUPS_SHOWN]:
        failed = pair.sim if pair.board.status is Status.PASS else pair.board
        if pair.split:
            other = pair.board if failed is pair.sim else pair.sim
            words = f"passes on {other.target}; on {failed.target}, {headline(failed)}"
        else:
            words = f"{pair.board.status} on {pair.board.target}, with other outputs than on sim"
        yield f"  {one_line(failed.case)}  {failed.toolchain} {failed.precision}: {words}"
    if (hidden := len(split) + len(apart) - _GROUPS_SHOWN) > 0:
        yield f"  pairs.jsonl has {hidden} more"


def _made_by(result: Result) -> str:
    """The result's toolchain, after its framework if that is TensorFlow, whose version matters."""
    return f"{result.framework} → " * names_its_framework(result) + subject(result)


def _group(group: list[Result], summary: Summary) -> Iterator[str]:
    first, *others = group
    yield f"{first.verdict.upper()} {one_line(first.case)}  {_made_by(first)}"
    yield from (f"  {line}" for line in account(first))
    if first.evidence:
        yield f"  evidence: {escaped(str(summary.folder / first.evidence))}"
    if others:
        names = ", ".join(
            one_line(other.case) + f" ({other.framework})" * (other.framework != first.framework)
            for other in others[:_NAMES_SHOWN]
        )
        yield f"  and {len(others)} more like it: {names}{', …' * (len(others) > _NAMES_SHOWN)}"


def progress(result: Result) -> Iterator[str]:
    """The progress lines for a result, with its notes if the summary will not show them."""
    yield f"{result.status:<11} {one_line(result.case)}  {_made_by(result)}"
    if result.cpu_ops:
        yield f"  on the CPU: {', '.join(result.cpu_ops)}"
    if result.verdict not in causes.NOTEWORTHY:
        yield from (f"  note: {one_line(note, 2000)}" for note in result.notes)
        yield from [f"  limit: {one_line(result.limit, 2000)}"] * bool(result.limit)
    if result.layers:
        yield from (f"  {line}" for line in table(layers.rows(result.layers)))
        names = (one_line(layer.name, 60) for layer in layers.noisiest(result.layers))
        yield f"  the most error of their own: {', '.join(names)}"
