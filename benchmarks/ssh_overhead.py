"""How much longer does `spec` take over SSH on loopback than on this host?

    python benchmarks/ssh_overhead.py [ROUNDS [THREADS]]

Both run onnxruntime, turn about, after one run that fills the caches and gives each a baseline.
It needs OpenSSH's sshd.
"""

import statistics
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit import Workspace
from nngate import cache
from sshd import serving


def timed(project, target):
    run, seconds = project.timed("run", "spec", f"--target={target}")
    # Only then has no failure been run twice, which would slow one side.
    assert run.code == 0, run.text[-2000:]
    return seconds, run.column("status").count("pass")


def main(folder, rounds=3, threads=0):
    with serving(folder) as server:
        project = Workspace(folder, cache.root())
        project.settings(
            server.table(project), f"[toolchains.onnxruntime]\noptions.threads = {threads}"
        )
        # The board's baseline hides the built-in one, so the host needs its own.
        project.nngate("run", "spec", "--target=sim", "--target=board")
        assert project.nngate("accept", "nngate-results").code == 0
        ratios = []
        for _ in range(rounds):
            (here, passed), (there, passed_there) = timed(project, "sim"), timed(project, "board")
            print(f"here {here:.1f} s, {passed} pass; over SSH {there:.1f} s, {passed_there} pass")
            ratios.append(there / here)
    print(f"median ratio: {statistics.median(ratios):.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), *map(int, sys.argv[1:]))
