"""The functions that fixture files call to declare cases."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

from packaging.requirements import Requirement
from packaging.version import Version

from nngate.cases.case import (
    RUNGS,
    SWEPT,
    Case,
    FileCase,
    ModelCase,
    NodeCases,
    Omission,
    OpCase,
    Rung,
    SweptCase,
)
from nngate.cases.expression import Computed, Operator
from nngate.cases.images import Preprocessing
from nngate.cases.measure import Measure
from nngate.cases.network.graph import Graph
from nngate.cases.network.pretrained import Pretrained
from nngate.cases.program import Program
from nngate.config.facts import PRECISIONS
from nngate.config.request import TIERS
from nngate.config.tolerance import Tolerance
from nngate.errors import unknown
from nngate.formats.model_file import identify
from nngate.formats.registry import FRAMEWORKS

_Writer = TypeVar("_Writer", bound=Callable[[Graph], None])
collected: ContextVar[list[Case] | None] = ContextVar("declared", default=None)
_PART = r"\w[\w.+-]*"


def model(
    name: str,
    *,
    suite: str = "models",
    tier: str = "smoke",
    tolerances: Sequence[Tolerance] = (),
    invalid_in: Sequence[str] = (),
    frameworks: Sequence[str] = FRAMEWORKS,
    down_to: str = "int8",
    weights: Pretrained | None = None,
) -> Callable[[_Writer], _Writer]:
    """Declare the case `suite/name`, whose layers the decorated function adds to a Graph.

    `invalid_in` lists the framework versions that are known not to build it: `tensorflow<1.14`.
    `down_to` is the coarsest precision in which it means something.
    """
    frameworks = [frameworks] if isinstance(frameworks, str) else frameworks
    for framework in set(frameworks) - set(FRAMEWORKS):
        raise ValueError(unknown("framework", framework, FRAMEWORKS))

    def declare(write: _Writer) -> _Writer:
        add_case(
            ModelCase(
                id=f"{suite}/{name}",
                suite=suite,
                tier=tier,
                tolerances=(*tolerances,),
                invalid_in=_requirements(invalid_in),
                write=write,
                frameworks=tuple(frameworks),
                precisions=_precisions(down_to),
                pretrained=weights,
            )
        )
        return write

    return declare


def model_file(
    name: str,
    path: str | Path,
    *,
    suite: str = "models",
    tier: str = "smoke",
    tolerances: Sequence[Tolerance] = (),
    inputs: str | Path | None = None,
    expected: str | Path | None = None,
    calibration: str | Path | None = None,
    shapes: Sequence[str] = (),
    input_names: Sequence[str] = (),
    output_names: Sequence[str] = (),
    mean: Sequence[float] = (),
    scale: Sequence[float] = (),
    samples: int = 0,
    ranges: Sequence[str] = (),
    states: Sequence[str] = (),
    steps: int = 0,
    measures: Sequence[str] = (),
    measure_outputs: Sequence[str] = (),
    letterbox: bool | None = None,
    trust: bool = False,
) -> None:
    """Declare a model file as `suite/name`, with the options of `nngate check`.

    Paths are relative to the file that calls this.
    """
    home = Path(sys._getframe(1).f_code.co_filename).parent
    data = {"inputs": inputs, "expected": expected}
    lists = {"shapes": shapes, "input_names": input_names, "output_names": output_names}
    lists |= {"ranges": ranges, "states": states, "measure_outputs": measure_outputs}
    measures = [measures] if isinstance(measures, str) else measures
    if not all(isinstance(count, int) and count >= 0 for count in (samples, steps)):
        raise ValueError("samples and steps are whole numbers")
    given: dict[str, Any] = {key: home / value for key, value in data.items() if value}
    given |= {
        key: (value,) if isinstance(value, str) else tuple(value) for key, value in lists.items()
    }
    add_case(
        FileCase(
            id=f"{suite}/{name}",
            suite=suite,
            tier=tier,
            tolerances=(*tolerances,),
            file=identify(home / path),
            preprocessing=Preprocessing(tuple(mean), tuple(scale)),
            calibration=(home / calibration,) if calibration else (),
            samples=samples,
            steps=steps,
            measures=tuple(Measure.parse(text, home) for text in measures),
            letterbox=letterbox,
            trusted=trust,
            **given,
        )
    )


def op(
    operator: str | Operator, name: str, /, *operands: Any, swept: bool = False, **keywords: Any
) -> None:
    """Declare the case `ops/OPERATOR/name`: one operator, at each of its versions.

    A string names one of ONNX's. The keywords are the operator's attributes and inputs, and those
    of `pattern`. If one of ONNX's is `swept`, the full tier has its variations too.
    """
    operator = Operator("onnx", operator) if isinstance(operator, str) else operator
    options = {key: keywords.pop(key) for key in _OPTIONS if key in keywords}
    results = operator(*operands, **keywords)
    case = _op_case(
        f"{operator}/{name}", [results], str(operator), **{**_OPTIONS, "suite": "ops", **options}
    )
    if swept and not case.has_opsets:
        raise ValueError("only an operator of ONNX can be swept")
    if swept:
        add_case(SweptCase(id=case.id + SWEPT, suite=case.suite, tier="full", source=case))


def pattern(
    name: str,
    *results: Any,
    suite: str = "patterns",
    tier: str = "smoke",
    since: int | str = "",
    until: int | str = "",
    down_to: str = "fp16",
    tolerances: Sequence[Tolerance] = (),
    invalid_in: Sequence[str] = (),
) -> None:
    """Declare the case `suite/name`, whose outputs are `results`.

    `since` and `until` bound the opsets, or the TensorFlow releases, that it is for. `down_to` is
    the coarsest precision in which it means something, if its data can be held there.
    """
    _op_case(name, results, "", suite, tier, since, until, down_to, tolerances, invalid_in)


_OPTIONS = pattern.__kwdefaults__ or {}


def _op_case(
    name: str,
    results: Sequence[Any],
    operator: str,
    suite: str,
    tier: str,
    since: int | str,
    until: int | str,
    down_to: str,
    tolerances: Sequence[Tolerance],
    invalid_in: Sequence[str],
) -> OpCase:
    flat = [x for each in results for x in (each if isinstance(each, list | tuple) else [each])]
    if not flat or not all(isinstance(each, Computed) for each in flat):
        raise ValueError("the outputs of a case are what operators return, and it needs one")
    program = Program.of(flat)
    case = OpCase(
        id=f"{suite}/{name}",
        suite=suite,
        tier=tier,
        precisions=_precisions(down_to, *(data.down_to for data in program.data.values())),
        tolerances=(*tolerances,),
        invalid_in=_requirements(invalid_in),
        frameworks=(program.framework,),
        program=program,
        operator=operator,
        since=str(since and Version(str(since))),
        until=str(until and Version(str(until))),
    )
    add_case(case)
    return case


def bringup(
    *,
    suite: str = "bringup",
    one_op: Sequence[str],
    op_families: Sequence[str],
    models: Sequence[str],
    repeated: str,
) -> None:
    """Declare a board's bring-up steps, with the ids of the cases that the later steps run."""
    cases = {"one-op": one_op, "op-families": op_families, "models": models}
    ids = {step: (each,) if isinstance(each, str) else tuple(each) for step, each in cases.items()}
    ladder = Rung(
        id="", suite=suite, step="", cases={**ids, "repeatable": (repeated,), "soak": (repeated,)}
    )
    for step in RUNGS:
        add_case(ladder.at_step(step))


