"""A graph that is being generated, with the value of every tensor."""

from __future__ import annotations

import contextlib
import copy
import resource
import signal
import warnings
from dataclasses import dataclass, field
from typing import Any, Iterable, Iterator, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from nngate.worker.frameworks.for_onnx.onnx_emit import ML, ml_opset, stamped
from nngate.worker.frameworks.for_onnx.onnx_read import subgraphs
from nngate.worker.frameworks.onnx_fuzz.defined import Unfit, check_defined, check_requantised
from nngate.worker.values import Array

WHOLE_ENDS = (2**63 - 1, -(2**63), 2**31 - 1, -(2**31))
_MOST_VALUES, _SECONDS, _BYTES = 20000, 20, 1 << 30


class OutOfTime(BaseException):
    """No Exception, so that no attempt at a change takes it for its own failure."""


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Work without warnings, in limited time and memory. A near miss may ask for any size."""

    def stop(*_: object) -> None:
        raise OutOfTime

    with open("/proc/self/statm") as sizes:
        allowed = int(sizes.read().split()[0]) * resource.getpagesize() + _BYTES
    before = resource.getrlimit(resource.RLIMIT_AS)
    if before[0] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_AS, (allowed, before[1]))
    signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, _SECONDS)
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        resource.setrlimit(resource.RLIMIT_AS, before)


@dataclass
class Draft:
    """Nodes are never changed in place, so a copy may share them."""

    opset: int
    random: Any
    nodes: list[Any] = field(default_factory=list)
    inputs: dict[str, Array] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    values: dict[str, Any] = field(default_factory=dict)
    names: int = 0
    reshaped: bool = False  # Whether a node may have operands of other shapes than in its case.
    # What each node gave for some inputs. It keeps those alive, so their ids stay theirs.
    computed: dict[Any, tuple[Any, Any]] = field(default_factory=dict)

    def copy(self) -> Draft:
        other = copy.copy(self)
        for name in ("nodes", "inputs", "constants", "outputs", "values"):
            setattr(other, name, copy.copy(getattr(self, name)))
        return other

    def pick(self, items: Iterable[Any]) -> Any:
        listed = list(items)
        if not listed:
            raise Unfit("it has no place for that change")
        return listed[self.random.randint(len(listed))]

    def chance(self, share: float) -> bool:
        return bool(self.random.random_sample() < share)

    def name(self, stem: str) -> str:
        self.names += 1
        return f"{stem}{self.names}"

    def data(self, value: Any, constant: bool) -> str:
        name = self.name("c" if constant else "x")
        self.values[name] = (self.constants if constant else self.inputs)[name] = np.asarray(value)
        return name

    def replace_data(self, name: str, value: Array) -> None:
        (self.inputs if name in self.inputs else self.constants)[name] = np.asarray(value)

    def add(self, op: str, *operands: Any, outputs: int = 1, **attributes: Any) -> Any:
        """Add a node, and return its output's name. Other operands than names become constants."""
        inputs = [x if isinstance(x, str) else self.data(x, constant=True) for x in operands]
        names = [self.name("t") for _ in range(outputs)]
        self.append(helper.make_node(op, inputs, names, f"{op}_{names[0]}", **attributes))
        return names[0] if outputs == 1 else names

    def append(self, node: Any) -> None:
        self.nodes.append(node)
        self.values.update(zip(node.output, self.run(node, self.values)))

    def rewire(self, old: str, new: str, readers: Sequence[Any], outputs: bool = True) -> None:
        """Let these nodes, and the graph's outputs, read `new` in place of `old`."""
        chosen = set(map(id, readers))
        self.nodes = [renamed(n, {old: new}, False) if id(n) in chosen else n for n in self.nodes]
        if outputs and new not in (*self.inputs, *self.constants, *self.outputs):
            self.outputs = [new if name == old else name for name in self.outputs]

    def readers(self, name: str) -> list[Any]:
        return [node for node in self.nodes if name in reads(node)]

    def tensors(self, kinds: str = "biuf", computed: bool = False) -> list[str]:
        """The tensors of these NumPy kinds that are no constants."""
        made = [name for node in self.nodes for name in node.output if name]
        names = made if computed else [*self.inputs, *made]
        return [n for n in names if getattr(self.values[n], "dtype", np.dtype("O")).kind in kinds]

    def settle(self) -> None:
        """Sort the nodes, drop what no output needs, and compute all anew. Raises Unfit."""
        writers = {name: node for node in self.nodes for name in node.output}
        ordered: dict[int, Any] = {}

        def visit(name: str, depth: int) -> None:
            if depth > len(self.nodes):
                raise Unfit("it goes in a circle")
            if name in writers and id(writers[name]) not in ordered:
                for each in reads(writers[name]):
                    visit(each, depth + 1)
                ordered[id(writers[name])] = writers[name]

        for name in self.outputs:
            visit(name, 0)
        self.nodes = list(ordered.values())
        read = {name for node in self.nodes for name in reads(node)}
        self.inputs = {name: x for name, x in self.inputs.items() if name in read}
        self.constants = {name: x for name, x in self.constants.items() if name in read}
        check_requantised(self.nodes, self.outputs)
        self.values = self.evaluated(self.inputs)
        self.model()

    def evaluated(self, inputs: dict[str, Array]) -> dict[str, Any]:
        values = {**self.constants, **inputs}
        for node in self.nodes:
            values.update(zip(node.output, self.run(node, values)))
        return values

    def run(self, node: Any, values: dict[str, Any]) -> Sequence[Any]:
        """A node's outputs, by ONNX's evaluator. Raises Unfit if they are not well defined."""
        fed = {name: values[name] for name in reads(node)}
        key = (node.SerializeToString(), *map(id, fed.values()))
        if key not in self.computed:
            check_defined(node, [values.get(name) for name in node.input], None)
            outputs = evaluate(node, fed, self.opset)
            if any(np.size(x) > _MOST_VALUES for x in outputs if isinstance(x, np.ndarray)):
                raise Unfit("it grows too large")
            check_defined(node, [values.get(name) for name in node.input], outputs)
            self.computed[key] = fed, outputs
        return list(self.computed[key][1])

    def model(self, other: dict[str, Any] | None = None) -> Any:
        """The checked model. An input's side is left open if it differs in the `other` run."""

        def port(name: str, x: Array) -> Any:
            pairs = zip(x.shape, other[name].shape if other else x.shape)
            shape = [a if a == b else f"n{a}_{b}" for a, b in pairs]
            return helper.make_tensor_value_info(name, type_number(x), shape)

        graph = helper.make_graph(
            self.nodes,
            "nngate",
            [port(name, x) for name, x in self.inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in self.outputs],
            [numpy_helper.from_array(x, name) for name, x in self.constants.items()],
        )
        model = onnx.shape_inference.infer_shapes(stamped(graph, self.opset), True, True)
        for info in (*model.graph.value_info, *model.graph.output):
            _check_inferred(info, self.values.get(info.name))
        del model.graph.value_info[:]
        for info in model.graph.output:
            value, tensor = self.values[info.name], info.type.tensor_type
            if isinstance(value, np.ndarray) and not tensor.HasField("shape"):
                info.CopyFrom(
                    helper.make_tensor_value_info(
                        info.name, type_number(value), [None] * value.ndim
                    )
                )
        onnx.checker.check_model(model)
        return model


