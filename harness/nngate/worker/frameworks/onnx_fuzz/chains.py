"""Chains of the plain operators that optimisers rewrite, so that any two or three of them meet."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import TensorProto

from nngate.worker.frameworks.onnx_fuzz import rewrites
from nngate.worker.frameworks.onnx_fuzz.defined import Unfit
from nngate.worker.frameworks.onnx_fuzz.draft import WHOLE_ENDS, Draft, ints, type_number

_UNARY = ("Neg", "Abs", "Relu", "Sigmoid", "Tanh", "Atan", "Erf", "Sin", "Softplus", "HardSigmoid")
_BINARY = ("Add", "Add", "Sub", "Mul", "Mul", "Mul", "Div", "Max", "Min")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL2")
_SPECIAL = (0, 1, 1, -1, 2, 0.5, 6)
_SIDES = (1, 2, 3, 3, 4, 5, 8)
_AXES_AS_INPUT = 18  # The opset from which each reduction takes them so.


class _Chain:
    """Each step reads the last one's result. Most steps work along the same axis."""

    def __init__(self, draft: Draft, name: str) -> None:
        self.draft, self.name, self._axis = draft, name, draft.pick(range(-4, 0))

    @property
    def x(self) -> Any:
        return self.draft.values[self.name]

    def then(self, op: str, *operands: Any, **attributes: Any) -> None:
        self.name = self.draft.add(op, self.name, *operands, **attributes)

    def axis(self) -> int:
        if self._axis < -self.x.ndim or self.draft.chance(0.25):
            self._axis = self.draft.pick(range(-self.x.ndim, 0))
        return int(self._axis + self.x.ndim * self.draft.chance(0.5))

    def setting(self, *values: int) -> str:
        """Sizes or axes, which other nodes may compute."""
        draft, x = self.draft, ints(*values)
        return rewrites.computed(draft, x) if draft.chance(0.25) else draft.data(x, constant=True)

    def operand(self) -> str:
        """A tensor that broadcasts with the last result."""
        draft, x = self.draft, self.x
        if draft.chance(0.1):
            return str(
                draft.pick(n for n in draft.tensors("f") if draft.values[n].shape == x.shape)
            )
        shape = draft.pick((x.shape, x.shape, [draft.pick((1, n)) for n in x.shape], x.shape[-1:]))
        if draft.chance(0.25):
            shape = draft.pick(((), (), (1,) * draft.pick(range(1, x.ndim + 2))))
            return draft.data(np.full(shape, draft.pick(_SPECIAL), x.dtype), constant=True)
        if draft.chance(0.3):
            return draft.data(_values(draft, shape, x.dtype), constant=True)
        other = _Chain(draft, draft.data(_values(draft, shape, x.dtype), constant=False))
        draft.pick((_inverse, _inverse, _unary, _detour, _cast, lambda _: None))(other)
        return other.name


def _values(draft: Draft, shape: Any, kind: Any) -> Any:
    """Away from zero, so that one may divide by them."""
    size = draft.random.randint(32, 160, tuple(shape)) / 64
    return np.asarray(size * draft.random.choice((-1, 1), tuple(shape)), kind)


def _unary(chain: _Chain) -> None:
    chain.then(chain.draft.pick(_UNARY))


def _binary(chain: _Chain) -> None:
    draft = chain.draft
    operands = [chain.name, chain.operand()][:: draft.pick((1, 1, -1))]
    chain.name = draft.add(draft.pick(_BINARY), *operands)


def _inverse(chain: _Chain) -> None:
    """1 / x, 0 - x and their near misses."""
    op, number = chain.draft.pick((("Div", 1), ("Div", 1), ("Div", 2), ("Sub", 0), ("Sub", 1)))
    chain.name = chain.draft.add(op, np.array(number, chain.x.dtype), chain.name)


def _power(chain: _Chain) -> None:
    chain.then("Pow", np.array(chain.draft.pick((1, 2, 2, 3, -1)), chain.x.dtype))


