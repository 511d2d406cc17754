"""The options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nngate.config.request import HELP


def _option(name: str, metavar: str) -> Any:
    return typer.Option(
        f"--{name.replace('_', '-')}",
        metavar=metavar,
        help=HELP[name],
        show_default=metavar in ("SECONDS", "DIR", "TIER"),
    )


Suites = Annotated[
    list[str] | None, typer.Argument(metavar="[SUITE]...", help="By default, every suite.")
]
Frameworks = Annotated[list[str] | None, _option("framework", "NAME")]
Toolchains = Annotated[list[str] | None, _option("toolchain", "NAME")]
Targets = Annotated[list[str] | None, _option("target", "NAME")]
Precisions = Annotated[list[str] | None, _option("precision", "P")]
Opsets = Annotated[list[int] | None, _option("opset", "N")]
Batches = Annotated[list[int] | None, _option("batch", "N")]
Tier = Annotated[str, _option("tier", "TIER")]
Ops = Annotated[list[str] | None, _option("op", "NAME")]
Cases = Annotated[list[str] | None, _option("case", "GLOB")]
Shard = Annotated[str | None, _option("shard", "I/N")]
Baselines = Annotated[list[str] | None, _option("baseline", "NAME")]
Strict = Annotated[bool, typer.Option("--strict", help=HELP["strict"])]
Timeout = Annotated[float, _option("timeout", "SECONDS")]
Memory = Annotated[str | None, _option("memory", "SIZE")]
Emulator = Annotated[str | None, _option("emulator", "COMMAND")]
Backtrace = Annotated[bool, typer.Option(help=HELP["backtrace"])]
Out = Annotated[Path, _option("out", "DIR")]
Against = Annotated[str | None, _option("against", "NAME")]
MaxSlowdown = Annotated[str | None, _option("max_slowdown", "PERCENT")]
MeasureOnly = Annotated[bool, typer.Option("--measure-only", help=HELP["measure_only"])]
Threads = Annotated[int | None, _option("threads", "N")]
Cpus = Annotated[str | None, _option("cpus", "LIST")]
Requests = Annotated[list[int] | None, _option("requests", "N")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
