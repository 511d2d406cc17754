"""SSH through paramiko. It needs no SFTP, which dropbear lacks."""

import getpass
import logging
import os
import select
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paramiko

from nngate.boards import ssh_trust
from nngate.boards.link import CONNECT_SECONDS, GLANCE, PIECE, Broken
from nngate.config.targets import Target
from nngate.errors import Lost, one_line

_FAULTS = (OSError, EOFError, paramiko.SSHException)
_MOST_JUMPS = 8
_MOST_CHANNELS = 8  # Attempts to open a channel for one command.

# paramiko would log a traceback for each attempt to reach a board that is still booting.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


@dataclass(frozen=True)
class _Hop:
    host: str
    port: int
    user: str
    keys: list[str]
    known_hosts: list[Path]
    options: dict[str, Any]


class SshLink:
    def __init__(self, target: Target) -> None:
        table = target.table
        self._clients: list[paramiko.SSHClient] = []
        self._patience = table.patience
        password = os.environ.get(table.password_env) if table.password_env else None
        if table.password_env and password is None:
            raise Lost(f"{table.password_env}, which is to hold the password, is not set")
        if table.key and not target.located(table.key).is_file():
            raise Lost(f"its key {target.located(table.key)} does not exist")
        given = {
            "port": table.port,
            "user": table.user,
            "identityfile": table.key and [str(target.located(table.key))],
            "known_hosts": table.known_hosts and [target.located(table.known_hosts)],
            "identitiesonly": table.key and "yes",
        }
        try:
            self._transport = self._connect(_hop(table.host or "", given), password)
        except BaseException:
            self.close()
            raise

    def open(self, script: str) -> "_Channel":
        """Start a command, with retries.

        dropbear 2022.82 to 2024.85 closes a new channel if another command ends at that moment.
        """
        deadline = time.monotonic() + self._patience
        with _broken_on_faults():
            for _ in range(_MOST_CHANNELS - 1):
                try:
                    return self._start(script)
                except paramiko.SSHException:
                    if not self._transport.is_active() or time.monotonic() >= deadline:
                        raise
            return self._start(script)

    def close(self) -> None:
        while self._clients:
            self._clients.pop().close()

    def _start(self, script: str) -> "_Channel":
        channel = self._transport.open_session(timeout=self._patience)
        try:
            with _woken_after(channel, self._patience):
                # dropbear runs the command even on a closed channel, so wait for a line first.
                channel.exec_command(os.fsencode(f"read -r _ || exit\n{script}"))
            channel.settimeout(self._patience)
            channel.sendall(b"\n")
        except BaseException:
            channel.close()
            raise
        return _Channel(channel)

    def _connect(self, hop: _Hop, password: str | None, depth: int = 0) -> paramiko.Transport:
        client = paramiko.SSHClient()
        name = hop.options.get("hostkeyalias") or hop.host
        port = 22 if "hostkeyalias" in hop.options else hop.port
        ssh_trust.teach(client, name, port, hop.known_hosts)
        only = hop.options.get("identitiesonly") == "yes"
        with _broken_on_faults():
            way = self._way_to(hop, depth)
            self._clients.append(client)
            try:
                client.connect(
                    name,
                    port,
                    hop.user,
                    password,
                    key_filename=hop.keys,  # type: ignore[arg-type]
                    look_for_keys=not (only or hop.keys or password),
                    sock=way,
                    timeout=CONNECT_SECONDS,
                    banner_timeout=CONNECT_SECONDS,
                    auth_timeout=self._patience,
                )
            except paramiko.BadHostKeyException as error:
                raise ssh_trust.changed(name, port, error.key, hop.known_hosts) from None
            except paramiko.SSHException as error:
                alive = (transport := client.get_transport()) and transport.is_active()
                if not (alive and transport and transport.initial_kex_done) or "timeout" in str(
                    error
                ):
                    raise
                raise Lost(
                    f"{hop.host} does not let {hop.user} in ({one_line(error)}): "
                    "see user, key and password_env, or add the key to ssh-agent"
                ) from None
        transport = client.get_transport()
        assert transport
        return transport

    def _way_to(self, hop: _Hop, depth: int) -> Any:
        if (jumps := hop.options.get("proxyjump", "none")).lower() != "none":
            if depth > _MOST_JUMPS:
                raise Lost("ProxyJump in ~/.ssh/config goes round in a circle")
            earlier, _, last = jumps.rpartition(",")
            user, _, place = last.rpartition("@")
            host, _, port = place.partition(":")
            via = self._connect(
                _hop(host, {"user": user, "port": port, "proxyjump": earlier}), None, depth + 1
            )
            return via.open_channel(
                "direct-tcpip", (hop.host, hop.port), ("", 0), timeout=CONNECT_SECONDS
            )
        if command := hop.options.get("proxycommand"):
            return paramiko.ProxyCommand(command)
        way = socket.create_connection((hop.host, hop.port), CONNECT_SECONDS)
        way.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each call waits 40 ms.
        return way


