"""Runs a tiny model (the canary), to tell a broken board from a broken artifact."""

import numpy as np

from nngate.cases.built import Sample, Trial
from nngate.cases.case import ModelCase
from nngate.cases.network.graph import Graph
from nngate.config import matrix
from nngate.config.matrix import Cell
from nngate.errors import Invalid, Lost
from nngate.kinds.model.network import Network
from nngate.results import Outcome, Stage, Status
from nngate.run.executor import Executor


def _convolution(g: Graph) -> None:
    g.output("y", g.relu(g.conv(g.image("x", 8), 8, 3, bias=True)))


_CASE = ModelCase(id="canary/convolution", suite="canary", write=_convolution)


def wont_start(outcome: Outcome) -> bool:
    return outcome.status is Status.ERROR and outcome.stage in (Stage.LOAD, Stage.RUN)


def check(executor: Executor, cell: Cell) -> bool:
    """Run the canary. True if a board reset fixed it; raises Lost if it fails even then."""
    assert cell.board
    if (fault := _fault(executor, cell)) is None:
        return False
    board = executor.boards.get(cell.board)
    if board.restart() and _fault(executor, cell) is None:
        return True
    error = Lost(
        f"{board.name} cannot run even one convolution with {cell.toolchain.name}, "
        f"so the board or its runtime is at fault, not the model: {fault}"
    )
    board.give_up((cell.toolchain, cell.precision), error)
    raise error


def _fault(executor: Executor, cell: Cell) -> str | None:
    """Why the runtime failed the canary. None if it passed, or was not reached."""
    from nngate.runners.board import LAB_FAULT

    own = matrix.for_built_models(cell)
    if own is None:
        return None
    try:
        network = Network(executor.project, _CASE)
        model = network.built(
            executor.frameworks.get(own.framework), own.format, own.default_opset, 1
        ).model
    except (Lost, Invalid):
        return None
    inputs = network.inputs(own.framework, model, range(1))
    # Raw outputs are read by the size that is expected of them.
    shapes = {
        port.name: np.zeros([int(side or 1) for side in port.shape or ()], port.dtype)
        for port in model.outputs
    }
    with executor.scratch.folder() as folder:
        runner = executor.runner(own)
        runner.renew()
        failure = runner.attempt(Trial(model, (Sample(inputs, shapes),)), folder, _CASE.id).failure
    there = (
        failure
        and failure.stage in (Stage.LOAD, Stage.RUN)
        and failure.status is not Status.UNSUPPORTED
        and failure.signature != LAB_FAULT
    )
    return failure.detail if failure and there else None
