"""How much memory does `check` take for many pictures, and for one large tensor?

    python benchmarks/memory.py

The figure is the peak, sampled every 20 ms, of the proportional set sizes of the command and all
its workers together. It needs 6 GiB of free disk.
"""

import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit import Workspace
from nngate import cache

CLASSIFIER = """(float[1,3,224,224] x) => (float[1,3] y)
    <float[3,3,1,1] w = {1,0,0, 0,1,0, 0,0,1}> {
    c = Conv(x, w)
    m = GlobalAveragePool(c)
    y = Flatten(m)
}"""
GIB = "(float[256,1024,1024] x) => (float[256,1024,1024] y) { y = Neg(x) }"


def measure(project, title, status, *arguments):
    process, peak, began = project.start("check", *arguments), 0, time.monotonic()
    head = psutil.Process(process.pid)
    while process.poll() is None:
        with suppress(psutil.Error):
            tree = [head, *head.children(recursive=True)]
            peak = max(peak, sum(each.memory_full_info().pss for each in tree))
        time.sleep(0.02)
    run = project.finish(process)
    assert run.only["status"] == status, run.text
    print(f"{title}: {peak >> 20} MiB, {time.monotonic() - began:.0f} s", flush=True)


def pictures(project):
    model = project.model("classifier", CLASSIFIER)
    for count in (150, 1500):
        for number in range(count):
            folder = project.root / f"set{count}/{number % 3}"
            folder.mkdir(parents=True, exist_ok=True)
            colour = tuple(50 + 150 * (n == number % 3) for n in range(3))
            Image.new("RGB", (256, 256), colour).save(folder / f"{number}.jpg")
        for precision in ("fp32", "int8"):
            options = [f"--labelled=set{count}", f"--precision={precision}", "--memory=600M"]
            measure(project, f"{count} pictures, {precision}", "pass", model, *options)


def large_tensor(project):
    x = np.random.default_rng(0).random((256, 1024, 1024), np.float32)
    data = project.data({"x": x}, {"y": -x})
    del x
    right, wrong = project.model("right", GIB), project.model("wrong", GIB.replace("Neg", "Abs"))
    measure(project, "1 GiB, given, pass", "pass", right, *data)
    measure(project, "1 GiB, given, mismatch", "mismatch", wrong, *data)
    measure(project, "1 GiB, seeded, two references", "pass", right)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        project = Workspace(Path(scratch), cache.root())
        project.settings()
        pictures(project)
        large_tensor(project)
