"""Jinja, and the escapes that keep a model's own text from becoming markup."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nngate.errors import one_line


def md(text: object) -> str:
    """Escape text for a Markdown line or cell, so that it makes no link or @mention."""
    escaped = re.sub(r"[\\`*\[\]<>|&~$!#]|(?<!\w)_|_(?!\w)", r"\\\g<0>", one_line(text, 1000))
    return re.sub(r"@|://|(?<=www)\.", "\\g<0>\u200b", escaped)


def fenced(lines: Iterable[str]) -> str:
    text = "\n".join(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"


def render(folder: Path, name: str, /, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"md": md, "fenced": fenced}
    return environment.get_template(name).render(**values)
