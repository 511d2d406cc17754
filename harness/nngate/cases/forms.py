"""Writes a program in the form that its operators have at an ONNX opset.

A case names its arguments as the newest schema does, and gives plain values. Each becomes an
attribute or a constant input, whichever the version has, and a default is dropped where the version
knows no such argument. A version that cannot say what the case says has no form of it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nngate.cases.program import Program, Ref, Step
from nngate.errors import unknown

OLDEST_OPSET = 7  # Below it, broadcasting had other rules, and runtimes refuse the model.
_NEGATIVE_AXES = 11
_OLD_NAMES = {("Pad", 2, "constant_value"): "value"}
_OLD_VALUES = {("GridSample", 16, "linear"): "bilinear", ("GridSample", 16, "cubic"): "bicubic"}
_EMPTY_FOR_ABSENT = {("Resize", 11): ("roi", "scales")}


class NoForm(Exception):
    """The program cannot be written at this opset."""


@dataclass(frozen=True)
class Schema:
    op: str
    since: int
    deprecated: bool
    inputs: Sequence[tuple[str, str, str]]  # Name, Single, Optional or Variadic, and type variable.
    max_outputs: int
    attributes: Mapping[str, tuple[Any, bool]]  # The default, and whether it is required.
    types: Mapping[str, Sequence[str]]
    tensors: Sequence[str] = ()  # The attributes that hold a tensor.


class Schemas:
    """The operator schemas in one onnx release.

    Those of ai.onnx.ml go by the opset of the default domain that they were released with.
    """

    def __init__(self, described: Mapping[str, Any]) -> None:
        self.newest: int = described["opset"]
        self.history: dict[str, list[Schema]] = {}
        for schema in sorted((Schema(**s) for s in described["schemas"]), key=lambda s: s.since):
            self.history.setdefault(schema.op, []).append(schema)

    def at(self, op: str, opset: int) -> Schema:
        if op not in self.history:
            raise NoForm(unknown("operator", op, self.history))
        found = [schema for schema in self.history[op] if schema.since <= opset]
        if not found or found[-1].deprecated or not OLDEST_OPSET <= opset <= self.newest:
            raise NoForm(f"opset {opset} has no {op}")
        return found[-1]

    def spans(self, *ops: str) -> list[range]:
        """The ranges of opsets within which none of these operators changes."""
        changes = {max(s.since, OLDEST_OPSET) for op in ops for s in self.history.get(op, ())}
        starts = sorted(changes | {OLDEST_OPSET})
        return list(map(range, starts, [*starts[1:], self.newest + 1]))


@dataclass
class Form:
    nodes: list[dict[str, Any]] = field(default_factory=list)
    literals: list[tuple[str, str, Any]] = field(default_factory=list)  # Name, type and values.

    def constants(self) -> Iterator[dict[str, Any]]:
        for name, dtype, values in self.literals:
            yield {"name": name, "value": np.array(values, object if dtype == "string" else dtype)}


def form_at(program: Program, schemas: Schemas, opset: int) -> Form:
    form = Form()
    for step in program.steps:
        schema = schemas.at(step.op, opset)
        operands, attributes = _arguments(step, schema, schemas.history[step.op])
        # A subgraph reads what `captures` lists as outer0, outer1 and so on.
        for number, outer in enumerate(step.keywords.get("captures", ())):
            form.nodes.append(_node("Identity", [outer.name], [f"outer{number}"], {}))
        inputs = _inputs(form, program, schema, operands)
        form.nodes.append(_node(step.op, inputs, step.outputs, attributes))
    return form


def _node(op: str, inputs: list[str], outputs: list[str], attributes: Any) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "outputs": outputs, "attributes": attributes}


def _arguments(
    step: Step, schema: Schema, history: Sequence[Schema]
) -> tuple[dict[int, Any], dict[str, Any]]:
    """The operands by position, and the attributes by name."""
    version = f"{schema.op}-{schema.since}"
    slots = [name.lower() for name, _, _ in schema.inputs]
    operands = {n: operand for n, operand in enumerate(step.operands) if operand is not None}
    attributes: dict[str, Any] = {}
    for name, value in step.keywords.items():
        name = _OLD_NAMES.get((schema.op, schema.since, name), name)
        if name in ("axis", "axes") and _too_negative(value, schema):
            raise NoForm(f"{version} has no negative axes")
        if name in schema.attributes:
            if isinstance(value, Ref):
                if name not in schema.tensors:
                    raise NoForm(f"{version} takes no tensor as {name}")
                value = {"tensor": value.name}
            elif isinstance(value, str):
                value = _OLD_VALUES.get((schema.op, schema.since, value), value)
            attributes[name] = value
        elif name.lower() in slots:
            operands[slots.index(name.lower())] = value
        elif name != "captures" and not _is_default(name, value, history):
            raise NoForm(f"{version}: {unknown('argument', name, [*schema.attributes, *slots])}")
    for name in _EMPTY_FOR_ABSENT.get((schema.op, schema.since), ()):
        operands.setdefault(slots.index(name), [])
    missing = [
        *(name for name, (_, needed) in schema.attributes.items() if needed),
        *(s[0] for n, s in enumerate(schema.inputs) if s[1] == "Single" and n not in operands),
    ]
    if missing := [name for name in missing if name not in attributes]:
        raise NoForm(f"{version} needs {missing[0]}")
    variadic = schema.inputs and schema.inputs[-1][1] == "Variadic"
    if len(step.outputs) > schema.max_outputs or (
        max(operands, default=-1) >= len(slots) and not variadic
    ):
        raise NoForm(f"{version} has fewer inputs or outputs")
    return operands, attributes


def _too_negative(axes: Any, schema: Schema) -> bool:
    default = schema.attributes.get("axis", (None,))[0] or 0
    if schema.since >= _NEGATIVE_AXES or default < 0 or isinstance(axes, Ref):
        return False
    return any(axis < 0 for axis in (axes if isinstance(axes, list) else [axes]))


def _is_default(name: str, value: Any, history: Sequence[Schema]) -> bool:
    return any(s.attributes[name][0] == value for s in history if name in s.attributes)


def _inputs(form: Form, program: Program, schema: Schema, operands: dict[int, Any]) -> list[str]:
    def variable(position: int) -> str:
        return schema.inputs[min(position, len(schema.inputs) - 1)][2]

    bound: dict[str, str] = {}
    for position, operand in operands.items():
        if isinstance(operand, Ref) and operand.name in program.data:
            dtype = bound[variable(position)] = program.data[operand.name].dtype
            if dtype not in schema.types[variable(position)]:
                raise NoForm(f"{schema.op}-{schema.since} takes no {dtype}")
    names = [""] * (max(operands, default=-1) + 1)
    for position, operand in operands.items():
        if isinstance(operand, Ref):
            names[position] = operand.name
        else:
            names[position] = f"k{len(form.literals)}"
            dtype = bound.get(variable(position)) or _natural_type(operand)
            allowed = schema.types[variable(position)]
            form.literals.append(
                (names[position], allowed[0] if len(allowed) == 1 else dtype, operand)
            )
    return names


def _natural_type(values: Any) -> str:
    return {"f": "float32", "i": "int64", "b": "bool", "U": "string"}[np.asarray(values).dtype.kind]
