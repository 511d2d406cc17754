"""nngate bisect"""

import json
import re
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nngate.cli import model_options as m
from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Exit, Lost, UsageError

if TYPE_CHECKING:
    from packaging.version import Version

    from nngate.config.project import Project
    from nngate.config.tools import Tool
    from nngate.triage.bisect import Boundary


def bisect(
    subject: m.Subject,
    good: Annotated[str, typer.Option(metavar="VERSION", help="A release with the right result.")],
    bad: Annotated[str, typer.Option(metavar="VERSION", help="One with another, older or newer.")],
    releases: Annotated[
        str | None,
        typer.Option(
            metavar="A,B|FILE", help="Those to try. By default, all on the package index."
        ),
    ] = None,
    as_json: o.Json = False,
    inputs: m.Inputs = None,
    expected: m.Expected = None,
    calibration: m.Calibration = None,
    shape: m.Shapes = None,
    samples: m.Samples = None,
    range: m.Ranges = None,
    state: m.States = None,
    steps: m.Steps = None,
    measure: m.Measures = None,
    measure_outputs: m.MeasureOutputs = None,
    input_names: m.InputNames = None,
    output_names: m.OutputNames = None,
    mean: m.Mean = "",
    scale: m.Scale = "",
    letterbox: m.Letterbox = None,
    channel_order: m.ChannelOrder = m.Order.RGB,
    trust: m.Trust = False,
    framework: o.Frameworks = None,
    toolchain: o.Toolchains = None,
    target: o.Targets = None,
    precision: o.Precisions = None,
    opset: o.Opsets = None,
    batch: o.Batches = None,
    timeout: o.Timeout = Request.timeout,
    memory: o.Memory = None,
    emulator: o.Emulator = None,
) -> int:
    """Find the release at which a result changes.

    It varies the toolchain or, if that is given with its version, the framework.
    """
    given = dict(locals())
    request = Request.of(given)

    from nngate.cache import progress
    from nngate.config.project import Project
    from nngate.envs import releases as index
    from nngate.files import read_text
    from nngate.resources import Resources
    from nngate.run.executor import Executor
    from nngate.triage.bisect import Bisection, Unchanged

    project, named = Project.find(Path.cwd()), m.subject_of(subject, given)
    axis, tool = _varied(project, request)
    ends = _version(good), _version(bad)
    if ends[0] == ends[1]:
        raise UsageError("--good and --bad are the same release")
    listed = partial(index.releases, tool)
    if releases is not None:
        text = read_text(Path(releases)) if Path(releases).exists() else releases
        words = re.findall(r"[^\s,;]+", re.sub("#.*", "", text))
        listed = partial(set, [_version(word) for word in words])
    with Resources() as resources:
        executor = Executor(project, replace(request, backtrace=False), resources)
        try:
            exporter = f"+{tool.exporter}" * bool(tool.exporter)
            search = Bisection(executor, named, axis, tool.name, progress, exporter)
            found = search.run(*ends, listed)
        except (Unchanged, Lost) as error:
            print(f"nngate: {error}", file=sys.stderr)
            return Exit.INCOMPLETE if isinstance(error, Lost) else Exit.NOTHING_SELECTED
    print(_as_json(found, tool.name) if as_json else _as_text(found, tool.name))
    return Exit.PASSED


def _varied(project: "Project", request: Request) -> tuple[str, "Tool"]:
    from nngate.config import tools

    for axis, find in (("toolchain", tools.toolchain), ("framework", tools.framework)):
        labels = getattr(request, axis)
        if (
            len(labels) == 1
            and "==" not in labels[0]
            and (tool := find(labels[0], project)).version
        ):
            return axis, tool
    raise UsageError("name one toolchain or framework that has releases, without a version")


def _version(text: str) -> "Version":
    from packaging.version import InvalidVersion, Version

    try:
        return Version(text.rpartition("==")[2])
    except InvalidVersion:
        raise UsageError(f"{text!r} is not a version number, nor a file of them") from None


def _as_json(found: "Boundary", name: str) -> str:
    results = {
        side: {"status": outcome.status, "stage": outcome.stage, "detail": outcome.detail}
        for side, outcome in (("good", found.good), ("bad", found.bad))
    }
    ends = {"last_good": str(found.last_good), "first_bad": str(found.first_bad)}
    untested = list(map(str, found.untested))
    return json.dumps({"name": name, **ends, "untested": untested, **results}, indent=1)


def _as_text(found: "Boundary", name: str) -> str:
    from nngate.triage.subject import in_words

    lines = [
        f"last good: {name}=={found.last_good}  {in_words(found.good)}",
        f"first bad: {name}=={found.first_bad}  {in_words(found.bad)}",
        *(f"untested: {name}=={version}  {why}" for version, why in found.untested.items()),
        *["note: that is not the result of --bad, so it changes again"] * found.differs_from_bad,
    ]
    latest = max(found.last_good, found.first_bad)
    doubt = ", or in an untested release before it" * bool(found.untested)
    return "\n".join([*lines, f"The result changes in {name} {latest}{doubt}."])
