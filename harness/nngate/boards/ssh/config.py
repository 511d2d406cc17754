"""A host's SSH settings, as `ssh -G` gives them."""

import hashlib
import os
import pwd
import re
import socket
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nngate.boards.link import Misconfigured
from nngate.errors import one_line


@dataclass(frozen=True)
class Hop:
    """One host on the way to a board."""

    host: str
    port: int
    user: str
    known_as: str  # Its name in known_hosts.
    known_hosts: tuple[Path, ...]
    keys: tuple[Path, ...]
    certificates: tuple[Path, ...]
    only_these_keys: bool
    agent: str  # The path of its socket. Empty for none.
    jumps: str
    command: str


@cache
def hop(destination: str, *flags: str) -> Hop:
    """Raises Misconfigured if OpenSSH refuses the settings."""
    told: dict[str, list[str]] = defaultdict(list)
    for line in _ask("ssh", "-G", *_own_config(), *flags, "--", destination).splitlines():
        key, _, value = line.partition(" ")
        told[key] += [value] * (value != "none" or key == "identityagent")
    host, port, user = (told[key][0] for key in ("hostname", "port", "user"))
    alias, here = "".join(told["hostkeyalias"]), socket.gethostname()
    tokens = {
        "%": "%",
        "h": host,
        "p": port,
        "r": user,
        "k": alias or host,
        "d": str(Path.home()),
        "l": here,
        "L": here.partition(".")[0],
        "i": str(os.getuid()),
        "n": told["host"][0] if told["host"] else destination,
        "u": pwd.getpwuid(os.getuid()).pw_name,
        "C": hashlib.sha1(f"{here}{host}{port}{user}".encode()).hexdigest(),
    }

    def filled(text: str) -> str:
        """OpenSSH prints some values before it has filled in their tokens."""
        return re.sub("%(.)", lambda match: tokens.get(match[1], match[0]), text)

    def paths(values: list[str]) -> tuple[Path, ...]:
        return tuple(Path(os.path.expandvars(os.path.expanduser(filled(x)))) for x in values)

    lists = [*told["userknownhostsfile"], *told["globalknownhostsfile"]]
    agent = "".join(told["identityagent"]) or "SSH_AUTH_SOCK"
    from_variable = os.environ.get(agent.removeprefix("$"), "")
    return Hop(
        host=host,
        port=int(port),
        user=user,
        known_as=alias or (host if port == "22" else f"[{host}]:{port}"),
        known_hosts=paths([x for each in lists for x in _split(each)]),
        keys=paths(told["identityfile"]),
        certificates=paths(told["certificatefile"]),
        only_these_keys=told["identitiesonly"] == ["yes"],
        agent=str(paths([agent])[0]) if "/" in agent else from_variable,
        jumps="".join(told["proxyjump"]),
        command=filled("".join(told["proxycommand"])),
    )


def known_lines(name: str, file: Path) -> list[list[str]]:
    """The words of the lines in a known_hosts file that apply to the host."""
    listed = _ask("ssh-keygen", "-F", name, "-f", str(file), may_fail=True)
    return [line.split() for line in listed.splitlines() if line.strip()[:1] not in ("", "#")]


def _split(files: str) -> list[str]:
    """OpenSSH prints these paths with spaces between them, and does not quote those within."""
    return re.split(r" (?=[/~])", files) if files.startswith(("/", "~")) else files.split()


def _own_config() -> list[str]:
    """OpenSSH looks in the account's home folder, and a CI job often sets another in HOME."""
    if Path.home() == Path(pwd.getpwuid(os.getuid()).pw_dir):
        return []
    file = Path.home() / ".ssh/config"
    return ["-F", str(file if file.exists() else os.devnull)]


def _ask(*command: str, may_fail: bool = False) -> str:
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    except FileNotFoundError as error:
        raise Misconfigured(f"{command[0]} is missing: it is in openssh-client") from error
    if done.returncode and not may_fail:
        raise Misconfigured(f"ssh refuses its settings: {one_line(os.fsdecode(done.stderr))}")
    return os.fsdecode(done.stdout)
