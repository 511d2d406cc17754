"""The expected outputs of a model, for any batch size.

The golden holds the first item's, at the first step: whole, or in excerpts. Whatever it does not
hold is computed by the two implementations that it came from, once they have given the golden again
on this machine. One is NumPy. The other is the first oracle of the framework `builder`.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from nngate import cache
from nngate.cases import tensorfile
from nngate.cases.built import Sample, Tensors, Trial
from nngate.cases.network.forward import forward, walk
from nngate.cases.network.inputs import inputs_for
from nngate.errors import Lost
from nngate.formats.registry import FORMATS
from nngate.frameworks.base import Framework
from nngate.judge import excerpts, goldens
from nngate.judge.bounds import TABLE
from nngate.judge.compare import compare
from nngate.judge.goldens import Golden
from nngate.kinds.model import model_judge
from nngate.kinds.model.network import Network
from nngate.oracles.agreement import ask
from nngate.results import Outcome, Status

Outputs = dict[str, Any]
NUMPY = "NumPy in float64"
_BLOCK = 8  # Items that are cached together, so that a sweep computes each once.


def agreed(network: Network, builder: Framework, whole: bool) -> Golden:
    outputs, names = _computed(network, builder, range(1)), (NUMPY, builder.oracles()[0].name)
    return Golden(outputs if whole else excerpts.of(outputs), names)


def expected(
    network: Network, builder: Framework, batch: int, step: int = 0
) -> tuple[Outputs, str]:
    """The outputs, channels first, and the oracles that agree on them."""
    golden = goldens.load(network.project, network.case)
    if batch == 1 and not step and list(golden.outputs) == network.case.outputs:
        return dict(golden.outputs), golden.reference
    ends = [0, 1, *range(_BLOCK, batch + _BLOCK, _BLOCK)] if batch > 1 else [0, 1]
    first = _cached(network, builder, range(1))
    kept = first if list(golden.outputs) == network.case.outputs else excerpts.of(first)
    outcome = compare(golden.outputs, list(kept.values()), TABLE["fp32"])
    if outcome.status is not Status.PASS:
        raise Lost(f"on this machine the reference does not give the golden: {outcome.detail}")
    blocks = [_cached(network, builder, range(*pair), step) for pair in pairwise(ends)]
    outputs = {n: np.concatenate([b[n] for b in blocks])[: batch * len(first[n])] for n in first}
    runtime = builder.oracles()[0].name
    return outputs, f"{NUMPY} and {runtime}, held against the golden"


def _cached(network: Network, builder: Framework, items: range, step: int = 0) -> Outputs:
    def fill(folder: Path) -> None:
        tensorfile.write(folder / "outputs.npz", _computed(network, builder, items, step))

    name = f"{network.case.definition}-{items.start}-{items.stop}-{step}-{network.case.id}"
    return tensorfile.read(cache.folder("references", name, fill) / "outputs.npz")[0]


def _computed(network: Network, builder: Framework, items: range, step: int = 0) -> Outputs:
    """The outputs, computed one item at a time, so that a fault with batches cannot affect them."""
    layers, format = network.case.layers, FORMATS[builder.native_format]
    model = network.built(builder, format.name, format.default_opset, 1).model
    earlier = _cached(network, builder, items, step - 1) if step else {}
    samples = []
    for row, item in enumerate(items):
        state = {name: values[row : row + 1] for name, values in earlier.items()}
        inputs = inputs_for(layers, range(item, item + 1), step, state)
        exact = walk(
            layers, inputs, lambda each, xs: forward(each, xs, network.weights[each.owner])
        )
        typed = {port.name: exact[port.name].astype(port.dtype) for port in model.outputs}
        samples.append(Sample(inputs, typed).in_order_of(model))

    def judge(sample: Sample, outputs: Tensors) -> Outcome:
        values = list(outputs.values())
        return model_judge.judge(network, builder.tool, sample, values, TABLE["fp32"])

    answer = ask(builder.oracles()[0], Trial(model, tuple(samples)))
    if found := answer.disagreement(samples, judge):
        who = f"{NUMPY} and {answer.oracle.name}"
        raise Lost(f"{who} disagree on item {items[found.sample]}: {found.words}")
    stacks: Any = [sample.expected for sample in samples]
    return {name: np.concatenate([each[name] for each in stacks]) for name in stacks[0]}
