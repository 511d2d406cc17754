"""nngate run"""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from nngate.cli import options as o
from nngate.cli.command import Gating, split_at_dashes
from nngate.config.request import Request


class Command(Gating):
    """Keeps what follows `--` for pytest; click would take it for more suites."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own, ctx.meta["pytest"] = split_at_dashes(args)
        return super().parse_args(ctx, own)


def run(
    context: typer.Context,
    suite: o.Suites = None,
    framework: o.Frameworks = None,
    toolchain: o.Toolchains = None,
    target: o.Targets = None,
    precision: o.Precisions = None,
    opset: o.Opsets = None,
    batch: o.Batches = None,
    tier: o.Tier = Request.tier,
    op: o.Ops = None,
    case: o.Cases = None,
    shard: o.Shard = None,
    baseline: o.Baselines = None,
    strict: o.Strict = False,
    timeout: o.Timeout = Request.timeout,
    memory: o.Memory = None,
    emulator: o.Emulator = None,
    backtrace: o.Backtrace = True,
    out: o.Out = Request.out,
    against: o.Against = None,
    max_slowdown: o.MaxSlowdown = None,
    measure_only: o.MeasureOnly = False,
    threads: o.Threads = None,
    cpus: o.Cpus = None,
    requests: o.Requests = None,
    processes: Annotated[
        str | None, typer.Option("-n", metavar="N", help="Number of xdist workers, or auto.")
    ] = None,
    hosts: Annotated[
        list[str] | None,
        typer.Option(
            "--tx", metavar="SPEC", help="xdist workers on a host: 4*ssh=HOST//python=PATH."
        ),
    ] = None,
    resume: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Finish this interrupted run, with its own options."),
    ] = None,
    failed: Annotated[
        Path | None,
        typer.Option(metavar="RUN", help="Only the tests that failed the gate in this run."),
    ] = None,
) -> int:
    """Run the suites over the matrix. Arguments after -- go to pytest."""
    request = Request.of(locals())
    from nngate.cli import again
    from nngate.config.project import Project
    from nngate.plugin.launch import launch

    more, own = context.meta["pytest"], []
    if resume:
        earlier = again.resumed(run, resume, request, failed, more)
        if isinstance(earlier, int):
            return earlier
        request, failed, more = earlier.request, earlier.failed, earlier.for_pytest
        if not (processes or hosts):
            processes, hosts = earlier.processes, earlier.hosts
        own.append("--nn-resume")
    project = Project.find(Path.cwd())
    if failed:
        if (code := again.without_pytest(project, failed, request)) is not None:
            return code
        own.append(f"--nn-failed={failed}")
    parallel = [f"--numprocesses={processes}"] if processes else []
    if hosts:  # xdist's -n would take their place.
        count = os.cpu_count() if processes in ("auto", "logical") else processes
        parallel = [f"--tx={spec}" for spec in (*hosts, *[f"{count}*popen"] * bool(count))]
    parallel += ["--dist=worksteal"] * bool(parallel)
    return launch(project, request, [*parallel, *more], own)
