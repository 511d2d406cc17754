"""nngate diff"""

import json
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import options as o
from nngate.errors import Exit, escaped, one_line
from nngate.units import parse_percent

_SHOWN = 50


def diff(
    old: Annotated[Path, typer.Argument(metavar="OLD-RUN")],
    new: Annotated[Path, typer.Argument(metavar="NEW-RUN")],
    max_slowdown: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="Fail past it. Without it, 10 % and more are listed."),
    ] = None,
    max_growth: Annotated[
        str | None,
        typer.Option(metavar="PERCENT", help="The same for resources, which are listed from 1 %."),
    ] = None,
    as_json: o.Json = False,
) -> int:
    """List what changed. A regression, a changed failure or a missing test fails it."""
    from nngate.report.diff import Kind, changes
    from nngate.report.stored import read_run
    from nngate.report.summary import column

    runs, limit = (
        (read_run(old), read_run(new)),
        parse_percent("--max-slowdown", max_slowdown or "10"),
    )
    growth = parse_percent("--max-growth", max_growth or "1")
    found = changes(runs[0].results, runs[1].results, 1 + limit / 100, 1 + growth / 100)
    counts = Counter(change.kind for change in found)
    failing = [Kind.REGRESSION, Kind.MISSING, Kind.CHANGED, *[Kind.SLOWDOWN] * bool(max_slowdown)]
    failing += [Kind.GROWTH] * bool(max_growth)
    gaps = [f"{run.path}: {run.gap}" for run in runs if run.gap]
    if max_slowdown and counts[Kind.ON_OTHER_BOARDS]:
        gaps.append("some tests were timed on other members of a pool")
    if len(runs[1].results) == counts[Kind.ADDED] or not any(r.reference for r in runs[0].results):
        gaps.append("the runs have no tested case in common")
    code = (
        Exit.FAILED if any(map(counts.get, failing)) else Exit.INCOMPLETE if gaps else Exit.PASSED
    )
    if as_json:
        listed = [
            {
                "kind": c.kind,
                "old": c.old and c.old.id,
                "new": c.new and c.new.id,
                "detail": c.words,
            }
            for c in found
        ]
        print(json.dumps({"changes": listed, "faults": gaps, "exit_code": code}, indent=1))
        return code
    for kind in counts:
        print(f"{kind.upper()}: {counts[kind]}")
        for change in [each for each in found if each.kind is kind][:_SHOWN]:
            result = change.new or change.old
            assert result
            opset = f" opset {result.opset}" * bool(result.opset)
            batch = f" batch {result.batch}" * (result.batch not in (None, 1))
            print(f"  {one_line(result.case)}{opset}{batch}  {column(result)}")
            print(f"    {one_line(change.words)}")
            if kind in failing:
                print(f"    repeat: {escaped(result.repro)}")
        print(f"  --json has {counts[kind] - _SHOWN} more\n" * (counts[kind] > _SHOWN))
    words = ", ".join(f"{count} {kind}" for kind, count in counts.items()) or "no change"
    print(*(f"fault: {gap}" for gap in gaps), f"{code.name} (exit {code:d}): {words}", sep="\n")
    return code