def evaluate(node: Any, fed: dict[str, Any], opset: int) -> list[Any]:
    evaluator = ReferenceEvaluator(node, opsets={"": opset, ML: ml_opset(opset)})
    with np.errstate(all="ignore"):
        found = evaluator.run(None, dict(fed), intermediate=True)
    outputs = (found.get(name) if name else None for name in node.output)
    return [np.asarray(x) if isinstance(x, np.generic) else x for x in outputs]


def _check_inferred(info: Any, value: Any) -> None:
    """The evaluator takes much that the specification does not, and inference then disagrees."""
    tensor = info.type.tensor_type
    if not isinstance(value, np.ndarray) or not tensor.elem_type:
        return
    sides = [each.dim_value if each.HasField("dim_value") else None for each in tensor.shape.dim]
    fits = len(sides) == value.ndim and all(a in (b, None) for a, b in zip(sides, value.shape))
    if tensor.elem_type != type_number(value) or (tensor.HasField("shape") and not fits):
        raise Unfit(f"{info.name} is inferred otherwise than it is computed")


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def type_number(x: Array) -> int:
    return int(helper.np_dtype_to_tensor_dtype(x.dtype))


def reads(node: Any) -> list[str]:
    """A node's inputs, with those that its subgraphs take from outside."""
    found = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {each.name for each in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        found += [name for inner in graph.node for name in reads(inner) if name not in own]
    return found


def renamed(node: Any, names: dict[str, str], outputs: bool = True) -> Any:
    """A copy of the node that reads, and perhaps writes, other tensors."""
    other = copy.deepcopy(node)
    other.input[:] = [names.get(name, name) for name in node.input]
    if outputs:
        other.output[:] = [names.get(name, name) for name in node.output]
    for graph in subgraphs(other):
        for inner in graph.node:
            inner.CopyFrom(renamed(inner, names, False))
    return other
