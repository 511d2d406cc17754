"""What do NNSmith and `nngate fuzz` find in the same CPU time?

    python benchmarks/fuzzers.py OUT [--seconds 300] [--release 1.22.1]... [--only nnsmith]

Each is stopped once it and its workers have used that much CPU time on a release of onnxruntime.
NNSmith's reports are then run by nngate, where two references have to agree, and those that still
fail are listed. Which failures are one bug, and whether it is real, is left to the reader.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import peers
import psutil

from nngate import cache

NNGATE = [sys.executable, "-m", "nngate"]
# It calls a private function that newer releases of onnx do not have.
NNSMITH = """
import onnx, runpy
onnx._serialize = lambda model: model.SerializeToString()
runpy.run_module("nnsmith.cli.fuzz", run_name="__main__")
"""
# Its own files, which it has just written.
AS_FIXTURES = """
import pathlib, pickle, shutil, sys, numpy
for model in pathlib.Path(sys.argv[1]).glob("bug-*/model.onnx"):
    folder = pathlib.Path(sys.argv[2], model.parent.name)
    folder.mkdir(parents=True)
    shutil.copy(model, folder)
    data = pickle.loads(model.with_name("oracle.pkl").read_bytes())
    numpy.savez(folder / "inputs", **data["input"])
"""


def for_cpu_time(command, folder, seconds):
    """Run it, and stop it. Returns its CPU seconds, and its memory in MiB, by the second."""
    with open(folder / "output.txt", "w") as output:
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
    head, used, memory = psutil.Process(process.pid), 0, []
    while process.poll() is None and used < seconds:
        with suppress(psutil.Error):
            tree = [head, *head.children(recursive=True)]
            used = sum(sum(each.cpu_times()[:4]) for each in tree)
            memory.append(sum(each.memory_full_info().pss for each in tree) >> 20)
        time.sleep(1)
    if process.poll() is not None:
        print(f"it ended early, with {process.returncode}")
    process.terminate()
    process.wait()
    return used, memory


def results(run):
    with open(run / "results.jsonl") as lines:
        yield from map(json.loads, lines)


def nnsmith(release, folder, seconds):
    python, root = peers.nnsmith(release), folder / "reports"
    command = [python, "-c", NNSMITH, "model.type=onnx", "backend.type=onnxruntime", "fuzz.seed=0"]
    # The first run finds which operators the release has.
    first = [*command, "fuzz.time=1", f"fuzz.root={folder / 'first'}"]
    subprocess.run(first, cwd=folder, check=True, capture_output=True)
    used, _ = for_cpu_time([*command, "fuzz.time=86400", f"fuzz.root={root}"], folder, seconds)
    graphs = len(re.findall("Timing:", (folder / "output.txt").read_text()))
    subprocess.run([python, "-c", AS_FIXTURES, root, folder / "fixtures"], check=True)
    (folder / "nngate.toml").write_text("format = 1\n")
    again = ["run", "--case=models/bug-*", f"--toolchain=onnxruntime=={release}", "--out=run"]
    subprocess.run([*NNGATE, *again], cwd=folder, check=False, capture_output=True)
    found = list(results(folder / "run"))
    statuses = dict(Counter(each["status"] for each in found))
    print(
        f"NNSmith on {release}: {graphs} graphs in {used:.0f} s, {len(found)} reports: {statuses}"
    )
    for each in found:
        if each["status"] in ("mismatch", "error", "crash", "timeout"):
            print(f"  {each['case']} {' '.join(each['ops'])}: {each['detail'][:200]}")


def fuzz(release, folder, seconds):
    command = [*NNGATE, "fuzz", f"--toolchain=onnxruntime=={release}", "--out=run"]
    subprocess.run([*command, "--count=20"], cwd=folder, check=False, capture_output=True)
    used, memory = for_cpu_time([*command, "--seconds=86400"], folder, seconds)
    graphs, operators = 0, set()
    for each in results(folder / "run"):
        graphs += 1
        operators.update(each["ops"])
    print(f"fuzz on {release}: {graphs} graphs in {used:.0f} s, {len(operators)} operators")
    sixths = [sorted(memory[n * len(memory) // 6 : (n + 1) * len(memory) // 6]) for n in range(6)]
    print("  median MiB in each sixth of the time:", *(each[len(each) // 2] for each in sixths))
    for finding in sorted((folder / "run/findings").iterdir()):
        print(f"  {finding.name}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--release", action="append")
    parser.add_argument("--only", choices=["nnsmith", "fuzz"])
    options = parser.parse_args()
    os.environ["NNGATE_CACHE_DIR"] = str(cache.root())
    # NNSmith's list of operators goes to the folder, and no library takes a second thread.
    os.environ |= {"XDG_CACHE_HOME": str(options.out.absolute() / "cache"), "OMP_NUM_THREADS": "1"}
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    for release in options.release or ("1.22.1", "1.32.0"):
        for fuzzer in (each for each in (nnsmith, fuzz) if options.only in (None, each.__name__)):
            folder = options.out.absolute() / f"{fuzzer.__name__}-{release}"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            fuzzer(release, folder, options.seconds)
