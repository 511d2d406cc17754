"""nngate inspect"""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from nngate.cli import model_options as m
from nngate.cli import options as o
from nngate.config.request import Request
from nngate.errors import Exit, Invalid, Lost, escaped, one_line

if TYPE_CHECKING:
    from nngate.config.project import Project
    from nngate.formats.model_file import ModelFile
    from nngate.resources import Resources
    from nngate.triage.known import Advice
    from nngate.triage.outline import Outline

_WORDS = {"unsupported": "refused", "mismatch": "wrong", "crash": "crashing", "timeout": "hanging"}


def inspect(
    subject: m.Subject,
    as_json: o.Json = False,
    trust: m.Trust = False,
    framework: o.Frameworks = None,
    toolchain: o.Toolchains = None,
    target: o.Targets = None,
    precision: o.Precisions = None,
) -> int:
    """List a model's inputs, outputs and operators, and what is likely to give trouble."""
    request = Request.of(locals())

    from nngate.config import matrix, tools
    from nngate.config.project import Project
    from nngate.kinds.pool import Kinds
    from nngate.resources import Resources
    from nngate.triage.known import advice
    from nngate.triage.outline import outline

    project = Project.find(Path.cwd())
    with Resources() as resources:
        try:
            file = _file(subject, project, request, resources)
            named = [tools.framework(label, project) for label in request.framework]
            usual = tools.reader(file.format.reader, project.root)
            reader = next((each for each in named if each.name == usual.name), usual)
            kinds = Kinds(project, resources)
            model = outline(kinds.frameworks.get(reader), file, trust)
            cells = matrix.resolve(project, request, file.format).cells if toolchain else ()
            known = [advice(kinds, project, cell, model) for cell in cells]
        except (Lost, Invalid) as error:
            print(escaped(f"nngate: {subject}: {error}"), file=sys.stderr)
            return Exit.INCOMPLETE
    if as_json:
        print(json.dumps({**asdict(model), "toolchains": list(map(asdict, known))}, indent=1))
    else:
        print(*_lines(subject, model), *(line for each in known for line in _known(each)), sep="\n")
    return Exit.PASSED


def _file(
    subject: str, project: "Project", request: Request, resources: "Resources"
) -> "ModelFile":
    from dataclasses import replace

    from nngate.formats.model_file import identify
    from nngate.run.executor import Executor
    from nngate.triage.subject import is_case, test_of

    if not is_case(subject):
        return identify(Path(subject))
    firsts = {axis: getattr(request, axis)[:1] for axis in ("toolchain", "target", "precision")}
    test = test_of(subject, project, replace(request, **firsts), resources)
    return identify(
        Executor(project, request, resources)
        .trial(test, resources.scratch.new_folder())[0]
        .model.path
    )


def _lines(subject: str, model: "Outline") -> Iterator[str]:
    about = (model.kind, model.opset and f"opset {model.opset}", one_line(model.producer))
    yield f"{escaped(subject)}: {', '.join(part for part in about if part)}"
    for side, ports in (("inputs", model.inputs), ("outputs", model.outputs)):
        yield f"\n{side}"
        yield from (f"  {one_line(p.name)}  {p.dtype} {one_line(p.show_shape())}" for p in ports)
    yield f"\noperators: {sum(model.ops.values())} nodes of {len(model.ops)} types"
    yield from (f"  {count:>5}  {one_line(op)}" for op, count in model.ops.items())
    yield from (f"\nwarning: {warning}" for warning in model.warnings)


def _known(found: "Advice") -> Iterator[str]:
    if not found.comparable:
        yield f"\n{found.toolchain}: baselines list ONNX's and TensorFlow's operators, so inspect"
        yield "the model that this file was made from"
        return
    if found.baseline is None:
        others = f" (other releases with one: {', '.join(found.others)})" * bool(found.others)
        yield f"\n{found.toolchain}: no baseline lists op cases for such a model{others}"
        return
    yield f"\n{found.toolchain}, by the baseline of {found.baseline}:"
    for each in found.troubles:
        share = f"{len(each.cases)}{f' of {each.of}' * bool(each.of)} cases"
        free = f"; free of it: {', '.join(each.free_in)}" if each.free_in else ""
        why = f" ({one_line(each.reason, 120)})" * bool(each.reason)
        word = _WORDS.get(each.status, each.status)
        yield f"  {'+'.join(each.ops)}: {word} in {share}, such as {each.cases[0]}{why}{free}"
    if not found.troubles:
        yield "  none of its operators is known to fail"
    elif not any(each.free_in for each in found.troubles):
        others = ", ".join(found.others) or "there is none"
        yield f"  no other baseline shows these passing ({others})"
