"""Reads the list of a classifier's classes, in the forms that people keep it in."""

import json
import re
from pathlib import Path
from typing import Any

from nngate.errors import UsageError, one_line
from nngate.files import read_text

_NUMBER_FIRST = re.compile(r"""[{\s"']*(?P<number>\d+)["']?\s*[\s,;:.=]\s*(?P<name>\S.*?)[,}]*""")
_NUMBER_LAST = re.compile(r"(?P<name>\S.*?)\s*[,;:=\t]\s*(?P<number>\d+)")
_HEADER = re.compile(
    r"(\W|_|class(es)?|labels?|names?|ids?|index|idx|number|no|categor(y|ies)|synset|wnid|display"
    r"|类别|名称|标签|编号|序号)+",
    re.IGNORECASE,
)


def read(path: Path, count: int | None, notes: list[str]) -> dict[int, str]:
    """Each class's line, by its number. `count` is the model's number of classes, if known."""
    stripped = (line.strip() for line in read_text(path).split("\n"))
    lines = [line for line in stripped if not line.startswith(("#", "```"))]
    if re.match(r'\s*(\[\s*["\[\d]|\{\s*")', text := "\n".join(lines)):
        entries = _of_json(path, text)
    else:  # A spreadsheet saves an empty row as its separators.
        entries = _of_lines(path, [line for line in lines if line.strip("{},;")], count, notes)
    numbers = [number for number, _ in entries]
    if repeated := [number for number in numbers if numbers.count(number) > 1]:
        raise UsageError(f"{path}: two classes have the number {repeated[0]}")
    # Unless the model has one more, which is then the background.
    if sorted(numbers) == list(range(1, (count or len(numbers)) + 1)):
        notes.append(f"{path}: its classes are counted from 1, and the model's from 0")
        return {number - 1: line for number, line in entries}
    if count and max(numbers, default=0) >= count:
        raise UsageError(
            f"{path}: it lists {max(numbers) + 1} classes, and the model has {count}: "
            f"is {entries[0][1]!r} a heading?"
        )
    if count and len(entries) < count:
        notes.append(f"{path}: it lists {len(entries)} classes, and the model has {count}")
    return dict(entries)


def _of_lines(
    path: Path, lines: list[str], count: int | None, notes: list[str]
) -> list[tuple[int, str]]:
    spare = lines[1:] and len(lines) != count and not _numbered(lines)
    if spare and (_HEADER.fullmatch(lines[0]) or (lines[2:] and _numbered(lines[1:]))):
        notes.append(f"{path}: its first line, {lines.pop(0)!r}, is taken as a heading")
    return _numbered(lines) or list(enumerate(lines))


def _numbered(lines: list[str]) -> list[tuple[int, str]]:
    for form in (_NUMBER_FIRST, _NUMBER_LAST):
        found = [match for line in lines if (match := form.fullmatch(line))]
        if len(found) == len(lines):
            return [(int(match["number"]), match[0].strip("{},")) for match in found]
    return []


def _of_json(path: Path, text: str) -> list[tuple[int, str]]:
    """Parse a JSON list, a table by number or by name, or a Hugging Face config.json."""

    def line(entry: Any) -> str:
        return ",".join(map(str, entry)) if isinstance(entry, list) else str(entry)

    try:
        given = json.loads(text)
        if isinstance(given, list):
            return list(enumerate(map(line, given)))
        table = given.get("id2label", given)
        if all(type(value) is int for value in table.values()):
            return [(number, name) for name, number in table.items()]
        return [(int(number), line(entry)) for number, entry in table.items()]
    except (ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"{path}: it is no list of classes in JSON: {one_line(error)}") from error
