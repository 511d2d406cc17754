"""Loads .pt2 and TorchScript files. Either can run code, so the host asks for --trust first."""

from __future__ import annotations

import functools
import logging
import re
import zipfile
from logging.handlers import BufferingHandler
from typing import Any, Callable, Mapping, Sequence

import torch
from torch.utils import _pytree as pytree

from nngate.worker.frameworks.for_torch.torch_model import (
    TorchModel,
    port_of,
    to_torch,
    type_of,
    unchanged,
    zeros,
)

_UNKNOWN_CLASS = re.compile(r"Deserializing (\S+) in pytree is not registered")
_WRITER = re.compile(rb'"torch_version": *"(\d+\.\d+\.\d+)')


class Unreadable(Exception):
    pass


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Calls a module with the arguments that `arranged` makes of plain tensors."""

    def __init__(self, inner: Any, arranged: Callable[[Sequence[Any]], Any]) -> None:
        super().__init__()
        self.inner, self._arranged, self.training = inner, arranged, False

    def unflattened(self, inputs: Sequence[Any]) -> Any:
        arguments, keywords = self._arranged(inputs)
        return self.inner(*arguments, **keywords)

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        results = pytree.tree_flatten(self.unflattened(inputs))[0]
        return tuple(each for each in results if torch.is_tensor(each))


def _exported_program(path: str) -> Any:
    """Load a .pt2. A class that only wraps its outputs need not be installed here."""
    log, logged = logging.getLogger("torch.export"), BufferingHandler(1000)
    while True:
        log.addHandler(logged)  # Newer releases log the real error, and raise a general one.
        try:
            with open(path, "rb") as file:
                return torch.export.load(file)
        except Exception as error:
            causes = [each.exc_info[1] for each in logged.buffer if each.exc_info]
            why = str([error, *causes][-1])
            if not _stand_in_for(why):
                raise Unreadable(_why_not_loaded(path, why)) from error
        finally:
            log.removeHandler(logged)
            logged.flush()


def _stand_in_for(error: str) -> bool:
    found = _UNKNOWN_CLASS.search(error)
    if not found or found.group(1) in pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
        return False
    kind = type("Results", (list,), {})
    pytree.register_pytree_node(
        kind,
        lambda results: (list(results), results.context),
        lambda values, context: _with_context(kind(values), context),
        serialized_type_name=found.group(1),
        flatten_with_keys_fn=lambda results: (
            [(pytree.SequenceKey(number), each) for number, each in enumerate(results)],
            results.context,
        ),
    )
    return True


def _with_context(results: Any, context: Any) -> Any:
    results.context = context
    return results


def _why_not_loaded(path: str, error: str) -> str:
    with zipfile.ZipFile(path) as archive:
        texts = (archive.read(name) for name in archive.namelist() if name.endswith(".json"))
        writer = next(filter(None, map(_WRITER.search, texts)), None)
    own = torch.__version__.partition("+")[0]
    if writer is None:
        return (
            f"torch {own} cannot load it, and it does not name the release that wrote it: "
            f"give that one, as --framework torch==VERSION ({error})"
        )
    other = writer.group(1).decode()
    if other == own:
        return f"torch {own}, which wrote it, cannot load it: {error}"
    return (
        f"torch {other} wrote it, and torch {own} cannot load it: give --framework torch=={other}"
    )


def load(path: str, format: str, examples: Mapping[str, Any]) -> TorchModel:
    return from_exported(path) if format == "pt2" else _from_script(path, examples)


@functools.lru_cache(maxsize=1)
def from_exported(path: str) -> TorchModel:
    program = _exported_program(path)
    if program.example_inputs is None:
        raise Unreadable("it holds no example inputs: save it with them")
    specs = program.graph_signature.input_specs
    names = {spec.arg.name for spec in specs if spec.kind.name == "USER_INPUT"}
    fed = {node.name: node.meta.get("val") for node in program.graph.nodes if node.name in names}
    for name in (name for name, x in fed.items() if isinstance(x, torch.SymInt)):
        raise Unreadable(f"its input {name} is a number that may vary, and only tensors can be fed")
    leaves, layout = pytree.tree_flatten(program.example_inputs)
    places = [number for number, leaf in enumerate(leaves) if torch.is_tensor(leaf)]

    def arranged(inputs: Sequence[Any]) -> Any:
        given = dict(zip(places, inputs))
        return pytree.tree_unflatten([given.get(n, x) for n, x in enumerate(leaves)], layout)

    inputs = [port_of(name, x) for name, x in fed.items() if torch.is_tensor(x)]
    examples = [leaves[number].detach() for number in places]
    return TorchModel(_Flat(program.module(), arranged), inputs, examples, (), program)


@functools.lru_cache(maxsize=1)
def _script(path: str) -> Any:
    try:
        return torch.jit.load(path, "cpu", _restore_shapes=True).eval()
    except Exception as error:
        raise Unreadable(f"torch {torch.__version__} cannot load it: {error}") from error


def _from_script(path: str, examples: Mapping[str, Any]) -> TorchModel:
    """TorchScript declares no shapes, so it needs an example of each input."""
    script, names = _script(path), list(examples)
    flat = _Flat(script, lambda inputs: ((), dict(zip(names, inputs))))
    inputs = [port_of(name, x) for name, x in examples.items()]
    return TorchModel(flat, inputs, list(examples.values()), (), script)


def script_that_runs(path: str, given: Mapping[str, Any]) -> TorchModel:
    """`given` has a tensor or a shape, by name or in order. The rest are as they were traced."""
    script = _script(path)
    arguments = script.forward.schema.arguments[1:]
    arguments = [each for each in arguments if each.name in given or not each.has_default_value()]
    for each in arguments:
        if str(each.type) not in ("Tensor", "Optional[Tensor]"):
            raise Unreadable(f"its input {each.name} is a {each.type}, and only tensors can be fed")
    names = [each.name for each in arguments]
    kinds = zip(names, [value.type() for value in script.graph.inputs()][1:])
    traced = {
        name: torch.empty(kind.sizes(), dtype=kind.dtype(), device="meta")
        for name, kind in kinds
        if kind.kind() == "TensorType" and kind.sizes() is not None
    }
    if all(re.fullmatch(r"(arr_)?\d*", key) for key in given):
        given = dict(zip(names, given.values()))
    for name in (name for name in names if name not in given and name not in traced):
        raise Unreadable(f"it does not say what {name} is: give --shape {name}=..., or --inputs")

    def example(name: str, guess: str) -> Any:
        dtype = type_of(traced[name]) if name in traced else guess
        if name not in given or isinstance(given[name], list):
            return zeros(dtype, given[name] if name in given else traced[name].shape)
        value = to_torch(given[name])
        alike = name in traced or value.dtype == torch.float64  # As NumPy makes them by default.
        return value.to(getattr(torch, dtype)) if alike else value

    failures = []
    for guess in ("float32", "int64"):
        model = _from_script(path, {name: example(name, guess) for name in names})
        try:
            model.run(model.examples)
        except RuntimeError as error:
            failures.append(str(error).strip().splitlines()[-1])
            continue
        for port in model.inputs:
            if port["name"] in given:  # Other samples may have other sizes.
                port["shape"] = [None] * len(port["shape"])
        return model
    raise Unreadable(f"it does not run on such inputs: see --shape and --inputs ({failures[0]})")


def output_names(model: TorchModel) -> list[str]:
    """The keys, if a file's model returns a flat dict. Otherwise the outputs are numbered."""
    with unchanged(model.module):
        results = model.module.unflattened([x.clone() for x in model.examples])
    count = sum(map(torch.is_tensor, pytree.tree_flatten(results)[0]))
    keys = list(results) if isinstance(results, dict) else getattr(results, "context", None)
    if isinstance(keys, list) and len(keys) == count and all(isinstance(k, str) for k in keys):
        taken = {port["name"] for port in model.inputs}
        return [f"{key}_out" if key in taken else key for key in keys]
    return [f"output_{number}" for number in range(count)]
