"""Can `--against` be trusted on a busy machine?

    python benchmarks/against.py [COMPARISONS] [CASE] [NNGATE-OPTION...]

While another process keeps a core busy, it compares onnxruntime with itself, and then with a copy
that spins on after each inference for a fifth of the time that it took. Each comparison is a run of
its own. `slow` is a false alarm in the first, and a pass is a miss in the second. A comparison that
stays undecided is `lost`, and is counted apart: it is neither right nor wrong.
"""

import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit import Workspace
from nngate import cache
from nngate.config.facts import read_adapter, toolchain_file

SLOWER = """
    import time

    from nngate.worker.toolchains import onnxruntime

    FACTS = {facts}


    class Adapter(onnxruntime.Adapter):
        def prepare(self, loaded, inputs, job):
            infer = super().prepare(loaded, inputs, job)

            def slowly():
                began = time.perf_counter()
                outputs = infer()
                end = began + 1.2 * (time.perf_counter() - began)
                while time.perf_counter() < end:
                    pass
                return outputs

            return slowly
"""


def main(folder, count="50", case="models/yolov5n/64", *options):
    facts = read_adapter(toolchain_file("onnxruntime")).facts
    project = Workspace(folder, cache.root())
    project.write("slower.py", SLOWER.format(facts=facts.model_dump(exclude_defaults=True)))
    project.settings('[toolchains.slower]\nadapter = "slower.py"')
    for toolchain, right, wrong in (("onnxruntime", "pass", "slow"), ("slower", "slow", "pass")):
        words = [f"--case={case}", f"--toolchain={toolchain}", "--against=onnxruntime", *options]
        results = [project.nngate("run", "latency", *words).only for _ in range(int(count))]
        assert all(result["timing"] for result in results), [r["detail"] for r in results]
        statuses = Counter(result["status"] for result in results)
        found = [result["timing"]["against"] for result in results]
        ratios, rounds = (sorted(each[key] for each in found) for key in ("ratio", "rounds"))
        print(
            f"{toolchain}: {statuses[right]} of {count} right, {statuses[wrong]} wrong, "
            f"{statuses['lost']} lost; "
            f"ratio {ratios[0]:.2f} to {ratios[-1]:.2f}; "
            f"{statistics.median(rounds):g} rounds, at most {rounds[-1]}",
            flush=True,
        )


if __name__ == "__main__":
    spin = [sys.executable, "-c", "while True: pass"]
    with tempfile.TemporaryDirectory() as scratch, subprocess.Popen(spin) as busy:
        try:
            main(Path(scratch), *sys.argv[1:])
        finally:
            busy.kill()
