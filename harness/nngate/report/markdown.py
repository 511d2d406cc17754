"""summary.md, which fits a pull request's comment."""

from collections.abc import Iterator, Sequence

from nngate.errors import Exit, one_line
from nngate.report import causes, resources, terminal, timings
from nngate.report.summary import Summary, account, agreement, answer, subject
from nngate.report.templates import fenced, md

_LONGEST = 60_000  # Bytes. GitHub takes 65,536 characters.
_GROUPS, _ROWS, _NOTES = 15, 40, 10


def render(summary: Summary) -> str:
    text = ""
    for block in _blocks(summary):
        if len(text.encode()) + len(block.encode()) > _LONGEST:
            break
        text += f"{block}\n\n"
    return f"{text}The run's `report.html` has everything.\n"


def _blocks(summary: Summary) -> Iterator[str]:
    yield f"## {'✅' if summary.code is Exit.PASSED else '❌'} nngate: {md(answer(summary))}"
    yield from (f"**Fault:** {md(fault)}" for fault in summary.faults[:_NOTES])
    if summary.results:
        yield _table(terminal.by_toolchain(summary.results))
    groups = causes.groups(summary.results)
    for first, *others in groups[:_GROUPS]:
        more = f", and {len(others)} more like it" * bool(others)
        where = f"**{first.verdict.upper()}** {md(first.case)} on {md(subject(first))}{more}"
        yield f"### {md(causes.title([first, *others]))}\n{where}"
        *lines, repeat = account(first)
        yield fenced([*(one_line(line, 1500) for line in lines), repeat])
    if hidden := groups[_GROUPS:]:
        yield f"There are {sum(map(len, hidden))} more, with {len(hidden)} other causes."
    if summary.pairs:
        yield f"**Simulator against board.** {agreement(summary.pairs)[1]}."
    if times := timings.rows(summary.results):
        yield _table(times)
    if used := resources.rows(summary.results, _GROUPS):
        yield _table(used)
    if notes := terminal.remarks(summary):
        yield "\n".join(f"- {md(note)}" for note in notes[:_NOTES])


def _table(rows: Sequence[Sequence[str]]) -> str:
    head, *body = ([md(cell) for cell in row] for row in rows[: _ROWS + 1])
    lines = [head, ["---", *["--:"] * (len(head) - 1)], *body]
    more = f"\n\nand {len(rows) - 1 - _ROWS} more rows" * (len(rows) > _ROWS + 1)
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + more
