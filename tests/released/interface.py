"""Prints the public names and the command line of the installed nngate, as JSON."""

import argparse
import dataclasses
import inspect
import json
from importlib import import_module

import typer

import nngate
from nngate.cli import app
from nngate.plugin import pytest_addoption

MODULES = ("data", "worker.adapter", "worker.values")
TOOLCHAINS = ("litert", "onnxruntime", "openvino", "rknn")


def parameters(function):
    return [
        [each.name, each.kind.name, each.default is not each.empty]
        for each in inspect.signature(function).parameters.values()
    ]


def members(name, thing):
    """Each public name, with its parameters if it is called."""
    called = inspect.isfunction(thing) or dataclasses.is_dataclass(thing)
    yield name, parameters(thing) if called and callable(thing) else None
    if inspect.isclass(thing):
        for field in getattr(thing, "model_fields", ()):
            yield f"{name}.{field}", None
        for base in (base for base in thing.__mro__ if base.__module__.startswith("nngate")):
            for member, value in vars(base).items():
                if not member.startswith(("_", "model_")):
                    yield from members(f"{name}.{member}", value)


def names():
    for name in nngate.__all__:
        yield from members(name, getattr(nngate, name))
    for path in MODULES:
        module = import_module(f"nngate.{path}")
        for name, thing in vars(module).items():
            own = getattr(thing, "__module__", "") == module.__name__ or name.isupper()
            if (own or name == "Value") and not name.startswith("_"):
                yield from members(f"{path}.{name}", thing)


def flags(name, command):
    own = [word for each in command.params for word in (*each.opts, *each.secondary_opts)]
    yield name, sorted(word for word in own if word.startswith("-"))
    for word, inner in getattr(command, "commands", {}).items():
        yield from flags(f"{name} {word}", inner)


def pytest_flags():
    found = []
    group = argparse.Namespace(addoption=lambda flag, **_: found.append(flag))
    pytest_addoption(argparse.Namespace(getgroup=lambda _: group))
    return sorted(found)


def toolchain_options():
    from nngate.config.facts import read_adapter, toolchain_file

    return {name: sorted(read_adapter(toolchain_file(name)).facts.options) for name in TOOLCHAINS}


def interface():
    commands = dict(flags("nngate", typer.main.get_command(app))) | {"pytest": pytest_flags()}
    return {"names": dict(names()), "flags": commands | toolchain_options()}


if __name__ == "__main__":
    parts = (
        f'"{title}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in part.items())
        + "\n}"
        for title, part in interface().items()
    )
    print("{\n" + ",\n".join(parts) + "\n}")
