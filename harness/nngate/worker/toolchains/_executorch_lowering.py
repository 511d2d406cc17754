"""ExecuTorch's way from an exported program to a .pte file."""

from __future__ import annotations

import importlib
import os
from typing import Any, Mapping

import torch
from executorch import exir
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass
from torch.utils import _pytree as pytree

from nngate.worker.adapter import Findings, Job, Unavailable
from nngate.worker.scheme import Scheme

# Methods of the .pte file, through which a board learns these facts too.
KEEPS_STATE, CHANGED_INPUTS = "nngate_keeps_state", "nngate_changed_inputs"
_FLATC = "executorch/data/bin/flatc"
_ONLY_MOVES = ("getitem", "alloc", "executorch_call_delegate")


def lowered(job: Job, precision: str, options: Mapping[str, Any]) -> tuple[bytes, Findings]:
    # It would look for its own flatc on PATH, where an environment from conda does not have it.
    flatc = (
        importlib.import_module("importlib.metadata").distribution("executorch").locate_file(_FLATC)
    )
    os.environ.setdefault("FLATC_EXECUTABLE", str(flatc))
    program, scheme = _program(job), None
    if precision == "int8" and not job.as_given:
        per_channel = options.get("quantiser", {}).get("is_per_channel", True)
        program, scheme = _quantised(program, job, per_channel), Scheme(per_channel=per_channel)
    quantised = any("quantized_decomposed" in str(node.target) for node in program.graph.nodes)
    if quantised:  # Its kernels for the rounding that is not delegated.
        importlib.import_module("executorch.kernels.quantized")
    signature = program.run_decompositions({}).graph_signature if _mutates(program) else None
    buffers = list(signature.buffers_to_mutate.values()) if signature else []
    changed = len(signature.user_inputs_to_mutate) if signature else 0
    facts = {KEEPS_STATE: len(buffers), CHANGED_INPUTS: changed}
    edge = exir.to_edge_transform_and_lower(
        program,
        partitioner=[XnnpackPartitioner()] if options["backend"] == "xnnpack" else [],
        constant_methods={name: count for name, count in facts.items() if count} or None,
    )
    found = Findings(
        precisions=["int8"] * quantised,
        cpu_ops=_not_delegated(edge.exported_program().graph_module),
        scheme=scheme,
    )
    # By default, a buffer that the model changes starts with whatever the memory holds.
    passes = [InitializedMutableBufferPass([""])] if buffers else []
    return bytes(edge.to_executorch(exir.ExecutorchBackendConfig(passes=passes)).buffer), found


def _program(job: Job) -> Any:
    """Return the file's program, with plain tensors as its inputs."""
    from nngate.worker.frameworks.for_torch import torch_files  # A board does not have it.

    try:
        model = torch_files.from_exported.__wrapped__(job.model)  # Lowering changes the program.
    except torch_files.Unreadable as error:
        raise Unavailable(
            f"this release of ExecuTorch runs on torch {torch.__version__}, "
            f"so export the model with that: {error}"
        ) from error
    if all(map(torch.is_tensor, pytree.tree_leaves(model.stored.example_inputs))):
        return model.stored
    return _exported(model.module, (tuple(model.examples), {}), job)


def _exported(module: Any, examples: Any, job: Job) -> Any:
    """`examples` has the arguments and the keywords of a call."""
    open_axes = [[n for n, side in enumerate(p.shape or ()) if side is None] for p in job.inputs]
    shapes = torch.export.ShapesCollection()
    for example, axes in zip(pytree.tree_leaves(examples), open_axes):
        shapes[example] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    return torch.export.export(module, *examples, dynamic_shapes=shapes if any(open_axes) else None)


def _mutates(program: Any) -> bool:
    schemas = (getattr(node.target, "_schema", None) for node in program.graph.nodes)
    signature = program.graph_signature
    listed = signature.buffers_to_mutate or signature.user_inputs_to_mutate
    return bool(listed) or any(schema and schema.is_mutable for schema in schemas)


def _quantised(program: Any, job: Job, per_channel: bool) -> Any:
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    from nngate.worker.frameworks.for_torch.torch_model import to_torch

    layout = pytree.tree_structure(program.example_inputs)
    config = xnnpack.get_symmetric_quantization_config(is_per_channel=per_channel)
    observed = prepare_pt2e(program.module(), xnnpack.XNNPACKQuantizer().set_global(config))
    with torch.no_grad():
        for sample in job.calibration:
            arguments, keywords = layout.unflatten(list(map(to_torch, sample.values())))
            observed(*arguments, **keywords)
    return _exported(convert_pt2e(observed), program.example_inputs, job)


def _not_delegated(module: Any) -> list[str]:
    graphs = (each.graph for each in module.modules() if isinstance(each, torch.fx.GraphModule))
    targets = (node.target for each in graphs for node in each.nodes if node.op == "call_function")
    names = (".".join(target.__name__.split(".")[:2]) for target in targets)
    return sorted(name for name in names if name not in _ONLY_MOVES)
