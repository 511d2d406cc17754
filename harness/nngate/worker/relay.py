"""Passes requests to a forked worker, reports its death, and forks another on demand.

The relay never touches a model, so each worker that it forks is fresh, and where the vendor's
package was imported first, a fresh worker costs a fork instead of an import.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import signal
import stat
import termios
import time
import traceback
from typing import BinaryIO, Callable, Iterator

from nngate.worker import wire
from nngate.worker.supervise import adopt_orphans, exit_code, kill_descendants

GREETING = b"\0nngate worker\0"  # Ends whatever a wrapper script printed before Python started.
RENEW = wire.encode([["renew", {}]])
# From the worker: it waits until its replies so far have left the board.
REPORT = wire.encode([["report", {}]])
_POLL_SECONDS = 0.01
_LEAVING_STEP, _LONGEST_LEAVING = 0.0001, 0.1
_PIPE_SIZE = 1 << 16

Serve = Callable[[BinaryIO, BinaryIO, BinaryIO], None]


def frames(stream: BinaryIO) -> Iterator[bytes]:
    def read(count: int) -> bytes:
        data = stream.read(count)
        if len(data) < count:
            raise EOFError
        return data

    try:
        while True:
            yield wire.read_frame(read)
    except EOFError:
        return


class _Died(Exception):
    pass


class _Child:
    """A forked worker process.

    Replies to all but a request's last call use a separate pipe, so they do not wake the relay.
    They are forwarded with the last reply, or at the next poll if that reply is slow. If it is
    `remote`, its log goes the same way, so that it takes no packets of its own and never lags.
    """

    def __init__(self, serve: Serve, private: tuple[BinaryIO, BinaryIO], remote: bool) -> None:
        self._host = private[1]
        self._log, log = os.pipe()
        self._early, early = os.pipe()
        requests, self._requests = os.pipe()
        self._replies, replies = os.pipe()
        self.code: int | None = None
        self._received, self._heard = bytearray(), bytearray()
        self._pid = os.fork()
        if self._pid == 0:
            try:
                for number in (1, 2) * remote:
                    os.dup2(log, number)
                ours = (self._requests, self._replies, self._early, self._log, log)
                for descriptor in (*ours, *(f.fileno() for f in private)):
                    os.close(descriptor)
                serve(os.fdopen(requests, "rb"), os.fdopen(replies, "wb"), os.fdopen(early, "wb"))
            except SystemExit as leaving:
                os._exit(leaving.code if isinstance(leaving.code, int) else int(bool(leaving.code)))
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)
        self._log_end = log  # Kept open, so that the pipe never reads as closed.
        for descriptor in (requests, replies, early):
            os.close(descriptor)
        for descriptor in (self._requests, self._early, self._log):
            os.set_blocking(descriptor, False)

    def ask(self, request: bytes) -> bytes:
        try:
            while True:
                self._send(request)
                request = reply = wire.read_frame(self._read)
                if reply != REPORT:
                    return reply
                self._pass_on()
                _wait_until_sent(self._host)
        finally:
            self._pass_on()

    def _send(self, request: bytes) -> None:
        rest = memoryview(request)
        while rest:
            try:
                rest = rest[os.write(self._requests, rest) :]
            except BlockingIOError:
                self._await([], [self._requests])
            except BrokenPipeError:
                self._await_death()

    def end(self) -> None:
        if self.code is None:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)
        kill_descendants()
        for descriptor in (self._requests, self._replies, self._early, self._log, self._log_end):
            os.close(descriptor)

    def _pass_on(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for chunk in iter(lambda: os.read(self._early, 1 << 16), b""):
                self._heard += chunk
        with contextlib.suppress(BlockingIOError):  # After the replies are read, so it covers them.
            self._host.write(wire.encode({"log": os.read(self._log, _PIPE_SIZE)}))
        self._host.writelines(wire.whole_frames(self._heard))

    def _read(self, count: int) -> bytes:
        while len(self._received) < count:
            self._await([self._replies], [])
            chunk = os.read(self._replies, 1 << 16)
            if not chunk:
                self._await_death()
            self._received += chunk
        data = bytes(memoryview(self._received)[:count])
        del self._received[:count]
        return data

    def _await(self, readable: list[int], writable: list[int]) -> None:
        # A closed pipe is no sure sign of death: a grandchild may hold it open.
        while not any(select.select(readable, writable, [], _POLL_SECONDS)):
            self._pass_on()
            self._host.flush()
            self._check_alive()

    def _await_death(self) -> None:
        self._pass_on()
        self._host.flush()
        while True:
            self._check_alive()
            time.sleep(0.001)

    def _check_alive(self) -> None:
        pid, status = os.waitpid(self._pid, os.WNOHANG)
        if pid:
            self.code = exit_code(status)
            raise _Died


def _wait_until_sent(host: BinaryIO) -> None:
    """Wait until the link's server has read the replies, and as long again for it to send them.

    That costs no round trip. Without it, a reboot in the next stage would be charged to this one.
    """
    host.flush()
    is_socket = stat.S_ISSOCK(os.fstat(host.fileno()).st_mode)
    question, began = termios.TIOCOUTQ if is_socket else termios.FIONREAD, time.monotonic()
    with contextlib.suppress(OSError):
        while any(fcntl.ioctl(host, question, bytes(4))):
            if time.monotonic() - began > _LONGEST_LEAVING:
                return
            time.sleep(_LEAVING_STEP)
    time.sleep(max(_LEAVING_STEP, time.monotonic() - began))


def relay(requests: BinaryIO, replies: BinaryIO, serve: Serve, remote: bool) -> None:
    adopt_orphans()
    child = None
    for request in frames(requests):
        over = True
        if request == RENEW:
            reply = wire.encode({"value": None})
        else:
            child = child or _Child(serve, (requests, replies), remote)
            try:
                reply, over = child.ask(request), False
            except _Died:
                reply = wire.encode({"died": child.code})
            except wire.WireError as error:
                reply = wire.encode({"garbled": str(error)})
        if over and child:
            child.end()
            child = None
        replies.write(reply)
        replies.flush()