def _hop(alias: str, given: dict[str, Any]) -> _Hop:
    """Return a host's SSH settings: from nngate.toml first, then from ~/.ssh/config."""
    folder = Path.home() / ".ssh"
    try:
        config = paramiko.SSHConfig.from_text(_with_includes(folder / "config"))
        options: dict[str, Any] = {**config.lookup(alias), **{k: v for k, v in given.items() if v}}
        port = int(options.get("port", 22))
    except (OSError, ValueError, RecursionError, paramiko.SSHException) as error:
        raise Lost(f"{folder / 'config'} cannot be used: {one_line(error)}") from error
    listed = [Path(name).expanduser() for name in options.get("userknownhostsfile", "").split()]
    return _Hop(
        options["hostname"],
        port,
        options.get("user") or getpass.getuser(),
        [key for key in options.get("identityfile", ()) if os.path.isfile(key)],
        options.get("known_hosts")
        or listed
        or [folder / "known_hosts", Path("/etc/ssh/ssh_known_hosts")],
        options,
    )


def _with_includes(path: Path) -> str:
    """Return an SSH config with its Include lines expanded, because paramiko ignores them."""
    lines = []
    for line in path.read_text(errors="replace").splitlines() if path.is_file() else ():
        word, *patterns = line.split() or [""]
        if word.lower() != "include":
            lines.append(line)
            continue
        for pattern in patterns:
            whole = Path.home() / ".ssh" / Path(pattern.strip('"')).expanduser()
            lines += map(_with_includes, sorted(Path(whole.anchor).glob(str(whole)[1:])))
    return "\n".join(lines)


@contextmanager
def _broken_on_faults() -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise Broken(one_line(error) or "the connection was closed") from error


@contextmanager
def _woken_after(channel: paramiko.Channel, seconds: float) -> Iterator[None]:
    """Wake a waiting request after `seconds`.

    paramiko waits for the answer without a timeout, even if the channel has just closed.
    """
    timer = threading.Timer(seconds, channel.event.set)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


class _Channel:
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel
        channel.settimeout(GLANCE)
        self._poll = select.poll()
        self._poll.register(channel.fileno(), select.POLLIN)

    def send(self, data: memoryview) -> int:
        with _broken_on_faults(), suppress(TimeoutError):
            return self._channel.send(bytes(data[:PIECE]))
        return 0

    def end_input(self) -> None:
        with _broken_on_faults():
            self._channel.shutdown_write()

    def read(self, seconds: float) -> tuple[bytes, bytes] | None:
        channel = self._channel
        if not (channel.recv_ready() or channel.recv_stderr_ready()):
            # Wait for the command's exit, which could close the next channel.
            if channel.eof_received:
                channel.status_event.wait(seconds)
            else:
                self._poll.poll(1000 * seconds)
        # Check before reading, so that no data is missed.
        ended = channel.closed or (channel.eof_received and channel.exit_status_ready())
        with _broken_on_faults():
            out = channel.recv(1 << 20) if channel.recv_ready() else b""
            err = channel.recv_stderr(1 << 20) if channel.recv_stderr_ready() else b""
        return None if ended and not (out or err) else (out, err)

    def close(self) -> None:
        with suppress(*_FAULTS):
            self._channel.close()
