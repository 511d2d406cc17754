"""The folder that `reduce` writes: for the vendor, and for fixtures/ as a regression case."""

import json
import pprint
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from nngate import __version__
from nngate.boards.runtime import zipped
from nngate.cases import tensorfile
from nngate.cases.built import Trial
from nngate.cases.case import CHECK, FileCase
from nngate.cases.dropped import RECORD, SCRIPT
from nngate.cases.planned import Test
from nngate.config import tools
from nngate.config.facts import WORKER
from nngate.errors import UsageError, one_line, shell_word
from nngate.files import write_atomically
from nngate.formats.model_file import ModelFile
from nngate.formats.registry import FORMATS
from nngate.judge import parts, spread
from nngate.processes.log import decoded
from nngate.report import templates
from nngate.report.folder import this_host
from nngate.run import secrets
from nngate.run.executor import Executor
from nngate.run.outcomes import is_of_a_later_run
from nngate.run.repro import repro
from nngate.runners.handover import Handover
from nngate.triage.reduce import Reduction, describe
from nngate.triage.subject import in_words
from nngate.worker import ort_config

FORMAT = 1
REPORT, ACTUAL = "report.md", "actual.npz"
_ADAPTER, _PARTS = "adapter.zip", "_parts.py"
_SPREAD, _LIMITS = "_spread.py", "_limits.npz"
# The formats in which a framework writes a part of a model, as one file.
_CUT_FORMATS = [
    each.name
    for each in FORMATS.values()
    if not each.is_compiled and each.suffixes and each.exports[0] == each.name
]
_NAMES = (
    *(f"model.{name}" for name in _CUT_FORMATS),
    "model.onnx.data",
    "inputs.npz",
    "expected.npz",
    ACTUAL,
    REPORT,
    SCRIPT,
    _ADAPTER,
    _PARTS,
    _SPREAD,
    _LIMITS,
)
_LOG_LINES = 30


@dataclass(frozen=True)
class Bundle:
    files: dict[str, bytes]
    model: str  # The name of its file.
    outputs: list[str]
    failure: str
    command: str


def check_free(out: Path, read: Sequence[Path]) -> None:
    """Refuse to overwrite files, unless an earlier reduction wrote them and this one reads none."""
    if out.exists() and not out.is_dir():
        raise UsageError(f"{out} is no folder")
    sources = {path.resolve() for path in read}
    for path in (out / name for name in _NAMES):
        if path.exists() and (path.resolve() in sources or not (out / RECORD).exists()):
            raise UsageError(f"{path} would be overwritten: choose another --out")


def write(
    out: Path, reduction: Reduction, executor: Executor, test: Test, about: dict[str, str]
) -> list[str]:
    """Write the folder and return summary lines. It needs no worker, so works after Ctrl-C."""
    made, part = make(reduction, executor, test, about), reduction.found[-1].part
    save(out, made.files)
    return [
        f"reduced from {reduction.nodes} to {describe(part)}, in {reduction.runs} runs",
        *(f"  {one_line(node.op)}  {one_line(node.name)}" for node in part.nodes[:20]),
        made.failure,
        *(f"note: {note}" for note in reduction.notes),
        f"repeat: cd {shell_word(str(out))} && {made.command}",
    ]


def save(out: Path, files: Mapping[str, bytes]) -> None:
    """Write the files, and remove those that only an earlier reduction had."""
    for name in {*_NAMES, RECORD} - set(files):
        (out / name).unlink(missing_ok=True)
    for name, content in files.items():
        write_atomically(out / name, content)