def leave_out(case: str, reason: str) -> None:
    """Say why there is no such case. An operator's version is `ops/OPERATOR/version-N`."""
    add_case(Omission(id=case, suite=case.partition("/")[0], reason=reason))


def _precisions(*limits: str) -> tuple[str, ...]:
    for limit in set(limits) - set(PRECISIONS):
        raise ValueError(unknown("precision", limit, PRECISIONS))
    return PRECISIONS[: min(map(PRECISIONS.index, limits)) + 1]


def _requirements(given: Sequence[str]) -> tuple[Requirement, ...]:
    return tuple(map(Requirement, [given] if isinstance(given, str) else given))


def node_cases(
    *,
    suite: str = "spec",
    tolerances: Sequence[Tolerance] = (),
    beyond_fp16: Iterable[str] = (),
    int8_ops: Iterable[str] = (),
) -> None:
    """Declare all the node cases of whichever onnx version is the framework.

    Those whose names match a glob in `beyond_fp16` are run in fp32 alone. In int8 only those are
    run that hold nothing but `int8_ops`, on float32 data.
    """
    add_case(
        NodeCases(
            id=f"{suite}/all",
            suite=suite,
            tolerances=(*tolerances,),
            beyond_fp16=tuple(beyond_fp16),
            int8_ops=frozenset(int8_ops),
        )
    )


def add_case(case: Case) -> None:
    """Declare a case of any kind, while its fixture file is being loaded."""
    if not re.fullmatch(rf"{_PART}(/{_PART})+", case.id) or "/" in case.suite:
        raise ValueError(f"the id {case.id!r} may hold only letters, digits and _ . + - between /")
    if case.tier not in TIERS:
        raise ValueError(unknown("tier", case.tier, TIERS))
    if (declared := collected.get()) is not None:
        declared.append(case)
