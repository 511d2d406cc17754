"""How many of the faults in kernel_fault_list.py does the suite `quant` catch?

    python benchmarks/kernel_faults.py [--tier smoke|full] [PART-OF-A-FAULT'S-NAME...]

Each case is first run with no fault, and the adapter notes which faults and which sound roundings
would change it. Those are then run one at a time. A fault is caught if a case that passed becomes
a `mismatch`. A fault that no case sets off is missed.
"""

import argparse
import os
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from faulty_kernels import switch
from kernel_fault_list import ONNX, SOUND, TFLITE

from nngate.config.project import Project
from nngate.config.request import TIERS, Request
from nngate.errors import Invalid, Lost
from nngate.report.terminal import table
from nngate.resources import Resources
from nngate.results import Outcome, Status
from nngate.run.executor import Executor
from nngate.run.plan import Planner

SUITE = "quant"
GOAL = 0.98
FAULTS = {**ONNX, **TFLITE}
HERE = Path(__file__).resolve().parent
SETTINGS = f"""
[toolchains.faulty-onnx]
adapter = '{HERE / "faulty_kernels/onnx_adapter.py"}'

[toolchains.faulty-tflite]
adapter = '{HERE / "faulty_kernels/tflite_adapter.py"}'
"""


class Tally:
    def __init__(self):
        self.sound = 0  # The cases that pass with nothing planted.
        self.outcomes = defaultdict(list)  # By fault or rounding.
        self.alarms, self.left_out, self.unplanted = [], [], []

    def caught(self, name):
        return [outcome for outcome in self.outcomes[name] if outcome.status is Status.MISMATCH]


def try_case(executor, test, names, tally):
    def attempt(name):
        switch.choose(name)
        with executor.scratch.folder() as folder:
            return executor.attempt(test, trial, judge, executor.runner(test.cell), folder)[0]

    case = test.case.id
    with executor.scratch.folder() as built:
        trial, judge = executor.trial(test, built)
        outcome = attempt("")
        if outcome.status is not Status.PASS:
            # The ONNX stand-in is sound by design. LiteRT may have bugs of its own.
            alarm = outcome.status is Status.MISMATCH and test.cell.toolchain.name == "faulty-onnx"
            line = f"{case}, with nothing planted: {outcome.status}: {outcome.detail}"
            (tally.alarms if alarm else tally.left_out).append(line)
            return
        tally.sound += 1
        for name, error in switch.survey().items():
            if name not in names:
                continue
            outcome = Outcome(Status.LOST, detail=error) if error else attempt(name)
            line = f"{case}, with {name}: {outcome.status}: {outcome.detail}"
            if outcome.status in (Status.PASS, Status.MISMATCH):
                tally.outcomes[name].append(outcome)
            elif name in FAULTS:
                tally.unplanted.append(line)
            if name in SOUND and outcome.status is not Status.PASS:
                tally.alarms.append(line)


def measure(folder, tier, names):
    (folder / "nngate.toml").write_text(SETTINGS)
    os.environ[switch.VARIABLE] = str(folder)
    project, tally = Project.find(folder), Tally()
    for toolchain, own in (("faulty-onnx", {*ONNX, *SOUND}), ("faulty-tflite", {*TFLITE})):
        if own.isdisjoint(names):
            continue
        request = Request((SUITE,), toolchain=(toolchain,), tier=tier, timeout=60, backtrace=False)
        with Resources() as resources:
            tests = Planner(project, request, resources).tests(SUITE)
            executor = Executor(project, request, resources)
            for number, test in enumerate(tests):
                if sys.stderr.isatty():
                    print(f"{toolchain}: {number} of {len(tests)}", end="\r", file=sys.stderr)
                try:
                    try_case(executor, replace(test, runs=1), names, tally)
                except (Invalid, Lost) as error:
                    tally.left_out.append(f"{test.case.id}: {error}")
    return tally


def largest_error(outcomes):
    return max((o.metrics["steps"] for o in outcomes if "steps" in o.metrics), default=None)


def report(tally, names):
    """Print the figures, and return whether they meet the goal."""
    rows = [["fault or rounding", "cases changed", "mismatches", "largest error, in steps"]]
    for name in names:
        steps = largest_error(tally.outcomes[name])
        counts = (len(tally.outcomes[name]), len(tally.caught(name)))
        rows.append([name, *map(str, counts), "" if steps is None else f"{steps:.3g}"])
    print(*table(rows), sep="\n")
    faults = [name for name in names if name in FAULTS]
    caught = [name for name in faults if tally.caught(name)]
    sizes = [largest_error(tally.outcomes[name]) for name in caught]
    missed = [
        f"{name}: {FAULTS[name]}" + " (it changes no case)" * (not tally.outcomes[name])
        for name in faults
        if name not in caught
    ]
    for title, lines in (
        ("cases left out", tally.left_out),
        ("not planted, or not judged", tally.unplanted),
        ("missed", missed),
        ("false alarms", tally.alarms),
    ):
        print(f"{title}: {len(lines)}", *lines, sep="\n  ")
    small = sum(size is not None and size < 5 for size in sizes)
    print(f"{tally.sound} cases pass with nothing planted")
    if faults:
        print(f"caught {len(caught)} of {len(faults)} faults: {len(caught) / len(faults):.1%}")
        print(f"{small} of those stay under five steps in every case")
    return tally.sound > 0 and len(caught) >= GOAL * len(faults) and not tally.alarms


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tier", choices=TIERS, default="full")
    parser.add_argument("parts", nargs="*", metavar="FAULT", help="a part of a name in the list")
    given = parser.parse_args()
    known = [*FAULTS, *SOUND]
    for part in given.parts:
        if not any(part in name for name in known):
            parser.error(f"no fault or rounding in kernel_fault_list.py has {part!r} in its name")
    names = [name for name in known if any(part in name for part in given.parts or [""])]
    with tempfile.TemporaryDirectory() as scratch:
        return not report(measure(Path(scratch), given.tier, names), names)


if __name__ == "__main__":
    sys.exit(main())
