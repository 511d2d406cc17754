"""The combinations that each case is run in."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product

from nngate.config import targets, tools
from nngate.config.facts import PRECISIONS
from nngate.config.project import BUILT_IN, SETTINGS, Project
from nngate.config.request import Request
from nngate.config.settings import MatrixRow, read_settings
from nngate.config.targets import SIM, Target, TargetTable
from nngate.config.tools import Tool
from nngate.errors import UsageError, unknown
from nngate.formats.base import Format
from nngate.formats.registry import DEFAULT_FRAMEWORK, FORMATS, FRAMEWORKS


class NothingFits(UsageError):
    """Every combination that was asked for is left out."""


@dataclass(frozen=True)
class Cell:
    framework: Tool
    toolchain: Tool
    format: str  # The format in which the framework passes the model to the toolchain.
    board: Target | None  # None is this host.
    precision: str
    opset: int | None
    batch: int | None

    @property
    def target(self) -> str:
        return (self.board.pool or self.board.name) if self.board else SIM

    @property
    def board_by_board(self) -> list["Cell"]:
        """The cell or, on a pool, one for each member as a target of its own."""
        members = self.board.members if self.board else ()
        return [replace(self, board=replace(each, pool="")) for each in members] or [self]

    @property
    def default_opset(self) -> int | None:
        """The default opset of the cell's format. None if the format has no opsets."""
        return self.framework.default_opset or FORMATS[self.format].default_opset

    @property
    def environments(self) -> list[tuple[Tool, str | None]]:
        """The tools that the cell needs on this host, each with its worker's precision."""
        staged = filter(None, [self.converter, self.toolchain])
        return [(self.framework, None), *((tool, self.precision) for tool in staged)]

    @property
    def converter(self) -> Tool | None:
        return tools.converter(self.toolchain, self.framework, self.format)


@dataclass(frozen=True)
class Matrix:
    cells: tuple[Cell, ...]
    left_out: tuple[str, ...]
    smoke: Mapping[Cell, tuple[str, ...]] = field(default_factory=dict)


def resolve(project: Project, request: Request, source: Format | None = None) -> Matrix:
    """The project's rows, each with the axes that the request names replaced.

    `source` is the format of a user's file, if the matrix is for one.
    Naming a toolchain asks for a run of its own, so the rows are then set aside.
    """
    for name, table in project.settings.toolchains.items():
        tools.configured(name, None, table, project)  # A fault there is reported, used or not.
    axes = MatrixRow.model_fields.keys() - {"smoke"}
    asked = {axis: value for axis in axes if (value := getattr(request, axis))}
    cells: dict[Cell, list[MatrixRow]] = {}
    left_out: list[str] = []
    emulator = request.emulator_command
    with _naming_the_row(project):
        for row in (MatrixRow(),) if request.toolchain else _rows(project, request, source):
            for cell in _multiply(row.model_copy(update=asked), project, source):
                reason = _misfit(cell, source)
                if reason:
                    left_out.append(reason)
                else:
                    cells.setdefault(_emulated(cell, emulator), []).append(row)
    if not cells:
        raise NothingFits(left_out[0])
    smoke = {
        cell: tuple(suite for row in own for suite in row.smoke)
        for cell, own in cells.items()
        if all(row.smoke for row in own)
    }
    return Matrix(tuple(cells), tuple(dict.fromkeys(left_out)), smoke)


def _emulated(cell: Cell, emulator: tuple[str, ...]) -> Cell:
    tool = cell.toolchain
    if emulator and cell.board:
        raise UsageError(f"--emulator is for the target {SIM}, and {cell.target} is a board")
    if emulator and tool.adapter is None:
        raise UsageError(f"--emulator runs an adapter's worker, and {tool.name} is a command")
    return replace(cell, toolchain=replace(tool, emulator=emulator)) if emulator else cell


def board_named(typed: str, project: Project) -> Target | None:
    name, tables = typed.lower(), project.settings.targets
    if name in tables or name in targets.BUILT_IN:
        table = tables.get(name) or TargetTable(**targets.BUILT_IN[name])
        members = filter(None, (board_named(member, project) for member in table.members))
        return Target(name, table, project.root, tuple(replace(m, pool=name) for m in members))
    if name != SIM:
        raise UsageError(unknown("target", name, [SIM, *targets.BUILT_IN, *tables]))
    return None


def default_precision(toolchain: Tool) -> str:
    return min(toolchain.facts.precisions, key=PRECISIONS.index)


def default_framework(toolchain: Tool) -> Tool:
    """The first framework that has a format in common with the toolchain, at a fitting release."""
    pinned = dict(tools.split_label(pin.framework) for pin in toolchain.pins if pin.framework)
    every = [tools.reader(name, toolchain.root, pinned.get(name)) for name in FRAMEWORKS]
    return next((each for each in every if _format(each, toolchain, None)), every[0])


def for_built_models(cell: Cell) -> Cell | None:
    """The nearest cell whose framework can build models, which may be this one. Else None."""
    framework = (
        cell.framework if cell.framework.name in FRAMEWORKS else default_framework(cell.toolchain)
    )
    framework = _exporting(framework, cell.toolchain, None)
    format = _format(framework, cell.toolchain, None)
    return replace(cell, framework=framework, format=format) if format else None