def _clip(chain: _Chain) -> None:
    low, high = (np.array(chain.draft.pick(n), chain.x.dtype) for n in ((-1, 0, 0.5), (0.5, 1, 6)))
    chain.then("Clip", *chain.draft.pick(((low, high), (low,), ("", high))))


def _cast(chain: _Chain) -> None:
    own = type_number(chain.x)
    between = (TensorProto.DOUBLE, TensorProto.INT32, TensorProto.INT64, TensorProto.BOOL)
    for _ in range(chain.draft.pick((0, 0, 0, 1, 2))):
        chain.then("Cast", to=chain.draft.pick(between))
    chain.then("Cast", to=own)


def _detour(chain: _Chain) -> None:
    chain.name = chain.draft.pick(rewrites.DETOURS)(chain.draft, chain.name, chain.x)


def _where(chain: _Chain) -> None:
    draft = chain.draft
    test = draft.add(draft.pick(("Less", "Greater", "GreaterOrEqual")), chain.name, chain.operand())
    test = draft.add("Not", test) if draft.chance(0.4) else test
    chain.name = draft.add("Where", test, *[chain.name, chain.operand()][:: draft.pick((1, -1))])


def _concat(chain: _Chain) -> None:
    draft, axis, parts = chain.draft, chain.axis(), [chain.name]
    for _ in range(draft.pick((1, 1, 1, 2))):
        shape = list(chain.x.shape)
        shape[axis] = draft.pick((shape[axis], 1, *_SIDES))
        parts.append(draft.data(_values(draft, shape, chain.x.dtype), draft.chance(0.2)))
    chain.name = draft.add("Concat", *parts[:: draft.pick((1, -1))], axis=axis)


def _reduce(chain: _Chain) -> None:
    op, axis, keep = chain.draft.pick(_REDUCTIONS), chain.axis(), chain.draft.pick((0, 1))
    if op == "ReduceSum" or chain.draft.opset >= _AXES_AS_INPUT:
        chain.then(op, ints(axis), keepdims=keep)
    else:
        chain.then(op, axes=[axis], keepdims=keep)


def _transpose(chain: _Chain) -> None:
    chain.then("Transpose", perm=chain.draft.random.permutation(chain.x.ndim).tolist())


def _reshape(chain: _Chain) -> None:
    draft, old, cut = chain.draft, chain.x.shape, chain.axis()
    joined = (*old[:cut], int(np.prod(old[cut:])))
    shape = list(draft.pick((old[::-1], joined, (*old[:cut], 1, *old[cut:]), (*old[1:], old[0]))))
    if draft.chance(0.3):
        shape[draft.pick(range(len(shape)))] = -1
    chain.then("Reshape", chain.setting(*shape))


def _slice(chain: _Chain) -> None:
    draft, axis = chain.draft, chain.axis()
    side, step = chain.x.shape[axis], draft.pick((1, 1, 2, -1, -1, -2))
    first, last = (0, 1, -side, WHOLE_ENDS[1]), (-1, side, side + 2, *WHOLE_ENDS[::2])
    ends = [draft.pick(first), draft.pick(last)][:: 1 if step > 0 else -1]
    if draft.chance(0.25):
        ends[1] = draft.pick((*first, *WHOLE_ENDS))
    chain.then("Slice", chain.setting(ends[0]), chain.setting(ends[1]), ints(axis), ints(step))


def _gather(chain: _Chain) -> None:
    axis = chain.axis()
    side = chain.x.shape[axis]
    places = chain.draft.random.randint(-side, side, chain.draft.pick(((), (1,), (2,), (side,))))
    chain.then("Gather", np.asarray(places, np.int64), axis=axis)


def _pad(chain: _Chain) -> None:
    pads = np.zeros((2, chain.x.ndim), np.int64)
    pads[:, chain.axis()] = chain.draft.random.randint(0, 3, 2)
    chain.then("Pad", pads.ravel(), np.array(chain.draft.pick((0, 0, 1.5)), chain.x.dtype))


def _expand(chain: _Chain) -> None:
    sides = [chain.draft.pick((1, n if n != 1 else 3)) for n in (1, *chain.x.shape)]
    chain.then("Expand", chain.setting(*sides[chain.draft.pick((0, 1)) :]))


