"""labgrid's own coordinator and exporter on loopback, and a power switch for its driver `rest`."""

import http.server
import json
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

from kit import wait_until
from sshd import free_port


class Lab:
    def __init__(self, folder):
        self.folder, self.address = folder, f"127.0.0.1:{free_port()}"

    def client(self, *words, check=True, user="tester"):
        program = [sys.executable, "-m", "labgrid.remote.client", "-x", self.address, *words]
        env = {"LG_USERNAME": user, "LG_HOSTNAME": "desk", "PATH": "/usr/bin"}
        return subprocess.run(program, env=env, capture_output=True, text=True, check=check).stdout

    def is_free(self):
        held = self.client("who").splitlines()[1:]
        return not (held or self.client("reservations"))

    def table(self, **keys):
        lines = (f"{k} = {json.dumps(v)}" for k, v in {"coordinator": self.address, **keys}.items())
        return "\n".join(["[targets.farm]", "kind = 'labgrid'", *lines, ""])


@contextmanager
def running(command, folder):
    with open(folder / "log", "ab") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def lab_with(folder, resources):
    """It has one place, `rock5-a`, with the tag board=rock5."""
    lab = Lab(folder)
    (folder / "exports.yaml").write_text(json.dumps({"bench": resources}, indent=1))
    module = [sys.executable, "-m"]
    with ExitStack() as stack:
        coordinator = [*module, "labgrid.remote.coordinator", "-l", lab.address]
        stack.enter_context(running(coordinator, folder))
        wait_until(lambda: "Coordinator ready" in (folder / "log").read_text())
        names = ["-c", lab.address, "-n", "rack", "--hostname", "127.0.0.1", "exports.yaml"]
        stack.enter_context(running([*module, "labgrid.remote.exporter", *names], folder))
        for words in (["create"], ["add-match", "rack/bench/*"], ["set-tags", "board=rock5"]):
            lab.client("-p", "rock5-a", *words)
        wait_until(lambda: lab.client("resources").count("rack/bench") == len(resources))
        yield lab


@contextmanager
def power_switch(switch):
    """Gives its resource, and the list of its changes. `switch` is called with each new state."""
    changes = []

    class Relay(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"1" if changes and changes[-1] else b"0")

        def do_PUT(self):
            changes.append(self.rfile.read(1) == b"1")
            switch(changes[-1])
            self.do_GET()

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}/relay/{{index}}"
            yield {"model": "rest", "host": url, "index": 1}, changes
        finally:
            server.shutdown()
