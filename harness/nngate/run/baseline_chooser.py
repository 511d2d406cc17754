"""Chooses the baseline that judges each cell of a run."""

from collections.abc import Sequence
from dataclasses import replace

from nngate.config import facts
from nngate.config.matrix import Cell
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.config.tools import Tool, split_label
from nngate.errors import UsageError
from nngate.judge.baselines.baseline import Baseline, Subject
from nngate.judge.baselines.store import BaselineStore


class BaselineChooser:
    def __init__(
        self, project: Project, request: Request, cells: Sequence[Cell], *, only_named: bool
    ) -> None:
        """With `only_named`, as for a user's own models, only `--baseline` is used."""
        self._store, self._request, self._only_named = BaselineStore(project), request, only_named
        self._toolchains = {cell.toolchain for cell in cells}
        self._chosen: dict[Cell, tuple[Baseline | None, str]] = {}
        for label in request.baseline:
            if all(self._named(toolchain) != label for toolchain in self._toolchains):
                raise UsageError(
                    f"--baseline {label} fits none of the toolchains, or one that has another"
                )
        for cell in cells:  # Faults show before the run, wherever the version is known by then.
            if (cell.toolchain.version and not cell.board) or cell.toolchain.adapter is None:
                self.choose(cell, cell.toolchain.label)

    def choose(self, cell: Cell, toolchain: str) -> tuple[Baseline | None, str]:
        """The baseline for the label `toolchain`, and a remark if that has none of its own."""
        if cell not in self._chosen:
            subject = Subject(
                toolchain, cell.precision, cell.target, cell.toolchain.changed_options
            )
            self._chosen[cell] = self._choose(cell.toolchain, subject)
        return self._chosen[cell]

    def _choose(self, tool: Tool, subject: Subject) -> tuple[Baseline | None, str]:
        named = self._named(tool) or (None if self._only_named else tool.table.baseline)
        if named:
            wanted = replace(subject, toolchain=_with_version(named))
            if baseline := self._store.exact(wanted):
                return (
                    baseline,
                    f"{subject} is judged by the baseline of {baseline.subject.toolchain}",
                )
            raise UsageError(f"there is no baseline for {wanted}")
        if self._only_named:
            return None, ""
        if baseline := self._store.exact(subject):
            return baseline, ""
        if self._request.strict:
            raise UsageError(f"--strict needs a baseline for exactly {subject}, or --baseline")
        if baseline := self._store.nearest(subject):
            return (
                baseline,
                f"{subject} has no baseline, so the nearest older one judges it: "
                f"{baseline.subject.toolchain}",
            )
        return None, f"{subject} has no baseline, so every failure is new"

    def _named(self, tool: Tool) -> str | None:
        """The `--baseline` with the tool's name or kind. A lone one that fits none is for all."""
        labels = {split_label(label)[0]: label for label in self._request.baseline}
        taken = {name for each in self._toolchains for name in (each.name, each.kind)}
        if len(labels) == 1 and not taken & set(labels):
            return self._request.baseline[0]
        return labels.get(tool.name) or labels.get(tool.kind)


def _with_version(label: str) -> str:
    name, version = split_label(label)
    if version is None and (file := facts.toolchain_file(name)):
        version = facts.read_adapter(file).facts.default_version
    return f"{name}=={version}" if version else name
