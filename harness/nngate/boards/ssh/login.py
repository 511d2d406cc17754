"""Logs in over an SSH transport."""

import copy
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from paramiko.agent import AgentSSH

from nngate.boards.link import Misconfigured
from nngate.boards.ssh.config import Hop

_UNREADABLE = (OSError, TypeError, ValueError, UnsupportedAlgorithm, paramiko.SSHException)
_FEWEST_TRIES = 3


def log_in(transport: paramiko.Transport, hop: Hop, password: str | None) -> None:
    """Raises Misconfigured if every way is refused, and paramiko's errors if the link fails."""
    with ExitStack() as stack:
        refused = 0
        for attempt in _attempts(transport, hop, password, stack):
            try:
                attempt()
            except paramiko.SSHException as error:
                broken = not transport.is_active() or "timeout" in str(error)
                if broken and refused < _FEWEST_TRIES:
                    raise
                if broken:  # A server hangs up after some tries.
                    break
                refused += 1
            if transport.is_authenticated():
                return
    raise Misconfigured(
        f"{hop.host} does not let {hop.user} in: "
        "see user, key and password_env, or add the key to ssh-agent"
    )


def _attempts(
    transport: paramiko.Transport, hop: Hop, password: str | None, stack: ExitStack
) -> Iterator[Callable[[], object]]:
    """A server allows few tries, so what the settings name comes before the agent's other keys."""
    yield partial(transport.auth_none, hop.user)
    held = _in_the_agent(hop.agent, stack)
    named = [key for file in hop.keys for key in _forms_of(file, hop, held, password)]
    by_password = [partial(transport.auth_password, hop.user, password)] if password else []
    others = [] if hop.only_these_keys else [key for key in held if key not in named]
    yield from by_password
    yield from (partial(transport.auth_publickey, hop.user, key) for key in (*named, *others))


def _forms_of(
    file: Path, hop: Hop, held: list[paramiko.PKey], password: str | None
) -> Iterator[paramiko.PKey]:
    """The key in the file, with each certificate and then alone. The agent may have to sign."""
    for passphrase in (None, password.encode()) if password else (None,):
        with suppress(*_UNREADABLE):
            key = paramiko.PKey.from_path(file, passphrase)  # type: ignore[arg-type]
            yield from _certified(key, hop.certificates)
            yield key
            return
    with suppress(OSError):
        public = (file if file.suffix == ".pub" else Path(f"{file}.pub")).read_text().split()
        yield from (key for key in held if key.get_base64() in public)


def _certified(key: paramiko.PKey, certificates: tuple[Path, ...]) -> Iterator[paramiko.PKey]:
    for file in certificates:
        with suppress(*_UNREADABLE):
            certified = copy.copy(key)
            certified.load_certificate(str(file))
            yield certified


def _in_the_agent(path: str, stack: ExitStack) -> list[paramiko.PKey]:
    """paramiko's own Agent knows only SSH_AUTH_SOCK, and not IdentityAgent."""
    agent, door = AgentSSH(), stack.enter_context(socket.socket(socket.AF_UNIX))
    with suppress(OSError, paramiko.SSHException):
        door.connect(path)
        agent._connect(door)  # type: ignore[attr-defined]
    return list(agent.get_keys())
