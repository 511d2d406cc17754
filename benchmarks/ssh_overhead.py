"""What does a board cost, and what does a pool of them save?

    python benchmarks/ssh_overhead.py [--rounds N] [PART...]

The parts are spec, delay and pool. The boards are OpenSSH servers on loopback. What is compared
runs turn about, after one run that fills the caches and gives each side a baseline.
"""

import argparse
import asyncio
import socket
import statistics
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from kit import FAULTY, Workspace
from nngate import cache
from sshd import pool_table, serving

ROUND_TRIP = 0.02


def accept(project, words, targets):
    """With a baseline, no failure is run twice, which would slow one side."""
    project.nngate("run", *words, *(f"--target={target}" for target in targets))
    assert project.nngate("accept", "nngate-results").code == 0


def medians(project, rounds, words, targets):
    """The seconds of a run on each target, and the number of its tests."""
    times = []
    for _ in range(rounds):
        runs = [project.timed("run", *words, f"--target={target}") for target in targets]
        for run, _ in runs:
            assert run.code == 0, run.text[-2000:]
        times.append([seconds for _, seconds in runs])
    print("  " + "; ".join(", ".join(f"{x:.1f}" for x in each) for each in times))
    return list(map(statistics.median, zip(*times, strict=True))), len(runs[0][0].results)


def spec(project, rounds):
    with serving(project.root) as server:
        project.settings(server.table(project))
        accept(project, ["spec"], ["sim", "board"])
        (here, there), _ = medians(project, rounds, ["spec"], ["sim", "board"])
    print(f"spec: {here:.1f} s here, {there:.1f} s over SSH: {there / here:.2f} (aim: 2)")


@contextmanager
def delaying(port, seconds):
    """A port on loopback that passes each byte on to `port`, and back, so much later."""
    loop = asyncio.new_event_loop()

    async def carry(reader, writer):
        queue = asyncio.Queue()

        async def deliver():
            while (item := await queue.get())[1]:
                await asyncio.sleep(item[0] - loop.time())
                writer.write(item[1])
            writer.close()

        delivery = asyncio.ensure_future(deliver())
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                queue.put_nowait((loop.time() + seconds, data))
        queue.put_nowait((0, b""))
        await delivery

    async def join(reader, writer):
        their_reader, their_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, their_writer), carry(their_reader, writer))

    server = loop.run_until_complete(asyncio.start_server(join, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    yield server.sockets[0].getsockname()[1]
    loop.call_soon_threadsafe(server.close)


def round_trip(seconds):
    """The mean time of one byte there and back. The relay's sleeps last longer than asked."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        with delaying(server.getsockname()[1], seconds) as port:
            near, far = socket.create_connection(("127.0.0.1", port)), server.accept()[0]
        with near, far:
            began = time.perf_counter()
            for sender, reader in [(near, far), (far, near)] * 200:
                sender.sendall(b"x")
                reader.recv(1)
            return (time.perf_counter() - began) / 200


def delay(project, rounds):
    """Both links go through a relay, so that only the delay differs."""
    with serving(project.root) as server, ExitStack() as stack:
        known, tables = project.root / "known_hosts", []
        line = known.read_text()
        for name, seconds in (("near", 0), ("far", ROUND_TRIP / 2)):
            port = stack.enter_context(delaying(server.port, seconds))
            known.write_text(known.read_text() + line.replace(f":{server.port} ", f":{port} "))
            tables.append(server.table(project, name, port=port))
        project.settings(*tables)
        words = ["--case=spec/test_[c-r]*"]
        accept(project, words, ["near", "far"])
        (near, far), tests = medians(project, rounds, words, ["near", "far"])
    added = round_trip(ROUND_TRIP / 2) - round_trip(0)
    trips = (far - near) / tests / added
    print(f"{tests} tests: {near:.1f} s, and {far:.1f} s with a delay of {1000 * added:.1f} ms")
    print(f"{trips:.2f} round trips each (aim: 1)")


def pool(project, rounds):
    """Each test sleeps for two seconds."""
    with ExitStack() as stack:
        names, tables = [f"board{n}" for n in range(8)], []
        for name in names:
            (folder := project.root / f"sshd-{name}").mkdir()
            tables.append(stack.enter_context(serving(folder)).table(project, name))
        pools = [pool_table(*names[:n]).replace("rack", f"rack{n}") for n in (1, 2, 8)]
        project.settings(FAULTY, *tables, *pools)
        words = ["--case=spec/test_reduce_*", "--toolchain=faulty"]
        accept(project, words, racks := ["rack1", "rack2", "rack8"])
        sleeping = """env.FAULTS = '{"*": "sleep=2"}'\n"""
        project.settings(FAULTY, *(table + sleeping for table in tables), *pools)
        (one, two, eight), tests = medians(project, rounds, words, racks)
    print(f"{tests} tests on one member: {one:.0f} s")
    print(f"two: {two / one:.2f} (aim: 0.6); eight: {eight / one:.2f} (aim: 0.2)")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (spec, delay, pool)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Workspace(Path(scratch), cache.root()), arguments.rounds)
