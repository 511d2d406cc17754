"""Measures a model's error layer by layer."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nngate.cases.built import Tensors
from nngate.cases.planned import Test
from nngate.errors import Lost
from nngate.limits.choice import first_control
from nngate.results import Deviation, LayerError, Status
from nngate.run.executor import Executor
from nngate.triage.cutter import ModelCutter, NoSuchPart
from nngate.triage.graph import Node, Wiring

# Converters fuse these into the operator before. An output in between would change results.
_FUSED = {
    *("BatchNormalization", "FusedBatchNorm", "FusedBatchNormV3", "BiasAdd", "Identity"),
    *("Relu", "Relu6", "Clip", "LeakyRelu", "PRelu", "HardSwish"),
    *("QuantizeLinear", "DequantizeLinear"),
    *("aten._native_batch_norm_legit_no_training", "aten.relu", "aten.hardtanh"),
}
_FUSED_IF_CONSTANT = {"Add", "AddV2", "Sub", "Mul", "Div"}
_CALIBRATION_SAMPLES = 16
_NOISELESS_DB = 150.0
_Both = tuple[Deviation, Deviation | None]  # The toolchain's, and the control's.


def examine(executor: Executor, test: Test, tell: Callable[[str], None]) -> list[LayerError]:
    """The error of each layer, on the first sample. Raises Lost or Invalid."""
    if not test.cell.toolchain.facts.runs:
        raise Lost(f"{test.cell.toolchain.name} only compiles, so no layer has an error to measure")
    cutter = ModelCutter(executor, test)
    wiring, whole, exact = cutter.wiring, cutter.whole, cutter.inside.values
    layers = [
        (nodes, ends)
        for nodes in _grouped(wiring)
        if (ends := wiring.ends(nodes)).outputs and _is_float(exact.get(ends.outputs[0]))
    ]
    calibration: list[Tensors] = []
    if test.cell.precision == "int8":
        names = list(dict.fromkeys(name for _, ends in layers for name in ends.inputs))
        given = whole.calibration or [sample.inputs for sample in whole.samples]
        calibration = [cutter.values_for(each, names) for each in given[:_CALIBRATION_SAMPLES]]

    def deviations(nodes: Sequence[Node], outputs: list[str]) -> dict[str, _Both]:
        try:
            part = cutter.part(nodes, replace(wiring.ends(nodes), outputs=outputs))
            trial = cutter.trial(part, test.cell.format, calibration)
        except NoSuchPart:
            return dict.fromkeys(outputs, (Deviation(failure="not cut"), None))
        with executor.scratch.folder() as folder:
            attempt = executor.runner(test.cell).attempt(trial, folder)
        control = first_control(executor.runs(test, trial), test.cell, attempt.scheme)
        part.discard()
        if attempt.failure and attempt.failure.status is Status.LOST:
            raise Lost(attempt.failure.detail)
        failure = None if attempt.outputs else attempt.failure
        names = [port.name for port in trial.model.outputs]
        given = attempt.outputs[0] if attempt.outputs else ()
        found = dict(zip(names, given, strict=True)) if len(names) == len(given) else {}
        return {
            name: (
                Deviation(failure=failure.status)
                if failure
                else _deviation(exact[name], found.get(name)),
                _deviation(exact[name], control[name]) if name in control else None,
            )
            for name in outputs
        }

    watched = [ends.outputs[0] for _, ends in layers]
    if not watched:
        raise Lost("it has no layer that computes floats")
    results = [name for name in wiring.ends(wiring.nodes).outputs if name not in watched]
    accumulated, rows = deviations(wiring.nodes, [*watched, *results]), []
    for number, (nodes, own) in enumerate(layers):
        if number % 20 == 0:
            tell(f"layer {number + 1} of {len(layers)}")
        name, ops = (
            own.outputs[0],
            tuple(node.op for node in nodes if node.outputs[0] in wiring.varying),
        )
        so_far, alone = accumulated[name], deviations(nodes, own.outputs)[name]
        rows.append(LayerError(name, ops, so_far[0], alone[0], so_far[1], alone[1]))
    return rows


def _grouped(wiring: Wiring) -> list[list[Node]]:
    """Group the nodes into layers, each with the nodes that prepare its weights."""
    groups: list[list[Node]] = []
    ending_in: dict[str, list[Node]] = {}
    preparing: dict[str, list[Node]] = {}
    for node in wiring.nodes:
        own = [each for name in node.inputs for each in preparing.get(name, ())] + [node]
        fed = [name for name in node.inputs if name in wiring.varying]
        if not wiring.varying.intersection(node.outputs):
            preparing |= dict.fromkeys(node.outputs, own * (not fed))
            continue
        follows = len(fed) == 1 and len(wiring.readers[fed[0]]) == 1 and fed[0] in ending_in
        if follows and node.op in _FUSED | _FUSED_IF_CONSTANT:
            group = ending_in.pop(fed[0])
        else:
            groups.append(group := [])
        group += [each for each in dict.fromkeys(own) if each not in group]
        ending_in[node.outputs[0]] = group
    return groups


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind == "f" and value.size > 0


def _deviation(exact: Any, found: Any) -> Deviation:
    if not isinstance(found, np.ndarray) or found.shape != exact.shape:
        return Deviation(failure="another shape")
    if not _is_float(exact):
        return Deviation()
    finite = np.isfinite(exact)
    if not np.isfinite(found[finite]).all():
        return Deviation(failure="NaN or infinity")
    signal = exact[finite].astype(np.float64)
    error = np.abs(found[finite] - signal)
    with np.errstate(all="ignore"):
        snr = 10 * np.log10(np.sum(signal**2) / np.sum(error**2)) if error.any() else np.inf
    return Deviation(
        round(float(np.clip(snr, -_NOISELESS_DB, _NOISELESS_DB)), 1), float(error.max(initial=0))
    )
