"""Checks whether a Keras file contains code, without loading it in Keras."""

from __future__ import annotations

import json
import zipfile
from typing import Any, Iterator

# These hold bytecode, a pickle, or the path of another program.
_CODE = {"Lambda", "__lambda__", "TorchModuleWrapper", "TFSMLayer"}
_TRUSTED_MODULES = ("keras", "tf_keras", "builtins")


def code_in(path: str) -> str | None:
    """Describe the code that would run when the model loads, or return None."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith(".npz") for name in archive.namelist()):
                return "weights in an .npz, which Keras may unpickle"
            config = json.loads(archive.read("config.json"))
    else:
        import h5py

        with h5py.File(path, "r") as file:
            if "model_config" not in file.attrs:
                raise ValueError("it holds weights, but no model")
            config = json.loads(file.attrs["model_config"])
    return next(_findings(config), None)


def _findings(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        kind, module = str(node.get("class_name")), str(node.get("module") or "keras")
        if kind in _CODE:
            yield f"a {kind.strip('_')} layer"
        elif (
            module.split(".")[0] not in _TRUSTED_MODULES
            or ".utils" in module
            or (module == "builtins" and kind != "function")
        ):
            yield f"a call into {module}"
        elif str(node.get("function", "")).startswith(
            ("io.", "raw_ops.", "compat.", "py_function", "numpy_function")
        ):
            yield f"a call of tf.{node['function']}"
    for child in (
        node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    ):
        yield from _findings(child)
