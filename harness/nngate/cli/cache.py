"""nngate cache"""

from typing import Annotated

import typer

from nngate.errors import Exit
from nngate.units import show_size

app = typer.Typer(
    help="Look at and prune environments, node cases and built models.", rich_markup_mode=None
)


@app.callback(invoke_without_command=True)
def _bare(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_items()


@app.command("list")
def list_items() -> int:
    """Each entry, with its size and when it was last used."""
    from nngate import cache
    from nngate.envs import upkeep
    from nngate.report.terminal import table

    found = list(upkeep.items())
    rows = [[item.name, show_size(item.size), f"{item.idle_days:.0f}"] for item in found]
    total = [str(cache.root()), show_size(sum(item.size for item in found)), ""]
    print(*table([["entry", "size", "days unused"], *rows, total]), sep="\n")
    return Exit.PASSED


@app.command()
def size() -> int:
    """The size of it all."""
    from nngate import cache
    from nngate.envs import upkeep

    print(f"{show_size(sum(item.size for item in upkeep.items()))} in {cache.root()}")
    return Exit.PASSED


@app.command()
def prune(
    older_than: Annotated[
        float, typer.Option(metavar="DAYS", min=0, help="Unused for this long.")
    ] = 30,
    everything: Annotated[
        bool, typer.Option("--all", help="However recently it was used.")
    ] = False,
) -> int:
    """Remove what has long been unused, and what a killed run left unfinished."""
    from nngate.envs import upkeep

    found = list(upkeep.items())
    # An environment needs the Python it was made from, whose use is not recorded.
    in_use = any(i.path.parent.name == "envs" and i.idle_days < older_than for i in found)
    for item in found:
        old = item.idle_days >= older_than and not (in_use and item.path.parent.name == "pythons")
        if everything or old or item.unfinished:
            done = upkeep.remove(item)
            print(
                f"removed {item.name}, {show_size(item.size)}"
                if done
                else f"kept {item.name}, which is being made"
            )
    return size()
