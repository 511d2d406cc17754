"""The ways in which a node of a graph can be made faulty."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT
INTEGERS = (TensorProto.INT32, TensorProto.INT64)


class Site:
    """A node, with the means to put others before and after it."""

    def __init__(self, model, node, types):
        self.node, self.before, self.after = node, [], []
        self._model, self._types = model, types
        self.opset = model.opset_import[0].version

    def type(self, name):
        return self._types.get(name, (0, None))[0]

    def shape(self, name):
        return self._types.get(name, (0, None))[1]

    def get(self, name, default=None):
        found = [helper.get_attribute_value(a) for a in self.node.attribute if a.name == name]
        return (
            (found[0].decode() if isinstance(found[0], bytes) else found[0]) if found else default
        )

    def set(self, name, value=None):
        kept = [a for a in self.node.attribute if a.name != name]
        del self.node.attribute[:]
        self.node.attribute.extend(
            kept if value is None else [*kept, helper.make_attribute(name, value)]
        )

    def constant(self, name):
        found = [t for t in self._model.graph.initializer if t.name == name]
        return numpy_helper.to_array(found[0]) if found else None

    def source(self, op, position=0):
        """The node that feeds this one, if it is of that operator."""
        nodes = self._model.graph.node
        found = [n for n in nodes if n.op_type == op and self.node.input[position] in n.output]
        return Site(self._model, found[0], self._types) if found else None

    def emit(self, into, op, *inputs, **attributes):
        name = f"{self.node.output[0]}.{len(self.before)}.{len(self.after)}"
        names = [x if isinstance(x, str) else f"{name}.{n}" for n, x in enumerate(inputs)]
        for each, x in zip(names, inputs, strict=True):
            if not isinstance(x, str):
                array = np.asarray(x, np.float32 if isinstance(x, float) else None)
                self._model.graph.initializer.append(numpy_helper.from_array(array, each))
        into.append(helper.make_node(op, names, [name], **attributes))
        return name

    def change_input(self, position, change):
        self.node.input[position] = change(
            partial(self.emit, self.before), self.node.input[position]
        )

    def change_output(self, change):
        name = self.node.output[0]
        self.node.output[0] = f"{name}.sound"
        change(partial(self.emit, self.after), self.node.output[0])
        self.after[-1].output[0] = name


@dataclass(frozen=True)
class Fault:
    kind: str
    op: str
    what: str
    plant: Callable[[Site], None]

    @property
    def name(self):
        return f"{self.op}: {self.what}"


def ignore_attribute(name, site):
    site.set(name)


def ignore_input(name, site):
    slots = [slot.name for slot in onnx.defs.get_schema(site.node.op_type, site.opset).inputs]
    if name in slots[: len(site.node.input)]:
        site.node.input[slots.index(name)] = ""


def misread(name, value, other, site):
    if site.get(name) == value:
        site.set(name, other)


def shift_border(axis, site):
    pads = site.get("pads")
    if pads and len(pads) == 4 and pads[axis + 2] > 0:
        pads[axis], pads[axis + 2] = pads[axis] + 1, pads[axis + 2] - 1
        site.set("pads", pads)


def swap_border(site):
    if pads := site.get("pads"):
        site.set("pads", pads[len(pads) // 2 :] + pads[: len(pads) // 2])


def drop_last(axis, block, site):
    name = site.node.output[0]
    shape = site.shape(name)
    if (
        site.type(name) == FLOAT
        and len(shape or ()) > 1
        and shape[axis] > block
        and shape[axis] % block
    ):
        mask = np.ones(shape[axis], np.float32)
        mask[-1] = 0
        spread = mask.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))
        site.change_output(lambda emit, y: emit("Mul", y, spread))


def repeat_first_item(site):
    shape = site.shape(site.node.output[0])
    if len(shape or ()) > 2 and shape[0] > 1:
        site.change_output(lambda emit, y: emit("Gather", y, np.zeros(shape[0], np.int64)))


def in_fp16(site):
    def rounded(
        emit, x
    ):  # Veltkamp's split keeps 11 bits. A pair of casts might be optimised away.
        scaled = emit("Mul", x, 8193.0)
        return emit("Sub", scaled, emit("Sub", scaled, x))

    if site.type(site.node.input[0]) == site.type(site.node.output[0]) == FLOAT:
        site.change_input(0, rounded)
        site.change_output(rounded)


def through_floats(site):
    def rounded(kind, emit, x):
        return emit("Cast", emit("Abs", emit("Cast", emit("Abs", x), to=FLOAT)), to=kind)

    for position, name in enumerate(site.node.input[: 1 if "Reduce" in site.node.op_type else 2]):
        if (kind := site.type(name)) in INTEGERS and site.opset >= 9:
            site.change_input(
                position, lambda e, x, k=kind: e("Mul", e("Sign", x), rounded(k, e, x))
            )


def nudge(by, site):
    """Away from zero, which decides every tie that way."""
    if site.type(site.node.input[0]) == FLOAT and site.opset >= 9:
        site.change_input(0, lambda emit, x: emit("Add", x, emit("Mul", emit("Sign", x), by)))


def cast_rounds(site):
    if site.get("to") in INTEGERS:
        nudge(0.5, site)


def divide_floors(site):
    if site.type(site.node.input[0]) in INTEGERS and site.opset >= 10:
        divisor = site.node.input[1]
        site.change_input(0, lambda emit, x: emit("Sub", x, emit("Mod", x, divisor)))


def saturates(site):
    if site.type(site.node.output[0]) == TensorProto.UINT8:
        for position in (0, 1):
            site.change_input(position, lambda emit, x: emit("Cast", x, to=FLOAT))
        site.change_output(lambda e, y: e("Cast", e("Clip", y, 0.0, 255.0), to=TensorProto.UINT8))


def starts_at_zero(site):
    padded = site.node.op_type != "MaxPool" or any(site.get("pads", ()))
    if padded and site.type(site.node.output[0]) == FLOAT:
        site.change_output(lambda emit, y: emit("Relu", y))


def overflows(site):
    """As exp does, where the largest value is not taken off first."""
    if site.type(site.node.input[0]) == FLOAT and site.opset >= 8:
        site.change_input(0, lambda emit, x: emit("Max", emit("Min", x, 88.0), -103.0))


def clamps_indices(site):
    if site.opset >= 12:
        kind = helper.tensor_dtype_to_np_dtype(site.type(site.node.input[1]))
        site.change_input(1, lambda emit, x: emit("Max", x, np.zeros((), kind)))


def absorbs_pad(site):
    pad = site.source("Pad")
    widths = pad and len(pad.node.input) > 1 and pad.constant(pad.node.input[1])
    if (
        not isinstance(widths, np.ndarray)
        or len(widths) != 8
        or not 0 <= widths.min() <= widths.max() < 3
    ):
        return
    if not (site.get("auto_pad") or any(site.get("pads", ())) or widths[[0, 1, 4, 5]].any()):
        site.node.input[0] = pad.node.input[0]
        site.set("pads", widths[[2, 3, 6, 7]].tolist())


def skips(op, site):
    if earlier := site.source(op):
        site.node.input[0] = earlier.node.input[0]


def after(op, plant, site):
    if site.source(op):
        plant(site)


def as_a_bias(site):
    values, shape = site.constant(site.node.input[1]), site.shape(site.node.input[0])
    if values is not None and shape and values.shape == (shape[1],) and len(shape) == 4:
        site.change_input(1, lambda emit, _: emit("Identity", values.reshape(-1, 1, 1)))


def as_relu6(site):
    if len(site.node.input) == 3:
        site.change_input(1, lambda emit, _: emit("Identity", 0.0))
        site.change_input(2, lambda emit, _: emit("Identity", 6.0))


def cancels_transposes(site):
    if site.source("Transpose") and (shape := site.shape(site.node.input[0])):
        skips("Transpose", site)
        site.set("perm", list(range(len(shape))))


def sinks_transpose(site):
    """It is moved past the node, whose axis stays as it was."""
    if (earlier := site.source("Transpose")) and earlier.get("perm"):
        skips("Transpose", site)
        site.change_output(lambda emit, y: emit("Transpose", y, perm=earlier.get("perm")))
