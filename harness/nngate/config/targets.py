"""A board, as nngate.toml describes it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PositiveInt, model_validator

from nngate.config.facts import Lower
from nngate.config.schema import Command, OneOrMore, Table, parsed
from nngate.units import parse_size

SIM = "sim"
_LOGIN, _WIRING = {"user", "key", "known_hosts", "password_env"}, {"reset", "console", "baud"}
_OWN_KEYS = {
    "ssh": {"host", "port", *_LOGIN, *_WIRING},
    "adb": {"serial", "port", *_WIRING},
    "emulated": {"link", "install", "memory"},
    "labgrid": {"coordinator", "place", "tags", *_LOGIN, *_WIRING},
    "pool": {"members"},
}
_OF_A_POOL = {"kind", "members", "lease_wait"}  # Its members have all the other keys.


def _plain(word: str) -> str:
    if not word or word.startswith("-") or not word.isprintable():
        raise ValueError(f"{word!r} is no name")
    return word


_Size = Annotated[int, parsed(parse_size, bare=True), Field(gt=0)]
_Seconds = Annotated[float, Field(gt=0, allow_inf_nan=False)]
_Name = Annotated[str, AfterValidator(_plain)]


class TargetTable(Table):
    """One `[targets.NAME]` table. docs/boards.md describes the keys."""

    kind: Annotated[Literal["ssh", "adb", "emulated", "labgrid", "pool"], Lower]
    host: _Name | None = None
    port: Annotated[int, Field(gt=0, lt=65536)] | None = None
    user: _Name | None = None
    key: str | None = None
    known_hosts: str | None = None
    password_env: _Name | None = None
    serial: _Name | None = None
    link: Annotated[Literal["ssh", "adb"], Lower] = "ssh"
    install: OneOrMore[str] = ()
    memory: _Size = 1 << 30
    members: OneOrMore[Annotated[str, Lower]] = ()
    coordinator: _Name | None = None
    place: _Name | None = None
    tags: dict[str, str | int] = Field(default_factory=dict)
    python: _Name = "python3"
    folder: str = ""
    env: dict[str, str | int] = Field(default_factory=dict)
    space: _Size = 1 << 30
    reset: Command = ()
    console: str | None = None
    baud: PositiveInt = 115200
    patience: _Seconds = 30
    boot_timeout: _Seconds = 120
    lease_wait: Annotated[float, Field(ge=0)] = 600
    soak: _Seconds = 60

    @model_validator(mode="before")
    @classmethod
    def _holds_no_secret(cls, given: Any) -> Any:
        if isinstance(given, dict) and "password" in given:
            raise ValueError('a password goes in the environment: password_env = "BOARD_PASSWORD"')
        return given

    @model_validator(mode="after")
    def _keys_fit_the_kind(self) -> Self:
        foreign = set().union(*_OWN_KEYS.values()) - _OWN_KEYS[self.kind]
        if stray := sorted(self.model_fields_set & foreign):
            raise ValueError(f'{stray[0]} does not go with kind = "{self.kind}"')
        if self.kind == "pool" and (stray := sorted(self.model_fields_set - _OF_A_POOL)):
            raise ValueError(f"{stray[0]} goes in the table of each member, and not of the pool")
        if self.kind == "labgrid" and bool(self.place) == bool(self.tags):
            raise ValueError('kind = "labgrid" needs place or tags, and not both')
        needed = {"ssh": "host", "adb": "serial", "pool": "members"}.get(self.kind)
        if needed and not getattr(self, needed):
            raise ValueError(f'kind = "{self.kind}" needs {needed}')
        return self


BUILT_IN: dict[str, dict[str, Any]] = {
    "emulated": {"kind": "emulated"},
    "emulated-adb": {"kind": "emulated", "link": "adb"},
}


@dataclass(frozen=True)
class Target:
    name: str
    table: TargetTable = field(compare=False)
    root: Path = field(compare=False)
    members: tuple["Target", ...] = field(default=(), compare=False)  # Of a pool.
    pool: str = ""  # The pool that it is used as a member of. Results go by that name.
    password: str | None = field(default=None, compare=False, repr=False)  # As labgrid tells it.

    def located(self, path: str) -> Path:
        """A path on the host, which is relative to nngate.toml."""
        return self.root / Path(path).expanduser()
