"""nngate reduce"""

import sys
from pathlib import Path
from typing import Annotated

import typer

from nngate.cli import model_options as m
from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Exit, Invalid, Lost, escaped
from nngate.triage.time_limit import OutOfTime, check_time_limit, within


def reduce(
    subject: m.Subject,
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the smallest model.")] = Path(
        "nngate-reduced"
    ),
    time_limit: Annotated[
        float, typer.Option(metavar="SECONDS", help="Stop then, with the smallest so far.")
    ] = 3600,
    random_weights: Annotated[
        bool,
        typer.Option("--random-weights", help="Draw the weights anew, if the failure survives it."),
    ] = False,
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
    """Shrink a failing model to the smallest graph that fails in the same way."""
    given = dict(locals())
    request = Request.of(given)
    check_time_limit(time_limit)

    from nngate.config.project import Project
    from nngate.resources import Resources
    from nngate.run import warmup

    project = Project.find(Path.cwd())
    with Resources() as resources:
        warmup.for_file(resources.workers, project, request, subject)

        from nngate.cache import progress
        from nngate.run.executor import Executor
        from nngate.triage import bundle
        from nngate.triage.cutter import check_cuttable
        from nngate.triage.reduce import Passes, Reduction
        from nngate.triage.subject import test_of

        named = m.subject_of(subject, given)
        bundle.check_free(out, [] if isinstance(named, str) else named.paths)
        executor, code, reduction, stopped = (
            Executor(project, request, resources),
            Exit.PASSED,
            None,
            "",
        )
        try:
            test = test_of(named, project, request, resources)
            check_cuttable(test.case, test.cell.framework.name)
            resources.workers.warm(test.cell.framework)
            executor.frameworks.get(test.cell.framework).warm_oracles()
            versions, reduction = (
                executor.identify(test.cell)[1],
                Reduction(executor, test, progress),
            )
            with within(time_limit):
                reduction.run(random_weights)
        except Passes:
            tool = test.cell.toolchain
            how = "passes" if tool.facts.runs else "compiles"
            print(f"{escaped(subject)} {how} on {tool.label}, so there is nothing to reduce")
            return Exit.NOTHING_SELECTED
        except KeyboardInterrupt:
            code, stopped = Exit.INTERRUPTED, "it was interrupted"
        except OutOfTime:
            stopped = f"the time limit of {time_limit:g} s ran out"
        except (Lost, Invalid) as error:
            code, stopped = (
                Exit.INCOMPLETE,
                "the model is invalid: " * isinstance(error, Invalid) + str(error),
            )
        if not (reduction and reduction.found):
            print(f"nngate: nothing was reduced: {escaped(stopped)}", file=sys.stderr)
            return code or Exit.INCOMPLETE
        if stopped:
            reduction.notes.append(f"this is only the smallest so far, as {stopped}")
        if random_weights and reduction.found[-1].part.seed is None:
            why = "it stopped too early" if stopped else "with random ones the failure goes away"
            reduction.notes.append(f"THE WEIGHTS ARE STILL THE MODEL'S OWN: {why}")
        print(
            *bundle.write(out, reduction, executor, test, versions),
            f"written to {escaped(str(out))}",
            sep="\n",
        )
    return code
