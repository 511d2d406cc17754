"""Checks that the results of a run come from one build of each toolchain."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from nngate.results import Result
from nngate.worker import cpu

# These versions describe the machine or the case, not the toolchain.
_NOT_THE_BUILD = ("python", "board_python", "device", "emulator", "converter", cpu.KEY)
_KNOWN_ONCE_LOADED = ("library", "driver")  # So a result may lack them.


def versions_of(result: Result) -> str:
    return in_words(result.versions)


def in_words(versions: Mapping[str, str]) -> str:
    others = (*_NOT_THE_BUILD, *_KNOWN_ONCE_LOADED)
    return ", ".join(f"{k} {v}" for k, v in sorted(versions.items()) if k not in others)


def by_toolchain(results: Sequence[Result]) -> dict[tuple[str, ...], list[Result]]:
    """The tested results, by toolchain as it was planned, options, precision and target."""
    found = defaultdict(list)
    for result in (result for result in results if result.attempts):
        # The id ends in these, and has no version where only the build itself can tell one.
        found[tuple(result.id.split(",")[-4 if result.changed_options else -3 :])].append(result)
    return found


def changed_during(results: Sequence[Result]) -> Iterator[str]:
    """A fault for each toolchain whose tests did not all meet the same versions."""
    for key, members in by_toolchain(results).items():
        if len(seen := dict.fromkeys(map(versions_of, members))) > 1:
            versions = " and ".join(seen)
            yield f"{key[0]} changed during the run, so no build ran all of it: {versions}"
