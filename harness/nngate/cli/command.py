"""Base classes of the commands, with the checks made while options are parsed."""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from typer.core import TyperCommand

from nngate.config.request import DEFAULT_OUT, LAST_COUNTS, ONLY_LISTING
from nngate.errors import UsageError


class Command(TyperCommand):
    """Refuses an option that takes one value and is given two, of which click drops the first."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = list(args)
        rest = super().parse_args(ctx, args)
        counts = Counter(self.make_parser(ctx).parse_args(args=list(given))[2])
        for option in (each for each, count in counts.items() if count > 1):
            flag = option.opts[0]
            if (
                option.multiple
                or getattr(option, "is_flag", False)
                or len(set(_values(flag, given))) < 2
            ):
                continue
            if flag not in LAST_COUNTS:
                raise UsageError(f"{flag} takes one value, and is given {counts[option]}")
            print(f"nngate: {flag} is given more than once, and the last counts", file=sys.stderr)
        return rest


class Gating(Command):
    """A command that writes a run folder. It withdraws the earlier run, even on bad usage."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        out = Path([DEFAULT_OUT, *_values("--out", args)][-1])
        is_read = out.resolve() in (Path(each).resolve() for each in _values("--failed", args))
        lists = ONLY_LISTING & {*args, *ctx.meta.get("pytest", ())}
        if not (lists or is_read or _values("--resume", args)):
            ctx.meta["out"] = out
        try:
            return super().parse_args(ctx, args)
        except Exception:
            _withdraw(ctx)
            raise

    def invoke(self, ctx: Any) -> Any:
        _withdraw(ctx)
        return super().invoke(ctx)


def split_at_dashes(args: list[str]) -> tuple[list[str], list[str]]:
    """The words before `--`, and those after it."""
    cut = args.index("--") if "--" in args else len(args)
    return args[:cut], args[cut + 1 :]


def _withdraw(ctx: Any) -> None:
    if "out" in ctx.meta:
        from nngate.report.earlier_run import withdraw

        withdraw(ctx.meta["out"])


def _values(flag: str, args: list[str]) -> list[str]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument(flag, dest="values", action="append", nargs="?", const="", default=[])
    return list(parser.parse_known_args(args)[0].values)
