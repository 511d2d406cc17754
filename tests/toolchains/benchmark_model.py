"""A stand-in for TFLite's benchmark_model: its flags, its output file, and its line of timings.

It follows benchmark_tflite_model.cc and gpu_delegate_provider.cc of tensorflow/tensorflow. Its GPU
lacks the operators named in GPU_LACKS.
"""

import argparse
import math
import os
import sys

import numpy as np
from ai_edge_litert.interpreter import Interpreter

parser = argparse.ArgumentParser()
for flag in (
    "graph",
    "input_layer",
    "input_layer_shape",
    "input_layer_value_files",
    "output_filepath",
):
    parser.add_argument(f"--{flag}", required=True)
parser.add_argument("--use_gpu", default="false")
parser.add_argument("--gpu_precision_loss_allowed", default="true")
parser.add_argument("--require_full_delegation", default="false")
given = parser.parse_known_args()[0]

model = Interpreter(given.graph)
lacking = {node["op_name"] for node in model._get_ops_details()} & {os.environ.get("GPU_LACKS")}
if given.use_gpu == "true" and lacking:
    print("ERROR: Following operations are not supported by GPU delegate:")
    print(f"{min(lacking)}: Operation is not supported.")
    if given.require_full_delegation == "true":
        sys.exit("ERROR: Disallowed CPU fallback detected.\nERROR: Benchmarking failed.")
in_fp16 = given.use_gpu == given.gpu_precision_loss_allowed == "true" and not lacking
model.allocate_tensors()
files = dict(pair.rsplit(":", 1) for pair in given.input_layer_value_files.split(","))
names, shapes = given.input_layer.split(","), given.input_layer_shape.split(":")
for port, name, shape in zip(model.get_input_details(), names, shapes, strict=True):
    sides = [int(side) for side in shape.split(",")]
    values = np.fromfile(files[name], port["dtype"], math.prod(sides))
    model.set_tensor(port["index"], values.reshape(sides))
model.invoke()
with open(given.output_filepath, "wb") as file:
    for port in model.get_output_details():
        values = model.get_tensor(port["index"])
        file.write(values.astype("float16" if in_fp16 else values.dtype).astype(values.dtype))
print(
    "INFO: Inference timings in us: Init: 900, First inference: 4000, "
    "Warmup (avg): 3000, Inference (avg): 2500"
)
