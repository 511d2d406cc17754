"""The link itself. It needs no SFTP, which dropbear lacks."""

import logging
import os
import re
import select
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import paramiko

from nngate.boards.link import CONNECT_SECONDS, GLANCE, PIECE, Broken, Misconfigured, NoWayThere
from nngate.boards.ssh import config
from nngate.boards.ssh.config import Hop
from nngate.boards.ssh.login import log_in
from nngate.boards.ssh.trust import Trust
from nngate.config.targets import Target
from nngate.errors import one_line
from nngate.processes.process import NOT_RUNNABLE

_FAULTS = (OSError, EOFError, paramiko.SSHException)
_MOST_JUMPS = 8
_PROHIBITED = 1  # SSH's code for a channel that the server does not allow.
_IS_NO_SSH = re.compile("Indecipherable protocol|Invalid SSH banner")
_UNKNOWN_NAME = re.compile("(?i)could not resolve|not known|unknown host|getaddrinfo")
_MOST_CHANNELS = 8  # Attempts to open a channel for one command.

# paramiko would log a traceback for each attempt to reach a board that is still booting.
logging.getLogger("paramiko").addHandler(logging.NullHandler())
logging.getLogger("paramiko").propagate = False


class SshLink:
    def __init__(self, target: Target, reached_before: bool) -> None:
        """A name that does not resolve is a wrong one, unless the board was `reached_before`."""
        table = target.table
        self._opened, self._patience = ExitStack(), table.patience
        self._wrong_name = Broken if reached_before else Misconfigured
        password = os.environ.get(table.password_env) if table.password_env else target.password
        if table.password_env and password is None:
            raise Misconfigured(f"{table.password_env}, which is to hold the password, is not set")
        if table.key and not target.located(table.key).is_file():
            raise Misconfigured(f"its key {target.located(table.key)} does not exist")
        given = {"-p": table.port, "-l": table.user}
        flags = (word for flag, value in given.items() if value for word in (flag, str(value)))
        hop = config.hop(table.host or "", *flags)
        if table.key:
            hop = replace(hop, keys=(target.located(table.key),), only_these_keys=True)
        if table.known_hosts:
            hop = replace(hop, known_hosts=(target.located(table.known_hosts),))
        try:
            self._transport = self._connect(hop, password)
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
        self._opened.close()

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

    def _connect(self, hop: Hop, password: str | None, depth: int = 0) -> paramiko.Transport:
        trust = Trust(hop)
        with _broken_on_faults():
            way, check_proxy = self._way_to(hop, depth)
            transport = self._opened.enter_context(paramiko.Transport(way))
            transport.banner_timeout, transport.auth_timeout = CONNECT_SECONDS, self._patience
            options = transport.get_security_options()
            options.key_types = trust.ordered(tuple(options.key_types))
            try:
                transport.start_client(timeout=2 * CONNECT_SECONDS)
                key = transport.get_remote_server_key()
            except _FAULTS as error:
                if _IS_NO_SSH.search(str(error)):
                    raise Misconfigured(f"port {hop.port} of {hop.host} is not SSH") from error
                check_proxy()
                raise
            trust.check(key)
            log_in(transport, hop, password)
        return transport

    def _way_to(self, hop: Hop, depth: int) -> tuple[Any, Callable[[], None]]:
        """A socket to the host, and a function that raises if its proxy has failed."""
        if hop.jumps:
            return self._through_jumps(hop, depth), lambda: None
        if hop.command:
            return self._through_command(hop)
        try:
            way = socket.create_connection((hop.host, hop.port), CONNECT_SECONDS)
        except (socket.gaierror, UnicodeError) as error:
            raise self._wrong_name(f"the name {hop.host} is not known: {error}") from error
        way.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each call waits 40 ms.
        return way, lambda: None

    def _through_jumps(self, hop: Hop, depth: int) -> paramiko.Channel:
        if depth > _MOST_JUMPS:
            raise Misconfigured("ProxyJump in ~/.ssh/config goes round in a circle")
        earlier, _, last = hop.jumps.rpartition(",")
        jump = config.hop(f"ssh://{last.removeprefix('ssh://')}", *("-J", earlier) * bool(earlier))
        try:
            via = self._connect(jump, None, depth + 1)
        except Broken as error:
            raise NoWayThere(f"its jump host {jump.host} does not answer: {error}") from error
        try:
            ends = (hop.host, hop.port), ("", 0)
            return via.open_channel("direct-tcpip", *ends, timeout=CONNECT_SECONDS)
        except paramiko.ChannelException as error:
            if error.code == _PROHIBITED:
                raise Misconfigured(f"{jump.host} does not pass connections on") from error
            raise

    def _through_command(self, hop: Hop) -> tuple[socket.socket, Callable[[], None]]:
        ours, theirs = socket.socketpair()
        said = self._opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        with theirs:
            ends = {"stdin": theirs.fileno(), "stdout": theirs.fileno(), "stderr": said.fileno()}
            proxy = subprocess.Popen(["sh", "-c", f"exec {hop.command}"], **ends)  # type: ignore[call-overload]
        self._opened.callback(proxy.wait)
        self._opened.callback(proxy.kill)

        def check() -> None:
            with suppress(subprocess.TimeoutExpired):
                code = proxy.wait(1)
                words = one_line(os.pread(said.fileno(), 2000, 0).decode(errors="replace"))
                unknown = self._wrong_name if _UNKNOWN_NAME.search(words) else Broken
                kind = Misconfigured if code in NOT_RUNNABLE else unknown
                raise kind(f"its ProxyCommand exited with {code}: {words}")

        return ours, check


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
