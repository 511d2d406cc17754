"""nngate list --coverage"""

import json
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from nngate.cases.load import load_cases
from nngate.config import tools
from nngate.config.project import Project
from nngate.config.request import Request
from nngate.errors import Exit, Lost, UsageError, one_line
from nngate.formats.registry import FRAMEWORKS
from nngate.resources.lab import Lab
from nngate.run import coverage
from nngate.run.coverage import OnnxCoverage, TensorFlowCoverage

_SWEPT = 6


def show(request: Request, as_json: bool) -> int:
    if request.op or request.case or request.opset:
        raise UsageError("--coverage counts every case, so it takes no --op, --case or --opset")
    project = Project.find(Path.cwd())
    declared = [
        c for c in load_cases(project).cases if not request.suite or c.suite in request.suite
    ]
    if not declared:
        raise UsageError(f"there is no suite {', '.join(request.suite)}")
    cases = coverage.recorded(project, declared)
    found: list[OnnxCoverage | TensorFlowCoverage] = []
    code = Exit.PASSED
    with Lab() as lab:
        for framework in [
            tools.framework(text, project) for text in request.framework or FRAMEWORKS
        ]:
            try:
                if framework.name == "onnx":
                    found.append(coverage.of_onnx(lab, framework, cases, declared))
                else:
                    found.append(coverage.of_tensorflow(lab, framework, cases))
            except Lost as error:
                print(f"nngate: {error}", file=sys.stderr)
                code = Exit.INCOMPLETE
    if as_json:
        print(json.dumps(list(map(asdict, found)), indent=1))
        return code
    for each in found:
        print(*(_onnx(each) if isinstance(each, OnnxCoverage) else _tensorflow(each)), "", sep="\n")
    files = [
        file for root in project.roots for file in (root / "golden").rglob("*") if file.is_file()
    ]
    print(f"golden/ holds {sum(file.stat().st_size for file in files) / 1e6:.1f} MB")
    return code


def _onnx(found: OnnxCoverage) -> Iterator[str]:
    share = found.covered_versions / found.versions
    swept = sum(count >= _SWEPT for count in found.cases.values())
    yield f"{found.framework}: {sum(found.cases.values())} op cases, {found.patterns} patterns"
    yield f"  operators: {len(found.cases)} of {found.operators}"
    yield f"  operators with {_SWEPT} cases or more: {swept}"
    yield f"  versions from opset 7 on: {found.covered_versions} of {found.versions} ({share:.1%})"
    yield from (f"  left out: {name}: {reason}" for name, reason in found.left_out.items())


def _tensorflow(found: TensorFlowCoverage) -> Iterator[str]:
    yield f"{found.framework}: {found.cases} op cases and patterns"
    yield f"  functions: {len(found.functions)}; Keras layers: {len(found.keras_layers)}"
    yield f"  TFLite builtin operators in the converted files: {len(found.tflite_builtins)}"
    yield from textwrap.wrap(
        " ".join(found.tflite_builtins), 100, initial_indent="    ", subsequent_indent="    "
    )
    yield from (
        f"  not converted: {name}: {one_line(why, 120)}"
        for name, why in found.not_converted.items()
    )
