"""The command line. Each command imports what it needs when it runs, so that --help is quick."""

import atexit
import gc
import signal
import sys
import traceback
from typing import Annotated, NoReturn

import typer

from nngate import __version__
from nngate.cli import (
    accept,
    bisect,
    board,
    budget,
    cache,
    check,
    contract,
    diff,
    doctor,
    fuzz,
    golden,
    history,
    init,
    inspect,
    keep,
    listing,
    reduce,
    report,
    run,
    streams,
    triage,
)
from nngate.cli.command import Command, Gating
from nngate.errors import Exit, UsageError, escaped, is_full_disk

app = typer.Typer(
    help="A conformance and regression gate for neural-network deployment toolchains.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("run", cls=run.Command)(run.run)
app.command("check", cls=Gating)(check.check)
app.command("fuzz", cls=Gating)(fuzz.fuzz)
app.command("keep", cls=Command)(keep.keep)
app.command("accept", cls=Command)(accept.accept)
app.command("budget", cls=Command)(budget.budget)
app.command("diff", cls=Command)(diff.diff)
app.command("report", cls=Command)(report.report)
app.command("inspect", cls=Command)(inspect.inspect)
app.command("reduce", cls=Command)(reduce.reduce)
app.command("bisect", cls=Command)(bisect.bisect)
app.command("triage", cls=Command)(triage.triage)
app.command("history", cls=Command)(history.history)
app.command("list", cls=Command)(listing.list_cases)
app.command("init", cls=Command)(init.init)
app.command("doctor", cls=Command)(doctor.doctor)
app.command("contract", cls=Command)(contract.contract)
app.add_typer(golden.app, name="golden")
app.add_typer(board.app, name="board")
app.add_typer(cache.app, name="cache")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"nngate {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # CI cancels a job with it.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup sets it to be ignored.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    streams.make_forgiving()
    # Start-up makes many objects and little garbage, and the end needs no collection.
    gc.set_threshold(250_000)
    atexit.register(gc.freeze)
    try:
        code = app(prog_name="nngate", standalone_mode=False)
    except UsageError as error:
        code = _refuse(str(error))
    except (typer.Abort, KeyboardInterrupt):
        code = Exit.INTERRUPTED
    except Exception as error:
        # Click exits with 2 on bad usage, which here means an interruption.
        if hasattr(error, "format_message"):
            code = _refuse(f"{error.format_message()} (see --help)")
        elif isinstance(error, MemoryError) or (
            isinstance(error, OSError) and is_full_disk(str(error))
        ):
            _refuse(f"this machine failed: {str(error) or 'it ran out of memory'}")
            code = Exit.INCOMPLETE
        else:
            traceback.print_exc()
            print("nngate: this is a bug in nngate", file=sys.stderr)
            code = Exit.BUG
    sys.exit(Exit.INTERRUPTED if code == 128 + signal.SIGINT else code)


def _refuse(message: str) -> Exit:
    print(f"nngate: {escaped(message)}", file=sys.stderr)
    return Exit.USAGE
