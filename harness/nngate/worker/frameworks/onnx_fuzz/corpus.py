"""The written cases that graphs are made from, and how one is joined to a graph."""

from __future__ import annotations

import functools
from typing import Any, Mapping

import numpy as np
from onnx import numpy_helper

from nngate.worker import wire
from nngate.worker.frameworks.for_onnx import onnx_program
from nngate.worker.frameworks.onnx_fuzz.defined import Unfit
from nngate.worker.frameworks.onnx_fuzz.draft import Draft, ints, renamed

# A case's `data` and `outputs`, its `forms` by opset, and its `golden` if an oracle disputes that.
Seed = Mapping[str, Any]


class Corpus:
    def __init__(self, path: str) -> None:
        with open(path, "rb") as file:
            seeds = wire.decode(file.read())
        # By operator, or by family of patterns, so that one with many cases is not favoured.
        self._families: dict[str, dict[str, list[Seed]]] = {"ops": {}, "patterns": {}}
        for seed in seeds:
            suite, family = seed["id"].split("/")[:2]
            self._families[suite].setdefault(family, []).append(seed)
        # A fusion of more nodes has more conditions that it may forget.
        self._turns = {
            suite: [each for each in families.values() for _ in range(1 + _nodes(each[0]) // 4)]
            for suite, families in self._families.items()
        }

    def in_turn(self, suite: str, seed: int, turn: int) -> tuple[list[Seed], int]:
        """The family whose turn it is, and how many rounds of all came before."""
        rounds, place = divmod(turn, len(self._turns[suite]))
        order = np.random.RandomState(seed % 2**32).permutation(len(self._turns[suite]))
        return self._turns[suite][order[place]], rounds

    def pick(self, draft: Draft, suite: str) -> Seed:
        seed: Seed = draft.pick(draft.pick(self._families[suite].values()))
        return seed


def _nodes(seed: Seed) -> int:
    return len(seed["forms"][str(seed["opsets"][0])]["nodes"])


@functools.lru_cache(maxsize=1)
def corpus(path: str) -> Corpus:
    return Corpus(path)


def add_seed(draft: Draft, seed: Seed, fed: Mapping[str, str]) -> list[str]:
    """Add a case's nodes, and return its outputs. `fed` puts tensors in the place of its inputs."""
    if str(draft.opset) not in seed["forms"]:
        raise Unfit("the case does not exist at this opset")
    if seed["golden"] is not None and not _gives_golden(seed, draft.opset):
        raise Unfit("the evaluator is wrong here, and a runtime may be wrong in the same way")
    form, names = seed["forms"][str(draft.opset)], dict(fed)
    data = [*seed["data"], *({**each, "constant": True} for each in form["literals"])]
    tensors = {each["name"]: numpy_helper.from_array(each["value"]) for each in data}
    for each in data:
        if each["name"] in names:
            draft.reshaped |= draft.values[names[each["name"]]].shape != each["value"].shape
        else:
            names[each["name"]] = draft.data(each["value"], each["constant"])
    for node in form["nodes"]:
        names.update({name: draft.name("t") for name in node["outputs"]})
        made = renamed(onnx_program.node_of(node, draft.opset, tensors), names)
        made.name = f"{made.op_type}_{made.output[0]}"
        draft.append(made)
    return [names[name] for name in seed["outputs"]]


def _gives_golden(seed: Seed, opset: int) -> bool:
    own = Draft(opset, None)
    outputs = (own.values[name] for name in add_seed(own, {**seed, "golden": None}, {}))
    pairs = zip(outputs, seed["golden"])
    return all(a.shape == b.shape and np.allclose(a, b, 1e-4, 1e-5, True) for a, b in pairs)


def after(draft: Draft, seed: Seed) -> None:
    """Let a case read one or two of the graph's tensors."""
    inputs = [each for each in seed["data"] if not each["constant"]]
    first = draft.pick(each for each in inputs[:1] if _is_data(each["value"]))
    alike = [n for n in draft.tensors() if draft.values[n].dtype == first["value"].dtype]
    last = [name for name in alike if name in draft.outputs]
    source = draft.pick(last if last and draft.chance(0.8) else alike)
    fed = {first["name"]: source if draft.chance(0.6) else fitted(draft, source, first["value"])}
    for other in (each for each in inputs[1:2] if each["value"].dtype == first["value"].dtype):
        if draft.chance(0.4):
            fed[other["name"]] = fitted(draft, draft.pick(alike), other["value"])
    results = add_seed(draft, seed, fed)
    kept = draft.chance(0.2)
    draft.outputs = [name for name in draft.outputs if kept or name != source] + results


def before(draft: Draft, seed: Seed) -> None:
    """Let a case compute one of the graph's inputs."""
    target = draft.pick(name for name, x in draft.inputs.items() if _is_data(x))
    wanted, readers = draft.values[target], draft.readers(target)
    own = [each for each in seed["data"] if not each["constant"]][:1]
    direct = own and own[0]["value"].dtype == wanted.dtype and draft.chance(0.6)
    result = add_seed(draft, seed, {own[0]["name"]: target} if direct else {})[0]
    if getattr(draft.values[result], "dtype", None) != wanted.dtype:
        raise Unfit("the types differ")
    draft.rewire(target, fitted(draft, result, wanted), readers)


def fitted(draft: Draft, name: str, like: Any) -> str:
    """The tensor in the shape of `like`, with its values repeated or cut off."""
    x = draft.values[name]
    if x.shape == like.shape:
        return name
    if not (x.size and like.size):
        raise Unfit("an empty tensor takes no other shape")
    if x.size != like.size:
        name = draft.add("Reshape", name, ints(-1))
        if x.size < like.size:
            name = draft.add("Tile", name, ints(-(-like.size // x.size)))
        name = draft.add("Slice", name, ints(0), ints(like.size))
    return str(draft.add("Reshape", name, np.array(like.shape, np.int64)))


def _is_data(x: Any) -> bool:
    """Whole numbers may be indices, whose rules another tensor would break."""
    return bool(x.dtype.kind in "fb")
