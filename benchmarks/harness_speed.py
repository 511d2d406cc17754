"""How fast is the harness itself, beside its peers?

    python benchmarks/harness_speed.py [--rounds N] [PART...]

The parts are spec, check, start, recovery, parallel and scale. What is compared runs turn about,
after one run of each that fills the caches, and the figures are medians. It exits with 1 if a
target is missed.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from peers import polygraphy

from kit import FAULTY, NNGATE, Workspace, cases
from nngate import cache
from nngate.processes.process import TELEMETRY_OFF

BACKEND_TEST = """
    import onnx.backend.test
    import onnxruntime.backend

    cases = onnx.backend.test.BackendTest(onnxruntime.backend, __name__).test_cases
    Nodes = cases["OnnxBackendNodeModelTest"]
    del cases
    for name in [name for name in vars(Nodes) if name.endswith("_cuda")]:
        delattr(Nodes, name)
"""
MANY = """
    from nngate import op
    from nngate.data import normal

    for number in range(1000):
        op("Relu", str(number), normal(2, 3), suite="many", down_to="fp32")
"""


def seconds(project, command, says, **env):
    run, spent = project.timed(*command[1:], program=command[:1], env=TELEMETRY_OFF | env)
    assert says in run.text, run.text[-2000:]
    return spent


def turn_about(rounds, *jobs, warm=False):
    times = [[job() for job in jobs] for _ in range(rounds + (not warm))][-rounds:]
    return list(map(statistics.median, zip(*times, strict=True)))


def spec(project, rounds):
    project.write("peer/test_backend.py", BACKEND_TEST)
    quiet = ["-q", "--tb=no", "--disable-plugin-autoload", "-pno:cacheprovider"]
    ours, pytest, unittest = turn_about(
        rounds,
        lambda: seconds(project, [*NNGATE, "run", "spec"], "GATE PASSED"),
        lambda: seconds(project, [sys.executable, "-m", "pytest", "peer", *quiet], " passed"),
        lambda: seconds(project, [sys.executable, "-m", "unittest", "discover", "peer"], "Ran "),
    )
    yield f"spec: {ours:.1f} s, BackendTest under pytest {pytest:.1f} s", ours / pytest, "<=", 0.5
    yield f"spec: {ours:.1f} s, BackendTest under unittest {unittest:.1f} s", ours / unittest, "", 0


def check(project, rounds):
    model, peer = project.model("neg"), [polygraphy(), "run", "neg.onnx", "--onnxrt"]
    seconds(project, [*peer, "--save-inputs=in.json", "--save-outputs=out.json"], "PASSED")
    imports = (
        "import numpy, typer; from pydantic import BaseModel",
        "import onnx",
        "import onnxruntime",
    )
    at_once = "".join(f"{shlex.join([sys.executable, '-c', line])} & " for line in imports)
    floor, ours, theirs = turn_about(
        3 * rounds,
        lambda: seconds(project, ["sh", "-c", f"{at_once}wait"], ""),
        lambda: seconds(project, [*NNGATE, "check", model, *project.data()], "GATE PASSED"),
        lambda: seconds(
            project, [*peer, "--load-inputs=in.json", "--load-outputs=out.json"], "PASSED"
        ),
    )
    yield f"check: {ours:.2f} s, Polygraphy {theirs:.2f} s", ours / theirs, "<=", 1.5
    yield f"its three processes' libraries, imported at once: {floor:.2f} s", floor / theirs, "", 0


def start(project, rounds):
    helping, collecting = turn_about(
        3 * rounds,
        lambda: seconds(project, [*NNGATE, "--help"], "Usage"),
        lambda: seconds(project, [*NNGATE, "run", "spec", "--", "--co"], "tests collected"),
    )
    yield "--help, in seconds", helping, "<=", 0.3
    yield "collecting spec, in seconds", collecting, "<=", 2


def recovery(project, rounds):
    """A known crash, which is not tried twice, and the start of the worker that follows it."""
    run = [*NNGATE, "run", "--toolchain=faulty", "--no-backtrace", *cases("abs", "reduce_*")]
    crashing = {"FAULTS": '{"*": "segv", "test_abs": ""}'}
    seconds(project, run, "GATE FAILED", **crashing)
    about = json.loads((project.root / "nngate-results/run.json").read_text())
    crashes = about["statuses"]["crash"]
    project.nngate("accept", "nngate-results")
    with_crashes, without, importing, bare = turn_about(
        rounds,
        lambda: seconds(project, run, "GATE PASSED", **crashing),
        lambda: seconds(project, run, "GATE "),
        lambda: seconds(project, [sys.executable, "-c", "import onnxruntime"], ""),
        lambda: seconds(project, [sys.executable, "-c", ""], ""),
    )
    each, cost = (with_crashes - without) / crashes, importing - bare
    yield f"recovery: {1000 * each:.0f} ms, an import {1000 * cost:.0f} ms", each / cost, "<=", 1


def parallel(project, rounds):
    project.settings("[toolchains.openvino]\noptions.threads = 1")
    run = [*NNGATE, "run", "spec", "--toolchain=openvino", "--no-backtrace"]
    seconds(project, [*run, "-n", "2"], "GATE ")
    assert project.nngate("accept", "nngate-results").code == 0
    one, two = turn_about(
        rounds,
        lambda: seconds(project, run, "GATE "),
        lambda: seconds(project, [*run, "-n", "2"], "GATE "),
        warm=True,
    )
    yield f"OpenVINO spec: {one:.0f} s, with -n 2 {two:.0f} s", one / two, ">=", 1.5


def scale(project, _):
    """A project's own thousand op cases, on 3 and on 30 toolchains that are all onnxruntime."""
    project.write("fixtures/many.py", MANY)
    assert project.nngate("golden", "record", "many").code == 0
    names = [f"copy{n}" for n in range(30)]
    project.settings(*(f"[toolchains.{name}]\nkind = 'onnxruntime'" for name in names))
    found = []
    for count in (3, 30):
        words = ["many", *(f"--toolchain={name}" for name in names[:count])]
        began, peak = time.perf_counter(), 0
        with subprocess.Popen(
            [*NNGATE, "run", *words], cwd=project.root, env=project.env, stdout=subprocess.DEVNULL
        ) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *(1024 * int(n) for n in re.findall(r"VmHWM:\s*(\d+)", status))])
                time.sleep(0.1)
        assert process.returncode == 0
        found.append(time.perf_counter() - began)
    words = f"30,000 tests: {found[1]:.0f} s, 3,000 tests: {found[0]:.0f} s"
    yield words, found[1] / found[0], "<=", 11
    yield "the pytest process at 30,000 tests, in MB", peak / 1e6, "<=", 500
    yield "opening its report in Chromium, in seconds", opening(project), "", 0


def opening(project):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        page.goto((project.root / "nngate-results/report.html").as_uri())
        assert page.inner_text("#count") == "1000 of 1000 rows"
        return time.perf_counter() - began


def main():
    parts = {part.__name__: part for part in (spec, check, start, recovery, parallel, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    arguments, missed = parser.parse_args(), False
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            project = Workspace(Path(folder), cache.root())
            project.settings(FAULTY)
            for words, figure, sense, target in parts[name](project, arguments.rounds):
                met = figure >= target if sense == ">=" else figure <= target
                verdict = f" ({'holds' if met else 'MISSED'}: {sense} {target})" if sense else ""
                print(f"{words}: {figure:.2f}{verdict}", flush=True)
                missed |= bool(sense) and not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
