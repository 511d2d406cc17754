"""The baseline file: five header lines, then one sorted line for each test."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from math import isfinite
from pathlib import Path
from typing import Any

from nngate.cache import slug
from nngate.cases.case import RUNGS
from nngate.config.tools import options_tag, split_label
from nngate.errors import UsageError, unknown
from nngate.files import check_format, read_text, write_atomically
from nngate.judge.baselines.baseline import Baseline, Entry, Key, Subject
from nngate.results import Signature, Stage, Status, WrongOutput
from nngate.wording import counted, uncounted
from nngate.worker.cpu import KINDS

# Format 2 adds `cpu=` and `stage=export`, and 3 `compiled`. A file has the lowest that it can.
FORMAT, _CPU_FORMAT = 3, 2
_HEAD = ("format", "toolchain", "precision", "target", "options")
# A word is bare, or ends in a JSON string.
_WORD = re.compile(r"""(?=\S)(?P<bare>[^\s"]*)(?:(?P<quoted>"(?:[^"\\]|\\.)*")|(?P<stray>"))?""")
# A fast path for plain passes, which are nine lines in ten.
_PASS = re.compile(
    r"([\w/.+-]+) ([a-z0-9.=+]+) (?:opset=(\d{1,4}) )?def=([0-9a-f]+) pass", re.ASCII
)
# A rung of a bring-up has no definition: its entry is a record, and judges nothing.
_RUNG_ENDINGS = tuple(f"/{number}-{step}" for number, step in enumerate(RUNGS, start=1))
_UNSTABLE = "unstable"
_LISTED = [s.value for s in Status if s not in (Status.LOST, Status.SLOW)]
_FIELDS = ("opset", "batch", "cpu", "def", "stage", "cause", "snr-db", "seen-in", "reason")
_CPU_OPS = "cpu-ops"


def _finite(text: str) -> float:
    if not isfinite(float(text)):
        raise ValueError(f"{text} is not a finite number")
    return float(text)


_OUTPUT_FIELDS: dict[str, Callable[[str], Any]] = {
    "got": str,
    "wrong": int,
    "nonfinite": int,
    "worst": _finite,
    "total": _finite,
}


def file_name(subject: Subject) -> str:
    parts = (
        subject.toolchain,
        subject.precision,
        subject.target,
        options_tag(dict(subject.options)),
    )
    return "-".join(slug(part) for part in parts if part) + ".txt"


def read_subject(path: Path) -> Subject:
    return _read_head(path, _lines(path), [])[1]


def read(path: Path) -> Baseline:
    lines = _lines(path)
    above: list[str] = []
    format, subject = _read_head(path, lines, above)
    entries: dict[Key, Entry] = {}
    comments: dict[Key | None, tuple[str, ...]] = {None: tuple(above)}
    above = []
    for number, line in lines:
        if line.startswith("#"):
            above.append(line)
            continue
        if usual := _PASS.fullmatch(line):
            case, framework, opset, definition = usual.groups()
            key = Key(case, framework, int(opset) if opset else None, None)
            if not above and key not in entries:
                entries[key] = Entry(definition, Status.PASS)
                continue
        with _at(path, number):
            words, remark = _split(line)
            key, entry = _parse(words)
            if key in entries:
                raise ValueError(f"{key.case} is listed twice" + f" for {key.cpu}" * bool(key.cpu))
            if key.cpu and format < _CPU_FORMAT:
                raise ValueError(f"cpu= needs `format {_CPU_FORMAT}` at the top of the file")
        entries[key], comments[key], above = entry, (*above, *remark), []
    comments[None] += tuple(above)
    return Baseline(subject, entries, path, comments)


def write(baseline: Baseline) -> None:
    write_atomically(baseline.path, text_of(baseline).encode())


def text_of(baseline: Baseline) -> str:
    subject = baseline.subject
    head = (
        max((_format_for(*line) for line in baseline.entries.items()), default=1),
        subject.toolchain,
        subject.precision,
        subject.target,
        json.dumps(subject.options, sort_keys=True, ensure_ascii=False),
    )
    lines = [
        *baseline.comments.get(None, ()),
        *(f"{k} {v}" for k, v in zip(_HEAD, head, strict=True)),
        "",
    ]
    for key in sorted(
        baseline.entries,
        key=lambda k: (k.case, k.framework, k.opset or 0, k.batch or 0, k.cpu or ""),
    ):
        lines += [*baseline.comments.get(key, ()), _show(key, baseline.entries[key])]
    return "\n".join([*lines, ""])


def _format_for(key: Key, entry: Entry) -> int:
    if entry.status is Status.COMPILED:
        return FORMAT
    return _CPU_FORMAT if key.cpu or entry.stage is Stage.EXPORT else 1


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    numbered = enumerate(map(str.strip, read_text(path).split("\n")), start=1)
    return ((number, line) for number, line in numbered if line)


@contextmanager
def _at(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except (ValueError, UsageError) as error:
        raise UsageError(f"{path}: line {number}: {error}") from error


def _read_head(
    path: Path, lines: Iterator[tuple[int, str]], comments: list[str]
) -> tuple[int, Subject]:
    """The file's format number, and its subject."""
    values: list[Any] = []
    for number, line in lines:
        if line.startswith("#"):
            comments.append(line)
            continue
        wanted = _HEAD[len(values)]
        with _at(path, number):
            word, *rest = line.split(maxsplit=1)
            if word.lower() != wanted or not rest:
                raise ValueError(
                    f"expected `{wanted} ...`, as in a baseline that `nngate accept` wrote"
                )
            text = rest[0].partition("#")[0].strip().lower()
            if wanted == "options":
                values.append(json.JSONDecoder().raw_decode(rest[0])[0])
                if not isinstance(values[-1], dict):
                    raise ValueError("the options must be a JSON object")
                return int(values[0]), Subject(*values[1:])
            values.append(
                "==".join(filter(None, split_label(text))) if wanted == "toolchain" else text
            )
        if wanted == "format":
            check_format(path, int(text) if text.isdecimal() else None, FORMAT)
    raise UsageError(f"{path}: it ends before its `{_HEAD[len(values)]}` line")


def _split(line: str) -> tuple[list[str], list[str]]:
    """A line's words, and the comment at its end."""
    if '"' not in line and "#" not in line:
        return line.split(), []
    words: list[str] = []
    for match in _WORD.finditer(line):
        if match[0].startswith("#"):
            return words, [line[match.start() :]]
        if match["stray"]:
            raise ValueError("a quotation is not closed")
        words.append(match["bare"] + (json.loads(match["quoted"]) if match["quoted"] else ""))
    return words, []


def _quote(text: str) -> str:
    return text if re.fullmatch(r"[\w/.:=+-]+", text) else json.dumps(text, ensure_ascii=False)


def _parse(words: list[str]) -> tuple[Key, Entry]:
    fields: dict[str, str] = {}
    outputs: list[dict[str, Any]] = []
    statuses = [word.lower() for word in words[2:] if "=" not in word]
    if len(statuses) != 1:
        raise ValueError(
            "expected CASE FRAMEWORK def=... STATUS, with any spaces inside double quotes"
        )
    if statuses[0] not in (*_LISTED, _UNSTABLE):
        raise ValueError(unknown("status", statuses[0], (*_LISTED, _UNSTABLE)))
    for name, _, value in (word.partition("=") for word in words[2:] if "=" in word):
        name = name.lower()
        if name == "output":
            outputs.append({name: value})
        elif name in _OUTPUT_FIELDS and outputs:
            outputs[-1][name] = _OUTPUT_FIELDS[name](value)
        elif name in (*_FIELDS, _CPU_OPS):
            fields[name] = value
        else:
            raise ValueError(unknown("field", name, (*_FIELDS, _CPU_OPS, "output")))
    status = None if statuses[0] == _UNSTABLE else Status(statuses[0])
    needed = [] if words[0].endswith(_RUNG_ENDINGS) else ["def"]
    if not (status and status.is_success):
        needed.append("reason" if status is None else "stage")
    if missing := [name for name in needed if not fields.get(name, "").strip()]:
        raise ValueError(f"an entry that says {statuses[0]} needs {missing[0]}=...")
    if (status is Status.INVALID) != (fields.get("stage", "").lower() == Stage.EXPORT):
        raise ValueError("only an exporter's failure is listed as invalid, and with stage=export")
    if _CPU_OPS in fields and status is not Status.COMPILED:
        raise ValueError(f"only an entry that says compiled has {_CPU_OPS}=")
    opset, batch = (int(fields[name]) if name in fields else None for name in ("opset", "batch"))
    cpu = fields["cpu"].lower() if "cpu" in fields else None
    if cpu is not None and cpu not in KINDS:
        raise ValueError(unknown("cpu", cpu, KINDS))
    return Key(words[0], words[1].lower(), opset, batch, cpu), Entry(
        fields.get("def", "").lower(),
        status,
        Stage(fields["stage"].lower()) if "stage" in fields else None,
        Signature(
            fields.get("cause", ""),
            tuple(WrongOutput(**output) for output in outputs),
            _finite(fields["snr-db"]) if "snr-db" in fields else None,
            uncounted(fields.get(_CPU_OPS, "")),
        ),
        fields.get("reason", ""),
        fields.get("seen-in", ""),
    )


def _show(key: Key, entry: Entry) -> str:
    def pairs(*items: tuple[str, object]) -> list[str]:
        texts = ((k, f"{v:.3g}" if isinstance(v, float) else str(v)) for k, v in items if v)
        return [f"{name}={_quote(text)}" for name, text in texts]

    snr = entry.signature.snr_db
    outputs = [item for fault in entry.signature.outputs for item in asdict(fault).items()]
    return " ".join(
        [
            _quote(key.case),
            key.framework,
            *pairs(("opset", key.opset), ("batch", key.batch), ("cpu", key.cpu)),
            *pairs(("def", entry.definition)),
            entry.status or _UNSTABLE,
            *pairs(("stage", entry.stage), ("cause", entry.signature.cause), *outputs),
            *pairs(("snr-db", None if snr is None else f"{snr:.1f}")),
            *pairs((_CPU_OPS, counted(entry.signature.cpu_ops))),
            *pairs(("seen-in", entry.seen_in), ("reason", entry.reason)),
        ]
    )
