"""nngate keep"""

import re
import shutil
from pathlib import Path
from typing import Annotated

import typer

from nngate.errors import Exit, UsageError, shell_word

_FOLDER = "findings"


def keep(
    finding: Annotated[
        Path, typer.Argument(metavar="FOLDER", help="One that `fuzz` or `reduce` wrote.")
    ],
    name: Annotated[
        str, typer.Option(metavar="WORD", help="The case's name. By default, the folder's.")
    ] = "",
) -> int:
    """Copy a finding or a reduced model into the project, as a case of the suite `models`."""
    from nngate.cases.dropped import RECORD
    from nngate.config.project import Project

    if not (finding / RECORD).is_file() or not any(finding.glob("model*")):
        raise UsageError(f"{finding} is no finding: it needs {RECORD} and a model")
    name = name or finding.resolve().name
    if not re.fullmatch(r"[^\W_]([\w.+-]*\w)?", name):
        raise UsageError(
            f"{name!r} is no name for a case: give --name, of letters, digits and . + -"
        )
    place = Project.find(Path.cwd()).root / "fixtures" / _FOLDER / name
    try:
        shutil.copytree(finding, place)
    except FileExistsError:
        raise UsageError(f"{place} exists already: give another --name") from None
    except OSError as error:
        shutil.rmtree(place, ignore_errors=True)
        raise UsageError(f"{place} cannot be written: {error}") from error
    print(f"kept in {place}\nrun it: nngate run --case {shell_word(f'models/{_FOLDER}/{name}')}")
    return Exit.PASSED
