"""What must be unchanged for a resumed run to be one run: the plan, the project, the toolchains."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nngate import __version__
from nngate.cache import content_digest, digest
from nngate.cases.planned import Test
from nngate.config.project import SETTINGS, Project
from nngate.errors import UsageError
from nngate.files import entries, files_under
from nngate.judge import builds

_PLAN, _NNGATE = "the plan", "nngate"
_LARGEST_READ = 16 << 20  # A larger file is known by its size and its time of change.


def digests(project: Project, tests: Collection[Test]) -> dict[str, str]:
    """A digest of each part, by the name that a refusal gives it."""
    root, suites = project.root, {test.case.suite for test in tests}
    golden = entries(root / "golden") if (root / "golden").is_dir() else []
    read = [p for p in golden if p.is_file() or p.name in {"baselines", *suites}]
    paths = [root / "conftest.py", root / "suites", root / "fixtures", *read]
    return {
        _NNGATE: __version__,
        SETTINGS: digest(project.settings.model_dump_json()),
        **{path.relative_to(root).as_posix(): _of_files(path) for path in paths if path.exists()},
        _PLAN: digest(sorted(test.id for test in tests)),
    }


def _of_files(path: Path) -> str:
    found: list[object] = []
    with suppress(OSError, UsageError):  # The test that needs such a file reports it.
        under = files_under(path, lambda p: p.name != "__pycache__") if path.is_dir() else [path]
        for file in under:
            stat = file.stat()
            large = stat.st_size > _LARGEST_READ
            found += [file.name, (stat.st_size, stat.st_mtime) if large else content_digest(file)]
    return digest(found)


def changed_parts(before: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    names = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    return [f"{name} has changed" for name in names] if before else []


def changed_toolchains(
    before: Sequence[Mapping[str, Any]], now: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    """Compare entries of `toolchains` in run.json. One that did not start has none."""
    earlier = {each.get("planned_as"): each for each in before}
    for new in (each for each in now if each["planned_as"] in earlier):
        old = earlier[new["planned_as"]]
        was, is_now = (builds.in_words(each["versions"]) for each in (old, new))
        if was != is_now:
            yield f"{old['toolchain']} had {was}, and now has {is_now}"
        elif old["fingerprint"] != new["fingerprint"]:
            yield f"the commands or files of {old['toolchain']} have changed"
