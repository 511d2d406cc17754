"""The quantiser's settings, in a vendor's own terms, and the scheme that a user states."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field, StrictBool, StringConstraints, TypeAdapter, ValidationError

from nngate.config.facts import Lower, Pattern, one_of
from nngate.config.schema import OneOrMore, Table, complaint
from nngate.errors import UsageError, unknown
from nngate.worker.scheme import Scheme

QUANTISER = "quantiser"  # The option's name.

_Name = Annotated[str, StringConstraints(min_length=1)]
_Number = Annotated[float, Field(strict=True, allow_inf_nan=False)]
_Percent = Annotated[_Number, Field(gt=50, le=100)]
_Fraction = Annotated[_Number, Field(ge=0, le=1)]
_Bits = Annotated[int, Field(strict=True, ge=2, le=16)]
# The kinds of value that `quantiser` in an adapter's FACTS can name.
_KINDS: dict[str, Any] = {
    "bool": StrictBool,
    "number": _Number,
    "fraction": _Fraction,
    "percent": _Percent,
    "names": OneOrMore[_Name],
    "patterns": OneOrMore[Pattern],
}
_ACTIVATIONS = ("asymmetric", "symmetric", "symmetric-or-unsigned")
_CALIBRATIONS = ("minmax", "mean", "percentile")


class SchemeTable(Table):
    """Some or all fields of a `Scheme`, from nngate.toml or from an adapter."""

    activations: Annotated[str, Lower, one_of("value", lambda: _ACTIVATIONS)] | None = None
    activation_bits: _Bits | None = None
    weight_bits: _Bits | None = None
    per_channel: StrictBool | None = None
    calibration: Annotated[str, Lower, one_of("value", lambda: _CALIBRATIONS)] | None = None
    percentile: _Percent | None = None
    only_products: StrictBool | None = None
    float_nodes: OneOrMore[Pattern] | None = None
    float_ops: OneOrMore[_Name] | None = None
    approximate: StrictBool | None = None
    first_weight_bits: _Bits | None = None
    smoothing: _Fraction | None = None

    def over(self, scheme: Scheme | None) -> Scheme:
        """A copy of `scheme`, or of the default one, with the fields that this table gives."""
        return replace(scheme or Scheme(), **self.model_dump(exclude_none=True))


def checked(given: Any, keys: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Return the settings as the vendor spells them. `keys` is `quantiser` in the FACTS."""

    def table(given: Any, known: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        here = f"{where}.{prefix}".rstrip(".")
        if not isinstance(given, dict):
            raise UsageError(f"{here} must be a table")
        found = {}
        for key, value in given.items():
            if key not in known:
                raise UsageError(f"{here}: {_unknown_key(key, known, keys)}")
            if isinstance(known[key], dict):
                found[key] = table(value, known[key], f"{prefix}{key}.")
            else:
                found[key] = _value(value, known[key], f"{here}.{key}")
        return {key: value for key, value in found.items() if value not in ({}, ())}

    return table(given, keys, "")


def _unknown_key(key: str, known: Mapping[str, Any], every: Mapping[str, Any]) -> str:
    paths = [path for path in _paths(every) if path.rpartition(".")[2].lower() == key.lower()]
    if paths and key.lower() not in map(str.lower, known):
        return f"{key} belongs elsewhere: write {QUANTISER}.{paths[0]}"
    return unknown("key", key, known)


def _paths(keys: Mapping[str, Any]) -> Iterator[str]:
    for key, kind in keys.items():
        yield key
        if isinstance(kind, dict):
            yield from (f"{key}.{path}" for path in _paths(kind))


def _value(given: Any, kind: Any, where: str) -> Any:
    if isinstance(kind, list):
        spelt = {str(choice).lower(): choice for choice in kind}
        if str(given).lower() not in spelt:
            raise UsageError(f"{where}: {unknown('value', str(given), map(str, kind))}")
        return spelt[str(given).lower()]
    if str(kind) not in _KINDS:
        raise UsageError(f"{where}: its adapter has an {unknown('kind', str(kind), _KINDS)}")
    try:
        return TypeAdapter(_KINDS[kind]).validate_python(given)
    except ValidationError as error:
        raise UsageError(f"{where}: {complaint(error)}") from error
