"""The resources that models take, as tables."""

from collections.abc import Iterator, Sequence

from nngate.errors import one_line
from nngate.report.summary import names_its_framework, subject
from nngate.results import OWN_METRICS, Result, Source
from nngate.units import show_metric


def title(name: str, source: Source) -> str:
    return name + " (estimate)" * (source is Source.ESTIMATED)


def rows(results: Sequence[Result], most: int) -> list[list[str]]:
    """The table's rows, heading first. Of too many, those with a budget and whole models stay."""
    shown = list(filter(_is_shown, results))
    if len(shown) > most:
        models = [
            each for each in shown if not each.case.startswith(("ops/", "patterns/", "quant/"))
        ]
        shown = [*filter(_is_over, shown), *(each for each in models if not _is_over(each))][:most]
    cells = list(map(_cells, shown))
    names = list(dict.fromkeys(name for row in cells for name in row))
    return [names, *([row.get(name, "") for name in names] for row in cells)] if cells else []


def of_one(result: Result) -> list[list[str]]:
    return [list(pair) for pair in _cells(result).items()]


def remarks(results: Sequence[Result]) -> Iterator[str]:
    if any(Source.ESTIMATED in result.resources.values() for result in results):
        yield "a figure that is marked as an estimate is the compiler's, and was not measured"


def _is_shown(result: Result) -> bool:
    return bool(result.budget or result.resources.keys() - OWN_METRICS)


def _is_over(result: Result) -> bool:
    return any(result.metrics.get(name, 0) > limit for name, limit in result.budget.items())


def _cells(result: Result) -> dict[str, str]:
    def cell(name: str) -> str:
        limit = f" of {show_metric(name, result.budget[name])}" if name in result.budget else ""
        return show_metric(name, result.metrics[name]) + limit

    made_by = f"{result.framework} " * names_its_framework(result)
    return {
        "resources": f"{one_line(result.case)}  {made_by}{subject(result)}",
        **{title(name, source): cell(name) for name, source in result.resources.items()},
    }
