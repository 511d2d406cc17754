"""Reads the commands that a run stored, for `run --resume`, `run --failed` and `triage`."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from nngate.cli.command import split_at_dashes
from nngate.config.request import Request
from nngate.errors import Exit, UsageError, escaped, shell_word

if TYPE_CHECKING:
    from nngate.cases.case import FileCase
    from nngate.cases.planned import Test
    from nngate.config.project import Project
    from nngate.results import Result

_SELECTING = {"suite", "case", "op", "tier", "shard"}


@dataclass(frozen=True)
class Earlier:
    """The options with which a run was started."""

    request: Request
    failed: Path | None
    processes: str | None
    hosts: list[str] | None
    for_pytest: list[str]


def resumed(
    command: Callable[..., int], folder: Path, given: Request, failed: Path | None, more: list[str]
) -> Earlier | int:
    """The run's own options or, if it has finished, its exit code."""
    from nngate.report.stored import about_idle

    about = about_idle(folder)
    if about.finished:
        print(f"{escaped(str(folder))} has finished already, with exit code {about.exit_code}")
        return Exit.INCOMPLETE if about.exit_code is None else about.exit_code
    if about.command[1:2] != ["run"] or not (about.resumable or not _has_results(folder)):
        raise UsageError(
            f"{folder} does not record what it would take to resume it, as only `nngate run` "
            f"of this release does: start it again with {shlex.join(about.command)}"
        )
    words, for_pytest = split_at_dashes(about.command[2:])
    stored = _arguments(command, words)
    request = replace(Request.of(stored), out=folder)
    if given.out != Request.out and given.out.resolve() != folder.resolve():
        raise UsageError("--resume finishes a run in its own folder, so it takes no other --out")
    other = [n for n, x in given.given(but=["out"]).items() if x != getattr(request, n)]
    other += ["failed"] * (failed not in (None, stored["failed"]))
    other += ["arguments for pytest"] * (more not in ([], for_pytest))
    if other:
        raise UsageError(
            f"{folder} was started with other options ({', '.join(other)}), and --resume keeps "
            f"them: {shlex.join(['nngate', *about.command[1:]])}"
        )
    if any(word.startswith("--benchmark-compare") for word in for_pytest):
        raise UsageError(f"{folder} cannot be resumed: pytest-benchmark needs all its times")
    return Earlier(request, stored["failed"], stored["processes"], stored["hosts"], for_pytest)


def _has_results(folder: Path) -> bool:
    from nngate.report.stored import RESULTS

    return (folder / RESULTS).exists() and (folder / RESULTS).stat().st_size > 0


def without_pytest(project: "Project", folder: Path, request: Request) -> int | None:
    """Answer `--failed` where nothing failed, or only files did. Otherwise return None."""
    from nngate.cases.case import CHECK
    from nngate.report import terminal
    from nngate.resources import Resources
    from nngate.run.again import failed
    from nngate.run.check import check_files

    if selecting := sorted(_SELECTING & request.given().keys()):
        raise UsageError(f"--failed selects the tests, so it takes no {' or '.join(selecting)}")
    run = failed.read_source(folder, request.out)
    failures = failed.failures_in(run)
    if not failures:
        why = f"; but {run.gap}: see --resume" * bool(run.gap)
        print(f"no test failed the gate in {escaped(str(folder))}{why}")
        return Exit.NOTHING_SELECTED
    of_files = [result for result in failures if result.suite == CHECK]
    if not of_files:
        return None
    recalled = [recall(result) for result in failures]
    axes = ("toolchain", "precision", "target")
    named = {axis: getattr(request, axis) for axis in axes}
    every = {
        "toolchain": [label for each, _ in recalled for label in each.toolchain],
        "framework": [label for each, _ in recalled for label in each.framework],
        "precision": [result.precision for result in failures],
        "target": [result.target for result in failures],
    }
    earlier = {k: v for each, _ in recalled for k, v in each.given(but=_SELECTING).items()}
    earlier |= {axis: tuple(dict.fromkeys(values)) for axis, values in every.items()}
    ids, cases = {r.id for r in failures}, {r.case for r in failures}

    def is_wanted(test: "Test") -> bool:
        return test.case.id in cases if any(named.values()) else test.id in ids

    with Resources() as resources:
        summary = check_files(
            resources,
            project,
            Request(**{**earlier, **request.given()}),
            list({r.case: s for r, (_, s) in zip(failures, recalled, strict=True)}.values()),
            lambda _executor, _test, result: result,
            timed=any("--latency" in result.repro.split() for result in of_files),
            part=(is_wanted, failed.remarks_on(run)),
        )
    print(*terminal.lines(summary), "", terminal.ending(summary), sep="\n")
    return summary.code


def recall(result: "Result") -> tuple[Request, "FileCase | str"]:
    """The options, and the file or the id of the case, with which the result's test runs again."""
    from nngate.cases.case import CHECK
    from nngate.cli.check import case_of, check
    from nngate.run.again.failed import request_of

    if result.suite != CHECK:
        return replace(request_of(result), suite=(), case=()), result.case
    try:
        words = shlex.split(result.repro)[2:]
    except ValueError as error:
        raise UsageError(f"{shell_word(result.case)}: its command cannot be read") from error
    given = _arguments(check, words)
    return Request.of(given), case_of(given["models"][-1], given)


def _arguments(command: Callable[..., int], words: list[str]) -> dict[str, Any]:
    """What the command would be called with. Nothing is run or withdrawn."""

    @wraps(command)
    def arguments(**given: Any) -> dict[str, Any]:
        return given

    parser = typer.Typer(add_completion=False)
    parser.command()(arguments)
    return dict(parser(words, standalone_mode=False))