def with_toolchain(cell: Cell, toolchain: Tool) -> Cell:
    """A copy of the cell with another toolchain, which must take the same format."""
    other = replace(cell, toolchain=toolchain.in_precision(cell.precision))
    if cell.format not in formats_taken(toolchain):
        raise UsageError(
            f"{toolchain.name} does not take {cell.format}, as {cell.toolchain.name} does"
        )
    if reason := _misfit(other, None):
        raise UsageError(reason)
    return other


@contextmanager
def _naming_the_row(project: Project) -> Iterator[None]:
    """Name the matrix row in a UsageError, if that row alone causes the same error."""
    try:
        yield
    except UsageError as error:
        for number, row in enumerate(project.settings.matrix, start=1):
            try:
                _multiply(row, project, None)
            except UsageError as own:
                if str(own) == str(error):
                    raise UsageError(f"{project.settings_file}: matrix[{number}]: {own}") from error
        raise


def _rows(project: Project, request: Request, source: Format | None) -> Sequence[MatrixRow]:
    """The matrix rows for the wanted frameworks. All rows, if none fits and there is no file."""
    rows = project.settings.matrix or read_settings(BUILT_IN / SETTINGS).matrix
    wanted = {source.framework} if source else _names(request.framework)
    fitting = [row for row in rows if not row.framework or _names(row.framework) & wanted]
    if source and not fitting:
        if notice := tools.toolchain(source.default_toolchain, project).facts.notice:
            raise NothingFits(
                f"name its toolchain, with --toolchain {source.default_toolchain} ({notice})"
            )
        return [MatrixRow(toolchain=(source.default_toolchain,))]
    return fitting if wanted and fitting else rows


def _names(labels: Sequence[str]) -> set[str]:
    return set(map(tools.framework_name, labels))


def _multiply(row: MatrixRow, project: Project, source: Format | None) -> list[Cell]:
    boards = [board_named(name, project) for name in row.target or (SIM,)]
    for precision in row.precision:
        if precision.lower() not in PRECISIONS:
            raise UsageError(unknown("precision", precision, PRECISIONS))
    frameworks = [tools.framework(text, project) for text in row.framework]
    if source:
        own = [framework for framework in frameworks if framework.name == source.reader]
        frameworks = own or [tools.reader(source.reader, project.root)]
    unnamed = (source or FORMATS[DEFAULT_FRAMEWORK]).default_toolchain
    toolchains = [tools.toolchain(text, project) for text in row.toolchain or (unnamed,)]
    # Framework by framework, since a framework's worker takes the longest to start.
    pairs = list(product(frameworks, toolchains)) or [(default_framework(t), t) for t in toolchains]
    pairs = [
        (_exporting(framework, toolchain, source), toolchain) for framework, toolchain in pairs
    ]
    return [
        Cell(
            framework,
            toolchain.in_precision(precision.lower()),
            _format(framework, toolchain, source),
            target,
            precision.lower(),
            opset,
            batch,
        )
        for framework, toolchain in pairs
        for precision in row.precision or (default_precision(toolchain),)
        for target, opset, batch in product(boards, row.opset or (None,), row.batch or (None,))
    ]


def _exporting(framework: Tool, toolchain: Tool, source: Format | None) -> Tool:
    if framework.exporter:
        return framework
    return tools.exporting(framework, formats_taken(toolchain), source.name if source else "")


def formats_taken(toolchain: Tool) -> Sequence[str]:
    chosen = toolchain.options.get("format")
    return (chosen,) if chosen else toolchain.facts.formats


def _format(framework: Tool, toolchain: Tool, source: Format | None) -> str:
    taken, given = formats_taken(toolchain), _formats_given(framework, source)
    return next(
        (name for name in (given if source else taken) if name in taken and name in given), ""
    )


def _formats_given(framework: Tool, source: Format | None) -> Sequence[str]:
    if not framework.facts.exporters:
        return source.exports if source else framework.formats
    able = tools.exporters_of(framework, source.name if source else "")
    chosen = (each for name, each in able.items() if framework.exporter in ("", name))
    return list(dict.fromkeys(each.writes for each in chosen))


def _misfit(cell: Cell, source: Format | None) -> str | None:
    toolchain = cell.toolchain
    if not cell.format:
        framework = cell.framework
        giver = "the file" if source else framework.name
        giver += f", through the exporter {framework.exporter}," * bool(framework.exporter)
        given = _formats_given(framework, source) or ["nothing"]
        return (
            f"{giver} and {toolchain.name} have no format in common: "
            f"the one gives {', '.join(given)}, "
            f"and the other takes {', '.join(formats_taken(toolchain))}"
        )
    if cell.precision not in toolchain.facts.precisions:
        offered = ", ".join(toolchain.facts.precisions)
        return f"{toolchain.name} has no {cell.precision}, only {offered}"
    if cell.board and not toolchain.facts.runs:
        return f"{toolchain.name} only compiles, so it has nothing to run on {cell.target}"
    if source and source.is_compiled and not toolchain.facts.runs:
        return f"{toolchain.name} only compiles, and the file is compiled already"
    return None