def _product(chain: _Chain) -> None:
    draft, inner = chain.draft, chain.x.shape[-1:]
    shape = draft.pick((inner, (*inner, 1), (*inner, 3), (*inner, *inner), (2, *inner, 4)))
    chain.then("MatMul", draft.data(_values(draft, shape, chain.x.dtype), draft.chance(0.7)))


def _by_a_constant(chain: _Chain) -> None:
    """What an optimiser folds into the weights before or after it."""
    draft, sides = chain.draft, chain.x.shape
    shape = draft.pick(((), (1,), (1,), sides[-1:], sides[-1:], (*sides[1:2], 1, 1)[: len(sides)]))
    fits = all(a in (1, b) for a, b in zip(shape[::-1], sides[::-1]))
    op = draft.pick(("Add", "Add", "Mul", "Mul", "Mul", "Sub", "Div"))
    chain.then(op, _values(draft, shape if fits else (), chain.x.dtype))


def _window(chain: _Chain) -> None:
    draft, x = chain.draft, chain.x
    if x.ndim != 4:
        return _product(chain)
    sides = [draft.pick(range(1, min(side, 3) + 1)) for side in x.shape[2:]]
    how = {"kernel_shape": sides, "strides": [draft.pick((1, 1, 2))] * 2}
    how["pads"] = [draft.pick((0, side // 2)) for side in sides * 2]
    if draft.chance(0.3):
        return chain.then(draft.pick(("MaxPool", "AveragePool")), **how)
    group = draft.pick((1, 1, x.shape[1]))
    shape = (group * draft.pick((1, 2, 3)), x.shape[1] // group, *sides)
    bias = [_values(draft, shape[:1], x.dtype)] * draft.chance(0.5)
    return chain.then("Conv", _values(draft, shape, x.dtype) / 4, *bias, group=group, **how)


def _along_an_axis(chain: _Chain) -> None:
    chain.then(chain.draft.pick(("Softmax", "LogSoftmax", "Flatten")), axis=chain.axis())


_ELEMENTWISE = (*[_binary] * 6, _unary, _unary, _cast, _cast, _inverse, _power, _clip, _where)
_STEPS = (
    *_ELEMENTWISE,
    *(_detour, _concat, _reduce, _transpose, _reshape, _slice, _product) * 2,
    *(_concat, _reduce, _gather, _pad, _expand, _along_an_axis, _window),
)
_LINEAR = (*[_by_a_constant] * 9, _window, _window, _window, _clip, _pad, _transpose)


def _extended(draft: Draft, name: str, length: int, steps: Any) -> str:
    chain = _Chain(draft, name)
    for _ in range(length):
        had_values = chain.x.size
        if chain.x.ndim:
            draft.pick(steps)(chain)
        if had_values and not chain.x.size:  # Later steps would hide a wrong shape.
            break
    return chain.name


def chain(draft: Draft) -> None:
    """A new input, and a chain from it to a new output."""
    shape = [draft.pick(_SIDES) for _ in range(draft.pick((1, 2, 2, 3, 3, 4)))]
    start = draft.data(_values(draft, shape, np.float32), constant=False)
    if draft.chance(0.1):  # Its first step makes values of an empty tensor.
        empty = _Chain(draft, draft.data(np.zeros((*shape, 0), np.float32), constant=False))
        draft.pick((_product, _product, _concat, _reduce, _pad))(empty)
        start = empty.name
    steps = draft.pick((_STEPS, _STEPS, _ELEMENTWISE, _LINEAR))
    draft.outputs.append(_extended(draft, start, draft.pick(range(4, 11)), steps))


def tail(draft: Draft) -> None:
    """An output passes through more nodes, so that its memory is the runtime's to reuse."""
    old = draft.pick(name for name in draft.tensors("f") if name in draft.outputs)
    new = _extended(draft, old, draft.pick(range(1, 6)), draft.pick((_STEPS, (_unary, _binary))))
    if new == old:
        raise Unfit("nothing can follow that output")
    draft.outputs = [new if name == old else name for name in draft.outputs]


CHANGES = {tail: 4}
