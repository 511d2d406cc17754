"""Records the ATen operators that a model calls, and what they do with its inputs."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from nngate.worker.frameworks import input_uses
from nngate.worker.frameworks.for_torch.torch_model import TorchModel, unchanged

_PASSES = (
    *("view", "_unsafe_view", "squeeze", "unsqueeze", "permute", "transpose", "t", "slice"),
    *("select", "expand", "repeat", "clone", "alias", "detach", "split", "split_with_sizes"),
)
# ONNX's name for an operator, and the places of the arguments that are its inputs there.
_AS_IN_ONNX = {
    **dict.fromkeys(_PASSES, ("Identity", (0,))),
    **dict.fromkeys(("embedding", "_embedding_bag"), ("Gather", (0, 1))),
    **dict.fromkeys(("index_select", "gather", "scatter", "scatter_add"), ("Gather", (0, 2))),
    **dict.fromkeys(("eq", "ne"), ("Equal", (0, 1))),
    **dict.fromkeys(("mm", "bmm"), ("MatMul", (0, 1))),
    "_to_copy": ("Cast", (0,)),
    "rsub": ("Sub", (1, 0)),
    "lt": ("Less", (0, 1)),
    "gt": ("Greater", (0, 1)),
    "arange": ("Range", ()),
    "sin": ("Sin", (0,)),
    **{name: (name.title(), (0, 1)) for name in ("add", "sub", "mul")},
}


class Calls(TorchDispatchMode):  # type: ignore[misc]
    """The calls of one eager run."""

    def __init__(self, model: TorchModel, inputs: Sequence[Any]) -> None:
        super().__init__()
        self.operators: list[str] = []
        self.draws = False  # Whether an operator may draw random numbers.
        self._nodes: list[input_uses.Node] = []
        self._shapes: dict[str, Sequence[int]] = {}
        self._numbers: dict[str, Any] = {}
        self._names: dict[int, str] = {}  # By the id of a tensor.
        self._inputs = [x.clone() for x in inputs]
        self._input_names = list(map(self._renamed, self._inputs))
        with unchanged(model.module), self:
            self.results = model.module(*self._inputs)

    def uses(self) -> list[Any]:
        """What each input is used for."""
        wiring = input_uses.Wiring(self._nodes, self._shapes, self._numbers)
        pairs = zip(self._input_names, self._inputs)
        return [wiring.use_of(name, x.is_floating_point()) for name, x in pairs]

    def __torch_dispatch__(
        self, function: Any, types: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        result = function(*arguments, **(keywords or {}))
        name = function.overloadpacket.__name__
        self.operators.append(f"aten.{name}")
        self.draws |= torch.Tag.nondeterministic_seeded in function.tags
        reads = self._reads(name.rstrip("_"), arguments, result)
        tensors = [each for each in pytree.tree_flatten(result)[0] if torch.is_tensor(each)]
        outputs = list(map(self._renamed, tensors))
        self._nodes += [input_uses.Node(op, inputs, outputs, how) for op, inputs, how in reads]
        return result

    def _reads(self, name: str, arguments: Any, result: Any) -> list[tuple[str, list[str], Any]]:
        if name == "index":  # One index tensor for each axis, or None.
            table = self._name(arguments[0])
            indices = ((axis, x) for axis, x in enumerate(arguments[1]) if x is not None)
            return [("Gather", [table, self._name(x)], {"axis": axis}) for axis, x in indices]
        if name == "cat":
            return [("Concat", list(map(self._name, arguments[0])), {})]
        if name not in _AS_IN_ONNX:
            return []
        op, places = _AS_IN_ONNX[name]
        how = {"axis": arguments[1]} if places == (0, 2) else {}
        if getattr(result, "dtype", None) == torch.bool:
            how["to"] = "bool"
        return [(op, [self._name(arguments[place]) for place in places] or [""], how)]

    def _name(self, argument: Any) -> str:
        if not torch.is_tensor(argument):
            self._numbers[repr(argument)] = np.asarray(argument)
            return repr(argument)
        known = self._names.get(id(argument))
        if known and self._shapes[known] == list(argument.shape):
            return known
        name = self._renamed(argument)
        if argument.numel() == 1 and not argument.is_quantized:
            self._numbers[name] = np.asarray(argument.item())
        return name

    def _renamed(self, tensor: Any) -> str:
        """A new name, since a tensor may be written over, or take the id of a freed one."""
        name = self._names[id(tensor)] = f"tensor {len(self._shapes)}"
        self._shapes[name] = list(tensor.shape)
        return name


def core_operators() -> list[str]:
    """The operators of the Core ATen set, which every backend of torch.export is to have."""
    names = set()
    for full in torch._C._dispatch_get_all_op_names():
        space, _, rest = full.partition("::")
        name, _, overload = rest.partition(".")
        packet = getattr(torch.ops.aten, name, None) if space == "aten" else None
        if torch.Tag.core in getattr(getattr(packet, overload or "default", None), "tags", ()):
            names.add(f"aten.{name}")
    return sorted(names)
