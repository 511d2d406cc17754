"""nngate init"""

from pathlib import Path
from typing import Annotated

import typer

from nngate.errors import Exit


def init(
    folder: Annotated[Path, typer.Argument(help="Where to write the project.")] = Path(),
) -> int:
    """Write a project of your own, with one model as a definition and one as a file."""
    from nngate.cli.init_project import write_project

    written, finding = write_project(folder)
    print(*(f"wrote {path}" for path in written), finding.words, sep="\n")
    if finding.code is Exit.PASSED:
        go = "" if folder.resolve() == Path.cwd() else f"in {folder}, "
        print(f"\nNext, {go}try: nngate run --case 'models/my-*'")
    return finding.code
