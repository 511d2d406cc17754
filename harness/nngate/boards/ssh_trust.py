"""Checks SSH host keys. An unknown key is always refused, and the error says how to trust it."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import paramiko
from paramiko.hostkeys import HostKeyEntry, InvalidHostKey

from nngate.errors import Lost


def teach(client: paramiko.SSHClient, host: str, port: int, files: Sequence[Path]) -> None:
    """Load known_hosts files into the client, and make it refuse other keys.

    Lines are parsed one by one, because paramiko rejects a whole file for one unknown line.
    """
    entries, revoked = [], []
    for file in files:
        with suppress(OSError):
            for line in map(
                " ".join, map(str.split, file.read_text(errors="replace").splitlines())
            ):
                with suppress(InvalidHostKey, ValueError, paramiko.SSHException):
                    if line.startswith("@revoked "):
                        revoked.append(HostKeyEntry.from_line(line.partition(" ")[2]))
                    elif not line.startswith(("#", "@")):
                        entries.append(HostKeyEntry.from_line(line))
    for entry in filter(None, entries):
        if entry.key and not any(each and each.key == entry.key for each in revoked):
            for name in entry.hostnames:
                client.get_host_keys().add(name, entry.key.get_name(), entry.key)

    class Refuse(paramiko.MissingHostKeyPolicy):
        def missing_host_key(self, _: object, __: str, key: paramiko.PKey) -> None:
            if any(each and each.key == key for each in revoked):
                raise Lost(f"the host key of {host} is listed as revoked: {key.fingerprint}")
            raise Lost(
                f"the host key of {host} is unknown: {key.fingerprint}. If that is the board's "
                f"own, trust it: {_scan(host, port, files[0])}"
            )

    client.set_missing_host_key_policy(Refuse())


def changed(host: str, port: int, key: paramiko.PKey, files: Sequence[Path]) -> Lost:
    name = host if port == 22 else f"[{host}]:{port}"
    forget = shlex.join(["ssh-keygen", "-R", name, "-f", str(files[0])])
    return Lost(
        f"the host key of {host} has changed, to {key.fingerprint}. If the board was flashed "
        f"again, and that is its own, trust it: {forget} && {_scan(host, port, files[0])}"
    )


def _scan(host: str, port: int, file: Path) -> str:
    return f"ssh-keyscan -p {port} {shlex.quote(host)} >> {shlex.quote(str(file))}"
