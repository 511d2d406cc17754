"""The base of everything that is validated from a user's file."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from nngate.errors import UsageError, one_line, unknown

_T = TypeVar("_T")

OneOrMore = Annotated[
    tuple[_T, ...],
    BeforeValidator(lambda given: given if isinstance(given, list | tuple) else [given]),
]
# So that `[name]` does for a single `[[name]]`.
Tables = Annotated[
    tuple[_T, ...], BeforeValidator(lambda given: [given] if isinstance(given, dict) else given)
]


def _argument_list(given: Any) -> Any:
    if isinstance(given, str):
        raise ValueError('a command is a list of arguments, such as ["tool", "{model}"]')
    return given


Command = Annotated[tuple[str, ...], BeforeValidator(_argument_list)]


def parsed(parse: Callable[[str], Any], bare: bool = False) -> BeforeValidator:
    """A validator for a quantity with a unit. With `bare`, it accepts a plain number too."""

    def validate(given: Any) -> Any:
        try:
            return given if bare and not isinstance(given, str) else parse(str(given))
        except UsageError as error:
            raise ValueError(str(error)) from error

    return BeforeValidator(validate)


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", str(key), cls.model_fields))
        return given

    @classmethod
    def read(cls, given: object, source: Path) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise UsageError(f"{source}: {complaint(error)}") from error


def complaint(error: ValidationError) -> str:
    """The first fault as one line: where it is, then what it is."""
    first = error.errors()[0]
    where = "".join(f"[{p + 1}]" if isinstance(p, int) else f".{p}" for p in first["loc"])
    what = first["msg"].removeprefix("Value error, ")
    return one_line(f"{where.lstrip('.')}: {what}" if where else what)
