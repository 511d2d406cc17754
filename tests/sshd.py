"""OpenSSH's own server on loopback, so that this machine is the board."""

import getpass
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from kit import wait_until

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")


def new_key(path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return path.with_suffix(".pub").read_text()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@dataclass
class Server:
    folder: Path
    port: int
    pid: int

    def pull_the_plug(self):
        """Kill the server, with its connections and all that they have started."""
        server = psutil.Process(self.pid)
        for process in [server, *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()

    def table(self, project, name="board", **keys):
        """A target. A key that is given as None is left out."""
        usual = {
            "kind": "ssh",
            "host": "127.0.0.1",
            "port": self.port,
            "user": getpass.getuser(),
            "key": str(self.folder / "client"),
            "known_hosts": str(self.folder / "known_hosts"),
            "python": sys.executable,
            "folder": str(project.root / ("there" if name == "board" else name)),
        }
        lines = [f"{k} = {json.dumps(v)}" for k, v in (usual | keys).items() if v is not None]
        return "\n".join([f"[targets.{name}]", *lines, ""])


def pool_table(*members):
    return f"[targets.rack]\nkind = 'pool'\nmembers = {json.dumps(members)}\n"


@contextmanager
def serving(folder, wrapper="", settings=""):
    """It has no SFTP. `wrapper` is shell text that ends in an `exec` of each command."""
    # The variable holds nngate's token, so the lease guard would kill the command's shell too.
    command = 'env -u SSH_ORIGINAL_COMMAND sh -c "$SSH_ORIGINAL_COMMAND"'
    forced = f"ForceCommand {wrapper} {command}\n" * bool(wrapper)
    port = free_port()
    (folder / "authorized").write_text(new_key(folder / "client"))
    (folder / "known_hosts").write_text(f"[127.0.0.1]:{port} {new_key(folder / 'host')}")
    (folder / "config").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/authorized\nUsePAM yes\nPasswordAuthentication no\n"
        f"KbdInteractiveAuthentication no\n{forced}{settings}"
    )
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)

    def answers():
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    with subprocess.Popen([SSHD, "-D", "-f", folder / "config", "-E", folder / "log"]) as server:
        try:
            wait_until(answers, 30)
            yield Server(folder, port, server.pid)
        finally:
            server.terminate()


@contextmanager
def serving_with_mounts(folder, mounts):
    """A server whose commands see what the shell text `mounts` has mounted. No one else does."""
    holding = ["unshare", "-rm", "sh", "-c", f"{mounts} && echo mounted && cat"]
    with subprocess.Popen(holding, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("no user namespaces")
        entering = f"exec nsenter -t {holder.pid} -U -m --preserve-credentials"
        with serving(folder, entering) as server:
            yield server, Path(f"/proc/{holder.pid}/root")
