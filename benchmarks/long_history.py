"""How does `nngate history` cope with 100 runs of 10,000 tests, and how small a step does it find?

    python benchmarks/long_history.py [size] [steps]

The runs are made up from a real result's line. `size` needs Chromium, and 1.5 GB of disk.
"""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from histories import planted
from kit import NNGATE
from nngate.history import trends
from nngate.history.table import LATENCY, Series

NOISES = {
    "normal, 2 %": lambda seeded, shape: np.exp(seeded.normal(0, 0.02, shape)),
    "normal, 5 %": lambda seeded, shape: np.exp(seeded.normal(0, 0.05, shape)),
    "exponential, 5 %": lambda seeded, shape: 1 + seeded.exponential(0.05, shape),
    "3 %, and 6 % of runs 1.6 times as slow": lambda seeded, shape: (
        np.exp(seeded.normal(0, 0.03, shape)) * np.where(seeded.random(shape) < 0.06, 1.6, 1)
    ),
}


def size():
    from playwright.sync_api import sync_playwright

    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        root = Path(scratch)
        runs = planted(root, random.Random(0), runs=100, steady=9997)
        began = time.perf_counter()
        process = subprocess.Popen([*NNGATE, "history", *(run.name for run in runs)], cwd=root)
        peak = os.wait4(process.pid, 0)[2].ru_maxrss
        print(f"{time.perf_counter() - began:.1f} s (aim: 30), {peak / 1024:.0f} MiB (aim: 1 GB)")
        found = json.loads((root / "nngate-history/history.json").read_text())
        print({name: len(found[name]) for name in ("regressions", "flaky", "steps", "drifts")})
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        page.goto((root / "nngate-history/history.html").as_uri())
        assert page.inner_text("#count") == "10000 of 10000 tests"
        print(f"the page opens in {time.perf_counter() - began:.1f} s (aim: 3)")


def steps(histories=100, figures=20):
    """One of the figures rises by a tenth after 60 % of the runs."""

    def moves(times):
        series = [Series(number, LATENCY, "") for number in range(figures)]
        return list(trends.moves(SimpleNamespace(figures=times, series=series)))

    seeded = np.random.default_rng(0)
    for name, noise in NOISES.items():
        for runs in (12, 30, 100):
            false = found = 0
            for _ in range(histories):
                times, cut = noise(seeded, (figures, runs)), int(0.6 * runs)
                false += bool(moves(times))
                times[0, cut:] *= 1.1
                found += any(not m.series and abs(m.run - cut) <= 3 for m in moves(times))
            print(f"{name}, {runs} runs: found in {found}, false in {false} of {histories}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["size", "steps"]:
        {"size": size, "steps": steps}[part]()
