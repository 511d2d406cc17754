"""Writes the graph builder's layers as an ONNX model, at any opset from 11."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from nngate.worker import wire
from nngate.worker.frameworks.for_onnx.onnx_emit_sequences import SequenceWriter, arranged_weights

ML = "ai.onnx.ml"
_PLAIN = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "exp": "Exp",
    "tanh": "Tanh",
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "matmul": "MatMul",
}
_WINDOWS = {
    "conv": "Conv",
    "depthwise": "Conv",
    "max_pool": "MaxPool",
    "average_pool": "AveragePool",
}


def write_model(network: str, path: str, opset: int, batch: int) -> None:
    """Build the network stored in the file `network`."""
    newest = onnx.defs.onnx_opset_version()
    if opset > newest:
        raise ValueError(f"onnx {onnx.__version__} has no opset above {newest}")
    with open(network, "rb") as file:
        layers = wire.decode(file.read())
    writer = _Writer(layers, opset, batch)
    ports: dict[str, list[Any]] = {"input": [], "output": []}
    for layer in layers:
        if layer["port"]:
            index = layer["kind"] in ("argmax", "top_k") or layer["settings"].get("integers")
            kind = onnx.TensorProto.INT64 if index else onnx.TensorProto.FLOAT
            shape = [batch * layer["regions"], *layer["shape"]]
            ports[layer["port"]].append(helper.make_tensor_value_info(layer["name"], kind, shape))
    model = stamped(
        helper.make_graph(writer.nodes, "nngate", ports["input"], ports["output"]), opset
    )
    for name, array in writer.constants.items():  # One at a time, to hold one copy fewer.
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    with open(path, "wb") as out:
        out.write(model.SerializeToString())


def ml_opset(opset: int) -> int:
    """The opset of ai.onnx.ml that was released with this one of the default domain."""
    return int(max(row[3] for row in helper.VERSION_TABLE if row[2] <= opset))


def stamped(graph: Any, opset: int) -> Any:
    imports = [helper.make_opsetid("", opset)]
    if any(node.domain == ML for node in graph.node):
        imports.append(helper.make_opsetid(ML, ml_opset(opset)))
    # An old runtime refuses a new IR version. Below 4, every weight would have to be an input.
    ir_version = max(4, helper.find_min_ir_version_for(imports))
    return helper.make_model(
        graph, opset_imports=imports, ir_version=ir_version, producer_name="nngate"
    )


def operators(layers: list[dict[str, Any]], opset: int) -> list[str]:
    """Return the operator types that these layers become. No weights are needed."""
    return sorted({node.op_type for node in _Writer(layers, opset, 1).nodes})


class _Writer:
    def __init__(self, layers: list[dict[str, Any]], opset: int, batch: int) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Any] = {}
        self._weights: dict[str, dict[str, Any]] = {}
        self.opset, self.batch = opset, batch
        self.shapes = {layer["name"]: layer["shape"] for layer in layers}
        for layer in layers:
            if layer["kind"] != "input":
                self._name = layer["name"]
                self._layer(layer)
                self.nodes[-1].name = self.nodes[-1].output[-1] = self._name

    def node(self, op: str, *operands: Any, **attributes: Any) -> str:
        """Add a node, and return its last output's name. Non-string operands become constants."""
        name = f"{self._name}.{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else f"{name}.{n}" for n, x in enumerate(operands)]
        for each, x in zip(inputs, operands):
            if not isinstance(x, str):
                floats = np.asarray(x).dtype.kind == "f"
                self.constants[each] = np.asarray(x, np.float32 if floats else np.int64)
        outputs = [f"{name}.values", name] if op == "TopK" else [name]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return name

    def reduce(self, op: str, x: str, axis: int, keep: int) -> str:
        if self.opset >= (13 if op == "ReduceSum" else 18):
            return self.node(op, x, [axis], keepdims=keep)
        return self.node(op, x, axes=[axis], keepdims=keep)

    def _layer(self, layer: dict[str, Any]) -> None:
        kind, given, shape, node = layer["kind"], layer["settings"], layer["shape"], self.node
        arranged = arranged_weights(layer)
        weights = {f"{self._name}.{role}": np.asarray(w) for role, w in arranged.items()}
        self.constants.update(weights)
        if "shares" in given:
            weights = self._weights[given["shares"]]
        self._weights[self._name] = weights
        operands, x = [*layer["inputs"], *weights], layer["inputs"][0]
        axis, rows = given.get("axis", 0) + 1, self.batch * layer["regions"]
        if kind in _WINDOWS:
            window = {
                "kernel_shape": np.broadcast_to(given["kernel"], 2).tolist(),
                "strides": [given["stride"]] * 2,
                "pads": np.broadcast_to(given["pad"], 2).tolist() * 2,
                "dilations": [given["dilation"]] * 2 if "dilation" in given else None,
                "group": shape[0] if kind == "depthwise" else None,
            }
            node(_WINDOWS[kind], *operands, **window)
        elif kind == "deconv":
            node("ConvTranspose", *operands, kernel_shape=[2, 2], strides=[2, 2])
        elif kind == "batch_norm":
            node("BatchNormalization", *operands, epsilon=given["epsilon"])
        elif kind == "global_average_pool":
            node("Flatten", node("GlobalAveragePool", x))
        elif kind == "dense":
            node("Gemm", *operands, transB=1)
        elif kind == "clip":
            node("Clip", x, given["low"], given["high"])
        elif kind == "softmax":
            self._softmax(x, axis, len(shape))
        elif kind == "l2_normalise":
            node("Div", x, self.reduce("ReduceL2", x, axis, 1))
        elif kind == "affine":
            for role, values in layer["constants"].items():
                x = node("Mul" if role == "times" else "Add", x, values)
        elif kind in ("reduce_max", "reduce_sum"):
            self.reduce("ReduceMax" if kind == "reduce_max" else "ReduceSum", x, len(shape) + 1, 0)
        elif kind == "top_k":
            node("TopK", x, shape[-1:])
        elif kind == "argmax":
            node("ArgMax", x, axis=1, keepdims=0)
        elif kind == "resize":
            self._resize(x, [rows, *shape], given["linear"])
        elif kind == "pixel_shuffle":
            node("DepthToSpace", x, blocksize=given["factor"])
        elif kind == "concat":
            node("Concat", *operands, axis=axis)
        elif kind == "slice":
            node("Slice", x, [given["start"]], [given["start"] + shape[axis - 1]], [axis])
        elif kind == "reshape":
            node("Reshape", x, [rows, *shape])
        elif kind == "transpose":
            node("Transpose", x, perm=[0, *(n + 1 for n in given["order"])])
        elif kind == "select_boxes":
            self._select(x, operands[1], layer["regions"], **given)
        elif kind == "roi_align":
            self._align(x, operands[1:], layer["regions"], shape[-1], given["stride"])
        elif kind in _PLAIN:
            node(_PLAIN[kind], *operands)
        else:
            stored = {name.rpartition(".")[2]: name for name in weights}
            SequenceWriter(self, layer, stored).write()

    def _softmax(self, x: str, axis: int, last: int) -> None:
        if self.opset >= 13 or axis == last:
            self.node("Softmax", x, axis=axis)
            return
        swap = [{axis: last, last: axis}.get(n, n) for n in range(last + 1)]
        y = self.node("Softmax", self.node("Transpose", x, perm=swap), axis=last)
        self.node("Transpose", y, perm=swap)

    def _resize(self, x: str, shape: list[int], linear: bool) -> None:
        absent: Any = "" if self.opset >= 13 else np.zeros(0)
        if linear:
            how = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
            self.node("Resize", x, absent, absent, shape, **how)
        else:
            how = {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
            scales = [1.0, 1.0, *np.divide(shape[2:], self.shapes[x][1:])]
            self.node("Resize", x, absent, scales, mode="nearest", **how)

    def _select(self, boxes: str, scores: str, count: int, overlap: float, among: int) -> None:
        node, batch = self.node, self.batch
        best = node("TopK", scores, [among])
        places = node("Expand", node("Reshape", best, [batch, among, 1]), [batch, among, 4])
        boxes = node("GatherElements", boxes, places, axis=1)
        scores = node("Reshape", f"{best}.values", [batch, 1, among])
        kept = node("NonMaxSuppression", boxes, scores, [count], [overlap])
        node(
            "Reshape",
            node("GatherND", boxes, node("Gather", kept, [0, 2], axis=1)),
            [batch * count, 4],
        )

    def _align(self, boxes: str, maps: list[str], count: int, size: int, stride: int) -> None:
        node, pictures = self.node, np.arange(self.batch).repeat(count)
        bins: dict[str, Any] = {"output_height": size, "output_width": size, "sampling_ratio": 2}
        if self.opset >= 16:  # Keep the behaviour of earlier opsets.
            bins["coordinate_transformation_mode"] = "output_half_pixel"
        y = node("RoiAlign", maps[0], boxes, pictures, spatial_scale=1 / stride, **bins)
        if len(maps) > 1:
            near, far = (node("Slice", boxes, [n], [n + 2], [1]) for n in (0, 2))
            side = self.reduce("ReduceProd", node("Sqrt", node("Sub", far, near)), 1, 1)
            side = node("Reshape", side, [len(pictures), 1, 1, 1])
        for level, source in enumerate(maps[1:], start=1):
            scale = 1 / (stride * 2**level)
            coarser = node("RoiAlign", source, boxes, pictures, spatial_scale=scale, **bins)
            y = node("Where", node("Greater", side, 56.0 * 2**level), coarser, y)