def make(reduction: Reduction, executor: Executor, test: Test, about: dict[str, str]) -> Bundle:
    best = reduction.found[-1]
    part, tool, cell = best.part, test.cell.toolchain, test.cell
    # Where a framework has exporters, the vendor gets what one wrote, and does not need it.
    exported = bool(cell.framework.facts.exporters)
    model, sample = (
        (best.given.model, best.given.samples[0]) if exported else (part.model, part.sample)
    )
    file = f"model.{model.format}"
    bounds = executor.bounds(test, Trial(model, (), deep=reduction.deep))
    in_a_part = any(parts.WHOLE_PASSES in note for note in best.outcome.notes)
    shared = {
        "tool": tool,
        "precision": cell.precision,
        "model": model,
        "file": file,
        "format": best.format,
        "needs": _needs(test, model.format, about),
    }
    script = templates.render(
        Path(__file__).with_name("scripts"),
        f"{_script_of(test)}.py.jinja",
        **shared,
        options=tool.start_with(cell.precision, tool.located, None)["options"],
        handover=Handover(
            tool, cell.precision, Trial(model, (), part_of_quantised=reduction.quantised)
        ),
        unlowered="No lowering found" in best.outcome.detail,
        rtol=bounds.rtol,
        snr_db=bounds.snr_db,
        steps=bounds.steps,
        ratio=round(bounds.part_ratio, 4),
        parts=in_a_part,
        limits={name: type(each).__name__ for name, each in best.limits_failed.items()},
        runs=test.runs if is_of_a_later_run(best.outcome) else 1,
        fills_memory=any(0 in (port.shape or ()) for port in model.inputs),
        ort_config=ort_config,
        ranks=[len(getattr(x, "shape", ())) for x in sample.expected.values()],
        atol=[
            float(f"{bounds.absolute(x.astype(float)):.4g}")
            if isinstance(x, np.ndarray) and x.dtype.kind == "f"
            else None
            for x in sample.expected.values()
        ],
        literal=lambda value: pprint.pformat(value, sort_dicts=False),
    )
    outputs = [port.name for port in model.outputs]
    command = _command(test, executor, file, outputs)
    failure = secrets.hidden(one_line(in_words(best.outcome), 1000), executor.project)
    log = secrets.hidden(decoded(best.log), executor.project).strip().splitlines()[-_LOG_LINES:]
    report = templates.render(
        Path(__file__).with_name("scripts"),
        "report.md.jinja",
        **shared,
        test=test,
        about=about,
        device=best.device,
        host=this_host(),
        nngate=__version__,
        reduction=reduction,
        failing_part=best,
        failure=[failure, *best.outcome.notes],
        command=command,
        log=[one_line(line, 300) for line in log],
        script=SCRIPT,
    )
    record = {
        "format": FORMAT,
        "nodes": [{"name": node.name, "op": node.op} for node in part.nodes],
        "original_nodes": reduction.nodes,
        "runs": reduction.runs,
        "status": best.outcome.status,
        "stage": best.outcome.stage,
        "signal": best.outcome.signal,
        "random_weights": part.seed is not None,
        "notes": reduction.notes,
    }
    files = {
        RECORD: f"{json.dumps(record, indent=1)}\n".encode(),
        file: model.path.read_bytes(),
        "inputs.npz": tensorfile.pack(sample.inputs),
        "expected.npz": tensorfile.pack(sample.expected),
        **{name: (model.path.parent / name).read_bytes() for name in model.sidecars},
        REPORT: report.encode(),
        SCRIPT: script.encode(),
    }
    if tool.adapter and _script_of(test) == "adapter":
        files[_ADAPTER] = zipped({"adapter.py": tool.adapter})
    if reduction.actual:
        files[ACTUAL] = reduction.actual
    if in_a_part:
        files[_PARTS] = Path(parts.__file__).read_bytes()
    if best.limits_failed:
        files[_SPREAD] = Path(spread.__file__).read_bytes()
        files[_LIMITS] = tensorfile.pack(
            {
                f"{list(best.limits_failed).index(name)}.{field}": array
                for name, limits in best.limits_failed.items()
                for field, array in vars(limits).items()
            }
        )
    return Bundle(files, file, outputs, failure, command)


def _script_of(test: Test) -> str:
    adapter = test.cell.toolchain.adapter
    if adapter is None:
        return "command"
    return adapter.stem if adapter.parent == WORKER / "toolchains" else "adapter"


def _needs(test: Test, format: str, about: dict[str, str]) -> list[str]:
    """The packages that the script needs for a model in `format`."""
    tool, framework = test.cell.toolchain, test.cell.framework
    converter = tools.converter(tool, framework, format) or test.cell.converter
    packages = [(tool.facts.package, about.get("version"))]
    if converter and not converter.facts.beside_framework:
        packages.append((converter.facts.package, converter.version))
    if FORMATS[format].runs_code:  # Only its own framework loads it.
        packages.append((framework.facts.package, framework.version))
    return ["numpy", *dict.fromkeys(f"{name}=={version}" for name, version in packages if name)]


def case_of(model: Path, outputs: Sequence[str]) -> FileCase:
    """A reduced model, with the data beside it."""
    format = FORMATS[model.suffix[1:]]
    return FileCase(
        id=model.name,
        suite=CHECK,
        file=ModelFile(format, model),
        inputs=model.with_name("inputs.npz"),
        expected=model.with_name("expected.npz"),
        trusted=format.runs_code,
        output_names=tuple(outputs) * (not format.ordered and len(outputs) > 1),
    )


def _command(test: Test, executor: Executor, file: str, outputs: Sequence[str]) -> str:
    case = case_of(Path(file), outputs)
    format = case.file.format
    reader = tools.reader(format.reader, executor.project.root)
    cell = (
        test.cell
        if test.cell.framework.name == format.reader
        else replace(test.cell, framework=reader)
    )
    return repro(replace(test, case=case, cell=cell), executor.request)
