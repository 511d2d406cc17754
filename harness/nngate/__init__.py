"""A conformance and regression gate for neural-network deployment toolchains."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = ["Gate", "Graph", "Layer", "Result", "Tolerance", "model", "node_cases"]

if TYPE_CHECKING:
    from nngate.cases.declare import model, node_cases
    from nngate.cases.graph import Graph, Layer
    from nngate.config.tolerance import Tolerance
    from nngate.plugin.gate import Gate
    from nngate.results import Result

# Imported on first use, so that the command line starts quickly.
_HOMES = {
    "Gate": "plugin.gate",
    "Graph": "cases.graph",
    "Layer": "cases.graph",
    "Result": "results",
    "Tolerance": "config.tolerance",
    "model": "cases.declare",
    "node_cases": "cases.declare",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'nngate' has no attribute {name!r}")
    return getattr(import_module(f"nngate.{_HOMES[name]}"), name)
