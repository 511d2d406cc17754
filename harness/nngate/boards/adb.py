"""A link through the ADB server.

It needs shell protocol 2 (Android 7 or later), which keeps stdout and stderr separate.
"""

import re
import select
import socket
import struct
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import adbutils

from nngate.boards.link import CONNECT_SECONDS, PIECE, Broken, Misconfigured
from nngate.config.targets import Target
from nngate.errors import one_line

_HEADER = struct.Struct("<BI")
_INPUT, _OUTPUT, _ERROR, _EXIT, _END_OF_INPUT = range(5)


class AdbLink:
    def __init__(self, target: Target) -> None:
        serial, self._patience = target.table.serial or "", target.table.patience
        client = adbutils.AdbClient(port=target.table.port, socket_timeout=CONNECT_SECONDS)
        if target.table.port:  # If no server answers, adbutils starts one on the default port.
            with _broken_on_faults():
                socket.create_connection((client.host, client.port), CONNECT_SECONDS).close()
        self._device = client.device(serial)
        networked = re.fullmatch(r".+:\d+", serial)
        try:
            with _broken_on_faults():
                if networked:
                    client.connect(serial)
                features = self._device.get_features()
            if "shell_v2" in features.split(","):
                self.open(":").close()
        except Broken as error:
            if "unauthorized" in str(error):
                raise Misconfigured(
                    f"{serial} has not let this host in: allow it on its screen"
                ) from error
            if networked:  # The server would reuse a stale connection from before the reboot.
                with suppress(Broken), _broken_on_faults():
                    client.disconnect(serial)
            raise
        if "shell_v2" not in features.split(","):
            raise Misconfigured(
                f"{serial} lacks shell protocol 2, as Android before 7 and the adbd of Buildroot "
                'do: reach it with kind = "ssh"'
            )

    def open(self, script: str) -> "_Channel":
        with _broken_on_faults():
            connection = self._device.open_transport(timeout=self._patience)
            try:
                connection.send_command(f"shell,v2,raw:{script}")
                connection.check_okay()
            except BaseException:
                connection.conn.close()
                raise
        return _Channel(connection.conn)

    def close(self) -> None:
        """Do nothing: each channel has its own connection."""


@contextmanager
def _broken_on_faults() -> Iterator[None]:
    try:
        yield
    except (OSError, adbutils.AdbError, subprocess.SubprocessError) as error:
        raise Broken(f"adb: {one_line(error)}") from error


class _Channel:
    def __init__(self, connection: socket.socket) -> None:
        self._socket, self._received, self._ended = connection, bytearray(), False
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def send(self, data: memoryview) -> int:
        if not self._ready(select.POLLOUT, 0.05):
            return 0
        self._packet(_INPUT, bytes(data[:PIECE]))
        return min(len(data), PIECE)

    def end_input(self) -> None:
        self._packet(_END_OF_INPUT, b"")

    def read(self, seconds: float) -> tuple[bytes, bytes] | None:
        if self._ended:
            return None
        streams = {_OUTPUT: b"", _ERROR: b"", _EXIT: b""}
        if self._ready(select.POLLIN, seconds):
            with _broken_on_faults():
                data = self._socket.recv(1 << 20)
            self._ended = not data
            self._received += data
        while len(self._received) >= _HEADER.size:
            kind, size = _HEADER.unpack_from(self._received)
            if len(self._received) < _HEADER.size + size:
                break
            streams[kind] = streams.get(kind, b"") + self._received[_HEADER.size :][:size]
            del self._received[: _HEADER.size + size]
        self._ended = self._ended or bool(streams[_EXIT])
        return streams[_OUTPUT], streams[_ERROR]

    def close(self) -> None:
        self._socket.close()

    def _packet(self, kind: int, data: bytes) -> None:
        with _broken_on_faults():
            self._socket.sendall(_HEADER.pack(kind, len(data)) + data)

    def _ready(self, event: int, seconds: float) -> bool:
        if self._socket.fileno() < 0:
            raise Broken("the channel is closed")
        poll = select.poll()
        poll.register(self._socket, event)
        return bool(poll.poll(1000 * seconds))
