"""nngate history"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.errors import Exit, escaped


def history(
    runs: Annotated[
        list[Path], typer.Argument(metavar="RUN...", help="Run folders, in any order.")
    ],
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="For history.html and history.json.")
    ] = Path("nngate-history"),
) -> int:
    """Show when tests began to fail, which are flaky, and how latency and accuracy move."""
    from nngate.history import account, page
    from nngate.history.table import read_runs

    found = account.of(read_runs(runs))
    page.write(out, found)
    print(*map(escaped, account.lines(found)), sep="\n")
    print(f"History: {escaped(str(out / page.PAGE))}")
    return Exit.PASSED
