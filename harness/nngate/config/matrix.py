"""The combinations that each case is run in."""

from dataclasses import dataclass, fields
from itertools import product

from nngate.config import tools
from nngate.config.facts import PRECISIONS
from nngate.config.project import BUILT_IN, SETTINGS, Project
from nngate.config.request import Request
from nngate.config.settings import MatrixRow, read_settings
from nngate.config.tools import Tool
from nngate.errors import UsageError, unknown

SIM = "sim"


@dataclass(frozen=True)
class Cell:
    framework: Tool
    toolchain: Tool
    target: str
    precision: str
    opset: int | None
    batch: int | None


@dataclass(frozen=True)
class Matrix:
    cells: tuple[Cell, ...]
    left_out: tuple[str, ...]


def resolve(project: Project, request: Request) -> Matrix:
    """The project's rows, each with the axes that the request names replaced.

    Naming a toolchain asks for a run of its own, so the rows are then set aside.
    """
    for name, table in project.settings.toolchains.items():
        tools.configured(name, None, table, project)  # A fault there is reported, used or not.
    rows = project.settings.matrix or read_settings(BUILT_IN / SETTINGS).matrix
    asked = {axis.name: value for axis in fields(Cell) if (value := getattr(request, axis.name))}
    cells: list[Cell] = []
    left_out: list[str] = []
    for row in (MatrixRow(),) if request.toolchain else rows:
        for cell in _multiply(row.model_copy(update=asked), project):
            reason = _misfit(cell)
            left_out += [reason] if reason else []
            cells += [] if reason else [cell]
    if not cells:
        raise UsageError(left_out[0])
    return Matrix(tuple(dict.fromkeys(cells)), tuple(dict.fromkeys(left_out)))


def default_precision(toolchain: Tool) -> str:
    return min(toolchain.facts.precisions, key=PRECISIONS.index)


def _multiply(row: MatrixRow, project: Project) -> list[Cell]:
    for target in row.target:
        if target != SIM:
            raise UsageError(unknown("target", target, [SIM]))
    for precision in row.precision:
        if precision.lower() not in PRECISIONS:
            raise UsageError(unknown("precision", precision, PRECISIONS))
    frameworks = [tools.framework(text, project) for text in row.framework or ("onnx",)]
    toolchains = [tools.toolchain(text, project) for text in row.toolchain or ("onnxruntime",)]
    return [
        Cell(framework, toolchain, target, precision.lower(), opset, batch)
        for toolchain in toolchains
        for precision in row.precision or (default_precision(toolchain),)
        for framework, target, opset, batch in product(
            frameworks, row.target or (SIM,), row.opset or (None,), row.batch or (None,)
        )
    ]


def _misfit(cell: Cell) -> str | None:
    offered = cell.toolchain.facts.precisions
    if cell.precision not in offered:
        return f"{cell.toolchain.name} has no {cell.precision}, only {', '.join(offered)}"
    return None
