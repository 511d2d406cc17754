"""The table of results by framework version and toolchain."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from nngate.errors import one_line
from nngate.report.summary import by_version, subject
from nngate.results import Result, Status

_CASES_SHOWN = 4  # With more, a cell counts its cases.


def rows(results: Sequence[Result]) -> list[list[str]]:
    """A row per framework, a column per toolchain. Empty if each toolchain had one framework."""
    met: dict[str, set[str]] = defaultdict(set)
    for result in results:
        met[subject(result)].add(result.framework)
    if max(map(len, met.values()), default=0) < 2:
        return []
    cases = sorted({result.case for result in results})
    cells: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
    for result in results:
        case = one_line(result.case) if len(cases) <= _CASES_SHOWN else "all cases"
        cells[case, result.framework, subject(result)].append(result)
    columns = sorted(met)
    table = [["", *(column.split(" ", 1)[part] for column in columns)] for part in (0, 1)]
    for case in sorted({key[0] for key in cells}):
        table.append([case, *[""] * len(columns)])
        for framework in sorted({key[1] for key in cells if key[0] == case}, key=by_version):
            table.append(
                [f"  {framework}", *(_cell(cells.get((case, framework, c), [])) for c in columns)]
            )
    return table


def _cell(results: Sequence[Result]) -> str:
    if len(results) != 1:
        counts = Counter(result.status for result in results)
        return ", ".join(f"{counts[status]} {status}" for status in Status if counts[status]) or "-"
    (result,) = results
    if result.status is Status.COMPILED:
        return "compiled"
    if result.status is not Status.PASS:
        return f"{result.status} at {result.stage}"
    return "pass" if result.signature.snr_db is None else f"pass, {result.signature.snr_db:.0f} dB"
