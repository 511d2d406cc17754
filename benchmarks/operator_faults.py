"""How many of the faults in fault_list.py does each suite catch?

    python benchmarks/operator_faults.py [PART-OF-A-FAULT'S-NAME...]

Every test goes through nngate's own verifier. A suite catches a fault if a test that the unbroken
runtime passes gives a wrong answer with it or, where an argument is ignored, fails in any way.
"""

import os
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from nngate.config.project import Project
from nngate.config.request import Request
from nngate.report.terminal import table
from nngate.resources import Resources
from nngate.run.baseline_chooser import BaselineChooser
from nngate.run.executor import Executor
from nngate.run.plan import Planner
from nngate.run.verifier import Verifier

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
from fault_list import FAULTS, OUT_OF_REACH

SUITES = ("spec", "ops", "patterns")
SETTINGS = f"""
[toolchains.faulty]
adapter = '{Path(__file__).resolve().with_name("faulty_runtime.py")}'
baseline = 'onnxruntime==1.32.0'
"""


def sound_tests(planner, verifier, ops):
    """The tests that the unbroken runtime passes, by suite and operator, and the false alarms."""
    passing, alarms = defaultdict(list), []
    for suite in SUITES:
        for test in planner.tests(suite):
            result = verifier.verify(test)
            if result.status == "pass":
                for op in ops.intersection(result.ops):
                    passing[suite, op].append(test)
            elif result.listed == "pass" or result.status in ("lost", "invalid"):
                alarms.append(f"{result.id}: {result.detail}")
    return passing, alarms


def catches(verifier, tests, fault):
    failures = (
        ("mismatch", "error", "crash", "timeout") if "ignored" in fault.kind else ("mismatch",)
    )
    for test in tests:
        result = verifier.verify(test)
        if result.status == "lost":
            sys.exit(f"{fault.name}, {result.id}: {result.detail}")
        if result.status in failures:
            return True
    return False


def main(folder, wanted):
    faults = [f for name, f in FAULTS.items() if any(part in name for part in wanted or [""])]
    ops = {fault.op for fault in faults}
    (folder / "nngate.toml").write_text(SETTINGS)
    switch = folder / "fault"
    switch.touch()
    os.environ["FAULT_FILE"] = str(switch)
    project = Project.find(folder)
    request = Request(
        SUITES,
        toolchain=("faulty",),
        tier="full",
        op=(*ops,) * bool(wanted),
        timeout=5,
        backtrace=False,
    )
    rows, missed, unrun = defaultdict(Counter), [], set()
    with Resources() as resources:
        planner = Planner(project, request, resources)
        baselines = BaselineChooser(project, request, planner.matrix.cells, only_named=False)
        verifier = Verifier(Executor(project, request, resources), baselines, planner.matrix.cells)
        passing, alarms = sound_tests(planner, verifier, ops)
        for number, fault in enumerate(faults):
            if not any(passing[suite, fault.op] for suite in SUITES):
                unrun.add(fault.op)
                continue
            switch.write_text(fault.name)
            print(f"{number} of {len(faults)}", end="\r", file=sys.stderr)
            found = [s for s in SUITES if catches(verifier, passing[s, fault.op], fault)]
            ours = ["ops or patterns"] * bool({"ops", "patterns"} & set(found))
            for kind in (fault.kind, "all"):
                rows[kind].update(["planted", *found, *ours])
            missed += [] if ours else [fault.name + " (spec catches it)" * bool(found)]
    columns = ["planted", *SUITES, "ops or patterns"]
    kinds = sorted(rows, key=lambda kind: kind == "all")
    print(
        *table([["fault", *columns], *([k, *(str(rows[k][c]) for c in columns)] for k in kinds)]),
        sep="\n",
    )
    print(f"not planted, as onnxruntime does not run them: {', '.join(sorted(unrun)) or 'none'}")
    print(*(f"not planted: {name}, as {why}" for name, why in OUT_OF_REACH.items()), sep="\n")
    print(f"missed:  {len(missed)}", *missed, sep="\n  ")
    print(f"false alarms on the unbroken runtime: {len(alarms)}", *alarms, sep="\n  ")
    return bool(missed or alarms)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch), sys.argv[1:]))
